"""The torch side of each network."""

from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.errors import InputError
from matchwright.policies.engine.chooser import PROPOSAL
from matchwright.policies.lowering import feature_names, kind_of
from matchwright.policies.networks.modules import build_module
from matchwright.training.settings import NetworkSettings
from matchwright.training.template import PolicyTemplate
from matchwright.training.warm_start import embedded_ids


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

    def forward(self, rows: Tensor, slots: Tensor) -> Tensor:
        first, *later = self.layers
        units = first(rows[:, : self.inputs])
        if self.embedding is not None:
            units += nn.functional.pad(self.embedding, (0, 0, 0, 1)).index_select(0, slots)
        for layer in later:
            units = layer(units.relu_())
        return self.head(units.relu_())[:, 0]


def build_model(template: PolicyTemplate, network: NetworkSettings) -> nn.Module:
    policy = template.policy(network, {})
    if kind_of(policy) == PROPOSAL:
        module = _trainable(build_module(policy), policy.name)
        if network.adds_to_anchor:
            *_, last = (layer for layer in module.modules() if isinstance(layer, nn.Linear))
            _start_at_zero(last)
        return module
    is_embedded = policy.name == "price" and network.embedding and template.ids_return
    embedded = len(embedded_ids(policy)) if is_embedded else 0
    return RowNetwork(len(feature_names(policy)), *network.shape, embedded)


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
    return {name: tensor.cpu().numpy().copy() for name, tensor in model.state_dict().items()}
