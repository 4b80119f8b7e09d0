"""One episode of dispatch, played a request at a time by the loop of the backtest."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, SECOND, SKIP, Episodes, Offsets
from matchwright.data.wall_clock import WEEK
from matchwright.environments.dispatch.state import NEVER, REQUEST
from matchwright.environments.dispatch.step import TRIP_DECISION
from matchwright.errors import InputError
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.policy import Policy, diverged_error

_LONGEST = 52 * WEEK  # an episode with no end is played as if it ended then


class Assignment(NamedTuple):
    """Vehicles are positions, or SKIP. A request that is lost has its own time as both times."""

    vehicle: int
    gain: float
    pickup_time: int
    end_time: int
    runner_up: int
    runner_up_gain: float


class LiveFleet:
    """It trusts its caller: places and positions exist, and the times of requests never fall.

    `stage` is one episode with no arrivals, whose places are the policy's, and it sets the shifts.
    `saved` is `arrays()` of a fleet with the same roster, or with the first vehicles of this one.
    """

    def __init__(
        self, policy: Policy, stage: Episodes, seed: int, saved: Mapping[str, np.ndarray] | None = None
    ) -> None:
        self._run = run = DispatchRun(policy, _in_policys_city(stage, policy))
        run.requests, run.log = np.zeros(1, REQUEST), np.zeros(1, TRIP_DECISION)
        run.fleet.vehicles[:] = run.vehicles
        run.vehicles = run.fleet.vehicles  # so a fresh job only sorts the vehicles into queues again
        self._jobs = run.job = run.make_jobs()
        self._job, self._vehicles = self._jobs[0], run.vehicles
        self._job["seed"] = seed
        self._choosing = run.dispatcher
        self._booking = run.dispatcher._replace(given=np.zeros(1, np.int32))
        if saved is not None:
            self._restore(saved)

    @property
    def step(self) -> int:
        return int(self._job["step"])

    @property
    def matched(self) -> int:
        return int(self._job["matches"])

    @property
    def value(self) -> float:
        return float(self._job["value"])

    def decide(
        self,
        time: int,
        origin: int,
        destination: int,
        value: float,
        duration: float,
        choice: int | None = None,
    ) -> Assignment:
        """`duration` is in seconds. A `choice` is booked in place of the policy's, if it is legal."""
        run, job, before = self._run, self._job, self._jobs.tobytes()
        run.requests[0] = (time, origin, destination, round(min(duration * SECOND, NEVER)), value)
        job["next"], job["stop"], job["entry"] = 0, 1, 0
        run.dispatcher = self._choosing if choice is None else self._booking
        if choice is not None:
            self._booking.given[0] = choice
        run.advance(self._jobs)
        if job["diverged"]:
            self._jobs[:] = np.frombuffer(before, self._jobs.dtype)
            job["fresh"] = True
            raise diverged_error(run.policy)

        gain, _, vehicle, _, _, _, runner_up, _, _, pick_up, ends = run.log.item(0)
        other_gain = 0.0
        if runner_up != SKIP:
            other_gain = value - run.travel.cost.item(self._vehicles[runner_up]["place"], origin)
        if vehicle == SKIP:
            pick_up = ends = time
        return Assignment(vehicle, gain, pick_up, ends, runner_up, other_gain)

    def end_job(self, vehicle: int, step: int, time: int) -> bool:
        """The job that was given at this step ends at `time`, and a job that waits behind it moves with it.

        Returns False, and changes nothing, unless it is one of the vehicle's last two jobs.
        """
        record = self._vehicles[vehicle]
        if step == NONE or step not in (record["job"], record["earlier_job"]):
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

    def move(self, vehicle: int, place: int) -> None:
        """Say where a vehicle is, or will be once it is free."""
        self._vehicles[vehicle]["place"] = place
        self._job["fresh"] = True

    def vehicles(self, time: int = EARLIEST) -> tuple[Offsets, Offsets, Offsets]:
        """Each vehicle's place, when it is free, and its unfinished jobs at this time or the last request's.

        One that has had no job is free from EARLIEST.
        """
        vehicles, now = self._vehicles, max(time, self._job["time"])
        unfinished = (vehicles["free"] > now).astype(np.int64) + (vehicles["earlier_end"] > now)
        return vehicles["place"].copy(), vehicles["free"].copy(), unfinished

    def arrays(self) -> dict[str, np.ndarray]:
        """All the state that the stage does not give."""
        return self._run.snapshot() | {name: array.copy() for name, array in self._plan_state().items()}

    def _plan_state(self) -> dict[str, np.ndarray]:
        plan = self._run.scorer.plan
        if not plan.share:
            return {}
        return {"plan/start": plan.start, "plan/worth": plan.worth, "plan/pace": self._jobs["pace"]}

    def _restore(self, saved: Mapping[str, np.ndarray]) -> None:
        self._run.restore(saved)
        for name, array in self._plan_state().items():
            array[:] = saved[name]


def _in_policys_city(stage: Episodes, policy: Policy) -> Episodes:
    city = city_of(policy)
    if city is None:
        raise InputError(
            f"policy {policy.name!r} has no travel table, so it cannot dispatch live. "
            "Fit it on a trip log, and load that policy's folder."
        )
    assert stage.start is not None
    latest = stage.start + _LONGEST
    return replace(
        stage,
        end=latest if stage.end is None else np.minimum(stage.end, latest),
        place_ids=city.place_ids,
        travel_duration=city.travel_duration,
        travel_cost=city.travel_cost,
        time=np.zeros(0, np.int64),
        origin=np.zeros(0, np.int32),
        destination=np.zeros(0, np.int32),
        trip_value=np.zeros(0),
        trip_duration=np.zeros(0),
    )
