"""What is known of a live episode apart from its events, and the bytes in which an episode is saved."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load, save

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.errors import InputError, suggest
from matchwright.files import check_version
from matchwright.policies.live import Snapshot
from matchwright.serving.migrations import upgrade_saved_episode
from matchwright.serving.requests import Features, as_name, folded, shown

FORMAT, VERSION = "matchwright-episode", 3

Spans = tuple[tuple[int, int], ...]
"""Starts and ends, in order."""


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
    breaks: Spans = ()  # between those two
    minimum: float = 0.0
    penalty: float = 0.0

    @property
    def shifts(self) -> Spans:
        """From its start to its first break, and so on."""
        times = [self.shift_start, *chain.from_iterable(self.breaks), self.shift_end]
        return tuple(zip(times[::2], times[1::2], strict=True))

    def with_shifts(self, shifts: Iterable[tuple[int, int]], otherwise: int) -> Resource:
        """A copy that works in these `shifts`, which may overlap, or in an empty one at `otherwise`."""
        times: list[int] = []
        for start, end in sorted(shift for shift in shifts if shift[0] < shift[1]):
            if times and start <= times[-1]:
                times[-1] = max(times[-1], end)
            else:
                times += start, end
        first, *gaps, last = times or (otherwise, otherwise)
        breaks = tuple(zip(gaps[::2], gaps[1::2], strict=True))
        return replace(self, shift_start=first, shift_end=last, breaks=breaks)

    @staticmethod
    def from_json(stored: dict[str, Any]) -> Resource:
        """The one whose fields were `stored`."""
        breaks = tuple(map(tuple, stored.get("breaks", ())))
        return replace(Resource(**stored), topics=tuple(stored["topics"]), breaks=breaks)


def shift_columns(resources: Sequence[Resource]) -> dict[str, Any]:
    """The shifts of `resources`, by their names in `Episodes`."""
    columns = {
        name: np.array([getattr(one, name) for one in resources], np.int64)
        for name in ("shift_start", "shift_end")
    }
    if most := max((len(one.breaks) for one in resources), default=0):
        padding = ((LATEST, LATEST),) * most
        columns["breaks"] = np.array([(one.breaks + padding)[:most] for one in resources], np.int64)
    return columns


def penalties(resources: Sequence[Resource], delivered: Sequence[float]) -> float:
    """What `resources` pay if no more is `delivered`."""
    return sum(
        max(one.minimum - use, 0.0) * one.penalty for one, use in zip(resources, delivered, strict=True)
    )


class Carried(NamedTuple):
    """A job that an earlier episode gave, and that was under way when this one started."""

    step: int  # below NONE
    id: str | None  # of its arrival
    resource: int  # a position
    use: float
    ends: int
    doubt: int = 0  # as in a `Job`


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
    carried: tuple[Carried, ...] = ()
    new_places: tuple[str, ...] = ()  # that requests named and the policy lacks; their indices follow its own

    @cached_property
    def ids(self) -> tuple[str | int, ...]:
        """By position, as they were typed."""
        return tuple(entry.id for entry in self.resources)

    @cached_property
    def paused(self) -> set[int]:
        """The positions of the resources that are."""
        return {position for position, entry in enumerate(self.resources) if entry.paused}

    @property
    def features(self) -> dict[int, Features]:
        """By position, those of the resources that have any."""
        return {position: entry.features for position, entry in enumerate(self.resources) if entry.features}

    @cached_property
    def id_texts(self) -> list[str]:
        """By position, the text of each id as it was typed."""
        return list(map(str, self.ids))

    @cached_property
    def exact_positions(self) -> dict[str, int]:
        """By those texts."""
        return {text: position for position, text in enumerate(self.id_texts)}

    @cached_property
    def positions(self) -> dict[str, int]:
        """By the form of each id that all its spellings share."""
        return {folded(entry.name): position for position, entry in enumerate(self.resources)}

    def find(self, resource: object, where: str) -> int | None:
        """The position of a `resource`, by its id in any spelling. `where` begins a message."""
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
        """A copy with `resource` at this `position`, which may be the next."""
        resources = self.resources
        return replace(self, resources=(*resources[:position], resource, *resources[position + 1 :]))

    def as_json(self) -> dict[str, Any]:
        """As it is saved."""
        own = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return own | {"resources": [vars(resource) for resource in self.resources]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> EpisodeSpec:
        """What `as_json` gave, in any release."""
        return replace(
            EpisodeSpec(**stored),
            resources=tuple(map(Resource.from_json, stored["resources"])),
            carried=tuple(Carried(*job) for job in stored.get("carried", ())),
            new_places=tuple(stored.get("new_places", ())),
        )


@dataclass(frozen=True)
class SavedEpisode:
    """All that is needed to go on with an episode, apart from its policy."""

    policy: str  # its fingerprint
    spec: EpisodeSpec
    arrays: Snapshot | None = None  # None at the start
    times: list[tuple[int, int]] = field(default_factory=list)  # the clock's
    declines: int = 0
    log: dict[str, Any] = field(default_factory=dict)  # as `Log.saved` gives it; the service keeps its own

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
            spec, times = EpisodeSpec.from_json(description["setting"]), description["times"]
            declines, log = description["declines"], description["log"]
            return SavedEpisode(description["policy"], spec, arrays, list(map(tuple, times)), declines, log)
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
