"""How often a challenger becomes the champion: in simulated schedules, and on three weeks of real logs.

A schedule starts with three weeks of log, of which 14 days are the test. With a chance of 0.9^21, or 10.9%
(18.5% for two weeks), a challenger that loses on one day in ten looks exactly like one that is 5% better,
which is to win. That is why the test replays unusual days.
"""

import json
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np

from benchmarks.support import OUTSIDE, detail, table
from matchwright.data.arrays import Floats
from matchwright.pipeline.matching.contest import CONVINCING, challenge, evidence, held_out, write_version
from matchwright.pipeline.matching.stages import store_selection, walk_forward
from matchwright.policies.store import read_policies
from tests.support.projects import run_stages, tiny_run

SCHEDULES, TICKS = 2000, 30
EARLIER_DAYS, TEST_DAYS = 7, 14  # at the first tick, as in a log of three weeks
Draw = Callable[[np.random.Generator, int], Floats]
REPLAYED = "Equal: +5% on nine days in ten, else -45% on a cheap, dear, quiet or busy day"
GAINS: dict[str, Draw] = {  # in percent of a day's value
    "Equal, normal noise of 3%": lambda random, days: random.normal(0, 3, days),
    "Equal, normal noise of 30%": lambda random, days: random.normal(0, 30, days),
    "Equal, heavy tails": lambda random, days: 3 * random.standard_t(2, days),
    "Equal: +1% on nine days in ten, else -9%": lambda random, days: _two_values(random, days, 1, -9),
    "Equal: +5% on five days in seven, else -12.5%": lambda random, days: _two_values(random, days, 5, -12.5),
    "Equal: +45% on one day in ten, else -5%": lambda random, days: _two_values(random, days, 45, -5),
    "Equal, with lognormal losses": lambda random, days: np.exp(0.5) - random.lognormal(0, 1, days),
    REPLAYED: lambda random, days: _two_values(random, days, 5, -45),
    "The same, for a cause that no replay shows": lambda random, days: _two_values(random, days, 5, -45),
    "Better by 2%, with noise of 2%": lambda random, days: random.normal(2, 2, days),
    "Better by 5%, with noise of 2.5%": lambda random, days: random.normal(5, 2.5, days),
    "Better by 10%, with noise of 10%": lambda random, days: random.normal(10, 10, days),
}
_SHOWN = ("Equal, normal noise of 30%", REPLAYED, "The same", "Better by 2%", "Better by 5%")

CONTESTS = [  # a log, the champion, the challenger and a window
    ("taxi-quotas", "threshold", "lp-prices", None),
    ("taxi-quotas", "greedy", "paced-prices", 14),
    ("taxi-returns", "greedy", "returning-prices", None),
]


def _two_values(random: np.random.Generator, days: int, gain: float, loss: float) -> Floats:
    """With a mean of 0."""
    return np.where(random.random(days) < gain / (gain - loss), loss, gain)


def promoted_by_tick(draw: Draw, replayed_loss: float) -> Floats:
    """The share of schedules whose challenger has been promoted, after each tick."""
    random = np.random.default_rng(0)
    days = np.array([draw(random, EARLIER_DAYS + TEST_DAYS + TICKS - 1) / 100 for _ in range(SCHEDULES)])
    earlier, gains = np.split(days, [EARLIER_DAYS], axis=1)
    worst_loss = np.maximum(-earlier.min(axis=1), replayed_loss)
    promoted = [evidence(gains[:, : TEST_DAYS + tick], worst_loss) >= CONVINCING for tick in range(TICKS)]
    return np.asarray(np.maximum.accumulate(promoted).mean(axis=1))


def contest(root: Path, log: str, first: str, rule: str, window: int | None) -> list[object]:
    """By a project's own steps, but with no network among the candidates."""
    tables = {"path": str(OUTSIDE / "logs" / log / "past"), "cut": "day", "until": "2025-11-21"}
    settings = {
        "data.tables": json.dumps(tables | {"window": window}),
        "problem.returning": json.dumps(log == "taxi-returns"),
        "rivals.rules": f"[{first}, {rule}]",
    }

    def export(name: str) -> float:
        run = tiny_run(root, *(f"{key}={value}" for key, value in settings.items()), f"select.policy={name}")
        if name == first:
            run_stages(run, "generate", "rivals")
        store_selection(run, walk_forward(run, {name: read_policies(run.layout.rivals)[name]}))
        return float(held_out(root, 0)[1].mean())

    value = export(first)
    write_version(root, root / "champion")
    export(rule)
    result = challenge(root, root / "champion", root / "record")
    figures = {key: figure or 0.0 for key, figure in result.figures.items()}
    return [
        f"{log}, `{rule}` against `{first}`" + (f", `--window {window}`" if window else ""),
        figures["days"],
        f"{figures['gain'] / value:+.1%}",
        f"{figures['worst_loss']:.1%}",
        f"{figures['evidence']:,.0f}",
        "yes" if result.won else "no",
    ]


def main() -> None:
    rows: list[list[object]] = []
    for name, draw in GAINS.items():
        shares = promoted_by_tick(draw, 0.45 if name == REPLAYED else 0.0)
        rows.append([name, *(f"{shares[tick - 1]:.1%}" for tick in (1, 10, TICKS))])
    detail(table(["Challenger", "Promoted at the first tick", "By the 10th", "By the 30th"], rows))
    shown = [(name, first, last) for name, first, _, last in rows if str(name).startswith(_SHOWN)]
    print(table(["Challenger", "Promoted at once", f"Within {TICKS} ticks"], shown))

    rows = []
    for one in CONTESTS:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(contest(Path(folder).resolve(), *one))
    detail(table(["Log and contest", "Test days", "Gain", "Worst loss", "Evidence", "Promoted"], rows))


if __name__ == "__main__":
    main()
