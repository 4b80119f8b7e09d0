"""A log with an episode a day, in one file, and a small project around it."""

import random
from datetime import datetime, timedelta

from matchwright.project.scaffold import create_project
from tests.support.logs import CALM, RUSH, SETTINGS

__all__ = ["CALM", "RUSH", "make_project", "write_days"]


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
