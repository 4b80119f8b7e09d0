"""Find a plan: the prices of a flow of the present fleet through sampled futures.

Each step of the search lets one future's requests take the vehicle that is best at the prices so far. It then
raises the worth where more vehicles left than came, and lowers it where more came than left. This is
stochastic gradient descent on the dual of the flow.
"""

import math

import numpy as np

from matchwright.compiled import Record, inlined, kernel, record_type
from matchwright.policies.dispatch.plan import SPANS, SPANS_A_JOB, Plan, worth_at
from matchwright.policies.dispatch.roads import Roads
from matchwright.policies.dispatch.worth import Table, fall
from matchwright.policies.engine.chance import PER_STEP, uniform

STRETCH = record_type(whole="first count", real="requests")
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
    roads: Roads, table: Table, cost_unit: float,
) -> None:  # fmt: skip
    """Move a vehicle in `balance`, if one would gain. It leaves at once, or as late as it may."""
    best, best_place, best_leaves, best_ends = 0.0, -1, 0.0, 0.0
    first, span = roads.approach_start[trip.origin], table.job_time / SPANS_A_JOB
    discount = fall(spans * table.fading / SPANS_A_JOB)
    for index in range(first, min(first + _MOST_APPROACHES, roads.approach_start[trip.origin + 1])):
        approach = roads.approaches[index]
        gain = discount * (trip.value / table.unit - approach.cost / cost_unit)
        if gain < -1.0:
            break
        for is_late in range(2):
            leaves = spans + is_late * (roads.max_wait - approach.drive) / span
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
    plan: Plan, table: Table, roads: Roads, vehicles: np.ndarray,
    job: Record, stretches: np.ndarray, trips: np.ndarray,
) -> None:  # fmt: skip
    """Fill `plan.worth` with the mean of the search's second half. `trips` are REQUESTs."""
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
                _serve(balance, worth, trip, spans, roads, table, job.unit)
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
