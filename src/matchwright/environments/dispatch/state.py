"""What compiled code reads of dispatch: the travel matrix, the requests, and where the vehicles are.

Each place has a queue of the vehicles on shift that are there or bound for it: first the idle ones, as they
are listed, then the busy ones, as they come free. So a decision reads a few queues and never the whole fleet.
Only a request's `cancelled`, the fleet's `legs` and the job's `value` know the future. No policy may read
them.

Times and durations are microseconds. Saved episodes hold the fields of VEHICLE and JOB by name.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from matchwright.compiled import Record, inlined, plain_array
from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, Episodes, Floats, Offsets, offsets
from matchwright.data.travel import Travel
from matchwright.problems.places import is_on_shift

NEVER = 2**59
"""The drive between places with no route. A few of these and a time still fit in 64 bits."""

APPROACH = np.dtype([("place", "i8"), ("drive", "i8"), ("cost", "f8")], align=True)
"""An empty drive from `place` to a request's origin."""

REQUEST = np.dtype(
    [
        ("time", "i8"),
        ("origin", "i8"),
        ("destination", "i8"),
        ("duration", "i8"),
        ("value", "f8"),
        ("slowness", "f8"),  # the factor on drives at its time
        ("cancelled", "i8"),  # how long after its time, or NEVER
    ],
    align=True,
)
"""One arrival."""


class TravelMatrix(NamedTuple):
    """Empty drives among P places, from the row's to the column's."""

    max_wait: int  # from a request to its pick-up
    drive: np.ndarray  # [P, P]
    cost: np.ndarray  # [P, P]
    approach_start: np.ndarray  # [P + 1] into `approaches`, by origin
    approaches: np.ndarray  # APPROACH: those that can be in time, cheapest first, then shortest


def microseconds(seconds: ArrayLike) -> Offsets:
    """Whole numbers keep the backtest, the audit and live play in exact agreement. Infinity is NEVER."""
    return np.minimum(np.rint(np.asarray(seconds, np.float64) * SECOND), NEVER).astype(np.int64)


@inlined
def slowed(drive: int, slowness: float) -> int:
    """How long a drive takes at some time of day."""
    return drive if slowness == 1.0 or drive >= NEVER else int(drive * slowness + 0.5)


def make_travel_matrix(
    duration: Floats, cost: Floats | None, max_wait: float, fastest: float = 1.0
) -> TravelMatrix:
    """Index the drives that can reach each place in time.

    Args:
        duration: [P, P] seconds, or inf where there is no route.
        cost: [P, P], or None if driving is free.
        max_wait: In seconds.
        fastest: The least slowness of the day.
    """
    drive, longest = np.ascontiguousarray(microseconds(duration)), min(int(microseconds(max_wait)), NEVER - 1)
    cost = np.zeros(drive.shape) if cost is None else np.array(cost, np.float64, order="C")
    place, origin = np.nonzero((drive < NEVER) & (drive * fastest <= longest + 0.5))
    order = np.lexsort((place != origin, drive[place, origin], cost[place, origin], origin))
    place, origin = place[order], origin[order]
    approaches = np.zeros(len(place), APPROACH)
    approaches["place"] = place
    approaches["drive"] = drive[place, origin]
    approaches["cost"] = cost[place, origin]
    return TravelMatrix(longest, drive, cost, offsets(np.bincount(origin, minlength=len(drive))), approaches)


VEHICLE = np.dtype(
    [
        ("place", "i8"),  # where its last job ends
        ("free", "i8"),  # when its last job ends
        ("earlier_end", "i8"),  # when the job before that ends
        ("shift_start", "i8"),
        ("shift_end", "i8"),
        ("deadline", "i8"),  # by which a job that is given in this shift must end
        ("is_queued", "i8"),
        ("job", "i8"),  # the step of its last job, or NONE
        ("earlier_job", "i8"),
        ("hired", "i8"),  # when its last job was given
        ("doubt", "i8"),  # live, the scale of the error in `free` if that is an estimate
    ],
    align=True,
)
"""One vehicle in one episode."""

LEG = np.dtype([("place", "i8"), ("ends", "i8"), ("cancelled_at", "i8")], align=True)
"""A job or a move. It is struck from its vehicle's list when it is cancelled."""

