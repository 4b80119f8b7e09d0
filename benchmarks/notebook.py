"""How long five lines in a notebook take, and how often `monitor` raises an alarm.

python -m benchmarks.notebook

The notebook should take under 10 s. For `monitor`, a rule is backtested on 14 days and serves later ones. At
most 5% of unchanged days should raise an alarm.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from benchmarks.support import OUTSIDE, detail, table
from matchwright.data.arrays import Episodes
from matchwright.data.splits import with_forecast
from matchwright.evaluation.alterations import scale_values
from matchwright.evaluation.environments.matching import lose_resource
from matchwright.inputs import Inputs
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from tests.support.alarms import alarms, backtest

_FIVE_LINES = """
import sys, pandas, matchwright
edges = pandas.read_parquet(sys.argv[1] + "/edges.parquet")
roster = pandas.read_csv(sys.argv[1] + "/resources.csv")
policy = matchwright.fit(edges, resources=roster, cut="day", policy="paced-prices")
policy.save("paced")
print(matchwright.compare(edges, [policy, "greedy"], resources=roster, cut="day"))
"""
_Case = tuple[str, Problem, str, Episodes, list[tuple[Episodes, Episodes]]]
"""A name, the rule and the days to fit it on, and pairs of a backtest and the days served after it."""


def _five_lines() -> str:
    command = [sys.executable, "-c", _FIVE_LINES, str(OUTSIDE / "logs/taxi-quotas/past")]
    with tempfile.TemporaryDirectory() as scratch:
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)  # fills Numba's cache
        began = time.monotonic()
        subprocess.run(command, cwd=scratch, check=True, capture_output=True)
    seconds = time.monotonic() - began
    return f"Fitting and comparing a rule on taxi-quotas takes {seconds:.1f} s, with imports."


def _read(path: str, problem: Problem, cut: str | None = None) -> Episodes:
    source = Inputs.from_keywords(cut=cut).source(str(OUTSIDE / path))
    return with_forecast(read_episodes(source, problem), "learned")


def _cases() -> Iterator[_Case]:
    for name, problem, rule in (
        ("taxi-quotas", Problem(), "paced-prices"),
        ("taxi-returns", Problem(returning=True), "returning-prices"),
    ):
        past, later = (_read(f"logs/{name}/{part}", problem, "day") for part in ("past", "test"))
        yield name, problem, rule, past.take(range(9)), [(past.take(range(9, len(past))), later)]
    for name, problem, rule in (
        ("gmission-10x60", Problem(), "threshold"),
        ("er-10x30", Problem(), "threshold"),
        ("movielens-10x60", Problem("coverage"), "greedy"),
    ):
        days = _read(f"testsets/{name}", problem)
        firsts = range(120, 1000, 44)
        pairs = [(days.take(range(at, at + 14)), days.take(range(at + 14, at + 44))) for at in firsts]
        yield name, problem, rule, days.take(range(120)), pairs


def _row(
    name: str, problem: Problem, rule: str, train: Episodes, pairs: list[tuple[Episodes, Episodes]]
) -> list[Any]:
    policy = fit_rule(rule, problem, train)
    found: list[list[bool]] = [[], [], []]
    for past, later in pairs:
        baseline = backtest(policy, past)
        variants = (later, scale_values(later, problem, 0.5), lose_resource(later, problem))
        for alarmed, days in zip(found, variants, strict=True):
            alarmed += map(bool, alarms(policy, days, baseline))
    return [name, rule, len(found[0]), *map(sum, found)]


def main() -> None:
    print(_five_lines(), end="\n\n")
    rows = [_row(*case) for case in _cases()]
    detail(table(["Data", "Rule", "Days", "Alarms, unchanged", "Values halved", "Top resource closed"], rows))
    days, unchanged, halved, closed = (sum(row[column] for row in rows) for column in range(2, 6))
    print(
        f"Over five data sets, `monitor` raised an alarm on {unchanged:,} of {days:,} unchanged days, on "
        f"{halved:,} with values halved, and on {closed:,} with the top resource closed."
    )


if __name__ == "__main__":
    main()
