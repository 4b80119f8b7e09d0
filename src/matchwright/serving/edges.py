"""The adapter for arrivals that list their edges: every problem but dispatch."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import NONE, Episodes
from matchwright.data.interests import Interests, make_interests, overlay
from matchwright.errors import InputError, suggest
from matchwright.policies.live import LiveRollout, Snapshot
from matchwright.policies.matching.live import LiveMatching
from matchwright.policies.matching.live_player import EdgeArrival, as_extras
from matchwright.policies.policy import Catalogue, Policy
from matchwright.problems import Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.serving.adapter import Adapter, ReadArrival, feature_names, lacking, with_needed
from matchwright.serving.fields import Features, shown
from matchwright.serving.requests import Arrival, CoverageArrival, Start
from matchwright.serving.spec import EpisodeSpec, Resource, minimum_columns


class EdgeAdapter(Adapter):
    """Reads an `Arrival` into an `EdgeArrival`, for a `LiveMatching`."""

    record = EdgeArrival

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self.schema = CoverageArrival if self.problem.has(Trait.TOPICS) else Arrival

    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> tuple[LiveRollout, ReadArrival]:
        buffer = self._buffer(spec)
        reader = _ArrivalReader(self.policy, spec, buffer.type_ids)
        return LiveMatching(self.policy, buffer, spec.seed, saved, spec.features), reader.read

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        policy = self.policy
        roster = policy.settings.get("roster") or ["any"]
        capacities = policy.settings.get("capacities") or [1] * len(roster)
        start = {
            "capacities": dict(zip(roster, capacities, strict=True)),
            "topics": dict.fromkeys(roster, ()),
            "interests": {"any": {}},
            "minimums": {},
            "features": dict.fromkeys(roster, dict.fromkeys(feature_names(policy, "resource"))),
        }
        return start, {
            "edges": {},
            "type": "any",
            "features": dict.fromkeys(feature_names(policy, "arrival")),
        }

    def place_index(self, spec: EpisodeSpec, name: str, where: str) -> int:
        raise lacking(self.problem, Trait.PLACES, where)

    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        if request.minimums is not None:
            return dict.fromkeys(request.minimums, NO_LIMIT)
        raise InputError("capacities: None is not a mapping. To add every resource later, give {}.")

    def _starting_place(self, resource: str, given: str | None) -> None:
        if given is not None:
            raise lacking(self.problem, Trait.PLACES, f"place of {shown(resource)}")

    def _check_capacity(self, capacity: float, where: str) -> None:
        if not capacity.is_integer() and self.problem.has(Trait.KEEPS_BEST):
            raise InputError(f"{where}, under free disposal: {capacity!r} is not a whole number. Round it.")

    def _buffer(self, spec: EpisodeSpec) -> Episodes:
        """The roster, with room for one arrival that has an edge to every resource."""
        policy, resources, size = self.policy, spec.resources, len(spec.resources)
        buffer = replace(
            self._roster_episode(spec),
            arrival_start=np.array([0, 1], np.int64),
            time=None if spec.start is None else np.array([spec.start], np.int64),
            duration=np.zeros(size) if self.problem.has(Trait.DURATIONS) else None,
            edge_start=np.zeros(2, np.int64),
            edge_resource=np.arange(size, dtype=np.int32),
            value=np.zeros(size),
            use=np.ones(size),
            group=group_leaders(resources),
            **minimum_columns(resources) if self.problem.has(Trait.MINIMUMS) else {},
            resource_extras=as_extras(self._features, [entry.features for entry in resources]),
            arrival_extras=as_extras(feature_names(policy, "arrival"), [{}]),
            edge_extras=as_extras(feature_names(policy, "edge"), [{}] * size),
        )
        if not self.problem.has(Trait.TOPICS):
            return buffer
        type_ids, topic_ids, interests = interest_table(policy.catalogue, spec.interests)
        return replace(
            buffer,
            topic_ids=topic_ids,
            topics=topic_flags(resources, topic_ids),
            type_ids=type_ids,
            arrival_type=np.zeros(1, np.int32),
            interests=interests,
        )


class _ArrivalReader:
    """Puts an arrival's fields in the order of one episode's roster, without the paused resources."""

    def __init__(self, policy: Policy, spec: EpisodeSpec, types: Sequence[str]) -> None:
        self._problem, self._spec, self._types = policy.problem, spec, dict.fromkeys(types)
        self._has_topics = policy.problem.has(Trait.TOPICS)
        self._has_durations = policy.problem.has(Trait.DURATIONS)
        self._keeps_best = policy.problem.has(Trait.KEEPS_BEST)
        self._use_is_value = policy.problem.has(Trait.USE_IS_VALUE)
        self._known = spec.positions
        self._paused = spec.paused
        self._needed = feature_names(policy, "arrival")
        self._needed_of_edges = feature_names(policy, "edge")

    def read(self, _spec: EpisodeSpec, request: Arrival, time: int | None) -> EdgeArrival:
        edges = self._by_position(request.edges, "edges")
        positions = sorted(edges.keys() - self._paused if self._paused else edges)
        values = [0.0] * len(positions) if self._has_topics else list(map(edges.__getitem__, positions))
        features = edge_features = durations = None
        if request.features is not None or self._needed:
            features = with_needed(request.features, self._needed, "features")
        if request.edge_features is not None or self._needed_of_edges:
            edge_features = self._edge_features(request.edge_features or {}, positions)
        if self._has_durations:
            durations = self._durations(request.duration, positions)
        elif request.duration is not None:
            raise lacking(self._problem, Trait.DURATIONS, "duration")
        if self._has_topics and request.type not in self._types:
            raise self._unknown_type(request.type)
        uses = self._uses(request.uses, positions, values)
        return EdgeArrival(positions, values, uses, request.type, features, edge_features, time, durations)

    def _by_position(self, by_id: dict[Any, Any], where: str) -> dict[int, Any]:
        """Without the entries that are None."""
        known = self._known
        try:  # nearly every id is spelled as at the start, and then this costs under a microsecond
            found = {known[id]: value for id, value in by_id.items() if value is not None}
            if len(found) == len(by_id):
                return found
        except KeyError:
            pass
        found = {}
        for id, value in by_id.items():
            position = self._spec.position(id, where)
            if position in found:
                raise InputError(f"{where}: {shown(id)} is there twice, in two spellings. Give it once.")
            found[position] = value
        return {position: value for position, value in found.items() if value is not None}

    def _uses(self, uses: Any, positions: list[int], values: list[float]) -> list[float]:
        if self._use_is_value:
            amounts = [value if value > 0.0 else 0.0 for value in values]
        else:
            amounts = [1.0] * len(values)
        if uses is None:
            return amounts
        if isinstance(uses, dict):
            given = self._by_position(uses, "uses")
            amounts = [given.get(position, usual) for position, usual in zip(positions, amounts, strict=True)]
        else:
            amounts = [uses] * len(values)
        if self._keeps_best and (others := [use for use in amounts if use != 1]):
            raise InputError(f"uses: {others[0]!r} is not 1, as free disposal needs. Leave the uses out.")
        return amounts

    def _durations(self, duration: Any, positions: list[int]) -> list[float]:
        if isinstance(duration, float):
            return [duration] * len(positions)
        given = self._by_position(duration or {}, "duration")
        missing = [self._spec.resources[position].id for position in positions if position not in given]
        if missing:
            raise InputError(
                f"duration: the job's for {shown(missing[0])} is missing. Give seconds by resource, or one "
                "number for all."
            )
        return [given[position] for position in positions]

    def _edge_features(self, by_id: dict[Any, Any], positions: list[int]) -> list[Features]:
        given, resources = self._by_position(by_id, "edge_features"), self._spec.resources
        return [
            with_needed(given.get(at), self._needed_of_edges, f"edge_features[{resources[at].id!r}]")
            for at in positions
        ]

    def _unknown_type(self, name: str | None) -> InputError:
        if name is None:
            return InputError("type: coverage earns by the arrival's interests. Give its type.")
        return InputError(
            f"type: the interests of {shown(name)} are unknown. Give them when the episode starts. "
            + (suggest(name, list(self._types)[:1000]) if self._types else "")
        )


def group_leaders(resources: Sequence[Resource]) -> np.ndarray:
    """For each of `resources`, the position of the first in its group, or NONE."""
    first: dict[str, int] = {}
    leaders = [
        NONE if resource.group is None else first.setdefault(resource.group, position)
        for position, resource in enumerate(resources)
    ]
    return np.array(leaders, np.int32)


def topic_flags(resources: Sequence[Resource], topic_ids: Sequence[str]) -> np.ndarray:
    """[resources, topic_ids] which has which. A topic in which no type has an interest needs no column."""
    column = {topic: index for index, topic in enumerate(topic_ids)}
    flags = np.zeros((len(resources), len(topic_ids)), np.bool_)
    for position, resource in enumerate(resources):
        flags[position, [column[topic] for topic in resource.topics if topic in column]] = True
    return flags


def interest_table(
    catalogue: Catalogue, given: dict[str, dict[str, float]]
) -> tuple[tuple[str, ...], tuple[str, ...], Interests]:
    """The types, topics and interests of a `catalogue`, with those that are `given` in place of its own."""
    if not given and catalogue.interests is not None:
        return catalogue.type_ids, catalogue.topic_ids, catalogue.interests
    topic_ids = dict.fromkeys([*catalogue.topic_ids, *(topic for row in given.values() for topic in row)])
    columns = {topic: column for column, topic in enumerate(topic_ids)}
    rows = {kind: row for row, kind in enumerate(dict.fromkeys([*catalogue.type_ids, *given]))}
    stated = make_interests(
        (len(given), len(columns)),
        [index for index, row in enumerate(given.values()) for _ in row],
        [columns[topic] for row in given.values() for topic in row],
        [value for row in given.values() for value in row.values()],
    )
    layers = [(stated, np.array([rows[kind] for kind in given], np.int64), np.arange(len(columns)))]
    if catalogue.interests is not None:
        known_types, known_topics = catalogue.interests.shape
        layers.insert(0, (catalogue.interests, np.arange(known_types), np.arange(known_topics)))
    return tuple(rows), tuple(columns), overlay((len(rows), len(columns)), layers)
