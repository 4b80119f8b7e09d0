"""What the price network sees of an offer, and how its output becomes a score. Nothing here has a unit."""

import math

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.environments.matching.state import State
from matchwright.policies.matching.chooser import Chooser
from matchwright.policies.matching.forecast_state import pace

PRICE_FEATURES = (
    "share_to_come", "closing", "arrivals_per_resource", "crowding", "ending",
    "all_share_left", "episode_rate", "offers",
    "gain", "displaced", "bite", "share_left", "pace", "anchor",
    "demand", "sole_demand", "evidence", "seen_against_rivals", "mean_worth", "best_worth",
)  # fmt: skip
(
    _SHARE_TO_COME, _CLOSING, _ARRIVALS_PER_RESOURCE, _CROWDING, _ENDING,
    _ALL_SHARE_LEFT, _EPISODE_RATE, _OFFERS,
    _GAIN, _DISPLACED, _BITE, _SHARE_LEFT, _PACE, ANCHOR,
    _DEMAND, _SOLE_DEMAND, _EVIDENCE, _SEEN_AGAINST_RIVALS, _MEAN_WORTH, _BEST_WORTH,
) = range(len(PRICE_FEATURES))  # fmt: skip
PRICE_FEATURE_COUNT = len(PRICE_FEATURES)

GUARD_FEATURES = ("safe", "margin", "skip_safe", "skip_margin", "is_experts", "behind")
_SAFE, _MARGIN, _SKIP_SAFE, _SKIP_MARGIN, _IS_EXPERTS, _BEHIND = range(
    PRICE_FEATURE_COUNT, PRICE_FEATURE_COUNT + len(GUARD_FEATURES)
)
GUARD_FEATURE_COUNT = len(GUARD_FEATURES)

_LEAST_RATE_TOLERANCE = 1.25
_TINY = 1e-300


@inlined
def balance(one: float, other: float) -> float:
    """Compare two amounts on -1 to 1: a bounded, cheap stand-in for the logarithm of their ratio."""
    return (one - other) / (one + other + _TINY)


@inlined
def working_rate(network: Chooser, totals: Record) -> float:
    """The worth of a unit of use: as in training, unless the episode is plainly in other units."""
    if network.legal_only:
        return network.rate * totals.level
    # Policies of format version 1 judge that by the plain mean of all edges.
    if totals.worth_sum <= 0.0 or totals.use_sum <= 0.0:
        return network.rate
    own = totals.worth_sum / totals.use_sum
    tolerance = _LEAST_RATE_TOLERANCE + network.rate_spread / math.sqrt(totals.seen)
    # A few small values are no evidence, since their mean can be any fraction of the usual one.
    if own > network.rate * tolerance or (totals.seen >= 3.0 and own * tolerance < network.rate):
        return own
    return network.rate


@inlined
def typical_use(totals: Record) -> float:
    return totals.use_sum / totals.seen if totals.use_sum > 0.0 else 1.0


