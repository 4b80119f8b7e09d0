"""Which matches are legal, what they earn and what they change, put together from the variants' hooks.

These are parts of kernels. They take the `stream` of episodes, the `state` of one, the number of an `arrival`
or an `edge` in the stream, a resource's `position` on the roster, and `offers` to write in.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from matchwright.compiled import Record, callable_in_kernels, inlined
from matchwright.data.arrays import NONE
from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, PART_PAY, POOLED, State, Stream
from matchwright.problems import contracts, returns, scorings
from matchwright.problems.problem import VARIANTS

_Hook = Callable[..., Any]


def _both_allow(earlier: _Hook, hook: _Hook, bit: int) -> _Hook:
    @inlined
    def both(stream: Stream, state: State, edge: int) -> bool:
        if stream.variants & bit and not hook(stream, state, edge):
            return False
        return earlier(stream, state, edge)

    return both


def _one_then_other(earlier: _Hook, hook: _Hook, bit: int) -> _Hook:
    @inlined
    def both(stream: Stream, state: State, offer: Record) -> None:
        earlier(stream, state, offer)
        if stream.variants & bit:
            hook(stream, state, offer)

    return both


# A hook runs only if its variant's bit is set in `stream.variants`, which is constant throughout a call.
allows: _Hook = inlined(lambda stream, state, edge: True)
on_match: _Hook = inlined(lambda stream, state, offer: None)
for _index, _variant in enumerate(VARIANTS):
    if _variant.allows:
        allows = _both_allow(allows, inlined(_variant.allows), 1 << _index)
    if _variant.on_match:
        on_match = _one_then_other(on_match, inlined(_variant.on_match), 1 << _index)


MONEY_TOLERANCE = 1e-13
"""A share of the capacity. It is far above the error of writing decimals in binary, and far below a cent."""

OFFER = np.dtype(
    [
        ("choice", "i8"),  # what names it in a decision
        ("resource", "i8"),  # a position on the roster; of an option's resources, the one nearest to full
        ("edge", "i8"),  # an option's first row
        ("worth", "f8"),  # what it would earn in a fresh episode
        ("gain", "f8"),
        ("use", "f8"),  # what it would really take
        ("relief", "f8"),  # the penalty that it would avoid
        # The policy's
        ("price", "f8"),
        ("score", "f8"),
        ("slope", "f8"),  # d score / d the network's output
        ("chance", "f8"),  # of being drawn
    ],
    align=True,
)
"""A legal match."""

_fits_in_part, _gain_of_the_rest = inlined(scorings.fits_in_part), inlined(scorings.gain_of_the_rest)
_pooled_gain, _raise_group_best = inlined(scorings.pooled_gain), inlined(scorings.raise_group_best)
_disposal_gain, _keep = inlined(scorings.disposal_gain), inlined(scorings.keep)
_topics_worth, _topics_gain = inlined(scorings.topics_worth), inlined(scorings.topics_gain)
find_interest, _cover = callable_in_kernels(scorings.find_interest), inlined(scorings.cover)
_drop_first_job = inlined(returns.drop_first_job)
row_count, shortfall = inlined(contracts.row_count), inlined(contracts.shortfall)


@inlined
def _spend(resource: Record, use: float) -> None:
    # A compensated sum, so that a million small bids drift no further than one.
    rounded = resource.left - use
    error = resource.left_error + ((resource.left - rounded) - use)
    resource.left = rounded + error
    resource.left_error = error - (resource.left - rounded)
    if abs(resource.left) <= MONEY_TOLERANCE * resource.capacity:
        resource.left = resource.left_error = 0.0


@inlined
def _take(resource: Record, use: float) -> None:
    _spend(resource, use)
    resource.left = max(resource.left, 0.0)


@inlined
def move_clock(stream: Stream, state: State, arrival: int) -> None:
    """Go on to an arrival's time, and take back what has returned by then. Doing it twice changes nothing."""
    if len(stream.clocks) == 0:
        return
    totals = state.totals
    totals.now = stream.time[arrival]
    while totals.busy_count > 0 and state.busy[0].until <= totals.now:
        job = state.busy[0]
        resource = state.resources[job.resource]
        left_before = resource.left
        _spend(resource, -job.use)
        _drop_first_job(state)
        if resource.busy_count == 0:
            resource.left, resource.left_error = resource.capacity, 0.0
        totals.used -= resource.left - left_before


