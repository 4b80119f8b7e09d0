"""What a network that moves vehicles sees beyond one place: the demand in reach, and who else covers it."""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import Floats, Indices
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import Fleet, TravelMatrix, free_by
from matchwright.policies.dispatch.forecast import LEADS, Forecast
from matchwright.policies.dispatch.value_function import FEATURES, NEIGHBOURS, ValueTable

MOVE_FEATURES = (
    "fare",  # of a trip from here
    "way_to_some",  # the drive within which a few of the city's requests lie
    "way_to_many",
    "sine",  # of the time of day
    "cosine",
    "tick",  # the wait for the next, once it is free
    # By today's forecast, for when it is free
    "weekend",
    "load",  # the city's requests for each vehicle
    "load_later",  # two typical jobs on
    "load_much_later",
    "here",  # requests
    "in_reach",  # the fares at the places that it could serve from here
    "in_reach_later",
    "region_demand",
    # By the other vehicles
    "free_now",  # their share
    "free_soon",
    "left_over",  # the fares in reach that they would probably leave
    "uncovered",  # those that hardly another vehicle can reach
    "covered",  # those that can reach this place
    "region_idle",
    "region_free",  # by the time that it is
    "region_bound",
)
"""The columns that follow FEATURES."""

(
    FARE, WAY_TO_SOME, WAY_TO_MANY, SINE, COSINE, TICK,
    WEEKEND, LOAD, LOAD_LATER, LOAD_MUCH_LATER, HERE, IN_REACH, IN_REACH_LATER, REGION_DEMAND,
    FREE_NOW, FREE_SOON, LEFT_OVER, UNCOVERED, COVERED, REGION_IDLE, REGION_FREE, REGION_BOUND,
) = range(len(FEATURES), len(FEATURES) + len(MOVE_FEATURES))  # fmt: skip

_REACH, _REGION = 6, 12  # places
_SHARED = 0.25  # of a place's fares, for each other vehicle that covers it
_LATER = 2  # typical jobs


class Region(NamedTuple):
    """For P places and the K + 1 knots of a value table, or for none. Lists of places end early with -1."""

    fare: np.ndarray  # [P] in typical gains
    ways: np.ndarray  # [P, 2] to some and to many
    clock: np.ndarray  # [K + 1, 2] the sine and the cosine
    closeness: np.ndarray  # [P, _REGION] of `places`
    places: np.ndarray  # [P, _REGION] the busy places around
    reach: np.ndarray  # [P, _REACH] the busiest places that a vehicle here can serve
    busiest: np.ndarray  # [K + 1, P] places, by their usual fares a typical job later


def _region(amounts: tuple[Floats, ...], places: tuple[np.ndarray, ...]) -> Region:
    return Region(
        *(np.ascontiguousarray(one, np.float32) for one in amounts),
        *(np.ascontiguousarray(one, np.int32) for one in places),
    )


NO_REGION = _region((np.zeros(0), *[np.zeros((0, 0))] * 3), (np.zeros((0, 0)),) * 3)


def make_region(table: ValueTable, travel: TravelMatrix, forecast: Forecast, fare: Floats) -> Region:
    """All that does not depend on the day. `fare` [P] is the mean value of a trip from each place."""
    rate, jobs = forecast.usual[:, :-1] @ np.array([5.0, 2.0]), travel.drive / table.job_time
    knots, share = rate.shape[1], rate.sum(axis=1) / rate.sum()
    reach = _largest(np.where(travel.drive <= travel.max_wait, share, 0.0), _REACH)
    places = _largest(np.exp(-1.5 * jobs) * np.sqrt(share), _REGION)
    closeness = np.exp(-1.5 * np.take_along_axis(jobs, places, axis=1))

    nearest = np.argsort(jobs, axis=1, kind="stable")
    within, drives = share[nearest].cumsum(axis=1), np.take_along_axis(jobs, nearest, axis=1).clip(max=6.0)
    ways = np.take_along_axis(drives, (within[:, :, None] >= [0.03, 0.25]).argmax(axis=1), axis=1) - 1

    each = np.arange(knots + 1)
    clock = np.column_stack([wave(2 * np.pi * each / knots) for wave in (np.sin, np.cos)])
    later = (each + max(1, round(table.job_time * knots / DAY))) % knots
    busiest = np.argsort(-rate.T[later] * fare, axis=1, kind="stable")
    return _region((fare / table.unit, ways, clock, closeness), (places, reach, busiest))


