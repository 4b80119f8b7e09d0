"""What a network that moves vehicles sees beyond one place: the demand in reach, and who else covers it."""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SECOND, Floats, Indices
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import Fleet, TravelMatrix, free_by
from matchwright.policies.dispatch.value_function import FEATURES, NEIGHBOURS, ValueTable

MOVE_FEATURES = (
    # By place and time of day. Fares are those of a typical job's time.
    "in_reach",  # the fares at the places that it could serve from here
    "in_reach_later",  # the same, two typical jobs on
    "region_demand",
    "fare",  # of a trip from here
    "way_to_some",  # the drive within which a few of the city's requests lie
    "way_to_many",
    "city_demand",
    "city_demand_later",
    "city_demand_much_later",
    "sine",  # of the time of day
    "cosine",
    # By the state of the episode
    "weekend",
    "load",  # today's pace, for each vehicle on shift
    "tick",  # the wait for the next, once it is free
    "left_over",  # the fares in reach that the other vehicles would probably leave
    "uncovered",  # those that hardly another vehicle can reach
    "covered",  # other vehicles that can reach this place
    "region_idle",
    "region_free",  # by the time that it is
    "region_bound",
)
"""The columns that follow FEATURES."""

_USUAL = MOVE_FEATURES.index("weekend")
WEEKEND, LOAD, TICK, LEFT_OVER, UNCOVERED, COVERED, REGION_IDLE, REGION_FREE, REGION_BOUND = range(
    len(FEATURES) + _USUAL, len(FEATURES) + len(MOVE_FEATURES)
)
_FIRST = len(FEATURES)

_REACH, _REGION = 6, 12  # places
_SHARED = 0.25  # of a place's fares, for each other vehicle that covers it


class Region(NamedTuple):
    """For P places, at the K + 1 knots of a value table. Lists of places end early with -1."""

    move_every: int  # 0 for a policy that makes no moves
    usual_fleet: float
    usual: np.ndarray  # [P, K + 1, the first MOVE_FEATURES]
    demand: np.ndarray  # [P, K + 1, 2] a typical job's time's fares here, and its requests here and nearby
    reach: np.ndarray  # [P, _REACH] the busiest places that a vehicle here can serve
    places: np.ndarray  # [P, _REGION] the busy places around
    closeness: np.ndarray  # [P, _REGION] of those
    busiest: np.ndarray  # [K + 1, P] places, by their fares a typical job later
    knows_weekends: bool = False  # training had both kinds of day


def _region(move_every: int, usual_fleet: float, *arrays: np.ndarray) -> Region:
    types = (np.float32, np.float32, np.int32, np.int32, np.float32, np.int32)
    usual, demand, reach, places, closeness, busiest = map(np.ascontiguousarray, arrays, types)
    return Region(move_every, usual_fleet, usual, demand, reach, places, closeness, busiest)


NO_REGION = _region(0, 1.0, *(np.zeros((0,) * axes) for axes in (3, 3, 2, 2, 2, 2)))


def make_region(
    table: ValueTable, travel: TravelMatrix, fare: Floats, move_every: float, usual_fleet: float
) -> Region:
    """Work out all that does not depend on the fleet.

    Args:
        table: It gives the demand.
        travel: The travel matrix.
        fare: [P] the mean value of a trip from each place.
        move_every: Seconds between ticks.
        usual_fleet: The mean count of vehicles in training.
    """
    rate = table.cells["rate"][:, :-1].astype(np.float64)
    knots, share, jobs = rate.shape[1], rate.sum(axis=1) / rate.sum(), travel.drive / table.job_time
    fares, in_all = rate * (fare / table.unit)[:, None], rate.sum(axis=0) / usual_fleet

    def later(amounts: Floats, typical_jobs: float) -> Floats:
        return np.roll(amounts, -max(1, round(typical_jobs * table.job_time * knots / DAY)), axis=-1)

    def summed(amounts: Floats, places: Indices, weights: Floats | float = 1.0) -> Floats:
        return np.einsum("pn,pnk->pk", (places >= 0) * weights, amounts[places])

    reach = _largest(np.where(travel.drive <= travel.max_wait, share, 0.0), _REACH)
    places = _largest(np.exp(-1.5 * jobs) * np.sqrt(share), _REGION)
    closeness = np.exp(-1.5 * np.take_along_axis(jobs, places, axis=1))
    in_reach, nearest = np.log(0.01 + summed(fares, reach)) / 2, np.argsort(jobs, axis=1, kind="stable")
    within, ways = share[nearest].cumsum(axis=1), np.take_along_axis(jobs, nearest, axis=1).clip(max=6.0)
    angle = 2 * np.pi * np.arange(knots) / knots
    columns = (
        in_reach,
        later(in_reach, 2),
        np.log(0.1 + summed(rate, places, closeness)) / 2,
        2 * np.log(fare / table.unit)[:, None],
        *(np.take_along_axis(ways, (within >= part).argmax(axis=1)[:, None], 1) - 1 for part in (0.03, 0.25)),
        *(np.log(0.05 + amounts) + 0.5 for amounts in (in_all, later(in_all, 2), later(in_all, 6))),
        np.sin(angle),
        np.cos(angle),
    )
    usual = np.stack(np.broadcast_arrays(*columns), axis=2)
    demand = np.stack((fares, rate + summed(rate, table.neighbours)), axis=2)
    busiest = np.argsort(-later(fares, 1).T, axis=1, kind="stable")
    around = np.arange(knots + 1) % knots
    arrays = (usual[:, around], demand[:, around], reach, places, closeness, busiest[around])
    return _region(round(move_every * SECOND), usual_fleet, *arrays)


