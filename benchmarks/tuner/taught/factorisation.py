"""Factorisation models."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import Data, Family, Values, linear, log, set_rate, update


class Ratings(Family):
    """Matrix factorisation of a noisy table of rank 4."""

    SPACE: ClassVar = {
        "eta": log(1e-3, 1.0),
        "lambda_reg": log(1e-4, 1.0),
        "init_std": log(1e-3, 1.0),
        "embedding_dropout": linear(0, 0.5),
        "beta2": linear(0.9, 0.9999),
        "minibatch": [64, 128, 256, 512],
        "rank": [2, 4, 8, 16],
        "final_lr_share": linear(0, 1),
    }
    FROZEN, STEPS, SIZES = ("rank", "init_std"), 96, (6000, 1500, 5000)

    def data(self, count: int) -> Data:
        pairs = torch.randint(150, (count, 2)) + torch.tensor([0, 150])
        return pairs, torch.randn(300, 4)[pairs].prod(1).sum(1) / 2 + 0.3 * torch.randn(count)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = nn.Embedding(300, c["rank"])
        nn.init.normal_(model.weight, std=c["init_std"])
        return model, optim.Adam(model.parameters(), 1, (0.9, c["beta2"]), fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["eta"] * (1 - done * (1 - c["final_lr_share"])))
        pairs, ratings = self.batch(c["minibatch"])
        vectors = model(pairs)
        predicted = F.dropout(vectors[:, 0] * vectors[:, 1], c["embedding_dropout"]).sum(1)
        update(optimizer, F.mse_loss(predicted, ratings) + c["lambda_reg"] * vectors.square().mean())

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]).prod(1).sum(1), data[1]).sqrt()


class _FactorisationMachine(nn.Module):
    def __init__(self, factors: int, scale: float, dropout: float) -> None:
        super().__init__()
        self.table, self.dropout = nn.Embedding(120, factors + 1), nn.Dropout(dropout)
        nn.init.normal_(self.table.weight, std=scale)

    def forward(self, fields: Tensor) -> Tensor:
        rows = self.table(fields)
        vectors = rows[..., 1:]
        crossed = (vectors.sum(1).square() - vectors.square().sum(1)) / 2
        return rows[..., 0].sum(1) + self.dropout(crossed).sum(1)


class Clicks(Family):
    """A factorisation machine predicts clicks from six fields, by Adagrad."""

    SPACE: ClassVar = {
        "alpha": log(3e-3, 3.0),
        "l2_reg": log(1e-6, 3e-2),
        "l1_reg": log(1e-7, 1e-3),
        "keep_prob": linear(0.4, 1),
        "init_scale": log(1e-3, 0.5),
        "pos_weight": linear(0.5, 2),
        "batch_sz": [32, 64, 128, 256],
        "num_factors": [2, 4, 8, 16],
    }
    FROZEN, STEPS, SIZES = ("num_factors", "init_scale"), 72, (8000, 2000, 8000)

    def data(self, count: int) -> Data:
        fields = torch.randint(20, (count, 6)) + 20 * torch.arange(6)
        with torch.no_grad():
            return fields, torch.bernoulli(_FactorisationMachine(3, 0.6, 0)(fields).sigmoid())

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = _FactorisationMachine(c["num_factors"], c["init_scale"], 1 - c["keep_prob"])
        return model, optim.Adagrad(model.parameters(), c["alpha"], weight_decay=c["l2_reg"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        fields, clicks = self.batch(c["batch_sz"])
        loss = F.binary_cross_entropy_with_logits(model(fields), clicks, 1 + (c["pos_weight"] - 1) * clicks)
        update(optimizer, loss + c["l1_reg"] * model.table.weight.abs().sum())

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.binary_cross_entropy_with_logits(model(data[0]), data[1])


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
