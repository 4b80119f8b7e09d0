"""One episode of dispatch, played a request at a time by the loop of the backtest."""

import math
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, SECOND, SKIP, Episodes
from matchwright.data.wall_clock import WEEK
from matchwright.environments.dispatch.state import NEVER, REQUEST
from matchwright.environments.dispatch.step import OFFER, TRIP_DECISION
from matchwright.environments.interface import MOVE
from matchwright.environments.matching.snapshot import within
from matchwright.errors import InputError
from matchwright.policies.dispatch.city import city_of
from matchwright.policies.dispatch.itinerary import STANDS, Itinerary, Leg
from matchwright.policies.dispatch.run import DispatchRun
from matchwright.policies.live import (
    STEPS_BEFORE_FIXING_TYPES,
    Drive,
    Job,
    Match,
    Progress,
    ResourceFeatures,
    Snapshot,
    Step,
    Weighed,
)
from matchwright.policies.own_rules import Details
from matchwright.policies.policy import Policy, diverged_error

_LONGEST = 52 * WEEK  # an episode with no end is played as if it ended then
_MINUTE = 60 * SECOND
_MOST_LEGS = 12
"""Of one vehicle. The older half is then forgotten, and a report on those changes only their value."""

_OF_FORECAST = ("forecast_at", "weekend_odds", "free_now", "free_soon")
_LEG_FIELDS = [field.name for field in fields(Leg)]
_DOUBT = _LEG_FIELDS.index("doubt")
_as_row = attrgetter(*_LEG_FIELDS)
_UNREPORTED = _as_row(Itinerary.idle_at(NONE).legs[0])[_LEG_FIELDS.index("state") :]


class TripArrival(NamedTuple):
    """A live request for a trip."""

    origin: int  # into the episode's places
    destination: int
    value: float
    duration: float  # in seconds
    time: int
    type: str | None = None
    features: dict[str, float | None] | None = None
    declined: tuple[int, ...] = ()  # the vehicles that refused it
    waited: int = 0  # since it first came, which counts towards the longest wait
    points: tuple[
        float, ...
    ] = ()  # with coordinates: the origin's latitude and longitude, and the destination's
    doubt: float = 0.0  # the scale of the error in `duration`, if that is the policy's estimate

    def again(self, choice: int, time: int, _paused: object) -> "TripArrival":
        """The request as it is decided again at this `time`, once the vehicle `choice` has refused it."""
        return self._replace(
            time=time, declined=(*self.declined, choice), waited=self.waited + time - self.time
        )


