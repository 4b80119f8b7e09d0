"""Carry a network's weights over to other data, whose resources and inputs may differ."""

from collections.abc import Mapping, Sequence

import numpy as np

from matchwright.errors import InputError
from matchwright.policies.dispatch import packing as dispatch
from matchwright.policies.matching import simulation as matching
from matchwright.policies.policy import Policy

Weights = dict[str, np.ndarray]
Labels = Mapping[str, Sequence[str]]
"""The names of a price network's inputs, and the ids that it has an embedding for."""


_FEATURE_NAMES = {"matching": matching.feature_names, "dispatch": dispatch.feature_names}


def feature_names(policy: Policy) -> tuple[str, ...]:
    """The columns of a row, for a network that runs in a kernel."""
    return _FEATURE_NAMES[policy.problem.environment.name](policy)


def labels_of(policy: Policy) -> Labels:
    """What a network's weights are paired by. Only the price network has any."""
    if policy.name != "price":
        return {}
    ids = embedded_ids(policy) if "embedding" in policy.arrays else ()
    return {"inputs": feature_names(policy), "ids": ids}


def embedded_ids(policy: Policy) -> Sequence[str]:
    """The ids that can have an embedding: those of the resources, or of the places."""
    return policy.settings.get("places", policy.catalogue.resource_ids)


def relabelled(weights: Mapping[str, np.ndarray], labels: Labels, wanted: Labels) -> Weights:
    """Weights that were trained with `labels`, for those `wanted`. They pair by name, and new ones are 0."""
    moved = dict(weights)
    if labels and wanted:
        columns = moved["layers.0.weight"].T
        moved["layers.0.weight"] = _by_name(columns, labels["inputs"], wanted["inputs"]).T.copy()
        rows = moved.pop("embedding", np.zeros((0, columns.shape[1])))
        if wanted["ids"]:
            moved["embedding"] = _by_name(rows, labels["ids"], wanted["ids"])
    return moved


def carried_over(source: Policy, target: Policy) -> Weights:
    """The target's weights, taken from the source."""
    weights = relabelled(_learned(source), labels_of(source), labels_of(target))
    if source.name != target.name or _shapes(weights) != _shapes(_learned(target)):
        raise InputError(
            f"start: the policy {source.name!r} does not have the shape of the network being trained, "
            f"{target.name!r} with {target.settings['layers']} layers of {target.settings['hidden']}. "
            "Use the network and size that it was trained with, or start afresh."
        )
    return weights


def _learned(policy: Policy) -> Weights:
    """In format version 1 the price network's starting prices lie among its weights."""
    return {
        name: array for name, array in policy.arrays.items() if (policy.name, name) != ("price", "prices")
    }


def _shapes(weights: Weights) -> dict[str, tuple[int, ...]]:
    return {name: array.shape for name, array in weights.items()}


def _by_name(rows: np.ndarray, names: Sequence[str], wanted: Sequence[str]) -> np.ndarray:
    known = dict(zip(names, rows, strict=True))
    return np.array([known.get(name, np.zeros(rows.shape[1])) for name in wanted], np.float32)
