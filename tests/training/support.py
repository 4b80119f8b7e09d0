from dataclasses import replace

import numpy as np
from safetensors.numpy import load
from torch import nn

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import PolicyTrainer
from matchwright.tuning.trial import NullTrial


def bait_episodes(count, seed):
    """Two slots and four arrivals, of which only the last two should be taken.

    Arrivals 2 and 3 each reach one resource, and are worth 0.5 to 1.5; the bait is worth 0.1 to 0.3.
    """
    random = np.random.default_rng(seed)
    values = np.full((count, 4, 2), np.nan)
    values[:, :2] = random.uniform(0.1, 0.3, (count, 2, 2))
    values[:, 2, 0], values[:, 3, 1] = random.uniform(0.5, 1.5, (2, count))
    return from_matrices(values)


def make_trainer(train, validation, config=None, problem=None, guard=None):
    problem = problem or Problem()
    optimum = solve_optima(validation, problem).value
    return PolicyTrainer(train, validation, optimum, problem, guard, TrainingConfig(**config or {}), 0)


def train(trainer, steps, config=None, checkpoint=None):
    return NullTrial(config, steps=steps, checkpoint=checkpoint).run(trainer)


def last_policy(trainer, checkpoint):
    """The weights at the end, which need not be the best."""
    policy, prefix = trainer.export(checkpoint), "model/network."
    last = {
        name.removeprefix(prefix): array
        for name, array in load(checkpoint).items()
        if name.startswith(prefix)
    }
    return replace(policy, arrays={**policy.arrays, **last})


def ratio(policy, episodes):
    return float((rollout(policy, episodes).value / solve_optima(episodes, policy.problem).value).mean())


class OwnNetwork(nn.Module):
    def __init__(self, hidden, layers):
        super().__init__()
        self.score = nn.Sequential(nn.Linear(7, hidden), nn.ReLU(), nn.Linear(hidden, 1))

    def forward(self, seen):
        return nn.functional.pad(self.score(seen.resources)[..., 0], (0, 1))


class ForgetsTheSkip(OwnNetwork):
    def forward(self, seen):
        return self.score(seen.resources)[..., 0]
