"""How often a challenger becomes the champion: in simulated schedules, and on three weeks of real logs."""

import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.one_process import in_one_process
from benchmarks.support import OUTSIDE, table
from matchwright.data.arrays import Floats
from matchwright.pipeline.matching.scaffold import create_project
from matchwright.pipeline.operations.evidence import is_convincing
from matchwright.pipeline.operations.registry import open_registry
from matchwright.pipeline.runner import run_project

SCHEDULES, TICKS, FIRST_DAYS = 2000, 30, 9
Draw = Callable[[np.random.Generator, int], Floats]
GAINS: dict[str, Draw] = {
    "Equally good, normal noise": lambda random, days: random.normal(0, 1, days),
    "Equally good, heavy tails": lambda random, days: random.standard_t(2, days),
    "Equal on average: +1 on nine days in ten, else -9": lambda random, days: random.choice(
        [1.0, -9.0], days, p=[0.9, 0.1]
    ),
    "Better by half the daily noise": lambda random, days: random.normal(0.5, 1, days),
    "Better by the daily noise": lambda random, days: random.normal(1, 1, days),
    "Better by twice the daily noise": lambda random, days: random.normal(2, 1, days),
}

THREE_WEEKS = {"data.tables.cut": "day", "data.tables.until": "2025-11-21"}
LOGS: dict[str, tuple[str, dict[str, Any]]] = {
    "taxi-quotas": ("paced-prices", THREE_WEEKS),
    "taxi-returns": ("returning-prices", THREE_WEEKS | {"problem.returning": True}),
}
RULES_ONLY = {
    "tune": {"enabled": False, "epochs": 1, "steps": 2},
    "evaluate": {"stress_episodes": 0, "safety_rhos": [], "audit_episodes": 0},
    "workers.count": 1,
}


def promoted_by_tick(draw: Draw) -> Floats:
    """The share of schedules whose challenger has been promoted, after each tick."""
    random, promoted = np.random.default_rng(0), []
    for _ in range(SCHEDULES):
        gains = draw(random, FIRST_DAYS + TICKS - 1)
        promoted.append([is_convincing(gains[: FIRST_DAYS + tick]) for tick in range(TICKS)])
    return np.asarray(np.maximum.accumulate(promoted, axis=1).mean(axis=0))


def challenge_greedy(root: Path, log: str, window: int | None) -> list[object]:
    rule, settings = LOGS[log]
    data = {"data.tables.path": str(OUTSIDE / "logs" / log / "past"), "data.tables.window": window}
    policies = {"rivals.rules": ["greedy", rule], "select.policy": "greedy"}
    create_project(root, RULES_ONLY | settings | data | policies)
    run_project(root, prefect=False)
    run_project(root, assignments=[f"select.policy={rule}"], prefect=False)
    with open_registry(root) as registry:
        figures = registry.client.get_run(registry.versions()[2].run_id).data.metrics
        champion = registry.champion()
    return [
        f"{log}, `{rule}`" + (f", `--window {window}`" if window else ""),
        f"{figures['champion/days']:.0f}",
        f"{figures['champion/gain'] / figures['greedy/value']:+.1%}",
        f"{figures['champion/evidence']:,.0f}",
        "yes" if champion and int(champion.version) == 2 else "no",
    ]


def main() -> None:
    rows: list[list[object]] = []
    for name, draw in GAINS.items():
        shares = promoted_by_tick(draw)
        rows.append([name, *(f"{shares[tick - 1]:.1%}" for tick in (1, 10, TICKS))])
    print(table(["Challenger", "Promoted at the first tick", "By the 10th", "By the 30th"], rows), end="\n\n")

    rows = []
    for log in LOGS:
        for window in (None, 14):
            with tempfile.TemporaryDirectory() as folder, in_one_process():
                rows.append(challenge_greedy(Path(folder).resolve() / log, log, window))
    print(table(["Log and challenger", "Test days", "Gain over greedy", "Evidence", "Promoted"], rows))


if __name__ == "__main__":
    main()
