"""The families on which the tuner is judged. The prior has none of their trainings, and the method was fixed
before any tuner ran on them."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import Data, Family, Recurrent, Values, linear, log, mlp, set_rate, update


class Textures(Family):
    """A convolutional network tells the direction of faint stripes, by SGD with a step down in its rate."""

    SPACE: ClassVar = {
        "solver": {"initial_lr": log(1e-3, 1.0), "momentum": linear(0.3, 0.97), "wd_coef": log(1e-6, 5e-2)},
        "lr_gamma": log(0.05, 1.0),
        "pixel_noise": linear(0, 1.2),
        "fc_dropout": linear(0, 0.6),
        "images_per_batch": [16, 32, 48],
        "base_channels": [4, 8, 12],
    }
    FROZEN, STEPS, SIZES = ("base_channels",), 36, (1500, 700, 4000)

    def data(self, count: int) -> Data:
        labels, grid = torch.randint(6, (count,)), torch.arange(7.0)
        angles = (labels + 0.5 * torch.rand(count))[:, None, None] * math.pi / 6
        along = angles.cos() * grid[:, None] + angles.sin() * grid
        stripes = torch.sin(along * (1 + torch.rand(count, 1, 1)) + 6.3 * torch.rand(count, 1, 1))
        return (stripes + 0.8 * torch.randn(count, 7, 7))[:, None], labels

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        width = c["base_channels"]
        model = nn.Sequential(
            *(nn.Conv2d(1, width, 4), nn.ReLU(), nn.Conv2d(width, 2 * width, 2, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(c["fc_dropout"]), nn.Linear(8 * width, 6)),
        )
        return model, optim.SGD(
            model.parameters(), 1, c["solver.momentum"], weight_decay=c["solver.wd_coef"], fused=True
        )

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["solver.initial_lr"] * (c["lr_gamma"] if done > 0.6 else 1))
        images, labels = self.batch(c["images_per_batch"])
        update(optimizer, self.loss(model, (images + c["pixel_noise"] * torch.randn_like(images), labels)))


class Sums(Family):
    """A GRU adds the marked ones among six numbers."""

    SPACE: ClassVar = {
        "adam": {"lr": log(2e-4, 0.3), "b1": linear(0.4, 0.98), "b2": linear(0.9, 0.9999)},
        "l2_weight": log(1e-8, 1e-2),
        "clip_threshold": log(0.02, 20.0),
        "readout_dropout": linear(0, 0.4),
        "seqs_per_step": [16, 32, 64],
        "state_size": [8, 16, 32],
    }
    FROZEN, STEPS = ("state_size",), 24

    def data(self, count: int) -> Data:
        numbers, marks = torch.randn(count, 6), torch.bernoulli(torch.full((count, 6), 0.4))
        sums = (numbers * marks).sum(1, keepdim=True) + 0.1 * torch.randn(count, 1)
        return torch.stack([numbers, marks], 2), sums

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        size, betas = c["state_size"], (c["adam.b1"], c["adam.b2"])
        model = Recurrent(nn.GRU(2, size, batch_first=True), size, 1, c["readout_dropout"])
        return model, optim.Adam(model.parameters(), c["adam.lr"], betas, 1e-8, c["l2_weight"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        update(optimizer, self.loss(model, self.batch(c["seqs_per_step"])), c["clip_threshold"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]), data[1]).sqrt()


class _Pooling(nn.Module):
    """A learned query attends to the items of a set."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.items, self.query = nn.Sequential(nn.Linear(8, width), nn.GELU()), nn.Linear(width, 1)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Dropout(dropout), nn.Linear(width, 5))

    def forward(self, sets: Tensor) -> Tensor:
        items = self.items(sets)
        return self.head((self.query(items).softmax(1) * items).sum(1))


