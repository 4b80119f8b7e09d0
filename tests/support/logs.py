"""Tiny logs on which the right policy is known, and projects around them."""

import random
from datetime import datetime, timedelta
from pathlib import Path
from typing import Any

from matchwright.pipeline.matching.scaffold import create_project

SETTINGS = {
    "data.tables.path": "log/*.csv",
    "rivals.rules": ["greedy", "threshold"],
    "tune.population": 3,
    "tune.generations": 2,
    "tune.steps": 1024,
    "tune.scouting": False,
    "tune.report_interval": 512,
    "evaluate.stress_episodes": 0,
    "evaluate.safety_rhos": [],
    "evaluate.audit_episodes": 2,
    "workers.count": 1,
}
TRIALS = 6
CALM, RUSH = [1.0] * 2, [1.0] * 4 + [10.0] * 2
"""The values of an episode's arrivals, for two slots. In a rush it pays to wait; when calm it never does."""


def write_log(project: Path, month: int, values: list[float], episodes: int) -> None:
    draw = random.Random(month)
    rows = ["episode,arrival,resource,value,time"]
    for episode in range(episodes):
        for arrival, value in enumerate(values):
            when = datetime(2024, month, 1) + timedelta(hours=episode, minutes=arrival)
            rows += [
                f"{month}-{episode},{arrival},{name},{value + draw.random() / 10:.4f},{when.isoformat()}"
                for name in ("ann", "bo")
            ]
    (project / "log").mkdir(parents=True, exist_ok=True)
    (draft := project / "draft").write_text("\n".join(rows) + "\n")
    draft.rename(project / "log" / f"month-{month}.csv")


def calm_project(project: Path, **changes: Any) -> Path:
    write_log(project, 1, CALM, 40)
    create_project(project, SETTINGS | changes)
    return project
