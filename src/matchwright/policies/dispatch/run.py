"""A dispatch policy at work: on real episodes, or on bootstrap days to learn from."""

import math
from typing import Any, cast

import numba
import numpy as np
from numba.extending import is_jitted

from matchwright.data.arrays import EARLIEST, SECOND, SKIP, Episodes, Offsets, offsets, owners
from matchwright.data.wall_clock import CLOCK, DAY, clocks_of, wall_times
from matchwright.environments.dispatch.environment import DispatchEnvironment
from matchwright.environments.dispatch.state import requests_of
from matchwright.environments.dispatch.step import MOST_OFFERS, OFFER, TRIP_DECISION
from matchwright.environments.interface import MOVE, NO_MOVES, Outcome
from matchwright.plugins import is_import_path
from matchwright.policies.dispatch.city import usual_counts
from matchwright.policies.dispatch.loop import (
    BY_WORTH,
    GREEDY,
    NEAREST,
    Dispatcher,
    advance,
    begin_tick,
    make_transitions,
)
from matchwright.policies.dispatch.moving import NetworkMover
from matchwright.policies.dispatch.packing import Futures, pack_scorer, weighs_offers
from matchwright.policies.dispatch.planning import SPANS_A_JOB, solve_plan
from matchwright.policies.dispatch.slots import FlowMover, PlannedMover
from matchwright.policies.own_rules import OwnRule
from matchwright.policies.policy import Policy, diverged_error
from matchwright.policies.rollout_buffer import NO_BUFFER, episode_seed
from matchwright.problems import Problem

_SPARE_OFFERS = 2  # the skip, and the one that is taken
_BY_WAIT = ("nearest", "planned")
_MOVERS = {"planned": PlannedMover, "flow": FlowMover}


