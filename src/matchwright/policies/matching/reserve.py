"""The guard's arithmetic, and why it keeps its promise.

With the expert's value E and ours R, a proposal stands only if R >= rho x (E + reserve) - slack. For a
resource, `behind` is max(0, the expert's capacity left - ours), and its rate is its largest value per use.
The reserve is a sum over resources:

- where every use is 1, and with part-pay: rate x behind;
- with other uses, where behind > 0: rate x min(the expert's capacity left, behind + the largest use);
- pooled: that, and for each group max(0, our best value - the expert's);
- coverage: that, and the interests that we have covered and the expert has not;
- free disposal: the most, over k, by which our k least kept values exceed the expert's k least, both padded
  with zeros to the capacity.

That test holds at the start, when all terms are 0. An accepted proposal keeps it true by definition. It
remains to show that the fallback keeps it true. The expert takes no negative value, so copying or skipping
never lowers R. As rho is at most 1, it is enough that E + reserve rises by no more than R. If the expert
skips, nothing changes. So let it take an edge of value v and use u, where v <= rate x u.

Every use is 1. If we copy, both sides earn v and behind stays. If we cannot, the expert had a slot that we
lack. Then behind falls by 1, and the reserve by the rate, which covers v.

Part-pay. Each side pays what it can of u, and earns v / u for each unit. If the expert pays d more than we
do, behind falls by d, and rate x d covers its extra earnings. If we pay more, its budget is empty and behind
stays 0.

Other uses. If we copy, behind stays and the expert's capacity falls, so the reserve cannot rise. If we
cannot, u fits the expert and not us, so behind > 0. Both terms of the minimum were then at least u, and each
falls by u. So the reserve falls by rate x u or more, also when it drops to 0. The term for the largest use is
needed: a cent behind can cost a whole bid.

Pooled. E plus the added term counts each group at the better of the two sides' bests. If we copy, that better
one rises by no more than our own best does. If we cannot, it rises by at most v, which the capacity term
covers as above.

Coverage. E plus the added term is the interest in all that either side has covered. If we copy, what is new
to both sides is new to us, and we earn it. If we cannot, the total rises by at most v, which the capacity
term covers.

Free disposal. We can always copy. For one resource, let S(m) and T(m) be the sums of our and the expert's m
best values. Its part of R - E - reserve is the least of S(m) - T(m) over m from 0 to the capacity; call that
d. Adding v turns S(m) into max(S(m), S(m - 1) + v), and T(m) likewise. Each of our two terms is at least d
above the expert's, so the maximum is too, and d does not fall.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import NONE, SKIP
from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, PART_PAY, State, States, Stream
from matchwright.environments.matching.step import apply, edge_worth, find_interest, offer_resource
from matchwright.policies.rollout_buffer import PER_SWITCH, uniform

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


@inlined
def enforce(
    guard: PackedGuard,
    stream: Stream,
    ours: State,
    theirs: State,
    arrival: int,
    offers: np.ndarray,
    pick: int,
) -> int:
    """Keep a safe pick; otherwise copy the expert if that is legal, else skip. Updates the reserve."""
    change = 0.0 if pick == SKIP else reserve_change(guard, stream, ours, theirs, arrival, offers[pick])
    spare = margin(guard, ours, theirs, 0.0 if pick == SKIP else offers[pick].gain, change)
    if guard.temperature > 0.0:
        # Logistic noise: the pick stands with chance sigmoid(spare / temperature).
        chance = uniform(ours.totals.seed, PER_SWITCH, ours.totals.step)
        spare += guard.temperature * math.log(chance / (1.0 - chance))
    if not spare >= 0.0:  # also if it is not a number
        copy = len(offers) - 1
        is_legal = offer_resource(offers[copy], stream, ours, arrival, guard.expert_choice[arrival])
        pick = copy if is_legal else SKIP
        change = 0.0 if pick == SKIP else reserve_change(guard, stream, ours, theirs, arrival, offers[pick])
    ours.totals.reserve = max(0.0, ours.totals.reserve + change)
    return pick


def whole_reserve(guard: PackedGuard, stream: Stream, states: States, expert_states: States) -> float:
    """The reserve of the first state, worked out afresh. The loop keeps it up match by match."""
    sides, (first, size) = (states, expert_states), states.totals[["first_row", "size"]].item(0)
    ours, theirs = (side.resources[0, :size] for side in sides)
    if stream.variant == FREE_DISPOSAL:
        lead = np.zeros((size, 1 + max(side.kept.shape[2] for side in sides)))
        for sign, side in zip((1.0, -1.0), sides, strict=True):
            kept, counts = side.kept[0, :size], side.resources["kept_count"][0, :size]
            lead[:, 1 : 1 + kept.shape[1]] += sign * kept * (np.arange(kept.shape[1]) < counts[:, None])
        lead = lead.cumsum(axis=1)
        return float((lead[:, -1] - lead.min(axis=1)).sum())
    rows, behind = slice(first, first + size), np.maximum(theirs["left"] - ours["left"], 0.0)
    if not guard.unit_uses and stream.variant != PART_PAY:
        behind = np.where(behind > 0, np.minimum(theirs["left"], behind + guard.largest_use[rows]), 0.0)
    reserve = (
        behind @ guard.largest_rate[rows] + np.maximum(ours["group_best"] - theirs["group_best"], 0).sum()
    )
    if stream.variant == COVERAGE:
        reserve += stream.interest[states.covered[0] & ~expert_states.covered[0]].sum()
    return float(reserve)
