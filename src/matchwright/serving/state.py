"""The state of a live episode, which follows from its events, and the bytes in which it is saved."""

from __future__ import annotations

import hashlib
import json
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from matchwright.data.arrays import NONE, SKIP
from matchwright.errors import InputError
from matchwright.formats import check_version
from matchwright.policies.live import Drive, Job, Snapshot
from matchwright.problems import Trait
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import Clock, as_datetime
from matchwright.serving.events import Amendment, Decided, JobEnd, Move, Report, Tick
from matchwright.serving.fields import parse
from matchwright.serving.migrations import upgrade_saved_episode
from matchwright.serving.results import GuardStatus, Status, decision_of
from matchwright.serving.spec import EpisodeSpec, penalties

FORMAT, VERSION = "matchwright-episode", 3


@dataclass(frozen=True)
class SavedEpisode:
    """All that is needed to go on with an episode, apart from its policy."""

    policy: str  # its fingerprint
    spec: EpisodeSpec
    arrays: Snapshot | None = None  # None at the start
    times: list[tuple[int, int]] = field(default_factory=list)  # the clock's
    declines: int = 0
    log: dict[str, Any] = field(default_factory=dict)  # as `Log.as_json` gives it; the service keeps its own

    def encode(self) -> bytes:
        """A safetensors file, one of whose arrays holds JSON. Equal states give equal bytes."""
        description = {
            "format": FORMAT,
            "version": VERSION,
            "policy": self.policy,
            "setting": self.spec.as_json(),
            "times": self.times,
            "declines": self.declines,
            "log": self.log,
        }
        arrays = {name: np.array(array, order="C") for name, array in (self.arrays or {}).items()}
        arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        return save(arrays | {"checksum": np.frombuffer(_checksum(arrays), np.uint8)})

    @staticmethod
    def decode(content: bytes, where: str) -> SavedEpisode:
        """Read the `content` that `encode` made, in any release. `where` it came from begins a message."""
        try:
            arrays = load(content)
            description = json.loads(arrays["description"].tobytes())
            if description["format"] != FORMAT:
                raise ValueError(f"its format is {description['format']!r}")
            check_version(where, description["version"], VERSION)
            # Kernels check no bounds, so nothing that was altered may reach them.
            if arrays.pop("checksum").tobytes() != _checksum(arrays):
                raise ValueError("it does not match its checksum")
            del arrays["description"]
            upgrade_saved_episode(description, arrays)
            spec, times = (
                EpisodeSpec.from_json(description["setting"]),
                list(map(tuple, description["times"])),
            )
            return SavedEpisode(
                description["policy"], spec, arrays, times, description["declines"], description["log"]
            )
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
            raise InputError(
                f"{where}: this is no saved episode, or a damaged one ({error}). Give what `save` wrote."
            ) from error


def _checksum(arrays: Snapshot) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.digest()


class State:
    """A policy's rollout, the roster and the clock. It trusts the events that it is given.

    Args:
        adapter: The policy's.
        saved: Where it starts.
    """

    def __init__(self, adapter: Adapter, saved: SavedEpisode) -> None:
        self.adapter, self._has_jobs = adapter, adapter.problem.has(Trait.SHIFTS)
        self._overrider = "must-accept" if adapter.policy.guard is None else "guard"
        self.restore(saved)

    def restore(self, saved: SavedEpisode) -> None:
        """Go back to what was `saved`."""
        spec = saved.spec
        self.rollout, self._read = self.adapter.open(spec, saved.arrays)
        self.spec, self._fingerprint, self.declines = spec, saved.policy, saved.declines
        self.clock = Clock(spec.start, spec.end, self.adapter.zone, saved.times)
        for job in () if saved.arrays else spec.carried:
            self.rollout.carry(Job(job.step, job.resource, spec.start or 0, job.use, job.ends))

    def saved(self) -> SavedEpisode:
        """A copy, without the log."""
        arrays = {name: array.copy() for name, array in self.rollout.snapshot().items()}
        return SavedEpisode(self._fingerprint, self.spec, arrays, list(self.clock.times), self.declines)

    def change(self, spec: EpisodeSpec) -> None:
        """Go on under another `spec`, unless the policy refuses it."""
        self.rollout, self._read = self.adapter.open(spec, self.rollout.snapshot())
        self.spec = spec

    def read(self, fields: dict[str, Any]) -> Any:
        """The record of the next arrival, whose `fields` are as the caller gave them."""
        request = parse(self.adapter.schema, fields)
        time, spec = self.clock.of_arrival(request.time), self.adapter.with_room_for(self.spec, request)
        arrival = self._read(spec, request, time)
        if spec is not self.spec:
            self.change(spec)
        return arrival

    def decide(self, arrival: Any, id: str | None, is_backed_up: bool) -> Decided:
        """Match or skip an `arrival`. If this raises nothing changes, unless the caller `is_backed_up`."""
        step = self.rollout.step
        made = self.rollout.decide(arrival, is_backed_up)
        if arrival.time is not None:
            self.clock.reach(step, arrival.time)
        names = self.adapter.choice_names(self.spec, arrival)
        decision = decision_of(made, names, step, id, self._has_jobs, self._overrider)
        return Decided(arrival, made.choice, decision)

    def repeat(self, arrival: Any, choice: int, overridden: bool) -> None:
        """Book a `choice` that was given out already, whatever the policy now thinks."""
        self.clock.reach(self.rollout.step, arrival.time)
        self.rollout.repeat(arrival, choice, overridden)

    def apply(self, report: Report) -> None:
        """Act on a `report` that is about no match. A `Change` has come in by its spec."""
        if isinstance(report, Move):
            self.rollout.move(report.vehicle, report.place, report.time)
        elif isinstance(report, JobEnd):
            self.rollout.end_job(report.step, report.time)
        elif isinstance(report, Tick):
            self.tick(report.time, report.drives)

    def tick(self, time: int, given: list[Drive] | None = None) -> Tick:
        """Make the policy's moves at this `time`, or book those that were `given` out already."""
        drives = self.rollout.tick(time, given)
        self.clock.reach(NONE, time)
        return Tick(time, drives)

    def amend(self, amendment: Amendment, arrival: Any) -> Amendment:
        """Change the match of an `arrival`, and return the `amendment` with what came of it."""
        match = after = amendment.match
        if amendment.paid is not None:
            after = self.rollout.correct(arrival, match, amendment.paid)
        elif match.choice != SKIP:
            time = amendment.time if amendment.kind == "cancel" else None
            lost = self.rollout.cancel(arrival, match, time, amendment.place)
            after = match._replace(gain=match.gain - lost, use=0.0)
        if amendment.kind == "cancel":
            self.clock.forget(match.step)
        self.declines += amendment.kind == "decline"
        return amendment._replace(after=after)

    def status(self) -> Status:
        """What has been earned, and what is left."""
        adapter, spec, progress = self.adapter, self.spec, self.rollout.progress()
        owed = penalties(spec.resources, progress.delivered) if progress.delivered else 0.0
        return Status(
            id=spec.id,
            decided=self.rollout.step - self.declines,
            expected=progress.expected,
            matched=progress.matched,
            value=progress.value - owed,
            penalties=owed,
            resources={
                entry.id: adapter.resource_status(spec, position, progress)
                for position, entry in enumerate(spec.resources)
            },
            guard=None if progress.guard is None else GuardStatus(*progress.guard),
            unseen=adapter.count_unseen(spec),
            start=as_datetime(spec.start, adapter.zone),
            end=as_datetime(spec.end, adapter.zone),
            time=as_datetime(self.clock.latest, adapter.zone),
        )
