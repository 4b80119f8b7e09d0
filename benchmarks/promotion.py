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
GAINS: dict[str, Draw] = {  # in percent of a day's value
    "Equal, normal noise of 3%": lambda random, days: random.normal(0, 3, days),
    "Equal, normal noise of 30%": lambda random, days: random.normal(0, 30, days),
    "Equal, heavy tails": lambda random, days: 3 * random.standard_t(2, days),
    "Equal: +1% on nine days in ten, else -9%": lambda random, days: _two_values(random, days, 1, -9),
    "Equal: +5% on five days in seven, else -12.5%": lambda random, days: _two_values(random, days, 5, -12.5),
    "Equal: +45% on one day in ten, else -5%": lambda random, days: _two_values(random, days, 45, -5),
    "Equal, with lognormal losses": lambda random, days: np.exp(0.5) - random.lognormal(0, 1, days),
    "Equal: +5% on nine days in ten, else -45%": lambda random, days: _two_values(random, days, 5, -45),
    "Better by 2%, with noise of 2%": lambda random, days: random.normal(2, 2, days),
    "Better by 5%, with noise of 2.5%": lambda random, days: random.normal(5, 2.5, days),
    "Better by 10%, with noise of 10%": lambda random, days: random.normal(10, 10, days),
}

THREE_WEEKS = {"data.tables.cut": "day", "data.tables.until": "2025-11-21"}
LOGS: dict[str, dict[str, Any]] = {
    "taxi-quotas": THREE_WEEKS,
    "taxi-returns": THREE_WEEKS | {"problem.returning": True},
}
CONTESTS = [  # a log, the champion, the challenger and a window
    ("taxi-quotas", "threshold", "lp-prices", None),
    ("taxi-quotas", "greedy", "paced-prices", 14),
    ("taxi-returns", "greedy", "returning-prices", None),
    ("taxi-returns", "greedy", "returning-prices", 14),
]
RULES_ONLY = {
    "tune": {"enabled": False, "epochs": 1, "steps": 2},
    "evaluate": {"stress_episodes": 0, "safety_rhos": [], "audit_episodes": 0},
    "workers.count": 1,
}


def _two_values(random: np.random.Generator, days: int, gain: float, loss: float) -> Floats:
    """With a mean of 0."""
    return np.where(random.random(days) < gain / (gain - loss), loss, gain)


def promoted_by_tick(draw: Draw) -> Floats:
    """The share of schedules whose challenger has been promoted, after each tick."""
    random, promoted = np.random.default_rng(0), []
    for _ in range(SCHEDULES):
        gains = draw(random, FIRST_DAYS + TICKS - 1) / 100
        promoted.append([is_convincing(gains[: FIRST_DAYS + tick]) for tick in range(TICKS)])
    return np.asarray(np.maximum.accumulate(promoted, axis=1).mean(axis=0))


def challenge(root: Path, log: str, first: str, rule: str, window: int | None) -> list[object]:
    data = {"data.tables.path": str(OUTSIDE / "logs" / log / "past"), "data.tables.window": window}
    policies = {"rivals.rules": [first, rule], "select.policy": first}
    create_project(root, RULES_ONLY | LOGS[log] | data | policies)
    run_project(root)
    run_project(root, assignments=[f"select.policy={rule}"])
    with open_registry(root) as registry:
        figures = registry.client.get_run(registry.versions()[2].run_id).data.metrics
        champion = registry.champion()
    return [
        f"{log}, `{rule}` against `{first}`" + (f", `--window {window}`" if window else ""),
        f"{figures['champion/days']:.0f}",
        f"{figures['champion/gain'] / figures[f'{first}/value']:+.1%}",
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
    for contest in CONTESTS:
        with tempfile.TemporaryDirectory() as folder, in_one_process():
            rows.append(challenge(Path(folder).resolve() / "project", *contest))
    print(table(["Log and contest", "Test days", "Gain", "Evidence", "Promoted"], rows))


if __name__ == "__main__":
    main()
