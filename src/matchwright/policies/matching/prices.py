"""What the price rules charge for an offer. The price network starts from the same charges.

With bundles or minimums, each row pays for the capacity that it takes. While its resource is short, it gets a
*subsidy* for each unit that it delivers. The subsidy rises when delivery falls behind its pace, and never
exceeds the penalty.

A returning resource charges the implied cost of Erlang's loss system (Krishnan and Ott, 1986): with n of C
units busy under a load A, one more job turns away E(A, C) / E(A, n) later ones, where E is Erlang's formula.
"""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SECOND
from matchwright.data.wall_clock import DAY
from matchwright.environments.matching.state import State, Stream
from matchwright.environments.matching.step import row_count, shortfall
from matchwright.policies.matching.chooser import BEST_ONLINE, DUAL_DESCENT, POSTED_PRICES, POWER, Chooser
from matchwright.policies.matching.forecast_state import ForecastState, pace, recent_rate, usual_count

_STEADYING = 4.0  # arrivals, so that the last few do not make an episode look busy
_ERLANG_TERMS = 30  # the recursion has forgotten its start after these


@inlined
def _descended_price(rule: Chooser, totals: Record, resource: Record, start: float) -> float:
    """The price only falls between matches, so it is brought up to date when it is read."""
    price = resource.price if resource.priced_at > 0 else start
    planned_use = resource.capacity / max(totals.forecast, 1)
    return max(0.0, price - rule.step * planned_use * (totals.step - resource.priced_at))


@inlined
def descend(rule: Chooser, state: State, offer: Record) -> None:
    """Dual descent's update of the resource that was matched."""
    totals, resource = state.totals, state.resources[offer.resource]
    price = _descended_price(
        rule, totals, resource, rule.prices[rule.slot[totals.first_row + offer.resource]]
    )
    resource.price = max(0.0, price + rule.step * (offer.use - resource.capacity / max(totals.forecast, 1)))
    resource.priced_at = totals.step + 1


@inlined
def _marginal_value(rule: Chooser, state: State, position: int) -> float:
    """What the best online policy would lose with one unit less of a resource."""
    cell, stride, own_stride = 0, 1, 1
    for other in range(state.totals.size):
        if other == position:
            own_stride = stride
        cell += int(state.resources[other].left) * stride
        stride *= int(state.resources[other].capacity) + 1
    after = min(int(state.totals.to_come) - 1, len(rule.table) - 1)
    return rule.table[after, cell] - rule.table[after, cell - own_stride]


@inlined
def unit_price(rule: Chooser, state: State, position: int) -> float:
    """Of capacity that is used once, a resource at a time."""
    totals, resource = state.totals, state.resources[position]
    if rule.kind == POSTED_PRICES:
        return resource.price
    if rule.kind == BEST_ONLINE:
        return _marginal_value(rule, state, position)
    fitted = rule.prices[rule.slot[totals.first_row + position]]
    if rule.kind == DUAL_DESCENT:
        return _descended_price(rule, totals, resource, fitted)
    return fitted * pace(totals, resource) ** rule.exponent


@inlined
def busyness(rule: Chooser, totals: Record) -> float:
    """The arrivals to come, over those that the training data had from this point on."""
    return (totals.to_come + _STEADYING) / (rule.usual_count * (1.0 - totals.progress) + _STEADYING)


@inlined
def _interpolated(values: np.ndarray, level: float) -> float:
    level = min(max(level, 0.0), len(values) - 1.0)
    below = min(int(level), len(values) - 2)
    return values[below] + (level - below) * (values[below + 1] - values[below])


@inlined
def _displaced(rule: Chooser, totals: Record, slot: int, left: float, use: float) -> float:
    """What a resource's programme loses with this use. Twice the demand is met as by half the capacity."""
    periods = len(rule.table) // len(rule.level_sizes)
    values = rule.table[slot * periods + min(int(totals.progress * periods + 1e-9), periods - 1)]
    busy = busyness(rule, totals)
    size = rule.level_sizes[slot] * busy
    return busy * (_interpolated(values, left / size) - _interpolated(values, (left - use) / size))


@inlined
def behind_pace(stream: Stream, state: State, position: int) -> float:
    """The share of a minimum that is open, over the share of the arrivals that are to come. 1 is on pace."""
    minimum = stream.minimum[state.totals.first_row + position]
    return shortfall(stream, state, position) / max(minimum * state.totals.share_to_come, 1e-300)


