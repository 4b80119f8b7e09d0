"""The guard's arithmetic. docs/guard.md proves that each reserve keeps the promise."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import NONE, SKIP
from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, PART_PAY, State, Stream
from matchwright.environments.matching.step import apply, edge_worth, find_interest, offer_resource

_ROUNDING = 1.0 + 1e-12


class PackedGuard(NamedTuple):
    """A guard in the form that compiled code reads."""

    active: bool
    unit_uses: bool  # every use is assumed to be 1
    rho: float
    slack: float
    temperature: float  # in training only: above 0, the switch is soft
    largest_rate: np.ndarray  # [R] worth per unit of use
    largest_use: np.ndarray  # [R]
    expert_choice: np.ndarray  # [A]


@inlined
def capacity_reserve(guard: PackedGuard, stream: Stream, row: int, left: float, expert_left: float) -> float:
    """The most that the expert can earn from a resource with matches that we cannot copy."""
    behind = expert_left - left
    if behind <= 0.0:
        return 0.0
    if not guard.unit_uses and stream.variant != PART_PAY:
        behind = min(expert_left, behind + guard.largest_use[row])
    return behind * guard.largest_rate[row]


@inlined
def _disposal_reserve(ours: State, theirs: State, position: int, incoming: float) -> float:
    """The largest sum of our least kept values less the expert's, were we to keep `incoming` too."""
    resource = ours.resources[position]
    our_count, their_count = resource.kept_count, theirs.resources[position].kept_count
    places = max(our_count + (incoming > 0.0 and resource.left >= 1.0), their_count)
    lead, least_lead, read = 0.0, 0.0, 0
    for place in range(places):
        value = ours.kept[position, read] if read < our_count else 0.0
        if incoming > value:
            value, incoming = incoming, 0.0
        else:
            read += 1
        lead += value - (theirs.kept[position, place] if place < their_count else 0.0)
        least_lead = min(least_lead, lead)
    return lead - least_lead


@inlined
def _local_reserve(
    guard: PackedGuard, stream: Stream, ours: State, theirs: State, arrival: int, offer: Record, taken: bool
) -> float:
    """The terms of the reserve that an offer's resource touches; with `taken`, as if we had accepted it."""
    position = offer.resource
    if stream.variant == FREE_DISPOSAL:
        return _disposal_reserve(ours, theirs, position, offer.worth if taken else 0.0)
    resource, row = ours.resources[position], ours.totals.first_row + position
    left = max(resource.left - offer.use, 0.0) if taken else resource.left
    reserve = capacity_reserve(guard, stream, row, left, theirs.resources[position].left)
    if resource.group != NONE:
        best = ours.resources[resource.group].group_best + (offer.gain if taken else 0.0)
        reserve += max(0.0, best - theirs.resources[resource.group].group_best)
    if stream.variant == COVERAGE:
        arrival_type = stream.arrival_type[arrival]
        for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
            topic = stream.topic[place]
            found = find_interest(stream.interest_start, stream.interest_topic, arrival_type, topic)
            if found >= 0 and (taken or ours.covered[found]) and not theirs.covered[found]:
                reserve += stream.interest[found]
    return reserve


@inlined
def reserve_change(
    guard: PackedGuard, stream: Stream, ours: State, theirs: State, arrival: int, offer: Record
) -> float:
    """How the reserve would move if we accepted an offer."""
    before = _local_reserve(guard, stream, ours, theirs, arrival, offer, False)
    return _local_reserve(guard, stream, ours, theirs, arrival, offer, True) - before


@inlined
def move_expert(
    guard: PackedGuard, stream: Stream, ours: State, theirs: State, arrival: int, offer: Record
) -> None:
    """Make the expert's match on its own state, using `offer` as scratch."""
    position = guard.expert_choice[arrival]
    if position == SKIP or not offer_resource(offer, stream, theirs, arrival, position):
        return
    before = _local_reserve(guard, stream, ours, theirs, arrival, offer, False)
    apply(offer, stream, theirs, arrival)
    change = _local_reserve(guard, stream, ours, theirs, arrival, offer, False) - before
    ours.totals.reserve = max(0.0, ours.totals.reserve + change)


@inlined
def margin(guard: PackedGuard, ours: State, theirs: State, gain: float, change: float) -> float:
    """What would be to spare after a move of ours. The move is safe if this is not negative."""
    owed = guard.rho * (theirs.totals.value + ours.totals.reserve + change) - guard.slack
    return ours.totals.value + gain - owed


@inlined
def is_outside(guard: PackedGuard, stream: Stream, ours: State, arrival: int) -> bool:
    """Whether an edge of the arrival breaks what the reserve assumes."""
    if stream.variant == FREE_DISPOSAL:
        return False
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        row, use = ours.totals.first_row + stream.edge_resource[edge], stream.use[edge]
        if use > 0.0 and edge_worth(stream, ours, arrival, edge) > guard.largest_rate[row] * use * _ROUNDING:
            return True
        if stream.variant != PART_PAY and (use != 1.0 if guard.unit_uses else use > guard.largest_use[row]):
            return True
    return False