def _largest(weights: Floats, count: int) -> Indices:
    """[P, count] the columns of each row's largest positive weights."""
    order = np.argsort(-weights, axis=1, kind="stable")[:, :count]
    order[np.take_along_axis(weights, order, axis=1) <= 0] = -1
    return np.pad(order, ((0, 0), (0, count - order.shape[1])), constant_values=-1).astype(np.int32)


@inlined
def _others(fleet: Fleet, vehicle: Record, place: int, time: int) -> int:
    return free_by(fleet, place, time) - (vehicle.place == place and vehicle.free <= time)


@inlined
def describe_region(
    row: np.ndarray, state: Record, region: Region, table: ValueTable, fleet: Fleet, job: Record,
    vehicle: Record, free: int,
) -> None:  # fmt: skip
    """Finish a row and a `state` that `describe` began, for a vehicle that comes free at a time."""
    place, knot, between = state.place, state.knot, np.float32(state.between)
    for column in range(_USUAL):
        usual = region.usual[place, knot, column]
        row[_FIRST + column] = usual + between * (region.usual[place, knot + 1, column] - usual)
    row[WEEKEND] = region.knows_weekends and (free + job.offset) // DAY % 7 >= 5
    row[LOAD] = 5.0 * min(math.sqrt(job.pace * region.usual_fleet / max(job.on_shift, 1)) - 1.0, 0.6)
    row[TICK] = 1.0 - (max(free - 1, job.time) - job.start) % region.move_every / region.move_every

    soon, jobs = free + int(table.job_time) // 2, (free - job.time) / table.job_time + 0.5
    left_over = uncovered = 0.0
    row[COVERED], nearest = 0.0, knot + (between > 0.5)
    for index in range(_REACH):
        origin = region.reach[place, index]
        if origin < 0:
            break
        cover = _others(fleet, vehicle, origin, soon)
        for number in range(NEIGHBOURS):
            if table.neighbours[origin, number] < 0:
                break
            cover += _others(fleet, vehicle, table.neighbours[origin, number], soon)
        fares, requests = (
            region.demand[origin, nearest, 0],
            region.demand[origin, nearest, 1] * job.pace * jobs,
        )
        left_over += fares * (requests / (1.0 + requests)) ** cover
        uncovered += fares * _SHARED**cover
        if origin == place:
            row[COVERED] = math.sqrt(cover) - 1.0
    row[LEFT_OVER] = 2.0 * math.sqrt(math.sqrt(left_over * job.pace)) - 1.0
    row[UNCOVERED] = 2.0 * math.sqrt(uncovered * job.pace)

    idle = by_then = bound = 0.0
    for index in range(_REGION):
        other, closeness = region.places[place, index], region.closeness[place, index]
        if other < 0:
            break
        if fleet.stands[other].count:
            idle += closeness * _others(fleet, vehicle, other, job.time)
            by_then += closeness * _others(fleet, vehicle, other, free)
            bound += closeness * (fleet.stands[other].count - (vehicle.place == other))
    scale = 1.0 + table.centre
    row[REGION_IDLE], row[REGION_FREE] = math.sqrt(idle / scale) - 1.0, math.sqrt(by_then / scale) - 1.0
    row[REGION_BOUND] = math.sqrt(bound / scale) - 1.0
