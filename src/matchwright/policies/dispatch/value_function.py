"""The value function: what a vehicle is worth at a place and a time.

A worth is what one more vehicle would add from then on, in typical gains, discounted to the present. An offer
scores its gain + worth after - worth before.
"""

import math
from typing import Any, NamedTuple

import numba
import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import Fleet, free_by

FEATURES = (
    "ahead",  # other vehicles that are free at the place no later
    "ahead_soon",  # the same, times `soon`
    "bound",  # other vehicles that are at the place or bound for it
    "nearby",  # the same for its neighbours
    "ending",  # 1 as the episode or the shift ends, falling to 0 a few jobs before
    "soon",  # 1 if it is free now, falling to 0 if that is a few jobs away
    "discount",
    "lasting",  # the share of its worth that lies before the end
    "idle",
    "close_behind",  # others that are free there no more than the longest wait later
    "backlog",  # those ahead, less the requests expected until then
    "demand",
    "nearby_demand",
    "pace",
    "busy_share",
    "table",
    "usable",  # like `soon`, for when it can be given another job
    "long_ahead",  # others that are free there the longest wait before
    "next_ahead",  # how closely it follows another
    "next_behind",  # how closely another follows it
)
"""The row that describes a vehicle as it comes free. Counts and rates are logarithms."""

(
    AHEAD, AHEAD_SOON, BOUND, NEARBY, ENDING, SOON, DISCOUNT, LASTING,
    IDLE, CLOSE_BEHIND, BACKLOG, DEMAND, NEARBY_DEMAND, PACE, BUSY_SHARE, TABLE,
    USABLE, LONG_AHEAD, NEXT_AHEAD, NEXT_BEHIND,
) = range(len(FEATURES))  # fmt: skip
SLOPES = ENDING + 1
"""A table's worth is linear in this many of the first features."""

NEIGHBOURS = 6

CELL = np.dtype([("worth", "f4"), ("rate", "f4"), ("demand", "f4"), ("nearby_demand", "f4")])
"""One place at one time of day. `rate` counts requests in a typical job's time; the demands are features."""

STATE = np.dtype(
    [
        ("vehicle", "i8"),
        ("place", "i8"),
        ("knot", "i8"),  # the time of day lies after this knot
        ("between", "f8"),  # by this share of the way to the next
        ("weight", "f8"),  # the discount, times the share of its worth that lies before the end
        ("worth", "f8"),  # the table's number times `weight`
    ],
    align=True,
)
"""Where a row's vehicle is in the table."""

_MEMORY = 4.0  # typical jobs over which the pace and the busy share are measured
_STEADINESS = 20.0  # requests at which today's pace weighs as much as the usual one
_USUAL_SWING = 1.2  # values within this factor of their usual level are taken as usual
_CHANCE_SWING = 2.0  # and so are those within 1 + this / the root of their count
_SPIKE = 4.0  # no value counts for more than this many usual ones in that level
_LOG = np.log1p(np.arange(4096)).astype(np.float32)


class ValueTable(NamedTuple):
    """For the P places of some episodes, at K even times of day."""

    max_wait: int
    unit: float  # a typical gain
    job_time: float  # of a typical job, in microseconds
    fading: float  # a gain counts for exp(-fading x the typical jobs until it)
    centre: float  # taken from each logarithm of a count
    usual_worth: float
    follows_level: bool  # False in policies of format version 2
    cells: np.ndarray  # [P, K + 1] CELL; the last knot is the first again
    slopes: np.ndarray  # [P, SLOPES]
    rate: np.ndarray  # [K + 1] of the whole city
    neighbours: np.ndarray  # [P, NEIGHBOURS], ending early with -1


called: Any = numba.njit(error_model="numpy", no_cpython_wrapper=True, no_cfunc_wrapper=True, _nrt=False)
"""Like `inlined`, for a part that is too large to compile once for each use."""


@inlined
def fall(x: float) -> float:
    """Close to exp(-x), and much quicker."""
    return 1.0 / (1.0 + x * (1.0 + x * (0.5 + x * (1.0 / 6.0))))


@inlined
def knot_at(table: ValueTable, job: Record, time: int) -> tuple[int, float]:
    wall_time = time + (job.later_offset if time >= job.change_at else job.offset)
    knots = wall_time % DAY * (len(table.rate) - 1) * (1.0 / DAY)
    return int(knots), knots - int(knots)


@inlined
def keep_pace(table: ValueTable, job: Record, time: int, requests: float) -> None:
    """Bring today's pace and the busy share up to a time, at which so many requests come."""
    kept = math.exp((job.time - time) / (_MEMORY * table.job_time))
    knot, between = knot_at(table, job, time)
    rate = table.rate[knot] + between * (table.rate[knot + 1] - table.rate[knot])
    job.time = time
    job.recent = job.recent * kept + requests
    job.usual = job.usual * kept + rate * _MEMORY * (1.0 - kept)
    job.work *= kept
    job.pace = (job.recent + _STEADINESS * job.stated_pace) / (job.usual + _STEADINESS)
    job.log_pace = math.log(job.pace)
    job.busy_share = min(job.work / (_MEMORY * table.job_time * max(job.on_shift, 1)), 2.0)


