"""What a plain trip log does not say: how long it takes to drive empty, and where the vehicles start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, Floats, Indices, Offsets, offsets, owners

_WELL_SEEN = 3
"""Trips between two places, from which on one misrecorded trip cannot set their median."""


def with_estimates(episodes: Episodes, train: Episodes) -> Episodes:
    """The episodes, with what `episodes.estimated` lists worked out from the trips of `train` alone.

    Places pair by id, and those that only `train` knows are added. It may be called again with other days.
    """
    if not episodes.estimated:
        return episodes
    episodes = _with_places(episodes, train.place_ids)
    assert train.origin is not None and train.destination is not None
    ours = place_indices(train.place_ids, episodes.place_ids)
    origin, destination, count = ours[train.origin], ours[train.destination], len(episodes.place_ids)
    if "travel" in episodes.estimated:
        assert train.trip_duration is not None
        durations = _travel_times(origin, destination, train.trip_duration, count)
        episodes = replace(episodes, travel_duration=durations, travel_cost=np.zeros((count, count)))
    if "place" in episodes.estimated:
        episodes = replace(episodes, place=_starting_places(origin, episodes))
    return episodes


def describe_estimates(episodes: Episodes) -> list[str]:
    """A sentence for each thing that `with_estimates` works out, counted on these episodes' trips."""
    assert episodes.origin is not None and episodes.destination is not None
    sentences = []
    if "travel" in episodes.estimated:
        assert episodes.travel_duration is not None
        count = len(episodes.place_ids)
        is_seen = np.eye(count, dtype=np.bool_)
        is_seen[episodes.origin, episodes.destination] = True
        has_route = np.isfinite(episodes.travel_duration)
        sentences.append(
            f"Travel times are estimated from the training days' trips. Among these {count:,} places, "
            f"{is_seen.sum() - count:,} pairs take the median of their own trips, "
            f"{(has_route & ~is_seen).sum():,} the shortest path, and {(~has_route & ~is_seen).sum():,} "
            "have no route. Driving empty costs nothing, and takes no time within a place. "
            "A travel table replaces all of this."
        )
    if "place" in episodes.estimated:
        sentences.append(
            "Starting places are estimated: the vehicles are spread over the places as the training days' "
            "trips start. A resources table with a place for each vehicle replaces this."
        )
    return sentences


def place_indices(ids: Sequence[str], among: Sequence[str]) -> Indices:
    """Where each id stands in `among`, or their number for one that is not there."""
    index = {name: position for position, name in enumerate(among)}
    return np.array([index.get(name, len(among)) for name in ids], np.int32)


def _with_places(episodes: Episodes, place_ids: Sequence[str]) -> Episodes:
    """Places that are new to the episodes come last, and no road leads to them."""
    known = set(episodes.place_ids)
    new = tuple(name for name in place_ids if name not in known)
    episodes = replace(episodes, place_ids=episodes.place_ids + new)
    if not new or episodes.travel_duration is None:
        return episodes
    durations = np.pad(episodes.travel_duration, (0, len(new)), constant_values=np.inf)
    np.fill_diagonal(durations[len(known) :, len(known) :], 0.0)
    costs = None if episodes.travel_cost is None else np.pad(episodes.travel_cost, (0, len(new)))
    return replace(episodes, travel_duration=durations, travel_cost=costs)


def _travel_times(origin: Indices, destination: Indices, duration: Floats, count: int) -> Floats:
    """A pair takes the median of its trips. An unseen one takes a path, over well seen pairs if it can."""
    medians, trips = _medians(origin.astype(np.int64) * count + destination, duration, count * count)
    medians, trips = medians.reshape(count, count), trips.reshape(count, count)
    times = medians
    for fewest in (_WELL_SEEN, 1):
        times = np.where(np.isfinite(times), times, _shortest(np.where(trips >= fewest, medians, np.inf)))
    np.fill_diagonal(times, 0.0)
    return times


def _medians(group: Offsets, amounts: Floats, groups: int) -> tuple[Floats, Offsets]:
    """Each group's median, which is infinite if it is empty, and its size."""
    sizes = np.bincount(group, minlength=groups)
    ordered, is_seen = amounts[np.lexsort((amounts, group))], sizes > 0
    first, size = offsets(sizes)[:-1][is_seen], sizes[is_seen]
    medians = np.full(groups, np.inf)
    medians[is_seen] = (ordered[first + (size - 1) // 2] + ordered[first + size // 2]) / 2
    return medians, sizes


def _shortest(times: Floats) -> Floats:
    """A road that was seen in one direction only takes as long in the other."""
    from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

    return shortest_path(csgraph_from_dense(np.where(np.isfinite(times), times, times.T), null_value=np.inf))


def _starting_places(origin: Indices, episodes: Episodes) -> Indices:
    """Each fleet stands at even steps along the trips' origins, sorted by place."""
    ordered = np.sort(origin) if len(origin) else np.zeros(1, np.int32)
    episode = owners(episodes.resource_start)
    position = np.arange(len(episode)) - episodes.resource_start[episode]
    return ordered[((position + 0.5) / episodes.resource_counts[episode] * len(ordered)).astype(np.int64)]
