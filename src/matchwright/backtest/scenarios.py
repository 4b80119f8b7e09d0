"""The ways in which stress tests alter episodes."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
from numpy.random import Generator

from matchwright.episodes.arrays import NONE, Episodes, Flags, Floats, Offsets, offsets, owners, spans
from matchwright.episodes.measures import edge_worths
from matchwright.problems import Problem


@dataclass(frozen=True)
class Scenario:
    name: str
    description: str
    alter: Callable[[Episodes, Problem, Generator], Episodes]


def _reordered(episodes: Episodes, arrivals: Offsets, counts: Offsets) -> Episodes:
    """The same rosters with other arrivals, and the forecast as it was."""
    moved = episodes.rearrange(np.arange(len(episodes)), arrivals, offsets(counts), episodes.episode_ids)
    return replace(moved, forecast=episodes.forecast)


def scale_arrivals(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """Drop arrivals at random, or repeat some at random moments. The forecast is left as it was."""
    counts = np.ceil(episodes.arrival_counts * factor).astype(np.int64)
    parts = []
    for start, old, new in zip(episodes.arrival_start, episodes.arrival_counts, counts, strict=False):
        if new <= old:
            steps = np.sort(random.permutation(old)[:new])
        else:
            moments, repeats = random.integers(old + 1, size=new - old), random.integers(old, size=new - old)
            steps = np.insert(np.arange(old), moments, repeats)
        parts.append(start + steps)
    return _reordered(episodes, np.concatenate(parts), counts)


def _resized(episodes: Episodes, factor: float, random: Generator) -> Episodes:
    """More or fewer arrivals, of which the policy is told."""
    forecast = np.ceil(episodes.forecast * factor).astype(np.int64)
    return replace(scale_arrivals(episodes, factor, random), forecast=forecast)


def _positions(episodes: Episodes) -> Offsets:
    return np.arange(len(episodes.resource)) - episodes.resource_start[owners(episodes.resource_start)]


def _keep_edges(episodes: Episodes, kept: Flags) -> Episodes:
    return replace(
        episodes,
        edge_start=offsets(kept)[episodes.edge_start],
        edge_resource=episodes.edge_resource[kept],
        value=episodes.value[kept],
        use=episodes.use[kept],
        edge_extras=episodes.edge_extras.take(np.flatnonzero(kept)),
    )


def _with_roster_rows(episodes: Episodes, rows: Offsets, counts: Offsets) -> Episodes:
    return replace(
        episodes,
        resource_start=offsets(counts),
        resource=episodes.resource[rows],
        capacity=episodes.capacity[rows],
        group=None if episodes.group is None else episodes.group[rows],
        topics=None if episodes.topics is None else episodes.topics[rows],
        resource_extras=episodes.resource_extras.take(rows),
    )


def halve_resources(episodes: Episodes) -> Episodes:
    """Keep the first half of each roster, so that positions and groups stay valid."""
    counts = (episodes.resource_counts + 1) // 2
    kept = _positions(episodes) < np.repeat(counts, episodes.resource_counts)
    return _with_roster_rows(_keep_edges(episodes, kept[episodes.edge_rows()]), np.flatnonzero(kept), counts)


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
    # A prefix longer than every id cannot collide with one.
    prefix = "+" * (1 + max(map(len, episodes.resource_ids), default=0))
    return replace(
        doubled,
        resource_ids=episodes.resource_ids + tuple(prefix + name for name in episodes.resource_ids),
        resource=(doubled.resource + is_new * len(episodes.resource_ids)).astype(np.int32),
        group=group,
        edge_start=starts[::2].copy(),
        edge_resource=(episodes.edge_resource[edges] + np.repeat(shifts, np.diff(starts))).astype(np.int32),
        value=episodes.value[edges],
        use=episodes.use[edges],
        edge_extras=episodes.edge_extras.take(edges),
    )


def scale_values(episodes: Episodes, problem: Problem, factor: float | Floats) -> Episodes:
    """`factor` is one number or one for each edge; in coverage, one for each topic."""
    if episodes.interests is not None and problem.kind == "coverage":
        return replace(episodes, interests=episodes.interests * factor)
    # A bid is both what is earned and what is spent.
    use = episodes.use * factor if problem.kind == "adwords" else episodes.use
    return replace(episodes, value=episodes.value * factor, use=use)


def shift_values_unevenly(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    if problem.kind == "coverage":
        return scale_values(episodes, problem, 2 ** random.uniform(-1, 1, len(episodes.topic_ids)))
    by_id = 2 ** random.uniform(-1, 1, len(episodes.resource_ids))
    return scale_values(episodes, problem, by_id[episodes.resource[episodes.edge_rows()]])


def _sorted_by(episodes: Episodes, key: np.ndarray) -> Episodes:
    return _reordered(episodes, np.lexsort((key, owners(episodes.arrival_start))), episodes.arrival_counts)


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
    return replace(_keep_edges(episodes, ~is_lost[rows]), capacity=np.where(is_lost, 0.0, episodes.capacity))


SCENARIOS = (
    Scenario("Unchanged", "The sample as it is, for reference.", lambda episodes, problem, random: episodes),
    Scenario(
        "Half the size",
        "Half the resources and half the arrivals.",
        lambda episodes, problem, random: _resized(halve_resources(episodes), 0.5, random),
    ),
    Scenario(
        "Twice the size",
        "Twice the arrivals, and as many new resources as old.",
        lambda episodes, problem, random: double_resources(_resized(episodes, 2, random), random),
    ),
    Scenario(
        "Half the resources",
        "The same arrivals compete for less.",
        lambda episodes, problem, random: halve_resources(episodes),
    ),
    Scenario(
        "Twice the resources",
        "The same arrivals, and as many new resources as old.",
        lambda episodes, problem, random: double_resources(episodes, random),
    ),
    Scenario(
        "More than forecast",
        "50% more arrivals than the policy was told.",
        lambda episodes, problem, random: scale_arrivals(episodes, 1.5, random),
    ),
    Scenario(
        "Fewer than forecast",
        "Half the arrivals that the policy was told.",
        lambda episodes, problem, random: scale_arrivals(episodes, 0.5, random),
    ),
    Scenario(
        "Values up 50%",
        "Every value is 50% higher.",
        lambda episodes, problem, random: scale_values(episodes, problem, 1.5),
    ),
    Scenario(
        "Values down 30%",
        "Every value is 30% lower.",
        lambda episodes, problem, random: scale_values(episodes, problem, 0.7),
    ),
    Scenario(
        "Values uneven",
        "Each resource's or topic's values move by up to a factor of 2.",
        shift_values_unevenly,
    ),
    Scenario(
        "Cheapest first",
        "Hostile order: the most valuable arrivals come last.",
        lambda episodes, problem, random: cheapest_first(episodes, problem),
    ),
    Scenario(
        "Flexible first",
        "Hostile order: arrivals with the fewest options come last.",
        lambda episodes, problem, random: flexible_first(episodes),
    ),
    Scenario(
        "A resource lost",
        "The one most in demand is closed from the start.",
        lambda episodes, problem, random: lose_resource(episodes, problem),
    ),
)
