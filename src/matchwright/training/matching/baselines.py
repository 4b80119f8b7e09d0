"""What REINFORCE subtracts from an episode's value. None of them depends on the choices being judged."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import nn

from matchwright.data.arrays import Floats
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.rollout import rollout
from matchwright.training.models import scale_of, weights_of
from matchwright.training.state import TrainState
from matchwright.training.warm_start import Weights

if TYPE_CHECKING:
    from matchwright.training.matching.training_set import MatchingTrainingSet

_REVIEW_UPDATES = 20
_REVIEW_EPISODES = 1000
_SIGNIFICANCE = 1.645  # one-sided, 5%


class Baselines:
    """All that they remember is in the state's `baselines`, and so goes into the checkpoint."""

    def __init__(self, state: TrainState, training_set: MatchingTrainingSet) -> None:
        self._state, self._training_set, self._settings = state, training_set, state.config.learner
        fresh: dict[str, Any] = {"average": None, "frozen": None, "updates": 0, "critic_updates": 0}
        self._memory = state.baselines = fresh | state.baselines

    @property
    def critic_updates(self) -> int:
        return self._memory["critic_updates"]

    def review(self, random: np.random.Generator) -> None:
        """Before a batch: replace the frozen rollout policy if the learner beats it in a paired test."""
        if self._settings.baseline != "rollout":
            return
        self._memory["updates"] += 1
        if self._memory["frozen"] is None:
            self._memory["frozen"] = weights_of(self._state.network)
        elif self._memory["updates"] % _REVIEW_UPDATES == 0:
            count = len(self._training_set.episodes)
            episodes = random.choice(count, min(count, _REVIEW_EPISODES), replace=False)
            challenger = weights_of(self._state.network)
            gains = self._values_of(challenger, episodes) - self._values_of(self._memory["frozen"], episodes)
            if gains.mean() * np.sqrt(len(gains)) > _SIGNIFICANCE * gains.std():
                self._memory["frozen"] = challenger

    def before_rollout(self, simulation: Simulation, jobs: np.ndarray) -> None:
        """Let the critic say what it expects, if there is one."""
        if self._settings.uses_critic:
            self._earned_before = jobs["value"].copy()
            self._expected = self._state.critic(simulation, jobs, self._training_set.greedy_values)

    def advantage(self, simulation: Simulation, jobs: np.ndarray) -> Floats:
        """Each job's value less its baseline. The critic estimates the rest of an unfinished episode."""
        values = jobs["value"].copy()
        if self._settings.uses_critic:
            greedy_values = self._training_set.greedy_values
            with torch.no_grad():
                rest = self._state.critic(simulation, jobs, greedy_values).numpy(force=True)
            values += scale_of(greedy_values) * rest
            self._outcome = (values - self._earned_before) / scale_of(greedy_values)
            self._memory["critic_updates"] += 1
        return values - self._baseline(jobs["episode"], values)

    def teach_critic(self, weight: float) -> float:
        """Add the gradient of the critic's error on the last stretch, times `weight`. Returns that error."""
        if not self._settings.uses_critic:
            return 0.0
        error = nn.functional.mse_loss(self._expected, torch.from_numpy(self._outcome).to(self._expected))
        (weight * error).backward()
        return error.item()

    def _baseline(self, episodes: np.ndarray, values: Floats) -> Floats:
        kind, rollouts = self._settings.baseline, self._settings.rollouts
        if kind == "shared":
            grouped = values.reshape(-1, rollouts)
            return ((grouped.sum(axis=1, keepdims=True) - grouped) / (rollouts - 1)).ravel()
        if kind == "greedy":
            return self._training_set.greedy_values[episodes]
        if kind == "rollout":
            return self._values_of(self._memory["frozen"], episodes)
        if kind == "average":
            mean, memory = float(values.mean()), self._settings.average
            before = mean if self._memory["average"] is None else self._memory["average"]
            self._memory["average"] = memory * before + (1 - memory) * mean
            return np.full(len(values), before)
        if kind == "critic":
            scale = scale_of(self._training_set.greedy_values)
            return self._earned_before + scale * self._expected.numpy(force=True)
        return np.zeros(len(values))

    def _values_of(self, weights: Weights, episodes: np.ndarray) -> Floats:
        policy = self._training_set.template.policy(self._state.config.policy, weights)
        return rollout(policy, self._training_set.episodes.take(episodes)).value
