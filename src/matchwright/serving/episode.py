"""An episode under way, with every verb of live serving. The HTTP service only adds storage."""

from __future__ import annotations

import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.environments.matching.snapshot import Arrays
from matchwright.errors import InputError, suggest
from matchwright.files import write_bytes
from matchwright.problems import Trait
from matchwright.serving.allocator import Allocator
from matchwright.serving.arrival import Arrival, Trip
from matchwright.serving.checks import (
    ConflictError,
    Id,
    as_count,
    as_number,
    as_text,
    check_trait,
    from_series,
    shown,
    unpadded,
)
from matchwright.serving.clock import Clock, Duration, Time, as_datetime
from matchwright.serving.fleet_allocator import FleetAllocator
from matchwright.serving.jobs import JobEnd, JobReport, Move
from matchwright.serving.results import Decision, Status
from matchwright.serving.saved_episode import SavedEpisode, encode
from matchwright.serving.spec import EpisodeSpec, Resource
from matchwright.serving.spec_reader import SpecReader

ARRIVAL_FIELDS = frozenset(
    {"edges", "time", "uses", "duration", "type", "id", "features", "edge_features"}
    | {"origin", "destination", "value"}
)
"""The arguments of `decide`."""

Decided = tuple[Arrival | Trip, Decision]
_Features = Mapping[str, float | None]


