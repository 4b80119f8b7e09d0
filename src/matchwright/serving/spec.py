"""What is known of a live episode apart from its arrivals."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from matchwright.data.arrays import EARLIEST, LATEST
from matchwright.errors import InputError, suggest
from matchwright.serving.checks import Features, Id, as_text, folded, shown


@dataclass(frozen=True)
class Resource:
    id: Id  # as it was typed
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
    id: str
    seed: int  # of this episode's draws
    forecast: int  # the count that the policy is told, or UNTOLD
    resources: tuple[Resource, ...]
    interests: dict[str, dict[str, float]]  # of types that are new to the policy, or have changed
    start: int | None = None  # without it the episode has no clock
    end: int | None = None
    stated_forecast: int | None = None  # the caller's own, on a clock

    @cached_property
    def positions(self) -> dict[Id, int]:
        """By id as it was typed, and in the form that all its spellings share."""
        listed = list(enumerate(self.resources))
        by_spelling: dict[Id, int] = {folded(entry.name): position for position, entry in listed}
        return by_spelling | {entry.id: position for position, entry in listed}

    def find(self, resource: object, where: str) -> int | None:
        return self.positions.get(folded(as_text(resource, where)))

    def position(self, resource: object, where: str) -> int:
        position = self.find(resource, where)
        if position is None:
            name, known = as_text(resource, where), [entry.name for entry in self.resources[:1000]]
            fix = suggest(name, known) if known else "Add it first."
            raise InputError(f"{where}: {shown(name)} is not a resource of this episode. {fix}")
        return position

    def with_resource(self, position: int, **changes: Any) -> EpisodeSpec:
        resources = list(self.resources)
        resources[position] = replace(resources[position], **changes)
        return replace(self, resources=tuple(resources))

    def as_json(self) -> dict[str, Any]:
        stored = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return stored | {"resources": [vars(resource) for resource in self.resources]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> EpisodeSpec:
        # Version 1 has no names, and its policies took each id as it was typed.
        resources = [
            Resource(**{"name": str(entry["id"])} | entry | {"topics": tuple(entry["topics"])})
            for entry in stored["resources"]
        ]
        return replace(EpisodeSpec(**stored), resources=tuple(resources))
