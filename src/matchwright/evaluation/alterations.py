"""Altered copies of episodes. Each keeps the episodes' ids, and times that never fall and fit the clock."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from matchwright.data.arrays import (
    NONE,
    Axis,
    Episodes,
    Flags,
    Floats,
    Offsets,
    offsets,
    owners,
    spans,
)
from matchwright.data.measures import edge_worths
from matchwright.data.parts import scaled_capacity, scaled_forecast
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait

SPIKE = 500
"""Times the usual value."""


def _reordered(episodes: Episodes, arrivals: Offsets, moments: Offsets, counts: Offsets) -> Episodes:
    """The same rosters and forecast with other arrivals, at the times of the arrivals `moments`."""
    moved = episodes.rearrange(np.arange(len(episodes)), arrivals, offsets(counts), episodes.episode_ids)
    time = None if episodes.time is None else episodes.time[moments]
    return replace(moved, forecast=episodes.forecast, time=time)


def scale_arrivals(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """Drop arrivals at random, or repeat some at random moments. The forecast is left as it was."""
    counts = np.ceil(episodes.arrival_counts * factor).astype(np.int64)
    arrivals, moments = [], []
    for start, old, new in zip(episodes.arrival_start, episodes.arrival_counts, counts, strict=False):
        if new <= old:
            steps = times = np.sort(random.permutation(old)[:new])
        else:
            places, repeats = random.integers(old + 1, size=new - old), random.integers(old, size=new - old)
            steps = np.insert(np.arange(old), places, repeats)
            times = np.insert(np.arange(old), places, np.minimum(places, old - 1))
        arrivals.append(start + steps)
        moments.append(start + times)
    return _reordered(episodes, np.concatenate(arrivals), np.concatenate(moments), counts)


def announced(altered: Episodes, original: Episodes, factor: float) -> Episodes:
    """Let policies know that the volume is `factor` times the usual. One that is told no count stays so."""
    stated, scale = original.stated_forecast, original.scale
    return replace(
        altered,
        forecast=scaled_forecast(original.forecast, factor),
        stated_forecast=None if stated is None else factor * stated,
        scale=factor * (np.ones(len(original)) if scale is None else scale),
    )


def resized(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """More or fewer arrivals, as the policy expects."""
    return announced(scale_arrivals(episodes, factor, random), episodes, factor)


def _rows(episodes: Episodes, axis: Axis, rows: Offsets) -> dict[str, Any]:
    """These rows of every column along the axis, for `replace`."""
    extras = f"{axis}_extras"
    columns: dict[str, Any] = {name: column[rows] for name, column in episodes.columns(axis).items()}
    return columns | {extras: getattr(episodes, extras).take(rows)}


def _positions(episodes: Episodes) -> Offsets:
    return np.arange(len(episodes.resource)) - episodes.resource_start[owners(episodes.resource_start)]


def _unused_id(episodes: Episodes) -> str:
    """It is longer than every id, so as a prefix it makes new ones too."""
    return "+" * (1 + max(map(len, episodes.resource_ids), default=0))


def _with_roster_rows(episodes: Episodes, rows: Offsets, counts: Offsets) -> Episodes:
    return replace(episodes, resource_start=offsets(counts), **_rows(episodes, "resource", rows))


def keep_resources(episodes: Episodes, share: float) -> Episodes:
    """Keep the start of each roster, so that positions and groups stay valid. Vehicles are evenly spaced."""
    counts = np.ceil(episodes.resource_counts * share).astype(np.int64)
    if episodes.place is not None:
        rosters = zip(episodes.resource_start, episodes.resource_counts, counts, strict=False)
        rows = [start + np.arange(new) * old // max(new, 1) for start, old, new in rosters]
        return _with_roster_rows(episodes, np.concatenate(rows), counts)
    kept = _positions(episodes) < np.repeat(counts, episodes.resource_counts)
    return _with_roster_rows(episodes.with_edges(kept[episodes.edge_rows()]), np.flatnonzero(kept), counts)


def scaled_down(episodes: Episodes, share: float) -> Episodes:
    """An evenly spaced share of each episode's arrivals, and that share of its capacities or vehicles."""
    counts = np.ceil(episodes.arrival_counts * share).astype(np.int64)
    kept = [
        start + np.arange(count) * length // max(count, 1)
        for start, length, count in zip(episodes.arrival_start, episodes.arrival_counts, counts, strict=False)
    ]
    smaller = episodes.rearrange(
        np.arange(len(episodes)), np.concatenate(kept), offsets(counts), episodes.episode_ids
    )
    if smaller.place is not None:
        smaller = keep_resources(smaller, share)
    else:
        largest_use = np.zeros(len(episodes.capacity))
        np.maximum.at(largest_use, smaller.edge_rows(), smaller.use)
        is_counted = bool(np.all(episodes.use == 1))
        capacity = scaled_capacity(
            episodes.capacity, share, largest_use, is_counted, np.random.default_rng(0)
        )
        smaller = replace(smaller, capacity=capacity)
    return announced(smaller, episodes, share)


