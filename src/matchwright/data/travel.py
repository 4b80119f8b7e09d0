"""How vehicles travel, and what a plain trip log does not say of it, nor of where they start."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats, Indices, Offsets, offsets, owners
from matchwright.data.coordinates import DETOUR, HOURS, OFF_THE_MAP, Cells, fit_speed, kilometres
from matchwright.data.wall_clock import utc_offset
from matchwright.errors import InputError

_QUARTER_HOUR = 900 * SECOND
"""Every zone's hours begin on one of these."""

_WELL_SEEN = 3
"""Trips between two places, from which on one misrecorded trip cannot set their median."""

_CANCELLED = 0.1
"""A trip to another place in less than this share of the median time was not driven."""

_SCATTERED, _FEWEST_TO_JUDGE = 1.5, 20
"""A place is nowhere if trips of one pair differ this much more there than is usual, over this many."""

_FEWEST_TO_CALIBRATE = 20


@dataclass(frozen=True, eq=False)
class Travel:
    """Driving empty among P places, which are a log's zones or the cells of its coordinates.

    A drive takes its `duration` times the slowness at the moment when it is decided on.

    Attributes:
        place_ids: With coordinates, H3 cells and then OFF_THE_MAP.
        duration: [P, P] seconds from the row's place to the column's; inf where there is no route.
        cost: [P, P] of those drives, at any hour.
        slowness: [HOURS] the factor on durations in each hour of the day, or None for 1.
        time_zone: Of those hours.
        speed: With coordinates, the usual one in km/h. None among zones.
    """

    place_ids: tuple[str, ...]
    duration: Floats
    cost: Floats
    slowness: Floats | None = None
    time_zone: str = "UTC"
    speed: float | None = None

    @classmethod
    def of(cls, episodes: Episodes) -> "Travel":
        """That of dispatch episodes, with a travel table or after `with_estimates`."""
        duration, cost, scale = episodes.travel_duration, episodes.travel_cost, episodes.map_scale
        assert duration is not None
        cost = np.zeros(duration.shape) if cost is None else cost
        speed = scale.speed if scale else None
        return cls(episodes.place_ids, duration, cost, episodes.travel_slowness, episodes.time_zone, speed)

    @cached_property
    def cells(self) -> Cells | None:
        """The places as cells, or None if they are zones."""
        return None if self.speed is None else Cells(self.place_ids[:-1])

    @property
    def fastest(self) -> float:
        """The least slowness of the day."""
        return 1.0 if self.slowness is None else float(self.slowness.min())

    def slowness_at(self, times: ArrayLike) -> Floats:
        """The factor on the drives that are decided at these times."""
        if self.slowness is None:
            return np.ones(np.shape(times))
        return self.slowness[_hours(np.asarray(times), self.time_zone)]

    def trips(self, points: Floats, logged: Floats, times: Offsets) -> tuple[Indices, Indices, Floats]:
        """The origins, destinations and durations of trips between points.

        A trip that ends off the map lasts until its vehicle is back in the nearest cell.

        Args:
            points: [N, 2, 2] origins and destinations.
            logged: [N] seconds, or NaN for the time that the speed gives.
            times: [N] of the requests.
        """
        cells, slowness = self.cells, self.slowness_at(times)
        assert cells is not None and self.speed is not None
        (origin, outside), (destination, beyond) = cells.locate(points[:, 0]), cells.locate(points[:, 1])
        origin[outside > 0] = len(cells.ids)
        driven = np.rint(cells.seconds(kilometres(points[:, 0], points[:, 1]), self.speed) * slowness)
        back = np.where(beyond > 0, np.rint(cells.seconds(beyond, self.speed) * slowness), 0.0)
        return origin, destination, np.where(np.isnan(logged), driven, logged) + back

    def among(self, place_ids: tuple[str, ...]) -> "Travel":
        """The same zones in another order. No road leads to one that is new."""
        if place_ids == self.place_ids:
            return self
        rows = place_indices(place_ids, self.place_ids)
        pairs, new = np.ix_(rows, rows), np.flatnonzero(rows == len(self.place_ids))
        duration = np.pad(self.duration, (0, 1), constant_values=np.inf)[pairs]
        duration[new, new] = 0.0
        return Travel(place_ids, duration, np.pad(self.cost, (0, 1))[pairs])


