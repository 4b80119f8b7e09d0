"""A policy that decides live, and an episode under way. The HTTP service only adds storage to these."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.data.arrays import SKIP
from matchwright.data.limits import ID_PADDING
from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.policies.live import Job, Snapshot
from matchwright.policies.policy import Policy
from matchwright.policies.store import DESCRIPTION_FILE, read_published
from matchwright.problems import Trait
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import Clock, Time, as_datetime
from matchwright.serving.edges import EdgeAdapter
from matchwright.serving.requests import (
    ConflictError,
    JobEndBody,
    MoveBody,
    ResourceChange,
    Start,
    as_amount,
    as_fields,
    as_moment,
    as_name,
    parse,
    shown,
)
from matchwright.serving.results import Decision, GuardStatus, JobDecision, Status
from matchwright.serving.state import EpisodeSpec, JobBook, JobEnd, Move, Report, Resource, SavedEpisode
from matchwright.serving.trips import TripAdapter

_ADAPTERS: dict[str, type[Adapter]] = {"edges": EdgeAdapter, "trip": TripAdapter}
_FIXED_AT_THE_START = ("group", "topics", "features", "place")

Decided = tuple[Any, int, Decision]
"""An arrival's record, the position of the resource that got it or SKIP, and the decision."""


def adapter_for(policy: Policy) -> Adapter:
    """The adapter that the environment of `policy` names."""
    return _ADAPTERS[policy.problem.environment.request](policy)


def load_policy(folder: str | PathLike[str]) -> LivePolicy:
    """Open a stored policy, ready to decide.

    Args:
        folder: A policy folder, such as a project's `models/policy`.
    """
    policy = read_published(Path(folder))
    # The stored checksum is the fingerprint as it was when written, which no later release can change.
    loaded = LivePolicy(policy, json.loads(Path(folder, DESCRIPTION_FILE).read_bytes())["checksum"])
    loaded._folder = Path(folder).absolute()
    return loaded


class LivePolicy:
    """A policy that is ready to decide, as `load_policy` returns it. Any number of episodes can share it."""

    _folder: Path | None = None  # where it was loaded from

    def __init__(self, policy: Policy, fingerprint: str) -> None:
        self._policy, self._fingerprint, self._adapter = policy, fingerprint, adapter_for(policy)

    def __repr__(self) -> str:
        return f"<{'guarded ' if self._policy.guard else ''}policy {self.name!r} for {self.problem}>"

    @property
    def name(self) -> str:
        """The rule's or the network's."""
        return self._policy.name

    @property
    def problem(self) -> str:
        """What it was made for, such as "adwords"."""
        return str(self._policy.problem)

    def start(
        self, /, capacities: Mapping[Any, float] | None = None, arrivals: int | None = None, **fields: Any
    ) -> LiveEpisode:
        """Open an episode with full capacities.

        Args:
            capacities: By resource. Ties go to the one that is listed first.
            arrivals: How many to expect; by default, the policy's own forecast.
            **fields: The other fields of `matchwright.serving.requests.Start`, such as `start` and `id`.
        """
        request = parse(Start, {"capacities": capacities, "arrivals": arrivals, **fields})
        return LiveEpisode(self._adapter, SavedEpisode(self._fingerprint, self._adapter.start(request)))

    def restore(self, saved: bytes | str | PathLike[str]) -> LiveEpisode:
        """Go on with an episode that this policy started.

        Args:
            saved: The bytes or the file that the episode's `save` made.
        """
        if isinstance(saved, bytes | bytearray | memoryview):
            where, content = "restore", bytes(saved)
        elif not isinstance(saved, str | PathLike):
            raise InputError(f"restore: {shown(saved)} is no saved episode. Give what `save` made.")
        elif Path(saved).is_file():
            where, content = str(saved), Path(saved).read_bytes()
        else:
            raise InputError(f"{saved}: there is no such file. Give the one that `save` wrote.")
        state = SavedEpisode.decode(content, where)
        if state.policy != self._fingerprint:
            raise InputError(
                f"{where}: the episode was saved under policy {state.policy[:12]}, and this is "
                f"{self._fingerprint[:12]}. Load the policy that started it."
            )
        return LiveEpisode(self._adapter, state)