class LiveFleet:
    """The `LiveRollout` of a dispatch policy.

    Args:
        policy: The one that decides.
        roster: One episode with no arrivals. Its `place_ids` are the policy's, and then any others.
        seed: Of the episode's draws.
        saved: The snapshot of a fleet with the first vehicles and places of this one, or all.
        features: Of the vehicles.
    """

    def __init__(
        self,
        policy: Policy,
        roster: Episodes,
        seed: int,
        saved: Snapshot | None = None,
        features: ResourceFeatures | None = None,
    ) -> None:
        self._run = run = DispatchRun(policy, _in_policys_city(roster, policy))
        run.requests, run.log = np.zeros(1, REQUEST), np.zeros(1, TRIP_DECISION)
        run.fleet.vehicles[:] = run.vehicles
        run.vehicles = run.fleet.vehicles  # so a fresh job only sorts the vehicles into queues again
        self._jobs = run.job = run.make_jobs()
        self._job, self._vehicles = self._jobs[0], run.vehicles
        self._job["seed"] = seed
        self._calls, self._minute, self._slowness = 0, EARLIEST, 1.0
        self._choosing = run.dispatcher
        self._booking = run.dispatcher._replace(given=np.zeros(1, np.int32))
        self._features = features or {}
        stated = math.nan if roster.stated_forecast is None else roster.stated_forecast[0]
        self._expected = (policy.catalogue.forecast or 0) if math.isnan(stated) else int(stated)
        own = within("fleet", saved or {})
        if own:
            run.restore(own)
            for name, array in self._outlook().items():
                array[tuple(map(slice, own[name].shape))] = own[name]
        self.step, self._now = int(self._job["step"]), int(self._job["time"])
        self._legs, self._leg_counts = _legs_of(self._vehicles), np.full(len(self._vehicles), 2)
        if "legs" in own:
            self._legs[: len(own["legs"])], self._leg_counts[: len(own["legs"])] = (
                own["legs"],
                own["leg_counts"],
            )
        for vehicle in np.flatnonzero(self._legs[:, :, _DOUBT].any(axis=1)).tolist():
            self._vehicles["doubt"][vehicle] = self._read_itinerary(vehicle).doubt

    def decide(self, arrival: TripArrival, is_backed_up: bool = False) -> Step:
        if not arrival.declined:
            return self._advance(arrival, None)
        run, travel, declined = self._run, self._run.travel, list(arrival.declined)
        shift_ends, self._vehicles["shift_end"][declined] = self._vehicles["shift_end"][declined], EARLIEST
        run.travel, self._job["fresh"] = travel._replace(max_wait=travel.max_wait - arrival.waited), True
        try:
            return self._advance(arrival, None)
        finally:
            run.travel, self._job["fresh"], self._vehicles["shift_end"][declined] = travel, True, shift_ends

    def repeat(self, arrival: TripArrival, choice: int, overridden: bool) -> None:
        self._check_bounds(choice, arrival.origin, arrival.destination)
        self._advance(arrival, choice)

    def cancel(self, arrival: TripArrival, match: Match, time: int | None, place: int | None) -> float:
        self._check_bounds(match.choice, place or 0)
        with self._itinerary(match.choice) as itinerary:
            itinerary.cancel(match.step, time, place)
        self._job["matches"] -= 1
        is_empty = not self._job["matches"] and not self._run.problem.moves  # and so free of rounding
        self._job["value"] = 0.0 if is_empty else self._job["value"] - match.gain
        return match.gain

    def correct(self, arrival: TripArrival, match: Match, paid: float) -> Match:
        gain = paid - ((arrival.value if match.paid is None else match.paid) - match.gain)  # less the drive
        self._job["value"] += gain - match.gain
        return match._replace(gain=gain, paid=paid)

    def job(self, step: int) -> Job | None:
        for vehicle, index in np.argwhere(self._legs[:, :, 0] == step).tolist():
            if index < self._leg_counts[vehicle]:
                leg = Leg(*self._legs[vehicle, index].tolist())
                return Job(step, vehicle, leg.time, 1.0, leg.ends)
        return None

    def jobs_after(self, time: int) -> list[Job]:
        return [
            Job(leg.step, vehicle, leg.time, 1.0, leg.ends, leg.doubt * (not leg.is_reported))
            for vehicle in np.flatnonzero(self._vehicles["free"] > time).tolist()
            for leg in self._read_itinerary(vehicle).legs
            if leg.state == STANDS and leg.ends > time
        ]

    def carry(self, job: Job) -> None:
        with self._itinerary(job.resource) as itinerary:
            sets_out = max(job.time, itinerary.last_two()[1].ends)
            leg = itinerary.add(job.step, job.time, max(job.ends - sets_out, 0), itinerary.place)
            leg.doubt = job.doubt

    def end_job(self, step: int, time: int) -> None:
        self._job["ends_reported"] = True
        if job := self.job(step):
            with self._itinerary(job.resource) as itinerary:
                itinerary.end(step, time)

    def move(self, resource: int, place: int, time: int | None) -> None:
        self._check_bounds(resource, place)
        with self._itinerary(resource) as itinerary:
            itinerary.move(place, time)

    def tick(self, time: int, given: Sequence[Drive] | None = None) -> list[Drive]:
        self._reach(time)
        moves = None if given is None else np.array([(0, time, *drive) for drive in given], MOVE)
        drives = [Drive(*move[2:]) for move in self._run.tick(time, moves).tolist()]
        for vehicle, origin, destination, arrives, _ in drives:
            self._add_leg(vehicle, (NONE, time, arrives - time, arrives, origin, destination, 0))
        return drives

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
        legs = {"legs": self._legs, "leg_counts": self._leg_counts}
        return {f"fleet/{name}": one for name, one in (self._run.snapshot() | self._outlook() | legs).items()}

    def _advance(self, arrival: TripArrival, choice: int | None) -> Step:
        """A `choice` is booked in place of the policy's, if it is legal."""
        origin, destination, value, duration, time = arrival[:5]
        self._reach(time)
        run, job, before = self._run, self._job, self._jobs.tobytes()
        run.requests[0] = (
            time,
            origin,
            destination,
            round(min(duration * SECOND, NEVER)),
            value,
            self._slowness,
            NEVER,  # no cancellation is known yet
        )
        job["next"], job["stop"], job["entry"], job["offers"] = 0, 1, 0, 0
        run.dispatcher = self._choosing if choice is None else self._booking
        if choice is not None:
            self._booking.given[0] = choice
        if self._calls == STEPS_BEFORE_FIXING_TYPES:
            run.fix_types(self._jobs)
        self._calls += 1
        shown = None
        if run._own_rule is not None:
            run._own_rule.details = Details(arrival.type, arrival.features or {}, self._features)
            shown = run.candidates(0)
        run.advance(self._jobs)
        if job["diverged"]:
            self._jobs[:] = np.frombuffer(before, self._jobs.dtype)
            job["fresh"] = True
            raise diverged_error(run.policy)
        made = last_step(run, job, 0, shown)
        if made.choice != SKIP:
            set_out, leaves, _, ends = run.log.item(0)[-4:]
            doubt = round(arrival.doubt * SECOND)
            self._add_leg(made.choice, (self.step, time, ends - leaves, ends, set_out, destination, doubt))
        self.step += 1
        return made

    def _reach(self, time: int) -> None:
        if time < self._now:  # the clock had run ahead, so what the policy made of the latest hours is void
            job = self._job
            job["time"], job["recent"], job["usual"], job["work"], job["fresh"] = time, 0.0, 0.0, 0.0, True
            self._run.scorer.plan.start[:] = job["forecast_at"] = EARLIEST
        if time // _MINUTE != self._minute:  # it changes only on the minute, and takes long to look up
            self._minute, self._slowness = time // _MINUTE, float(self._run.slowness_at([time])[0])
        self._now = time

    def _add_leg(self, vehicle: int, leg: tuple[int, ...]) -> None:
        count = self._leg_counts.item(vehicle)
        if count == _MOST_LEGS:
            count = _MOST_LEGS // 2
            self._legs[vehicle, :count] = self._legs[vehicle, count:]
        self._legs[vehicle, count], self._leg_counts[vehicle] = leg + _UNREPORTED, count + 1
        if leg[_DOUBT] or self._vehicles["doubt"].item(vehicle):
            self._vehicles["doubt"][vehicle] = self._read_itinerary(vehicle).doubt

    def _read_itinerary(self, vehicle: int) -> Itinerary:
        return Itinerary([Leg(*row) for row in self._legs[vehicle, : self._leg_counts[vehicle]].tolist()])

    @contextmanager
    def _itinerary(self, vehicle: int) -> Iterator[Itinerary]:
        """The vehicle then stands as its changed itinerary says."""
        yield (itinerary := self._read_itinerary(vehicle))
        legs, record, (earlier, last) = (
            itinerary.legs[-_MOST_LEGS:],
            self._vehicles[vehicle],
            itinerary.last_two(),
        )
        self._legs[vehicle, : len(legs)], self._leg_counts[vehicle] = list(map(_as_row, legs)), len(legs)
        record["place"], record["hired"], self._job["fresh"] = itinerary.place, last.time, True
        record["job"], record["free"], record["doubt"] = last.step, last.ends, itinerary.doubt
        record["earlier_job"], record["earlier_end"] = earlier.step, min(earlier.ends, last.ends)

    def _check_bounds(self, vehicle: int, *places: int) -> None:
        known = len(self._run.episodes.place_ids)
        if not (SKIP <= vehicle < len(self._vehicles) and all(0 <= place < known for place in places)):
            raise IndexError("kernels check no bounds, and a stored row can be edited")

    def _outlook(self) -> Snapshot:
        """The arrays in which the policy keeps its plan, its forecast and its trust in reports, if any."""
        plan, forecast = self._run.scorer.plan, self._run.scorer.forecast
        arrays: Snapshot = {"ends_reported": self._jobs["ends_reported"]} if self._run.problem.moves else {}
        if plan.share:
            arrays |= {"plan/start": plan.start, "plan/worth": plan.worth, "plan/pace": self._jobs["pace"]}
        if forecast.every:
            arrays |= {f"forecast/{name}": getattr(forecast, name) for name in ("counts", "rate", "load")}
            arrays |= {f"forecast/{name}": self._jobs[name] for name in _OF_FORECAST}
        return arrays


