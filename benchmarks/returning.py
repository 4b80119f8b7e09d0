"""How far the network leads its rule on taxi-returns: python -m benchmarks.returning [POLICY_FOLDER]

Without a folder, the policy is that of `matchwright.fit` on `past`. One changed decision moves all later
ones, so one play of a week is partly luck. The replays vary each job's length and value by up to 4%.
"""

import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import numpy as np

import matchwright
from benchmarks.support import OUTSIDE, table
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
        folder = Path(sys.argv[1]) if len(sys.argv) > 1 else Path(scratch, "policy")
        if len(sys.argv) == 1:
            matchwright.fit(LOG / "past", cut="day", returning=True, progress=False).save(folder)
        fitted = read_policy(folder)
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
    rows = []
    for policy in (fitted, fit_rule("returning-prices", RETURNING, past)):
        once = np.mean(rollout(policy, test).value / bound)
        weeks = (rollout(policy, replays).value.reshape(REPLAYS, -1) / bound).mean(axis=1)
        rows.append((f"`{policy.name}`", f"{once:.4f}", f"{weeks.mean():.4f}", f"{weeks.std():.4f}"))
    print(table(["Policy", "Ratio to the bound", f"Mean of {REPLAYS} replays", "Their deviation"], rows))


if __name__ == "__main__":
    main()