@inlined
def write_price_rows(
    rows: np.ndarray, network: Chooser, state: State, offers: np.ndarray, count: int, rate: float
) -> None:
    """Describe each offer, and set the line `price + slope x output` on which the network moves its price."""
    totals = state.totals
    to_come, mean_use = totals.to_come, typical_use(totals)
    per_gain, per_size = 1.0 / (rate * mean_use), 1.0 / totals.size
    mean_worth, mean_seen = totals.worth_sum / totals.seen, totals.seen * per_size
    slots_left = max(totals.capacity - totals.used, 0.0) / mean_use
    # A resource's own history is thin at first, so it is blended with one edge of the average resource's.
    prior_steps = (totals.step + 1.0) / mean_seen
    ahead = (to_come - 1.0) / (totals.step + 1.0 + prior_steps)
    prior_claim = prior_steps * per_size
    # Capacity is worth nothing after the last arrival, and training sees too few endings to learn that well.
    fading_rate = rate * (1.0 - 1.0 / (to_come * to_come))
    rivals_seen = 0.0
    for index in range(count):
        rivals_seen += state.resources[offers[index].resource].seen
    rivals_seen /= count
    last_pace = pace_factor = 1.0

    for index in range(count):
        offer, row = offers[index], rows[index]
        resource = state.resources[offer.resource]
        per_edge = 1.0 / (resource.seen + 1.0)
        use_ahead = (resource.use_sum + mean_use) * per_edge * ahead
        own_pace = pace(totals, resource)
        anchor = network.prices[network.slot[totals.first_row + offer.resource]] / network.rate
        if own_pace != last_pace:  # a power is slow, and untouched resources often share their pace
            last_pace, pace_factor = own_pace, own_pace**network.exponent
        anchor *= pace_factor
        offer.price, offer.slope = fading_rate * anchor, fading_rate * (0.5 * anchor + 0.25)

        row[_SHARE_TO_COME] = 2.0 * totals.share_to_come - 1.0
        row[_CLOSING] = balance(2.0 * (to_come - 1.0), totals.size)
        row[_ARRIVALS_PER_RESOURCE] = balance(to_come, 3.0 * slots_left)
        row[_CROWDING] = min(2.0 * slots_left / to_come, 4.0)
        row[_ENDING] = 4.0 / (to_come + 1.0)
        row[_ALL_SHARE_LEFT] = 1.0 - 2.0 * totals.used / (totals.capacity + _TINY)
        row[_EPISODE_RATE] = min(mean_worth * per_gain, 4.0) - 1.0
        row[_OFFERS] = 2.0 / count - 1.0
        row[_GAIN] = min(offer.gain * per_gain, 5.0) - 1.0
        row[_DISPLACED] = min((offer.worth - offer.gain) * per_gain, 5.0)
        row[_BITE] = balance(offer.use, resource.left)
        row[_SHARE_LEFT] = resource.left / (resource.capacity + _TINY) - 1.0
        row[_PACE] = 2.0 * balance(own_pace, 1.0)
        row[ANCHOR] = min(anchor, 5.0) - 1.0
        row[_DEMAND] = 2.0 * balance(use_ahead * (resource.seen + 1.0), 3.0 * resource.left)
        row[_SOLE_DEMAND] = 2.0 * balance(use_ahead * (resource.claim_sum + prior_claim), 2.0 * resource.left)
        row[_EVIDENCE] = 1.0 - 4.0 * per_edge
        row[_SEEN_AGAINST_RIVALS] = 4.0 * balance(resource.seen, rivals_seen)
        row[_MEAN_WORTH] = 2.0 * (min((resource.worth_sum + mean_worth) * per_edge * per_gain, 5.0) - 1.0)
        row[_BEST_WORTH] = min(resource.worth_max * per_gain, 6.0) - 1.5


@inlined
def write_guard_features(
    row: np.ndarray, margin: float, skip_margin: float, is_experts: bool, behind: float
) -> None:
    """The margins are in typical gains, and `behind` in typical uses."""
    row[_SAFE] = 1.0 if margin >= 0.0 else -1.0
    row[_MARGIN] = 2.0 * margin / (1.0 + abs(margin))
    row[_SKIP_SAFE] = 1.0 if skip_margin >= 0.0 else -1.0
    row[_SKIP_MARGIN] = 2.0 * skip_margin / (1.0 + abs(skip_margin))
    row[_IS_EXPERTS] = 1.0 if is_experts else 0.0
    row[_BEHIND] = 2.0 * behind / (1.0 + abs(behind))


@inlined
def write_roster_features(
    rows: np.ndarray, first: int, network: Chooser, state: State, offers: np.ndarray, count: int
) -> None:
    """The share used of each known resource, since a price depends on which substitutes remain.

    One that is not on the roster counts as used up. An unknown resource is told nothing.
    """
    known, first_row = len(network.prices) - 1, state.totals.first_row
    shared = rows[count]
    for slot in range(known):
        shared[first + slot] = 1.0
    for position in range(state.totals.size):
        slot, resource = network.slot[first_row + position], state.resources[position]
        if slot < known:
            shared[first + slot] = 1.0 - resource.left / (resource.capacity + _TINY)
    for index in range(count):
        is_known = network.slot[first_row + offers[index].resource] < known
        for column in range(first, first + known):
            rows[index, column] = shared[column] if is_known else 0.0


@inlined
def write_extras(
    row: np.ndarray, first: int, network: Chooser, roster_row: int, arrival: int, edge: int
) -> None:
    """Append the user's own features of the resource, the arrival and the edge."""
    for extras, index in (
        (network.resource_extras, roster_row),
        (network.arrival_extras, arrival),
        (network.edge_extras, edge),
    ):
        for column in range(extras.shape[1]):
            row[first + column] = extras[index, column]
        first += extras.shape[1]
