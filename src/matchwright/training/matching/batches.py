"""Draw batches of episodes, roll them out without autograd, and then differentiate them in one pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.compiled import plain_array
from matchwright.data.arrays import Episodes, Indices
from matchwright.data.measures import edge_counts
from matchwright.policies.matching.loop import share_rollouts
from matchwright.policies.matching.networks import Inputs, NetworkController, Observation, legal_scores
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.rollout_buffer import IMITATE, SAMPLE, make_rollout_buffer
from matchwright.problems import Trait
from matchwright.training.interface import DivergedError
from matchwright.training.models import RowNetwork
from matchwright.training.state import TrainState

if TYPE_CHECKING:
    from matchwright.training.matching.training_set import MatchingTrainingSet

_BUFFER_ROWS = 2**19
_CELLS_KEPT = 2**25
_CELLS_A_PASS = 2**18

Backward = Callable[[np.ndarray, float], None]
"""Adds to each `.grad` the gradient of: sum(weight x log P(choice)) + entropy weight x entropy.

The weights are [jobs], or [jobs, arrivals] for credit that differs from step to step.
"""


def _weights_of(weight: np.ndarray, jobs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return (weight[jobs] if weight.ndim == 1 else weight[jobs, steps]).astype(np.float32)


@dataclass(frozen=True)
class Sampling:
    """How choices are made; the fields are those of RolloutBuffer."""

    mode: int
    sharpness: float
    thinning: float
    skip_weight: float


class Actor(Protocol):
    """Draws the network's choices, and keeps what their gradient needs."""

    most_jobs: int  # that can be played at once within the bound on memory

    def begin(self, jobs: np.ndarray) -> None:
        """Open the jobs' episodes."""

    def rollout(self, jobs: np.ndarray, arrivals: int) -> Backward:
        """Move the jobs on by this many `arrivals`, and return the function that adds their gradient."""


def make_actor(model: nn.Module, simulation: Simulation, sampling: Sampling) -> Actor:
    """The actor that suits a network."""
    return (
        KernelActor(model, simulation, sampling)
        if isinstance(model, RowNetwork)
        else TorchActor(model, simulation, sampling)
    )


