"""An episode under way. Each call is checked, becomes events, changes the state, and goes into the log."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.data.arrays import NONE, SECOND, SKIP
from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.policies.live import Match
from matchwright.problems import Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import Time, as_datetime
from matchwright.serving.events import Amendment, Change, Decided, Event, JobEnd, Log, Move, key_of
from matchwright.serving.fields import (
    ConflictError,
    as_amount,
    as_fields,
    as_moment,
    as_name,
    parse,
    shown,
)
from matchwright.serving.requests import (
    CancelBody,
    CorrectBody,
    DeclineBody,
    JobEndBody,
    MoveBody,
    ResourceChange,
    TickBody,
)
from matchwright.serving.results import Decision, Status, VehicleMove
from matchwright.serving.state import SavedEpisode, State

Where = str | int | tuple[float, float]
"""A place's name, or a latitude and a longitude."""


class LiveEpisode:
    """An episode under way, in any environment, as a `LivePolicy` starts or restores it.

    Threads may share it, and a call that raises changes nothing.
    """

    def __init__(self, adapter: Adapter, saved: SavedEpisode) -> None:
        self._adapter, self._state, self._log = adapter, State(adapter, saved), Log(adapter.record, saved.log)
        self._lock = threading.RLock()

    def decide(
        self, /, edges: Mapping[Any, float | None] | Iterable[str | int] | None = None, **fields: Any
    ) -> Decision:
        """Match or skip an arrival.

        Args:
            edges: Values by resource. In coverage a list of resources will do, and dispatch has none.
            **fields: The other fields of `matchwright.serving.requests.Arrival`; with bundles of
                `BundleArrival`, and in dispatch of `Trip` or `PointTrip`.
                An `id` that was seen before gets its decision again, and is not charged again.
        """
        id = fields.pop("id", None)
        name = None if id is None else as_name(id, "id")
        if edges is not None:
            fields["edges"] = edges
        with self._lock:
            if name is not None and (known := self._log.decided(name)):
                return known.decision
            self._check_open()
            decided = self._state.decide(self._state.read(fields), name, False)
            self._record(decided.decision.step, (decided,))
            return decided.decision

    def decide_list(self, arrivals: Iterable[Mapping[str, Any]]) -> list[Decision]:
        """Decide several arrivals in order, or none if one is refused.

        Args:
            arrivals: For each, the arguments of `decide`.
        """
        if isinstance(arrivals, str | Mapping) or not isinstance(arrivals, Iterable):
            raise InputError(f"arrivals: {shown(arrivals)} is not a list. Give one with a mapping for each.")
        with self._lock:
            step = self._state.rollout.step
            with self._all_or_nothing():
                decisions, new = self._decide_each(arrivals)
            self._record(step, new)
            return decisions

    def cancel(self, id: str | int, time: Time | None = None, *, place: Where | None = None) -> None:
        """Say that a request is off. Its value and its capacity come back, at once.

        Args:
            id: Of its arrival.
            time: When it was cancelled; by default, now.
            place: Where its vehicle is; by default, where it was before the job.
        """
        request = parse(CancelBody, {"id": id, "time": time, "place": place})
        with self._lock:
            state, (decided, match, amendments) = self._state, self._standing(request.id)
            index = (
                None
                if request.place is None
                else self._adapter.place_index(state.spec, request.place, "place")
            )
            moment = state.clock.present() if request.time is None else state.clock.checked(request.time)
            if not _is_cancelled(amendments):
                self._amend(decided, Amendment("cancel", match, moment, index))

    def decline(
        self, id: str | int, time: Time | None = None, *, resource: str | int | None = None
    ) -> Decision:
        """Say that a resource refused its match. The match is undone, and the request is decided without it.

        Args:
            id: Of the arrival.
            time: When it is decided again; by default, now. With no `resource`, the same marks a repeat.
            resource: The one that refused.
        """
        request = parse(DeclineBody, {"id": id, "time": time, "resource": resource})
        with self._lock:
            state, (decided, match, amendments) = self._state, self._standing(request.id)
            given = None if request.time is None else state.clock.checked(request.time)
            refuser, is_repeat = (
                match.choice,
                any(one.kind == "decline" and one.time == given for one in amendments),
            )
            if request.resource is not None:
                refuser = self._adapter.choice_named(state.spec, decided.arrival, request.resource)
                is_repeat = refuser in decided.arrival.declined
            if is_repeat:
                return decided.decision
            if refuser != match.choice or refuser == SKIP or _is_cancelled(amendments):
                holder = None if _is_cancelled(amendments) else decided.decision.resource
                raise ConflictError(
                    f"id: {shown(request.id)} is with {'no resource' if holder is None else shown(holder)}. "
                    "Only the resource that has a match can decline it."
                )
            self._check_open()
            step, time_again = state.rollout.step, state.clock.of_decline(given)
            again = decided.arrival.again(refuser, time_again, state.spec.paused)
            with self._all_or_nothing():
                amendment = state.amend(Amendment("decline", match, given), decided.arrival)
                anew = state.decide(again, request.id, True)
            self._record(step, (amendment, anew), key_of(request.id))
            return anew.decision

    def correct(self, id: str | int, value: float) -> None:
        """Say what a match really paid. The last word counts.

        Args:
            id: Of its arrival.
            value: In place of that of the edge that was taken, or of the trip.
        """
        request = parse(CorrectBody, {"id": id, "value": value})
        with self._lock:
            decided, match, amendments = self._standing(request.id)
            if match.choice == SKIP:
                raise ConflictError(
                    f"id: {shown(request.id)} got no resource, so it paid nothing. Name a match."
                )
            if match.paid != request.value and not _is_cancelled(amendments):
                self._amend(decided, Amendment("correct", match, paid=request.value))

    def end_job(
        self, id: str | int | None = None, time: Time | None = None, *, step: int | None = None
    ) -> None:
        """Say that a job ended early or late, or that it will.

        Args:
            id: Of the job's arrival.
            time: When it ends; by default, now.
            step: Of the job's decision, in place of an id.
        """
        if not self._adapter.problem.has(Trait.SHIFTS):
            raise InputError(
                f"end_job: in {self._adapter.problem} a match keeps its capacity, so no job ends. "
                "If resources come back, fit a policy with --returning."
            )
        request = parse(JobEndBody, {"id": id, "time": time, "step": step})
        with self._lock:
            clock, (step, given, expected) = self._state.clock, self._job_named(request)
            ends = clock.checked(request.time, expected)
            if ends < given and step > NONE:
                raise InputError(
                    f"time: {clock.show(ends)} is before the job was given, at {clock.show(given)}. "
                    "Give the time at which it ends."
                )
            self._report(JobEnd(step, ends))

    def move(
        self, vehicle: str | int, place: Where, *, id: str | int | None = None, time: Time | None = None
    ) -> None:
        """Say that a vehicle has moved without a job. With an `id` or a `time`, this can be sent again.

        Args:
            vehicle: Its id.
            place: Where it is, or will be when its jobs are done.
            id: Of this report.
            time: When it moved. A job or a move that is later than this overrules it.
        """
        request = parse(MoveBody, {"vehicle": vehicle, "place": place, "id": id, "time": time})
        with self._lock:
            spec, moment = (
                self._state.spec,
                None if request.time is None else self._state.clock.checked(request.time),
            )
            index = self._adapter.place_index(spec, request.place, "move")
            move = Move(spec.position(request.vehicle, "vehicle"), index, moment)
            key = f"move {request.id}" if request.id else None if moment is None else f"moved {tuple(move)}"
            if key is None or not self._log.reports(key):
                self._report(move, key)

    def moves(self, time: Time | None = None) -> list[VehicleMove]:
        """The moves of idle vehicles to make at this `time`, or now. They are booked once for each tick."""
        problem, request = self._adapter.problem, parse(TickBody, {"time": time})
        if not problem.has(Trait.MOVES):
            raise InputError(
                f"moves: the policy is for {problem}, and moves no vehicle. Fit one with --moves."
            )
        with self._lock:
            state = self._state
            tick, moment = state.clock.of_tick(request.time, round(problem.move_every * SECOND))
            made = self._log.reports(key := f"tick {tick}")
            if not made:
                self._check_open()
                state.clock.of_arrival(as_datetime(moment))
                self._record(state.rollout.step, made := [state.tick(moment)], key)
            ids, places, zone = state.spec.ids, self._adapter.places(state.spec), self._adapter.zone
            return [
                VehicleMove(
                    ids[drive.resource],
                    places[drive.destination],
                    as_datetime(drive.arrives, zone),
                    *self._adapter.point_of(drive.destination),
                )
                for drive in made[0].drives
            ]

    def add(self, /, resource: str | int, capacity: float | None = None, **fields: Any) -> None:
        """Put a new resource at the end of the roster.

        Args:
            resource: Its id.
            capacity: Its total; by default 1, or no limit if it has a `minimum`.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `group`.
        """
        with self._lock:
            if self._state.spec.find(resource, "resource") is not None:
                raise InputError(f"resource: {shown(resource)} is in the episode already. Top it up instead.")
            usual = 1 if fields.get("minimum") is None else NO_LIMIT
            self.set_resource(resource, capacity=usual if capacity is None else capacity, **fields)

    def set_resource(self, /, resource: str | int, **fields: Any) -> None:
        """Make a resource as described, adding it if it is new. Doing so twice is the same as once.

        Args:
            resource: Its id.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `paused`.
        """
        change = parse(ResourceChange, {"resource": resource, **fields})
        with self._lock:
            state, before = self._state, self._state.spec.resources
            spec, value = (
                self._adapter.changed(state.spec, change, state.clock),
                state.rollout.progress().value,
            )
            self._check_open()
            position = spec.position(change.resource, "resource")
            was = before[position] if position < len(before) else None
            if spec.resources[position] != was:
                state.change(spec)
                fields = was and vars(was) | {"id": was.name}  # type: ignore[assignment]
                self._record(
                    state.rollout.step, [Change(position, fields, state.rollout.progress().value - value)]
                )

    def top_up(self, resource: str | int, amount: float) -> None:
        """Add an `amount` to the capacity of a `resource`."""
        with self._lock:
            present = self._state.spec.resources[self._state.spec.position(resource, "resource")].capacity
            # In decimal, so that 0.1 topped up by 0.2 is reported as 0.3.
            total = Decimal(repr(present)) + Decimal(repr(as_amount(amount, "amount")))
            self.set_resource(resource, capacity=float(total))

    def pause(self, resource: str | int) -> None:
        """Give a `resource` no match until it is resumed."""
        self.set_resource(resource, paused=True)

    def resume(self, resource: str | int) -> None:
        """End the pause of a `resource`."""
        self.set_resource(resource, paused=False)

    def begin_shift(self, resource: str | int, time: Time | None = None, *, end: Time | None = None) -> None:
        """Say that a `resource` takes matches from this `time` on, or from now, until any `end`."""
        self.set_resource(resource, shift_start=self._time_or_now(time), shift_end=end)

    def end_shift(self, resource: str | int, time: Time | None = None) -> None:
        """Say that a `resource` ends its shift at this `time`, or now. It finishes its jobs."""
        self.set_resource(resource, shift_end=self._time_or_now(time))

    def status(self) -> Status:
        """What has been earned, and what is left."""
        with self._lock:
            return self._state.status()

    def save(self, file: str | PathLike[str] | None = None) -> bytes:
        """The whole state, for the same policy's `restore`. It also replaces a `file`, atomically."""
        with self._lock:
            content = replace(self._state.saved(), log=self._log.as_json()).encode()
            if file is not None:
                write_bytes(Path(file), content)
            return content

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = self._state.saved()
        try:
            yield
        except BaseException:
            self._state.restore(before)
            raise

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        """A decision for each arrival, and those that are new."""
        decisions, new = [], []
        in_this_list: dict[str | None, Decided] = {}
        for index, given in enumerate(arrivals):
            name = None
            try:
                fields = as_fields(given, self._adapter.schema)
                id = fields.pop("id", None)
                name = None if id is None else as_name(id, "id")
                decided = None if name is None else in_this_list.get(name) or self._log.decided(name)
                if decided is None:
                    self._check_open()
                    decided = in_this_list[name] = self._state.decide(self._state.read(fields), name, True)
                    new.append(decided)
                decisions.append(decided.decision)
            except InputError as error:
                called = "" if name is None else f" (id {shown(name)})"
                raise type(error)(f"arrivals[{index}]{called}: {error} None was decided.") from error
        return decisions, new

    def _standing(self, id: str) -> tuple[Decided, Match, list[Amendment]]:
        """An arrival's latest decision, its match as it stands, and all that was reported of it."""
        decided, amendments = self._log.decided(id), self._log.reports(key_of(id))
        if decided is None:
            is_carried = any(job.id == id for job in self._state.spec.carried)
            fix = "Its value is the earlier episode's, so tell that, and end its job here."
            raise InputError(
                f"id: no arrival {shown(id)} came in this episode. "
                + (fix if is_carried else "Name one that did.")
            )
        if decided.arrival is None:
            raise InputError(
                f"id: an earlier release decided {shown(id)}, and saved too little to change it."
            )
        step = decided.decision.step
        changes = [one.after for one in amendments if one.match.step == step]
        first = Match(step, decided.choice, decided.decision.value, decided.decision.use)
        return decided, changes[-1] if changes else first, amendments

    def _job_named(self, request: JobEndBody) -> tuple[int, int, int]:
        """Its step, when it was given, and when it is expected to end."""
        if (request.id is None) == (request.step is None):
            raise InputError("id, step: one of these names the job. Give its arrival's id, or else its step.")
        step, decided = request.step, request.id and self._log.decided(request.id)
        if decided and decided.decision.resource is not None:
            step, ends_in = decided.decision.step, getattr(decided.decision, "ends_in", 0.0)
            if decided.arrival is not None:
                return step, decided.arrival.time, decided.arrival.time + round(ends_in * SECOND)
        elif step is None:
            step = next((job.step for job in self._state.spec.carried if job.id == request.id), None)
        if step is None:
            raise InputError(
                f"id: no arrival {shown(request.id)} was matched in this episode. Name one that was."
            )
        if (job := self._state.rollout.job(step)) is None:
            raise InputError(
                f"step: decision {step} gave no job, or one that is too long ago to change. "
                "Name a recent match."
            )
        return step, job.time, job.ends

    def _time_or_now(self, time: Time | None) -> Time | None:
        return as_datetime(self._state.clock.of_report(None if time is None else as_moment(time, "time")))

    def _amend(self, decided: Decided, amendment: Amendment) -> None:
        self._check_open()
        done = self._state.amend(amendment, decided.arrival)
        self._record(self._state.rollout.step, [done], key_of(decided.decision.id))

    def _report(self, report: JobEnd | Move, key: str | None = None) -> None:
        self._check_open()
        self._state.apply(report)
        self._record(self._state.rollout.step, [report], key)

    def _record(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        self._log.add(step, events, key)

    def _check_open(self) -> None:
        """Only the service closes episodes."""


def _is_cancelled(amendments: list[Amendment]) -> bool:
    return any(amendment.kind == "cancel" for amendment in amendments)
