"""What stands between checked requests and a policy's environment.

An adapter completes a request from what the policy remembers, refuses what the policy cannot play, opens the
policy's live rollout, and turns what was served back into columns. This module has what all environments
share: the roster, shifts and the episode's span. `edges.py` and `trips.py` have the rest.
"""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, UNTOLD, Episodes
from matchwright.data.limits import ID_PADDING
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.policies.live import Drive, LiveRollout, Progress, Snapshot
from matchwright.policies.policy import Policy
from matchwright.policies.rollout_buffer import episode_seed
from matchwright.problems import Problem, Trait
from matchwright.serving.clock import Clock, as_datetime, as_time
from matchwright.serving.history import History
from matchwright.serving.requests import (
    AnyArrival,
    ConflictError,
    Features,
    ResourceChange,
    Start,
    folded,
    shown,
)
from matchwright.serving.results import ContractStatus, ResourceStatus, VehicleMove, WorkerStatus
from matchwright.serving.spec import EpisodeSpec, Resource, shift_columns

MOST_RESOURCES = 100_000


class Adapter(ABC):
    """One policy's way in and out. It holds no episode, so any number can share it."""

    schema: type[AnyArrival]  # of an arrival's request
    record: Callable[..., Any]  # the named tuple that a request is read into. The service stores its fields

    def __init__(self, policy: Policy) -> None:
        self.policy, self.problem = policy, policy.problem
        self.zone = "UTC" if policy.forecast is None else policy.forecast.time_zone  # of times that name none
        self._slots = {folded(name): slot for slot, name in enumerate(policy.catalogue.resource_ids)}
        self._needed = {table: _feature_names(policy, table) for table in ("resource", "arrival", "edge")}

    @abstractmethod
    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> LiveRollout:
        """The policy at work under a `spec`, from any `saved` snapshot."""

    @abstractmethod
    def read(self, spec: EpisodeSpec, request: Any, time: int | None) -> tuple[EpisodeSpec, Any]:
        """The `spec`, or a copy with what an arrival's `request` is the first to name, and its record."""

    @abstractmethod
    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        """The fields of a start and of an arrival that the policy can play, for a warm-up."""

    @abstractmethod
    def settle(self, history: History) -> dict[str, np.ndarray]:
        """Make the `history` one that a backtest can play again, and return this environment's columns."""

    @abstractmethod
    def with_shared_tables(self, episodes: Episodes, histories: list[History]) -> Episodes:
        """The `episodes` that those columns were joined into, with the tables that they all share."""

    @abstractmethod
    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        """Those of an episode whose start gives none."""

    @abstractmethod
    def _check_capacity(self, capacity: float, where: str) -> None: ...

    def place_index(self, spec: EpisodeSpec, name: str, where: str) -> int:
        """The index of the place `name` in an episode. `where` begins the message if there is none."""
        raise lacking(self.problem, Trait.PLACES, where)

    def vehicle_move(self, spec: EpisodeSpec, drive: Drive) -> VehicleMove:
        """One of the policy's moves, as the caller gets it."""
        raise lacking(self.problem, Trait.MOVES, "moves")

    def _starting_place(self, resource: str, given: str | None) -> str | None:
        if given is not None:
            raise lacking(self.problem, Trait.PLACES, f"place of {shown(resource)}")
        return None

    def choice_names(self, spec: EpisodeSpec, arrival: Any) -> Sequence[Any]:
        """By choice, what a decision on the record `arrival` calls it."""
        return spec.ids

    def choice_named(self, spec: EpisodeSpec, arrival: Any, name: str) -> int:
        """The choice that `choice_names` gives this `name`."""
        return spec.position(name, "resource")

    def start(self, request: Start, earlier: Sequence[Resource] = ()) -> EpisodeSpec:
        """The episode that `request` describes. `earlier` is the roster as the episode before it left it."""
        resources, count, usual = (
            self._roster(request, earlier),
            request.arrivals,
            self.policy.catalogue.forecast,
        )
        name = request.id or secrets.token_hex(8)
        seed = episode_seed(0, name) if request.seed is None else episode_seed(request.seed, request.id or "")
        begins, ends = self._span(request.start, request.end)
        if count is None and usual is None and self.policy.name == "secretary":
            raise InputError("arrivals: this policy knows no usual number of them. Say how many to expect.")
        interests = {kind: topics or {} for kind, topics in (request.interests or {}).items()}
        if begins is not None:
            return EpisodeSpec(name, seed, UNTOLD, resources, interests, begins, ends, count)
        if count is None:
            count = UNTOLD if self.policy.forecast else usual or 0
        return EpisodeSpec(name, seed, count, resources, interests)

    def changed(self, spec: EpisodeSpec, change: ResourceChange, clock: Clock) -> tuple[int, Resource]:
        """The position of a resource, which may be new, and the resource as `change` describes it."""
        label = change.group or self._known_group(str(change.resource))
        group = label and _group_label(spec, label)
        is_described = change.capacity is not None or change.place is not None
        if is_described and spec.find(change.resource, "resource") is None:
            _check_size(len(spec.resources) + 1)
            position = len(spec.resources)
            entry = self._resource(change.resource, 1.0, group, change.topics, change.features, change.place)
        else:
            entry = spec.resources[position := spec.position(change.resource, "resource")]
            place = change.place and self._starting_place(entry.name, change.place)
            details = {"group": change.group and group, "topics": change.topics, "features": change.features}
            _check_unchanged(entry, details | {"place": place})
        if change.shift_start is not None or change.shift_end is not None:
            entry = self._with_shift(entry, change.shift_start, change.shift_end, clock)
        if change.capacity is not None:
            self._check_capacity(change.capacity, f"capacity of {shown(entry.id)}")
            entry = replace(entry, capacity=change.capacity)
        entry = self._with_minimum(entry, change.minimum, change.penalty)
        return position, entry if change.paused is None else replace(entry, paused=change.paused)

    def status(self, spec: EpisodeSpec, position: int, progress: Progress) -> ResourceStatus:
        """How the resource at `position` stands, by the rollout's `progress`."""
        entry = spec.resources[position]
        basics = entry.capacity, progress.left[position], entry.paused
        if progress.delivered is not None:
            pace = entry.minimum * progress.share_passed
            return ContractStatus(*basics, entry.minimum, entry.penalty, progress.delivered[position], pace)
        if progress.free is None:
            return ResourceStatus(*basics)
        times = (entry.shift_start, entry.shift_end, progress.free[position])
        breaks = [
            (as_datetime(since, self.zone), as_datetime(until, self.zone)) for since, until in entry.breaks
        ]
        return WorkerStatus(*basics, *(as_datetime(time, self.zone) for time in times), breaks=breaks)

    def _roster(self, request: Start, earlier: Sequence[Resource]) -> tuple[Resource, ...]:
        capacities: dict[Any, float] | None = request.capacities
        if request.minimums is None and self.problem.has(Trait.MINIMUMS):
            raise InputError(f"minimums: the policy is for {self.problem}. Give them by resource, or {{}}.")
        before = {folded(entry.name): entry for entry in earlier}
        if capacities is None:
            capacities = {one.id: one.capacity for one in earlier}
            if not earlier or request.places is not None:
                capacities = self._usual_capacities(request)
        _check_size(len(capacities))
        names = {folded(str(id)): id for id in capacities}
        if len(names) < len(capacities):
            raise InputError("capacities: an id is there twice, in spellings that look alike. Give it once.")

        def by_name(field: str) -> dict[str, Any]:
            given = {folded(str(id)): value for id, value in (getattr(request, field) or {}).items()}
            if stranger := next((name for name in given if name not in names), None):
                raise InputError(f"{field}: {shown(stranger)} has no capacity. Add it to the capacities.")
            return given

        groups, topics, features, places = map(by_name, ("groups", "topics", "features", "places"))
        shifts, minimums, penalties = map(by_name, ("shifts", "minimums", "penalties"))
        resources = []
        for name, id in names.items():
            self._check_capacity(capacities[id], f"capacity of {shown(id)}")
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
        """What is None is as it was `before`, in the last episode, or else as in training."""
        name, catalogue = str(id).strip(ID_PADDING), self.policy.catalogue
        slot = self._slots.get(folded(name))
        if topics is None and self.problem.has(Trait.TOPICS):
            if catalogue.topics is None or slot is None:
                raise InputError(f"topics: the policy does not know those of {shown(name)}. Give a list.")
            topics = tuple(catalogue.topic_ids[topic] for topic in catalogue.topics[slot].nonzero()[0])
        features = before.features if before and features is None else features
        return Resource(
            id=id,
            name=name if slot is None else catalogue.resource_ids[slot],
            capacity=capacity,
            group=group,
            topics=topics or (),
            features=with_needed(features, self._needed["resource"], f"features of {id!r}"),
            place=before.place if before and place is None else self._starting_place(name, place),
        )

    def _known_group(self, name: str) -> str | None:
        catalogue, slot = self.policy.catalogue, self._slots.get(folded(name))
        if catalogue.group is None or slot is None or catalogue.group[slot] == NONE:
            return None
        return catalogue.resource_ids[catalogue.group[slot]]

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
        resource = resource if minimum is None else replace(resource, minimum=minimum)
        return resource if penalty is None else replace(resource, penalty=penalty)

    def _with_shift(
        self, resource: Resource, start: datetime | None, end: datetime | None, clock: Clock
    ) -> Resource:
        """A start restates the first shift not ended by then, and an end alone the last that has begun."""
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