class LiveEpisode:
    """An episode under way, in any environment, as a `LivePolicy` starts or restores it.

    Threads may share it, and a call that raises changes nothing.
    """

    def __init__(self, adapter: Adapter, state: SavedEpisode) -> None:
        self._adapter, self._fingerprint = adapter, state.policy
        self._has_jobs = adapter.problem.has(Trait.SHIFTS)
        self._open(state.spec, state.arrays)
        self._clock = Clock(state.spec.start, state.spec.end, adapter.zone, state.time)
        self._answered = {(decision.id or "").strip(ID_PADDING): decision for decision in state.answered}
        self._lock = threading.RLock()

    def decide(
        self, /, edges: Mapping[Any, float | None] | Iterable[str | int] | None = None, **fields: Any
    ) -> Decision:
        """Match or skip an arrival.

        Args:
            edges: Values by resource. In coverage a list of resources will do, and dispatch has none.
            **fields: The other fields of `matchwright.serving.requests.Arrival`, or in dispatch of `Trip`.
                An `id` that was seen before gets its first decision again, and is not charged again.
        """
        id = fields.pop("id", None)
        name = None if id is None else as_name(id, "id")
        if edges is not None:
            fields["edges"] = edges
        with self._lock:
            if name is not None and (first := self._answer_to(name)):
                return first
            decided = self._decide_new(name, fields, False)
            self._keep_decisions([decided])
            return decided[2]

    def decide_list(self, arrivals: Iterable[Mapping[str, Any]]) -> list[Decision]:
        """Decide several arrivals in order, or none if one is refused.

        Args:
            arrivals: For each, the arguments of `decide`.
        """
        if isinstance(arrivals, str | Mapping) or not isinstance(arrivals, Iterable):
            raise InputError(f"arrivals: {shown(arrivals)} is not a list. Give one with a mapping for each.")
        with self._lock:
            before = self._state()
            try:
                decisions, new = self._decide_each(arrivals)
            except BaseException:
                self._open(before.spec, before.arrays)
                self._clock.latest = before.time
                raise
            self._keep_decisions(new)
            return decisions

    def add(self, /, resource: str | int, capacity: float = 1, **fields: Any) -> None:
        """Put a new resource at the end of the roster.

        Args:
            resource: Its id.
            capacity: Its total.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `group`.
        """
        change = parse(ResourceChange, {"resource": resource, "capacity": capacity, **fields})
        with self._lock:
            self._apply(self._adapter.add(self._spec, change), change)

    def set_resource(self, /, resource: str | int, **fields: Any) -> None:
        """Make a resource as described, adding it if it is new. Doing so twice is the same as once.

        Args:
            resource: Its id.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `paused`.
        """
        change = parse(ResourceChange, {"resource": resource, **fields})
        with self._lock:
            spec = self._spec
            is_described = change.capacity is not None or change.place is not None
            if is_described and spec.find(change.resource, "resource") is None:
                spec = self._adapter.add(spec, change)
            else:
                self._check_unchanged(change)
            self._apply(spec, change)

    def top_up(self, resource: str | int, amount: float) -> None:
        """Add to a resource's capacity.

        Args:
            resource: Its id.
            amount: What to add.
        """
        with self._lock:
            present = self._spec.resources[self._spec.position(resource, "resource")].capacity
            # In decimal, so that 0.1 topped up by 0.2 is reported as 0.3.
            total = Decimal(repr(present)) + Decimal(repr(as_amount(amount, "amount")))
            self.set_resource(resource, capacity=float(total))

    def pause(self, resource: str | int) -> None:
        """Give a resource no match until it is resumed.

        Args:
            resource: Its id.
        """
        self.set_resource(resource, paused=True)

    def resume(self, resource: str | int) -> None:
        """End a pause.

        Args:
            resource: Its id.
        """
        self.set_resource(resource, paused=False)

    def begin_shift(self, resource: str | int, time: Time | None = None, *, end: Time | None = None) -> None:
        """Say that a resource takes matches from some time on, and none before.

        Args:
            resource: Its id.
            time: When the shift starts; by default, now.
            end: When it ends, if that is known.
        """
        self.set_resource(resource, shift_start=self._time_or_now(time), shift_end=end)

    def end_shift(self, resource: str | int, time: Time | None = None) -> None:
        """Say that a resource takes no match from some time on. It finishes its jobs.

        Args:
            resource: Its id.
            time: When the shift ends; by default, now.
        """
        self.set_resource(resource, shift_end=self._time_or_now(time))

    def end_job(
        self, id: str | int | None = None, time: Time | None = None, *, step: int | None = None
    ) -> None:
        """Say that a job ended early or late, or that it will.

        Args:
            id: Of the job's arrival.
            time: When it ends; by default, now.
            step: Of the job's decision, in place of an id.
        """
        if not self._has_jobs:
            raise InputError(
                f"end_job: in {self._adapter.problem} a match keeps its capacity, so no job ends. "
                "If resources come back, fit a policy with --returning."
            )
        request = parse(JobEndBody, {"id": id, "time": time, "step": step})
        with self._lock:
            report = JobEnd(self._step_of(request), self._clock.of_report(request.time))
            job = self._jobs.find(report.step)
            if job is not None and report.time < job.time:
                raise InputError(
                    f"time: {self._clock.show(report.time)} is before the job was given, at "
                    f"{self._clock.show(job.time)}. Give the time at which it ends."
                )
            self._report(report)

    def move(self, vehicle: str | int, place: str | int) -> None:
        """Say that a vehicle has moved without a job.

        Args:
            vehicle: Its id.
            place: Where it is, or will be when its jobs are done.
        """
        request = parse(MoveBody, {"vehicle": vehicle, "place": place})
        with self._lock:
            index = self._adapter.place_index(request.place, "move")
            self._report(Move(self._spec.position(request.vehicle, "vehicle"), index))

    def status(self) -> Status:
        """What has been earned, and what is left."""
        with self._lock:
            adapter, spec, progress = self._adapter, self._spec, self._rollout.progress()
            return Status(
                id=spec.id,
                decided=self._rollout.step,
                expected=progress.expected,
                matched=progress.matched,
                value=progress.value,
                resources={
                    entry.id: adapter.resource_status(entry, position, progress)
                    for position, entry in enumerate(spec.resources)
                },
                guard=None if progress.guard is None else GuardStatus(*progress.guard),
                unseen=adapter.count_unseen(spec),
                start=as_datetime(spec.start, adapter.zone),
                end=as_datetime(spec.end, adapter.zone),
                time=as_datetime(self._clock.latest, adapter.zone),
            )

    def save(self, file: str | PathLike[str] | None = None) -> bytes:
        """The whole state, for the same policy's `restore`.

        Args:
            file: Where to write it too. The file is replaced atomically.
        """
        with self._lock:
            content = replace(self._state(), answered=list(self._answered.values())).encode()
            if file is not None:
                write_bytes(Path(file), content)
            return content

    def _open(self, spec: EpisodeSpec, saved: Snapshot | None) -> None:
        self._rollout, self._read = self._adapter.open(spec, saved)  # first, since the policy may refuse
        self._spec, self._jobs = spec, JobBook(saved or {})

    def _snapshot(self) -> Snapshot:
        return self._rollout.snapshot() | (self._jobs.snapshot() if self._has_jobs else {})

    def _state(self) -> SavedEpisode:
        """A copy, without the answers."""
        arrays = {name: array.copy() for name, array in self._snapshot().items()}
        return SavedEpisode(self._fingerprint, self._spec, arrays, time=self._clock.latest)

    def _decide_new(self, id: str | None, fields: dict[str, Any], is_backed_up: bool) -> Decided:
        self._check_open()
        request, step = parse(self._adapter.schema, fields), self._rollout.step
        arrival = self._read(request, self._clock.of_arrival(request.time))
        made, resources = self._rollout.decide(arrival, is_backed_up), self._spec.resources
        self._count(arrival, made.job)
        resource = None if made.choice == SKIP else resources[made.choice].id
        runner_up = None if made.runner_up == SKIP else resources[made.runner_up].id
        shared = (
            resource, made.value, made.use, made.price, runner_up, made.runner_up_value, made.runner_up_price,
            made.overridden, made.outside, step, id,
        )  # fmt: skip
        decision = JobDecision(*shared, made.wait, made.ends_in) if self._has_jobs else Decision(*shared)
        return arrival, made.choice, decision

    def _count(self, arrival: Any, job: Job | None) -> None:
        """Note an arrival that the rollout has booked."""
        if job is not None:
            self._jobs.add(job)
        if arrival.time is not None:
            self._clock.latest = arrival.time

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        """A decision for each arrival, and those that are new."""
        decisions, new = [], []
        in_this_list: dict[str | None, Decision] = {}
        for index, given in enumerate(arrivals):
            name = None
            try:
                fields = as_fields(given, self._adapter.schema)
                id = fields.pop("id", None)
                name = None if id is None else as_name(id, "id")
                decision = None if name is None else in_this_list.get(name) or self._answer_to(name)
                if decision is None:
                    new.append(self._decide_new(name, fields, True))
                    decision = in_this_list[name] = new[-1][2]
                decisions.append(decision)
            except InputError as error:
                called = "" if name is None else f" (id {shown(name)})"
                raise type(error)(f"arrivals[{index}]{called}: {error} None was decided.") from error
        return decisions, new

    def _apply(self, spec: EpisodeSpec, change: ResourceChange) -> None:
        """Go on under `spec`, with the capacity, the shift and the pause that `change` gives."""
        position = spec.position(change.resource, "resource")
        present = entry = spec.resources[position]
        if change.capacity is not None:
            entry = self._adapter.with_capacity(entry, change.capacity)
        entry = self._adapter.with_shift(entry, change.shift_start, change.shift_end)
        self._check_shift_is_over(present, entry.shift_start)
        if change.paused is not None:
            entry = replace(entry, paused=change.paused)
        self._check_open()
        self._open(spec.with_resource(position, entry), self._snapshot())
        self._keep_spec()

    def _check_unchanged(self, change: ResourceChange) -> None:
        """A repeated request to add a resource may describe it again, but not differently."""
        spec, position = self._spec, self._spec.position(change.resource, "resource")
        given = [field for field in _FIXED_AT_THE_START if getattr(change, field) is not None]
        if not given:
            return
        present = spec.resources[position]
        without = replace(spec, resources=spec.resources[:position] + spec.resources[position + 1 :])
        others = {field: getattr(present, field) for field in _FIXED_AT_THE_START if field not in given}
        again = self._adapter.add(without, change.model_copy(update=others)).resources[-1]
        for field in given:
            if getattr(again, field) != getattr(present, field):
                raise ConflictError(
                    f"{field}: {shown(present.id)} began with {shown(getattr(present, field))}, which cannot "
                    "change within an episode. Leave it out."
                )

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
        return as_datetime(self._clock.of_report(None if time is None else as_moment(time, "time")))

    def _step_of(self, request: JobEndBody) -> int:
        if (request.id is None) == (request.step is None):
            raise InputError("id, step: one of these names the job. Give its arrival's id, or else its step.")
        if request.step is not None:
            return request.step
        decision = self._answer_to(request.id or "")
        if decision is None or decision.resource is None:
            raise InputError(
                f"id: no arrival {shown(request.id)} was matched in this episode. Name one that was."
            )
        return decision.step

    def _report(self, report: Report) -> None:
        self._check_open()
        self._act_on(report)
        self._keep_report(report)

    def _act_on(self, report: Report) -> None:
        if isinstance(report, Move):
            self._rollout.move(report.vehicle, report.place)
        elif not self._rollout.end_job(report.step, self._jobs.find(report.step), report.time):
            raise InputError(
                f"step: decision {report.step} gave no job, or one that is too long ago to change. "
                "Name a recent match."
            )

    # The service replaces the methods below, to keep in its database what they keep in memory.

    def _check_open(self) -> None:
        """Only the service closes episodes."""

    def _answer_to(self, id: str) -> Decision | None:
        return self._answered.get(id)

    def _keep_decisions(self, decided: list[Decided]) -> None:
        for _, _, decision in decided:
            if decision.id is not None:
                self._answered[decision.id] = decision

    def _keep_report(self, report: Report) -> None:
        """The rollout has acted on it."""

    def _keep_spec(self) -> None:
        """It is in memory already."""
