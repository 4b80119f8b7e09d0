"""The vehicles that could take a request, and what taking it does.

These are parts of kernels. They take the `travel` matrix, the `fleet` and the `job` of one episode, its next
`request`, a vehicle's `position` on the roster, and `offers` to write in.
"""

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import LATEST, NONE, SKIP
from matchwright.environments.dispatch.state import (
    NEVER,
    Fleet,
    TravelMatrix,
    add_leg,
    free_by,
    join_queue,
    leave_queue,
    settle,
    slowed,
)
from matchwright.environments.interface import DECISION_FIELDS
from matchwright.problems.places import has_room, is_in_time, pick_up_time

OFFER = np.dtype(
    [
        ("vehicle", "i8"),  # a position on the roster
        ("place", "i8"),  # from which it sets out
        ("leaves", "i8"),
        ("pick_up", "i8"),
        ("ends", "i8"),  # at the request's destination
        ("gain", "f8"),
        # The policy's
        ("score", "f8"),
        ("chance", "f8"),  # of being drawn
        ("slope", "f8"),  # d score / d the network's output
    ],
    align=True,
)
"""A legal match."""

TRIP_DECISION = np.dtype(
    [
        *DECISION_FIELDS,
        ("runner_up", "i8"),  # the policy's second choice, or SKIP
        # Of the offer that was taken
        ("place", "i8"),
        ("leaves", "i8"),
        ("pick_up", "i8"),
        ("ends", "i8"),
    ],
    align=True,
)
"""What happened to one request."""

MOST_OFFERS = 12
"""A policy that weighs offers is shown the cheapest ones, so that a dense fleet costs no more."""

_pick_up_time, _is_in_time, _has_room = inlined(pick_up_time), inlined(is_in_time), inlined(has_room)


@inlined
def write_offer(offer: Record, travel: TravelMatrix, fleet: Fleet, request: Record, position: int) -> bool:
    """Write a vehicle's offer, and return whether it is legal. The shifts must be up to date."""
    vehicle = fleet.vehicles[position]
    offer.vehicle, offer.place, offer.leaves = position, vehicle.place, max(request.time, vehicle.free)
    drive = slowed(travel.drive[vehicle.place, request.origin], request.slowness)
    offer.pick_up = _pick_up_time(request.time, vehicle.free, drive)
    offer.ends = offer.pick_up + request.duration
    offer.gain = request.value - travel.cost[vehicle.place, request.origin]
    is_free = vehicle.is_queued != 0 and _has_room(request.time, vehicle.earlier_end)
    return (
        is_free
        and offer.ends <= vehicle.deadline
        and _is_in_time(request.time, offer.pick_up, travel.max_wait)
    )


@inlined
def candidates(
    offers: np.ndarray, travel: TravelMatrix, fleet: Fleet, request: Record, least_gain: float
) -> int:
    """Two offers a place, if it has them: the vehicle that is free first, and the last that is in time."""
    count = 0
    for index in range(travel.approach_start[request.origin], travel.approach_start[request.origin + 1]):
        approach = travel.approaches[index]
        if count + 2 > MOST_OFFERS or request.value - approach.cost < least_gain:
            break
        place = approach.place
        settle(fleet, place, request.time)
        latest = request.time + travel.max_wait - slowed(approach.drive, request.slowness)
        first, last = 0, free_by(fleet, place, latest) - 1 if latest >= request.time else -1
        while first <= last:
            first += 1
            if write_offer(offers[count], travel, fleet, request, fleet.queues[place, first - 1]):
                count += 1
                break
        while last >= max(first, fleet.stands[place].idle):
            last -= 1
            if write_offer(offers[count], travel, fleet, request, fleet.queues[place, last + 1]):
                count += 1
                break
    return count


@inlined
def _book(fleet: Fleet, job: Record, position: int, step: int, place: int, ends: int) -> None:
    """Give a vehicle one more job, now. A move has no `step`."""
    vehicle = fleet.vehicles[position]
    leave_queue(fleet, position)
    job.work += ends - max(job.time, vehicle.free)
    vehicle.earlier_end, vehicle.earlier_job = vehicle.free, vehicle.job
    vehicle.place, vehicle.free, vehicle.job, vehicle.hired = place, ends, step, job.time
    join_queue(fleet, position)


@inlined
def send(move: Record, travel: TravelMatrix, fleet: Fleet, job: Record, position: int, place: int) -> bool:
    """At a tick, send a vehicle to a place and write the MOVE, if that is legal."""
    vehicle = fleet.vehicles[position]
    drive = slowed(travel.drive[vehicle.place, place], job.slowness)
    if not vehicle.is_queued or vehicle.free > job.time or vehicle.place == place or drive >= NEVER:
        return False
    move.time, move.resource, move.origin, move.destination = job.time, position, vehicle.place, place
    move.arrives, move.cost = job.time + drive, travel.cost[vehicle.place, place]
    _book(fleet, job, position, NONE, place, move.arrives)
    add_leg(fleet, job, position, LATEST)
    job.value -= move.cost
    return True


@inlined
def apply(
    decision: Record,
    offer: Record,
    travel: TravelMatrix,
    fleet: Fleet,
    request: Record,
    job: Record,
    wanted: int,
) -> None:
    """Give the request to the vehicle `wanted` if that is legal, and write the decision."""
    decision.choice, decision.refused = SKIP, wanted != SKIP
    decision.gain = decision.used = 0.0
    if 0 <= wanted < job.size and write_offer(offer, travel, fleet, request, wanted):
        _book(fleet, job, wanted, job.step, request.destination, offer.ends)
        stands = request.cancelled >= NEVER
        add_leg(fleet, job, wanted, LATEST if stands else request.time + request.cancelled)
        decision.choice, decision.refused, decision.used = wanted, False, 1.0
        decision.gain = offer.gain if stands else 0.0
        job.value += decision.gain
        job.matches += stands
        decision.place, decision.leaves = offer.place, offer.leaves
        decision.pick_up, decision.ends = offer.pick_up, offer.ends
