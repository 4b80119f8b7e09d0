"""The disk that a project uses while one log file grows for 30 days, with pruning after each run.

The log starts with 10 days and gains 20,000 rows a day. At the end it is deleted, and every run that was kept
must be reproduced byte for byte.
"""

import os
import sys
import tempfile
from datetime import datetime, timedelta
from pathlib import Path
from unittest.mock import patch

import numpy as np
import polars as pl

from benchmarks.support import detail, table
from matchwright.layout import PIPELINE_FLOW
from matchwright.pipeline.matching.scaffold import create_project
from matchwright.pipeline.operations.prune import prune
from matchwright.pipeline.operations.reruns import reproduce
from matchwright.pipeline.operations.ticks import update
from matchwright.pipeline.registry import open_registry
from matchwright.pipeline.run import Run
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.tracking.client import search
from matchwright.pipeline.tracking.outbox import RECORD
from tests.support.projects import InlineWorkers
from tests.support.scratch import require

FIRST_DAYS, TICKS, KEEP = 10, 30, 3
ARRIVALS, EDGES, RESOURCES = 4000, 5, 40
SETTINGS = {  # Training is short, since its length changes nothing that is stored.
    "data.tables.cut": "day",
    "data.tables.capacity": 50,
    "data.split": {"test": 0.65, "walk": False},
    "rivals.rules": ["greedy"],
    "train.learner": {"window": 10, "variety": 0},
    "tune": {"enabled": False, "epochs": 1, "steps": 2},
    "evaluate": {"stress_episodes": 0, "safety_rhos": [], "audit_episodes": 0},
    "workers.count": 1,
}
PARTS = {"DVC's cache": ".dvc/cache", "MLflow": "mlflow/store"}


def append_day(log: Path, day: int) -> None:
    random = np.random.default_rng(day)
    midnight = datetime(2024, 1, 1) + timedelta(days=day)
    seconds = np.sort(random.integers(0, 86_400, ARRIVALS))
    resources = random.random((ARRIVALS, RESOURCES)).argsort(axis=1)[:, :EDGES]
    rows = {
        "time": np.repeat([(midnight + timedelta(seconds=int(one))).isoformat() for one in seconds], EDGES),
        "arrival": np.repeat([f"order-{day * ARRIVALS + number}" for number in range(ARRIVALS)], EDGES),
        "resource": [f"depot-{number}" for number in resources.ravel()],
        "value": random.lognormal(2, 0.5, ARRIVALS * EDGES).round(2),
    }
    with log.open("ab") as file:
        pl.DataFrame(rows).write_csv(file, include_header=day == 0)


def megabytes(folder: Path) -> float:
    """As the disk counts them: in whole blocks."""
    return sum(path.lstat().st_blocks for path in folder.rglob("*")) * 512 / 1e6


def tick(root: Path, *, with_prefect: bool) -> None:
    if with_prefect:
        update(root, PIPELINE_FLOW, warm_start=False, keep=KEEP)
    else:
        run_project(root)
        prune(root, KEEP)


def measure(folder: Path) -> None:
    log, root, rows, ratios = folder / "log.csv", folder / "project", [], []
    for day in range(FIRST_DAYS):
        append_day(log, day)
    create_project(root, SETTINGS | {"data.tables.path": str(log)})
    for number in range(1, TICKS + 1):
        append_day(log, FIRST_DAYS + number - 1)
        tick(root, with_prefect=number == TICKS)  # Prefect takes most of a tick's time, and little disk
        log_size, used = log.stat().st_size / 1e6, megabytes(root)
        ratios.append(used / log_size)
        sizes = [log_size, used, *(megabytes(root / part) for part in PARTS.values())]
        row = [number, *(f"{size:.1f}" for size in sizes), f"{ratios[-1]:.2f}"]
        print(*row, f"{sum(os.times()[:4]):.0f} CPU-s", file=sys.stderr)
        if number == 1 or number % 10 == 0:
            rows.append(row)

    log.unlink()
    with open_registry(root) as registry:
        experiment = registry.client.get_experiment_by_name(registry.name).experiment_id
        kept = [run.info.run_id for run in search(registry.client, experiment, {RECORD: None})]
    for run_id in kept:
        require(reproduce(root, run_id).identical, f"run {run_id} gave another result")
    header = ["Day", "Log, MB", "Project, MB", *(f"of which {name}" for name in PARTS), "Project / log"]
    detail(table(header, rows))
    print(
        f"After {TICKS} daily runs with `prune --keep {KEEP}`, the log had {log_size:.1f} MB and the project "
        f"{used:.1f} MB. The project never passed {max(ratios):.2f} times the log."
    )


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as folder,
        # Starting a worker would be most of each run's time. The same code runs, and stores the same files.
        patch("matchwright.pipeline.run.LocalWorkers", lambda *_, **__: InlineWorkers()),
        patch.object(Run, "warm_up_workers", lambda run: None),
    ):
        measure(Path(folder).resolve())


if __name__ == "__main__":
    main()