class KernelActor:
    """The Actor of a network that runs in the kernel."""

    def __init__(self, model: RowNetwork, simulation: Simulation, sampling: Sampling) -> None:
        self._model, self._simulation = model, simulation
        most_rows = max(int((edge_counts(simulation.episodes) + simulation.episodes.arrival_counts).max()), 1)
        self.most_jobs = max(1, _BUFFER_ROWS // most_rows)
        self._most_rows = most_rows
        self._sampling = sampling

    def begin(self, jobs: np.ndarray) -> None:
        if len(self._simulation.buffer.rows) < len(jobs) * self._most_rows:
            buffer = make_rollout_buffer(len(jobs) * self._most_rows, self._simulation.perceptron.inputs)
            self._simulation.buffer = buffer._replace(**vars(self._sampling))
        self._simulation.begin(jobs, None)

    def rollout(self, jobs: np.ndarray, arrivals: int) -> Backward:
        simulation = self._simulation
        simulation.perceptron = self._model.packed(len(simulation.chooser.prices))
        simulation.buffer.length[0] = 0
        simulation.advance(jobs, arrivals)
        return self._backward

    def _backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        buffer = self._simulation.buffer
        kept = slice(int(buffer.length[0]))
        slope = _weights_of(weight, buffer.job[kept], buffer.step[kept]) * buffer.log_prob_slope[kept]
        slope += entropy_weight * buffer.entropy_slope[kept]
        self._model.backpropagate(buffer, slope)


class TorchActor(NetworkController):
    """The Actor of a network that runs in torch."""

    def __init__(self, model: nn.Module, simulation: Simulation, sampling: Sampling) -> None:
        super().__init__(model)
        self._simulation, self._sampling = simulation, sampling
        self._steps: list[tuple[np.ndarray, np.ndarray, np.ndarray, Inputs]] = []
        self._cells = simulation.width * (8 + getattr(model, "graph_window", 0))
        self.most_jobs = max(
            1, _CELLS_KEPT // max(self._cells * int(simulation.episodes.arrival_counts.max()), 1)
        )

    def begin(self, jobs: np.ndarray) -> None:
        self._random = np.random.default_rng(int(jobs["seed"][0]))
        self._simulation.begin(jobs, self)

    def rollout(self, jobs: np.ndarray, arrivals: int) -> Backward:
        self._steps = []
        for _ in range(min(arrivals, int((jobs["stop"] - jobs["next"]).max()))):
            self._simulation.advance(jobs, self.steer(self._simulation, jobs))
        return self._backward

    def pick(
        self,
        simulation: Simulation,
        jobs: np.ndarray,
        choosing: np.ndarray,
        inputs: Inputs,
        scores: Tensor,
    ) -> np.ndarray:
        log_probs = scores.log_softmax(dim=1)
        logs, rows = log_probs.cpu().numpy(), np.arange(len(choosing))
        if self._sampling.mode == IMITATE:
            labels = simulation.chooser.given[jobs["next"][choosing]]
            picks = np.where((labels >= 0) & np.isfinite(logs[rows, labels]), labels, simulation.width)
        else:
            picks = np.argmax(logs + self._random.gumbel(size=logs.shape), axis=1)
        jobs["log_prob"][choosing] += logs[rows, picks]
        jobs["entropy"][choosing] += _entropy(log_probs).cpu().numpy()
        jobs["decisions"][choosing] += 1
        self._steps.append((choosing, simulation.states.totals["step"][choosing], picks, inputs))
        return picks

    def _backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        if not self._steps:
            return
        jobs, steps, picks, inputs = zip(*self._steps, strict=True)
        observations, anchors = zip(*inputs, strict=True)
        seen = Observation(*map(torch.cat, zip(*observations, strict=True)))
        picked, weights = (
            np.concatenate(picks),
            _weights_of(weight, np.concatenate(jobs), np.concatenate(steps)),
        )
        if self._sampling.mode == IMITATE:
            weights[picked == self._simulation.width] *= self._sampling.skip_weight
        on_device = [torch.from_numpy(column).to(seen.legal.device) for column in (picked, weights)]
        columns = (*on_device, torch.cat(anchors), *seen)
        size = max(1, _CELLS_A_PASS // self._cells)
        for chosen, factor, anchor, *part in zip(*(column.split(size) for column in columns), strict=True):
            log_probs = legal_scores(self.module, Observation(*part), anchor).log_softmax(dim=1)
            objective = factor @ log_probs.gather(1, chosen[:, None])[:, 0]
            (objective + entropy_weight * _entropy(log_probs).sum()).backward()


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs.nan_to_num(neginf=0.0)).sum(dim=1)


_EDGES_AN_EPISODE = 150
"""A batch of longer episodes than this is cut to the same number of edges."""


class Batches:
    """A batch is `size` rollouts. Those of one episode are neighbours.

    Args:
        state: The network and its optimiser.
        episodes: Those to play.
        mode: SAMPLE or IMITATE.
        rollouts: Of each episode.
        expert_choice: The guard's expert's choice for each arrival, which never depends on ours.
    """

    def __init__(
        self, state: TrainState, episodes: Episodes, mode: int, rollouts: int, expert_choice: Indices | None
    ) -> None:
        settings = state.config.learner
        length = max(len(episodes.value) / len(episodes) / _EDGES_AN_EPISODE, 1.0)
        self.rollouts = rollouts
        self.size = max(1, round(settings.batch / length / rollouts)) * rollouts
        policy = state.policy().unguarded() if expert_choice is None else state.policy()
        self.simulation = Simulation(policy, episodes, env_count=self.size, expert_choice=expert_choice)
        sharpness = state.config.policy.sharpness if policy.name == "price" else 1.0
        sampling = Sampling(mode, sharpness, settings.thinning, settings.skip_weight)
        self._actor = make_actor(state.network, self.simulation, sampling)
        is_to_go = settings.uses_return_to_go(policy.problem.has(Trait.DURATIONS))
        reads_every_state = policy.guard is not None or settings.uses_critic or is_to_go
        self._shares_rollouts = isinstance(self._actor, KernelActor) and not reads_every_state

    @staticmethod
    def sampled(state: TrainState, training_set: MatchingTrainingSet) -> Batches:
        """The network draws its own choices."""
        settings = state.config.learner
        rollouts = settings.rollouts if settings.baseline == "shared" else 1
        batches = Batches(state, training_set.episodes, SAMPLE, rollouts, training_set.expert_choice)
        temperature = settings.guard_temperature * training_set.template.unit
        batches.simulation.guard = batches.simulation.guard._replace(temperature=temperature)
        return batches

    @staticmethod
    def labelled(state: TrainState, episodes: Episodes, choices: Indices) -> Batches:
        """The network is made to take these `choices` in the `episodes`."""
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
            if self._shares_rollouts:
                share_rollouts(jobs, self.rollouts)
            self._actor.begin(jobs)
            yield jobs

    def rollout(self, jobs: np.ndarray, arrivals: int, *, keep_gains: bool = False) -> Backward:
        """Move the jobs on by this many `arrivals`, and return the function that adds their gradient.

        With `keep_gains` the buffer keeps each step's gain.
        """
        if keep_gains:
            longest = int(self.simulation.episodes.arrival_counts[jobs["episode"]].max())
            self.simulation.buffer = self.simulation.buffer._replace(gains=np.zeros((len(jobs), longest)))
        backward = self._actor.rollout(jobs, arrivals)
        if jobs["diverged"].any():
            raise DivergedError("a score was not a number")
        return backward
