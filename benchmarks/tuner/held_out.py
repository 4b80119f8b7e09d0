"""The families on which the tuner is judged. The prior has none of their trainings."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import Data, Family, Recurrent, Values, linear, log, mlp, set_rate, update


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


HELD_OUT = (Waveforms, Recall, Characters, Clicks, Docking)
