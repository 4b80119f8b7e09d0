"""One episode of dispatch, played a request at a time by the loop of the backtest."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import NONE, SECOND, SKIP, Episodes
from matchwright.data.wall_clock import WEEK
from matchwright.environments.dispatch.state import NEVER, REQUEST
from matchwright.environments.dispatch.step import TRIP_DECISION
from matchwright.environments.matching.snapshot import within
from matchwright.errors import InputError
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.live import STEPS_BEFORE_FIXING_TYPES, Job, Progress, Snapshot, Step
from matchwright.policies.policy import Policy, diverged_error

_LONGEST = 52 * WEEK  # an episode with no end is played as if it ended then


class TripArrival(NamedTuple):
    """A live request for a trip."""

    origin: int  # into the policy's places
    destination: int
    value: float
    duration: float  # in seconds
    time: int


class LiveFleet:
    """The `LiveRollout` of a dispatch policy.

    Args:
        policy: The one that decides.
        roster: One episode with no arrivals, whose places are the policy's. It sets the shifts.
        seed: Of the episode's draws.
        saved: The snapshot of a fleet with the same roster, or with the first vehicles of this one.
    """

    def __init__(self, policy: Policy, roster: Episodes, seed: int, saved: Snapshot | None = None) -> None:
        self._run = run = DispatchRun(policy, _in_policys_city(roster, policy))
        run.requests, run.log = np.zeros(1, REQUEST), np.zeros(1, TRIP_DECISION)
        run.fleet.vehicles[:] = run.vehicles
        run.vehicles = run.fleet.vehicles  # so a fresh job only sorts the vehicles into queues again
        self._jobs = run.job = run.make_jobs()
        self._job, self._vehicles = self._jobs[0], run.vehicles
        self._job["seed"] = seed
        self._calls = 0
        self._choosing = run.dispatcher
        self._booking = run.dispatcher._replace(given=np.zeros(1, np.int32))
        stated = math.nan if roster.stated_forecast is None else roster.stated_forecast[0]
        self._expected = (policy.catalogue.forecast or 0) if math.isnan(stated) else int(stated)
        if saved is not None:
            self._restore(within("fleet", saved))

    @property
    def step(self) -> int:
        return int(self._job["step"])

    def decide(self, arrival: TripArrival, is_backed_up: bool = False) -> Step:
        return self._advance(arrival, None)

    def repeat(self, arrival: TripArrival, choice: int, overridden: bool) -> Job | None:
        self._check_bounds(choice, arrival.origin, arrival.destination)
        return self._advance(arrival, choice).job

    def end_job(self, step: int, job: Job | None, time: int) -> bool:
        """Only a vehicle's last two jobs can be changed. One that waits behind this moves with it."""
        if job is None:
            return False
        record = self._vehicles[job.resource]
        if step not in (record["job"], record["earlier_job"]):
            return False
        if step == record["job"]:
            record["free"], record["earlier_end"] = time, min(record["earlier_end"], time)
            if time <= self._job["time"]:  # both jobs are over, so no later news of the first moves this one
                record["earlier_job"] = NONE
        else:
            delay = max(time, record["hired"]) - max(record["earlier_end"], record["hired"])
            record["free"], record["earlier_end"] = max(record["free"] + delay, time), time
        self._job["fresh"] = True
        return True

    def move(self, resource: int, place: int) -> None:
        self._check_bounds(resource, place)
        self._vehicles[resource]["place"] = place
        self._job["fresh"] = True

    def progress(self) -> Progress:
        vehicles, job = self._vehicles, self._job
        is_free = np.maximum(vehicles["free"], vehicles["earlier_end"]) <= job["time"]
        return Progress(
            expected=max(self._expected, self.step),
            matched=int(job["matches"]),
            value=float(job["value"]),
            left=is_free.astype(float).tolist(),
            free=vehicles["free"].tolist(),
            place=vehicles["place"].tolist(),
        )

    def snapshot(self) -> Snapshot:
        arrays = self._run.snapshot() | self._plan_state()
        return {f"fleet/{name}": array for name, array in arrays.items()}

    def _advance(self, arrival: TripArrival, choice: int | None) -> Step:
        """A `choice` is booked in place of the policy's, if it is legal."""
        (origin, destination, value, duration, time), step = arrival, self.step
        run, job, before = self._run, self._job, self._jobs.tobytes()
        slowness = run.slowness_at([time])[0]
        run.requests[0] = (time, origin, destination, round(min(duration * SECOND, NEVER)), value, slowness)
        job["next"], job["stop"], job["entry"] = 0, 1, 0
        run.dispatcher = self._choosing if choice is None else self._booking
        if choice is not None:
            self._booking.given[0] = choice
        if self._calls == STEPS_BEFORE_FIXING_TYPES:
            run.fix_types(self._jobs)
        self._calls += 1
        run.advance(self._jobs)
        if job["diverged"]:
            self._jobs[:] = np.frombuffer(before, self._jobs.dtype)
            job["fresh"] = True
            raise diverged_error(run.policy)

        gain, _, vehicle, _, _, _, runner_up, _, _, pick_up, ends = run.log.item(0)
        its_gain = None
        if runner_up != SKIP:
            its_gain = value - run.travel.cost.item(self._vehicles[runner_up]["place"], origin)
        if vehicle == SKIP:
            return Step(SKIP, gain, 0.0, None, runner_up, its_gain, None)
        given, wait, ends_in = Job(step, vehicle, time, 1.0, duration), pick_up - time, ends - time
        return Step(
            vehicle,
            gain,
            1.0,
            None,
            runner_up,
            its_gain,
            None,
            False,
            False,
            given,
            wait / SECOND,
            ends_in / SECOND,
        )

    def _check_bounds(self, vehicle: int, *places: int) -> None:
        known = len(self._run.episodes.place_ids)
        if not (SKIP <= vehicle < len(self._vehicles) and all(0 <= place < known for place in places)):
            raise IndexError("kernels check no bounds, and a stored row can be edited")

    def _plan_state(self) -> Snapshot:
        plan = self._run.scorer.plan
        if not plan.share:
            return {}
        return {"plan/start": plan.start, "plan/worth": plan.worth, "plan/pace": self._jobs["pace"]}

    def _restore(self, saved: Snapshot) -> None:
        self._run.restore(saved)
        for name, array in self._plan_state().items():
            array[:] = saved[name]


def _in_policys_city(roster: Episodes, policy: Policy) -> Episodes:
    city = city_of(policy)
    if city is None:
        raise InputError(
            f"policy {policy.name!r} has no travel table, so it cannot dispatch live. "
            "Fit it on a trip log, and load that policy's folder."
        )
    assert roster.start is not None
    latest = roster.start + _LONGEST
    return replace(
        roster,
        end=latest if roster.end is None else np.minimum(roster.end, latest),
        place_ids=city.place_ids,
        travel_duration=city.travel_duration,
        travel_cost=city.travel_cost,
        time=np.zeros(0, np.int64),
        origin=np.zeros(0, np.int32),
        destination=np.zeros(0, np.int32),
        trip_value=np.zeros(0),
        trip_duration=np.zeros(0),
    )
