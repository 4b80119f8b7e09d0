"""Moves by the network: a move scores the worth after it, less its cost and the worth before.

Each tick begins with a survey of what one more vehicle would be worth at the busiest places. It says which
few moves of a vehicle to score exactly. Each move changes the scores of the next, so vehicles spread out.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import EARLIEST, LATEST, NONE
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.environment import DispatchEnvironment
from matchwright.environments.dispatch.state import VEHICLE, Fleet, TravelMatrix, settle, slowed
from matchwright.environments.dispatch.step import send
from matchwright.environments.interface import MOVE
from matchwright.policies.dispatch.loop import Scorer, describe_row
from matchwright.policies.dispatch.value_function import called, fall, knot_at
from matchwright.policies.perceptron import evaluate
from matchwright.policies.policy import Policy

_HUBS, _SMALL_FLEET = 48, 50
"""The places that are surveyed: this many, and more by the root of a larger fleet."""

_LEAD = 0.7  # typical jobs from now, at which they are
_TIMED = 4  # hubs that show how a worth falls with the time of arrival
_SCORED = 4  # moves of one vehicle
_HOPELESS = 0.25  # typical gains by which the survey puts a move behind the best so far

_PAYBACK = 1.4
"""Typical jobs until a move pays. Worths discount what it brings, so its cost is discounted as far."""

HUB = np.dtype([("place", "i8"), ("worth", "f8"), ("guess", "f8")], align=True)
"""A surveyed place, with a vehicle's worth there. `guess` is scratch."""


class Survey(NamedTuple):
    """What a tick works with."""

    hubs: np.ndarray  # HUB
    time_price: np.ndarray  # [1] the worth that a vehicle loses by coming a typical job later
    nobody: np.ndarray  # [1] VEHICLE that is not of the fleet


def make_nobody() -> np.ndarray:
    """[1] a VEHICLE that is nowhere, so that it counts every vehicle of the fleet as another."""
    nobody = np.zeros(1, VEHICLE)
    nobody["place"], nobody["free"], nobody["shift_end"] = NONE, EARLIEST, LATEST
    return nobody


def _hub_count(vehicles: int) -> int:
    return round(_HUBS * math.sqrt(max(vehicles / _SMALL_FLEET, 1.0)))


def make_survey(places: int, vehicles: int) -> Survey:
    """Room for a survey of a city of so many `places` and `vehicles`."""
    return Survey(np.zeros(min(places, _hub_count(vehicles)), HUB), np.zeros(1), make_nobody())


class NetworkMover:
    """The moves of a network, whose value function is the `scorer`, in an `environment`."""

    def __init__(self, _policy: Policy, environment: DispatchEnvironment, scorer: Scorer) -> None:
        self._environment, self._scorer = environment, scorer
        self._moves = np.zeros(len(environment.fleet.vehicles), MOVE)
        self._survey = make_survey(len(scorer.slot), len(self._moves))

    def tick(self, given: np.ndarray | None) -> np.ndarray:
        """Make and return the MOVEs of the tick that has begun: the `given` ones, or else the network's."""
        run, moves = self._environment, self._moves
        if given is not None:
            return run.move(given)
        survey = self._survey._replace(hubs=self._survey.hubs[: _hub_count(int(run.job["size"][0]))])
        return moves[: move_by_worth(run.job, run.travel, run.fleet, self._scorer, survey, moves)].copy()


@called
def worth_of(
    scorer: Scorer, fleet: Fleet, job: Record, vehicle: Record, position: int, place: int, free: int
) -> float:
    """A vehicle's worth if it came free at a place and a time. The scorer's first row describes it."""
    state = scorer.states[0]
    settle(fleet, place, job.time)
    describe_row(scorer, 0, fleet, job, vehicle, position, place, free)
    state.worth += state.weight * evaluate(scorer.network, scorer.rows, 0, scorer.slot[place])
    job.diverged |= not math.isfinite(state.worth)
    return state.worth


@inlined
def _survey(survey: Survey, scorer: Scorer, fleet: Fleet, job: Record, hub: int, lead: float) -> float:
    free = job.time + int(lead * scorer.table.job_time)
    return worth_of(scorer, fleet, job, survey.nobody[0], NONE, survey.hubs[hub].place, free)