class LiveEpisode:
    """An episode under way. Threads may share it, and a call that raises changes nothing."""

    def __init__(self, reader: SpecReader, state: SavedEpisode) -> None:
        self._reader, self._fingerprint = reader, state.policy
        self._allocator = self._make_allocator(state.spec, state.arrays)
        self._clock = Clock(state.spec.start, state.spec.end, reader.zone, state.time)
        self._answered = {unpadded(decision.id or ""): decision for decision in state.answered}
        self._lock = threading.RLock()

    def decide(
        self,
        edges: Mapping[Any, float | None] | Iterable[Id] | None = None,
        *,
        time: Time | None = None,
        uses: Mapping[Any, float] | float | None = None,
        duration: Mapping[Any, Duration] | Duration | None = None,
        type: Id | None = None,
        id: Id | None = None,
        features: _Features | None = None,
        edge_features: Mapping[Any, _Features] | None = None,
        origin: Id | None = None,
        destination: Id | None = None,
        value: float | None = None,
    ) -> Decision:
        """Match or skip an arrival. `edges` maps resources to values; in coverage a list will do.

        In dispatch, give `origin`, `destination` and `value` instead. On a clock, `time` defaults to now.
        An `id` that was seen before gets its first decision again, and is not charged again.
        """
        name = None if id is None else as_text(id, "id")
        with self._lock:
            if name is not None and (first := self._answer_to(name)):
                return first
            decided = self._decide_new(
                name, time, is_in_list=False, edges=edges, uses=uses, duration=duration, type=type,
                features=features, edge_features=edge_features, origin=origin, destination=destination,
                value=value,
            )  # fmt: skip
            self._keep_decisions([decided])
            return decided[1]

    def decide_list(self, arrivals: Iterable[Mapping[str, Any]]) -> list[Decision]:
        """Decide these in order, or none if one is refused. Each holds the arguments of `decide`."""
        if isinstance(arrivals, str | Mapping) or not isinstance(arrivals, Iterable):
            raise InputError(f"arrivals: {shown(arrivals)} is not a list. Give one with a mapping for each.")
        with self._lock:
            before = self._state()
            try:
                decisions, new = self._decide_each(arrivals)
            except BaseException:
                self._allocator = self._make_allocator(before.spec, before.arrays)
                self._clock.latest = before.time
                raise
            self._keep_decisions(new)
            return decisions

    def add(
        self,
        resource: Id,
        capacity: float = 1,
        *,
        group: str | None = None,
        topics: Iterable[str] | None = None,
        features: _Features | None = None,
        place: Id | None = None,
    ) -> None:
        """Put a new resource at the end of the roster."""
        details = {"group": group, "topics": topics, "features": features, "place": place}
        with self._lock:
            self._change(self._reader.add(self._allocator.spec, resource, capacity, **details))

    def top_up(self, resource: Id, amount: float) -> None:
        """Add to a resource's capacity."""
        with self._lock:
            spec = self._allocator.spec
            present = spec.resources[spec.position(resource, "resource")].capacity
            # In decimal, so that 0.1 topped up by 0.2 is reported as 0.3.
            total = Decimal(repr(present)) + Decimal(repr(as_number(amount, "amount", 0)))
            self.set_resource(resource, capacity=float(total))

    def pause(self, resource: Id) -> None:
        """Give a resource no match until it is resumed."""
        self.set_resource(resource, paused=True)

    def resume(self, resource: Id) -> None:
        self.set_resource(resource, paused=False)

    def begin_shift(self, resource: Id, time: Time | None = None, *, end: Time | None = None) -> None:
        """The resource takes matches from `time` on, which defaults to now."""
        self.set_resource(resource, shift_start=self._time_or_now(time), shift_end=end)

    def end_shift(self, resource: Id, time: Time | None = None) -> None:
        """The resource takes no match from `time` on, which defaults to now. It finishes its jobs."""
        self.set_resource(resource, shift_end=self._time_or_now(time))

    def end_job(self, id: Id | None = None, time: Time | None = None, *, step: int | None = None) -> None:
        """Say that a job ended, or will end, at `time`, which defaults to now.

        Name the job by its arrival's `id`, or by its decision's `step`.
        """
        with self._lock:
            problem = self._reader.policy.problem
            if not problem.has(Trait.SHIFTS):
                raise InputError(
                    f"end_job: in {problem} a match keeps its capacity, so no job ends. "
                    "If resources come back, fit a policy with --returning."
                )
            report = JobEnd(self._step_of(id, step), self._clock.of_report(time, "time"))
            job = self._allocator.jobs.find(report.step)
            if job is not None and report.time < job.time:
                raise InputError(
                    f"time: {self._clock.show(report.time)} is before the job was given, at "
                    f"{self._clock.show(job.time)}. Give the time at which it ends."
                )
            self._report(report)

    def move(self, vehicle: Id, place: Id) -> None:
        """Say that a vehicle is at this place, or will be when its jobs are done."""
        with self._lock:
            check_trait(self._reader.policy.problem, Trait.PLACES, "move")
            position = self._allocator.spec.position(vehicle, "vehicle")
            self._report(Move(position, self._reader.places.index(place, "place")))

    def set_resource(
        self,
        resource: Id,
        *,
        capacity: float | None = None,
        paused: bool | None = None,
        shift_start: Time | None = None,
        shift_end: Time | None = None,
        **details: Any,
    ) -> None:
        """Make a resource as described, adding it if it is new. Doing so twice is the same as once.

        `capacity` is the total, and `details` are the keywords of `add`.
        """
        with self._lock:
            reader, spec = self._reader, self._allocator.spec
            is_described = capacity is not None or details.get("place") is not None
            if is_described and spec.find(resource, "resource") is None:
                spec = reader.add(spec, resource, 1 if capacity is None else capacity, **details)
            else:
                _check_unchanged(reader, spec, spec.position(resource, "resource"), details)
            position = spec.position(resource, "resource")
            if capacity is not None:
                spec = reader.raise_capacity(spec, position, capacity)
            entry = reader.with_shift(spec.resources[position], shift_start, shift_end)
            self._check_shift_is_over(spec.resources[position], entry.shift_start)
            entry = entry if paused is None else replace(entry, paused=bool(paused))
            self._change(spec.with_resource(position, **vars(entry)))

    def status(self) -> Status:
        with self._lock:
            spec, zone = self._allocator.spec, self._reader.zone
            return replace(
                self._allocator.status(),
                unseen=self._reader.count_unseen(spec),
                start=as_datetime(spec.start, zone),
                end=as_datetime(spec.end, zone),
                time=as_datetime(self._clock.latest, zone),
            )

    def save(self, file: str | PathLike[str] | None = None) -> bytes:
        """The whole state, for the same policy's `restore`. A file is replaced atomically."""
        with self._lock:
            content = encode(replace(self._state(), answered=list(self._answered.values())))
            if file is not None:
                write_bytes(Path(file), content)
            return content

    def _make_allocator(self, spec: EpisodeSpec, saved: Arrays | None) -> Allocator | FleetAllocator:
        kind = FleetAllocator if self._reader.policy.problem.has(Trait.PLACES) else Allocator
        return kind(self._reader, spec, saved)

    def _decide_new(self, id: str | None, time: object = None, *, is_in_list: bool, **fields: Any) -> Decided:
        self._check_open()
        arrival: Any = self._allocator.read(self._clock.of_arrival(time), **fields)
        decision = self._allocator.decide(arrival, id, is_backed_up=is_in_list)
        if arrival.time is not None:
            self._clock.latest = arrival.time
        return arrival, decision

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        """A decision for each arrival, and those that are new."""
        decisions, new = [], []
        in_this_list: dict[str | None, Decision] = {}
        for index, given in enumerate(arrivals):
            name = None
            try:
                fields = _arguments(given)
                id = fields.pop("id", None)
                name = None if id is None else as_text(id, "id")
                decision = None if name is None else in_this_list.get(name) or self._answer_to(name)
                if decision is None:
                    arrival, decision = self._decide_new(name, is_in_list=True, **fields)
                    new.append((arrival, decision))
                    in_this_list[name] = decision
                decisions.append(decision)
            except InputError as error:
                called = "" if name is None else f" (id {shown(name)})"
                raise type(error)(f"arrivals[{index}]{called}: {error} None was decided.") from error
        return decisions, new

    def _step_of(self, id: object, step: object) -> int:
        if (id is None) == (step is None):
            raise InputError("id, step: one of these names the job. Give its arrival's id, or else its step.")
        if step is not None:
            return as_count(step, "step")
        decision = self._answer_to(as_text(id, "id"))
        if decision is None or decision.resource is None:
            raise InputError(f"id: no arrival {shown(id)} was matched in this episode. Name one that was.")
        return decision.step

    def _check_shift_is_over(self, resource: Resource, next_start: int) -> None:
        """A resource has one shift at a time, so a later one would cancel what is left of this."""
        rest_from = max(resource.shift_start, self._clock.reached(next_start))
        if rest_from < resource.shift_end <= next_start:
            show = self._clock.show
            raise ConflictError(
                f"shift of {shown(resource.id)}: one from {show(next_start)} would cancel the present shift, "
                f"which runs until {show(resource.shift_end)}. Report it once that is over. To give up the "
                f"rest of the present shift, first end it at {show(rest_from)}."
            )

    def _time_or_now(self, time: Time | None) -> Time | None:
        return as_datetime(self._clock.of_report(time, "time"))

    def _report(self, report: JobReport) -> None:
        self._check_open()
        self._allocator.report(report)
        self._keep_report(report)

    def _change(self, spec: EpisodeSpec) -> None:
        self._check_open()
        self._allocator = self._make_allocator(spec, self._allocator.arrays())
        self._keep_spec()

    def _state(self) -> SavedEpisode:
        """A copy, without the answers."""
        arrays = {name: array.copy() for name, array in self._allocator.arrays().items()}
        return SavedEpisode(self._fingerprint, self._allocator.spec, arrays, time=self._clock.latest)

    # The service replaces the methods below, to keep in its database what they keep in memory.

    def _check_open(self) -> None:
        """Only the service closes episodes."""

    def _answer_to(self, id: str) -> Decision | None:
        return self._answered.get(id)

    def _keep_decisions(self, decided: list[Decided]) -> None:
        for _, decision in decided:
            if decision.id is not None:
                self._answered[decision.id] = decision

    def _keep_report(self, report: JobReport) -> None:
        """The allocator has acted on it."""

    def _keep_spec(self) -> None:
        """The allocator holds it."""


