"""What the families of small torch trainings share. Each names and bounds its settings in its own way.

A seed draws a family's data and moves its ranges, so that the best value has no fixed place in a range.
Every score is a loss.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
import safetensors.torch
import torch
from torch import Tensor, nn, optim
from torch.nn import functional as F

from matchwright.tuning import Trial
from matchwright.tuning.configs import flatten

Values = dict[str, Any]
Data = tuple[Tensor, ...]
GENERATIONS = 8


def use_one_core() -> None:
    torch.set_num_threads(1)
    torch.set_flush_denormal(True)  # A strong decay would otherwise slow its training tenfold.


def log(low: float, high: float) -> Values:
    return {"low": low, "high": high, "log": True}


def linear(low: float, high: float) -> Values:
    return {"low": float(low), "high": float(high)}


def _moved(spec: Any, rng: np.random.Generator) -> Any:
    """Each log range, shifted by up to a quarter of its length."""
    if not isinstance(spec, dict):
        return spec
    if spec.get("log"):
        factor = (spec["high"] / spec["low"]) ** rng.uniform(-0.25, 0.25)
        return log(float(f"{spec['low'] * factor:.2g}"), float(f"{spec['high'] * factor:.2g}"))
    return {key: _moved(inner, rng) for key, inner in spec.items()}


class Task(ABC):
    """A trainer with its search space. `length` multiplies its steps."""

    SPACE: ClassVar[Values]
    FROZEN: ClassVar[tuple[str, ...]] = ()
    STEPS: ClassVar[int]  # of a generation

    def __init__(self, seed: int, length: float = 1) -> None:
        self.space = _moved(self.SPACE, np.random.default_rng([seed, *type(self).__name__.encode()]))
        self.steps = round(self.STEPS * length)

    @abstractmethod
    def __call__(self, trial: Trial) -> None: ...


class Family(Task):
    """A task with a torch model and a test set."""

    SIZES: ClassVar[tuple[int, int, int]] = (2000, 1000, 4000)  # training, validation and test examples

    def __init__(self, seed: int, length: float = 1) -> None:
        super().__init__(seed, length)
        torch.manual_seed(seed)
        parts = [column.split(self.SIZES) for column in self.data(sum(self.SIZES))]
        self.training, self.validation, self.test = zip(*parts, strict=True)

    @abstractmethod
    def data(self, count: int) -> Data: ...

    @abstractmethod
    def build(self, c: Values) -> tuple[nn.Module, optim.Optimizer]: ...

    @abstractmethod
    def step(self, model: Any, optimizer: optim.Optimizer, c: Values, done: float) -> None:
        """One step, with the share `done` of the run behind it."""

    def loss(self, model: Any, data: Data) -> Tensor:
        return F.cross_entropy(model(data[0]), data[1])

    def batch(self, size: int) -> Data:
        rows = torch.randint(len(self.training[0]), (size,))
        return tuple(column[rows] for column in self.training)

    def __call__(self, trial: Trial) -> None:
        torch.default_generator.manual_seed(trial.seed)
        c = flatten(trial.config)
        model, optimizer = self._restored(c, trial.checkpoint)
        for step in range(trial.start, trial.stop):
            self.step(model, optimizer, c, step / trial.total)
        tensors = dict(model.state_dict())
        for index, state in optimizer.state_dict()["state"].items():
            tensors |= {f"{index}/{name}": value for name, value in state.items() if value is not None}
        score = self._score(model, self.validation, trial.evaluation_seed)
        trial.report_evaluation(trial.stop, {"loss": score}, safetensors.torch.save(tensors))

    def test_loss(self, config: Values, checkpoint: bytes) -> float:
        return self._score(self._restored(flatten(config), checkpoint)[0], self.test, 0)

    def _restored(self, c: Values, checkpoint: bytes | None) -> tuple[nn.Module, optim.Optimizer]:
        """Only tensors are loaded, so the optimiser keeps the settings that it was built with."""
        model, optimizer = self.build(c)
        if checkpoint:
            tensors = safetensors.torch.load(checkpoint)
            model.load_state_dict({name: tensors.pop(name) for name in model.state_dict()})
            parameters = [one for group in optimizer.param_groups for one in group["params"]]
            for name, tensor in tensors.items():
                index, _, key = name.partition("/")
                optimizer.state[parameters[int(index)]][key] = tensor
        return model, optimizer

    @torch.no_grad()
    def _score(self, model: nn.Module, data: Data, seed: int) -> float:
        torch.default_generator.manual_seed(seed)
        return float(self.loss(model.eval(), data))


def update(optimizer: optim.Optimizer, loss: Tensor, clip: float | None = None) -> None:
    optimizer.zero_grad()
    loss.backward()
    if clip:
        nn.utils.clip_grad_norm_(optimizer.param_groups[0]["params"], clip, foreach=True)
    optimizer.step()


def set_rate(optimizer: optim.Optimizer, rate: float) -> None:
    for group in optimizer.param_groups:
        group["lr"] = rate


def mlp(sizes: Iterable[int], activation: type[nn.Module] = nn.ReLU, dropout: float = 0.0) -> nn.Sequential:
    first, *rest = sizes
    layers: list[nn.Module] = []
    for size in rest:
        layers += [nn.Linear(first, size), activation(), nn.Dropout(dropout)]
        first = size
    return nn.Sequential(*layers[:-2])


class Recurrent(nn.Module):
    def __init__(self, cell: nn.Module, hidden: int, outputs: int, dropout: float) -> None:
        super().__init__()
        self.cell, self.head = cell, nn.Sequential(nn.Dropout(dropout), nn.Linear(hidden, outputs))

    def forward(self, inputs: Tensor) -> Tensor:
        return self.head(self.cell(inputs)[0][:, -1])
