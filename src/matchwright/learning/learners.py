"""REINFORCE (Williams, 1992) and imitation of the hindsight optimum. Each turns a batch into gradients."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from matchwright.episodes.arrays import Episodes, Floats
from matchwright.learning.actors import Manner, make_actor
from matchwright.learning.baselines import Baselines
from matchwright.learning.blueprint import Blueprint
from matchwright.learning.course import Course
from matchwright.learning.credit import onward_advantage
from matchwright.learning.critic import Critic, scale_of
from matchwright.learning.detours import LONGEST_WITH_DETOURS, take_detours
from matchwright.learning.grads import Grads
from matchwright.learning.models import RowNetwork, weights_of
from matchwright.learning.settings import LearnerSettings, TrainingConfig
from matchwright.learning.warm_start import Weights
from matchwright.policies.engine.tape import IMITATE, SAMPLE
from matchwright.policies.play import play
from matchwright.policies.run import TO_THE_END, Run
from matchwright.problems import Trait
from matchwright.simulator.stream import plain_array

_CRITIC_HEAD_START = 100  # updates

_EDGES_A_BATCH = 150
"""A batch of longer episodes than this is cut to the same number of edges."""


class DivergedError(ArithmeticError):
    """The network gave a score or a gradient that is not a number."""


def trained_parameters(model: nn.ModuleDict, learner: LearnerSettings) -> dict[str, nn.Parameter]:
    """An idle critic is left out, since every tensor adds to the fixed cost of an update."""
    parameters = model.named_parameters()
    return {name: one for name, one in parameters if learner.uses_critic or name.startswith("network.")}


class _Learner:
    """`model` holds the modules "network" and "critic"."""

    def __init__(
        self, config: TrainingConfig, blueprint: Blueprint, model: nn.ModuleDict, rollouts: int
    ) -> None:
        self._config, self._blueprint, self._model, self._rollouts = config, blueprint, model, rollouts
        self._parameters = trained_parameters(model, config.learner)
        self.metrics: dict[str, float] = {}

    def _prepare(self, episodes: Episodes, mode: int, expert_choice: np.ndarray | None) -> None:
        learner, network = self._config.learner, self._model["network"]
        policy = self._blueprint.policy(self._config.policy, weights_of(network))
        length = max(len(episodes.value) / len(episodes) / _EDGES_A_BATCH, 1.0)
        self._groups = max(1, round(learner.batch / length / self._rollouts))
        self.batch = self._groups * self._rollouts
        self._run = Run(
            policy.unguarded() if expert_choice is None else policy,
            episodes,
            lanes=self.batch,
            expert_choice=expert_choice,
        )
        sharpness = self._config.policy.sharpness if policy.name == "price" else 1.0
        self._actor = make_actor(
            network, self._run, Manner(mode, sharpness, learner.thinning, learner.skip_weight)
        )

    def _chunks(self, random: np.random.Generator) -> Iterator[np.ndarray]:
        """The batch's jobs, opened, in parts that fit the bound on memory."""
        episodes = random.integers(len(self._run.episodes), size=self._groups).repeat(self._rollouts)
        seeds = random.integers(2**63, size=self.batch)
        size = max(1, self._actor.most_jobs // self._rollouts) * self._rollouts
        for first in range(0, self.batch, size):
            part = slice(first, first + size)
            jobs = self._run.make_jobs(episodes[part], seeds[part], side_by_side=True)
            self._actor.begin(jobs)
            yield jobs

    def _take_gradient(self, jobs: np.ndarray) -> Grads:
        if jobs["diverged"].any():
            raise DivergedError("a score was not a number")
        gradient = Grads.of(self._parameters)
        for parameter in self._parameters.values():
            parameter.grad = None
        return gradient

    def _mean(self, total: Grads | None, part: Grads, jobs: np.ndarray) -> Grads:
        share = len(jobs) / self.batch
        return part if share == 1 else part * share if total is None else total.add_(part, share)

    def _note(self, jobs: np.ndarray, policy_loss: float, other_loss: float) -> None:
        self.metrics = {
            "value": float(jobs["value"].mean()),
            "entropy": float(jobs["entropy"].sum() / max(jobs["decisions"].sum(), 1)),
            "policy_loss": policy_loss,
            "loss": policy_loss + other_loss,
        }


class Imitation(_Learner):
    """The optimum's own choices are played, so each label is legal in the state where it is used."""

    def __init__(
        self, config: TrainingConfig, blueprint: Blueprint, model: nn.ModuleDict, course: Course
    ) -> None:
        super().__init__(config, blueprint, model, rollouts=1)
        episodes, labels = course.labelled
        self._prepare(episodes, IMITATE, None)
        self._run.chooser = self._run.chooser._replace(given=plain_array(labels, np.int32))

    def gradients(self, random: np.random.Generator) -> Iterator[Grads]:
        total = None
        for jobs in self._chunks(random):
            self._actor.play(jobs, TO_THE_END)(np.full(len(jobs), -1 / len(jobs)), 0.0)
            total = self._mean(total, self._take_gradient(jobs), jobs)
            self._note(jobs, -float(jobs["log_chance"].mean()), 0.0)
        assert total is not None
        yield total


class Reinforce(_Learner):
    def __init__(
        self,
        config: TrainingConfig,
        blueprint: Blueprint,
        model: nn.ModuleDict,
        course: Course,
        state: dict[str, Any],
    ) -> None:
        learner = config.learner
        super().__init__(config, blueprint, model, learner.rollouts if learner.baseline == "shared" else 1)
        self._course = course
        self._uses_critic = learner.uses_critic
        self._prepare(course.episodes, SAMPLE, course.expert_choice)
        self._run.promise = self._run.promise._replace(temperature=learner.guard_temperature * blueprint.unit)
        returning = course.problem.has(Trait.DURATIONS)
        can_share = learner.baseline == "shared" and learner.n_step is None
        self._is_onward = learner.credit == "onward" or (learner.credit == "auto" and returning and can_share)
        self._horizon = learner.horizon * blueprint.job_seconds if returning else None
        is_short = not returning and course.arrivals_each <= LONGEST_WITH_DETOURS
        can_detour = is_short and learner.baseline == "shared" and isinstance(model["network"], RowNetwork)
        self._detours = learner.detours if can_detour else 0.0
        self._is_detour = np.zeros(0, np.bool_)
        self.baselines = Baselines(learner, state, lambda: course.greedy_values, self._values_of)

    def gradients(self, random: np.random.Generator) -> Iterator[Grads]:
        """One gradient for the batch, or one for every `n_step` arrivals, to be applied before the next."""
        n_step = self._config.learner.n_step
        self.baselines.review(lambda: weights_of(self._model["network"]), len(self._course.episodes), random)
        total = None
        for jobs in self._chunks(random):
            self._is_detour = np.zeros(len(jobs), np.bool_)
            if self._detours:
                self._is_detour = take_detours(self._run, jobs, self._rollouts, self._detours, random)
            if n_step is None:
                total = self._mean(total, self._play(jobs, TO_THE_END), jobs)
            while n_step is not None and np.any(jobs["next"] < jobs["stop"]):
                yield self._play(jobs, n_step)
        if total is not None:
            yield total

    def _play(self, jobs: np.ndarray, arrivals: int) -> Grads:
        """Play a stretch, and credit its choices with the episode's value, estimated if it has not ended."""
        value_before, log_chance_before = jobs["value"].copy(), jobs["log_chance"].copy()
        expected = self._still_to_earn(jobs) if self._uses_critic else None
        if self._is_onward:
            gains = np.zeros((len(jobs), int(self._run.episodes.arrival_counts[jobs["episode"]].max())))
            self._run.tape = self._run.tape._replace(gains=gains)
        backward = self._actor.play(jobs, arrivals)
        values, critics_view, critic_loss = jobs["value"].copy(), None, 0.0
        if expected is not None:
            scale = scale_of(self._course.greedy_values)
            with torch.no_grad():
                values += scale * self._still_to_earn(jobs).numpy(force=True)
            critics_view = value_before + scale * expected.numpy(force=True)
            error = nn.functional.mse_loss(
                expected, torch.from_numpy((values - value_before) / scale).to(expected)
            )
            error.backward()
            critic_loss = error.item()
        advantage = (values - self.baselines.of(jobs["episode"], values, critics_view)) / self._blueprint.unit
        credit = self._onward_credit(jobs) if self._is_onward else advantage
        entropy_weight = self._config.learner.entropy
        self.baselines.state["critic_updates"] += self._uses_critic
        # An untrained critic values the future at nothing, and n-step returns would teach greed for good.
        if self._config.learner.n_step is None or self.baselines.state["critic_updates"] > _CRITIC_HEAD_START:
            backward(-credit / len(jobs), -entropy_weight / len(jobs))
        policy_loss = -float(advantage @ (jobs["log_chance"] - log_chance_before)) / len(jobs)
        usual = jobs if self._is_detour.all() else jobs[~self._is_detour]
        self._note(usual, policy_loss, critic_loss - entropy_weight * float(jobs["entropy"].mean()))
        return self._take_gradient(jobs)

    def _onward_credit(self, jobs: np.ndarray) -> Floats:
        run = self._run
        advantage = onward_advantage(
            run.tape.gains, run.episodes, jobs["episode"], self._horizon, self._rollouts
        )
        return advantage / self._blueprint.unit

    def _still_to_earn(self, jobs: np.ndarray) -> torch.Tensor:
        critic = self._model["critic"]
        assert isinstance(critic, Critic)
        return critic(self._run, jobs, self._course.greedy_values)

    def _values_of(self, weights: Weights, episodes: np.ndarray) -> Floats:
        policy = self._blueprint.policy(self._config.policy, weights)
        return play(policy, self._course.episodes.take(episodes)).value
