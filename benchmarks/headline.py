"""The tuned network of a default run on each outside set, as a user would get it: `init`, `run`, `compare`.

python -m benchmarks.headline [CASE]...

Training uses our own generator of the same kind, a log of 2,000 other episodes, or six episodes of
display-ads. The gap to best-online is measured on 20,000 fresh episodes. CORL's own code takes six
CPU-minutes for its network. On movielens-10x60, LOMAR publishes a value of 12.909 and a worst ratio of 0.544.
"""

import json
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.support import OUTSIDE, detail, gmission, table
from matchwright.bounds import solve_optima
from matchwright.bounds.optima import ratios
from matchwright.data.generators import generate
from matchwright.data.store import load_episodes
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import write_tables
from tests.support.scratch import COMMAND, matchwright

_GMISSION, _MOVIELENS = OUTSIDE / "raw/gmission", OUTSIDE / "testsets/movielens-10x60"
_LOG = "log"  # in the run's scratch folder
_LOG_EPISODES, _FRESH_EPISODES = 2000, 20_000


@dataclass(frozen=True)
class Case:
    init: tuple[object, ...]
    test_set: str | None  # None is the project's own test split
    fresh_arrivals: int | None = None  # also measure the gap to best-online on fresh gMission episodes


CASES = {
    "gmission-10x60": Case(("--example", "gmission", "--data", _GMISSION), "gmission-10x60", 60),
    "gmission-10x60, from a log": Case(("--data", _LOG), "gmission-10x60"),
    "gmission-10x30": Case(("--example", "gmission-10x30", "--data", _GMISSION), "gmission-10x30", 30),
    "gmission-var-10x60": Case(("--example", "gmission-var", "--data", _GMISSION), "gmission-var-10x60"),
    "er-10x30": Case(("--example", "er"), "er-10x30"),
    "thick-z-10x60": Case(("--example", "thick-z"), "thick-z-10x60"),
    "movielens-10x60": Case(("--example", "movielens", "--data", _MOVIELENS), "movielens-10x60"),
    "display-ads": Case(("--example", "display-ads", "--data", OUTSIDE / "raw/display-ads"), None),
}


def gap_to_best_online(project: Path, arrivals: int) -> float:
    problem, settings = Problem(), gmission(10, arrivals)
    fresh = generate(settings, problem, _FRESH_EPISODES, 1, "test")
    best = fit_rule("best-online", problem, generate(settings, problem, _FRESH_EPISODES, 1, "train"))
    optimum = solve_optima(fresh, problem).value
    ours, ceiling = (
        ratios(rollout(one, fresh).value, optimum) for one in (read_policy(project / "models/tuned"), best)
    )
    return float((ceiling - ours).mean())


def measure(name: str, folder: Path) -> list[Any]:
    case, project = CASES[name], folder / "project"
    if _LOG in case.init:
        write_tables(
            generate(gmission(10, 60), Problem(), _LOG_EPISODES, 2, "train"), Problem(), folder / _LOG, "csv"
        )
    matchwright(project, "init", *(folder / _LOG if word == _LOG else word for word in case.init))
    began = time.monotonic()
    matchwright(project, "run")
    seconds = time.monotonic() - began

    test = OUTSIDE / "testsets" / case.test_set if case.test_set else folder / "test"
    if case.test_set is None:
        write_tables(load_episodes(project / "data/test/episodes"), Problem(), test)
    rivals = sorted(path.parent for path in (project / "models/rivals").glob("*/policy.json"))
    policies = [word for path in (project / "models/tuned", *rivals) for word in ("--policy", path)]
    printed = subprocess.check_output([*COMMAND, "compare", str(test), *map(str, policies), "--json"])
    network, *rules = json.loads(printed)["policies"]
    rival = max(
        (rule for rule in rules if not rule["name"].endswith("best-online")), key=lambda rule: rule["ratio"]
    )
    gap = f"{gap_to_best_online(project, case.fresh_arrivals):.4f}" if case.fresh_arrivals else ""
    row = [name, f"{network['ratio']:.4f}", f"{network['value']:,.3f}", f"{network['worst_ratio']:.3f}"]
    row += [f"{Path(rival['name']).name} {rival['ratio']:.4f}", gap, f"{seconds:.0f}"]
    print(*row, file=sys.stderr, flush=True)
    return row


def main() -> None:
    rows = []
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            rows.append(measure(name, Path(folder)))
    header = ["Set", "Ratio", "Value", "Worst ratio", "Our best rule", "Gap to best-online", "Seconds"]
    detail(table(header, rows))
    print(table(["Set", "Network", "Best rule"], [(row[0], row[1], row[4]) for row in rows]))


if __name__ == "__main__":
    main()