@called
def best_move(
    survey: Survey, scorer: Scorer, travel: TravelMatrix, fleet: Fleet, job: Record,
    vehicle: Record, position: int, place: int, staying: float,
) -> tuple[int, float]:  # fmt: skip
    """The hub to which an idle vehicle should go, or NONE, and its worth if it does that."""
    hubs, best, best_worth = survey.hubs, NONE, staying
    of_time = survey.time_price[0] * job.slowness / scorer.table.job_time
    of_money = fall(_PAYBACK * scorer.table.fading) / job.unit
    head_start = survey.time_price[0] * _LEAD
    for index in range(len(hubs)):
        hub = hubs[index]
        drive, hub.guess = travel.drive[place, hub.place], -math.inf
        if hub.place != place and drive < DAY:
            hub.guess = hub.worth + head_start - drive * of_time - travel.cost[place, hub.place] * of_money
    for attempt in range(_SCORED):
        likeliest = 0
        for index in range(len(hubs)):
            if hubs[index].guess > hubs[likeliest].guess:
                likeliest = index
        hub = hubs[likeliest]
        if hub.guess == -math.inf or (attempt and hub.guess < best_worth - _HOPELESS):
            break
        arrives, hub.guess = job.time + slowed(travel.drive[place, hub.place], job.slowness), -math.inf
        worth = worth_of(scorer, fleet, job, vehicle, position, hub.place, arrives)
        worth -= travel.cost[place, hub.place] * of_money
        if worth > best_worth:
            best, best_worth = likeliest, worth
    return best, best_worth


@kernel(allocates=True)
def move_by_worth(
    jobs: np.ndarray, travel: TravelMatrix, fleet: Fleet, scorer: Scorer, survey: Survey, moves: np.ndarray
) -> int:
    """After `begin_tick`, make one job's `moves`, and count them. The move that gains most goes first.

    The `survey` is filled, and stays true of the fleet.
    """
    job, hubs, count = jobs[0], survey.hubs, 0
    gain, hub_at = np.zeros(len(fleet.stands)), np.full(len(fleet.stands), NONE)
    knot, timed, lost = knot_at(scorer.table, job, job.time)[0], min(_TIMED, len(hubs)), 0.0
    for hub in range(len(hubs)):
        hubs[hub].place = scorer.region.busiest[knot, hub]
        hubs[hub].worth, hub_at[hubs[hub].place] = _survey(survey, scorer, fleet, job, hub, _LEAD), hub
        if hub < timed:
            lost += hubs[hub].worth - _survey(survey, scorer, fleet, job, hub, _LEAD + 1.0)
    survey.time_price[0] = max(lost / timed, 0.0)

    for place in range(len(gain)):
        gain[place] = math.inf if fleet.stands[place].idle else 0.0
    # A place's gain is that of its last scoring. It is scored again before its vehicle leaves.
    is_scored = np.zeros(len(gain), np.bool_)
    waiting = np.flatnonzero(gain)
    while True:
        place = 0
        for other in waiting:
            if gain[other] > gain[place]:
                place = int(other)
        if gain[place] <= 0.0 or job.diverged:
            return count
        position = fleet.queues[place, 0]
        vehicle = fleet.vehicles[position]
        if vehicle.hired == job.time:  # it has just come, by a drive that takes no time
            gain[place] = 0.0
            continue
        staying = worth_of(scorer, fleet, job, vehicle, position, place, job.time)
        hub, worth = best_move(survey, scorer, travel, fleet, job, vehicle, position, place, staying)
        was, gain[place] = gain[place], worth - staying
        if was == math.inf or hub == NONE:
            continue
        if gain[place] < was - 1e-6 and not is_scored[place]:
            is_scored[place] = True
            continue
        is_scored[place] = False
        count += send(moves[count], travel, fleet, job, position, hubs[hub].place)
        for changed in (hub, hub_at[place]):
            if changed != NONE:
                hubs[changed].worth = _survey(survey, scorer, fleet, job, changed, _LEAD)
        if not fleet.stands[place].idle:
            gain[place] = 0.0
