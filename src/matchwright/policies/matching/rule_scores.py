"""How each classical rule scores an offer. docs/policies.md gives their sources and guarantees."""

import math

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SKIP
from matchwright.environments.matching.state import FREE_DISPOSAL, State, Stream
from matchwright.policies.matching.chooser import (
    BALANCE,
    BEST_ONLINE,
    DUAL_DESCENT,
    EXPONENTIAL_AVERAGE,
    LEAST_SEEN,
    MSVV,
    PACED_PRICES,
    PERTURBED_GREEDY,
    POSTED_PRICES,
    RANDOM_THRESHOLD,
    RANKING,
    THRESHOLD,
    Chooser,
)
from matchwright.policies.matching.contract_prices import contract_cost, per_use
from matchwright.policies.matching.forecast_state import pace
from matchwright.policies.rollout_buffer import PER_EPISODE, PER_RESOURCE, PER_TIE, uniform

_TIE = 1e-13
"""Scores this close, relatively, are equal in decimal arithmetic."""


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
def _price(rule: Chooser, state: State, position: int) -> float:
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
def score_by_rule(rule: Chooser, factor: float, stream: Stream, state: State, offer: Record) -> None:
    """Skipping scores 0. `factor` multiplies fitted prices. The price stays NaN for a rule that has none."""
    totals, resource = state.totals, state.resources[offer.resource]
    share_left = resource.left / resource.capacity if resource.capacity > 0.0 else 0.0
    offer.price = np.nan
    if rule.kind == THRESHOLD:
        offer.score = offer.gain if offer.gain >= rule.cutoff * factor else 0.0
    elif rule.kind == RANDOM_THRESHOLD:
        cutoff = rule.cutoff * math.exp(math.floor(uniform(totals.seed, PER_EPISODE, 0) * rule.levels))
        offer.score = 1.0 if offer.gain >= cutoff * factor else 0.0
    elif rule.kind == RANKING:
        offer.score = 1.0 - uniform(totals.seed, PER_RESOURCE, offer.resource)
    elif rule.kind == PERTURBED_GREEDY:
        offer.score = offer.gain * -math.expm1(uniform(totals.seed, PER_RESOURCE, offer.resource) - 1.0)
    elif rule.kind == BALANCE:
        offer.score = 1.0 + share_left
    elif rule.kind == MSVV:
        # With part-pay the rule ranks by the whole bid. The floor keeps a match that uses nothing.
        offer.score = offer.worth * max(-math.expm1(-share_left), 1e-12)
    elif rule.kind == LEAST_SEEN:
        offer.score = (
            1.0 + totals.step - resource.seen + 1.0 + 0.5 * resource.left / max(totals.capacity, 1e-300)
        )
    elif rule.kind == EXPONENTIAL_AVERAGE:
        offer.price = resource.kept_average
        offer.score = offer.worth - offer.price
    elif stream.has_contracts:
        cost = contract_cost(rule, factor, stream, state, offer)
        offer.price, offer.score = per_use(cost, offer), offer.gain - cost
    elif rule.kind in (PACED_PRICES, DUAL_DESCENT, POSTED_PRICES, BEST_ONLINE):
        offer.price = _price(rule, state, offer.resource) * factor
        offer.score = offer.gain - offer.price * offer.use
        if stream.variant == FREE_DISPOSAL:
            # The value displaced counts towards the price, and a skip never beats a gain.
            offer.score = max(min(offer.gain, offer.worth - offer.price), 1e-9 * offer.gain)


@inlined
def best_offer(offers: np.ndarray, count: int, totals: Record, random_ties: bool) -> int:
    """The index of the highest positive score, or SKIP."""
    best, best_score, tied = SKIP, 0.0, 1
    for index in range(count):
        score = offers[index].score
        if score > best_score * (1.0 + _TIE):
            best, best_score, tied = index, score, 1
        elif random_ties and best != SKIP and score >= best_score * (1.0 - _TIE):
            tied += 1
            if uniform(totals.seed, PER_TIE, totals.step * 1_000_003 + index) * tied < 1.0:
                best = index
    return best
