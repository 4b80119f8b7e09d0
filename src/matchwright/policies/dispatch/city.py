"""What a dispatch policy remembers of its training data: places, travel matrix, fleet, scales and demand."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Indices, Offsets
from matchwright.data.travel import Travel
from matchwright.data.wall_clock import DAY, WEEK, wall_spans, wall_times
from matchwright.policies.dispatch.value_function import SLOPES
from matchwright.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class City:
    """Lets a live episode start with no tables. The fleet is that of the last training episode."""

    travel: Travel
    vehicle_ids: tuple[str, ...]
    starting_place: Indices  # [vehicles] into place_ids
    overruns: Floats | None = None  # with moves, as `_overruns` gives them

    def likely_duration(self, estimate: float) -> tuple[float, float]:
        """A trip's likely seconds if `travel` gives this `estimate`, and the scale of their error."""
        if self.overruns is None:
            return estimate, 0.0
        estimates, *columns = self.overruns
        overrun, doubt = (float(np.interp(estimate, estimates, column)) for column in columns)
        return max(estimate + overrun, 0.0), doubt

    @property
    def place_ids(self) -> tuple[str, ...]:
        return self.travel.place_ids

    @property
    def travel_duration(self) -> Floats:
        return self.travel.duration

    @property
    def travel_cost(self) -> Floats:
        return self.travel.cost


def without_stints(roster: list[str]) -> list[str]:
    """The `roster` less the later rows that an export gives a vehicle that was moved, such as `cab/2`."""
    listed, parts = set(roster), (name.rpartition("/") for name in roster)
    return [
        name
        for name, (stem, _, turn) in zip(roster, parts, strict=True)
        if not (stem in listed and turn.isdigit())
    ]


def with_city(policy: Policy, train: Episodes) -> Policy:
    """The `policy`, remembering the places, the travel matrix and the fleet of `train`."""
    policy.problem.check(train)
    assert train.place is not None
    travel, roster = Travel.of(train), train.roster(len(train) - 1)
    vehicles = without_stints(roster)
    arrays: dict[str, Any] = {
        "travel_duration": travel.duration,
        "travel_cost": travel.cost,
        "starting_place": train.place[train.resource_start[-2] :][np.isin(roster, vehicles)],
    }
    if travel.speed is not None:
        policy = policy.with_settings(speed=travel.speed, speed_zone=travel.time_zone)
    if travel.slowness is not None:
        arrays["travel_slowness"] = travel.slowness
    if policy.problem.moves and (overruns := _overruns(train, travel)).any():
        arrays["overruns"] = overruns
    policy = policy.with_settings(places=list(train.place_ids), vehicles=vehicles)
    return replace(policy, fitted={**policy.fitted, **arrays})


_FEWEST_TIMED = 20  # trips of about one length


def _overruns(train: Episodes, travel: Travel) -> Floats:
    """[3, lengths] an estimate of `travel`, by how much such trips took longer, and how that scatters.

    The last is the scale of a logistic distribution with the trips' median and their last decile.
    """
    assert train.trip_duration is not None and train.time is not None
    estimate = travel.duration[train.origin, train.destination]
    if train.trip_points is not None:
        estimate = travel.trips(train.trip_points, np.full(len(estimate), np.nan), train.time)[2]
    is_timed = np.isfinite(estimate)
    if train.cancelled_after is not None:
        is_timed &= ~np.isfinite(train.cancelled_after)
    estimate, overrun = estimate[is_timed], (train.trip_duration - estimate)[is_timed]
    length, rows = np.log2(1 + estimate / 60).astype(int), []
    for alike in np.flatnonzero(np.bincount(length) >= _FEWEST_TIMED) if overrun.any() else ():
        median, decile = np.quantile(overrun[length == alike], [0.5, 0.9])
        rows.append((estimate[length == alike].mean(), median, (decile - median) / np.log(9)))
    return np.array(rows).T.copy()


def city_of(policy: Policy) -> City | None:
    """What `with_city` kept in a `policy`. None for a rule that was made with no training data."""
    if "places" not in policy.settings:
        return None
    arrays, settings = policy.fitted, policy.settings
    travel = Travel(
        tuple(settings["places"]),
        arrays["travel_duration"],
        arrays["travel_cost"],
        arrays.get("travel_slowness"),
        settings.get("speed_zone", "UTC"),
        settings.get("speed"),
    )
    return City(travel, tuple(settings["vehicles"]), arrays["starting_place"], arrays.get("overruns"))


_KNOTS_A_DAY = (24, 48, 72, 96, 144)
_JOBS_A_KNOT = 2.0
_PRIOR_REQUESTS = 10.0
"""A place's rate at one time of day leans on its share of the whole day's, by this many requests."""

_PRIOR_FARES = 3.0
_PRIOR_CELL = 3.0  # like _PRIOR_REQUESTS, for a forecast, which also borrows from the knots on either side
_PRIOR_DAYS = 0.3  # by which the city's rate on one kind of day leans on that of all days


def with_rates(policy: Policy, train: Episodes) -> Policy:
    """The `policy` with the typical job of `train`, and the requests in its time by place and hour."""
    assert train.trip_value is not None and train.trip_duration is not None
    job_time = _trimmed_mean(train.trip_duration, default=60.0)
    knots = min(_KNOTS_A_DAY, key=lambda count: abs(DAY / SECOND / count - _JOBS_A_KNOT * job_time))
    rate = _rates(train, knots) * job_time * SECOND / (DAY / knots)
    return replace(policy, fitted={**policy.fitted, "rate": rate}).with_settings(
        unit=_trimmed_mean(train.trip_value, default=1.0), job_time=job_time
    )