def _largest(weights: Floats, count: int) -> Indices:
    """[P, count] the columns of each row's largest positive weights."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :count]
    order[np.take_along_axis(weights, order, axis=1) <= 0] = -1
    return np.pad(order, ((0, 0), (0, count - order.shape[1])), constant_values=-1).astype(np.int32)


@inlined
def _others(fleet: Fleet, vehicle: Record, place: int, time: int) -> int:
    return free_by(fleet, place, time) - (vehicle.place == place and vehicle.free <= time)


@inlined
def _mix(first: float, second: float, share: float) -> float:
    return first + share * (second - first)


@inlined
def _rate(forecast: Forecast, place: int, lead: int, beyond: float) -> float:
    return _mix(forecast.rate[place, lead], forecast.rate[place, lead + 1], beyond)


@inlined
def _squashed(amount: float) -> float:
    """Much like a logarithm, and quicker."""
    return 2.0 * math.sqrt(math.sqrt(amount)) - 1.5


@inlined
def describe_region(
    row: np.ndarray, state: Record, region: Region, forecast: Forecast, table: ValueTable, fleet: Fleet,
    job: Record, vehicle: Record, free: int,
) -> None:  # fmt: skip
    """Finish a row and a `state` that `describe` began, for a vehicle that comes free at a time."""
    place, clock, load = state.place, region.clock, forecast.load
    row[FARE] = 2.0 * _squashed(region.fare[place]) - 1.0
    row[WAY_TO_SOME], row[WAY_TO_MANY] = region.ways[place, 0], region.ways[place, 1]
    row[SINE] = _mix(clock[state.knot, 0], clock[state.knot + 1, 0], state.between)
    row[COSINE] = _mix(clock[state.knot, 1], clock[state.knot + 1, 1], state.between)
    row[TICK] = 1.0 - (max(free - 1, job.time) - job.start) % forecast.every / forecast.every
    row[WEEKEND] = job.weekend_odds / 6.0
    row[FREE_NOW], row[FREE_SOON] = 3.0 * math.sqrt(job.free_now) - 1.5, 3.0 * job.free_soon - 2.0

    ahead = min((free - job.forecast_at) / table.job_time + 0.3, LEADS - 2 * _LATER - 1.001)
    lead, beyond = int(ahead), ahead - int(ahead)
    for index in range(3):
        row[LOAD + index] = _mix(load[lead + index * _LATER], load[lead + index * _LATER + 1], beyond) + 1.0
    row[HERE] = _squashed(_rate(forecast, place, lead, beyond))

    soon, jobs = free + int(table.job_time) // 2, (free - job.time) / table.job_time + 0.5
    in_reach = in_reach_later = left_over = uncovered = row[COVERED] = 0.0
    for index in range(_REACH):
        origin = region.reach[place, index]
        if origin < 0:
            break
        cover, requests = _others(fleet, vehicle, origin, soon), forecast.rate[origin, lead]
        for number in range(NEIGHBOURS):
            neighbour = table.neighbours[origin, number]
            if neighbour < 0:
                break
            cover += _others(fleet, vehicle, neighbour, soon)
            requests += forecast.rate[neighbour, lead]
        fares = region.fare[origin] * _rate(forecast, origin, lead, beyond)
        in_reach += fares
        in_reach_later += region.fare[origin] * _rate(forecast, origin, lead + _LATER, beyond)
        left_over += fares * (requests * jobs / (1.0 + requests * jobs)) ** cover
        uncovered += fares * _SHARED**cover
        if origin == place:
            row[COVERED] = math.sqrt(cover) - 1.0
    row[IN_REACH], row[IN_REACH_LATER] = _squashed(in_reach), _squashed(in_reach_later)
    row[LEFT_OVER], row[UNCOVERED] = _squashed(left_over) + 0.5, 2.0 * math.sqrt(uncovered)

    demand = idle = by_then = bound = 0.0
    for index in range(_REGION):
        other, closeness = region.places[place, index], region.closeness[place, index]
        if other < 0:
            break
        demand += closeness * _rate(forecast, other, lead, beyond)
        if fleet.stands[other].count:
            idle += closeness * _others(fleet, vehicle, other, job.time)
            by_then += closeness * _others(fleet, vehicle, other, free)
            bound += closeness * (fleet.stands[other].count - (vehicle.place == other))
    scale = 1.0 + table.centre
    row[REGION_DEMAND], row[REGION_IDLE] = _squashed(demand), math.sqrt(idle / scale) - 1.0
    row[REGION_FREE], row[REGION_BOUND] = math.sqrt(by_then / scale) - 1.0, math.sqrt(bound / scale) - 1.0
