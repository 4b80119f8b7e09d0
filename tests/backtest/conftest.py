from dataclasses import replace

import numpy as np
import pytest

from matchwright.backtest.plays import play_all
from matchwright.episodes.arrays import from_matrices
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.simulator.optimum import solve_optima

NO = np.nan


@pytest.fixture(scope="session")
def by_hand():
    """Three episodes of two resources and three arrivals.

    | episode | greedy    | optimum    | the log                         |
    | 0       | 2 + 1 = 3 | 8 + 4 = 12 | 8 + 4 = 12                      |
    | 1       | 5 + 3 = 8 | 8          | 5; its second choice is illegal |
    | 2       | 0         | 0          | 0                               |
    """
    episodes = from_matrices(
        [
            [[2, 1], [8, 1], [NO, 4]],
            [[5, NO], [1, 3], [NO, NO]],
            [[NO, NO], [NO, NO], [NO, NO]],
        ]
    )
    episodes = replace(episodes, chosen=np.array([-1, 0, 1, 0, 0, -1, -1, -1, -1], np.int32))
    policies = {"greedy": fit_rule("greedy", Problem(), None)}
    return play_all(episodes, solve_optima(episodes, Problem()), Problem(), policies, 0)


@pytest.fixture(scope="session")
def random_episodes():
    def draw(count, seed=0, resources=4, arrivals=16):
        random = np.random.default_rng(seed)
        values = random.random((count, arrivals, resources))
        return from_matrices(np.where(random.random(values.shape) < 0.5, values, NO))

    return draw