def with_estimates(episodes: Episodes, train: Episodes) -> Episodes:
    """The episodes, with what `episodes.estimated` lists worked out from the trips of `train` alone.

    Places pair by id, and those that only `train` knows are added. It may be called again with other days.
    """
    if not episodes.estimated:
        return episodes
    assert train.origin is not None and train.destination is not None and train.trip_duration is not None
    if train.trip_points is not None:
        travel = _fit_cells(train)
        assert travel.cells is not None
        return with_given_travel(episodes, travel, np.sort(travel.cells.locate(train.trip_points[:, 0])[0]))
    place_ids = tuple(dict.fromkeys(episodes.place_ids + train.place_ids))
    ours, count = place_indices(train.place_ids, place_ids), len(place_ids)
    origin, destination = ours[train.origin], ours[train.destination]
    if "travel" in episodes.estimated:
        duration = _travel_times(origin, destination, _standing(train, train.trip_duration), count)
        travel = Travel(place_ids, duration, np.zeros((count, count)))
    else:
        travel = Travel.of(episodes).among(place_ids)
    return with_given_travel(episodes, travel, np.sort(origin) if len(origin) else np.zeros(1, np.int32))


def with_given_travel(episodes: Episodes, travel: Travel, starts: Indices) -> Episodes:
    """The episodes, with what `episodes.estimated` lists taken from elsewhere, such as a stored policy.

    Each fleet stands at even steps along `starts`, which are places of `travel`.
    """
    if (episodes.trip_points is None) != (travel.cells is None):
        ours, theirs = ("zones", "coordinates") if travel.cells else ("coordinates", "zones")
        raise InputError(
            f"These trips are between {ours}, but the training days' are between {theirs}. "
            f"Read both logs with the same columns."
        )
    if travel.cells:
        episodes = _in_cells(episodes, travel)
    else:
        place_ids = tuple(dict.fromkeys(episodes.place_ids + travel.place_ids))
        starts = place_indices(travel.place_ids, place_ids)[starts]
        travel = (travel if "travel" in episodes.estimated else Travel.of(episodes)).among(place_ids)
    episodes = replace(
        episodes, place_ids=travel.place_ids, travel_duration=travel.duration, travel_cost=travel.cost
    )
    if "place" not in episodes.estimated:
        return episodes
    episode = owners(episodes.resource_start)
    position = np.arange(len(episode)) - episodes.resource_start[episode]
    share = (position + 0.5) / episodes.resource_counts[episode]
    return replace(episodes, place=starts[(share * len(starts)).astype(np.int64)])


def _fit_cells(train: Episodes) -> Travel:
    scale, points = train.map_scale, train.trip_points
    assert scale and points is not None and train.time is not None and train.logged_duration is not None
    speed, slowness = scale.speed, None
    if not scale.is_stated:
        seconds = _standing(train, train.logged_duration)
        fitted = fit_speed(points, seconds, _hours(train.time, train.time_zone))
        if fitted is None:
            raise InputError(
                "No trip of the training days is over 400 m long and took a plausible time, so they show no "
                "speed. Check the unit of the durations, or give --speed KM_PER_HOUR."
            )
        speed, slowness = fitted
    assert speed is not None
    everywhere = np.vstack([points.reshape(-1, 2), *([] if train.point is None else [train.point])])
    cells = Cells.covering(everywhere, speed * scale.wait / 3600 / DETOUR)
    duration = cells.durations(speed)
    return Travel(
        (*cells.ids, OFF_THE_MAP), duration, np.zeros(duration.shape), slowness, train.time_zone, speed
    )


