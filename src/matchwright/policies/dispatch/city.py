"""What a dispatch policy remembers of its training data: places, travel matrix, fleet, scales and demand."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Indices, Offsets
from matchwright.data.travel import Travel
from matchwright.data.wall_clock import DAY, wall_spans, wall_times
from matchwright.policies.dispatch.value_function import SLOPES
from matchwright.policies.policy import Policy


@dataclass(frozen=True, eq=False)
class City:
    """Lets a live episode start with no tables. The fleet is that of the last training episode."""

    travel: Travel
    vehicle_ids: tuple[str, ...]
    starting_place: Indices  # [vehicles] into place_ids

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
    """The policy, remembering the places, the travel matrix and the fleet.

    Args:
        policy: Any of dispatch.
        train: The training episodes.
    """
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
    policy = policy.with_settings(places=list(train.place_ids), vehicles=vehicles)
    return replace(policy, fitted={**policy.fitted, **arrays})


def city_of(policy: Policy) -> City | None:
    """What `with_city` kept. None for a rule that was made with no training data.

    Args:
        policy: Any of dispatch.
    """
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
    return City(travel, tuple(settings["vehicles"]), arrays["starting_place"])


_KNOTS_A_DAY = (24, 48, 72, 96, 144)
_JOBS_A_KNOT = 2.0
_PRIOR_REQUESTS = 10.0
"""A place's rate at one time of day leans on its share of the whole day's, by this many requests."""

_PRIOR_FARES = 3.0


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


def usual_count(rate: Floats, job_time: float, start: Offsets, end: Offsets) -> Floats:
    """How many requests usually come between two wall times.

    Args:
        rate: [P, K] requests in a typical job's time, by place and time of day.
        job_time: Of a typical job, in seconds.
        start: Wall times.
        end: As many later ones.
    """
    knots = rate.shape[1]
    watched = _knots_passed(end, knots) - _knots_passed(start, knots)
    return watched @ rate.sum(axis=0) * (DAY / knots) / (job_time * SECOND)


def _trimmed_mean(amounts: Floats, default: float) -> float:
    """Of the positive amounts, so that a few spikes do not set the scale."""
    positive = amounts[amounts > 0]
    return float(positive.clip(max=4 * np.median(positive)).mean()) if len(positive) else default


def _rates(train: Episodes, knots: int) -> Floats:
    """[P, K] requests in the time between two knots, around each knot."""
    assert train.origin is not None
    places = len(train.place_ids)
    nearest = np.rint(wall_times(train) % DAY * (knots / DAY)).astype(int) % knots
    came = np.bincount(train.origin.astype(np.int64) * knots + nearest, minlength=places * knots)
    came = came.reshape(places, knots)
    start, end = wall_spans(train)
    spans, repeats = np.unique(np.column_stack((start % DAY, end - start)), axis=0, return_counts=True)
    watched = repeats @ (_knots_passed(spans.sum(axis=1), knots) - _knots_passed(spans[:, 0], knots))

    is_watched, at_knot = watched > 0.05 * watched.max(), came.sum(axis=0)
    known = np.flatnonzero(is_watched)
    in_all = np.interp(np.arange(knots), known, at_knot[known] / watched[known], period=knots)
    usual_share = (came.sum(axis=1, keepdims=True) + 0.1) / (came.sum() + 0.1 * places)
    prior = _PRIOR_REQUESTS / usual_share
    return in_all * (came + _PRIOR_REQUESTS) / (at_knot + prior)


def _knots_passed(wall_time: Offsets, knots: int) -> Floats:
    """[times, K] how often the stretch of the day around each knot has gone by."""
    time = wall_time + DAY // (2 * knots)
    within = (time % DAY * (knots / DAY))[:, None] - np.arange(knots)
    return (time // DAY)[:, None] + within.clip(0.0, 1.0)
