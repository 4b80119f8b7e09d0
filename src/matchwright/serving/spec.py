"""What is known of a live episode apart from its events: its roster, its span and its forecast."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.errors import InputError, suggest
from matchwright.serving.fields import Features, as_name, folded, shown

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


def minimum_columns(resources: Sequence[Resource]) -> dict[str, Any]:
    """The minimums and penalties of `resources`, by their names in `Episodes`."""
    return {
        name: np.array([getattr(one, name) for one in resources], float) for name in ("minimum", "penalty")
    }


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
    def positions(self) -> dict[str, int]:
        """By the text of each id as it was typed, and in the form that all its spellings share."""
        listed = list(enumerate(self.resources))
        by_spelling = {folded(entry.name): position for position, entry in listed}
        return by_spelling | {str(entry.id): position for position, entry in listed}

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
        """A copy with `resource` in place of the one at `position`."""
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