class Salience(Family):
    """Attention must find the loudest of five items, and name its class. The rate follows a cosine."""

    SPACE: ClassVar = {
        "optimizer": {"peakLR": log(1e-4, 0.3), "weightDecay": log(1e-3, 10.0), "epsilon": log(1e-9, 1e-3)},
        "warmup_ratio": linear(0, 0.3),
        "classifier_dropout": linear(0, 0.6),
        "label_smoothing_factor": linear(0, 0.3),
        "per_device_batch_size": [16, 32, 64],
        "embed_dim": [8, 16, 32],
    }
    FROZEN, STEPS, SIZES = ("embed_dim",), 44, (1500, 800, 4000)

    def data(self, count: int) -> Data:
        sets = torch.randn(count, 5, 8)
        loudest = sets[torch.arange(count), sets[..., 0].argmax(1), 1:]
        return sets, (loudest @ torch.randn(7, 5) + 0.5 * torch.randn(count, 5)).argmax(1)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = _Pooling(c["embed_dim"], c["classifier_dropout"])
        epsilon, decay = c["optimizer.epsilon"], c["optimizer.weightDecay"]
        return model, optim.AdamW(model.parameters(), 1, eps=epsilon, weight_decay=decay, fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        share = min(1, (done + 0.01) / (c["warmup_ratio"] + 0.01)) * (1 + math.cos(math.pi * done)) / 2
        set_rate(optimizer, c["optimizer.peakLR"] * share)
        sets, labels = self.batch(c["per_device_batch_size"])
        update(optimizer, F.cross_entropy(model(sets), labels, label_smoothing=c["label_smoothing_factor"]))


class Claims(Family):
    """Poisson regression on a small table, in which half of the columns say nothing."""

    SPACE: ClassVar = {
        "fit": {"learn_rate": log(1e-4, 0.2), "beta1": linear(0.5, 0.99), "batchSize": [16, 32, 64, 128]},
        "ridge": log(1e-6, 0.3),
        "feature_noise": linear(0, 0.6),
        "hidden_dropout_prob": linear(0, 0.6),
        "neurons": [8, 16, 32, 64],
        "activation": {"choice": ["ReLU", "Tanh", "GELU"]},
    }
    FROZEN, STEPS, SIZES = ("neurons", "activation"), 56, (1500, 1500, 8000)

    def data(self, count: int) -> Data:
        columns = torch.randn(count, 14)
        effects = torch.tanh(columns[:, :7] @ torch.randn(7, 6) / 2) @ torch.randn(6, 1)
        return columns, torch.poisson((0.8 * effects / effects.std() + 0.5).exp())

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([14, *[c["neurons"]] * 2, 1], getattr(nn, c["activation"]), c["hidden_dropout_prob"])
        rate, betas = c["fit.learn_rate"], (c["fit.beta1"], 0.999)
        return model, optim.Adam(model.parameters(), rate, betas, 1e-8, c["ridge"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        columns, counts = self.batch(c["fit.batchSize"])
        update(
            optimizer, self.loss(model, (columns + c["feature_noise"] * torch.randn_like(columns), counts))
        )

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.poisson_nll_loss(model(data[0]).clamp(max=5), data[1])


class Preferences(Family):
    """Factorisation learns which of two items a user prefers, by RMSprop."""

    SPACE: ClassVar = {
        "stepsize": log(3e-4, 0.5),
        "rho": linear(0.8, 0.999),
        "regularization": log(1e-7, 1e-2),
        "init_range": log(3e-3, 1.0),
        "temperature": log(0.3, 3.0),
        "triples_per_batch": [64, 128, 256],
        "latent_dim": [2, 4, 8, 16],
    }
    FROZEN, STEPS, SIZES = ("latent_dim", "init_range"), 72, (10000, 2000, 8000)

    def data(self, count: int) -> Data:
        triples = torch.randint(80, (count, 3)) + torch.tensor([0, 80, 80])
        return triples, torch.bernoulli(self._margins(torch.randn(160, 4)[triples]).sigmoid())

    @staticmethod
    def _margins(vectors: Tensor) -> Tensor:
        users, first, second = vectors.unbind(1)
        return (users * (first - second)).sum(1)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = nn.Embedding(160, c["latent_dim"])
        nn.init.uniform_(model.weight, -c["init_range"], c["init_range"])
        return model, optim.RMSprop(model.parameters(), c["stepsize"], c["rho"], 1e-8, c["regularization"])

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        triples, choices = self.batch(c["triples_per_batch"])
        margins = self._margins(model(triples)) / c["temperature"]
        update(optimizer, F.binary_cross_entropy_with_logits(margins, choices))

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.binary_cross_entropy_with_logits(self._margins(model(data[0])), data[1])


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


HELD_OUT = (Textures, Sums, Salience, Claims, Preferences, Throwing)
