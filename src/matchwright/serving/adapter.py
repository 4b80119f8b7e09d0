"""What stands between checked requests and a policy's environment.

An adapter completes a request from what the policy remembers, refuses what the policy cannot play, and opens
the policy's live rollout. This module has what all environments share: the roster, shifts and the clock.
`edges.py` and `trips.py` have the rest, one for each schema of an arrival.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from functools import partial
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, UNTOLD, Episodes
from matchwright.data.limits import ID_PADDING
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.policies.live import LiveRollout, Progress, Snapshot
from matchwright.policies.policy import Policy
from matchwright.policies.rollout_buffer import episode_seed
from matchwright.problems import Problem, Trait
from matchwright.serving.clock import Clock, as_datetime, as_time
from matchwright.serving.fields import ConflictError, Features, folded, shown
from matchwright.serving.requests import AnyArrival, ResourceChange, Start
from matchwright.serving.results import ContractStatus, ResourceStatus, WorkerStatus
from matchwright.serving.spec import EpisodeSpec, Resource, shift_columns

MOST_RESOURCES = 100_000

_FIXED_AT_THE_START = ("group", "topics", "features", "place")

ReadArrival = Callable[[EpisodeSpec, Any, int | None], Any]
"""From the spec with room for a checked request, that request and its time, to the record that is decided."""


class Adapter(ABC):
    """One policy's way in. It holds no episode, so any number can share it.

    Args:
        policy: The one that will decide.

    Attributes:
        schema: The model of an arrival's request.
        record: The named tuple that a request is read into. The service stores its fields.
        zone: Of times that name none.
    """

    schema: type[AnyArrival]
    record: Callable[..., Any]

    def __init__(self, policy: Policy) -> None:
        self.policy, self.problem = policy, policy.problem
        self.zone = "UTC" if policy.forecast is None else policy.forecast.time_zone
        self._slots = {folded(name): slot for slot, name in enumerate(policy.catalogue.resource_ids)}
        self._features = feature_names(policy, "resource")

    @abstractmethod
    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> tuple[LiveRollout, ReadArrival]:
        """The policy at work under a `spec`, from any `saved` snapshot, and the reader of its arrivals."""

    @abstractmethod
    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields of a start and of an arrival that the policy can play, for a warm-up."""

    @abstractmethod
    def place_index(self, spec: EpisodeSpec, name: str, where: str) -> int:
        """The index of the place `name` in an episode `spec`. `where` begins the message if there is none."""

    @abstractmethod
    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        """Those of an episode whose start gives none."""

    @abstractmethod
    def _starting_place(self, resource: str, given: str | None) -> str | None: ...

    @abstractmethod
    def _check_capacity(self, capacity: float, where: str) -> None: ...

    def point_of(self, place: int) -> tuple[float, float] | tuple[()]:
        """The latitude and longitude of the place with this index, if it has any."""
        return ()

    def places(self, spec: EpisodeSpec) -> tuple[str, ...]:
        """Those of the episode `spec`, by index."""
        return ()

    def choice_names(self, spec: EpisodeSpec, arrival: Any) -> Sequence[Any]:
        """By choice, what a decision on the record `arrival` calls it."""
        return spec.ids

    def choice_named(self, spec: EpisodeSpec, arrival: Any, name: object) -> int:
        """The choice that `choice_names` gives this `name`."""
        return spec.position(name, "resource")

    def with_room_for(self, spec: EpisodeSpec, request: Any) -> EpisodeSpec:
        """`spec`, or a copy that also has what the `request` of an arrival is the first to name."""
        return spec

    def start(self, request: Start, earlier: Sequence[Resource] = ()) -> EpisodeSpec:
        """The episode that `request` describes. `earlier` is the roster as the episode before it left it."""
        resources, count = self._roster(request, earlier), request.arrivals
        name = request.id or secrets.token_hex(8)
        seed = episode_seed(0, name) if request.seed is None else episode_seed(request.seed, request.id or "")
        begins, ends = self._span(request.start, request.end)
        forecast, stated = (self._forecast(count), None) if begins is None else (UNTOLD, count)
        if count is None and self.policy.catalogue.forecast is None and self.policy.name == "secretary":
            raise InputError(
                "arrivals: this policy knows no usual number of arrivals. Say how many to expect."
            )
        interests = {kind: topics or {} for kind, topics in (request.interests or {}).items()}
        return EpisodeSpec(name, seed, forecast, resources, interests, begins, ends, stated)

    def _add(self, spec: EpisodeSpec, new: ResourceChange) -> EpisodeSpec:
        """`spec` with the resource that `new` describes at the end of its roster."""
        _check_size(len(spec.resources) + 1)
        label = new.group or self._known_group(str(new.resource))
        # The policy remembers no names of groups, so a member's id may stand for its group.
        member = None if label is None else spec.find(label, "group")
        if member is not None and all(entry.group != label for entry in spec.resources):
            label = spec.resources[member].group or label
        capacity = 1.0 if new.capacity is None else new.capacity
        added = self._resource(new.resource, capacity, label, new.topics, new.features, new.place)
        return replace(spec, resources=(*spec.resources, added))

    def changed(self, spec: EpisodeSpec, change: ResourceChange, clock: Clock) -> EpisodeSpec:
        """`spec` with a resource as `change` describes it, which may be new. `clock` is the episode's."""
        is_described = change.capacity is not None or change.place is not None
        if is_described and spec.find(change.resource, "resource") is None:
            spec = self._add(spec, change)
        else:
            self._check_unchanged(spec, change)
        position = spec.position(change.resource, "resource")
        present = spec.resources[position]
        entry = self._with_shift(present, change.shift_start, change.shift_end, clock)
        if change.capacity is not None:
            self._check_capacity(change.capacity, f"capacity of {shown(entry.id)}")
            entry = replace(entry, capacity=change.capacity)
        entry = self._with_minimum(entry, change.minimum, change.penalty)
        return spec.with_resource(
            position, entry if change.paused is None else replace(entry, paused=change.paused)
        )

    def _with_minimum(self, resource: Resource, minimum: float | None, penalty: float | None) -> Resource:
        """None keeps what the `resource` has."""
        if minimum is None and penalty is None:
            return resource
        where = f"minimum of {shown(resource.id)}"
        if not self.problem.has(Trait.MINIMUMS):
            raise lacking(self.problem, Trait.MINIMUMS, where)
        if minimum and penalty is None and not resource.minimum:
            raise InputError(f"{where}: it has no penalty. Say what each unit short costs.")
        if minimum and minimum > resource.capacity:
            raise InputError(
                f"{where}: {minimum:g} is above its capacity of {resource.capacity:g}. Lower the one, or "
                "raise the other."
            )
        given = {"minimum": minimum, "penalty": penalty}
        return replace(resource, **{name: one for name, one in given.items() if one is not None})  # type: ignore[arg-type]

    def count_unseen(self, spec: EpisodeSpec) -> int | None:
        """How many resources of `spec` training never saw; None if it saw none."""
        known = set(self.policy.catalogue.resource_ids)
        return sum(entry.name not in known for entry in spec.resources) if known else None

    def resource_status(self, spec: EpisodeSpec, position: int, progress: Progress) -> ResourceStatus:
        """How the resource of `spec` at `position` stands, by the rollout's `progress`."""
        entry = spec.resources[position]
        if progress.delivered is not None:
            terms = entry.minimum, entry.penalty, progress.delivered[position]
            pace = entry.minimum * progress.share_passed
            return ContractStatus(entry.capacity, progress.left[position], entry.paused, *terms, pace)
        if progress.free is None:
            return ResourceStatus(entry.capacity, progress.left[position], entry.paused)
        show = partial(as_datetime, zone=self.zone)
        times = map(show, (entry.shift_start, entry.shift_end, progress.free[position]))
        breaks = [(show(since), show(until)) for since, until in entry.breaks]
        return WorkerStatus(entry.capacity, progress.left[position], entry.paused, *times, breaks=breaks)

    def _with_shift(
        self, resource: Resource, start: datetime | None, end: datetime | None, clock: Clock
    ) -> Resource:
        """A start restates the first shift not ended by then, and an end alone the last that has begun."""
        if start is None and end is None:
            return resource
        shifts, (begins, ends) = resource.shifts, self._shift(resource, start, end)
        if start is None:
            index = max(sum(since <= ends for since, _ in shifts) - 1, 0)
            begins = shifts[index][0]
            self._check_order(f"shift of {shown(resource.id)}", begins, ends)
        else:
            index = sum(until <= begins for _, until in shifts)
            ends = shifts[index][1] if end is None and index < len(shifts) else ends
        earlier = [shift for shift in shifts[:index] if shift[1] > clock.reached(begins)]  # and not yet over
        return resource.with_shifts([*earlier, (begins, ends), *shifts[index + 1 :]], begins)

    def _shift(self, resource: Resource, start: datetime | None, end: datetime | None) -> tuple[int, int]:
        where = f"shift of {shown(resource.id)}"
        if not self.problem.has(Trait.SHIFTS):
            raise lacking(self.problem, Trait.SHIFTS, where)
        begins = EARLIEST if start is None else as_time(start, where, self.zone)
        ends = LATEST if end is None else as_time(end, where, self.zone, max(begins, resource.shift_start))
        self._check_order(where, begins, ends)
        return begins, ends

    def _check_unchanged(self, spec: EpisodeSpec, change: ResourceChange) -> None:
        """A repeated request to add a resource may describe it again, but not differently."""
        position = spec.position(change.resource, "resource")
        given = [field for field in _FIXED_AT_THE_START if getattr(change, field) is not None]
        if not given:
            return
        present = spec.resources[position]
        without = replace(spec, resources=spec.resources[:position] + spec.resources[position + 1 :])
        others = {field: getattr(present, field) for field in _FIXED_AT_THE_START if field not in given}
        again = self._add(without, change.model_copy(update=others)).resources[-1]
        for field in given:
            if getattr(again, field) != getattr(present, field):
                raise ConflictError(
                    f"{field}: {shown(present.id)} began with {shown(getattr(present, field))}, which cannot "
                    "change within an episode. Leave it out."
                )

    def _roster_episode(self, spec: EpisodeSpec) -> Episodes:
        """The episode in the form that the engine plays, with no arrival."""
        resources, size = spec.resources, len(spec.resources)
        episode = Episodes(
            episode_ids=(spec.id,),
            forecast=np.array([spec.forecast], np.int64),
            resource_start=np.array([0, size], np.int64),
            arrival_start=np.zeros(2, np.int64),
            resource_ids=tuple(resource.name for resource in resources),
            resource=np.arange(size, dtype=np.int32),
            capacity=np.array([resource.capacity for resource in resources], np.float64),
            edge_start=np.zeros(1, np.int64),
            edge_resource=np.zeros(0, np.int32),
            value=np.zeros(0),
            use=np.zeros(0),
        )
        if spec.start is None:
            return episode
        shifts = shift_columns(resources)
        shifts["shift_end"][np.array([entry.paused for entry in resources], bool)] = EARLIEST
        return replace(
            episode,
            start=np.array([spec.start], np.int64),
            # An episode has no end only if its policy reads no clock, and then any will do.
            end=np.array([spec.start + DAY if spec.end is None else spec.end], np.int64),
            time_zone=self.zone,
            stated_forecast=np.array([spec.stated_forecast], np.float64),
            **shifts,
        )

    def _forecast(self, count: int | None) -> int:
        """What the policy is told to expect of an episode that has no clock."""
        if count is not None:
            return count
        return UNTOLD if self.policy.forecast else self.policy.catalogue.forecast or 0

    def _span(self, start: datetime | None, end: datetime | None) -> tuple[int | None, int | None]:
        if start is None:
            if end is not None or self.problem.has(Trait.NEEDS_CLOCK):
                needs = "an end" if end is not None else self.problem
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

    def _roster(self, request: Start, earlier: Sequence[Resource]) -> tuple[Resource, ...]:
        capacities: dict[Any, float] | None = request.capacities
        if request.minimums is None and self.problem.has(Trait.MINIMUMS):
            raise InputError(f"minimums: the policy is for {self.problem}. Give them by resource, or {{}}.")
        before = {folded(entry.name): entry for entry in earlier}
        if capacities is None:
            is_as_before = earlier and request.places is None
            capacities = (
                {one.id: one.capacity for one in earlier} if is_as_before else self._usual_capacities(request)
            )
        _check_size(len(capacities))
        names = {folded(str(id)): id for id in capacities}
        if len(names) < len(capacities):
            raise InputError("capacities: an id is there twice, in spellings that look alike. Give it once.")

        def by_name(field: str) -> dict[str, Any]:
            given = {folded(str(id)): value for id, value in (getattr(request, field) or {}).items()}
            if stranger := next((name for name in given if name not in names), None):
                raise InputError(f"{field}: {shown(stranger)} has no capacity. Add it to the capacities.")
            return given

        groups, topics, features, places, shifts = map(
            by_name, ("groups", "topics", "features", "places", "shifts")
        )
        minimums, penalties, resources = by_name("minimums"), by_name("penalties"), []
        for name, id in names.items():
            group = self._known_group(name) if request.groups is None else groups.get(name)
            details = topics.get(name), features.get(name), places.get(name)
            resource = self._resource(id, capacities[id], group, *details, before.get(name))
            resource = self._with_minimum(resource, minimums.get(name), penalties.get(name))
            if own := [self._shift(resource, *shift) for shift in shifts.get(name) or () if any(shift)]:
                resource = resource.with_shifts(own, own[0][0])
            resources.append(resource)
        return tuple(resources)

    def _resource(
        self,
        id: str | int,
        capacity: float,
        group: str | None,
        topics: tuple[str, ...] | None,
        features: Features | None,
        place: str | None,
        before: Resource | None = None,
    ) -> Resource:
        name = str(id).strip(ID_PADDING)
        slot = self._slots.get(folded(name))
        self._check_capacity(capacity, f"capacity of {id!r}")
        return Resource(
            id=id,
            name=name if slot is None else self.policy.catalogue.resource_ids[slot],
            capacity=capacity,
            group=group,
            topics=self._known_topics(name) if topics is None else topics,
            features=with_needed(
                before.features if before and features is None else features,
                self._features,
                f"features of {id!r}",
            ),
            place=before.place if before and place is None else self._starting_place(name, place),
        )

    def _known_group(self, name: str) -> str | None:
        catalogue, slot = self.policy.catalogue, self._slots.get(folded(name))
        if catalogue.group is None or slot is None or catalogue.group[slot] == NONE:
            return None
        return catalogue.resource_ids[catalogue.group[slot]]

    def _known_topics(self, name: str) -> tuple[str, ...]:
        catalogue, slot = self.policy.catalogue, self._slots.get(folded(name))
        if not self.problem.has(Trait.TOPICS):
            return ()
        if catalogue.topics is None or slot is None:
            raise InputError(f"topics: the policy does not know those of {shown(name)}. Give them as a list.")
        return tuple(catalogue.topic_ids[topic] for topic in catalogue.topics[slot].nonzero()[0])


