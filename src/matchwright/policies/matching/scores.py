"""How each rule and network scores an arrival's offers. Skipping scores 0. See docs/policies.md."""

import math

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SKIP
from matchwright.environments.matching.state import FREE_DISPOSAL, State, Stream
from matchwright.policies.matching.chooser import (
    BALANCE,
    EXPONENTIAL_AVERAGE,
    INVARIANT_WITH_HISTORY,
    LEAST_SEEN,
    MSVV,
    PERTURBED_GREEDY,
    PRICE_NETWORK,
    RANDOM_THRESHOLD,
    RANKING,
    RETURNING_PRICES,
    THRESHOLD,
    Chooser,
    price_factor,
    scarcity,
)
from matchwright.policies.matching.features import (
    CONTRACT,
    GUARD,
    JOBS,
    PRICE,
    RETURN,
    typical_use,
    working_rate,
    write_contract_rows,
    write_extras,
    write_guard_features,
    write_invariant_rows,
    write_price_rows,
    write_return_rows,
    write_roster_features,
)
from matchwright.policies.matching.forecast_state import ForecastState, pace
from matchwright.policies.matching.prices import contract_cost, holding_price, per_use, rush_now, unit_price
from matchwright.policies.matching.reserve import PackedGuard
from matchwright.policies.perceptron import Perceptron, evaluate
from matchwright.policies.rollout_buffer import PER_EPISODE, PER_RESOURCE, PER_TIE, uniform

_TIE = 1e-13
"""Scores this close, relatively, are equal in decimal arithmetic."""


@inlined
def _score_offer(rule: Chooser, factor: float, stream: Stream, state: State, offer: Record) -> None:
    """`factor` multiplies fitted prices. The price stays NaN for a rule that has none."""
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
    else:
        offer.price = unit_price(rule, state, offer.resource) * factor
        offer.score = offer.gain - offer.price * offer.use
        if stream.variant == FREE_DISPOSAL:
            # The value displaced counts towards the price, and a skip never beats a gain.
            offer.score = max(min(offer.gain, offer.worth - offer.price), 1e-9 * offer.gain)


@inlined
def score_by_rule(
    rule: Chooser, forecast_state: ForecastState, stream: Stream, state: State, offers: np.ndarray, count: int
) -> None:
    factor = price_factor(rule, state.totals)
    if rule.kind == RETURNING_PRICES:
        rush = rush_now(rule, forecast_state, stream, state.totals)
        for index in range(count):
            offer = offers[index]
            offer.price = holding_price(rule, rush, stream, state, offer) * factor
            offer.score = offer.gain - offer.price * offer.use
    else:
        for index in range(count):
            _score_offer(rule, factor, stream, state, offers[index])


@inlined
def anchor_score(
    network: Chooser, forecast_state: ForecastState, stream: Stream, state: State, offer: Record
) -> float:
    """The fitted price rule's opinion of an offer, which an anchored network adds to its own score."""
    totals = state.totals
    if stream.returning:
        price = holding_price(
            network, rush_now(network, forecast_state, stream, totals), stream, state, offer
        )
    else:
        price = network.prices[network.slot[totals.first_row + offer.resource]]
        price *= pace(totals, state.resources[offer.resource]) ** network.exponent
    price *= scarcity(network, totals)
    surplus = offer.gain - price * totals.level * offer.use
    if stream.variant == FREE_DISPOSAL:  # the value displaced counts towards the price
        surplus = max(min(offer.gain, offer.worth - price * totals.level), 1e-6 * offer.gain)
    return network.anchor_weight * surplus / (network.unit * totals.level)


@inlined
def slot_of(network: Chooser, state: State, offers: np.ndarray, index: int, count: int) -> int:
    if index == count:
        return len(network.prices) - 1
    return network.slot[state.totals.first_row + offers[index].resource]


@inlined
def score_by_network(
    network: Chooser,
    perceptron: Perceptron,
    forecast_state: ForecastState,
    guard: PackedGuard,
    stream: Stream,
    ours: State,
    theirs: State,
    arrival: int,
    offers: np.ndarray,
    count: int,
    rows: np.ndarray,
) -> None:
    """Score offers 0 to `count`, the last being the skip, and give each the slope d score / d output."""
    is_price = network.kind == PRICE_NETWORK
    rate = working_rate(network, ours.totals)
    per_gain = 1.0 / (rate * typical_use(ours.totals))
    if is_price:
        if stream.returning:
            write_return_rows(rows, network, forecast_state, stream, ours, offers, count, rate)
            first_extra = len(RETURN) + network.sees_jobs * len(JOBS)
        else:
            write_price_rows(rows, network, ours, offers, count, rate)
            first_extra = len(PRICE) + network.sees_guard * len(GUARD)
        if stream.has_contracts:
            write_contract_rows(rows, network, stream, ours, offers, count, rate, per_gain)
            first_extra += len(CONTRACT)
        if network.sees_roster:
            write_roster_features(rows, first_extra, network, ours, offers, count)
            first_extra += len(network.prices) - 1
        for index in range(count if network.sees_guard or rows.shape[1] > first_extra else 0):
            offer, row = offers[index], rows[index]
            write_extras(
                row, first_extra, network, ours.totals.first_row + offer.resource, arrival, offer.edge
            )
            if network.sees_guard:
                write_guard_features(row, guard, stream, ours, theirs, arrival, offer, per_gain)
    else:
        unit = network.unit * ours.totals.level
        write_invariant_rows(rows, ours, offers, count, unit, network.kind == INVARIANT_WITH_HISTORY)

    offers[count].score, charged = 0.0, scarcity(network, ours.totals)
    for index in range(count if is_price else count + 1):
        offer = offers[index]
        output = evaluate(perceptron, rows, index, slot_of(network, ours, offers, index, count))
        if is_price:
            offer.price = (offer.price + offer.slope * output) * charged
            offer.score = (offer.gain - offer.price * offer.use) * per_gain
            offer.slope *= -offer.use * per_gain * charged
        else:
            offer.price, offer.score, offer.slope = np.nan, output, 1.0
            if index < count and network.anchor_weight > 0.0:
                offer.score += anchor_score(network, forecast_state, stream, ours, offer)
    for index in range(count + 1):
        offers[index].score -= offers[count].score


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