class DispatchRun(DispatchEnvironment):
    """Some `episodes` with a `policy` in them: the arguments of the compiled loop, held together."""

    def __init__(self, policy: Policy, episodes: Episodes) -> None:
        super().__init__(policy.problem, episodes)
        self.policy = policy
        kind = BY_WORTH if weighs_offers(policy) else NEAREST if policy.name in _BY_WAIT else GREEDY
        random_ties = policy.settings.get("ties") == "random"
        self.dispatcher = Dispatcher(kind, random_ties, np.zeros(0, np.int32), self.problem.must_accept)
        self.scorer = pack_scorer(policy, episodes, self.travel)
        self._kernel = advance
        self._futures = Futures(policy, episodes) if "trip_time" in policy.fitted else None
        self._own_rule = OwnRule(policy.name) if is_import_path(policy.name) else None
        mover = NetworkMover if len(self.scorer.region.fare) else _MOVERS.get(policy.name)
        self.mover = mover(policy, self, self.scorer) if mover and policy.problem.moves else None
        self.buffer = NO_BUFFER
        self.transitions = make_transitions(0)
        self.offers = np.zeros(MOST_OFFERS + _SPARE_OFFERS, OFFER)
        self.log = np.zeros(len(self.requests), TRIP_DECISION)

    def make_jobs(self) -> np.ndarray:
        jobs, episodes, settings = super().make_jobs(), self.episodes, self.policy.settings
        if not (weighs_offers(self.policy) or self.mover):
            return jobs
        clocks = clocks_of(episodes)
        for name in CLOCK.names or ():
            jobs[name] = clocks[name]
        jobs["unit"], jobs["stated_pace"] = settings.get("unit", 1.0), 1.0
        if episodes.stated_forecast is not None and weighs_offers(self.policy):
            start, end = clocks["start"] + clocks["offset"], clocks["end"] + clocks["later_offset"]
            usual = usual_counts(self.policy.fitted["rate"], settings["job_time"], start, end).sum(axis=1)
            jobs["stated_pace"] = np.nan_to_num((episodes.stated_forecast + 1) / (usual + 1), nan=1.0)
        return jobs

    def rollout(self, jobs: np.ndarray) -> np.ndarray:
        """Play fresh `jobs` whole, with ticks. The decisions go in `log`, and the MOVEs are returned."""
        if self.mover is None:
            self.advance(jobs)
            return NO_MOVES
        moves = [NO_MOVES]
        for index, job in enumerate(jobs):
            self.job, first, stop = jobs[index : index + 1], int(job["next"]), int(job["stop"])
            ticks = np.arange(job["start"], job["end"], round(self.problem.move_every * SECOND))
            before = first + np.searchsorted(self.requests["time"][first:stop], ticks)
            for time, until in zip(ticks.tolist(), [*before[1:].tolist(), stop], strict=True):
                moves.append(self.tick(time))
                moves[-1]["episode"], job["stop"] = index, until
                self.advance(self.job)
        # NumPy is slow to concatenate records.
        return np.frombuffer(b"".join(made.tobytes() for made in moves), MOVE).copy()

    def tick(self, time: int, given: np.ndarray | None = None) -> np.ndarray:
        """Make and return the MOVEs of the episode in `job`: the policy's, or those `given` that are legal.

        `time` is no earlier than the last request or tick.
        """
        begin_tick(self.job, self.vehicles, self.fleet, self.scorer, time)
        self.job["slowness"] = self.slowness_at(time)
        if self.mover is None:
            return self.move(NO_MOVES if given is None else given)
        moves = self.mover.tick(given)
        if self.job["diverged"][0]:
            raise diverged_error(self.policy)
        return moves

    def advance(self, jobs: np.ndarray) -> None:
        """Decide the requests of some `jobs`, with no tick between them, and write the decisions in `log`.

        The jobs share the fleet, so only the last can be continued.
        """
        if self._futures is not None:
            for index in range(len(jobs)):
                self._advance_by_plans(jobs[index : index + 1], self._futures)
        elif self._own_rule is not None and not len(self.dispatcher.given):
            for index in range(len(jobs)):
                self._advance_by_own_rule(jobs[index : index + 1], self._own_rule)
        else:
            self._advance(jobs)

    def _advance_by_own_rule(self, jobs: np.ndarray, rule: OwnRule) -> None:
        """Play one job, a request at a time."""
        self.job, job, episodes = jobs, jobs[0], self.episodes
        first, stop, job["stop"] = int(job["next"]), int(job["stop"]), job["next"]
        if job["fresh"]:
            self._advance(jobs)
        expected = self.policy.catalogue.forecast or 0
        if episodes.stated_forecast is not None:
            stated = episodes.stated_forecast[episodes.resource_start[1:] > job["first_row"]][:1]
            expected = round(np.nan_to_num(stated, nan=expected).sum())
        for arrival in range(first, stop):
            step = int(job["step"])
            choice = rule.choose(self, arrival, job["first_row"], step, max(expected, step + 1), job["seed"])
            is_forced = choice == SKIP and self.problem.must_accept
            if is_forced and len(legal := self.candidates(arrival, any_gain=True)):
                choice = legal["resource"][legal["gain"].argmax()]
            self.log[job["entry"]] = self.apply(arrival, np.array([choice], np.int32))[0]
            self.log["overridden"][job["entry"]] = is_forced and choice != SKIP
            job["entry"] += 1
        job["next"] = job["stop"] = stop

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
            solve_plan(plan, table, self.travel, vehicles, job, stretches, futures.trips)

    def fix_types(self, jobs: np.ndarray) -> None:
        """Skip Numba's check of the arguments' types, which takes longer than deciding one request.

        From now on `jobs` and every attribute must keep their types.
        """
        if is_jitted(advance):
            self._kernel = cast(Any, advance).compile(tuple(map(numba.typeof, self.arguments(jobs))))

    def _advance(self, jobs: np.ndarray) -> None:
        self._kernel(*self.arguments(jobs))

    def arguments(self, jobs: np.ndarray) -> tuple:
        """Those of the kernel `advance`, for some JOBs."""
        return (
            jobs, self.requests, self.vehicles, self.travel, self.fleet, self.dispatcher,
            self.scorer, self.buffer, self.transitions, self.offers, self.log,
        )  # fmt: skip


