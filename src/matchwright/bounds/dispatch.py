"""The hindsight bound for dispatch: a flow of vehicles through places and times, solved by its prices.

Let a vehicle that is free at a place from some time be *worth* any amount of at least 0 that never rises with
the time. A job's gain is its *surplus* plus the worth that its vehicle loses. So all jobs together earn at
most what the fleet was worth at the start, plus each request's largest surplus over every place and time from
which it could be served. That holds for any table of worths, and the search looks for the lowest such bound.

The table has a few knots in time, with straight lines between them. In the flow, that shares a vehicle
between the two knots around its time, where rounding down would hand it spare time with every job. Requests
keep their exact times, so fewer knots loosen the bound and never break it.

With moves, a vehicle may set out for a request from anywhere, before the request comes. It takes the quickest
path and pays for the cheapest, and need not wait for a tick.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.optimize import Bounds, minimize
from scipy.sparse.csgraph import csgraph_from_dense, shortest_path

from matchwright.bounds.optima import Optima
from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import (
    EARLIEST,
    LATEST,
    SECOND,
    SKIP,
    Episodes,
    Floats,
    Indices,
    Offsets,
    offsets,
)
from matchwright.data.travel import Travel
from matchwright.problems import Problem

# Each stage's temperature, in mean values of a trip, and its share of the last stage's spans between knots.
_STAGES = ((0.1, 1 / 8), (0.05, 1 / 4), (0.02, 1 / 2), (0.005, 1))
_MOST_SPANS = 256
_REQUESTS_PER_KNOT = 0.5  # at one place
_STEPS_PER_STAGE = 40
_MOST_APPROACHES = 500_000  # from a place to a request. With more, a stage takes fewer steps.
_FEWEST_STEPS = 5
_NEGLIGIBLE = 12.0  # temperatures below the best


class Trips(NamedTuple):
    """One episode. Times are whole microseconds from its first request or tick, held as floats."""

    time: Floats
    origin: Indices
    destination: Indices
    value: Floats
    duration: Floats
    max_wait: float
    sets_out_early: bool  # before the request comes
    travel: Floats  # [origin, place] of driving there empty
    cost: Floats  # [origin, place]
    near_start: Offsets  # for each origin, into `near`
    near: Offsets  # the places from which it can be reached in time


class Fleet(NamedTuple):
    """One row for each vehicle. Times are as in `Trips`."""

    place: Indices
    shift_start: Floats
    shift_end: Floats


def bound_dispatch(episodes: Episodes, problem: Problem) -> Optima:
    """Upper bounds on what a fleet can earn, with legal choices that come near them if there are no moves.

    Args:
        episodes: The episodes to bound.
        problem: It gives the longest wait, and says whether vehicles move.
    """
    roads, cost = Travel.of(episodes), problem.empty_costs(episodes).T.copy()
    travel = slowest = np.ascontiguousarray(np.round(roads.duration.T * SECOND))
    if roads.slowness is not None:
        travel, slowest = (
            np.floor(travel * factor + 0.5) for factor in (roads.fastest, roads.slowness.max())
        )
    direct, paths = (slowest, cost), (travel, cost)
    if problem.moves:
        paths = _shortest(travel), _shortest(np.where(np.isfinite(travel), cost, np.inf))
    return Optima.join(
        [_bound_one(episodes.take([one]), problem, direct, paths) for one in range(len(episodes))]
    )


def _shortest(lengths: Floats) -> Floats:
    """Of one drive or more, since even a drive within a place can take time."""
    paths = np.ascontiguousarray(shortest_path(csgraph_from_dense(lengths, null_value=np.inf), "FW"))
    np.fill_diagonal(paths, np.inf)
    np.fill_diagonal(paths, np.minimum(lengths.diagonal(), (paths + paths.T).min(axis=1)))
    return paths


def _bound_one(
    episode: Episodes, problem: Problem, direct: tuple[Floats, Floats], paths: tuple[Floats, Floats]
) -> Optima:
    choice = np.full(episode.arrival_start[-1], SKIP, np.int32)
    if not len(choice) or not len(episode.capacity):
        return Optima.of_bound(0.0, 0.0, choice)
    assert episode.time is not None and episode.start is not None
    zero = episode.start[0] if problem.moves else episode.time[0]
    trips, fleet = _trips(episode, problem, zero, *paths), _fleet(episode, zero)
    bound, worth = _lowest_bound(trips, fleet)
    trips = trips._replace(travel=direct[0], cost=direct[1])
    earned = _follow_worths(trips, fleet, worth, _span(trips, worth), choice)
    if earned < 0:
        return Optima.of_bound(bound, 0.0, np.full_like(choice, SKIP))
    return Optima.of_bound(bound, earned, choice)


def _trips(episode: Episodes, problem: Problem, zero: int, travel: Floats, cost: Floats) -> Trips:
    assert episode.time is not None and episode.origin is not None and episode.destination is not None
    assert episode.trip_value is not None and episode.trip_duration is not None
    assert problem.max_wait is not None
    max_wait = float(round(problem.max_wait * SECOND))
    is_near = np.isfinite(travel) if problem.moves else travel <= max_wait
    return Trips(
        time=(episode.time - zero).astype(np.float64),
        origin=episode.origin,
        destination=episode.destination,
        value=episode.trip_value,
        duration=np.round(episode.trip_duration * SECOND),
        max_wait=max_wait,
        sets_out_early=problem.moves,
        travel=travel,
        cost=cost,
        near_start=offsets(is_near.sum(axis=1)),
        near=np.nonzero(is_near)[1].copy(),
    )


def _fleet(episode: Episodes, zero: int) -> Fleet:
    assert episode.place is not None
    start = np.full(len(episode.place), EARLIEST) if episode.shift_start is None else episode.shift_start
    end = np.full(len(episode.place), LATEST) if episode.shift_end is None else episode.shift_end
    start, end = ((times - zero).clip(min=0).astype(np.float64) for times in (start, end))
    return Fleet(episode.place, start, end)


def _span(trips: Trips, worth: Floats) -> float:
    """The time between two knots.

    Worth is 0 at the last knot, so that lies a whole span after the last departure. Any nearer, and the last
    requests would find vehicles that cost nothing.
    """
    return (trips.time[-1] + min(trips.max_wait, trips.time[-1]) + SECOND) / (worth.shape[1] - 2)


def _with_spans(worth: Floats, spans: int) -> Floats:
    """The same worths, with this many spans up to the last departure."""
    old_knots = np.arange(worth.shape[1]) / (worth.shape[1] - 2)
    new_knots = np.arange(spans + 2) / spans
    return np.array([np.interp(new_knots, old_knots, row) for row in worth])


def _lowest_bound(trips: Trips, fleet: Fleet) -> tuple[float, Floats]:
    """A low bound and its table of worths, [place, knot]. Tables grow finer as maxima are softened less."""
    places, unit = len(trips.travel), float(np.abs(trips.value).mean()) or 1.0
    most_spans = np.clip(len(trips.time) / places / _REQUESTS_PER_KNOT, 8, _MOST_SPANS)
    approaches = np.diff(trips.near_start)[trips.origin].sum() * (3 if trips.sets_out_early else 1)
    steps = max(_FEWEST_STEPS, int(_STEPS_PER_STAGE * min(1, _MOST_APPROACHES / max(approaches, 1))))
    worth = np.zeros((places, 3))
    best = _bound(trips, fleet, worth, 0.0)[0], worth
    for temperature, share in _STAGES:
        worth = _with_spans(worth, int(most_spans * share))
        worth = _improved(trips, fleet, worth, unit, temperature, steps)
        bound = _bound(trips, fleet, worth, 0.0)[0]
        if bound < best[0]:
            best = bound, worth
    return best


def _improved(
    trips: Trips, fleet: Fleet, worth: Floats, unit: float, temperature: float, steps: int
) -> Floats:
    """Search over the fall in worth from each knot to the next, which only has to be at least 0."""
    shape = (worth.shape[0], worth.shape[1] - 1)

    def worth_of(falls: Floats) -> Floats:
        later_falls = np.cumsum(falls.reshape(shape)[:, ::-1], axis=1)[:, ::-1]
        return np.pad(later_falls * unit, ((0, 0), (0, 1)))

    def objective(falls: Floats) -> tuple[float, Floats]:
        bound, excess = _bound(trips, fleet, worth_of(falls), temperature * unit)
        return bound / unit, np.cumsum(excess[:, :-1], axis=1).ravel()

    falls = (-np.diff(worth) / unit).clip(min=0).ravel()
    limits = {"maxiter": steps, "maxfun": 2 * steps}
    found = minimize(objective, falls, (), "L-BFGS-B", jac=True, bounds=Bounds(0, np.inf), options=limits)
    return worth_of(found.x.clip(min=0))


def _bound(trips: Trips, fleet: Fleet, worth: Floats, temperature: float) -> tuple[float, Floats]:
    """The softened bound and its gradient: the vehicles that reach each knot, less those that leave it."""
    span, excess = _span(trips, worth), np.zeros(worth.shape)
    bound = _fleet_worth(trips, fleet, worth, span, temperature, excess)
    bound += _surpluses(trips, worth, span, temperature, excess)
    return bound, excess


@inlined
def _worth_at(worth: Floats, place: int, knots: float) -> float:
    """At a time that is counted in knots."""
    last = worth.shape[1] - 1
    if knots >= last:
        return 0.0
    knot = int(knots)
    return worth[place, knot] + (knots - knot) * (worth[place, knot + 1] - worth[place, knot])


@inlined
def _add_at(excess: Floats, place: int, knots: float, vehicles: float) -> None:
    if knots < excess.shape[1] - 1:
        knot = int(knots)
        excess[place, knot] += vehicles * (knot + 1 - knots)
        excess[place, knot + 1] += vehicles * (knots - knot)


@kernel(allocates=True)
def _fleet_worth(
    trips: Trips, fleet: Fleet, worth: Floats, span: float, temperature: float, excess: Floats
) -> float:
    """What the vehicles bring as their shifts begin, less the least that they can take away at the end."""
    total, overtime = 0.0, trips.max_wait + trips.duration.max()
    left_with = np.empty(len(worth))
    for vehicle in range(len(fleet.place)):
        begins = fleet.shift_start[vehicle] / span
        total += _worth_at(worth, fleet.place[vehicle], begins)
        _add_at(excess, fleet.place[vehicle], begins, 1.0)
        gone = max((fleet.shift_end[vehicle] + overtime) / span, begins)
        if gone >= worth.shape[1] - 1:
            continue
        least = math.inf
        for place in range(len(worth)):
            left_with[place] = _worth_at(worth, place, gone)
            least = min(least, left_with[place])
        total -= least
        if temperature > 0:
            weights = 0.0
            for place in range(len(worth)):
                weights += math.exp((least - left_with[place]) / temperature)
            total += temperature * math.log(weights)
            for place in range(len(worth)):
                _add_at(excess, place, gone, -math.exp((least - left_with[place]) / temperature) / weights)
    return total


@kernel(allocates=True)
def _surpluses(trips: Trips, worth: Floats, span: float, temperature: float, excess: Floats) -> float:
    """The sum of each request's largest surplus, softened by the temperature unless that is 0."""
    last = worth.shape[1] - 1
    room = len(worth) * (2 * int(min(trips.max_wait / span, last)) + 6)
    source, leaves, ends = np.empty(room, np.int64), np.empty(room), np.empty(room)
    surplus, weight = np.empty(room), np.empty(room)
    total = 0.0
    for request in range(len(trips.time)):
        origin, destination = trips.origin[request], trips.destination[request]
        count, best, now = 0, 0.0, trips.time[request] / span
        for place in trips.near[trips.near_start[origin] : trips.near_start[origin + 1]]:
            travel, gain = trips.travel[origin, place], trips.value[request] - trips.cost[origin, place]
            length = (travel + trips.duration[request]) / span
            latest = min(now + (trips.max_wait - travel) / span, last)
            # A busy vehicle leaves later. The surplus bends only where it leaves or ends at a knot.
            if latest < 0.0:
                continue
            departure = min(max(now - travel / span, 0.0), latest) if trips.sets_out_early else now
            leave_knot, end_knot = math.floor(departure) + 1.0, np.floor(departure + length) + 1.0
            while True:
                change = _worth_at(worth, destination, departure + length) - _worth_at(
                    worth, place, departure
                )
                source[count], leaves[count], ends[count] = place, departure, departure + length
                surplus[count], best = gain + change, max(best, gain + change)
                count += 1
                if departure >= latest:
                    break
                if end_knot <= last and end_knot - length < leave_knot:
                    departure, end_knot = min(end_knot - length, latest), end_knot + 1
                else:
                    departure, leave_knot = min(leave_knot, latest), leave_knot + 1
        total += best
        if temperature == 0:
            continue
        weights = math.exp(-best / temperature)
        for option in range(count):
            shortfall = (best - surplus[option]) / temperature
            weight[option] = math.exp(-shortfall) if shortfall < _NEGLIGIBLE else 0.0
            weights += weight[option]
        total += temperature * math.log(weights)
        for option in range(count):
            if weight[option] > 0:
                _add_at(excess, source[option], leaves[option], -weight[option] / weights)
                _add_at(excess, destination, ends[option], weight[option] / weights)
    return total


