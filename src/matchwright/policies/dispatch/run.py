"""A dispatch policy at work on some episodes: the arguments of the compiled loop, held together."""

import math

import numpy as np

from matchwright.data.arrays import EARLIEST, Episodes
from matchwright.data.wall_clock import CLOCK, clocks_of
from matchwright.policies.dispatch.demand import usual_count
from matchwright.policies.dispatch.fleet import idle_vehicles, make_fleet
from matchwright.policies.dispatch.futures import Futures
from matchwright.policies.dispatch.loop import BY_WORTH, ENTRY, GREEDY, JOB, NEAREST, Dispatcher, advance
from matchwright.policies.dispatch.lowering import make_scorer, weighs_offers
from matchwright.policies.dispatch.offers import MOST_OFFERS, OFFER, REQUEST
from matchwright.policies.dispatch.plan import SPANS_A_JOB
from matchwright.policies.dispatch.planning import solve_plan
from matchwright.policies.dispatch.roads import make_roads, microseconds
from matchwright.policies.dispatch.sightings import make_sightings
from matchwright.policies.engine.tape import NO_TAPE
from matchwright.policies.policy import Policy

_SPARE_OFFERS = 2  # the skip, and the one that is taken


class DispatchRun:
    """The episodes' own travel table decides what is legal, whatever the policy was fitted with."""

    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        policy.problem.check(episodes)
        assert episodes.travel_duration is not None and policy.problem.max_wait is not None
        self.policy, self.episodes = policy, episodes
        self.roads = make_roads(episodes.travel_duration, episodes.travel_cost, policy.problem.max_wait)
        self.requests = requests_of(episodes)
        self.vehicles = idle_vehicles(episodes)
        self.fleet = make_fleet(len(episodes.place_ids), int(episodes.resource_counts.max(initial=0)))
        kind = BY_WORTH if weighs_offers(policy) else NEAREST if policy.name == "nearest" else GREEDY
        self.dispatcher = Dispatcher(kind, policy.settings.get("ties") == "random", np.zeros(0, np.int32))
        self.scorer = make_scorer(policy, episodes, self.roads)
        self._futures = Futures(policy, episodes) if self.scorer.plan.share else None
        self.tape = NO_TAPE
        self.sightings = make_sightings(0)
        self.offers = np.zeros(MOST_OFFERS + _SPARE_OFFERS, OFFER)
        self.log = np.zeros(len(self.requests), ENTRY)

    def make_jobs(self) -> np.ndarray:
        """A job for each whole episode."""
        episodes, settings = self.episodes, self.policy.settings
        jobs = np.zeros(len(episodes), JOB)
        jobs["first_row"], jobs["size"] = episodes.resource_start[:-1], episodes.resource_counts
        jobs["entry"] = jobs["next"] = episodes.arrival_start[:-1]
        jobs["stop"], jobs["time"], jobs["fresh"] = episodes.arrival_start[1:], episodes.start, True
        if not weighs_offers(self.policy):
            return jobs
        clocks = clocks_of(episodes)
        for name in CLOCK.names or ():
            jobs[name] = clocks[name]
        jobs["unit"], jobs["stated_pace"] = settings["unit"], 1.0
        if episodes.stated_forecast is not None:
            start, end = clocks["start"] + clocks["offset"], clocks["end"] + clocks["later_offset"]
            usual = usual_count(self.policy.fitted["rate"], settings["job_time"], start, end)
            jobs["stated_pace"] = np.nan_to_num((episodes.stated_forecast + 1) / (usual + 1), nan=1.0)
        return jobs

    def advance(self, jobs: np.ndarray) -> None:
        if self._futures is None:
            self._advance(jobs)
            return
        for index in range(len(jobs)):
            self._advance_by_plans(jobs[index : index + 1], self._futures)

    def _advance_by_plans(self, jobs: np.ndarray, futures: Futures) -> None:
        """Play one job. A request gets a new plan if the last one is a typical job's time old."""
        job, plan, table = jobs[0], self.scorer.plan, self.scorer.table
        first, stop = int(job["next"]), int(job["stop"])
        times = self.requests["time"][first:stop].copy()
        if job["step"] == 0:
            plan.start[0] = EARLIEST
        while True:
            job["stop"] = first + np.searchsorted(times, plan.start[0] + math.ceil(table.job_time))
            self._advance(jobs)
            if job["next"] == stop:
                return
            plan.start[0] = now = times[job["next"] - first]
            stretches = futures.stretches(job, now, plan.span, table.rate / SPANS_A_JOB)
            vehicles = self.fleet.vehicles[: job["size"]]
            solve_plan(plan, table, self.roads, vehicles, job, stretches, futures.trips)

    def _advance(self, jobs: np.ndarray) -> None:
        advance(
            jobs, self.requests, self.vehicles, self.roads, self.fleet, self.dispatcher,
            self.scorer, self.tape, self.sightings, self.offers, self.log,
        )  # fmt: skip


def requests_of(episodes: Episodes) -> np.ndarray:
    assert episodes.trip_duration is not None
    requests = np.zeros(episodes.arrival_start[-1], REQUEST)
    requests["time"], requests["value"] = episodes.time, episodes.trip_value
    requests["origin"], requests["destination"] = episodes.origin, episodes.destination
    requests["duration"] = microseconds(episodes.trip_duration)
    return requests