def rollout_dispatch(policy: Policy, episodes: Episodes, seed: int = 0) -> Outcome:
    """Let a `policy` decide every request of some `episodes`. Any lots are drawn from `seed`."""
    run = DispatchRun(policy, episodes)
    jobs = run.make_jobs()
    jobs["seed"] = [episode_seed(seed, name) for name in episodes.episode_ids]
    moves = run.rollout(jobs)
    if jobs["diverged"].any():
        raise diverged_error(policy)
    return Outcome.of(jobs["value"].copy(), run.log, moves)


_MOST_REQUESTS = 600_000
_REACH = 2.0
"""In typical jobs. A trip is redrawn from those that were requested this close to its time of day."""

_VOLUMES = (0.5, 1.5)


def spread_days(train: Episodes, most_requests: int = _MOST_REQUESTS) -> Episodes:
    """Evenly spread days of `train`, with `most_requests` in all. There is at least one."""
    count = max(1, int(most_requests / max(train.arrival_counts.mean(), 1.0)))
    if count >= len(train):
        return train
    return train.take(np.linspace(len(train) - 1, 0, count).round()[::-1])


def ticks_an_episode(episodes: Episodes, problem: Problem) -> int:
    """How many of the `problem`'s ticks the `episodes` have on average."""
    assert episodes.start is not None and episodes.end is not None
    return math.ceil((episodes.end - episodes.start).mean() / SECOND / problem.move_every)


def trips_by_time_of_day(train: Episodes) -> np.ndarray:
    """The REQUESTs of `train`, with the time of day as `time`, in that order."""
    trips = requests_of(train)
    trips["time"] = wall_times(train) % DAY
    return trips[np.argsort(trips["time"], kind="stable")]


class BootstrapDays(DispatchRun):
    """Days to learn from. Each keeps the fleet and times of a day of `train`, and redraws its trips.

    `variety` is the share of days that get another volume.
    """

    def __init__(self, policy: Policy, train: Episodes, variety: float = 0.0) -> None:
        super().__init__(policy, train)
        self._real_jobs, self._real_times = self.make_jobs(), self.requests["time"].copy()
        self._reach, self._variety = int(_REACH * policy.settings["job_time"] * SECOND), variety
        keys = self._keys(self.requests["origin"], wall_times(train))
        order = np.argsort(keys, kind="stable")
        self._trips, self._trip_keys = self.requests[order], keys[order]

    def draw_days(self, count: int, random: np.random.Generator, rollouts: int = 1) -> np.ndarray:
        """Jobs for `count` new days, which replace `requests` and `log`. A day's `rollouts` adjoin."""
        days = self._real_jobs[random.integers(len(self._real_jobs), size=count)]
        volume = np.where(random.random(count) < self._variety, random.uniform(*_VOLUMES, count), 1.0)
        real_counts = days["stop"] - days["next"]
        counts = np.rint(real_counts * volume).astype(np.int64)
        starts = offsets(counts)
        day = owners(starts)
        step = np.arange(starts[-1]) - starts[day]
        time = self._real_times[days["next"][day] + step * real_counts[day] // counts[day]]
        offset = np.where(time >= days["change_at"][day], days["later_offset"][day], days["offset"][day])
        self.requests = self._trips[self._draw_trips(time + offset, day, random)]
        self.requests["time"] = time
        days["next"], days["stop"] = starts[:-1], starts[1:]

        jobs = days.repeat(rollouts)
        entries = offsets(counts.repeat(rollouts))
        jobs["entry"], jobs["seed"] = entries[:-1], random.integers(2**63, size=len(jobs))
        self.log = np.zeros(entries[-1], TRIP_DECISION)
        return jobs

    def _keys(self, _origin: Offsets, wall_time: Offsets) -> Offsets:
        """By which the real trips are sorted."""
        return wall_time % DAY

    def _draw_trips(self, wall_time: Offsets, _day: Offsets, random: np.random.Generator) -> Offsets:
        first = np.searchsorted(self._trip_keys, wall_time % DAY - self._reach)
        stop = np.searchsorted(self._trip_keys, wall_time % DAY + self._reach, side="right")
        return random.integers(first, stop)
