"""Altered copies of episodes. Each keeps the episodes' ids, and times that never fall and fit the clock."""

import math
from collections import defaultdict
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
from matchwright.data.splits import scaled_capacity, scaled_forecast
from matchwright.data.wall_clock import DAY, wall_spans
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait

SPIKE = 500
"""Times the usual value."""

_REACH_SHARE, _LEAST_REACH = 0.04, 20
"""How far from its original a repeated arrival may come: about an hour of a day, and at least 20 arrivals."""


def scale_arrivals(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """Drop arrivals at random, or add those of other episodes at their own times of day.

    Two days laid over each other are a day of twice the demand. A copy of the day's own arrival is not:
    it wants the same resource at the same moment as its twin. So an episode repeats its own arrivals,
    at other times, only once there is no other to borrow from.

    Args:
        episodes: Their rosters and forecasts are left as they are.
        factor: On the number of arrivals. From the same `random`, a larger one keeps all of a smaller one's.
        random: Decides which arrivals come.
    """
    starts, lengths = _time_spans(episodes)
    phases = _phases(episodes, starts, lengths)
    cycles = lending_cycles(episodes) if factor > 1 else [np.arange(len(episodes))]
    layers = []
    for turn in range(math.ceil(factor)):
        lender, is_repeat = np.zeros(len(episodes), np.int64), np.zeros(len(episodes), bool)
        for cycle in cycles:
            lender[cycle], is_repeat[cycle] = np.roll(cycle, turn), turn >= len(cycle)
        rows, firsts = spans(episodes.arrival_start, lender)
        episode, counts = owners(firsts), np.diff(firsts)
        rank = np.lexsort((random.random(len(rows)), episode)) - firsts[episode]
        is_kept = rank < np.floor(counts * (factor - turn) + random.random(len(counts)))[episode]
        reach = is_repeat * np.clip(_LEAST_REACH / np.maximum(counts, 1), _REACH_SHARE, 1)
        phase = phases[rows] + reach[episode] * random.uniform(-1, 1, len(rows))
        phase = 1 - np.abs(1 - np.abs(phase))  # reflected at both ends
        layers.append((rows[is_kept], episode[is_kept], phase[is_kept]))

    rows, episode, phase = map(np.concatenate, zip(*layers, strict=True))
    order = np.lexsort((phase, episode))
    time = starts[episode] + np.minimum(phase * lengths[episode], lengths[episode] - 1).astype(np.int64)
    changed = _with_arrivals(episodes, rows[order], np.bincount(episode, minlength=len(episodes)))
    return replace(changed, time=None if episodes.time is None else time[order])


def lending_cycles(episodes: Episodes) -> list[Offsets]:
    """Groups of episodes that can take each other's arrivals, since they share their roster and hours.

    Each group is a ring in which neighbours are about as busy, so that a quiet day stays a quiet one.
    """
    if _rosters_only_seem_alike(episodes):
        return list(np.arange(len(episodes))[:, None])
    hours = np.zeros((len(episodes), 2), np.int64)
    if episodes.has_clock:
        starts, ends = wall_spans(episodes)
        hours = np.column_stack((starts % DAY, ends - starts))
    # Edges name resources by position. Requests with no edges suit any roster.
    named = [episodes.resource, episodes.topics] if len(episodes.value) else []
    groups = defaultdict(list)
    for index in np.argsort(episodes.arrival_counts, kind="stable"):
        roster = slice(*episodes.resource_start[index : index + 2])
        key = (hours[index].tobytes(), *(column[roster].tobytes() for column in named if column is not None))
        groups[key].append(index)
    return [np.array(group[::2] + group[1::2][::-1]) for group in groups.values()]


def _rosters_only_seem_alike(episodes: Episodes) -> bool:
    """Whether the same ids stand for other resources in each episode, as a generator's may.

    Then what a resource is offered varies far more between episodes than within them: Fisher's F is large.
    """
    count, total = len(episodes), episodes.arrival_start[-1]
    if episodes.time is not None or count < 2 or not len(episodes.value) or not episodes.has_fixed_roster:
        return False
    worth = episodes.value if episodes.value.any() else np.ones(len(episodes.value))
    sums = np.bincount(episodes.edge_rows(), worth, len(episodes.resource)).reshape(count, -1)
    means, arrivals = sums.sum(axis=0) / total, episodes.arrival_counts[:, None]
    between = np.sum((sums - arrivals * means) ** 2 / np.maximum(arrivals, 1)) / (count - 1)
    variance = np.sum(worth**2) / total - np.sum(means**2)
    return bool(between > (1.5 + 4 * math.sqrt(2 / (count - 1))) * variance)


def _time_spans(episodes: Episodes) -> tuple[Offsets, Offsets]:
    """[E] when each episode starts and how long it lasts: by its clock, or else by its arrivals."""
    if episodes.start is not None and episodes.end is not None:
        return episodes.start, episodes.end - episodes.start
    if episodes.time is None or not len(episodes.time):
        return np.zeros(len(episodes), np.int64), np.ones(len(episodes), np.int64)
    first = episodes.time.take(episodes.arrival_start[:-1], mode="clip")
    last = episodes.time.take(episodes.arrival_start[1:] - 1, mode="clip")
    return first, np.maximum(last - first, 0) + 1


def _phases(episodes: Episodes, starts: Offsets, lengths: Offsets) -> Floats:
    """[A] how far through its episode each arrival comes, from 0 to 1."""
    episode = owners(episodes.arrival_start)
    if episodes.time is None:
        return (episodes.steps() + 0.5) / episodes.arrival_counts[episode]
    return (episodes.time - starts[episode] + 0.5) / lengths[episode]


def _with_arrivals(episodes: Episodes, arrivals: Offsets, counts: Offsets) -> Episodes:
    moved = episodes.rearrange(np.arange(len(episodes)), arrivals, offsets(counts), episodes.episode_ids)
    return replace(moved, forecast=episodes.forecast)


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
        smaller = replace(smaller.with_minimums_times(share), capacity=capacity)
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
    """A factor from 0.5 to 2 on the values of each topic, origin or resource."""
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
    if new.minimum is not None:
        new.minimum[is_closed] = 0.0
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
    """Every job and every drive takes `factor` times as long, and policies know it."""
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
    return replace(_with_arrivals(episodes, order, episodes.arrival_counts), time=episodes.time)


def cheapest_first(episodes: Episodes, problem: Problem) -> Episodes:
    """Arrivals by rising best value."""
    best = np.zeros(episodes.arrival_start[-1])
    np.maximum.at(best, owners(episodes.edge_start), edge_worths(episodes, problem))
    return _sorted_by(episodes, best)


def flexible_first(episodes: Episodes) -> Episodes:
    """Arrivals by falling number of edges."""
    return _sorted_by(episodes, -np.diff(episodes.edge_start))


def lose_resource(episodes: Episodes, problem: Problem) -> Episodes:
    """Close the resource whose edges are worth most. It stays on the roster, with no capacity."""
    rows = episodes.edge_rows()
    worth = np.bincount(rows, np.maximum(edge_worths(episodes, problem), 0), len(episodes.resource))
    ranked = np.lexsort((-worth * (episodes.capacity > 0), owners(episodes.resource_start)))
    is_lost = np.zeros(len(worth), np.bool_)
    is_lost[ranked[episodes.resource_start[:-1][episodes.resource_counts > 0]]] = True
    return replace(episodes.with_edges(~is_lost[rows]), capacity=np.where(is_lost, 0.0, episodes.capacity))