def _arguments(given: object) -> dict[str, Any]:
    if not isinstance(given, dict):
        given = from_series(given, "arrival")
        if not isinstance(given, Mapping):
            raise InputError(f"{shown(given)} is not a mapping. Write it as in {{'edges': {{'ann': 0.7}}}}.")
    if not given.keys() <= ARRIVAL_FIELDS:
        name = next(str(key) for key in given if key not in ARRIVAL_FIELDS)
        raise InputError(
            f"{shown(name)} is not a field of an arrival. {suggest(name, sorted(ARRIVAL_FIELDS))}"
        )
    return dict(given)


def _check_unchanged(reader: SpecReader, spec: EpisodeSpec, position: int, details: dict[str, Any]) -> None:
    """A repeated request to add a resource may describe it again, but not differently."""
    given = {key: value for key, value in details.items() if value is not None}
    if not given:
        return
    present = spec.resources[position]
    without = replace(spec, resources=spec.resources[:position] + spec.resources[position + 1 :])
    as_it_is = {key: getattr(present, key) for key in ("group", "topics", "features", "place")}
    again = reader.add(without, present.id, present.capacity, **as_it_is | given).resources[-1]
    for key in given:
        if getattr(again, key) != getattr(present, key):
            raise ConflictError(
                f"{key}: {shown(present.id)} began with {shown(getattr(present, key))}, which cannot change "
                "within an episode. Leave it out."
            )