def with_fares(policy: Policy, train: Episodes) -> Policy:
    """A `policy` that has rates, with each place's mean fare in `train`. Few trips lean on the city's."""
    assert train.origin is not None and train.trip_value is not None
    places, unit = len(train.place_ids), policy.settings["unit"]
    total = np.bincount(train.origin, train.trip_value.clip(0.0, 8 * unit), places) + _PRIOR_FARES * unit
    fare = total / (np.bincount(train.origin, minlength=places) + _PRIOR_FARES)
    return replace(policy, fitted={**policy.fitted, "fare": fare})


def with_demand(policy: Policy, train: Episodes) -> Policy:
    """The `policy` with the scales and demand of `train`, and a table in which no vehicle has worth."""
    assert train.origin is not None
    policy = with_rates(policy, train)
    places, knots = policy.fitted["rate"].shape
    busy_places = max(np.unique(train.origin).size, 1)
    arrays = {"worth": np.zeros((places, knots)), "slopes": np.zeros((places, SLOPES))}
    return replace(policy, fitted={**policy.fitted, **arrays}).with_settings(
        centre=float(np.log1p(train.resource_counts.mean() / busy_places)),
        usual_worth=0.0,
        follows_level=True,
    )


def with_forecast(policy: Policy, train: Episodes) -> Policy:
    """The `policy` with demand and fares, and the rates [P, K, 2] of weekdays and weekends in `train`."""
    policy = with_fares(with_demand(policy, train), train)
    rate = policy.fitted["rate"]
    came, watched = _week(train, rate.shape[1])
    watched *= DAY / SECOND / rate.shape[1] / policy.settings["job_time"]  # in typical jobs
    prior = _PRIOR_DAYS * watched.max()

    def shares(came: Floats, usual: Floats) -> Floats:
        """[P, K] of the city's requests, which lean on the `usual` ones."""
        expected = (usual * came.sum(axis=0)).sum(axis=1, keepdims=True)
        usual = usual * (came.sum(axis=1, keepdims=True) + _PRIOR_REQUESTS) / (expected + _PRIOR_REQUESTS)
        share = usual * (_blurred(came) + _PRIOR_CELL) / (_blurred(usual * came.sum(axis=0)) + _PRIOR_CELL)
        return share / share.sum(axis=0)

    of_place = came.sum(axis=(1, 2))[:, None] + 0.1
    of_all_days, kinds = shares(came.sum(axis=1), of_place / of_place.sum()), []
    for days in (slice(0, 5), slice(5, 7)):
        of_kind = came[:, days].sum(axis=1)
        city = (of_kind.sum(axis=0) + prior * rate.sum(axis=0)) / (watched[days].sum(axis=0) + prior)
        kinds.append(city * shares(of_kind, of_all_days))
    return replace(policy, fitted={**policy.fitted, "rate_by_kind": np.stack(kinds, axis=2)})


def usual_counts(rate: Floats, job_time: float, start: Offsets, end: Offsets) -> Floats:
    """[N, P] how many requests usually come between N wall times `start` and as many `end`.

    `rate` [P, K] counts those of a typical job's time, which is `job_time` seconds.
    """
    knots = rate.shape[1]
    watched = _knots_passed(end, knots, DAY) - _knots_passed(start, knots, DAY)
    return watched @ rate.T * (DAY / knots) / (job_time * SECOND)


def _blurred(counts: Floats) -> Floats:
    return 0.4 * counts + 0.3 * (np.roll(counts, 1, axis=1) + np.roll(counts, -1, axis=1))


def _trimmed_mean(amounts: Floats, default: float) -> float:
    """Of the positive amounts, so that a few spikes do not set the scale."""
    positive = amounts[amounts > 0]
    return float(positive.clip(max=4 * np.median(positive)).mean()) if len(positive) else default


def _week(train: Episodes, knots: int) -> tuple[np.ndarray, Floats]:
    """The requests [P, 7, K] around each knot of the week, and how often [7, K] that time was watched."""
    assert train.origin is not None
    places, count = len(train.place_ids), 7 * knots
    nearest = np.rint(wall_times(train) % WEEK * (knots / DAY)).astype(int) % count
    came = np.bincount(train.origin.astype(np.int64) * count + nearest, minlength=places * count)
    start, end = wall_spans(train)
    spans, repeats = np.unique(np.column_stack((start % WEEK, end - start)), axis=0, return_counts=True)
    passed = _knots_passed(spans.sum(axis=1), count, WEEK) - _knots_passed(spans[:, 0], count, WEEK)
    return came.reshape(places, 7, knots), (repeats @ passed).reshape(7, knots)


def _rates(train: Episodes, knots: int) -> Floats:
    """[P, K] requests in the time between two knots, around each knot."""
    came, watched = (by_day.sum(axis=-2) for by_day in _week(train, knots))
    is_watched, at_knot = watched > 0.05 * watched.max(), came.sum(axis=0)
    known = np.flatnonzero(is_watched)
    in_all = np.interp(np.arange(knots), known, at_knot[known] / watched[known], period=knots)
    usual_share = (came.sum(axis=1, keepdims=True) + 0.1) / (came.sum() + 0.1 * len(came))
    prior = _PRIOR_REQUESTS / usual_share
    return in_all * (came + _PRIOR_REQUESTS) / (at_knot + prior)


def _knots_passed(wall_time: Offsets, knots: int, period: int) -> Floats:
    """[times, K] how often the stretch around each knot of a day or a week has gone by."""
    time = wall_time + period // (2 * knots)
    within = (time % period * (knots / period))[:, None] - np.arange(knots)
    return (time // period)[:, None] + within.clip(0.0, 1.0)
