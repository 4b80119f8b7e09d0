"""The problems' rules: which matches are legal, what they earn and what they change.

Training, backtest and serving all go through these functions.
"""

import math

import numpy as np

from matchwright.compiled import Record, inlined, record_type
from matchwright.episodes.arrays import NONE
from matchwright.simulator.ledger import Account
from matchwright.simulator.stream import COVERAGE, FREE_DISPOSAL, PART_PAY, POOLED, Stream

MONEY_TOLERANCE = 1e-13
"""A share of the capacity. It is far above the error of writing decimals in binary, and far below a cent."""

OFFER = record_type(whole="resource edge", real="worth gain use price score slope chance")
"""A legal match. `use` is what it would really take. The last four fields are the policy's to write."""


@inlined
def fits(stream: Stream, resource: Record, use: float) -> bool:
    if stream.variant == FREE_DISPOSAL:
        return True
    if stream.variant == PART_PAY and resource.left > 0.0:
        return True
    return use <= resource.left + MONEY_TOLERANCE * resource.capacity


@inlined
def edge_worth(stream: Stream, account: Account, arrival: int, edge: int) -> float:
    """What an edge would earn in a fresh episode."""
    if stream.variant != COVERAGE:
        return stream.value[edge]
    row, arrival_type = account.totals.first_row + stream.edge_resource[edge], stream.arrival_type[arrival]
    worth = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        worth += stream.interests[arrival_type, stream.topic[place]]
    return worth


@inlined
def write_offer(
    offer: Record, stream: Stream, account: Account, arrival: int, edge: int, worth: float
) -> None:
    """Work out the gain and use of an edge that fits."""
    position = stream.edge_resource[edge]
    resource = account.resources[position]
    gain, use = worth, stream.use[edge]
    if stream.variant == PART_PAY:
        if use > resource.left + MONEY_TOLERANCE * resource.capacity:
            gain, use = worth / use * resource.left, resource.left
    elif stream.variant == POOLED:
        if resource.group != NONE:
            gain = max(0.0, worth - account.resources[resource.group].group_best)
    elif stream.variant == FREE_DISPOSAL:
        if resource.left >= 1.0:
            gain = max(0.0, worth)
        elif resource.kept_count > 0:
            gain = max(0.0, worth - account.kept[position, resource.kept_count - 1])
        else:
            gain = 0.0
    elif stream.variant == COVERAGE:
        row, arrival_type = account.totals.first_row + position, stream.arrival_type[arrival]
        gain = 0.0
        for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
            topic = stream.topic[place]
            if not account.covered[arrival_type, topic]:
                gain += stream.interests[arrival_type, topic]
    offer.resource, offer.edge = position, edge
    offer.worth, offer.gain, offer.use = worth, gain, use


@inlined
def offer_resource(offer: Record, stream: Stream, account: Account, arrival: int, position: int) -> bool:
    """Write the offer of one resource, whatever its gain. False if the match is not legal."""
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if stream.edge_resource[edge] == position:
            if not fits(stream, account.resources[position], stream.use[edge]):
                return False
            write_offer(offer, stream, account, arrival, edge, edge_worth(stream, account, arrival, edge))
            return True
    return False


@inlined
def receive(offers: np.ndarray, stream: Stream, account: Account, arrival: int) -> int:
    """Add an arrival's edges to the history, list its legal matches of positive gain, and count them."""
    first, stop = stream.edge_start[arrival], stream.edge_start[arrival + 1]
    totals, count = account.totals, 0
    claim = 1.0 / max(stop - first, 1)
    for edge in range(first, stop):
        resource = account.resources[stream.edge_resource[edge]]
        worth, use = edge_worth(stream, account, arrival, edge), stream.use[edge]
        useful = max(worth, 0.0)
        resource.seen += 1.0
        resource.worth_sum += useful
        resource.worth_squares += useful * useful
        resource.worth_max = max(resource.worth_max, useful)
        resource.use_sum += use
        resource.claim_sum += claim
        totals.worth_sum += useful
        totals.use_sum += use
        if fits(stream, resource, use):
            write_offer(offers[count], stream, account, arrival, edge, worth)
            if offers[count].gain > 0.0:
                count += 1
    totals.seen += stop - first
    return count


@inlined
def _spend(resource: Record, use: float) -> None:
    # A compensated sum, so that a million small bids drift no further than one.
    rounded = resource.left - use
    error = resource.left_error + ((resource.left - rounded) - use)
    resource.left = rounded + error
    resource.left_error = error - (resource.left - rounded)
    if resource.left <= MONEY_TOLERANCE * resource.capacity:
        resource.left = resource.left_error = 0.0


@inlined
def _keep(kept: np.ndarray, resource: Record, value: float) -> None:
    """Insert a value among the kept ones, dropping the least if there is no room."""
    if resource.left >= 1.0:
        resource.left -= 1.0
        resource.kept_count += 1
    place = resource.kept_count - 1
    while place > 0 and kept[place - 1] < value:
        kept[place] = kept[place - 1]
        place -= 1
    kept[place] = value
    growth = 1.0 + 1.0 / resource.capacity
    weight, weighted = 1.0, 0.0
    for place in range(resource.kept_count):
        weighted += weight * kept[place]
        weight *= growth
    all_weights = resource.capacity * math.expm1(resource.capacity * math.log1p(1.0 / resource.capacity))
    resource.kept_average = weighted / all_weights


@inlined
def accept(offer: Record, stream: Stream, account: Account, arrival: int) -> None:
    """Make a match."""
    totals, resource = account.totals, account.resources[offer.resource]
    left_before = resource.left
    if stream.variant != FREE_DISPOSAL:
        _spend(resource, offer.use)
    elif offer.gain > 0.0:
        _keep(account.kept[offer.resource], resource, offer.worth)
    if resource.group != NONE:
        leader = account.resources[resource.group]
        leader.group_best = max(leader.group_best, offer.worth)
    if stream.variant == COVERAGE:
        row, arrival_type = totals.first_row + offer.resource, stream.arrival_type[arrival]
        for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
            account.covered[arrival_type, stream.topic[place]] = True
    totals.gain_min = min(totals.gain_min, offer.gain) if totals.matches else offer.gain
    totals.gain_max = max(totals.gain_max, offer.gain)
    totals.gain_squares += offer.gain * offer.gain
    totals.value += offer.gain
    totals.used += left_before - resource.left
    totals.matches += 1
