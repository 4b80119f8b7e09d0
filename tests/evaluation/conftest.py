from dataclasses import replace

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import SECOND, from_matrices, offsets
from matchwright.data.splits import with_forecast
from matchwright.evaluation.rollouts import roll_out_all
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem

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
    return roll_out_all(episodes, solve_optima(episodes, Problem()), Problem(), policies, 0)


@pytest.fixture(scope="session")
def random_episodes():
    def draw(count, seed=0, resources=4, arrivals=16):
        random = np.random.default_rng(seed)
        values = random.random((count, arrivals, resources))
        return from_matrices(np.where(random.random(values.shape) < 0.5, values, NO))

    return draw


@pytest.fixture(scope="session")
def timed_episodes(random_episodes):
    """A day each from 3 November 2025, with 20 to 40 arrivals. No policy is told their number."""

    def draw(kind, days):
        random = np.random.default_rng(1)
        counts = random.integers(20, 41, days)
        total = int(counts.sum())
        start = (1_762_128_000 + 86_400 * np.arange(days)) * SECOND
        time = np.sort(np.repeat(start, counts) + random.integers(86_400, size=total) * SECOND)
        episodes = random_episodes(1, arrivals=total).rearrange(
            np.zeros(days, int), np.arange(total), offsets(counts), [f"day {day}" for day in range(days)]
        )
        episodes = replace(episodes, time=time, start=start, end=start + 86_400 * SECOND)
        episodes = with_forecast(episodes, "learned")
        if kind == "clock":
            return replace(episodes, capacity=2 * episodes.capacity), Problem()
        if kind == "returning":
            duration = random.uniform(600, 30_000, len(episodes.value))
            return replace(episodes, duration=duration), Problem(returning=True)
        no_edges = {name: column[:0] for name, column in episodes.columns("edge").items()}
        trips = replace(
            episodes,
            **no_edges,
            edge_start=np.zeros(total + 1, np.int64),
            place_ids=("a", "<b>", "c"),
            place=random.integers(3, size=4 * days, dtype=np.int32),
            origin=random.integers(3, size=total, dtype=np.int32),
            destination=random.integers(3, size=total, dtype=np.int32),
            trip_value=random.uniform(1, 9, total),
            trip_duration=random.uniform(600, 30_000, total),
            travel_duration=200.0 * (1 - np.eye(3)),
            travel_cost=1 - np.eye(3),
        )
        return trips, Problem("dispatch", max_wait=300)

    return draw
