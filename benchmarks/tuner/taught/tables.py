"""Networks for tables."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import (
    Data,
    Family,
    Values,
    linear,
    log,
    mlp,
    update,
)


class Tabular(Family):
    """Five classes that a random network assigns, with noise."""

    SPACE: ClassVar = {
        "lr": log(1e-4, 1e-1),
        "weight_decay": log(1e-4, 3.0),
        "dropout": linear(0, 0.6),
        "beta1": linear(0.5, 0.99),
        "label_smoothing": linear(0, 0.3),
        "batch_size": [16, 32, 64, 128],
        "hidden": [16, 32, 64, 96],
        "activation": {"choice": ["ReLU", "Tanh", "SiLU"]},
    }
    FROZEN, STEPS = ("hidden", "activation"), 80

    def data(self, count: int) -> Data:
        inputs = torch.randn(count, 20)
        logits = torch.tanh(inputs[:, :12] @ torch.randn(12, 16) / 2) @ torch.randn(16, 5)
        return inputs, (logits + torch.randn(count, 5) / 2).argmax(1)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([20, c["hidden"], c["hidden"], 5], getattr(nn, c["activation"]), c["dropout"])
        betas = (c["beta1"], 0.999)
        return model, optim.AdamW(model.parameters(), c["lr"], betas, 1e-8, c["weight_decay"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        inputs, labels = self.batch(c["batch_size"])
        update(optimizer, F.cross_entropy(model(inputs), labels, label_smoothing=c["label_smoothing"]))


class Regression(Family):
    """Friedman's first function, by SGD."""

    SPACE: ClassVar = {
        "sgd": {"learning_rate": log(1e-3, 1.0), "momentum": linear(0.1, 0.98), "l2": log(1e-6, 1e-1)},
        "grad_clip": log(0.05, 20.0),
        "input_noise": log(1e-3, 0.5),
        "huber_delta": log(0.1, 10.0),
        "net": {"width": [16, 32, 64], "depth": [1, 2, 3], "p_drop": linear(0, 0.4)},
    }
    FROZEN, STEPS = ("net.width", "net.depth"), 64

    def data(self, count: int) -> Data:
        x = torch.rand(count, 10)
        y = (
            10 * torch.sin(math.pi * x[:, 0] * x[:, 1])
            + 20 * (x[:, 2] - 0.5) ** 2
            + 10 * x[:, 3]
            + 5 * x[:, 4]
        )
        return (x - 0.5) * 3.5, ((y + torch.randn(count) - 14) / 5)[:, None]

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([10, *[c["net.width"]] * c["net.depth"], 1], dropout=c["net.p_drop"])
        rate, momentum = c["sgd.learning_rate"], c["sgd.momentum"]
        return model, optim.SGD(model.parameters(), rate, momentum, weight_decay=c["sgd.l2"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        x, y = self.batch(64)
        predicted = model(x + c["input_noise"] * torch.randn_like(x))
        update(optimizer, F.huber_loss(predicted, y, delta=c["huber_delta"]), c["grad_clip"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]), data[1]).sqrt()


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
