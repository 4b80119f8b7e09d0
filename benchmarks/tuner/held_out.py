"""The families on which the tuner is judged. The prior has none of their trainings, and the method was fixed
before any tuner ran on them."""

from typing import Any, ClassVar

import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from benchmarks.tuner.families import Data, Family, Recurrent, Values, linear, log, mlp, set_rate, update


class Rectangles(Family):
    """A convolutional network marks the pixels of a rectangle in a noisy image."""

    SPACE: ClassVar = {
        "optim": {"lr_max": log(2e-4, 0.3), "decoupled_wd": log(1e-3, 5.0), "first_beta": linear(0.5, 0.98)},
        "spatial_dropout": linear(0, 0.5),
        "foreground_weight": log(0.4, 2.5),
        "crops_per_batch": [8, 16, 32],
        "n_filters": [3, 6, 10],
        "gate": {"choice": ["ReLU", "Tanh"]},
    }
    FROZEN, STEPS, SIZES = ("n_filters", "gate"), 36, (1000, 300, 2000)

    def data(self, count: int) -> Data:
        first, grid = torch.randint(4, (count, 2, 1)), torch.arange(6)
        rows, columns = ((first <= grid) & (grid < first + torch.randint(2, 5, (count, 2, 1)))).unbind(1)
        masks = (rows[:, :, None] & columns[:, None]).float()[:, None]
        return masks + 0.7 * torch.randn_like(masks) + 0.5 * torch.randn(count, 1, 1, 1), masks

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        width, betas = c["n_filters"], (c["optim.first_beta"], 0.999)
        model = nn.Sequential(
            *(nn.Conv2d(1, width, 3, padding=1), getattr(nn, c["gate"])()),
            *(nn.Dropout2d(c["spatial_dropout"]), nn.Conv2d(width, 1, 3, padding=1)),
        )
        return model, optim.AdamW(model.parameters(), 1, betas, 1e-8, c["optim.decoupled_wd"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        set_rate(optimizer, c["optim.lr_max"] * (1 - 0.9 * done))
        (images, masks), weight = self.batch(c["crops_per_batch"]), torch.tensor(c["foreground_weight"])
        update(optimizer, F.binary_cross_entropy_with_logits(model(images), masks, pos_weight=weight))

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.binary_cross_entropy_with_logits(model(data[0]), data[1])


class Walks(Family):
    """A plain recurrent network names the highest point of a walk of six steps, by Nesterov's SGD."""

    SPACE: ClassVar = {
        "train": {
            "learning_rate": log(2e-3, 2.0),
            "nesterov_momentum": linear(0.2, 0.97),
            "gradient_clipping": log(0.05, 10.0),
        },
        "weight_decay": log(1e-6, 3e-2),
        "step_noise": linear(0, 0.5),
        "rnn_dropout": linear(0, 0.5),
        "batch_size": [16, 32, 64],
        "hidden_dim": [6, 12, 24],
    }
    FROZEN, STEPS = ("hidden_dim",), 36

    def data(self, count: int) -> Data:
        steps = torch.randn(count, 6, 1).sign()
        return steps + 0.3 * torch.randn_like(steps), steps.cumsum(1).amax((1, 2)).clamp(0, 4).long()

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        size, rate, momentum = c["hidden_dim"], c["train.learning_rate"], c["train.nesterov_momentum"]
        model = Recurrent(nn.RNN(1, size, batch_first=True), size, 5, c["rnn_dropout"])
        return model, optim.SGD(model.parameters(), rate, momentum, 0, c["weight_decay"], True, fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        steps, labels = self.batch(c["batch_size"])
        loss = self.loss(model, (steps + c["step_noise"] * torch.randn_like(steps), labels))
        update(optimizer, loss, c["train.gradient_clipping"])


class _Interpolator(nn.Module):
    """The last point attends to the others, and takes a mean of their heights."""

    def __init__(self, width: int, dropout: float) -> None:
        super().__init__()
        self.places, self.dropout = mlp([1, width, width], nn.Tanh), nn.Dropout(dropout)
        self.head = nn.Linear(1, 1)

    def forward(self, points: Tensor) -> Tensor:
        keys = self.places(points[..., :1])
        weights = (keys[:, -1:] @ keys[:, :-1].mT).softmax(-1)
        return self.head(self.dropout(weights) @ points[:, :-1, 1:])[:, 0, 0]


class Curves(Family):
    """Attention reads eight points of a random curve, and gives its height at a ninth."""

    SPACE: ClassVar = {
        "schedule": {"baseLearningRate": log(1e-4, 0.3), "warmupShare": linear(0, 0.3)},
        "adamBeta2": linear(0.85, 0.999),
        "adamEps": log(1e-9, 1e-2),
        "l2Reg": log(1e-7, 3e-2),
        "attentionDropout": linear(0, 0.4),
        "tasksPerBatch": [16, 32, 64],
        "keyDim": [4, 8, 16],
    }
    FROZEN, STEPS = ("keyDim",), 44

    def data(self, count: int) -> Data:
        places = 4 * torch.rand(count, 9) - 2
        heights = torch.randn(count, 1) * torch.sin(1.5 * places + 6.3 * torch.rand(count, 1))
        seen = F.pad(heights[:, :-1] + 0.1 * torch.randn(count, 8), (0, 1))
        return torch.stack([places, seen], 2), heights[:, -1]

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model, betas = _Interpolator(c["keyDim"], c["attentionDropout"]), (0.9, c["adamBeta2"])
        return model, optim.Adam(model.parameters(), 1, betas, c["adamEps"], c["l2Reg"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        warmth = (done + 0.02) / (c["schedule.warmupShare"] + 0.02)
        set_rate(optimizer, c["schedule.baseLearningRate"] * min(warmth, warmth**-0.5))
        update(optimizer, self.loss(model, self.batch(c["tasksPerBatch"])))

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]), data[1]).sqrt()


class Quantiles(Family):
    """Three quantiles of a table's outcome, whose noise grows with one of its columns."""

    SPACE: ClassVar = {
        "eta": log(1e-4, 0.2),
        "b1": linear(0.5, 0.99),
        "wd": log(1e-3, 10.0),
        "mlp": {"dropout_rate": linear(0, 0.6), "n_units": [8, 16, 32, 64], "n_layers": [1, 2]},
        "column_jitter": linear(0, 0.5),
        "rows_per_batch": [16, 32, 64, 128],
    }
    FROZEN, STEPS, SIZES = ("mlp.n_units", "mlp.n_layers"), 56, (1200, 1500, 8000)
    LEVELS = torch.tensor([0.1, 0.5, 0.9])

    def data(self, count: int) -> Data:
        columns = torch.randn(count, 10)
        means = (columns[:, :6] @ torch.randn(6, 5)).abs() @ torch.randn(5, 1)
        noise = (0.2 + 0.5 * columns[:, :1].sigmoid()) * torch.randn(count, 1)
        return columns, (means - means.mean()) / means.std() + noise

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = mlp([10, *[c["mlp.n_units"]] * c["mlp.n_layers"], 3], dropout=c["mlp.dropout_rate"])
        return model, optim.AdamW(model.parameters(), c["eta"], (c["b1"], 0.999), 1e-8, c["wd"], fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        columns, outcomes = self.batch(c["rows_per_batch"])
        update(
            optimizer, self.loss(model, (columns + c["column_jitter"] * torch.randn_like(columns), outcomes))
        )

    def loss(self, model: Any, data: Data) -> Tensor:
        errors = data[1] - model(data[0])
        return (errors * (self.LEVELS - (errors < 0).float())).mean()


class Triples(Family):
    """Factorisation fills in a table with three axes, of rank 3."""

    SPACE: ClassVar = {
        "learn_rate": log(1e-3, 1.0),
        "momentum": linear(0.3, 0.98),
        "factor_reg": log(1e-5, 0.3),
        "factor_dropout": linear(0, 0.4),
        "init_sigma": log(0.02, 1.0),
        "huber_threshold": log(0.1, 10.0),
        "bsz": [32, 64, 128, 256],
        "cp_rank": [2, 4, 6, 12],
    }
    FROZEN, STEPS, SIZES = ("cp_rank", "init_sigma"), 64, (2500, 1500, 6000)

    def data(self, count: int) -> Data:
        cells = torch.randint(30, (count, 3)) + torch.tensor([0, 30, 60])
        values = (0.5 + 0.7 * torch.randn(90, 3))[cells].prod(1).sum(1)
        return cells, values + 0.4 * torch.randn(count)

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model = nn.Embedding(90, c["cp_rank"])
        nn.init.normal_(model.weight, std=c["init_sigma"])
        return model, optim.Adam(model.parameters(), c["learn_rate"], (c["momentum"], 0.999), fused=True)

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        cells, values = self.batch(c["bsz"])
        first, second, third = (factors := model(cells)).unbind(1)
        guesses = F.dropout(first * second * third, c["factor_dropout"]).sum(1)
        penalty = c["factor_reg"] * factors.square().sum() / len(cells)
        update(optimizer, F.huber_loss(guesses, values, delta=c["huber_threshold"]) + penalty)

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.mse_loss(model(data[0]).prod(1).sum(1), data[1]).sqrt()


class Knapsack(Family):
    """REINFORCE learns which of five items to take, as they come. The loss is the value left behind."""

    SPACE: ClassVar = {
        "pg": {"stepSize": log(1e-4, 0.3), "entropy_cost": log(1e-4, 0.5), "discount": linear(0.5, 1)},
        "rmsprop_alpha": linear(0.8, 0.999),
        "clip_grad": log(0.02, 20.0),
        "param_decay": log(1e-7, 1e-2),
        "parallel_envs": [16, 32, 64, 128],
        "hidden_units": [8, 16, 32],
    }
    FROZEN, STEPS, SIZES = ("hidden_units",), 28, (8000, 1500, 6000)

    def data(self, count: int) -> Data:
        return (torch.rand(count, 5, 2) * torch.tensor([1, 0.7]),)  # each item's value and weight

    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]:
        model, alpha = mlp([4, c["hidden_units"], 1]), c["rmsprop_alpha"]
        return model, optim.RMSprop(model.parameters(), c["pg.stepSize"], alpha, 1e-8, c["param_decay"])

    @staticmethod
    @torch.no_grad()
    def _play(model: nn.Module, items: Tensor) -> Data:
        room, moves = torch.ones(len(items), 1), []
        for place, item in enumerate(items.unbind(1)):
            state = 3 * torch.cat([item, room, torch.full_like(room, place / 4)], 1) - 1.5
            wants = torch.bernoulli(model(state).sigmoid().nan_to_num())
            takes = wants * (item[:, 1:] <= room)
            moves.append((state, wants, takes * item[:, :1]))
            room = room - takes * item[:, 1:]
        return tuple(map(torch.stack, zip(*moves, strict=True)))

    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        states, wants, rewards = self._play(model, *self.batch(c["parallel_envs"]))
        ahead = torch.arange(5.0) - torch.arange(5.0)[:, None]
        returns, logits = (c["pg.discount"] ** ahead).triu() @ rewards[..., 0], model(states)
        surprise = F.binary_cross_entropy_with_logits(logits, wants, reduction="none")[..., 0]
        entropy = (F.softplus(logits) - logits * logits.sigmoid()).mean()
        loss = ((returns - returns.mean(1, keepdim=True)) * surprise).mean() - c["pg.entropy_cost"] * entropy
        update(optimizer, loss, c["clip_grad"])

    def loss(self, model: Any, data: Data) -> Tensor:
        return (data[0][..., 0].sum() - self._play(model, data[0])[2].sum()) / len(data[0])


HELD_OUT = (Rectangles, Walks, Curves, Quantiles, Triples, Knapsack)
