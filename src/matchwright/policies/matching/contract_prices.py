"""What an offer costs where it takes several resources, or helps one towards its minimum.

Each row pays for the capacity that it takes. While its resource is short, it gets a *subsidy* for each unit
that it delivers. The subsidy rises when delivery falls behind its pace, and never exceeds the penalty.
"""

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.environments.matching.state import State, Stream
from matchwright.environments.matching.step import row_count, shortfall
from matchwright.policies.matching.chooser import POSTED_PRICES, Chooser
from matchwright.policies.matching.forecast_state import pace
from matchwright.policies.matching.price_features import ANCHOR, PRICE_FEATURE_COUNT, balance

CONTRACT_FEATURES = ("rows", "surplus", "relief", "short", "behind", "busy")
_ROWS, _SURPLUS, _RELIEF, _SHORT, _BEHIND, _BUSY = range(
    PRICE_FEATURE_COUNT, PRICE_FEATURE_COUNT + len(CONTRACT_FEATURES)
)
CONTRACT_FEATURE_COUNT = len(CONTRACT_FEATURES)

_STEADYING = 4.0  # arrivals, so that the last few do not make an episode look busy


@inlined
def _busy(rule: Chooser, totals: Record) -> float:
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
    busy = _busy(rule, totals)
    size = rule.level_sizes[slot] * busy
    return busy * (_interpolated(values, left / size) - _interpolated(values, (left - use) / size))


@inlined
def _behind(stream: Stream, state: State, position: int) -> float:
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
                subsidy = rule.subsidies[slot] + rule.urgency * (_behind(stream, state, position) - 1.0)
            cost -= min(max(factor * subsidy, 0.0), stream.penalty[totals.first_row + position]) * min(
                use, short
            )
    return cost


@inlined
def per_use(cost: float, offer: Record) -> float:
    return cost / offer.use if offer.use > 0.0 else 0.0


@inlined
def write_contract_rows(
    rows: np.ndarray,
    network: Chooser,
    stream: Stream,
    state: State,
    offers: np.ndarray,
    count: int,
    rate: float,
    per_gain: float,
) -> None:
    """After `write_price_rows`: start each price from the rule's cost, and add CONTRACT_FEATURES."""
    for index in range(count):
        offer, row = offers[index], rows[index]
        cost = contract_cost(network, state.totals.level, stream, state, offer)
        offer.price = per_use(cost, offer)
        offer.slope = 0.5 * min(abs(offer.price), 5.0 * rate) + 0.25 * rate
        row[ANCHOR] = min(max(offer.price / rate, -3.0), 5.0) - 1.0
        row[_ROWS] = 1.0 - 2.0 / row_count(stream, offer.edge)
        row[_SURPLUS] = min(max((offer.gain - cost) * per_gain, -3.0), 3.0)
        row[_RELIEF] = min(offer.relief * per_gain, 5.0)
        row[_SHORT] = row[_BEHIND] = 0.0
        if offer.relief > 0.0:
            minimum = stream.minimum[state.totals.first_row + offer.resource]
            row[_SHORT] = shortfall(stream, state, offer.resource) / max(minimum, 1e-300)
            row[_BEHIND] = 4.0 * balance(_behind(stream, state, offer.resource), 1.0)
        row[_BUSY] = 4.0 * balance(_busy(network, state.totals), 1.0)
