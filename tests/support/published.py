"""A small project with two published runs, and the fixtures that the tests of its operation share."""

import functools
import random
import shutil
import socket
from dataclasses import dataclass
from datetime import datetime, timedelta
from pathlib import Path

import pytest

from matchwright.cli import main
from matchwright.pipeline.matching.scaffold import create_project
from matchwright.pipeline.registry import open_registry
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.client import connect
from matchwright.pipeline.tracking.store import Store
from matchwright.tuning import Tuner
from tests.support.logs import CALM, RUSH, SETTINGS

WORKING_FILES = ("params.yaml", "dvc.lock", "snapshot", "log", "data", "models", "reports", "history")


@pytest.fixture(autouse=True)
def own_state(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    for name in ("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI", "MLFLOW_EXPERIMENT_NAME", "PREFECT_API_URL"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def empty_store(tmp_path):
    """The address of a new MLflow database."""
    store = Store(tmp_path / "elsewhere")
    connect(store)
    return store.uri


@pytest.fixture
def dead_address():
    """A port of our own on which nothing listens."""
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unused.getsockname()[1]}"


def command(*arguments):
    """Run `matchwright` in this process, and return its exit status."""
    with pytest.raises(SystemExit) as exit:
        main(list(map(str, arguments)))
    return exit.value.code


@dataclass(frozen=True)
class Project:
    root: Path

    def runs(self, experiment="shop"):
        """The parent runs, oldest first, and all the trials."""
        with open_registry(self.root) as registry:
            found = registry.client.get_experiment_by_name(experiment)
            runs = registry.client.search_runs([found.experiment_id], order_by=["start_time"])
        return [run for run in runs if "trial" not in run.data.tags], [
            run for run in runs if "trial" in run.data.tags
        ]


def write_days(root, days, values):
    """A day's rows depend on nothing but its number, so a longer log begins with a shorter one."""
    rows = ["episode,arrival,resource,value,time"]
    for day in days:
        draw = random.Random(day)
        for arrival, value in enumerate(values):
            when = datetime(2024, 1, 1) + timedelta(days=day, seconds=arrival * 80_000 // len(values))
            for name in ("ann", "bo"):
                rows.append(
                    f"{when.date()},{arrival},{name},{value + draw.random() / 10:.4f},{when.isoformat()}"
                )
    (root / "log").mkdir(parents=True, exist_ok=True)
    (root / "log" / "days.csv").write_text("\n".join(rows) + "\n")


def make_project(root, changes):
    create_project(root, SETTINGS | {"tracking.name": "shop"} | changes)


@pytest.fixture
def original(tmp_path_factory):
    """Not to be changed."""
    return _run_twice(tmp_path_factory.getbasetemp())


@functools.cache  # a session's fixture would be made again for each folder of tests
def _run_twice(folder):
    """Two runs: greedy on a calm log, and then a threshold on a rush that overwrote it.

    The second run was interrupted after its first generation, and resumed.
    """
    root = folder / "published" / "shop [é] 100% #1?"
    write_days(root, range(120), CALM)
    make_project(root, {"select.policy": "greedy"})
    exploit = Tuner.exploit

    def exploit_and_interrupt(tuning):
        exploit(tuning)
        raise KeyboardInterrupt

    run_project(root)
    write_days(root, range(120, 240), RUSH)
    with pytest.MonkeyPatch.context() as interruption, pytest.raises(KeyboardInterrupt):
        interruption.setattr(Tuner, "exploit", exploit_and_interrupt)
        run_project(root, assignments=["select.policy=threshold"])
    run_project(root)
    return Project(root)


@pytest.fixture
def project(original, tmp_path):
    """A copy to change."""
    return Project(shutil.copytree(original.root, tmp_path / "copy %41 #?", symlinks=True))
