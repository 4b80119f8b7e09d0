"""Where the vehicles are. It holds nothing from the future, so a policy may read all of it.

Each place has a queue of the vehicles on shift that are there or bound for it: first the idle ones, as they
are listed, then the busy ones, as they come free. So a decision reads a few queues and never the whole fleet.
"""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, record_type
from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes
from matchwright.problems.places import is_on_shift

VEHICLE = record_type(whole="place free earlier_end shift_start shift_end is_queued job earlier_job hired")
"""`place` and `free` are as of the end of its last job, and `earlier_end` is the end of the one before.

`job` and `earlier_job` are those jobs' steps, or NONE, and `hired` is when the last was given.
"""

STAND = record_type(whole="idle count")
"""The length of a place's queue, and of its idle part as of the last `settle`."""

_is_on_shift = inlined(is_on_shift)


class Fleet(NamedTuple):
    vehicles: np.ndarray  # [V] VEHICLE
    stands: np.ndarray  # [P] STAND
    queues: np.ndarray  # [P, V] positions of vehicles


def make_fleet(places: int, vehicles: int) -> Fleet:
    return Fleet(np.zeros(vehicles, VEHICLE), np.zeros(places, STAND), np.zeros((places, vehicles), np.int32))


def idle_vehicles(episodes: Episodes) -> np.ndarray:
    """[R] VEHICLE as the episodes begin."""
    vehicles = np.zeros(len(episodes.resource), VEHICLE)
    vehicles["place"] = episodes.place
    vehicles["free"] = vehicles["earlier_end"] = vehicles["hired"] = EARLIEST
    vehicles["job"] = vehicles["earlier_job"] = NONE
    vehicles["shift_start"] = EARLIEST if episodes.shift_start is None else episodes.shift_start
    vehicles["shift_end"] = LATEST if episodes.shift_end is None else episodes.shift_end
    return vehicles


@inlined
def settle(fleet: Fleet, place: int, time: int) -> None:
    """Move the vehicles whose jobs have ended into the idle part of the queue."""
    stand, queues = fleet.stands[place], fleet.queues
    while stand.idle < stand.count and fleet.vehicles[queues[place, stand.idle]].free <= time:
        position, at = queues[place, stand.idle], stand.idle
        while at > 0 and queues[place, at - 1] > position:
            queues[place, at] = queues[place, at - 1]
            at -= 1
        queues[place, at] = position
        stand.idle += 1


@inlined
def free_by(fleet: Fleet, place: int, time: int) -> int:
    """How many of the queue are free by this time, which is not before the last `settle`."""
    low, high = fleet.stands[place].idle, fleet.stands[place].count
    while low < high:
        middle = (low + high) >> 1
        is_free = fleet.vehicles[fleet.queues[place, middle]].free <= time
        low, high = (middle + 1, high) if is_free else (low, middle)
    return low


@inlined
def join_queue(fleet: Fleet, position: int) -> None:
    vehicle, queues = fleet.vehicles[position], fleet.queues
    place = vehicle.place
    stand = fleet.stands[place]
    at = stand.count
    while at > stand.idle:
        other = queues[place, at - 1]
        if (fleet.vehicles[other].free, other) < (vehicle.free, position):
            break
        queues[place, at] = other
        at -= 1
    queues[place, at] = position
    stand.count += 1
    vehicle.is_queued = True


@inlined
def leave_queue(fleet: Fleet, position: int) -> None:
    vehicle, queues = fleet.vehicles[position], fleet.queues
    place = vehicle.place
    stand = fleet.stands[place]
    at = 0
    while queues[place, at] != position:
        at += 1
    stand.idle -= at < stand.idle
    stand.count -= 1
    for later in range(at, stand.count):
        queues[place, later] = queues[place, later + 1]
    vehicle.is_queued = False


@inlined
def open_fleet(fleet: Fleet, vehicles: np.ndarray, job: Record) -> None:
    """Take the job's rows of `vehicles`. They join their queues at the next `change_shifts`."""
    for place in range(len(fleet.stands)):
        fleet.stands[place].idle = fleet.stands[place].count = 0
    for position in range(job.size):
        fleet.vehicles[position] = vehicles[job.first_row + position]
        fleet.vehicles[position].is_queued = False
    job.next_shift = EARLIEST


@inlined
def change_shifts(fleet: Fleet, job: Record, time: int) -> None:
    """Queue exactly the vehicles that are on shift, and note when that next changes."""
    job.next_shift, job.on_shift = LATEST, 0
    for position in range(job.size):
        vehicle = fleet.vehicles[position]
        is_working = _is_on_shift(time, vehicle.shift_start, vehicle.shift_end)
        if is_working and not vehicle.is_queued:
            join_queue(fleet, position)
        elif vehicle.is_queued and not is_working:
            leave_queue(fleet, position)
        job.on_shift += is_working
        change = vehicle.shift_start if time < vehicle.shift_start else vehicle.shift_end
        if time < change:
            job.next_shift = min(job.next_shift, change)