@inlined
def watch(table: ValueTable, job: Record, request: Record) -> None:
    """Count a request into today's pace and the level of today's values."""
    keep_pace(table, job, request.time, 1.0)
    job.value_sum += min(max(request.value, 0.0), _SPIKE * job.unit)
    level = (job.value_sum / table.unit + 1.0) / (job.step + 2)
    swing = max(_USUAL_SWING, 1.0 + _CHANCE_SWING / math.sqrt(job.step + 1))
    job.unit = table.unit * min(max(1.0, level / swing), level * swing)
    if table.follows_level and not 1.0 / swing < level < swing:
        # The line above stays a whole swing short of the level. This reaches it, from two swings away.
        job.unit = table.unit * level ** min(abs(math.log(level)) / math.log(swing) - 1.0, 1.0)


@inlined
def _log_count(table: ValueTable, count: int) -> float:
    return _LOG[min(count, len(_LOG) - 1)] - table.centre


@inlined
def _describe_queue(
    row: np.ndarray, table: ValueTable, fleet: Fleet, now: int,
    vehicle: Record, position: int, place: int, free: int,
) -> int:  # fmt: skip
    """Write the features that count other vehicles, and return how many are ahead."""
    stand, per_job = fleet.stands[place], 1.0 / table.job_time
    is_here, early = vehicle.place == place, max(now, free - table.max_wait)
    behind = free_by(fleet, place, free)  # the index of the first that comes free later
    ahead, close = behind - (is_here and vehicle.free <= free), free + table.max_wait
    row[AHEAD] = _log_count(table, ahead)
    row[BOUND] = _log_count(table, stand.count - is_here)
    row[IDLE] = _log_count(table, stand.idle - (is_here and vehicle.free <= now))
    row[CLOSE_BEHIND] = _log_count(table, free_by(fleet, place, close) - (is_here and vehicle.free <= close))
    row[LONG_AHEAD] = _log_count(table, free_by(fleet, place, early) - (is_here and vehicle.free <= early))

    row[NEXT_AHEAD] = row[NEXT_BEHIND] = 0.0
    after = behind + (behind < stand.count and fleet.queues[place, behind] == position)
    if after < stand.count:
        row[NEXT_BEHIND] = fall((fleet.vehicles[fleet.queues[place, after]].free - free) * per_job)
    before = behind - 1
    if before >= 0 and fleet.queues[place, before] == position:
        before -= 1
    if before >= 0:
        its_free = max(now, fleet.vehicles[fleet.queues[place, before]].free)
        row[NEXT_AHEAD] = fall(max(free - its_free, 0) * per_job)

    nearby = 0
    for index in range(NEIGHBOURS):
        neighbour = table.neighbours[place, index]
        if neighbour < 0:
            break
        nearby += fleet.stands[neighbour].count - (neighbour == vehicle.place)
    row[NEARBY] = _log_count(table, nearby) - 1.0 if table.neighbours[place, 0] >= 0 else 0.0
    return ahead


@inlined
def describe(
    row: np.ndarray, state: Record, table: ValueTable, fleet: Fleet, job: Record,
    vehicle: Record, position: int, place: int, free: int,
) -> None:  # fmt: skip
    """A vehicle, if it came free at this settled place and time. It does not count itself."""
    ahead = _describe_queue(row, table, fleet, job.time, vehicle, position, place, free)

    per_job = 1.0 / table.job_time
    lead, early = (free - job.time) * per_job, max(job.time, free - table.max_wait)
    left = max(min(job.end, vehicle.shift_end) - early, 0) * per_job
    soon, discount, lasting = fall(lead), fall(lead * table.fading), 1.0 - fall(left * table.fading)
    row[ENDING], row[SOON], row[DISCOUNT], row[LASTING] = fall(left), soon, discount, lasting
    row[AHEAD_SOON] = row[AHEAD] * soon
    is_as_it_stands = vehicle.place == place and free <= max(job.time, vehicle.free)
    earlier_end = vehicle.earlier_end if is_as_it_stands else vehicle.free
    row[USABLE] = fall(2 * (max(earlier_end, early) - job.time) * per_job)

    knot, between = knot_at(table, job, free)
    cell, later = table.cells[place, knot], table.cells[place, knot + 1]
    rate = (cell.rate + between * (later.rate - cell.rate)) * job.pace
    backlog = ahead - rate * lead
    row[BACKLOG] = 2.0 * backlog / (1.0 + rate + abs(backlog))
    row[DEMAND] = cell.demand + between * (later.demand - cell.demand)
    row[NEARBY_DEMAND] = cell.nearby_demand + between * (later.nearby_demand - cell.nearby_demand)
    row[PACE], row[BUSY_SHARE] = 3.0 * job.log_pace, 2.0 * job.busy_share - 1.0

    worth = cell.worth + between * (later.worth - cell.worth)
    for column in range(SLOPES):
        worth += table.slopes[place, column] * row[column]
    row[TABLE] = worth - table.usual_worth
    state.vehicle, state.place, state.knot, state.between = position, place, knot, between
    state.weight, state.worth = discount * lasting, discount * lasting * worth