def last_step(run: DispatchRun, job: Any, entry: int, shown: np.ndarray | None) -> Step:
    """What became of the request that was decided last.

    Args:
        run: Just after it.
        job: Its JOB, whose count of `offers` was 0 before it.
        entry: Its index in the requests and in the log.
        shown: The CANDIDATEs of a user's own rule, which leaves no scores.
    """
    gain, used, vehicle, overridden, _, _, runner_up, _, _, pick_up, ends = run.log.item(entry)
    request, its_gain = run.requests.item(entry), None
    offers: Any = None
    if runner_up != SKIP:
        its_gain = request[4] - run.travel.cost.item(run.fleet.vehicles[runner_up]["place"], request[1])
    if count := job["offers"]:
        offers = run.offers[:count].tobytes(), float(job["unit"])
    elif shown is not None and len(shown):
        offers = shown[["resource", "gain"]].tolist()
    elif vehicle != SKIP or runner_up != SKIP:  # a rule that ranks vehicles stops at the best two
        offers = (vehicle, gain), (runner_up, its_gain)
    times = (
        (None, None) if vehicle == SKIP else ((pick_up - request[0]) / SECOND, (ends - request[0]) / SECOND)
    )
    return Step(
        vehicle,
        gain,
        used,
        None,
        runner_up,
        its_gain,
        None,
        bool(overridden),
        False,
        offers,
        _scored if count else _unscored,
        *times,
    )