def feature_names(policy: Policy, table: str) -> tuple[str, ...]:
    """The extra columns of a `table` ("resource", "arrival" or "edge") that `policy` or its expert reads."""
    readers = [policy] if policy.guard is None else [policy, policy.guard.expert]
    columns = [column for reader in readers for column in reader.settings.get("extras", {}).get(table, [])]
    return tuple(dict.fromkeys(column["name"] for column in columns))


def with_needed(features: Features | None, needed: Sequence[str], where: str) -> Features:
    """All the `features`, since the next policy may read more than is `needed`. `where` is their field."""
    given = features or {}
    for name in needed:
        if name not in given:
            raise InputError(
                f"{where}: the policy was trained with the feature {name!r}, which is missing. "
                "Give its value, or None if that is unknown."
            )
    return given


def lacking(problem: Problem, trait: Trait, where: str) -> InputError:
    """The error for the field `where`, which needs a `trait` that the policy's `problem` lacks."""
    return InputError(f"{where}: this needs {trait.value}, and the policy is for {problem}. Leave it out.")


def _check_size(resources: int) -> None:
    if resources > MOST_RESOURCES:
        raise InputError(
            f"capacities: {resources:,} resources are more than the limit of {MOST_RESOURCES:,}. "
            "Split them among several episodes."
        )
