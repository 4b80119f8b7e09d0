"""Attack the guard in a million episodes, checking its promise after every arrival.

    python -m benchmarks.guard [EPISODES]

The last column repeats each attack on a guard that holds back nothing for capacity, to show that the
attacks bite. Free disposal has no such term; the tests weaken its reserve in a plain implementation.
"""

import itertools
import sys
from collections import Counter
from dataclasses import replace

import numpy as np

from benchmarks.support import detail, table
from matchwright.data.arrays import Episodes
from matchwright.policies.guard import make_guard
from matchwright.policies.policy import Guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.settings import GuardSettings
from tests.support.guard_attacks import (
    CASES,
    Duel,
    adaptive_attack,
    arbitrary_choices,
    hostile_episodes,
    replayed_attack,
)

BATCH = 2500
ROUNDING = 1e-9
PROMISES = ((1.0, 0.0), (0.9, 0.0), (0.7, 0.0), (0.4, 0.0), (0.1, 0.0), (1.0, 1.5), (0.8, 0.3))  # rho, slack


def attack(episodes: Episodes, guard: Guard, batch: int) -> Duel:
    """In turn: an adaptive adversary, arbitrary proposals against a rule, and against arbitrary choices."""
    problem = guard.expert.problem
    if batch % 3 == 0:
        return adaptive_attack(episodes, guard, batch)
    if batch % 3 == 1:
        expert_choice = rollout(guard.expert, episodes).choice
    else:
        expert_choice = arbitrary_choices(episodes, problem, batch + 1, harmless=True)
    return replayed_attack(episodes, guard, arbitrary_choices(episodes, problem, batch), expert_choice)


def attack_case(case: str, count: int) -> Counter[str]:
    problem, train = CASES[case][0], hostile_episodes(case, 30, 0, grain=10)
    experts = itertools.cycle([fit_rule(name, problem, train) for name in suitable_rules(problem, train)])
    expert, counts = next(experts), Counter[str]()
    for batch, first in enumerate(range(0, count, BATCH), 1):
        episodes = hostile_episodes(case, min(BATCH, count - first), batch, grain=(8, 10)[batch % 2])
        rho, slack = PROMISES[batch % len(PROMISES)]
        expert = next(experts) if batch % 3 == 1 else expert
        guard = make_guard(GuardSettings(rho=rho, slack=slack), expert, episodes)
        duel = attack(episodes, guard, batch)
        weakened = replace(guard, largest_rate=0 * guard.largest_rate)
        blind = replayed_attack(duel.episodes, weakened, duel.proposal, duel.expert_choice)
        counts.update(
            episodes=len(episodes),
            overrides=int(duel.log["overridden"].sum()),
            outside=int(duel.log["outside"].sum()),
            breaches=int(np.sum(duel.shortfall(guard) > ROUNDING)),
            weakened=int(np.sum(blind.shortfall(guard) > ROUNDING)),
        )
    return counts


def main(episodes: int = 1_000_000) -> int:
    columns = ("episodes", "overrides", "outside", "breaches", "weakened")
    counts = {case: attack_case(case, episodes // len(CASES)) for case in CASES}
    detail(table(["problem", *columns], [[case, *map(own.get, columns)] for case, own in counts.items()]))
    total = sum(counts.values(), Counter[str]())
    print(
        f"Hostile policies broke the promise in {total['breaches']:,} of {total['episodes']:,} hostile "
        f"episodes. With the guard weakened on purpose, they did in {total['weakened']:,}."
    )
    return 1 if total["breaches"] else 0


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:2])))