def _scored(offers: tuple[bytes, float]) -> list[Weighed]:
    """The loop scores in typical gains. A vehicle's price is how far the job would lower its worth."""
    rows, unit = np.frombuffer(offers[0], OFFER)[["vehicle", "gain", "score"]].tolist(), offers[1]
    return [(vehicle, gain, gain - score * unit, score * unit) for vehicle, gain, score in rows]


def _unscored(offers: Sequence[tuple[int, Any]]) -> list[Weighed]:
    return [(vehicle, gain, None, None) for vehicle, gain in offers if vehicle != SKIP]


def _legs_of(vehicles: np.ndarray) -> np.ndarray:
    """[V, _MOST_LEGS, fields] with the two jobs that a VEHICLE knows of. Earlier releases saved no more."""
    legs = np.zeros((len(vehicles), _MOST_LEGS, len(_LEG_FIELDS)), np.int64)
    place, hired, earlier_end = vehicles["place"], vehicles["hired"], vehicles["earlier_end"]
    span = np.maximum(vehicles["free"] - np.maximum(earlier_end, hired), 0)
    earlier = Leg(vehicles["earlier_job"], EARLIEST, 0, earlier_end, place, place)  # type: ignore[arg-type]
    last = Leg(vehicles["job"], hired, span, vehicles["free"], place, place)  # type: ignore[arg-type]
    for index, leg in enumerate((earlier, last)):
        legs[:, index] = np.column_stack(np.broadcast_arrays(*_as_row(leg)))
    return legs


def _in_policys_city(roster: Episodes, policy: Policy) -> Episodes:
    city = city_of(policy)
    if city is None:
        raise InputError(
            f"policy {policy.name!r} has no travel table, so it cannot dispatch live. "
            "Fit it on a trip log, and load that policy's folder."
        )
    assert roster.start is not None
    latest = roster.start + _LONGEST
    travel = city.travel.among(roster.place_ids)
    return replace(
        roster,
        end=latest if roster.end is None else np.minimum(roster.end, latest),
        travel_duration=travel.duration,
        travel_cost=travel.cost,
        travel_slowness=city.travel.slowness,
        time=np.zeros(0, np.int64),
        origin=np.zeros(0, np.int32),
        destination=np.zeros(0, np.int32),
        trip_value=np.zeros(0),
        trip_duration=np.zeros(0),
    )
