"""The state of a live episode, and its bytes: a safetensors file of named arrays, one of which holds JSON."""

from __future__ import annotations

import hashlib
import json
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.errors import InputError, suggest
from matchwright.formats import check_version
from matchwright.policies.live import Job, Snapshot
from matchwright.serving.migrations import upgrade_saved_episode
from matchwright.serving.requests import Features, as_name, folded, shown
from matchwright.serving.results import Decision, decision_from

FORMAT, VERSION = "matchwright-episode", 2

REMEMBERED_JOBS = 10_000
"""At least this many of the latest jobs can be reported on, and so can any that is still under way."""


@dataclass(frozen=True)
class Resource:
    """One row of a live episode's roster."""

    id: str | int  # as it was typed
    name: str  # as policies and tables know it
    capacity: float
    group: str | None = None
    topics: tuple[str, ...] = ()
    features: Features = field(default_factory=dict)
    paused: bool = False
    place: str | None = None  # where a vehicle starts
    shift_start: int = EARLIEST
    shift_end: int = LATEST


@dataclass(frozen=True)
class EpisodeSpec:
    """What is known of a live episode apart from its arrivals. A *position* is an index of `resources`."""

    id: str
    seed: int  # of this episode's draws
    forecast: int  # the count that the policy is told, or UNTOLD
    resources: tuple[Resource, ...]
    interests: dict[str, dict[str, float]]  # of types that are new to the policy, or have changed
    start: int | None = None  # without it the episode has no clock
    end: int | None = None
    stated_forecast: int | None = None  # the caller's own, on a clock

    @cached_property
    def positions(self) -> dict[str, int]:
        """By the text of each id as it was typed, and in the form that all its spellings share."""
        listed = list(enumerate(self.resources))
        by_spelling = {folded(entry.name): position for position, entry in listed}
        return by_spelling | {str(entry.id): position for position, entry in listed}

    def find(self, resource: object, where: str) -> int | None:
        """The position of a resource, if the episode has it.

        Args:
            resource: Its id in any spelling, unchecked.
            where: The field that holds it, for a message.
        """
        return self.positions.get(folded(as_name(resource, where)))

    def position(self, resource: object, where: str) -> int:
        """As `find`, but a resource that the episode lacks is an `InputError`."""
        position = self.find(resource, where)
        if position is None:
            name, known = as_name(resource, where), [entry.name for entry in self.resources[:1000]]
            fix = suggest(name, known) if known else "Add it first."
            raise InputError(f"{where}: {shown(name)} is not a resource of this episode. {fix}")
        return position

    def with_resource(self, position: int, resource: Resource) -> EpisodeSpec:
        """A copy with `resource` in place of the one at `position`."""
        resources = self.resources
        return replace(self, resources=(*resources[:position], resource, *resources[position + 1 :]))


class JobEnd(NamedTuple):
    """A report that a job ended, or will end."""

    step: int  # of the decision that gave the job
    time: int


class Move(NamedTuple):
    """A report that a vehicle moved without a job."""

    vehicle: int  # a position
    place: int  # into the policy's places


Report = JobEnd | Move

_JOB = np.dtype([("step", "i8"), ("resource", "i8"), ("time", "i8"), ("use", "f8"), ("duration", "f8")])


class JobBook:
    """The latest jobs. The engine forgets one at its expected end, and word that it ran late may come after.

    Args:
        saved: An episode's arrays, which may include a book's `snapshot`.
    """

    def __init__(self, saved: Snapshot) -> None:
        self._count = len(saved.get("jobs/step", ()))
        self._jobs = np.zeros(self._count, _JOB)
        for name in Job._fields if self._count else ():
            self._jobs[name] = saved[f"jobs/{name}"]

    def add(self, job: Job) -> None:
        """Remember `job`, whose step is later than all before."""
        if self._count == 2 * REMEMBERED_JOBS:
            self._jobs[:REMEMBERED_JOBS] = self._jobs[REMEMBERED_JOBS : self._count]
            self._count = REMEMBERED_JOBS
        elif self._count == len(self._jobs):
            self._jobs = np.resize(self._jobs, 2 * self._count + 16)
        self._jobs[self._count] = job
        self._count += 1

    def find(self, step: int) -> Job | None:
        """The job that the decision of this `step` gave, if it is remembered."""
        steps = self._jobs["step"][: self._count]
        index = int(np.searchsorted(steps, step))
        return Job(*self._jobs[index].item()) if index < self._count and steps[index] == step else None

    def snapshot(self) -> Snapshot:
        """A column for each field of the jobs."""
        return {f"jobs/{name}": self._jobs[name][: self._count] for name in Job._fields}


@dataclass(frozen=True)
class SavedEpisode:
    """All that is needed to go on with an episode, apart from its policy."""

    policy: str  # its fingerprint
    spec: EpisodeSpec
    arrays: Snapshot | None = None  # None at the start
    answered: list[Decision] = field(default_factory=list)  # the arrivals that had an id
    time: int | None = None  # of the last arrival

    def encode(self) -> bytes:
        """With a version and a checksum. Equal states give equal bytes."""
        spec = {name: getattr(self.spec, name) for name in self.spec.__dataclass_fields__}
        description = {
            "format": FORMAT,
            "version": VERSION,
            "policy": self.policy,
            "setting": spec | {"resources": [vars(resource) for resource in self.spec.resources]},
            "answered": [asdict(decision) for decision in self.answered],
            "time": self.time,
        }
        arrays = {name: np.array(array, order="C") for name, array in (self.arrays or {}).items()}
        arrays["description"] = np.frombuffer(json.dumps(description).encode(), np.uint8)
        return save(arrays | {"checksum": np.frombuffer(_checksum(arrays), np.uint8)})

    @staticmethod
    def decode(content: bytes, where: str) -> SavedEpisode:
        """Read what `encode` made, in this release or an earlier one.

        Args:
            content: The bytes.
            where: Where they came from, for a message.
        """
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
            upgrade_saved_episode(description)
            answered = [decision_from(fields) for fields in description["answered"]]
            spec = _spec_from(description["setting"])
            return SavedEpisode(description["policy"], spec, arrays, answered, description["time"])
        except InputError:
            raise
        except (ValueError, KeyError, TypeError, RecursionError, SafetensorError) as error:
            raise InputError(
                f"{where}: this is no saved episode, or a damaged one ({error}). Give what `save` wrote."
            ) from error


def _spec_from(stored: dict[str, Any]) -> EpisodeSpec:
    resources = [Resource(**entry | {"topics": tuple(entry["topics"])}) for entry in stored["resources"]]
    return replace(EpisodeSpec(**stored), resources=tuple(resources))


def _checksum(arrays: Snapshot) -> bytes:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype.name} {array.shape}".encode() + array.tobytes())
    return digest.digest()
