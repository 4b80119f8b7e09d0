"""Networks for images and signals."""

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
    set_rate,
    update,
)


def _digits() -> Data:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels))
    return torch.tensor(images / 16, dtype=torch.float32)[order], torch.tensor(labels)[order]


class DigitsConvolution(Family):
    """scikit-learn's digits, under a cosine schedule."""

    SPACE: ClassVar = {
        "max_lr": log(2e-3, 2.0),
        "mom": linear(0.3, 0.97),
        "wd": log(1e-6, 3e-2),
        "drop_rate": linear(0, 0.7),
        "noise_std": linear(0, 0.6),
        "smoothing": log(1e-3, 0.2),
        "bs": [16, 32, 48],
        "channels": [4, 8, 12],
    }
    FROZEN, STEPS, SIZES = ("channels",), 40, (800, 400, 597)

    def data(self, count: int) -> Data:
        images, labels = _digits()
        return images.view(-1, 1, 8, 8), labels

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        width = c["channels"]
        model = nn.Sequential(
            *(nn.Conv2d(1, width, 3), nn.ReLU(), nn.Conv2d(width, 2 * width, 3, stride=2), nn.ReLU()),
            *(nn.Flatten(), nn.Dropout(c["drop_rate"]), nn.Linear(8 * width, 10)),
        )
        return model, optim.SGD(model.parameters(), 1, c["mom"], 0, c["wd"], nesterov=True, fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["max_lr"] * (1 + math.cos(math.pi * done)) / 2)
        images, labels = self.batch(c["bs"])
        logits = model(images + c["noise_std"] * torch.randn_like(images))
        update(optimizer, F.cross_entropy(logits, labels, label_smoothing=c["smoothing"]))


class Autoencoder(Family):
    """Digits through ten numbers, by RMSprop."""

    SPACE: ClassVar = {
        "base_lr": log(3e-5, 5e-2),
        "rms_momentum": linear(0.05, 0.95),
        "weightDecay": log(1e-8, 1e-3),
        "corruption_noise": linear(0, 0.5),
        "sparsity": log(1e-6, 1e-1),
        "train_batch": [16, 32, 64, 128],
        "width": [24, 48, 96],
        "nonlinearity": {"choice": ["ReLU", "Tanh", "Sigmoid", "ELU"]},
    }
    FROZEN, STEPS, SIZES = ("width", "nonlinearity"), 56, (800, 400, 597)

    def data(self, count: int) -> Data:
        return _digits()[:1]

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        activation = getattr(nn, c["nonlinearity"])
        model = nn.Sequential(mlp([64, c["width"], 10], activation), mlp([10, c["width"], 64], activation))
        rate, decay = c["base_lr"], c["weightDecay"]
        return model, optim.RMSprop(
            model.parameters(), rate, 0.99, 1e-8, decay, c["rms_momentum"], foreach=True
        )

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        (images,) = self.batch(c["train_batch"])
        code = model[0](images + c["corruption_noise"] * torch.randn_like(images))
        update(optimizer, F.mse_loss(model[1](code), images) + c["sparsity"] * code.abs().mean())

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]), data[0]).sqrt()


class Waveforms(Family):
    """A convolutional network with batch normalisation finds one of six shapes in a noisy signal."""

    SPACE: ClassVar = {
        "trainer": {"learningRate": log(2e-4, 0.5), "weight_decay": log(1e-3, 5.0), "warmup": linear(0, 0.3)},
        "augment": {"jitter": linear(0, 1.5), "mixup_alpha": linear(0, 0.5)},
        "model": {"filters": [6, 12, 20], "kernel": [3, 5, 7], "head_dropout": linear(0, 0.6)},
        "bn_momentum": linear(0.02, 0.5),
    }
    FROZEN, STEPS, SIZES = ("model.filters", "model.kernel"), 32, (1500, 600, 3000)

    def data(self, count: int) -> Data:
        labels, signals = torch.randint(6, (count,)), 0.7 * torch.randn(count, 24)
        places = torch.randint(16, (count, 1)) + torch.arange(8)
        return signals.scatter_add(1, places, 1.3 * torch.randn(6, 8)[labels])[:, None], labels

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        width = c["model.filters"]
        model = nn.Sequential(
            *(nn.Conv1d(1, width, c["model.kernel"]), nn.BatchNorm1d(width, momentum=c["bn_momentum"])),
            *(nn.ReLU(), nn.Conv1d(width, width, 3), nn.AdaptiveMaxPool1d(1), nn.Flatten()),
            *(nn.Dropout(c["model.head_dropout"]), nn.Linear(width, 6)),
        )
        return model, optim.AdamW(model.parameters(), 1, weight_decay=c["trainer.weight_decay"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["trainer.learningRate"] * min(1, (done + 0.01) / (c["trainer.warmup"] + 0.01)))
        signals, labels = self.batch(32)
        share, targets = c["augment.mixup_alpha"] * float(torch.rand(())), F.one_hot(labels, 6).float()
        signals = signals.lerp(signals.flip(0), share) + c["augment.jitter"] * torch.randn_like(signals)
        update(optimizer, F.cross_entropy(model(signals), targets.lerp(targets.flip(0), share)))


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
