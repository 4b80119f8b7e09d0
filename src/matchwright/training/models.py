"""The torch side of each network, and the critic."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.data.arrays import Floats
from matchwright.errors import InputError
from matchwright.policies.matching.chooser import PROPOSAL
from matchwright.policies.matching.networks import build_module, feed_forward
from matchwright.policies.matching.simulation import Simulation, kind_of
from matchwright.policies.perceptron import Perceptron, pack
from matchwright.policies.rollout_buffer import RolloutBuffer
from matchwright.training.interface import Template
from matchwright.training.settings import NetworkSettings
from matchwright.training.warm_start import embedded_ids, feature_names

_ROWS_A_PASS = 4096  # a pass's activations then stay in the processor's cache


def _start_at_zero(head: nn.Linear) -> None:
    """An untrained network then adds nothing to its anchor."""
    nn.init.zeros_(head.weight)
    nn.init.zeros_(head.bias)


class RowNetwork(nn.Module):
    """One output for each row of features. The kernel plays it; torch only differentiates it."""

    def __init__(self, inputs: int, hidden: int, layers: int, embedded: int) -> None:
        super().__init__()
        self.inputs = inputs
        self.layers = nn.ModuleList(nn.Linear(*size) for size in pairwise([inputs, *[hidden] * layers]))
        self.head = nn.Linear(hidden, 1)
        _start_at_zero(self.head)
        self.embedding = nn.Parameter(torch.zeros(embedded, hidden)) if embedded else None
        self._named = list(self.named_parameters())  # each batch would otherwise walk the modules

    def forward(self, rows: Tensor, slots: Tensor) -> Tensor:
        """[N] outputs for `rows` [N, features], whose ids have these `slots`."""
        first, *later = self.layers
        units = first(rows[:, : self.inputs])
        if self.embedding is not None:
            units += nn.functional.pad(self.embedding, (0, 0, 0, 1)).index_select(0, slots)
        for layer in later:
            units = layer(units.relu_())
        return self.head(units.relu_())[:, 0]

    def packed(self, slots: int) -> Perceptron:
        """The present weights, for a kernel whose policy has this many `slots`."""
        return pack({name: tensor.numpy(force=True) for name, tensor in self._named}, slots)

    def backpropagate(self, buffer: RolloutBuffer, slope: np.ndarray) -> None:
        """Finish the chain rule for the rows of a `buffer`, whose `slope` is d loss / d output."""
        device, columns = self.head.weight.device, (buffer.rows, buffer.slot, slope)
        for first in range(0, len(slope), _ROWS_A_PASS):
            part = slice(first, min(first + _ROWS_A_PASS, len(slope)))
            rows, slots, slopes = (torch.from_numpy(column[part]).to(device) for column in columns)
            (self(rows, slots) @ slopes).backward()  # `backward(slopes)` would import SymPy


def build_model(template: Template, network: NetworkSettings) -> nn.Module:
    """The `network` of a `template`, with fresh weights."""
    policy = template.policy(network, {})
    if kind_of(policy) == PROPOSAL:
        module = _trainable(build_module(policy), policy.name)
        if network.adds_to_anchor:
            *_, last = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
            _start_at_zero(last)
        return module
    is_embedded = policy.name == "price" and network.embedding and template.ids_return
    embedded = len(embedded_ids(policy)) if is_embedded else 0
    hidden, layers = policy.settings["hidden"], policy.settings["layers"]
    return RowNetwork(len(feature_names(policy)), hidden, layers, embedded)


def _trainable(module: nn.Module, name: str) -> nn.Module:
    if any(map(nn.parameter.is_lazy, module.state_dict(keep_vars=True).values())):
        raise InputError(f"policy.network: {name!r} has a lazy layer. Give each layer the size of its input.")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise InputError(
            f"policy.network: {name!r} has no parameter to train. Keep its layers as attributes or in a "
            "ModuleList, or write it as a rule of your own."
        )
    return module


def weights_of(model: nn.Module) -> dict[str, np.ndarray]:
    """A copy of the `model`'s weights, by name."""
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}


class Critic(nn.Module):
    """What an episode of matching will still earn: a baseline, and the tail of an n-step return.

    It sums a term for each resource. It may know greedy's value on the episode, which no choice changes.
    """

    def __init__(self) -> None:
        super().__init__()
        self.layers = feed_forward(5, 32, 2, 1)

    def forward(self, simulation: Simulation, jobs: np.ndarray, greedy_values: Floats) -> Tensor:
        """[jobs] in units of the mean of `greedy_values`, and 0 for a job that has ended."""
        totals, resources = simulation.states.totals[: len(jobs)], simulation.states.resources[: len(jobs)]
        is_listed = np.arange(simulation.width) < totals["size"][:, None]
        capacity = np.maximum(totals["capacity"], 1e-300)
        to_come = (jobs["stop"] - jobs["next"]) / np.maximum(jobs["stop"] - jobs["next"] + totals["step"], 1)
        of_episode = (
            to_come,
            totals["used"] / capacity,
            greedy_values[jobs["episode"]] / scale_of(greedy_values),
        )
        columns = (
            resources["left"] / np.maximum(resources["capacity"], 1e-300),
            resources["worth_sum"] / ((resources["seen"] + 1) * simulation.chooser.unit),
            *(column[:, None] for column in of_episode),
        )
        share = resources["capacity"] / capacity[:, None] * is_listed * (to_come > 0)[:, None]
        weight = next(self.parameters())
        rows = torch.from_numpy(np.stack(np.broadcast_arrays(*columns), axis=2)).to(weight)
        return (self.layers(rows)[..., 0] * torch.from_numpy(share).to(weight)).sum(dim=1)


def scale_of(greedy_values: Floats) -> float:
    """The critic's unit, from the `greedy_values` of the training episodes."""
    return float(greedy_values[:1000].mean()) or 1.0
