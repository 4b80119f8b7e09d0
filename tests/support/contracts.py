"""Small random episodes with bundles and minimums."""

from dataclasses import replace
from functools import cache

import numpy as np

from matchwright.bounds import solve_optima
from matchwright.data.arrays import UNTOLD, Episodes, offsets
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.problems import Problem
from matchwright.training.settings import TrainingConfig

BUNDLES, MINIMUMS, BOTH = Problem(bundles=True), Problem(minimums=True), Problem(bundles=True, minimums=True)
PROBLEMS = {"bundles": BUNDLES, "minimums": MINIMUMS, "both": BOTH}


def random_contracts(problem, count, arrivals, seed, resources=3):
    """Uses are uneven, some values are negative, and an arrival may have more options than resources."""
    random, rows, edge_counts = np.random.default_rng(seed), [], []
    for _ in range(count * arrivals):
        before = len(rows)
        for option in random.permutation(5 if problem.bundles else resources)[: random.integers(0, 5)]:
            taken = random.permutation(resources)[: random.integers(1, 4)] if problem.bundles else [option]
            value = random.integers(-2, 10) / 2 * len(taken)
            rows += [(option, position, value, random.choice([0.5, 1, 1, 2])) for position in sorted(taken)]
        if not problem.bundles:
            rows[before:] = sorted(rows[before:])
        edge_counts.append(len(rows) - before)
    option, position, value, use = np.array(rows).T
    capacity = random.integers(1, max(arrivals // 2, 4), count * resources).astype(float)
    episodes = Episodes(
        episode_ids=tuple(f"day {index}" for index in range(count)),
        forecast=np.full(count, UNTOLD),
        resource_start=np.arange(count + 1) * resources,
        arrival_start=np.arange(count + 1) * arrivals,
        edge_start=offsets(edge_counts),
        resource_ids=tuple("abcdefgh"[:resources]),
        resource=np.tile(np.arange(resources, dtype=np.int32), count),
        capacity=capacity,
        edge_resource=position.astype(np.int32),
        value=value.copy(),
        use=use.copy(),
    )
    if problem.bundles:
        episodes = replace(episodes, option_ids=tuple("vwxyz"), option=option.astype(np.int32))
    if problem.minimums:
        minimum = np.floor(2 * capacity * random.random(len(capacity))) / 2
        episodes = replace(episodes, minimum=minimum, penalty=random.integers(0, 9, len(capacity)) / 1.0)
    return episodes


@cache
def policies_for(case):
    """Every rule that suits, and a network after a little training."""
    from matchwright.training.trainer import PolicyTrainer
    from matchwright.tuning.trial import NullTrial

    problem = PROBLEMS[case]
    train, held_out = (random_contracts(problem, count, 16, seed) for seed, count in enumerate((40, 10)))
    policies = {name: fit_rule(name, problem, train) for name in suitable_rules(problem, train)}
    config = TrainingConfig.model_validate({"learner": {"imitation": 0.0, "batch": 64}})
    trainer = PolicyTrainer(train, held_out, solve_optima(held_out, problem).value, problem, None, config, 0)
    start = trainer.export(NullTrial(None, steps=64, seed=0).run(trainer).checkpoint)
    return policies | {"price": trainer.carry_on(start, config, 512)}