@inlined
def contract_cost(rule: Chooser, factor: float, stream: Stream, state: State, offer: Record) -> float:
    """The prices of an offer's rows less their subsidies. `factor` multiplies what was fitted."""
    totals, cost = state.totals, 0.0
    for edge in range(offer.edge, offer.edge + row_count(stream, offer.edge)):
        position, use = stream.edge_resource[edge], stream.use[edge]
        resource, slot = state.resources[position], rule.slot[totals.first_row + position]
        if rule.kind == POSTED_PRICES:
            cost += factor * max(resource.price, 0.0) * use
        elif len(rule.level_sizes):
            cost += factor * _displaced(rule, totals, slot, resource.left, use)
        else:
            cost += factor * rule.prices[slot] * pace(totals, resource) ** rule.exponent * use
        short = shortfall(stream, state, position) if len(stream.minimum) else 0.0
        if short > 0.0:
            if rule.kind == POSTED_PRICES:
                subsidy = -resource.price
            else:
                subsidy = rule.subsidies[slot] + rule.urgency * (behind_pace(stream, state, position) - 1.0)
            cost -= min(max(factor * subsidy, 0.0), stream.penalty[totals.first_row + position]) * min(
                use, short
            )
    return cost


@inlined
def per_use(cost: float, offer: Record) -> float:
    return cost / offer.use if offer.use > 0.0 else 0.0


class Rush(NamedTuple):
    """What all the offers of one arrival share."""

    rate: float  # usual arrivals a second, over the length of a usual job
    hour: int  # of the day, in the middle of that job
    busy_share: float
    load_factor: float
    price_factor: float


@inlined
def usual_rate(forecast_state: ForecastState, clock: Record, start: int, seconds: float) -> float:
    stop = min(start + round(seconds * SECOND), clock.end)
    count = usual_count(forecast_state.week, clock, stop) - usual_count(forecast_state.week, clock, start)
    return count * SECOND / max(stop - start, 1)


@inlined
def rush_now(rule: Chooser, forecast_state: ForecastState, stream: Stream, totals: Record) -> Rush:
    clock = stream.clocks[totals.episode]
    rate = usual_rate(forecast_state, clock, totals.now, rule.job_seconds)
    offset = clock.offset if totals.now < clock.change_at else clock.later_offset
    hour = (totals.now + offset + round(0.5 * rule.job_seconds * SECOND)) % DAY * rule.table.shape[1] // DAY
    busy_share = max(totals.used, 0.0) / (totals.capacity + 1e-300)
    load_factor = rate * recent_rate(totals) ** rule.powers[POWER.recent]
    return Rush(rate, hour, busy_share, load_factor, (0.5 + busy_share) ** rule.powers[POWER.fleet])


@inlined
def _jobs_turned_away(load: float, busy: int, units: int) -> float:
    """By the recursion 1/E(A, k) = 1 + k/A x 1/E(A, k - 1)."""
    per_load, inverse = 1.0 / max(load, 1e-3), 1.0
    for unit in range(max(busy - _ERLANG_TERMS, 0) + 1, busy + 1):
        inverse = min(1.0 + unit * per_load * inverse, 1e200)
    before = inverse
    for unit in range(busy + 1, units + 1):
        inverse = 1.0 + unit * per_load * inverse
        if inverse > 1e6 * before:
            break
    return before / inverse


@inlined
def seconds_held(stream: Stream, totals: Record, offer: Record) -> float:
    """Time after the shift or the episode costs nothing."""
    closes = min(stream.shifts[totals.first_row + offer.resource, 1], stream.clocks[totals.episode].end)
    return min(stream.duration[offer.edge], max(closes - totals.now, 0) / SECOND)


@inlined
def holding_price(rule: Chooser, rush: Rush, stream: Stream, state: State, offer: Record) -> float:
    """Per unit of use. `rule.table` has each resource's jobs' seconds per arrival, by the hour."""
    totals, resource = state.totals, state.resources[offer.resource]
    slot = rule.slot[totals.first_row + offer.resource]
    busy = round((resource.capacity - resource.left) / rule.job_use)
    units = busy + max(round(min(resource.left / rule.job_use, 1e6)), 1)
    lost = _jobs_turned_away(rule.table[slot, rush.hour] * rush.load_factor, busy, units)
    length = seconds_held(stream, totals, offer) / rule.job_seconds
    shape = lost ** rule.powers[POWER.loss] * length ** rule.powers[POWER.length]
    return rule.prices[slot] * rush.price_factor * shape