def double_resources(episodes: Episodes, random: Generator) -> Episodes:
    """Add a new resource like each old one. An arrival's edges to them are those of another arrival."""
    counts = episodes.resource_counts
    rows, _ = spans(episodes.resource_start, np.repeat(np.arange(len(episodes)), 2))
    doubled = _with_roster_rows(episodes, rows, 2 * counts)
    old_count = np.repeat(counts, 2 * counts)
    is_new = _positions(doubled) >= old_count
    group = doubled.group
    if group is not None:
        group = np.where(is_new & (group != NONE), group + old_count, group).astype(np.int32)

    episode = owners(episodes.arrival_start)
    donors = np.lexsort((random.random(len(episode)), episode))
    pairs = np.column_stack((np.arange(len(episode)), donors)).ravel()
    edges, starts = spans(episodes.edge_start, pairs)
    shifts = np.column_stack((np.zeros_like(episode), counts[episode])).ravel()
    prefix = _unused_id(episodes)
    columns = _rows(episodes, "edge", edges)
    columns["edge_resource"] = (columns["edge_resource"] + np.repeat(shifts, np.diff(starts))).astype(
        np.int32
    )
    return replace(
        doubled,
        resource_ids=episodes.resource_ids + tuple(prefix + name for name in episodes.resource_ids),
        resource=(doubled.resource + is_new * len(episodes.resource_ids)).astype(np.int32),
        group=group,
        edge_start=starts[::2].copy(),
        **columns,
    )


def scale_values(episodes: Episodes, problem: Problem, factor: float | Floats) -> Episodes:
    """`factor` is one number, or one for each edge; in coverage each topic, and in dispatch each request."""
    if episodes.interests is not None and problem.has(Trait.TOPICS):
        return replace(episodes, interests=episodes.interests * factor)
    if episodes.trip_value is not None:
        return replace(episodes, trip_value=episodes.trip_value * factor)
    use = episodes.use * factor if problem.has(Trait.USE_IS_VALUE) else episodes.use
    return replace(episodes, value=episodes.value * factor, use=use)