def _feature_names(policy: Policy, table: str) -> tuple[str, ...]:
    """The extra columns of a `table` that `policy` or its expert reads."""
    readers = [policy] if policy.guard is None else [policy, policy.guard.expert]
    columns = [column for reader in readers for column in reader.settings.get("extras", {}).get(table, [])]
    return tuple(dict.fromkeys(column["name"] for column in columns))


def _group_label(spec: EpisodeSpec, label: str) -> str:
    """The policy remembers no names of groups, so a member's id may stand for its group."""
    member = spec.find(label, "group")
    if member is None or any(entry.group == label for entry in spec.resources):
        return label
    return spec.resources[member].group or label


def _check_unchanged(resource: Resource, given: dict[str, Any]) -> None:
    """A repeated request to add a `resource` may describe it again, but not differently."""
    for field, value in given.items():
        if value not in (None, getattr(resource, field)):
            raise ConflictError(
                f"{field}: {shown(resource.id)} began with {shown(getattr(resource, field))}, which cannot "
                "change within an episode. Leave it out."
            )


def _check_size(resources: int) -> None:
    if resources > MOST_RESOURCES:
        raise InputError(
            f"capacities: {resources:,} resources are more than the limit of {MOST_RESOURCES:,}. "
            "Split them among several episodes."
        )
