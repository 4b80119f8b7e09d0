"""The vehicles that could take a request, and what taking it does."""

import numpy as np

from matchwright.compiled import Record, inlined, record_type
from matchwright.data.arrays import SKIP
from matchwright.policies.dispatch.fleet import Fleet, free_by, join_queue, leave_queue, settle
from matchwright.policies.dispatch.roads import Roads
from matchwright.policies.engine.chance import PER_TIE, uniform
from matchwright.problems.places import has_room, is_in_time, pick_up_time

REQUEST = record_type(whole="time origin destination duration", real="value")
"""`duration` is in microseconds."""

OFFER = record_type(whole="vehicle place leaves pick_up ends", real="gain score chance slope")
"""The vehicle `leaves` its `place`, picks up, and `ends` the job at the request's destination."""

MOST_OFFERS = 12
"""A policy that weighs offers is shown the cheapest ones, so that a dense fleet costs no more."""

_pick_up_time, _is_in_time, _has_room = inlined(pick_up_time), inlined(is_in_time), inlined(has_room)


@inlined
def write_offer(offer: Record, roads: Roads, fleet: Fleet, request: Record, position: int) -> bool:
    """Returns whether the match is legal."""
    vehicle = fleet.vehicles[position]
    offer.vehicle, offer.place, offer.leaves = position, vehicle.place, max(request.time, vehicle.free)
    offer.pick_up = _pick_up_time(request.time, vehicle.free, roads.drive[vehicle.place, request.origin])
    offer.ends = offer.pick_up + request.duration
    offer.gain = request.value - roads.cost[vehicle.place, request.origin]
    return (
        vehicle.is_queued != 0
        and _has_room(request.time, vehicle.earlier_end)
        and _is_in_time(request.time, offer.pick_up, roads.max_wait)
    )


@inlined
def gather(offers: np.ndarray, roads: Roads, fleet: Fleet, request: Record, least_gain: float) -> int:
    """Two offers a place, if it has them: the vehicle that is free first, and the last that is in time."""
    count = 0
    for index in range(roads.approach_start[request.origin], roads.approach_start[request.origin + 1]):
        approach = roads.approaches[index]
        if count + 2 > MOST_OFFERS or request.value - approach.cost < least_gain:
            break
        place = approach.place
        settle(fleet, place, request.time)
        first, last = 0, free_by(fleet, place, request.time + roads.max_wait - approach.drive) - 1
        while first <= last:
            first += 1
            if write_offer(offers[count], roads, fleet, request, fleet.queues[place, first - 1]):
                count += 1
                break
        while last >= max(first, fleet.stands[place].idle):
            last -= 1
            if write_offer(offers[count], roads, fleet, request, fleet.queues[place, last + 1]):
                count += 1
                break
    return count


@inlined
def best_two(
    offer: Record, roads: Roads, fleet: Fleet, request: Record, job: Record, by_wait: bool, random_ties: bool
) -> tuple[int, int]:
    """The vehicles of largest positive gain, or `by_wait` the soonest that gain. `offer` is scratch."""
    best = second = SKIP
    best_rank = second_rank = (0, 0.0, 0.0)
    for index in range(roads.approach_start[request.origin], roads.approach_start[request.origin + 1]):
        approach = roads.approaches[index]
        gain, place = request.value - approach.cost, approach.place
        if gain <= 0.0 or (second != SKIP and not by_wait and -gain > second_rank[1]):
            break
        settle(fleet, place, request.time)
        at, stop = 0, free_by(fleet, place, request.time + roads.max_wait - approach.drive)
        while at < stop:
            position = fleet.queues[place, at]
            at = max(at + 1, fleet.stands[place].idle) if at else 1  # two idle ones stand for all
            if not write_offer(offer, roads, fleet, request, position):
                continue
            tie = uniform(job.seed, PER_TIE, job.step * job.size + position) if random_ties else position
            rank = (offer.pick_up if by_wait else 0, -gain, tie)
            if best == SKIP or rank < best_rank:
                best, best_rank, second, second_rank = position, rank, best, best_rank
            elif second == SKIP or rank < second_rank:
                second, second_rank = position, rank
    return best, second


@inlined
def accept(offer: Record, fleet: Fleet, request: Record, job: Record) -> None:
    vehicle = fleet.vehicles[offer.vehicle]
    leave_queue(fleet, offer.vehicle)
    vehicle.earlier_end, vehicle.earlier_job = vehicle.free, vehicle.job
    vehicle.place, vehicle.free = request.destination, offer.ends
    vehicle.job, vehicle.hired = job.step, request.time
    join_queue(fleet, offer.vehicle)
    job.value += offer.gain
    job.matches += 1
    job.work += offer.ends - offer.leaves
