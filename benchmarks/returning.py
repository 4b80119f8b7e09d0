"""How far the network leads its rule on taxi-returns: python -m benchmarks.returning [POLICY_FOLDER]

Without a folder, the policy is a default run's on `past`. One changed decision moves all later
ones, so one play of a week is partly luck. The replays vary each job's length and value by up to 4%.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks import pipeline
from benchmarks.support import OUTSIDE, detail, table
from matchwright.bounds import solve_optima
from matchwright.data.arrays import owners
from matchwright.data.splits import with_forecast
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import Source, read_episodes

LOG, RETURNING, REPLAYS = OUTSIDE / "logs/taxi-returns", Problem(returning=True), 30


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "project")
        if len(sys.argv) == 1:
            run = pipeline.measure(project, {}, "--data", str(LOG / "past"), "--cut", "day", "--returning")
            print(f"The run takes {run.cells()['CPU time of all processes']} of CPU time.\n")
        fitted = read_policy(sys.argv[1] if len(sys.argv) > 1 else project / "models/policy")
    past, test = (
        with_forecast(read_episodes(Source(path=str(LOG / part), cut="day"), RETURNING), "learned")
        for part in ("past", "test")
    )
    bound, replays = solve_optima(test, RETURNING).value, test.take(np.tile(np.arange(len(test)), REPLAYS))
    assert replays.duration is not None
    factor = np.random.default_rng(0).uniform(0.96, 1.04, replays.arrival_start[-1])[
        owners(replays.edge_start)
    ]
    replays = replace(replays, duration=replays.duration * factor, value=replays.value * factor)
    rows, days = [], []
    for policy in (fitted, *(fit_rule(name, RETURNING, past) for name in ("returning-prices", "greedy"))):
        once = np.mean(rollout(policy, test).value / bound)
        ratios = rollout(policy, replays).value.reshape(REPLAYS, -1) / bound
        weeks = ratios.mean(axis=1)
        days.append([policy.name, *(f"{ratio:.4f}" for ratio in ratios.mean(axis=0))])
        rows.append((f"`{policy.name}`", f"{once:.4f}", f"{weeks.mean():.4f}", f"{weeks.std():.4f}"))
    detail(table(["Mean of the replays", *test.episode_ids], days))
    print(table(["Policy", "Ratio to the bound", f"Mean of {REPLAYS} replays", "Their deviation"], rows))


if __name__ == "__main__":
    main()
