"""Dispatch behind the `Environment` interface."""

from collections.abc import Mapping
from functools import cached_property

import numpy as np

from matchwright.compiled import kernel, plain_array
from matchwright.data.arrays import EARLIEST, SECOND, SKIP, Episodes, Indices
from matchwright.data.travel import Travel
from matchwright.environments.dispatch.state import (
    JOB,
    Fleet,
    TravelMatrix,
    change_shifts,
    idle_vehicles,
    make_fleet,
    make_travel_matrix,
    requests_of,
    reset,
)
from matchwright.environments.dispatch.step import (
    MOST_OFFERS,
    OFFER,
    TRIP_DECISION,
    apply,
    candidates,
    send,
    write_offer,
)
from matchwright.environments.interface import CANDIDATE, NO_MOVES, PROBE, Environment, JobTimes
from matchwright.errors import InputError
from matchwright.problems import Problem

_SAVED_OF_VEHICLES = ("place", "free", "earlier_end", "job", "earlier_job", "hired")
_SAVED_OF_JOB = ("time", "step", "matches", "value", "recent", "usual", "work", "value_sum", "unit")


class DispatchEnvironment(Environment):
    """The episode under way is in `fleet`, and in `job`, an array of one JOB.

    The `episodes`' own travel table and the `problem`'s longest wait decide what is legal.
    """

    decision = TRIP_DECISION

    def __init__(self, problem: Problem, episodes: Episodes) -> None:
        super().__init__(problem, episodes)
        assert episodes.travel_duration is not None and problem.max_wait is not None
        costs, roads = problem.empty_costs(episodes), Travel.of(episodes)
        self.slowness_at = roads.slowness_at
        self.travel = make_travel_matrix(roads.duration, costs, problem.max_wait, roads.fastest)
        self.requests = requests_of(episodes)
        self.vehicles = idle_vehicles(episodes)
        self.fleet = make_fleet(episodes, problem.max_overtime)
        self.job = np.zeros(1, JOB)
        self._scratch = np.zeros(MOST_OFFERS, OFFER)

    def make_jobs(self) -> np.ndarray:
        """A fresh JOB for each whole episode."""
        episodes = self.episodes
        jobs = np.zeros(len(episodes), JOB)
        jobs["first_row"], jobs["size"] = episodes.resource_start[:-1], episodes.resource_counts
        jobs["entry"] = jobs["next"] = episodes.arrival_start[:-1]
        jobs["stop"], jobs["time"], jobs["fresh"] = episodes.arrival_start[1:], episodes.start, True
        jobs["forecast_at"] = EARLIEST
        return jobs

    @cached_property
    def _fresh_jobs(self) -> np.ndarray:
        return self.make_jobs()

    def reset(self, episode: int) -> None:
        self.job = self._fresh_jobs[[episode]]
        _reset(self.fleet, self.vehicles, self.job)

    def candidates(self, arrival: int, any_gain: bool = False) -> np.ndarray:
        """With `any_gain`, those that gain nothing are listed too."""
        if self.job["fresh"][0]:
            _reset(self.fleet, self.vehicles, self.job)
        found = np.empty(self.job["size"][0], CANDIDATE)
        found = found[
            : _list(self.travel, self.fleet, self.job, self.requests[arrival:], self._scratch, found)
        ]
        return found if any_gain else found[found["gain"] > 0]

    def apply(self, arrival: int, choices: Indices) -> np.ndarray:
        decisions, choices = np.zeros(len(choices), TRIP_DECISION), plain_array(choices, np.int32)
        _apply(self.travel, self.fleet, self.job, self.requests[arrival:], choices, self._scratch, decisions)
        return decisions

    def move(self, moves: np.ndarray) -> np.ndarray:
        if not (self.problem.moves and len(moves)):
            return moves[:0]
        made, self.job["slowness"] = moves.copy(), self.slowness_at(moves["time"][:1])
        return made[: _move(self.travel, self.fleet, self.job, made)]

    def terminal_value(self) -> float:
        return float(self.job["value"][0])

    def snapshot(self) -> dict[str, np.ndarray]:
        vehicles = self.fleet.vehicles[: self.job["size"][0]]
        saved = {f"vehicles/{name}": vehicles[name].copy() for name in _SAVED_OF_VEHICLES}
        return saved | {f"episode/{name}": self.job[name].copy() for name in _SAVED_OF_JOB}

    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        places, vehicles = saved["vehicles/place"], self.fleet.vehicles
        # The kernels check no bounds.
        if len(places) > self.job["size"][0] or np.any((places < 0) | (places >= len(self.travel.drive))):
            raise InputError("The saved episode has vehicles or places that this one lacks. Start it afresh.")
        for name in _SAVED_OF_VEHICLES:
            vehicles[name][: len(places)] = saved[f"vehicles/{name}"]
        for name in _SAVED_OF_JOB:
            self.job[name] = saved[f"episode/{name}"]
        # The vehicles join their queues again at the next request.
        self.fleet.stands[:], vehicles["is_queued"], self.job["next_shift"] = 0, False, EARLIEST

    def job_times(self, choice: Indices, moves: np.ndarray = NO_MOVES) -> JobTimes:
        decisions, time = self.replay(choice, moves)[1], self.requests["time"]
        is_served = decisions["choice"] != SKIP
        until = np.where(is_served, time + self.requests["cancelled"], time)
        return JobTimes(
            leaves=np.clip(decisions["leaves"], time, until),
            ends=np.clip(decisions["ends"], time, until),
            wait=np.where(is_served, (decisions["pick_up"] - time) / SECOND, np.nan),
        )


