"""The families that teach the shipped prior, and on which the method was developed."""

import math
from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import (
    Data,
    Family,
    Recurrent,
    Task,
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


TAUGHT = (
    *(Tabular, Regression, DigitsConvolution, Waveforms, Forecast, Characters, Recall),
    *(Ratings, Clicks, Autoencoder, Bandit, Docking, MatchingPolicy),
)
