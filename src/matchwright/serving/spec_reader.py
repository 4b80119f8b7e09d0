"""Check a caller's description of an episode, and complete it from what the policy remembers."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from numbers import Integral
from typing import Any

from matchwright.data.arrays import LATEST, NONE, UNTOLD
from matchwright.errors import InputError
from matchwright.policies.policy import Policy
from matchwright.policies.rollout_buffer import episode_seed
from matchwright.problems import Trait
from matchwright.serving.checks import (
    Id,
    as_count,
    as_features,
    as_id,
    as_mapping,
    as_names,
    as_number,
    as_text,
    check_trait,
    folded,
    from_series,
    shown,
)
from matchwright.serving.clock import as_datetime, as_time
from matchwright.serving.places import Places
from matchwright.serving.spec import EpisodeSpec, Resource

MOST_RESOURCES = 100_000


def feature_names(policy: Policy, table: str) -> tuple[str, ...]:
    """The extra columns of resources, arrivals or edges that the policy or its expert reads."""
    readers = [policy] if policy.guard is None else [policy, policy.guard.expert]
    columns = [column for reader in readers for column in reader.settings.get("extras", {}).get(table, [])]
    return tuple(dict.fromkeys(column["name"] for column in columns))


def zone_of(policy: Policy) -> str:
    return "UTC" if policy.forecast is None else policy.forecast.time_zone


class SpecReader:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.zone = policy, zone_of(policy)
        self._slots = {folded(name): slot for slot, name in enumerate(policy.catalogue.resource_ids)}
        self._features = feature_names(policy, "resource")

    @cached_property
    def places(self) -> Places:
        return Places(self.policy)

    def start(
        self,
        capacities: Any,
        arrivals: object = None,
        *,
        start: object = None,
        end: object = None,
        id: object = None,
        seed: object = None,
        groups: object = None,
        topics: object = None,
        interests: object = None,
        features: object = None,
        places: object = None,
        shifts: object = None,
    ) -> EpisodeSpec:
        capacities, places = from_series(capacities, "capacities"), from_series(places, "places")
        if self.policy.problem.has(Trait.PLACES) and capacities is None:
            fleet: Any = self.places.training_fleet if places is None else places
            as_mapping(fleet, "places", _EXAMPLES["places"])
            capacities = dict.fromkeys(fleet, 1)
        resources = self._roster(
            capacities, groups=groups, topics=topics, features=features, places=places, shifts=shifts
        )
        if seed is not None and (not isinstance(seed, Integral) or abs(int(seed)) >= 2**64):
            raise InputError(f"seed: {shown(seed)} will not do. Give an integer of at most 64 bits.")
        name = secrets.token_hex(8) if id is None else as_text(id, "id")
        draws = episode_seed(0, name) if seed is None else episode_seed(int(seed), "" if id is None else name)
        count = None if arrivals is None else as_count(arrivals, "arrivals")
        begins, ends = self._span(start, end)
        told, stated = (self._told(count), None) if begins is None else (UNTOLD, count)
        if count is None and self.policy.catalogue.forecast is None and self.policy.name == "secretary":
            raise InputError(
                "arrivals: this policy knows no usual number of arrivals. Say how many to expect."
            )
        return EpisodeSpec(name, draws, told, resources, _interests(interests), begins, ends, stated)

    def add(self, spec: EpisodeSpec, resource: object, capacity: object, **details: object) -> EpisodeSpec:
        if spec.find(resource, "resource") is not None:
            raise InputError(f"resource: {shown(resource)} is in the episode already. Top it up instead.")
        _check_size(len(spec.resources) + 1)
        group = details.pop("group", None)
        label = self._known_group(as_text(resource, "resource")) if group is None else as_text(group, "group")
        # The policy remembers no names of groups, so a member's id may stand for its group.
        member = None if label is None else spec.find(label, "group")
        if member is not None and all(entry.group != label for entry in spec.resources):
            label = spec.resources[member].group or label
        added = self._resource(resource, capacity, label, **details)
        return replace(spec, resources=(*spec.resources, added))

    def raise_capacity(self, spec: EpisodeSpec, position: int, capacity: object) -> EpisodeSpec:
        resource = spec.resources[position]
        total = self._capacity(capacity, resource.id)
        if total < resource.capacity:
            raise InputError(
                f"capacity of {shown(resource.id)}: {total!r} is below the present {resource.capacity!r}, "
                "and a capacity can only rise. Pause the resource instead."
            )
        return spec.with_resource(position, capacity=total)

    def with_shift(self, resource: Resource, start: object, end: object) -> Resource:
        """None keeps a limit as it is, but a shift that starts once the last is over has no end yet."""
        if start is None and end is None:
            return resource
        where = f"shift of {resource.id!r}"
        check_trait(self.policy.problem, Trait.SHIFTS, where)
        begins = resource.shift_start if start is None else as_time(start, where, self.zone)
        if end is not None:
            ends = as_time(end, where, self.zone, begins)
        else:
            ends = resource.shift_end if begins < resource.shift_end else LATEST
        self._check_order(where, begins, ends)
        return replace(resource, shift_start=begins, shift_end=ends)

    def count_unseen(self, spec: EpisodeSpec) -> int | None:
        known = set(self.policy.catalogue.resource_ids)
        return sum(entry.name not in known for entry in spec.resources) if known else None

    def _told(self, count: int | None) -> int:
        """What the policy is told to expect of an episode that has no clock."""
        if count is not None:
            return count
        return UNTOLD if self.policy.forecast else self.policy.catalogue.forecast or 0

    def _span(self, start: object, end: object) -> tuple[int | None, int | None]:
        if start is None:
            if end is not None or self.policy.problem.has(Trait.NEEDS_CLOCK):
                needs = "an end" if end is not None else self.policy.problem
                raise InputError(f"start: {needs} needs a clock. Give the time at which the episode starts.")
            return None, None
        begins = as_time(start, "start", self.zone)
        if end is None:
            forecast = self.policy.forecast
            return begins, forecast.usual_end(begins) if forecast and forecast.has_clock else None
        ends = as_time(end, "end", self.zone, begins + 1)
        self._check_order("end", begins, ends, shortest=1)
        return begins, ends

    def _check_order(self, where: str, start: int, end: int, shortest: int = 0) -> None:
        if end - start < shortest:
            raise InputError(
                f"{where}: {as_datetime(end, self.zone)} is not after the start, "
                f"{as_datetime(start, self.zone)}. Give a later end."
            )

    def _roster(self, capacities: Any, **given: object) -> tuple[Resource, ...]:
        if capacities is None:
            raise InputError("capacities: None is not a mapping. To add every resource later, give {}.")
        names = as_mapping(capacities, "capacities", "{'ann': 1, 'bo': 2}")
        _check_size(len(names))
        spellings = {folded(name) for name in names}
        if len(spellings) < len(names):
            raise InputError("capacities: an id is there twice, in spellings that look alike. Give it once.")
        details: dict[str, dict[str, Any]] = {}
        for field, detail in given.items():
            by_name = as_mapping(detail, field, _EXAMPLES[field])
            strangers = [name for name in by_name if folded(name) not in spellings]
            if strangers:
                raise InputError(f"{field}: {shown(strangers[0])} has no capacity. Add it to the capacities.")
            details[field] = {folded(name): value for name, value in by_name.items()}
        resources = []
        for key, capacity in capacities.items():
            name = folded(as_text(key, "capacities"))
            own = {field: detail.get(name) for field, detail in details.items()}
            group = self._known_group(name) if given["groups"] is None else own["groups"]
            resource = self._resource(key, capacity, group, own["topics"], own["features"], own["places"])
            resources.append(self.with_shift(resource, *_pair(own["shifts"], key)))
        return tuple(resources)

    def _resource(
        self,
        key: object,
        capacity: object,
        group: object,
        topics: object = None,
        features: object = None,
        place: object = None,
    ) -> Resource:
        typed, name = as_id(key, "resource"), as_text(key, "resource")
        slot = self._slots.get(folded(name))
        return Resource(
            id=typed,
            name=name if slot is None else self.policy.catalogue.resource_ids[slot],
            capacity=self._capacity(capacity, typed),
            group=None if group is None else as_text(group, f"group of {typed!r}"),
            topics=self._known_topics(name) if topics is None else as_names(topics, f"topics of {typed!r}"),
            features=as_features(features, f"features of {typed!r}", self._features),
            place=self._place(place, name),
        )

    def _place(self, given: object, vehicle: str) -> str | None:
        problem, where = self.policy.problem, f"place of {vehicle!r}"
        if given is None and not problem.has(Trait.PLACES):
            return None
        check_trait(problem, Trait.PLACES, where)
        name = self.places.training_fleet.get(vehicle) if given is None else given
        return self.places.ids[self.places.index(name, where)]

    def _capacity(self, capacity: object, resource: Id) -> float:
        where = f"capacity of {resource!r}"
        if self.policy.problem.has(Trait.KEEPS_BEST):
            return float(as_count(capacity, f"{where}, under free disposal"))
        amount = as_number(capacity, where, 0)
        if amount != 1 and self.policy.problem.has(Trait.PLACES):
            raise InputError(f"{where}: a vehicle does one job at a time, not {amount:g}. Give 1.")
        return amount

    def _known_group(self, name: str) -> str | None:
        catalogue, slot = self.policy.catalogue, self._slots.get(folded(name))
        if catalogue.group is None or slot is None or catalogue.group[slot] == NONE:
            return None
        return catalogue.resource_ids[catalogue.group[slot]]

    def _known_topics(self, name: str) -> tuple[str, ...]:
        catalogue, slot = self.policy.catalogue, self._slots.get(folded(name))
        if not self.policy.problem.has(Trait.TOPICS):
            return ()
        if catalogue.topics is None or slot is None:
            raise InputError(f"topics: the policy does not know those of {shown(name)}. Give them as a list.")
        return tuple(catalogue.topic_ids[topic] for topic in catalogue.topics[slot].nonzero()[0])


_EXAMPLES = {
    "groups": "{'ann': 'north'}",
    "topics": "{'ann': ['jazz']}",
    "features": "{'ann': {'rating': 4.5}}",
    "places": "{'cab 1': 'airport'}",
    "shifts": "{'ann': ['2025-04-01T08:00', '2025-04-01T16:00']}",
}


def _pair(shift: object, resource: Id) -> tuple[object, object]:
    if shift is None:
        return None, None
    if isinstance(shift, str) or not isinstance(shift, Sequence) or len(shift) != 2:
        raise InputError(
            f"shift of {resource!r}: {shown(shift)} is no shift. Give a start and an end; either may be None."
        )
    return shift[0], shift[1]


def _check_size(resources: int) -> None:
    if resources > MOST_RESOURCES:
        raise InputError(
            f"capacities: {resources:,} resources are more than the limit of {MOST_RESOURCES:,}. "
            "Split them among several episodes."
        )


def _interests(given: object) -> dict[str, dict[str, float]]:
    by_type: Mapping[str, object] = as_mapping(given, "interests", "{'student': {'jazz': 0.8}}")
    return {
        kind: {
            topic: as_number(value, f"interests[{kind!r}][{topic!r}]", 0)
            for topic, value in as_mapping(topics, f"interests[{kind!r}]", "{'jazz': 0.8}").items()
        }
        for kind, topics in by_type.items()
    }
