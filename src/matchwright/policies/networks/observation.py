"""What a torch network sees of an arrival. It comes from the ledger, which holds nothing of the future."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matchwright.compiled import kernel
from matchwright.policies.engine.history_features import (
    EPISODE_HISTORY,
    OFFER_FEATURES,
    RESOURCE_HISTORY,
    write_episode_history,
    write_offer_features,
    write_resource_history,
)
from matchwright.policies.preview import preview
from matchwright.policies.simulation import Simulation

RESOURCE_FEATURES = (*OFFER_FEATURES, *RESOURCE_HISTORY)
_HISTORY = len(OFFER_FEATURES)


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
    """The jobs that have a choice, what they see, and the anchor's scores. Adds the arrival to `graph`."""
    offers, totals = preview(simulation, jobs), simulation.ledger.totals[: len(jobs)]
    if graph.shape[1]:
        unit = simulation.chooser.unit * totals["level"][:, None]
        graph[:, 1:] = graph[:, :-1]
        graph[:, 0] = offers["worth"].clip(0.0, totals["worth_ceiling"][:, None]) / unit
    legal = offers["gain"] > 0
    choosing = np.flatnonzero(legal.any(axis=1))
    resources = np.zeros((len(choosing), simulation.width, len(RESOURCE_FEATURES)), np.float32)
    episode = np.zeros((len(choosing), len(EPISODE_HISTORY)), np.float32)
    _describe(
        choosing, offers, totals, simulation.ledger.resources, simulation.chooser.unit, resources, episode
    )
    listed = np.arange(simulation.width) < simulation.ledger.totals["size"][choosing, None]
    parts = (
        torch.from_numpy(part) for part in (resources, episode, legal[choosing], listed, graph[choosing])
    )
    seen = Observation(*(part.to(device, dtype if part.is_floating_point() else None) for part in parts))
    return choosing, seen, torch.from_numpy(offers["score"][choosing]).to(device, dtype)


@kernel
def _describe(
    lanes: np.ndarray,
    offers: np.ndarray,
    all_totals: np.ndarray,
    all_resources: np.ndarray,
    training_unit: float,
    resource_rows: np.ndarray,
    episode_rows: np.ndarray,
) -> None:
    for index in range(len(lanes)):
        totals = all_totals[lanes[index]]
        unit = training_unit * totals.level
        write_episode_history(episode_rows[index], 0, totals, unit)
        for position in range(totals.size):
            offer, resource = offers[lanes[index], position], all_resources[lanes[index], position]
            row = resource_rows[index, position]
            write_offer_features(
                row, totals, resource, min(offer.gain, totals.worth_ceiling) / unit, offer.use
            )
            write_resource_history(row, _HISTORY, totals, resource, unit)
