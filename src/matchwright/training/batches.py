"""Draw batches of episodes, and play them with the network that is in training."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from matchwright.data.arrays import Episodes, Indices
from matchwright.environments.stream import plain_array
from matchwright.policies.engine.shared_plays import share_plays
from matchwright.policies.engine.tape import IMITATE, SAMPLE
from matchwright.policies.simulation import Simulation
from matchwright.problems import Trait
from matchwright.training.actors import Backward, KernelActor, Sampling, make_actor
from matchwright.training.errors import DivergedError
from matchwright.training.state import TrainState
from matchwright.training.training_set import TrainingSet

_EDGES_AN_EPISODE = 150
"""A batch of longer episodes than this is cut to the same number of edges."""


class Batches:
    """A batch is `size` plays. The `rollouts` plays of one episode are neighbours."""

    def __init__(
        self, state: TrainState, episodes: Episodes, mode: int, rollouts: int, expert_choice: Indices | None
    ) -> None:
        settings = state.config.learner
        length = max(len(episodes.value) / len(episodes) / _EDGES_AN_EPISODE, 1.0)
        self.rollouts = rollouts
        self.size = max(1, round(settings.batch / length / rollouts)) * rollouts
        policy = state.policy().unguarded() if expert_choice is None else state.policy()
        self.simulation = Simulation(policy, episodes, lanes=self.size, expert_choice=expert_choice)
        sharpness = state.config.policy.sharpness if policy.name == "price" else 1.0
        sampling = Sampling(mode, sharpness, settings.thinning, settings.skip_weight)
        self._actor = make_actor(state.network, self.simulation, sampling)
        is_onward = settings.credits_onward(policy.problem.has(Trait.DURATIONS))
        reads_every_lane = policy.guard is not None or settings.uses_critic or is_onward
        self._shares_plays = isinstance(self._actor, KernelActor) and not reads_every_lane

    @staticmethod
    def sampled(state: TrainState, training_set: TrainingSet) -> Batches:
        """The network draws its own choices."""
        settings = state.config.learner
        rollouts = settings.rollouts if settings.baseline == "shared" else 1
        batches = Batches(state, training_set.episodes, SAMPLE, rollouts, training_set.expert_choice)
        temperature = settings.guard_temperature * state.template.unit
        batches.simulation.promise = batches.simulation.promise._replace(temperature=temperature)
        return batches

    @staticmethod
    def labelled(state: TrainState, episodes: Episodes, choices: Indices) -> Batches:
        """The network is made to take the given choices."""
        batches = Batches(state, episodes, IMITATE, 1, None)
        batches.simulation.chooser = batches.simulation.chooser._replace(given=plain_array(choices, np.int32))
        return batches

    def draw(self, random: np.random.Generator) -> Iterator[np.ndarray]:
        """One batch's jobs, opened, in parts that fit the bound on memory."""
        episodes = random.integers(len(self.simulation.episodes), size=self.size // self.rollouts)
        episodes, seeds = episodes.repeat(self.rollouts), random.integers(2**63, size=self.size)
        part_size = max(1, self._actor.most_jobs // self.rollouts) * self.rollouts
        for first in range(0, self.size, part_size):
            part = slice(first, first + part_size)
            jobs = self.simulation.make_jobs(episodes[part], seeds[part], side_by_side=True)
            if self._shares_plays:
                share_plays(jobs, self.rollouts)
            self._actor.begin(jobs)
            yield jobs

    def play(self, jobs: np.ndarray, arrivals: int, *, keep_gains: bool = False) -> Backward:
        if keep_gains:
            longest = int(self.simulation.episodes.arrival_counts[jobs["episode"]].max())
            self.simulation.tape = self.simulation.tape._replace(gains=np.zeros((len(jobs), longest)))
        backward = self._actor.play(jobs, arrivals)
        if jobs["diverged"].any():
            raise DivergedError("a score was not a number")
        return backward