LEGS_KEPT = 12
"""Of each vehicle, the last first. The oldest one stands, whatever the log says."""

STAND = np.dtype([("idle", "i8"), ("count", "i8")], align=True)
"""The length of a place's queue, and of its idle part as of the last `settle`."""

JOB = np.dtype(
    [
        ("first_row", "i8"),  # of its roster
        ("size", "i8"),  # of its roster
        ("seed", "i8"),
        ("fresh", "i8"),  # the fleet is still to be reset
        ("next", "i8"),  # the first request to decide
        ("stop", "i8"),  # and the first to leave
        ("entry", "i8"),  # where in the log the next decision goes
        # A wall_clock.CLOCK
        ("start", "i8"),
        ("end", "i8"),
        ("offset", "i8"),
        ("change_at", "i8"),
        ("later_offset", "i8"),
        # So far
        ("time", "i8"),  # of the latest request
        ("step", "i8"),  # requests decided
        ("matches", "i8"),
        ("ends_reported", "i8"),  # live, whether the end of any job has been
        ("on_shift", "i8"),  # vehicles
        ("next_shift", "i8"),  # when that changes, or a job is cancelled
        ("slowness", "f8"),  # at the latest tick
        ("value", "f8"),
        ("work", "f8"),  # the time that jobs take, which the policy lets fade
        # The policy's sums
        ("offers", "i8"),
        ("decisions", "i8"),
        ("diverged", "i8"),
        ("log_prob", "f8"),
        ("entropy", "f8"),
        # The policy's watch on today (policies/dispatch/value_function.py)
        ("stated_pace", "f8"),  # the user's forecast over the usual count
        ("recent", "f8"),  # a fading count of requests
        ("usual", "f8"),  # what that count usually is
        ("pace", "f8"),
        ("log_pace", "f8"),
        ("busy_share", "f8"),
        ("value_sum", "f8"),
        ("unit", "f8"),  # a typical gain today
        # As of its last forecast (policies/dispatch/forecast.py)
        ("forecast_at", "i8"),
        ("weekend_odds", "f8"),  # their logarithm
        ("free_now", "f8"),  # the share of the fleet
        ("free_soon", "f8"),
    ],
    align=True,
)
"""A stretch of one episode to decide. With the fleet, it is all the state of that episode."""

_is_on_shift = inlined(is_on_shift)


class Fleet(NamedTuple):
    """The V vehicles of one episode, and their queues at P places."""

    vehicles: np.ndarray  # [V] VEHICLE
    stands: np.ndarray  # [P] STAND
    queues: np.ndarray  # [P, V] positions of vehicles
    breaks: np.ndarray  # [R, K, 2] as in Episodes
    overtime: int  # the longest that a job may last beyond its shift
    legs: np.ndarray  # [V, LEGS_KEPT] LEG, or none if nothing is cancelled


def make_fleet(episodes: Episodes, max_overtime: float | None) -> Fleet:
    """Room for any one of the `episodes`. `max_overtime` is in seconds, or None for no limit."""
    places, vehicles = len(episodes.place_ids), int(episodes.resource_counts.max(initial=0))
    return Fleet(
        np.zeros(vehicles, VEHICLE),
        np.zeros(places, STAND),
        np.zeros((places, vehicles), np.int32),
        plain_array(episodes.breaks, np.int64, 3),
        NEVER if max_overtime is None else int(microseconds(max_overtime)),
        np.zeros((vehicles, 0 if episodes.cancelled_after is None else LEGS_KEPT), LEG),
    )


