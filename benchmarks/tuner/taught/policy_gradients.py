"""Policy gradients, our own among them."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim

from benchmarks.tuner.families import (
    Data,
    Family,
    Task,
    Values,
    linear,
    log,
    mlp,
    update,
)


class Bandit(Family):
    """REINFORCE on a contextual bandit with ten arms. The loss is what the policy's draws fail to earn."""

    SPACE: ClassVar = {
        "policy_lr": log(1e-4, 0.3),
        "ent_coef": log(1e-4, 1.0),
        "adam_b1": linear(0.3, 0.99),
        "clip_norm": log(0.03, 30.0),
        "l2_penalty": log(1e-7, 1e-2),
        "episodes_per_batch": [32, 64, 128, 256],
        "baseline": {"choice": ["none", "mean"]},
        "hidden_size": [16, 32, 64],
    }
    FROZEN, STEPS, SIZES = ("hidden_size",), 64, (20000, 1500, 5000)

    def data(self, count: int) -> Data:
        contexts = torch.randn(count, 8)
        return contexts, torch.tanh(contexts @ torch.randn(8, 12) / 2) @ torch.randn(12, 10) / 3 + 1

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([8, c["hidden_size"], 10], nn.Tanh)
        betas = (c["adam_b1"], 0.999)
        return model, optim.Adam(model.parameters(), c["policy_lr"], betas, 1e-8, c["l2_penalty"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        contexts, means = self.batch(c["episodes_per_batch"])
        log_probs = model(contexts).log_softmax(1)
        arms = (log_probs.detach() - torch.empty_like(means).exponential_().log()).argmax(1, keepdim=True)
        rewards = means.gather(1, arms) + 0.3 * torch.randn(len(arms), 1)
        advantages = rewards - rewards.mean() if c["baseline"] == "mean" else rewards
        entropy = -(log_probs.exp() * log_probs).sum(1).mean()
        loss = -(advantages * log_probs.gather(1, arms)).mean() - c["ent_coef"] * entropy
        update(optimizer, loss, c["clip_norm"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return (data[1].amax(1) - (model(data[0]).softmax(1) * data[1]).sum(1)).mean()


class Docking(Family):
    """An actor-critic steers a point with momentum to the origin in six moves. The loss is its distance."""

    SPACE: ClassVar = {
        "agent": {"learning_rate": log(1e-4, 0.2), "gamma": linear(0.3, 1), "vf_coef": log(0.01, 10.0)},
        "entropy_bonus": log(1e-4, 0.5),
        "max_grad_norm": log(0.05, 20.0),
        "adam_eps": log(1e-8, 1e-2),
        "num_envs": [16, 32, 64],
        "normalize_advantage": {"choice": [True, False]},
        "layer_size": [16, 32, 64],
    }
    FROZEN, STEPS, SIZES = ("layer_size",), 28, (5000, 500, 3000)
    PUSHES = 0.4 * torch.tensor([[0.0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])

    def data(self, count: int) -> Data:
        return (torch.randn(count, 4) * torch.tensor([1, 1, 0.3, 0.3]),)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([4, c["layer_size"], 6], nn.Tanh)
        return model, optim.Adam(model.parameters(), c["agent.learning_rate"], eps=c["adam_eps"], fused=True)

    @torch.no_grad()
    def _play(self, model: nn.Module, state: Tensor) -> Data:
        moves = []
        for luck in torch.empty(6, len(state), 5).exponential_().log():
            action = (model(state)[:, :5] - luck).argmax(1)
            speed = state[:, 2:] + self.PUSHES[action]
            place = state[:, :2] + speed
            moves.append((state, action, place.norm(dim=1)))
            state = torch.cat([place, speed], 1)
        return tuple(map(torch.stack, zip(*moves, strict=True)))

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        states, actions, distances = self._play(model, *self.batch(c["num_envs"]))
        ahead = torch.arange(6.0) - torch.arange(6.0)[:, None]
        returns, outputs = -(c["agent.gamma"] ** ahead).triu() @ distances / 3, model(states)
        log_probs, errors = outputs[..., :5].log_softmax(-1), returns - outputs[..., 5]
        advantages = errors.detach()
        if c["normalize_advantage"]:
            advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-6)
        gain = (advantages * log_probs.gather(-1, actions[..., None])[..., 0]).mean()
        entropy = -(log_probs.exp() * log_probs).sum(-1).mean()
        loss = c["agent.vf_coef"] * errors.square().mean() - gain - c["entropy_bonus"] * entropy
        update(optimizer, loss, c["max_grad_norm"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return self._play(model, data[0])[2].mean()


class Throwing(Family):
    """A Gaussian policy learns the speed and angle that hit a target in the wind. The loss is its miss."""

    SPACE: ClassVar = {
        "actor_lr": log(1e-4, 0.2),
        "adam_momentum": linear(0.3, 0.98),
        "ent_weight": log(1e-4, 1.0),
        "grad_norm_limit": log(0.03, 30.0),
        "initial_std": log(0.05, 2.0),
        "baseline_share": linear(0, 1),
        "n_envs": [32, 64, 128],
        "net_width": [16, 32, 64],
    }
    FROZEN, STEPS, SIZES = ("net_width", "initial_std"), 44, (10000, 1000, 4000)

    def data(self, count: int) -> Data:
        return (torch.randn(count, 3),)

    @staticmethod
    def _miss(states: Tensor, actions: Tensor) -> Tensor:
        distance, height, wind = states.unbind(1)
        speed, angle = 2 + actions[:, 0], 0.8 + 0.5 * actions[:, 1]
        across = speed * angle.cos() + 0.15 * wind * speed - 1.5 - 0.4 * distance
        return torch.hypot(across, speed * angle.sin() - 1 - 0.4 * height)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([3, c["net_width"], c["net_width"], 2], nn.Tanh)
        model.log_std = nn.Parameter(torch.full((2,), math.log(c["initial_std"])))
        return model, optim.Adam(model.parameters(), c["actor_lr"], (c["adam_momentum"], 0.999), fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        (states,) = self.batch(c["n_envs"])
        means, std = model(states), model.log_std.exp()
        actions = (means + std * torch.randn_like(means)).detach()
        misses = self._miss(states, actions)
        log_probs = -(((actions - means) / std).square() / 2 + model.log_std).sum(1)
        loss = ((misses - c["baseline_share"] * misses.mean()) * log_probs).mean()
        update(optimizer, loss - c["ent_weight"] * model.log_std.sum(), c["grad_norm_limit"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return self._miss(data[0], model(data[0])).mean()


class MatchingPolicy(Task):
    """The product's own trainer, teaching a matching network from nothing."""

    SPACE: ClassVar = {
        "optimizer": {"lr": log(1e-4, 0.1), "momentum": linear(0.3, 0.98), "max_norm": log(0.03, 10.0)},
        "learner": {"batch": [32, 64, 128], "rollouts": [2, 4, 8], "entropy": log(1e-4, 0.5)},
    }
    STEPS = 1024

    def __init__(self, seed: int, length: float = 1) -> None:
        from benchmarks.tuner.policies import generated, trainer_of
        from matchwright.data.generators.settings import GeneratorSettings
        from matchwright.problems import Problem

        super().__init__(seed, length)
        graphs = GeneratorSettings(name="er", resources=8, arrivals=30)
        train, validation = (generated(Problem(), graphs, size, seed) for size in (2000, 200))
        network = {"network": "inv-ff-hist", "hidden": 32, "anchor": False}
        self._trainer = trainer_of(Problem(), train, validation, {"policy": network})

    def __call__(self, trial: Any) -> None:
        report = trial.report_evaluation
        trial.report_evaluation = lambda step, metrics, *rest: report(
            step, {"loss": -metrics["ratio"]}, *rest
        )
        self._trainer(trial)
