import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from matchwright.pipeline.processes import turn_off_telemetry

turn_off_telemetry()
# The suite runs a process per core, so more threads would only compete.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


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