def shift_values_unevenly(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    if problem.has(Trait.TOPICS):
        return scale_values(episodes, problem, 2 ** random.uniform(-1, 1, len(episodes.topic_ids)))
    if episodes.origin is not None:
        by_place = 2 ** random.uniform(-1, 1, len(episodes.place_ids))
        return scale_values(episodes, problem, by_place[episodes.origin])
    by_id = 2 ** random.uniform(-1, 1, len(episodes.resource_ids))
    return scale_values(episodes, problem, by_id[episodes.resource[episodes.edge_rows()]])


def add_spike(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    """Raise one of greedy's first matches in each episode: it can be taken, and most decisions follow it."""
    choice = rollout(fit_rule("greedy", problem, None), episodes).choice
    matches = np.flatnonzero(episodes.edge_resource == choice[owners(episodes.edge_start)])
    if not len(matches):
        return episodes
    starts = np.searchsorted(matches, episodes.edge_start[episodes.arrival_start])
    counts = np.diff(starts)
    picks = starts[:-1] + (random.random(len(counts)) * counts / 4).astype(np.int64)
    value = episodes.value.copy()
    value[matches[picks[counts > 0]]] = SPIKE * value[value > 0].mean()
    return replace(episodes, value=value)


def add_illegal_edges(episodes: Episodes, problem: Problem) -> Episodes:
    """Add a resource with no capacity, and a spike on an edge to it from every arrival that has edges."""
    if not np.any(episodes.value > 0):
        return episodes
    rows, is_closed, resource_start = _repeat_last(episodes.resource_start)
    edges, is_illegal, edge_start = _repeat_last(episodes.edge_start)
    new = replace(
        _with_roster_rows(episodes, rows, np.diff(resource_start)),
        resource_ids=(*episodes.resource_ids, _unused_id(episodes)),
        edge_start=edge_start,
        **_rows(episodes, "edge", edges),
    )
    new.resource[is_closed], new.capacity[is_closed] = len(episodes.resource_ids), 0.0
    if new.group is not None:
        new.group[is_closed] = NONE
    episode = owners(new.arrival_start)[owners(edge_start)[is_illegal]]
    new.edge_resource[is_illegal] = episodes.resource_counts[episode]
    new.value[is_illegal] = SPIKE * episodes.value[episodes.value > 0].mean()
    return replace(new, use=new.value) if problem.has(Trait.USE_IS_VALUE) else new


def _repeat_last(starts: Offsets) -> tuple[Offsets, Flags, Offsets]:
    """Rows in which each span's last comes twice, which of them are the copies, and the spans' new starts."""
    counts = np.diff(starts)
    ends = starts[1:][counts > 0]
    rows = np.insert(np.arange(starts[-1]), ends, ends - 1)
    return rows, np.insert(np.zeros(starts[-1], np.bool_), ends, True), offsets(counts + (counts > 0))


def scale_durations(episodes: Episodes, factor: float) -> Episodes:
    columns: dict[str, Any] = {
        name: getattr(episodes, name) * factor
        for name in ("duration", "actual_duration", "trip_duration", "travel_duration")
        if getattr(episodes, name) is not None
    }
    return replace(episodes, **columns)


def overrun(episodes: Episodes, factor: float) -> Episodes:
    """Jobs last longer than the policy was told."""
    actual = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    assert actual is not None
    return replace(episodes, actual_duration=actual * factor)


def _sorted_by(episodes: Episodes, key: np.ndarray) -> Episodes:
    order = np.lexsort((key, owners(episodes.arrival_start)))
    return _reordered(episodes, order, np.arange(len(order)), episodes.arrival_counts)


def cheapest_first(episodes: Episodes, problem: Problem) -> Episodes:
    best = np.zeros(episodes.arrival_start[-1])
    np.maximum.at(best, owners(episodes.edge_start), edge_worths(episodes, problem))
    return _sorted_by(episodes, best)


def flexible_first(episodes: Episodes) -> Episodes:
    return _sorted_by(episodes, -np.diff(episodes.edge_start))


def lose_resource(episodes: Episodes, problem: Problem) -> Episodes:
    """Close the resource whose edges are worth most. It stays on the roster, with no capacity."""
    rows = episodes.edge_rows()
    worth = np.bincount(rows, np.maximum(edge_worths(episodes, problem), 0), len(episodes.resource))
    ranked = np.lexsort((-worth * (episodes.capacity > 0), owners(episodes.resource_start)))
    is_lost = np.zeros(len(worth), np.bool_)
    is_lost[ranked[episodes.resource_start[:-1][episodes.resource_counts > 0]]] = True
    return replace(episodes.with_edges(~is_lost[rows]), capacity=np.where(is_lost, 0.0, episodes.capacity))
