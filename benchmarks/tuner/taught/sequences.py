"""Recurrent and attention networks."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import (
    Data,
    Family,
    Recurrent,
    Values,
    linear,
    log,
    mlp,
    set_rate,
    update,
)


class Forecast(Family):
    """A GRU that predicts the next value of two noisy waves."""

    SPACE: ClassVar = {
        "optim": {"step_size": log(3e-4, 0.3), "beta_1": linear(0, 0.98), "eps": log(1e-9, 1e-2)},
        "reg": {"decay": log(1e-7, 1e-2), "dropout": linear(0, 0.5)},
        "max_grad_norm": log(0.01, 10.0),
        "units": [8, 16, 32],
        "log_every": [10, 20, 50],
    }
    FROZEN, STEPS = ("units",), 28

    def data(self, count: int) -> Data:
        times = torch.arange(7.0)
        waves = torch.sin(times * (0.3 + 1.5 * torch.rand(2, count, 1)) + 6.3 * torch.rand(2, count, 1))
        series = waves[0] + 0.4 * waves[1] + 0.05 * torch.randn(count, 7)
        return series[:, :-1, None], series[:, -1:]

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = Recurrent(nn.GRU(1, c["units"], batch_first=True), c["units"], 1, c["reg.dropout"])
        rate, betas = c["optim.step_size"], (c["optim.beta_1"], 0.99)
        return model, optim.Adam(model.parameters(), rate, betas, c["optim.eps"], c["reg.decay"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        update(optimizer, self.loss(model, self.batch(64)), c["max_grad_norm"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]), data[1]).sqrt()


class Characters(Family):
    """An LSTM predicts the next letter of Python's own manual, by SGD."""

    SPACE: ClassVar = {
        "lr0": log(0.02, 20.0),
        "momentum": linear(0.05, 0.95),
        "wdecay": log(1e-7, 1e-2),
        "clip": log(0.05, 5.0),
        "dropout_in": linear(0, 0.5),
        "dropout_out": linear(0, 0.5),
        "batch": [16, 32, 64],
        "nhid": [16, 32, 48],
        "anneal": {"choice": [True, False]},
    }
    FROZEN, STEPS, SIZES = ("nhid",), 36, (20000, 1200, 5000)

    def data(self, count: int) -> Data:
        from pydoc_data.topics import topics

        words = " ".join(filter(str.isalpha, " ".join(topics.values()).lower().split()))
        text = torch.tensor(list(words.encode("ascii", "ignore"))) % 32
        pieces = text[torch.randint(len(text) - 6, (count, 1)) + torch.arange(6)]
        return pieces[:, :-1], pieces[:, -1]

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        reader = Recurrent(nn.LSTM(16, c["nhid"], batch_first=True), c["nhid"], 32, c["dropout_out"])
        model = nn.Sequential(nn.Embedding(32, 16), nn.Dropout(c["dropout_in"]), reader)
        return model, optim.SGD(model.parameters(), 1, c["momentum"], weight_decay=c["wdecay"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["lr0"] * (0.1**done if c["anneal"] else 1))
        update(optimizer, self.loss(model, self.batch(c["batch"])), c["clip"])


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


class _Attention(nn.Module):
    """One block, in which the last token attends to all."""

    def __init__(self, width: int, heads: int, attention_dropout: float, dropout: float) -> None:
        super().__init__()
        self.heads, self.attention_dropout = heads, attention_dropout
        self.keys, self.values = nn.Embedding(8, width), nn.Embedding(8, width)
        self.query, self.pairs = nn.Linear(width, width), nn.Linear(width, 2 * width)
        self.norm, self.head = nn.LayerNorm(width), mlp([width, 2 * width, 8], nn.GELU, dropout)

    def forward(self, tokens: Tensor) -> Tensor:
        pairs, asked = self.keys(tokens[:, :5]) + self.values(tokens[:, 5:10]), self.keys(tokens[:, 10:])
        parts = (self.query(asked), *self.pairs(pairs).chunk(2, -1))
        query, keys, values = (part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)
        weights = (query @ keys.mT / query.shape[-1] ** 0.5).softmax(-1)
        found = F.dropout(weights, self.attention_dropout, self.training) @ values
        return self.head(self.norm(asked[:, 0] + found.flatten(1)))


class Recall(Family):
    """Attention looks a key up among five pairs. A tenth of the answers are wrong."""

    SPACE: ClassVar = {
        "peak_learning_rate": log(1e-4, 0.1),
        "adam_beta1": linear(0.6, 0.99),
        "adam_beta2": linear(0.8, 0.999),
        "weight_decay": log(1e-3, 3.0),
        "attn_pdrop": linear(0, 0.5),
        "resid_pdrop": linear(0, 0.5),
        "gradient_clip_val": log(0.05, 10.0),
        "d_model": [8, 16, 32],
        "n_head": [1, 2, 4],
    }
    FROZEN, STEPS, SIZES = ("d_model", "n_head"), 28, (3000, 800, 4000)

    def data(self, count: int) -> Data:
        keys, values = torch.rand(count, 8).argsort(1)[:, :5], torch.randint(8, (count, 5))
        asked = torch.randint(5, (count, 1))
        answers = torch.where(
            torch.rand(count) < 0.1, torch.randint(8, (count,)), values.gather(1, asked)[:, 0]
        )
        return torch.cat([keys, values, keys.gather(1, asked)], 1), answers

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = _Attention(c["d_model"], c["n_head"], c["attn_pdrop"], c["resid_pdrop"])
        betas = (c["adam_beta1"], c["adam_beta2"])
        return model, optim.AdamW(model.parameters(), 1, betas, 1e-8, c["weight_decay"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["peak_learning_rate"] * min(20 * done + 0.1, 1 - done))
        update(optimizer, self.loss(model, self.batch(48)), c["gradient_clip_val"])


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
