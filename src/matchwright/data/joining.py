"""Puts episodes together: splits of one log, or two logs once they have the same ids and columns."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes, Extras, Indices, offsets
from matchwright.data.interests import overlay

_CODES = {
    "resource_ids": ("resource",),
    "type_ids": ("arrival_type",),
    "topic_ids": (),
    "option_ids": ("option",),
    "place_ids": ("place", "origin", "destination"),
}
_KEPT_ONLY_IF_BOTH_HAVE = ("chosen", "time", "start", "end", "place", "point")


def aligned(first: Episodes, second: Episodes) -> tuple[Episodes, Episodes]:
    """The two logs with the same ids, columns and shared tables.

    Where both know a type's interests or a route, the `first` decides. What it estimates stays estimated.
    """
    ids = {name: tuple(dict.fromkeys(getattr(first, name) + getattr(second, name))) for name in _CODES}
    shared: dict[str, Any] = {"time_zone": first.time_zone, "estimated": first.estimated, "interests": None}
    if first.interests is not None:
        types, topics = ids["type_ids"], ids["topic_ids"]
        layers = [
            (log.interests, _indices(log.type_ids, types), _indices(log.topic_ids, topics))
            for log in (second, first)
            if log.interests is not None
        ]
        shared["interests"] = overlay((len(types), len(topics)), layers)
    for name, unknown in (("travel_duration", np.inf), ("travel_cost", 0.0)):
        shared[name] = None
        if not _has(first, name):
            continue
        shared[name] = np.full((len(ids["place_ids"]),) * 2, unknown)
        for log in (second, first):
            if _has(log, name):
                places = _indices(log.place_ids, ids["place_ids"])
                shared[name][np.ix_(places, places)] = getattr(log, name)
    first, second = _with_columns_of(first, second), _with_columns_of(second, first)
    return replace(_recoded(first, ids), **shared), replace(_recoded(second, ids), **shared)


def _indices(names: tuple[str, ...], among: tuple[str, ...]) -> Indices:
    index = {name: position for position, name in enumerate(among)}
    return np.array([index[name] for name in names], np.int32)


def _recoded(log: Episodes, ids: dict[str, tuple[str, ...]]) -> Episodes:
    changes: dict[str, Any] = dict(ids)
    for name, columns in _CODES.items():
        new_code = np.append(_indices(getattr(log, name), ids[name]), np.int32(NONE))
        changes |= {column: new_code[getattr(log, column)] for column in columns if _has(log, column)}
        if "option" in columns and log.option is not None and log.chosen is not None:
            changes["chosen"] = new_code[log.chosen]
    if log.topics is not None:
        changes["topics"] = np.zeros((len(log.topics), len(ids["topic_ids"])), bool)
        changes["topics"][:, _indices(log.topic_ids, ids["topic_ids"])] = log.topics
    return replace(log, **changes)


def _with_columns_of(log: Episodes, other: Episodes) -> Episodes:
    """A column that only the other has is filled in with what its absence means."""
    log = log if other.has_clock else log.without_clock()
    rows, arrivals = len(log.resource), int(log.arrival_start[-1])
    neutral = {
        "arrival_ids": log.arrival_names(),
        "arrival_type": np.full(arrivals, NONE, np.int32),
        "group": np.full(rows, NONE, np.int32),
        "shift_start": np.full(rows, EARLIEST),
        "shift_end": np.full(rows, LATEST),
        "cancelled_after": np.full(arrivals, np.inf),
        "stated_forecast": np.full(len(log), np.nan),
        "actual_duration": log.duration,
    }
    changes: dict[str, Any] = {name: None for name in _KEPT_ONLY_IF_BOTH_HAVE if not _has(other, name)}
    changes |= {name: cells for name, cells in neutral.items() if _has(other, name) and not _has(log, name)}
    if _has(log, "chosen_moves") or _has(other, "chosen_moves"):  # the choices mean nothing without them
        changes |= {"chosen": None, "chosen_moves": None}
    if other.breaks is not None:
        breaks = np.zeros((rows, 0, 2), np.int64) if log.breaks is None else log.breaks
        lacking = max(other.breaks.shape[1] - breaks.shape[1], 0)
        changes["breaks"] = np.pad(breaks, ((0, 0), (0, lacking), (0, 0)), constant_values=LATEST)
    return replace(log, **changes)


def _has(log: Episodes, column: str) -> bool:
    return getattr(log, column) is not None


def join_episodes(parts: Sequence[Episodes]) -> Episodes:
    """These `parts` one after another. They must be `aligned`, as the splits of one log are."""
    first = parts[0]
    if any(part.resource_ids != first.resource_ids for part in parts):
        raise ValueError("These episodes are not splits of one log: their resource ids differ.")
    columns: dict[str, Any] = {
        name: np.concatenate([getattr(part, name) for part in parts])
        for name in first.columns("episode", "resource", "arrival", "edge")
    }
    for name in ("resource_start", "arrival_start", "edge_start"):
        columns[name] = offsets(np.concatenate([np.diff(getattr(part, name)) for part in parts]))
    for name in ("resource_extras", "arrival_extras", "edge_extras"):
        values = np.concatenate([getattr(part, name).values for part in parts])
        columns[name] = Extras(getattr(first, name).names, values)
    return replace(first, episode_ids=tuple(name for part in parts for name in part.episode_ids), **columns)
