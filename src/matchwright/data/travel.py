"""What a plain trip log does not say: how long it takes to drive empty, and where the vehicles start."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, Offsets, offsets, owners

_WELL_SEEN = 3
"""Trips between two places, from which on one misrecorded trip cannot set their median."""

_CANCELLED = 0.1
"""A trip to another place in less than this share of the median time was not driven."""

_SCATTERED, _FEWEST_TO_JUDGE = 1.5, 20
"""A place is nowhere if trips of one pair differ this much more there than is usual, over this many."""

_FEWEST_TO_CALIBRATE = 20


def with_estimates(episodes: Episodes, train: Episodes) -> Episodes:
    """The episodes, with what `episodes.estimated` lists worked out from the trips of `train` alone.

    Places pair by id, and those that only `train` knows are added. It may be called again with other days.

    Args:
        episodes: Those to play.
        train: The days that a policy may know.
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
    """A sentence for each thing that `with_estimates` works out, counted on these episodes' trips.

    Args:
        episodes: A whole log, after `with_estimates`.
    """
    assert episodes.origin is not None and episodes.destination is not None
    sentences = []
    if "travel" in episodes.estimated:
        assert episodes.travel_duration is not None
        count = len(episodes.place_ids)
        assert episodes.trip_duration is not None
        pair, seconds = _driven(episodes.origin, episodes.destination, episodes.trip_duration, count)
        seen = len(np.unique(pair))
        routes = np.isfinite(episodes.travel_duration).sum() - count
        sentences.append(
            f"Travel times are estimated from the training days' trips. Among these {count:,} places, "
            f"{seen:,} pairs take the median of their own trips, "
            f"{routes - seen:,} a path, and {count * (count - 1) - routes:,} "
            "have no route. Driving empty costs nothing, and takes no time within a place. "
            "A travel table replaces all of this."
        )
        if cancelled := np.sum(episodes.origin != episodes.destination) - len(pair):
            sentences.append(f"Trips too short to have been driven, which set no time: {cancelled:,}.")
        if len(nowhere := np.flatnonzero(_nowhere(pair, seconds, count))):
            names = ", ".join(repr(episodes.place_ids[place]) for place in nowhere[:10])
            sentences.append(f"Paths avoid places that seem to stand for many, as 'unknown' does: {names}.")
        sentences += _error_on_later_days(episodes)
    if "place" in episodes.estimated:
        sentences.append(
            "Starting places are estimated: the vehicles are spread over the places as the training days' "
            "trips start. A resources table with a place for each vehicle replaces this."
        )
    return sentences


def place_indices(ids: Sequence[str], among: Sequence[str]) -> Indices:
    """Where each id stands in `among`, or their number for one that is not there.

    Args:
        ids: The places to look up.
        among: The places to look in.
    """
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
    pair, seconds = _driven(origin, destination, duration, count)
    medians, trips = _medians(pair, seconds, count * count)
    medians, trips = medians.reshape(count, count), trips.reshape(count, count)
    is_real = ~_nowhere(pair, seconds, count)
    between_real = np.where(is_real[:, None] & is_real, medians, np.inf)
    paths = _shortest(np.where(trips >= _WELL_SEEN, between_real, np.inf))
    # A trip is quicker than a chain of short ones. Rarely seen pairs are on no path, and show by how much.
    is_check = (trips < _WELL_SEEN) & np.isfinite(between_real) & np.isfinite(paths) & (paths > 0)
    if is_check.sum() >= _FEWEST_TO_CALIBRATE:
        paths *= np.median(medians[is_check] / paths[is_check])
    times = np.where(np.isfinite(medians), medians, paths)
    for roads in (between_real, medians) if not is_real.all() else (medians,):
        if np.isinf(times).any():
            times = np.where(np.isfinite(times), times, _shortest(roads))
    np.fill_diagonal(times, 0.0)
    return times


def _driven(origin: Indices, destination: Indices, duration: Floats, count: int) -> tuple[Offsets, Floats]:
    """The pair and the time of each trip to another place that was not cancelled."""
    is_driven = origin != destination
    if is_driven.any():
        is_driven &= duration >= _CANCELLED * np.median(duration[is_driven])
    return origin[is_driven].astype(np.int64) * count + destination[is_driven], duration[is_driven]


def _nowhere(pair: Offsets, seconds: Floats, count: int) -> Flags:
    """[P] places such as "unknown". They stand for many, so the trips of one pair take very unlike times."""
    order = np.argsort(pair, stable=True)
    is_repeat = np.diff(pair[order]) == 0
    if not is_repeat.any():
        return np.zeros(count, bool)
    gaps = np.abs(np.diff(np.log1p(seconds[order])))[is_repeat]
    ends = np.concatenate(np.divmod(pair[order][1:][is_repeat], count))
    scatter, repeats = _medians(ends, np.tile(gaps, 2), count)
    return (repeats >= _FEWEST_TO_JUDGE) & (scatter > _SCATTERED * max(np.median(gaps), 0.1))


def _error_on_later_days(episodes: Episodes) -> list[str]:
    """How times that are estimated without the last quarter of the episodes hold for that quarter's trips."""
    held_out = max(1, len(episodes) // 4)
    if len(episodes) == held_out:
        return []
    earlier = episodes.take(np.arange(len(episodes) - held_out))
    later = with_estimates(episodes.take(np.arange(len(earlier), len(episodes))), earlier)
    assert later.travel_duration is not None and later.trip_duration is not None
    is_seen = np.zeros_like(later.travel_duration, bool)
    is_seen[earlier.origin, earlier.destination] = True
    estimate, real = later.travel_duration[later.origin, later.destination], later.trip_duration
    is_scored = (later.origin != later.destination) & np.isfinite(estimate) & (real > 0)
    was_seen = is_seen[later.origin, later.destination]
    sentences = []
    for pairs, trips in (("were seen", is_scored & was_seen), ("were never seen", is_scored & ~was_seen)):
        if trips.any():
            ratio = estimate[trips] / real[trips]
            sentences.append(
                f"For trips between pairs that {pairs} ({len(ratio):,}), the median estimate is "
                f"{np.median(ratio):.1f} times the real time, the median error is "
                f"{np.median(np.abs(ratio - 1)):.0%}, and {np.mean(ratio < 1 / 3):.1%} get under a third."
            )
    test = f"As a test, the last {held_out:,} of {len(episodes):,} episodes were left out of the estimate."
    return [" ".join([test, *sentences])] if sentences else []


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
