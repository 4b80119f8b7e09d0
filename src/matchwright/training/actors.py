"""Play with a network without autograd, then differentiate all that was played in one pass."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.data.measures import edge_counts
from matchwright.policies.engine.perceptron import pack
from matchwright.policies.engine.tape import IMITATE, make_tape
from matchwright.policies.networks.controller import Inputs, NetworkController
from matchwright.policies.networks.modules import legal_scores
from matchwright.policies.networks.observation import Observation
from matchwright.policies.simulation import Simulation
from matchwright.training.models import RowNetwork

_TAPE_ROWS = 2**19
_ROWS_A_PASS = 4096  # a pass's activations then stay in the processor's cache
_CELLS_KEPT = 2**25
_CELLS_A_PASS = 2**18

Backward = Callable[[np.ndarray, float], None]
"""Adds to each `.grad` the gradient of: sum(weight x log P(choice)) + entropy weight x entropy.

The weights are [jobs], or [jobs, arrivals] for credit that differs from step to step.
"""


def _weights_of(weight: np.ndarray, jobs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return (weight[jobs] if weight.ndim == 1 else weight[jobs, steps]).astype(np.float32)


@dataclass(frozen=True)
class Sampling:
    """How choices are made; the fields are those of Tape."""

    mode: int
    sharpness: float
    thinning: float
    skip_weight: float


class Actor(Protocol):
    most_jobs: int  # that can be played at once within the bound on memory

    def begin(self, jobs: np.ndarray) -> None:
        """Open the jobs' episodes."""

    def play(self, jobs: np.ndarray, arrivals: int) -> Backward:
        """Move the jobs on by this many arrivals, with the model's present weights."""


def make_actor(model: nn.Module, simulation: Simulation, sampling: Sampling) -> Actor:
    return (
        KernelActor(model, simulation, sampling)
        if isinstance(model, RowNetwork)
        else TorchActor(model, simulation, sampling)
    )


class KernelActor:
    def __init__(self, model: RowNetwork, simulation: Simulation, sampling: Sampling) -> None:
        self._model, self._simulation = model, simulation
        self._parameters = dict(model.named_parameters())
        most_rows = max(int((edge_counts(simulation.episodes) + simulation.episodes.arrival_counts).max()), 1)
        self.most_jobs = max(1, _TAPE_ROWS // most_rows)
        self._most_rows = most_rows
        self._sampling = sampling

    def begin(self, jobs: np.ndarray) -> None:
        if len(self._simulation.tape.rows) < len(jobs) * self._most_rows:
            tape = make_tape(len(jobs) * self._most_rows, self._simulation.perceptron.inputs)
            self._simulation.tape = tape._replace(**vars(self._sampling))
        self._simulation.begin(jobs, None)

    def play(self, jobs: np.ndarray, arrivals: int) -> Backward:
        simulation = self._simulation
        weights = {name: parameter.numpy(force=True) for name, parameter in self._parameters.items()}
        simulation.perceptron = pack(weights, len(simulation.chooser.prices))
        simulation.tape.length[0] = 0
        simulation.advance(jobs, arrivals)
        return self._backward

    def _backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        tape, device = self._simulation.tape, self._model.head.weight.device
        length = int(tape.length[0])
        slope = _weights_of(weight, tape.job[:length], tape.step[:length]) * tape.log_chance_slope[:length]
        slope += entropy_weight * tape.entropy_slope[:length]
        columns = (torch.from_numpy(column[:length]).to(device) for column in (tape.rows, tape.slot, slope))
        for rows, slots, slopes in zip(*(column.split(_ROWS_A_PASS) for column in columns), strict=True):
            self._model(rows, slots).backward(slopes)


class TorchActor(NetworkController):
    def __init__(self, model: nn.Module, simulation: Simulation, sampling: Sampling) -> None:
        super().__init__(model)
        self._simulation, self._sampling = simulation, sampling
        self._steps: list[tuple[np.ndarray, np.ndarray, np.ndarray, Inputs]] = []
        self._cells = simulation.width * (8 + getattr(model, "graph_window", 0))
        self.most_jobs = max(
            1, _CELLS_KEPT // max(self._cells * int(simulation.episodes.arrival_counts.max()), 1)
        )

    def begin(self, jobs: np.ndarray) -> None:
        self._random = np.random.default_rng(int(jobs["seed"][0]))
        self._simulation.begin(jobs, self)

    def play(self, jobs: np.ndarray, arrivals: int) -> Backward:
        self._steps = []
        for _ in range(min(arrivals, int((jobs["stop"] - jobs["next"]).max()))):
            self._simulation.advance(jobs, self.steer(self._simulation, jobs))
        return self._backward

    def pick(
        self,
        simulation: Simulation,
        jobs: np.ndarray,
        choosing: np.ndarray,
        inputs: Inputs,
        scores: Tensor,
    ) -> np.ndarray:
        log_chances = scores.log_softmax(dim=1)
        logs, rows = log_chances.cpu().numpy(), np.arange(len(choosing))
        if self._sampling.mode == IMITATE:
            labels = simulation.chooser.given[jobs["next"][choosing]]
            picks = np.where((labels >= 0) & np.isfinite(logs[rows, labels]), labels, simulation.width)
        else:
            picks = np.argmax(logs + self._random.gumbel(size=logs.shape), axis=1)
        jobs["log_chance"][choosing] += logs[rows, picks]
        jobs["entropy"][choosing] += _entropy(log_chances).cpu().numpy()
        jobs["decisions"][choosing] += 1
        self._steps.append((choosing, simulation.ledger.totals["step"][choosing], picks, inputs))
        return picks

    def _backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        if not self._steps:
            return
        jobs, steps, picks, inputs = zip(*self._steps, strict=True)
        observations, anchors = zip(*inputs, strict=True)
        seen = Observation(*map(torch.cat, zip(*observations, strict=True)))
        picked, weights = (
            np.concatenate(picks),
            _weights_of(weight, np.concatenate(jobs), np.concatenate(steps)),
        )
        if self._sampling.mode == IMITATE:
            weights[picked == self._simulation.width] *= self._sampling.skip_weight
        on_device = [torch.from_numpy(column).to(seen.legal.device) for column in (picked, weights)]
        columns = (*on_device, torch.cat(anchors), *seen)
        size = max(1, _CELLS_A_PASS // self._cells)
        for chosen, factor, anchor, *part in zip(*(column.split(size) for column in columns), strict=True):
            log_chances = legal_scores(self.module, Observation(*part), anchor).log_softmax(dim=1)
            objective = factor @ log_chances.gather(1, chosen[:, None])[:, 0]
            (objective + entropy_weight * _entropy(log_chances).sum()).backward()


def _entropy(log_chances: Tensor) -> Tensor:
    return -(log_chances.exp() * log_chances.nan_to_num(neginf=0.0)).sum(dim=1)
