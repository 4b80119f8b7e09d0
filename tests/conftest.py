import gc
import os
import sys
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import HealthCheck, settings

from matchwright.pipeline.processes import turn_off_telemetry
from matchwright.tuning.workers import RARE_COLLECTIONS

turn_off_telemetry()
gc.set_threshold(*RARE_COLLECTIONS)
# The suite runs a process per core, so more threads would only compete.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.fixture(scope="module", autouse=True)
def nothing_left_for_other_files():
    """Which files share a process differs from run to run. MLflow, DVC and plug-ins change these."""
    folder, search = Path.cwd(), sys.path[:]
    with mock.patch.dict(os.environ):
        yield
    os.chdir(folder)
    sys.path[:] = search


@pytest.fixture(scope="session")
def outside_data():
    """Public data sets with known answers, whose licences keep them out of the repository."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("MATCHWRIGHT_OUTSIDE_DATA", default))
    if not folder.is_dir():
        pytest.skip("the outside data sets are absent; MATCHWRIGHT_OUTSIDE_DATA names their folder")
    return folder


def pytest_configure(config):
    config.addinivalue_line("markers", "operational: a slow end-to-end check, which `make operational` runs")


def pytest_collection_finish():
    gc.freeze()  # Each full collection would search all that the tests have imported.
