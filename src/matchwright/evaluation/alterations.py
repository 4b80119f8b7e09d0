"""Altered copies of episodes. Each keeps the episodes' ids, and times that never fall and fit the clock."""

import math
from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.random import Generator

from matchwright.data.arrays import NONE, Axis, Episodes, Floats, Offsets, offsets, owners, spans
from matchwright.data.splits import scaled_forecast
from matchwright.data.wall_clock import DAY, wall_spans
from matchwright.problems import Problem, Trait

_REACH_SHARE, _LEAST_REACH = 0.04, 20
"""How far from its original a repeated arrival may come: about an hour of a day, and at least 20 arrivals."""


def scale_arrivals(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """Drop arrivals at random, or add those of other episodes at their own times of day.

    Two days laid over each other are a day of twice the demand. A copy of the day's own arrival is not:
    it wants the same resource at the same moment as its twin. So an episode repeats its own arrivals,
    at other times, only once there is no other to borrow from.
    From the same `random`, a larger factor keeps all of a smaller one's. Forecasts stay as they are.
    """
    starts, lengths = time_spans(episodes)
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
    changed = with_arrivals(episodes, rows[order], np.bincount(episode, minlength=len(episodes)))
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


def time_spans(episodes: Episodes) -> tuple[Offsets, Offsets]:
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


def with_arrivals(episodes: Episodes, arrivals: Offsets, counts: Offsets) -> Episodes:
    """Each episode gets its count of these arrivals, and keeps its forecast."""
    moved = episodes.rearrange(np.arange(len(episodes)), arrivals, offsets(counts), episodes.episode_ids)
    return replace(moved, forecast=episodes.forecast)


def with_roster_rows(episodes: Episodes, rows: Offsets, counts: Offsets) -> Episodes:
    """Each roster is its count of these rows."""
    return replace(episodes, resource_start=offsets(counts), **columns_at(episodes, "resource", rows))


def columns_at(episodes: Episodes, axis: Axis, rows: Offsets) -> dict[str, Any]:
    """These rows of every column along the axis, for `replace`."""
    extras = f"{axis}_extras"
    columns: dict[str, Any] = {name: column[rows] for name, column in episodes.columns(axis).items()}
    return columns | {extras: getattr(episodes, extras).take(rows)}


def evenly_spaced(starts: Offsets, share: float) -> tuple[Offsets, Offsets]:
    """That share of the rows of each run, and how many each keeps."""
    lengths = np.diff(starts)
    counts = np.ceil(lengths * share).astype(np.int64)
    run = owners(offsets(counts))
    return starts[run] + positions(offsets(counts)) * lengths[run] // counts[run], counts


def positions(starts: Offsets) -> Offsets:
    """Each row's place in its run."""
    return np.arange(starts[-1]) - starts[owners(starts)]


def unused_id(episodes: Episodes) -> str:
    """It is longer than every resource's id, so as a prefix it makes new ones too."""
    return "+" * (1 + max(map(len, episodes.resource_ids), default=0))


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


def double_resources(episodes: Episodes, random: Generator) -> Episodes:
    """Add a new resource like each old one. An arrival's edges to them are those of another arrival."""
    counts, ids = episodes.resource_counts, episodes.resource_ids
    rows, _ = spans(episodes.resource_start, np.repeat(np.arange(len(episodes)), 2))
    doubled = with_roster_rows(episodes, rows, 2 * counts)
    old_count = np.repeat(counts, 2 * counts)
    is_new = positions(doubled.resource_start) >= old_count
    doubled.resource[is_new] += len(ids)
    if doubled.group is not None:
        doubled.group[:] += old_count * (is_new & (doubled.group != NONE))

    episode = owners(episodes.arrival_start)
    donors = np.lexsort((random.random(len(episode)), episode))
    edges, starts = spans(episodes.edge_start, np.column_stack((np.arange(len(episode)), donors)).ravel())
    shifts = np.column_stack((np.zeros_like(episode), counts[episode])).ravel()
    columns, prefix = columns_at(episodes, "edge", edges), unused_id(episodes)
    columns["edge_resource"] += np.repeat(shifts, np.diff(starts))
    new_ids = tuple(prefix + name for name in ids)
    return replace(doubled, resource_ids=ids + new_ids, edge_start=starts[::2].copy(), **columns)


def scaled(episodes: Episodes, factor: float | Floats, *names: str) -> Episodes:
    """With a factor on those of the named columns that the episodes have."""
    present = [name for name in names if getattr(episodes, name) is not None]
    return replace(episodes, **{name: getattr(episodes, name) * factor for name in present})


def scale_values(episodes: Episodes, problem: Problem, factor: float) -> Episodes:
    """With a factor on all that can be earned, and on the uses that pay for it."""
    uses = ["use"] if problem.has(Trait.USE_IS_VALUE) else []
    return scaled(episodes, factor, "value", "trip_value", "interests", *uses)
