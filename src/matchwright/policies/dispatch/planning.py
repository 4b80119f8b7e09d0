"""The rule `lookahead`'s plan: the prices of a flow of the present fleet through sampled futures.

Each step of the search lets one future's requests take the vehicle that is best at the prices so far. It then
raises the worth where more vehicles left than came, and lowers it where more came than left. This is
stochastic gradient descent on the dual of the flow.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import EARLIEST
from matchwright.environments.dispatch.state import TravelMatrix
from matchwright.policies.dispatch.value_function import ValueTable, fall
from matchwright.policies.rollout_buffer import PER_STEP, uniform

SPANS, SPANS_A_JOB = 12, 2
"""A plan has straight lines between SPANS + 1 knots."""


class Plan(NamedTuple):
    """Worths by place and time from now."""

    share: float  # of a vehicle's worth that is the plan's. The rest is the table's.
    span: float  # microseconds between knots
    start: np.ndarray  # [1] the time of the first knot
    worth: np.ndarray  # [P, SPANS + 1]


def make_plan(share: float, job_time: float, places: int) -> Plan:
    """An unsolved plan with a `share`, for jobs of `job_time` microseconds among so many `places`."""
    return Plan(share, job_time / SPANS_A_JOB, np.array([EARLIEST]), np.zeros((places, SPANS + 1)))


@inlined
def worth_at(worth: np.ndarray, place: int, spans: float, fading: float) -> float:
    """Past the last knot, only the discount changes a worth."""
    if spans >= SPANS:
        return worth[place, SPANS] * fall((spans - SPANS) * fading / SPANS_A_JOB)
    knot = int(spans)
    return worth[place, knot] + (spans - knot) * (worth[place, knot + 1] - worth[place, knot])


STRETCH = np.dtype([("first", "i8"), ("count", "i8"), ("requests", "f8")], align=True)
"""One span of the future: the requests to expect, and the past trips from which they are drawn."""

_FUTURES = 24
_STEP = 1.4  # in typical gains, for an imbalance of one standard deviation
_MOST_APPROACHES = 6


@inlined
def _count(counts: np.ndarray, place: int, spans: float, vehicles: float) -> None:
    """Share vehicles between the two knots around their time."""
    if spans < SPANS:
        knot = int(spans)
        counts[place, knot] += vehicles * (knot + 1 - spans)
        counts[place, knot + 1] += vehicles * (spans - knot)


@inlined
def _serve(
    balance: np.ndarray, worth: np.ndarray, trip: Record, spans: float,
    travel: TravelMatrix, table: ValueTable, cost_unit: float,
) -> None:  # fmt: skip
    """Move a vehicle in `balance`, if one would gain. It leaves at once, or as late as it may."""
    best, best_place, best_leaves, best_ends = 0.0, -1, 0.0, 0.0
    first, span = travel.approach_start[trip.origin], table.job_time / SPANS_A_JOB
    discount = fall(spans * table.fading / SPANS_A_JOB)
    for index in range(first, min(first + _MOST_APPROACHES, travel.approach_start[trip.origin + 1])):
        approach = travel.approaches[index]
        gain = discount * (trip.value / table.unit - approach.cost / cost_unit)
        if gain < -1.0:
            break
        for is_late in range(2):
            leaves = spans + is_late * (travel.max_wait - approach.drive) / span
            ends = leaves + (approach.drive + trip.duration) / span
            before = worth_at(worth, approach.place, leaves, table.fading)
            score = gain + worth_at(worth, trip.destination, ends, table.fading) - before
            if score > best:
                best, best_place, best_leaves, best_ends = score, approach.place, leaves, ends
    if best_place >= 0:
        _count(balance, best_place, best_leaves, -1.0)
        _count(balance, trip.destination, best_ends, 1.0)


@inlined
def _make_falling(worth: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> None:
    """A vehicle can wait, so one place's worth never rises with time, nor falls below its fixed last knot.

    Knots that break the order are pooled at their mean. `sums` and `sizes` are scratch for the pools.
    """
    pools = 0
    for knot in range(SPANS):
        sums[pools], sizes[pools] = worth[knot], 1
        while pools and sums[pools] * sizes[pools - 1] > sums[pools - 1] * sizes[pools]:
            pools -= 1
            sums[pools] += sums[pools + 1]
            sizes[pools] += sizes[pools + 1]
        pools += 1
    knot = 0
    for pool in range(pools):
        for _ in range(sizes[pool]):
            worth[knot] = max(sums[pool] / sizes[pool], worth[SPANS])
            knot += 1


@kernel(allocates=True)
def solve_plan(
    plan: Plan, table: ValueTable, travel: TravelMatrix, vehicles: np.ndarray,
    job: Record, stretches: np.ndarray, trips: np.ndarray,
) -> None:  # fmt: skip
    """Fill a `plan` that starts now with the mean of the search's second half.

    The `stretches` say what to expect in each span, and point into the past `trips`.
    """
    now, shape = plan.start[0], plan.worth.shape
    worth, supply, balance, squares = np.zeros(shape), np.zeros(shape), np.zeros(shape), np.ones(shape[0])
    sums, sizes = np.zeros(SPANS), np.zeros(SPANS, np.int64)
    for vehicle in vehicles:
        free = max(now, vehicle.free, vehicle.shift_start)
        if free < vehicle.shift_end:
            _count(supply, vehicle.place, (free - now) / plan.span, 1.0)
    for knot in range(SPANS + 1):
        left = max(job.end - now - max(knot * plan.span - table.max_wait, 0.0), 0.0) / table.job_time
        discount, lasting = fall(knot * table.fading / SPANS_A_JOB), 1.0 - fall(left * table.fading)
        usual = table.usual_worth * discount * lasting
        for place in range(shape[0]):
            worth[place, knot], plan.worth[place, knot] = usual, 0.0

    draws = 0
    for future in range(_FUTURES):
        for place in range(shape[0]):
            for knot in range(SPANS + 1):
                balance[place, knot] = supply[place, knot]
        for knot in range(SPANS):
            stretch = stretches[knot]
            count = int(stretch.requests + uniform(job.step, PER_STEP, draws))
            for index in range(count):
                drawn = stretch.first + int(stretch.count * uniform(job.step, PER_STEP, draws + 1 + index))
                trip, spans = trips[drawn % len(trips)], knot + (index + 0.5) / count
                _serve(balance, worth, trip, spans, travel, table, job.unit)
            draws += 1 + count
        for place in range(shape[0]):
            for knot in range(SPANS):
                squares[place] += balance[place, knot] ** 2 / SPANS
            for knot in range(SPANS):
                worth[place, knot] -= _STEP * balance[place, knot] / math.sqrt(squares[place])
            _make_falling(worth[place], sums, sizes)
            if 2 * future >= _FUTURES:
                for knot in range(SPANS + 1):
                    plan.worth[place, knot] += worth[place, knot] * 2 / _FUTURES