@inlined
def _has_room(resource: Record, use: float) -> bool:
    return use <= resource.left + MONEY_TOLERANCE * resource.capacity


@inlined
def fits(stream: Stream, state: State, edge: int) -> bool:
    """Whether a match along this edge is legal. An option is offered by its first row alone."""
    if not allows(stream, state, edge):
        return False
    if len(stream.option_rows):
        all_fit = stream.option_rows[edge] > 0
        for row in range(edge, edge + stream.option_rows[edge]):
            all_fit &= _has_room(state.resources[stream.edge_resource[row]], stream.use[row])
        return all_fit
    resource = state.resources[stream.edge_resource[edge]]
    if stream.variant == FREE_DISPOSAL or (stream.variant == PART_PAY and _fits_in_part(resource)):
        return True
    return _has_room(resource, stream.use[edge])


@inlined
def edge_worth(stream: Stream, state: State, arrival: int, edge: int) -> float:
    """What an edge would earn in a fresh episode."""
    if stream.variant != COVERAGE:
        return stream.value[edge]
    row = state.totals.first_row + stream.edge_resource[edge]
    return _topics_worth(stream, row, stream.arrival_type[arrival])


@inlined
def _add_up_rows(offer: Record, stream: Stream, state: State) -> None:
    offer.choice, offer.use, fullest = stream.edge_choice[offer.edge], 0.0, -1.0
    for row in range(offer.edge, offer.edge + row_count(stream, offer.edge)):
        position, use = stream.edge_resource[row], stream.use[row]
        offer.use += use
        bite = use / max(state.resources[position].left, 1e-300)
        if bite > fullest:
            offer.resource, fullest = position, bite
        if len(stream.minimum):
            delivered = min(use, shortfall(stream, state, position))
            offer.relief += delivered * stream.penalty[state.totals.first_row + position]


@inlined
def is_worthwhile(offer: Record) -> bool:
    """Whether a legal match earns anything, or avoids a penalty that outweighs its loss."""
    return offer.gain + offer.relief > 0.0


@inlined
def write_offer(offer: Record, stream: Stream, state: State, arrival: int, edge: int, worth: float) -> None:
    """Work out the gain and use of an edge that fits."""
    position = stream.edge_resource[edge]
    resource = state.resources[position]
    gain, use = worth, stream.use[edge]
    if stream.variant == PART_PAY:
        if use > resource.left + MONEY_TOLERANCE * resource.capacity:
            gain, use = _gain_of_the_rest(resource, worth, use), resource.left
    elif stream.variant == POOLED:
        if resource.group != NONE:
            gain = _pooled_gain(state, resource, worth)
    elif stream.variant == FREE_DISPOSAL:
        gain = _disposal_gain(state.kept[position], resource, worth)
    elif stream.variant == COVERAGE:
        gain = _topics_gain(stream, state, state.totals.first_row + position, stream.arrival_type[arrival])
    offer.choice, offer.resource, offer.edge = position, position, edge
    offer.worth, offer.gain, offer.use, offer.relief = worth, gain, use, 0.0
    if stream.has_contracts:
        _add_up_rows(offer, stream, state)


@inlined
def offer_resource(offer: Record, stream: Stream, state: State, arrival: int, choice: int) -> bool:
    """Write the offer of one resource or option, whatever its gain. False if the match is not legal."""
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if stream.edge_choice[edge] == choice:
            if not fits(stream, state, edge):
                return False
            write_offer(offer, stream, state, arrival, edge, edge_worth(stream, state, arrival, edge))
            return True
    return False