def _in_cells(episodes: Episodes, travel: Travel) -> Episodes:
    cells, points = travel.cells, episodes.trip_points
    assert cells and points is not None and episodes.logged_duration is not None and episodes.time is not None
    assert episodes.map_scale
    origin, destination, duration = travel.trips(points, episodes.logged_duration, episodes.time)
    if len(origin) and np.all(origin == len(cells.ids)):
        (lat, lon), (their_lat, their_lon) = points[0, 0], cells.region.middle
        raise InputError(
            f"These trips start at points such as {lat:g}, {lon:g}, all off the map of the training days, "
            f"which lies around {their_lat:.2f}, {their_lon:.2f}. Fit on trips of the same city."
        )
    slowness = travel.slowness
    if slowness is not None and episodes.time_zone != travel.time_zone:
        raise InputError(
            f"The speeds by hour were fitted in {travel.time_zone}, and these trips are read in "
            f"{episodes.time_zone}. Give --time-zone {travel.time_zone}."
        )
    return replace(
        episodes,
        origin=origin,
        destination=destination,
        trip_duration=duration,
        place=None if episodes.point is None else cells.locate(episodes.point)[0],
        map_scale=replace(episodes.map_scale, speed=travel.speed),
        travel_slowness=slowness,
    )


def _hours(times: Offsets, time_zone: str) -> Indices:
    """The hour of the day that the zone's clocks show."""
    quarters, which = np.unique(times // _QUARTER_HOUR * _QUARTER_HOUR, return_inverse=True)
    local = [time + utc_offset(time, ZoneInfo(time_zone)) for time in quarters.tolist()]
    return (np.array(local, np.int64) // (3600 * SECOND) % HOURS).astype(np.int32)[which]


def describe_estimates(episodes: Episodes) -> list[str]:
    """A sentence for each thing that `with_estimates` works out, counted on its result for a whole log."""
    assert episodes.origin is not None and episodes.destination is not None
    sentences = []
    if episodes.map_scale:
        sentences += _describe_cells(Travel.of(episodes), episodes.map_scale.is_stated)
    elif "travel" in episodes.estimated:
        assert episodes.travel_duration is not None and episodes.trip_duration is not None
        count, standing = len(episodes.place_ids), _standing(episodes, episodes.trip_duration)
        pair, seconds = _driven(episodes.origin, episodes.destination, standing, count)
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
            sentences.append(
                f"Trips cancelled or too short to have been driven, which set no time: {cancelled:,}."
            )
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

    Cells of two maps with other sizes, as when a log has grown, pair with the nearest.
    """
    if min(len(ids), len(among)) > 1 and ids[-1] == among[-1] == OFF_THE_MAP:
        ours, theirs = Cells(ids[:-1]), Cells(among[:-1])
        if ours.resolution != theirs.resolution:
            cell, beyond = theirs.locate(ours.centres)
            return np.append(np.where(beyond > 0, len(among), cell), len(among) - 1).astype(np.int32)
    index = {name: position for position, name in enumerate(among)}
    return np.array([index.get(name, len(among)) for name in ids], np.int32)


def _describe_cells(travel: Travel, is_stated: bool) -> list[str]:
    cells = travel.cells
    assert cells is not None
    lat, lon = cells.region.middle
    speed = f"Vehicles drive at {travel.speed:g} km/h, on roads {DETOUR} times as long as the straight line."
    if not is_stated:
        assert travel.slowness is not None and travel.speed is not None
        slowest, fastest = travel.speed / travel.slowness.max(), travel.speed / travel.fastest
        speed += f" That is fitted on the trips, and runs from {slowest:.0f} to {fastest:.0f} by the hour."
    return [
        f"The points lie around latitude {lat:.2f}, longitude {lon:.2f}. The places are {len(cells.ids):,} "
        f"H3 cells of resolution {cells.resolution}, {1000 * cells.spacing:,.0f} m apart. A drive within one "
        f"takes {travel.duration[0, 0]:.0f} seconds.",
        speed,
    ]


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


def _standing(episodes: Episodes, seconds: Floats) -> Floats:
    """NaN for a trip that was cancelled, which teaches no travel time."""
    cancelled = episodes.cancelled_after
    return seconds if cancelled is None else np.where(np.isfinite(cancelled), np.nan, seconds)


def _driven(origin: Indices, destination: Indices, duration: Floats, count: int) -> tuple[Offsets, Floats]:
    """The pair and the time of each trip to another place that was not cancelled."""
    is_driven = (origin != destination) & ~np.isnan(duration)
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
    estimate = later.travel_duration[later.origin, later.destination]
    real = _standing(later, later.trip_duration)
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
