"""The networks of Alomrani, Moravej and Khalil (2022) that look at all resources at once.

Each maps an Observation to scores [B, U + 1], the last for skipping.
"""

import inspect
from itertools import pairwise

import torch
from torch import Tensor, nn

from matchwright.errors import InputError
from matchwright.plugins import import_object
from matchwright.policies.engine.history_features import EPISODE_HISTORY, OFFER_FEATURES
from matchwright.policies.networks.observation import RESOURCE_FEATURES, Observation
from matchwright.policies.policy import Policy

_EMBEDDING = 30


def feed_forward(inputs: int, hidden: int, layers: int, outputs: int) -> nn.Sequential:
    sizes = pairwise([inputs, *[hidden] * layers])
    return nn.Sequential(
        *(part for size in sizes for part in (nn.Linear(*size), nn.ReLU())), nn.Linear(hidden, outputs)
    )


class RosterNetwork(nn.Module):
    """ff and ff-hist: one input and one output for each place on a fixed roster."""

    def __init__(self, resources: int, hidden: int, layers: int, history: bool) -> None:
        super().__init__()
        self.per_resource = len(RESOURCE_FEATURES if history else OFFER_FEATURES)
        self.per_episode = len(EPISODE_HISTORY) if history else 0
        inputs = resources * (self.per_resource + 1) + self.per_episode
        self.layers = feed_forward(inputs, hidden, layers, resources + 1)

    def forward(self, seen: Observation) -> Tensor:
        resources = seen.resources[..., : self.per_resource].flatten(1)
        return self.layers(torch.cat((resources, seen.legal, seen.episode[:, : self.per_episode]), dim=1))


class GraphNetwork(nn.Module):
    """gnn-hist: messages go from resources to the arrivals seen and back, weighted by the edges' worth."""

    graph_window = 64

    def __init__(self, hidden: int, layers: int) -> None:
        super().__init__()
        self.resource_in = nn.Linear(len(RESOURCE_FEATURES), _EMBEDDING)
        self.to_arrivals = nn.Linear(_EMBEDDING, _EMBEDDING)
        self.to_resources = nn.Linear(2 * _EMBEDDING, _EMBEDDING)
        inputs = len(RESOURCE_FEATURES) + 1 + 3 * _EMBEDDING + len(EPISODE_HISTORY)
        self.head = feed_forward(inputs, hidden, layers, 1)

    def forward(self, seen: Observation) -> Tensor:
        is_edge = seen.graph > 0
        resources = self.resource_in(seen.resources).relu()
        arrivals = (
            seen.graph / is_edge.sum(2, keepdim=True).clamp(min=1) @ self.to_arrivals(resources)
        ).relu()
        messages = (seen.graph / is_edge.sum(1, keepdim=True).clamp(min=1)).mT @ arrivals
        resources = self.to_resources(torch.cat((resources, messages), dim=2)).relu() * seen.listed[..., None]
        mean_resource = resources.sum(1) / seen.listed.sum(1, keepdim=True)
        context = torch.cat((arrivals[:, 0], mean_resource, seen.episode), dim=1)

        # The head is most of the work, so it scores only the legal matches and the skip.
        options = nn.functional.pad(torch.cat((seen.resources, resources), dim=2), (0, 1, 0, 1))
        options[:, -1, -1] = 1.0
        arrival, option = nn.functional.pad(seen.legal, (0, 1), value=True).nonzero(as_tuple=True)
        scores = self.head(torch.cat((options[arrival, option], context[arrival]), dim=1))
        return options.new_zeros(options.shape[:2]).index_put((arrival, option), scores[:, 0])


def build_module(policy: Policy) -> nn.Module:
    """The policy's network with fresh weights."""
    hidden, layers = policy.settings["hidden"], policy.settings["layers"]
    if policy.name in ("ff", "ff-hist"):
        return RosterNetwork(len(policy.settings["roster"]), hidden, layers, policy.name == "ff-hist")
    if policy.name == "gnn-hist":
        return GraphNetwork(hidden, layers)
    make = import_object(policy.name, "policy.network")
    try:
        inspect.signature(make).bind(hidden=hidden, layers=layers)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"policy.network: {policy.name!r} cannot be made ({error}). "
            "Name a torch.nn.Module class with __init__(self, hidden, layers)."
        ) from error
    module = make(hidden=hidden, layers=layers)
    if not isinstance(module, nn.Module):
        raise InputError(
            f"policy.network: {policy.name!r} made a {type(module).__name__}. Name a torch.nn.Module class."
        )
    return module


def legal_scores(module: nn.Module, seen: Observation, anchor: Tensor) -> Tensor:
    """The module's scores plus the anchor's, with minus infinity for what is not legal."""
    name, allowed = type(module).__name__, nn.functional.pad(seen.legal, (0, 1), value=True)
    try:
        scores = module(seen)
    except RuntimeError as error:
        if "double" not in str(error).lower():
            raise
        raise InputError(
            f"policy.network: {name} mixes precisions ({error}). It trains in float32 and plays in float64, "
            "so convert with x.to(seen.resources), not x.float()."
        ) from error
    if not isinstance(scores, Tensor) or scores.shape != allowed.shape:
        found = f"shape {list(scores.shape)}" if isinstance(scores, Tensor) else f"a {type(scores).__name__}"
        raise InputError(
            f"policy.network: {name} returned {found}. "
            f"Return scores of shape {list(allowed.shape)}: one for each resource, then one for skipping."
        )
    return (scores + nn.functional.pad(anchor, (0, 1))).masked_fill(~allowed, -torch.inf)
