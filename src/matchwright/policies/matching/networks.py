"""The networks that run in torch: what they see, their modules, and the controller that plays them.

They are those of Alomrani, Moravej and Khalil (2022) that look at all resources at once, or a user's own.
Each maps an Observation, which holds nothing of the future, to scores [B, U + 1], the last for skipping.
"""

import inspect
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.compiled import kernel
from matchwright.data.arrays import SKIP, Episodes
from matchwright.errors import InputError
from matchwright.plugins import import_object
from matchwright.policies.matching.features import (
    EPISODE_HISTORY,
    MATCH,
    RESOURCE_HISTORY,
    write_episode_history,
    write_offer_features,
    write_resource_history,
)
from matchwright.policies.matching.simulation import Simulation, preview
from matchwright.policies.policy import Policy

RESOURCE_FEATURES = MATCH._fields + RESOURCE_HISTORY._fields


class Observation(NamedTuple):
    """B arrivals from different episodes, each with at least one legal match, padded to U resources."""

    resources: Tensor  # [B, U, 7] RESOURCE_FEATURES
    episode: Tensor  # [B, 8] EPISODE_HISTORY
    legal: Tensor  # [B, U] the match is legal and of positive gain
    listed: Tensor  # [B, U] the resource is on the roster, and not padding
    graph: Tensor  # [B, W, U] the worth of the latest arrivals' edges, this one first


def observe(
    simulation: Simulation, jobs: np.ndarray, graph: np.ndarray, device: torch.device, dtype: torch.dtype
) -> tuple[np.ndarray, Observation, Tensor]:
    """The `jobs` that have a choice, what they see, and the anchor's scores, for a `device` and a `dtype`.

    `graph` holds the latest arrivals' edges, and this adds the next.
    """
    offers, totals = preview(simulation, jobs), simulation.states.totals[: len(jobs)]
    if graph.shape[1]:
        unit = simulation.chooser.unit * totals["level"][:, None]
        graph[:, 1:] = graph[:, :-1]
        graph[:, 0] = offers["worth"].clip(0.0, totals["worth_ceiling"][:, None]) / unit
    legal = offers["gain"] > 0
    choosing = np.flatnonzero(legal.any(axis=1))
    resources = np.zeros((len(choosing), simulation.width, len(RESOURCE_FEATURES)), np.float32)
    episode = np.zeros((len(choosing), len(EPISODE_HISTORY)), np.float32)
    _describe(
        choosing, offers, totals, simulation.states.resources, simulation.chooser.unit, resources, episode
    )
    listed = np.arange(simulation.width) < simulation.states.totals["size"][choosing, None]
    parts = (
        torch.from_numpy(part) for part in (resources, episode, legal[choosing], listed, graph[choosing])
    )
    seen = Observation(*(part.to(device, dtype if part.is_floating_point() else None) for part in parts))
    return choosing, seen, torch.from_numpy(offers["score"][choosing]).to(device, dtype)


@kernel
def _describe(
    choosing: np.ndarray,
    offers: np.ndarray,
    all_totals: np.ndarray,
    all_resources: np.ndarray,
    training_unit: float,
    resource_rows: np.ndarray,
    episode_rows: np.ndarray,
) -> None:
    for index in range(len(choosing)):
        totals = all_totals[choosing[index]]
        unit = training_unit * totals.level
        write_episode_history(episode_rows[index], 0, totals, unit)
        for position in range(totals.size):
            offer, resource = offers[choosing[index], position], all_resources[choosing[index], position]
            row = resource_rows[index, position]
            write_offer_features(
                row, totals, resource, min(offer.gain, totals.worth_ceiling) / unit, offer.use
            )
            write_resource_history(row, len(MATCH), totals, resource, unit)


_EMBEDDING = 30


def feed_forward(inputs: int, hidden: int, layers: int, outputs: int) -> nn.Sequential:
    """From `inputs` to `outputs`, through some `layers` of `hidden` ReLUs."""
    sizes = pairwise([inputs, *[hidden] * layers])
    return nn.Sequential(
        *(part for size in sizes for part in (nn.Linear(*size), nn.ReLU())), nn.Linear(hidden, outputs)
    )


class RosterNetwork(nn.Module):
    """ff, and with `history` ff-hist: an input and an output for each of a fixed roster of `resources`."""

    def __init__(self, resources: int, hidden: int, layers: int, history: bool) -> None:
        super().__init__()
        self.per_resource = len(RESOURCE_FEATURES if history else MATCH)
        self.per_episode = len(EPISODE_HISTORY) if history else 0
        inputs = resources * (self.per_resource + 1) + self.per_episode
        self.layers = feed_forward(inputs, hidden, layers, resources + 1)

    def forward(self, seen: Observation) -> Tensor:
        """[B, U + 1] scores for what is `seen`."""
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
        """[B, U + 1] scores for what is `seen`."""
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
    """The `module`'s scores for what is `seen`, plus the `anchor`'s [B, U]. What is not legal gets -inf."""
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


_TIE = 1e-9

Inputs = tuple[Observation, Tensor]
"""What the network saw, and the anchor's scores."""


class NetworkController:
    """Steers episodes with a torch `module`, one arrival of each at a time, by the best score."""

    def __init__(self, module: nn.Module) -> None:
        self.module = module

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        return {
            "graph": np.zeros((env_count, getattr(self.module, "graph_window", 0), resources), np.float32)
        }

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        weight = next(self.module.parameters())
        choosing, seen, anchor = observe(
            simulation, jobs, simulation.memory["graph"], weight.device, weight.dtype
        )
        jobs["proposal"] = SKIP
        if len(choosing):
            with torch.no_grad():
                scores = legal_scores(self.module, seen, anchor)
            is_sound = scores.amax(dim=1).isfinite()
            jobs["diverged"][choosing] |= ~is_sound.cpu().numpy()
            picks = self.pick(
                simulation, jobs, choosing, (seen, anchor), scores.where(is_sound[:, None], 0.0)
            )
            jobs["proposal"][choosing] = np.where(picks == simulation.width, SKIP, picks)
        return 1

    def pick(
        self,
        simulation: Simulation,
        jobs: np.ndarray,
        choosing: np.ndarray,
        inputs: Inputs,
        scores: Tensor,
    ) -> np.ndarray:
        """[B] the positions that the jobs `choosing` take, by the `scores` of their `inputs`.

        The roster's width stands for a skip.
        """
        values = scores.cpu().numpy()
        return np.argmax(values >= values.max(axis=1, keepdims=True) - _TIE, axis=1)


def network_controller(policy: Policy, episodes: Episodes) -> NetworkController:
    """A stored network, ready to play. Raises InputError if it cannot play these episodes."""
    roster = policy.settings.get("roster")
    if roster is not None and not (episodes.has_fixed_roster and episodes.roster(0) == roster):
        raise InputError(
            f"policy {policy.name!r} plays only the roster that it was trained on, {roster}, in that order. "
            "For other rosters train price, inv-ff, inv-ff-hist or gnn-hist."
        )
    with torch.random.fork_rng(devices=[]):  # building draws weights, which must not move the caller's stream
        module = build_module(policy)
    try:
        module.load_state_dict({name: torch.tensor(array) for name, array in policy.arrays.items()})
    except RuntimeError as error:
        raise InputError(
            f"policy {policy.name!r}: the weights do not fit the network's code ({error}). "
            "Restore the code that it was trained with, or train it again."
        ) from error
    # In single precision a score's last bits depend on the batch, which would decide ties.
    return NetworkController(module.double().eval())
