"""How the networks that run inside the kernel score offers and draw a choice."""

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SKIP
from matchwright.environments.matching.state import FREE_DISPOSAL, State, Stream
from matchwright.policies.matching.chooser import INVARIANT_WITH_HISTORY, PRICE_NETWORK, Chooser, scarcity
from matchwright.policies.matching.contract_prices import (
    CONTRACT_FEATURE_COUNT,
    write_contract_rows,
)
from matchwright.policies.matching.forecast_state import ForecastState, pace
from matchwright.policies.matching.history_features import write_invariant_rows
from matchwright.policies.matching.price_features import (
    GUARD_FEATURE_COUNT,
    PRICE_FEATURE_COUNT,
    typical_use,
    working_rate,
    write_extras,
    write_guard_features,
    write_price_rows,
    write_roster_features,
)
from matchwright.policies.matching.reserve import PackedGuard, margin, reserve_change
from matchwright.policies.matching.return_prices import (
    JOB_FEATURE_COUNT,
    RETURN_FEATURE_COUNT,
    holding_price,
    rush_now,
    write_return_rows,
)
from matchwright.policies.perceptron import Perceptron, evaluate
from matchwright.policies.rollout_buffer import (
    IMITATE,
    RolloutBuffer,
    count_choice,
    draw,
    record,
    softmax,
    thinning_bar,
)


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


_AMPLE_MARGIN = 10.0
"""What a network that was trained with a guard is shown when it plays without one."""


@inlined
def _slot(network: Chooser, state: State, offers: np.ndarray, index: int, count: int) -> int:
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
    rate, mean_use = working_rate(network, ours.totals), typical_use(ours.totals)
    per_gain = 1.0 / (rate * mean_use)
    if is_price:
        if stream.returning:
            write_return_rows(rows, network, forecast_state, stream, ours, offers, count, rate)
            first_extra = RETURN_FEATURE_COUNT + network.sees_jobs * JOB_FEATURE_COUNT
        else:
            write_price_rows(rows, network, ours, offers, count, rate)
            first_extra = PRICE_FEATURE_COUNT + network.sees_guard * GUARD_FEATURE_COUNT
        if stream.has_contracts:
            write_contract_rows(rows, network, stream, ours, offers, count, rate, per_gain)
            first_extra += CONTRACT_FEATURE_COUNT
        if network.sees_roster:
            write_roster_features(rows, first_extra, network, ours, offers, count)
            first_extra += len(network.prices) - 1
        for index in range(count if network.sees_guard or rows.shape[1] > first_extra else 0):
            offer, row = offers[index], rows[index]
            write_extras(
                row, first_extra, network, ours.totals.first_row + offer.resource, arrival, offer.edge
            )
            if network.sees_guard and guard.active:
                change = reserve_change(guard, stream, ours, theirs, arrival, offer)
                write_guard_features(
                    row,
                    margin(guard, ours, theirs, offer.gain, change) * per_gain,
                    margin(guard, ours, theirs, 0.0, 0.0) * per_gain,
                    guard.expert_choice[arrival] == offer.resource,
                    (theirs.resources[offer.resource].left - ours.resources[offer.resource].left) / mean_use,
                )
            elif network.sees_guard:
                write_guard_features(row, _AMPLE_MARGIN, _AMPLE_MARGIN, False, 0.0)
    else:
        unit = network.unit * ours.totals.level
        write_invariant_rows(rows, ours, offers, count, unit, network.kind == INVARIANT_WITH_HISTORY)

    offers[count].score, charged = 0.0, scarcity(network, ours.totals)
    for index in range(count if is_price else count + 1):
        offer = offers[index]
        output = evaluate(perceptron, rows, index, _slot(network, ours, offers, index, count))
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
def sample(
    network: Chooser,
    buffer: RolloutBuffer,
    ours: State,
    arrival: int,
    offers: np.ndarray,
    count: int,
    rows: np.ndarray,
    jobs: np.ndarray,
    leader: int,
) -> None:
    """Draw or imitate the `pick` of a job and of each that follows it, and put those in the buffer."""
    entropy, step = softmax(buffer, offers, count), ours.totals.step
    for job_index in range(leader, leader + jobs[leader].later_rollouts + 1):
        job = jobs[job_index]
        if job_index - job.behind != leader:
            continue
        if buffer.mode == IMITATE:
            picked = _label(network, arrival, offers, count)
        else:
            picked = draw(offers, count, job.seed, step)
        job.pick = picked if picked < count else SKIP
        count_choice(job, offers[picked], entropy)

        label_weight = buffer.skip_weight if buffer.mode == IMITATE and picked == count else 1.0
        bar = thinning_bar(buffer, job.seed, step)
        for index in range(count if network.kind == PRICE_NETWORK else count + 1):
            offer, is_picked = offers[index], index == picked
            surprise = abs(is_picked - offer.chance)
            if surprise > bar:
                weight = label_weight * max(1.0, buffer.thinning / surprise)
                slot = _slot(network, ours, offers, index, count)
                record(buffer, rows[index], slot, job_index, step, offer, is_picked, entropy, weight)


@inlined
def _label(network: Chooser, arrival: int, offers: np.ndarray, count: int) -> int:
    for index in range(count):
        if offers[index].choice == network.given[arrival]:
            return index
    return count