@kernel
def _reset(fleet: Fleet, vehicles: np.ndarray, jobs: np.ndarray) -> None:
    reset(fleet, vehicles, jobs[0])


@kernel
def _list(
    travel: TravelMatrix,
    fleet: Fleet,
    jobs: np.ndarray,
    requests: np.ndarray,
    scratch: np.ndarray,
    found: np.ndarray,
) -> int:
    """Unlike the step `candidates`, this lists every legal vehicle, whatever its gain."""
    request, offer, count = requests[0], scratch[0], 0
    if request.time >= jobs[0].next_shift:
        change_shifts(fleet, jobs[0], request.time)
    for position in range(len(found)):
        if write_offer(offer, travel, fleet, request, position):
            one = found[count]
            one.resource, one.gain, one.wait = position, offer.gain, (offer.pick_up - request.time) / SECOND
            one.use, one.left, one.capacity, one.seen = 1.0, 1.0, 1.0, 0
            count += 1
    return count


@kernel
def _move(travel: TravelMatrix, fleet: Fleet, jobs: np.ndarray, moves: np.ndarray) -> int:
    """The legal moves end up first, and are counted."""
    job, count = jobs[0], 0
    for index in range(len(moves)):
        job.time, position, place = moves[index].time, moves[index].resource, moves[index].destination
        if job.time >= job.next_shift:
            change_shifts(fleet, job, job.time)
        if 0 <= position < job.size and 0 <= place < len(travel.drive):
            count += send(moves[count], travel, fleet, job, position, place)
    return count


@kernel
def _apply(
    travel: TravelMatrix,
    fleet: Fleet,
    jobs: np.ndarray,
    requests: np.ndarray,
    choices: np.ndarray,
    scratch: np.ndarray,
    decisions: np.ndarray,
) -> None:
    job = jobs[0]
    for index in range(len(choices)):
        request = requests[index]
        if request.time >= job.next_shift:
            change_shifts(fleet, job, request.time)
        job.time, decisions[index].runner_up = request.time, SKIP
        apply(decisions[index], scratch[0], travel, fleet, request, job, choices[index])
        if choices[index] == PROBE:
            decisions[index].refused = candidates(scratch, travel, fleet, request, -np.inf) > 0
        job.step += 1
