"""The episodes that a network trains on, and what is worked out from them once."""

from functools import cached_property

import numpy as np

from matchwright.episodes.arrays import Episodes, Floats, Indices
from matchwright.episodes.measures import spread_sample
from matchwright.episodes.resample import resampled, with_uncertain_lengths
from matchwright.learning.settings import LearnerSettings
from matchwright.policies.play import play
from matchwright.policies.policy import Guard, Policy
from matchwright.problems import Problem

_POOL_EPISODES, _POOL_EDGES = 20_000, 3_000_000


class Course:
    def __init__(
        self, train: Episodes, problem: Problem, guard: Guard | None, learner: LearnerSettings, seed: int
    ) -> None:
        self.problem = problem
        self.episodes = resampled(train, _POOL_EPISODES, _POOL_EDGES, seed, learner.window)
        if learner.forecast_noise:
            self.episodes = with_uncertain_lengths(self.episodes, learner.forecast_noise, seed)
        self.expert_choice = None if guard is None else play(guard.expert, self.episodes, seed).choice

    @property
    def edges_each(self) -> float:
        return len(self.episodes.value) / len(self.episodes)

    @property
    def arrivals_each(self) -> float:
        return float(self.episodes.arrival_counts.mean())

    @cached_property
    def greedy_values(self) -> Floats:
        return play(Policy("greedy", self.problem), self.episodes).value

    @cached_property
    def labelled(self) -> tuple[Episodes, Indices]:
        """As many episodes as can be solved in seconds, with their optimal choices."""
        from matchwright.simulator.optimum import solve_optima

        is_flow = self.problem.kind == "matching" and bool(np.all(self.episodes.use == 1))
        episodes = spread_sample(self.episodes, 2_000_000 if is_flow else 100_000)
        return episodes, solve_optima(episodes, self.problem).choice