@kernel(allocates=True)
def _follow_worths(trips: Trips, fleet: Fleet, worth: Floats, span: float, choice: Indices) -> float:
    """Give each request the legal vehicle with the largest surplus, and return what that earns."""
    place = fleet.place.copy()
    free, earlier_end = np.zeros(len(place)), np.zeros(len(place))  # of the last job and the one before
    earned = 0.0
    for request in range(len(choice)):
        now, origin, destination = trips.time[request], trips.origin[request], trips.destination[request]
        best, best_end = 0.0, 0.0
        for vehicle in range(len(place)):
            departure = max(now, free[vehicle])
            pick_up = departure + trips.travel[origin, place[vehicle]]
            if pick_up - now > trips.max_wait or earlier_end[vehicle] > now:
                continue
            if not fleet.shift_start[vehicle] <= now < fleet.shift_end[vehicle]:
                continue
            end = pick_up + trips.duration[request]
            change = _worth_at(worth, destination, end / span) - _worth_at(
                worth, place[vehicle], departure / span
            )
            surplus = trips.value[request] - trips.cost[origin, place[vehicle]] + change
            if surplus > best:
                best, best_end, choice[request] = surplus, end, vehicle
        vehicle = choice[request]
        if vehicle != SKIP:
            earned += trips.value[request] - trips.cost[origin, place[vehicle]]
            place[vehicle], earlier_end[vehicle], free[vehicle] = destination, free[vehicle], best_end
    return earned
