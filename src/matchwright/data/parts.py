"""Consecutive parts of one episode, each with its share of the capacities."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes, Floats, Offsets, offsets

_PART_NAMES = ("train", "validation", "test")


def cut_into_parts(episode: Episodes, sizes: Sequence[int], random: np.random.Generator) -> list[Episodes]:
    """One part per split. Only the first part's edges bear on how capacities are rounded."""
    starts = offsets(sizes)
    seen = slice(0, episode.edge_start[sizes[0]])
    largest_use = np.zeros(len(episode.capacity))
    np.maximum.at(largest_use, episode.edge_resource[seen], episode.use[seen])
    largest_use[largest_use == 0] = largest_use.max(initial=0) or 1.0
    is_counted = bool(np.all(episode.use[seen] == 1))

    parts = []
    for name, start, size in zip(_PART_NAMES, starts, sizes, strict=False):
        share = size / starts[-1]
        part = episode.rearrange(
            np.zeros(1, np.int64),
            np.arange(start, start + size),
            offsets([size]),
            [f"{episode.episode_ids[0]}/{name}"],
        )
        part = replace(
            part,
            forecast=scaled_forecast(episode.forecast, share),
            arrival_ids=episode.arrival_names()[start : start + size],
            stated_forecast=None,
        )
        if episode.duration is None and episode.origin is None:
            capacity = scaled_capacity(episode.capacity, share, largest_use, is_counted, random)
            parts.append(replace(part, capacity=capacity, start=None, end=None))
        else:
            parts.append(_on_its_own_clock(part, episode, start, start + size))
    return parts


def _on_its_own_clock(part: Episodes, whole: Episodes, first: int, stop: int) -> Episodes:
    """Resources that come back are not shared out: each part has them all, for its stretch of time."""
    if whole.time is None or whole.start is None:
        return part
    start = whole.time[first : first + 1] if first else whole.start
    end = whole.time[stop : stop + 1] + 1 if stop < len(whole.time) else whole.end
    return replace(part, start=start, end=end)


def scaled_forecast(forecast: Offsets, factor: float) -> Offsets:
    """What a policy is told of episodes that are `factor` times as long."""
    return np.where(forecast == UNTOLD, UNTOLD, np.maximum(1, np.rint(forecast * factor))).astype(np.int64)


def scaled_capacity(
    capacity: Floats, share: float, largest_use: Floats, is_counted: bool, random: np.random.Generator
) -> Floats:
    """A fifth of one slot serves nobody, so a fifth of such resources get a whole slot instead."""
    if is_counted:
        return _round_keeping_total(np.floor(capacity) * share, random)
    scaled = capacity * share
    lump = np.minimum(largest_use, capacity)
    small = scaled < lump
    scaled[small] = _round_keeping_total(scaled[small] / lump[small], random) * lump[small]
    return scaled


def _round_keeping_total(amounts: Floats, random: np.random.Generator) -> Floats:
    """Round each amount up or down, so that the total is the old one rounded up."""
    rounded = np.floor(amounts + 1e-9)
    rest = np.maximum(amounts - rounded, 0)
    order = random.permutation(len(amounts))
    rounded[order] += np.diff(np.ceil(np.cumsum(rest[order]) - 1e-6), prepend=0)
    return rounded