@inlined
def offer_best(offer: Record, stream: Stream, state: State, arrival: int) -> bool:
    """Write the legal offer of largest gain, be that a loss. False if there is none."""
    best, best_gain = NONE, -np.inf
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if fits(stream, state, edge):
            write_offer(offer, stream, state, arrival, edge, edge_worth(stream, state, arrival, edge))
            if offer.gain + offer.relief > best_gain:
                best, best_gain = offer.choice, offer.gain + offer.relief
    return best != NONE and offer_resource(offer, stream, state, arrival, best)


@inlined
def _add_to_history(totals: Record, resource: Record, worth: float, use: float, claim: float) -> None:
    counted = min(max(worth, 0.0), totals.worth_ceiling)
    resource.seen += 1.0
    resource.worth_sum += counted
    resource.worth_squares += counted * counted
    resource.worth_max = max(resource.worth_max, counted)
    resource.use_sum += use
    resource.claim_sum += claim
    totals.seen += 1.0
    totals.worth_sum += counted
    totals.use_sum += use


@inlined
def candidates(offers: np.ndarray, stream: Stream, state: State, arrival: int, legal_only: bool) -> int:
    """Add an arrival's edges to the history, list its legal matches of positive gain, and count them.

    With `legal_only` the history leaves out the edges that cannot be taken.
    """
    first, stop = stream.edge_start[arrival], stream.edge_start[arrival + 1]
    remembered = stop - first
    if legal_only:
        for edge in range(first, stop):
            remembered -= not fits(stream, state, edge)
    count, claim, is_legal = 0, 1.0 / max(remembered, 1), False
    for edge in range(first, stop):
        is_first_row = row_count(stream, edge) > 0
        if is_first_row:
            is_legal = fits(stream, state, edge)
        if legal_only and not is_legal:
            continue
        worth = edge_worth(stream, state, arrival, edge)
        resource = state.resources[stream.edge_resource[edge]]
        _add_to_history(state.totals, resource, worth, stream.use[edge], claim)
        if is_legal and is_first_row:
            write_offer(offers[count], stream, state, arrival, edge, worth)
            if is_worthwhile(offers[count]):
                count += 1
    return count


@inlined
def apply(offer: Record, stream: Stream, state: State, arrival: int) -> None:
    """Make a match."""
    totals, resource = state.totals, state.resources[offer.resource]
    left_before = resource.left
    if len(stream.option_rows):
        for row in range(offer.edge, offer.edge + stream.option_rows[offer.edge]):
            _take(state.resources[stream.edge_resource[row]], stream.use[row])
    elif stream.variant != FREE_DISPOSAL:
        _take(resource, offer.use)
    elif offer.gain > 0.0:
        _keep(state.kept[offer.resource], resource, offer.worth)
    if resource.group != NONE:
        _raise_group_best(state, resource, offer.worth)
    if stream.variant == COVERAGE:
        _cover(stream, state, totals.first_row + offer.resource, stream.arrival_type[arrival])
    on_match(stream, state, offer)
    counted = min(offer.gain, totals.worth_ceiling)
    totals.gain_min = min(totals.gain_min, counted) if totals.matches else counted
    totals.gain_max = max(totals.gain_max, counted)
    totals.gain_squares += counted * counted
    totals.gain_excess += offer.gain - counted
    totals.value += offer.gain
    totals.used += offer.use if stream.has_contracts else left_before - resource.left
    totals.matches += 1


@inlined
def terminal_value(stream: Stream, state: State) -> float:
    """What the episode is worth if it ends now."""
    value = state.totals.value
    for position in range(state.totals.size if len(stream.minimum) else 0):
        value -= shortfall(stream, state, position) * stream.penalty[state.totals.first_row + position]
    return value