def idle_vehicles(episodes: Episodes) -> np.ndarray:
    """[R] VEHICLE as the `episodes` begin."""
    vehicles = np.zeros(len(episodes.resource), VEHICLE)
    vehicles["place"] = episodes.place
    vehicles["free"] = vehicles["earlier_end"] = vehicles["hired"] = EARLIEST
    if episodes.carried is not None and episodes.start is not None:
        ends = np.sort(np.pad(microseconds(episodes.carried[:, :, 0]), ((0, 0), (2, 0))))[:, -2:].T
        start = episodes.start.repeat(episodes.resource_counts)
        vehicles["earlier_end"], vehicles["free"] = np.where(ends > 0, start + ends, EARLIEST)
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
def reset(fleet: Fleet, vehicles: np.ndarray, job: Record) -> None:
    """Take the job's rows of `vehicles`. They join their queues at the next `change_shifts`."""
    for place in range(len(fleet.stands)):
        fleet.stands[place].idle = fleet.stands[place].count = 0
    for position in range(job.size):
        fleet.vehicles[position] = vehicles[job.first_row + position]
        fleet.vehicles[position].is_queued = False
        for index in range(fleet.legs.shape[1]):
            vehicle, leg = fleet.vehicles[position], fleet.legs[position, index]
            leg.place, leg.cancelled_at = vehicle.place, LATEST
            leg.ends = vehicle.earlier_end if index else vehicle.free
    job.next_shift, job.fresh = EARLIEST, 0


@inlined
def add_leg(fleet: Fleet, job: Record, position: int, cancelled_at: int) -> None:
    """Note the job that a vehicle has just been given, where any can be cancelled."""
    legs, vehicle = fleet.legs, fleet.vehicles[position]
    if legs.shape[1]:
        for index in range(LEGS_KEPT - 1, 0, -1):
            legs[position, index] = legs[position, index - 1]
        leg, legs[position, LEGS_KEPT - 1].cancelled_at = legs[position, 0], LATEST
        leg.place, leg.ends, leg.cancelled_at = vehicle.place, vehicle.free, cancelled_at
        job.next_shift = min(job.next_shift, cancelled_at)


@inlined
def _strike_cancelled(fleet: Fleet, job: Record, position: int, time: int) -> None:
    """The vehicle is as its other jobs leave it. One that waited behind a cancelled job keeps its times."""
    legs, vehicle, kept = fleet.legs, fleet.vehicles[position], 0
    for index in range(LEGS_KEPT):
        if legs[position, index].cancelled_at > time:
            job.next_shift = min(job.next_shift, legs[position, index].cancelled_at)
            legs[position, kept] = legs[position, index]
            kept += 1
    if kept == LEGS_KEPT:
        return
    for index in range(kept, LEGS_KEPT):
        legs[position, index] = legs[position, kept - 1]
        legs[position, index].ends = EARLIEST
    if vehicle.is_queued:
        leave_queue(fleet, position)
    vehicle.place, vehicle.free = legs[position, 0].place, legs[position, 0].ends
    vehicle.earlier_end = min(legs[position, 1].ends, vehicle.free)


@inlined
def change_shifts(fleet: Fleet, job: Record, time: int) -> None:
    """Strike what is cancelled, queue exactly the vehicles on shift, and note when either next changes."""
    job.next_shift, job.on_shift = LATEST, 0
    for position in range(job.size):
        if fleet.legs.shape[1]:
            _strike_cancelled(fleet, job, position, time)
        vehicle, row = fleet.vehicles[position], job.first_row + position
        start, end = vehicle.shift_start, vehicle.shift_end  # of the shift under way, or else the next
        for index in range(fleet.breaks.shape[1]):
            if time < fleet.breaks[row, index, 0]:
                end = min(end, fleet.breaks[row, index, 0])
                break
            start = max(start, fleet.breaks[row, index, 1])
        vehicle.deadline = LATEST if fleet.overtime >= NEVER else end + fleet.overtime
        is_working = _is_on_shift(time, start, end)
        if is_working and not vehicle.is_queued:
            join_queue(fleet, position)
        elif vehicle.is_queued and not is_working:
            leave_queue(fleet, position)
        job.on_shift += is_working
        change = start if time < start else end
        if time < change:
            job.next_shift = min(job.next_shift, change)


def requests_of(episodes: Episodes) -> np.ndarray:
    """[A] REQUEST of the `episodes`."""
    assert episodes.trip_duration is not None
    requests = np.zeros(episodes.arrival_start[-1], REQUEST)
    requests["time"], requests["value"] = episodes.time, episodes.trip_value
    requests["origin"], requests["destination"] = episodes.origin, episodes.destination
    requests["duration"] = microseconds(episodes.trip_duration)
    requests["slowness"] = Travel.of(episodes).slowness_at(requests["time"])
    after = episodes.cancelled_after
    requests["cancelled"] = NEVER if after is None else microseconds(after)
    return requests
