"""An episode under way. Each call is checked, becomes events, changes the state, and goes into the log."""

import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from decimal import Decimal
from os import PathLike
from pathlib import Path
from typing import Any

from matchwright.data.arrays import LATEST, NONE, SECOND, SKIP
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.policies.live import Job, LiveRollout, Match
from matchwright.problems import Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.serving.adapter import Adapter, lacking
from matchwright.serving.clock import Clock, as_datetime
from matchwright.serving.events import Amendment, Change, Decided, Event, JobEnd, Log, Move, Tick, key_of
from matchwright.serving.requests import (
    Amount,
    ConflictError,
    Count,
    Moment,
    Name,
    Number,
    Place,
    Played,
    ResourceChange,
    Start,
    as_fields,
    as_name,
    checked,
    folded,
    parse,
    shown,
)
from matchwright.serving.results import Decision, GuardStatus, Status, VehicleMove, decision_of
from matchwright.serving.spec import Carried, EpisodeSpec, SavedEpisode, penalties


class LiveEpisode:
    """An episode under way, in any environment, as a `LivePolicy` starts or restores it.

    Threads may share it, and a call that raises changes nothing.
    """

    def __init__(self, adapter: Adapter, saved: SavedEpisode) -> None:
        self._adapter, self._log, self._lock = adapter, Log(adapter.record, saved.log), threading.RLock()
        self._has_jobs = adapter.problem.has(Trait.SHIFTS)
        self._overrider = "must-accept" if adapter.policy.guard is None else "guard"
        self._is_closed = False  # only the service closes episodes
        self._restore(saved)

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
        id = _take_id(fields) if fields else None
        if edges is not None:
            fields["edges"] = edges
        with self._lock:
            if id is not None and (known := self._log.decided(id)):
                return known.decision
            arrival = self._read(fields)
            choice, decision = self._decide(arrival, id, False)
            if id is not None or self._log.keeps_all:
                self._record(decision.step, (Decided(arrival, choice, decision),))
            return decision

    def decide_list(self, arrivals: Iterable[Mapping[str, Any]]) -> list[Decision]:
        """Decide several arrivals in order, or none if one is refused.

        Args:
            arrivals: For each, the arguments of `decide`.
        """
        _check_list(arrivals)
        with self._lock:
            step = self._rollout.step
            with self._all_or_nothing():
                decisions, new = self._decide_each(arrivals)
            self._record(step, new)
            return decisions

    @checked(id="order-1", time="2025-04-01T09:35:00")
    def cancel(self, id: Name, time: Moment | None = None, *, place: Place | None = None) -> None:
        """Say that a request is off. Its value and its capacity come back, at once.

        Args:
            id: The id of its arrival.
            time: When it was cancelled; by default, now.
            place: Where its vehicle is; by default, where it was before the job.
        """
        decided, match, amendments = self._standing(id)
        index = None if place is None else self._adapter.place_index(self._spec, place, "place")
        moment = self._clock.present() if time is None else self._clock.checked(time)
        if not _is_cancelled(amendments):
            self._report(Amendment("cancel", match, moment, index), key_of(id), decided.arrival)

    @checked(id="order-1", resource="ann")
    def decline(self, id: Name, time: Moment | None = None, *, resource: Name | None = None) -> Decision:
        """Say that a resource refused its match. The match is undone, and the request is decided without it.

        Args:
            id: The id of the arrival.
            time: When it is decided again; by default, now. With no `resource`, the same marks a repeat.
            resource: The one that refused.
        """
        (arrival, _, decision), match, amendments = self._standing(id)
        given = None if time is None else self._clock.checked(time)
        if resource is None:
            refuser = match.choice
            is_repeat = any(one.kind == "decline" and one.time == given for one in amendments)
        else:
            refuser = self._adapter.choice_named(self._spec, arrival, resource)
            is_repeat = refuser in arrival.declined
        if is_repeat:
            return decision
        holder = None if _is_cancelled(amendments) else decision.resource
        if holder is None or refuser != match.choice:
            raise ConflictError(
                f"id: {shown(id)} is with {'no resource' if holder is None else shown(holder)}. "
                "Only the resource that has a match can decline it."
            )
        self._check_open()
        step = self._rollout.step
        again = arrival.again(refuser, self._clock.of_decline(given), self._spec.paused)
        with self._all_or_nothing():
            amendment = self._apply(Amendment("decline", match, given), arrival)
            anew = Decided(again, *self._decide(again, id, True))
        self._record(step, (amendment, anew), key_of(id))
        return anew.decision

    @checked(id="order-1", value=0.65)
    def correct(self, id: Name, value: Number) -> None:
        """Say what a match really paid. The last word counts.

        Args:
            id: The id of its arrival.
            value: It replaces the value of the edge that was taken, or of the trip.
        """
        decided, match, amendments = self._standing(id)
        if match.choice == SKIP:
            raise ConflictError(f"id: {shown(id)} got no resource, so it paid nothing. Name a match.")
        if match.paid != value and not _is_cancelled(amendments):
            self._report(Amendment("correct", match, paid=value), key_of(id), decided.arrival)

    @checked(id="order-1", time="2025-04-01T09:45:00")
    def end_job(
        self, id: Name | None = None, time: Moment | None = None, *, step: Count | None = None
    ) -> None:
        """Say that a job ended early or late, or that it will.

        Args:
            id: The id of the job's arrival.
            time: When it ends; by default, now.
            step: The step of the job's decision, in place of an id.
        """
        if not self._has_jobs:
            raise InputError(
                f"end_job: in {self._adapter.problem} a match keeps its capacity, so no job ends. "
                "If resources come back, fit a policy with --returning."
            )
        step, given, expected = self._job_named(id, step)
        ends = self._clock.checked(time, expected)
        if ends < given and step > NONE:
            raise InputError(
                f"time: {self._clock.show(ends)} is before the job was given, at {self._clock.show(given)}. "
                "Give the time at which it ends."
            )
        self._report(JobEnd(step, ends))

    @checked(vehicle="cab 1", place="airport")
    def move(
        self, vehicle: Name, place: Place, *, id: Name | None = None, time: Moment | None = None
    ) -> None:
        """Say that a vehicle has moved without a job. With an `id` or a `time`, this can be sent again.

        Args:
            vehicle: Its id.
            place: Where it is, or will be when its jobs are done.
            id: The id of this report.
            time: When it moved. A job or a move that is later than this overrules it.
        """
        moment = None if time is None else self._clock.checked(time)
        index = self._adapter.place_index(self._spec, place, "move")
        move = Move(self._spec.position(vehicle, "vehicle"), index, moment)
        key = f"move {id}" if id else None if moment is None else f"moved {tuple(move)}"
        if key is None or not self._log.reports(key):
            self._report(move, key)

    @checked(time="2025-04-01T09:35:00")
    def moves(self, time: Moment | None = None) -> list[VehicleMove]:
        """Which idle vehicles to send where. The moves are booked, once for each tick.

        Args:
            time: By default, now. All times from one tick to the next get the same answer.
        """
        problem = self._adapter.problem
        if not problem.has(Trait.MOVES):
            raise InputError(
                f"moves: the policy is for {problem}, and moves no vehicle. Fit one with --moves."
            )
        tick, moment = self._clock.of_tick(time, round(problem.move_every * SECOND))
        if not self._log.reports(key := f"tick {tick}"):
            self._clock.of_arrival(as_datetime(moment))
            self._report(Tick(moment, None), key)
        return [self._adapter.vehicle_move(self._spec, drive) for drive in self._log.reports(key)[0].drives]

    def set_resource(self, /, resource: str | int, **fields: Any) -> None:
        """Make a resource as described, adding it if it is new. Doing so twice is the same as once.

        Args:
            resource: Its id.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `paused`.
        """
        change = parse(ResourceChange, {"resource": resource, **fields})
        with self._lock:
            position, entry = self._adapter.changed(self._spec, change, self._clock)
            self._check_open()
            was = self._spec.resources[position] if position < len(self._spec.resources) else None
            if entry != was:
                value = self._rollout.progress().value
                self._go_on_under(self._spec.with_resource(position, entry))
                stored = None if was is None else vars(was) | {"id": was.name}
                gain = self._rollout.progress().value - value
                self._record(self._rollout.step, [Change(position, stored, gain)])

    def add(self, /, resource: str | int, capacity: float | None = None, **fields: Any) -> None:
        """Put a new resource at the end of the roster.

        Args:
            resource: Its id.
            capacity: Its total; by default 1, or no limit if it has a `minimum`.
            **fields: The other fields of `matchwright.serving.requests.ResourceChange`, such as `group`.
        """
        with self._lock:
            if self._spec.find(resource, "resource") is not None:
                raise InputError(f"resource: {shown(resource)} is in the episode already. Top it up instead.")
            usual = 1 if fields.get("minimum") is None else NO_LIMIT
            self.set_resource(resource, capacity=usual if capacity is None else capacity, **fields)

    @checked()
    def top_up(self, resource: Name, amount: Amount) -> None:
        """Add an `amount` to the capacity of a `resource`."""
        present = self._spec.resources[self._spec.position(resource, "resource")].capacity
        # In decimal, so that 0.1 topped up by 0.2 is reported as 0.3.
        self.set_resource(resource, capacity=float(Decimal(repr(present)) + Decimal(repr(amount))))

    def pause(self, resource: str | int) -> None:
        """Give a `resource` no match until it is resumed."""
        self.set_resource(resource, paused=True)

    def resume(self, resource: str | int) -> None:
        """End the pause of a `resource`."""
        self.set_resource(resource, paused=False)

    @checked()
    def begin_shift(self, resource: Name, time: Moment | None = None, *, end: Moment | None = None) -> None:
        """Say that a `resource` takes matches from this `time` on, or from now, until any `end`."""
        self.set_resource(resource, shift_start=as_datetime(self._clock.of_report(time)), shift_end=end)

    @checked()
    def end_shift(self, resource: Name, time: Moment | None = None) -> None:
        """Say that a `resource` ends its shift at this `time`, or now. It finishes its jobs."""
        self.set_resource(resource, shift_end=as_datetime(self._clock.of_report(time)))

    def status(self) -> Status:
        """What has been earned, and what is left."""
        with self._lock:
            adapter, spec, progress = self._adapter, self._spec, self._rollout.progress()
            owed = penalties(spec.resources, progress.delivered) if progress.delivered else 0.0
            known = set(adapter.policy.catalogue.resource_ids)
            return Status(
                id=spec.id,
                decided=self._rollout.step - self._declines,
                expected=progress.expected,
                matched=progress.matched,
                value=progress.value - owed,
                penalties=owed,
                resources={id: adapter.status(spec, at, progress) for at, id in enumerate(spec.ids)},
                guard=None if progress.guard is None else GuardStatus(*progress.guard),
                unseen=sum(entry.name not in known for entry in spec.resources) if known else None,
                start=as_datetime(spec.start, adapter.zone),
                end=as_datetime(spec.end, adapter.zone),
                time=as_datetime(self._clock.latest, adapter.zone),
            )

    def save(self, file: str | PathLike[str] | None = None) -> bytes:
        """The whole state, for the same policy's `restore`. It also replaces a `file`, atomically."""
        with self._lock:
            content = replace(self._state(), log=self._log.saved()).encode()
            if file is not None:
                write_bytes(Path(file), content)
            return content

    def _read(self, fields: dict[str, Any]) -> Any:
        """The record of the next arrival, whose `fields` are as the caller gave them."""
        self._check_open()
        request = parse(self._adapter.schema, fields)
        spec, arrival = self._adapter.read(self._spec, request, self._clock.of_arrival(request.time))
        if spec is not self._spec:
            self._go_on_under(spec)
        return arrival

    def _decide(self, arrival: Any, id: str | None, is_backed_up: bool) -> tuple[int, Decision]:
        """The choice, and its decision. If this raises nothing changes, unless the caller `is_backed_up`."""
        step = self._rollout.step
        made = self._rollout.decide(arrival, is_backed_up)
        if arrival.time is not None:
            self._clock.reach(step, arrival.time)
        names = self._adapter.choice_names(self._spec, arrival)
        return made.choice, decision_of(made, names, step, id, self._has_jobs, self._overrider)

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        """A decision for each arrival, and those that are new."""
        requests, decisions, new, in_this_list = [], [], [], dict[str | None, Decided]()
        index, id = 0, None
        try:
            for index, given in enumerate(arrivals):  # noqa: B007 - a refusal names it
                requests.append((_take_id(fields := as_fields(given)), fields))
            seen = self._log.seen([id for id, _ in requests if id is not None])
            for index, (id, fields) in enumerate(requests):  # noqa: B007
                decided = id and (self._log.decided(id) if id in seen else in_this_list.get(id))
                if not decided:
                    arrival = self._read(fields)
                    decided = in_this_list[id] = Decided(arrival, *self._decide(arrival, id, True))
                    new.append(decided)
                decisions.append(decided.decision)
        except InputError as error:
            called = "" if id is None else f" (id {shown(id)})"
            raise type(error)(f"arrivals[{index}]{called}: {error} None was decided.") from error
        return decisions, new

    def _standing(self, id: str) -> tuple[Decided, Match, list[Amendment]]:
        """An arrival's latest decision, its match as it stands, and all that was reported of it."""
        decided, amendments = self._log.decided(id), self._log.reports(key_of(id))
        if decided is None:
            fix = "Name one that did."
            if any(job.id == id for job in self._spec.carried):
                fix = "Its value is the earlier episode's, so tell that, and end its job here."
            raise InputError(f"id: no arrival {shown(id)} came in this episode. {fix}")
        if decided.arrival is None:
            raise InputError(
                f"id: an earlier release decided {shown(id)}, and saved too little to change it."
            )
        step = decided.decision.step
        changes = [one.after for one in amendments if one.match.step == step]
        first = Match(step, decided.choice, decided.decision.value, decided.decision.use)
        return decided, changes[-1] if changes else first, amendments

    def _job_named(self, id: str | None, step: int | None) -> tuple[int, int, int]:
        """Its step, when it was given, and when it is expected to end."""
        if (id is None) == (step is None):
            raise InputError("id, step: one of these names the job. Give its arrival's id, or else its step.")
        decided = id and self._log.decided(id)
        if decided and decided.decision.resource is not None:
            step, ends_in = decided.decision.step, getattr(decided.decision, "ends_in", 0.0)
            if decided.arrival is not None:
                return step, decided.arrival.time, decided.arrival.time + round(ends_in * SECOND)
        elif step is None:
            step = next((job.step for job in self._spec.carried if job.id == id), None)
        if step is None:
            raise InputError(f"id: no arrival {shown(id)} was matched in this episode. Name one that was.")
        if (job := self._rollout.job(step)) is None:
            raise InputError(
                f"step: decision {step} gave no job, or one that is too long ago to change. "
                "Name a recent match."
            )
        return step, job.time, job.ends

    def _check_open(self) -> None:
        if self._is_closed:
            raise ConflictError(f"episode: {shown(self._spec.id)} is closed. Start a new one.")

    def _report(self, report: Any, key: str | None = None, arrival: Any = None) -> None:
        self._check_open()
        self._record(self._rollout.step, [self._apply(report, arrival)], key)

    def _record(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        self._log.add(step, events, key)

    def _apply(self, report: Any, arrival: Any = None) -> Any:
        """Act on a `report`, and return it with what came of it. An amendment needs its `arrival`."""
        match report:
            case Move(vehicle, place, time):
                self._rollout.move(vehicle, place, time)
            case JobEnd(step, time):
                self._rollout.end_job(step, time)
            case Tick(time, given):
                report = Tick(time, self._rollout.tick(time, given))
                self._clock.reach(NONE, time)
            case Amendment(kind, after, time, place, paid):
                if paid is not None:
                    after = self._rollout.correct(arrival, after, paid)
                elif after.choice != SKIP:
                    lost = self._rollout.cancel(arrival, after, time if kind == "cancel" else None, place)
                    after = after._replace(gain=after.gain - lost, use=0.0)
                if kind == "cancel":
                    self._clock.forget(after.step)
                self._declines += kind == "decline"
                report = report._replace(after=after)
        return report  # a `Change` comes in by the spec

    def _restore(self, saved: SavedEpisode) -> None:
        spec = self._spec = saved.spec
        self._rollout: LiveRollout = self._adapter.open(spec, saved.arrays)
        self._fingerprint, self._declines = saved.policy, saved.declines
        self._clock = Clock(spec.start, spec.end, self._adapter.zone, saved.times)
        for job in () if saved.arrays else spec.carried:
            self._rollout.carry(Job(job.step, job.resource, spec.start or 0, job.use, job.ends, job.doubt))

    def _go_on_under(self, spec: EpisodeSpec) -> None:
        """Unless the policy refuses this `spec`."""
        self._rollout = self._adapter.open(spec, self._rollout.snapshot())
        self._spec = spec

    def _state(self) -> SavedEpisode:
        """A copy, without the log."""
        arrays = {name: array.copy() for name, array in self._rollout.snapshot().items()}
        return SavedEpisode(self._fingerprint, self._spec, arrays, list(self._clock.times), self._declines)

    @contextmanager
    def _all_or_nothing(self) -> Iterator[None]:
        before = self._state()
        try:
            yield
        except BaseException:
            self._restore(before)
            raise


def spec_after(adapter: Adapter, request: Start, earlier: LiveEpisode | None) -> EpisodeSpec:
    """The episode that a `request` describes for an `adapter`, with what an `earlier` one leaves to it."""
    if earlier is None:
        return adapter.start(request)
    if not adapter.problem.has(Trait.SHIFTS):
        raise lacking(adapter.problem, Trait.SHIFTS, "after")
    if earlier._adapter.schema != adapter.schema or not earlier._has_jobs:
        raise InputError(
            f"after: that episode is of {earlier._adapter.problem}. Name one of {adapter.problem}."
        )
    with earlier._lock:
        before, statuses = earlier._spec, earlier.status().resources
        roster = [replace(one, place=getattr(statuses[one.id], "place", None)) for one in before.resources]
        spec = adapter.start(request, roster)
        assert spec.start is not None and before.start is not None
        if spec.start <= before.start:
            raise InputError(
                f"after: episode {shown(before.id)} did not start before this one. Name one that did."
            )
        jobs = earlier._rollout.jobs_after(spec.start)
        ids = {job.step: job.id for job in before.carried} | earlier._log.ids_of({job.step for job in jobs})
    positions = [spec.positions.get(folded(entry.name)) for entry in roster]
    carried = [
        Carried(step, ids.get(job.step), position, job.use, job.ends, job.doubt)
        for step, job in enumerate(jobs, NONE - len(jobs))
        if (position := positions[job.resource]) is not None
    ]
    return replace(spec, carried=tuple(carried))


def play_through(episode: LiveEpisode, arrivals: Any) -> Iterator[Decision]:
    """Decide all the `arrivals` of an `episode`, with the ticks and the ends of jobs between them."""
    _check_list(arrivals)
    problem, spec, ticks = episode._adapter.problem, episode._spec, range(0)
    if problem.has(Trait.MOVES) and spec.start is not None:
        ticks = range(spec.start, spec.end or spec.start + DAY, round(problem.move_every * SECOND))

    def move_until(time: int) -> None:
        nonlocal ticks
        while ticks and ticks[0] <= time:
            episode._report(Tick(ticks[0], None))
            ticks = ticks[1:]

    for index, given in enumerate(arrivals):
        try:
            fields = as_fields(given)
            when = parse(Played, {"time": fields.get("time"), "actual_end": fields.pop("actual_end", None)})
            move_until(episode._clock.of_report(when.time))
            decision = episode.decide(**fields)
            if ends := (when.actual_end or {}).get(str(decision.resource)):
                episode.end_job(step=decision.step, time=ends)
        except InputError as error:
            raise type(error)(f"arrivals[{index}]: {error}") from error
        yield decision
    move_until(LATEST)


def _check_list(arrivals: object) -> None:
    if isinstance(arrivals, str | Mapping) or not isinstance(arrivals, Iterable):
        raise InputError(f"arrivals: {shown(arrivals)} is not a list. Give one with a mapping for each.")


def _take_id(fields: dict[str, Any]) -> str | None:
    """It is checked first, since a repeat is answered whatever its other `fields` are."""
    id = fields.pop("id", None)
    return None if id is None else as_name(id, "id")


def _is_cancelled(amendments: list[Amendment]) -> bool:
    return any(amendment.kind == "cancel" for amendment in amendments)
