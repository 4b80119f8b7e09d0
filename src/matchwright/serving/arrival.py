"""One live arrival, checked and put in the order of the roster."""

from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from matchwright.data.limits import LARGEST_NUMBER
from matchwright.errors import InputError, suggest
from matchwright.policies.policy import Policy
from matchwright.problems import Trait
from matchwright.serving.checks import (
    Features,
    as_features,
    as_mapping,
    as_names,
    as_number,
    as_text,
    check_trait,
    is_series,
    shown,
)
from matchwright.serving.clock import as_seconds
from matchwright.serving.spec import EpisodeSpec
from matchwright.serving.spec_reader import feature_names


class Arrival(NamedTuple):
    positions: list[int]  # strictly ascending, without paused resources
    values: list[float]
    uses: list[float]
    type: str | None
    features: Features | None
    edge_features: list[Features] | None
    time: int | None = None
    durations: list[float] | None = None


class Trip(NamedTuple):
    """An arrival in dispatch."""

    origin: int  # into the policy's places
    destination: int
    value: float
    duration: float
    time: int


class ArrivalReader:
    def __init__(self, policy: Policy, spec: EpisodeSpec, types: Collection[str]) -> None:
        self._problem, self._spec, self._types = policy.problem, spec, types
        self._has_topics = policy.problem.has(Trait.TOPICS)
        self._has_durations = policy.problem.has(Trait.DURATIONS)
        self._keeps_best = policy.problem.has(Trait.KEEPS_BEST)
        self._use_is_value = policy.problem.has(Trait.USE_IS_VALUE)
        self._paused = {position for position, entry in enumerate(spec.resources) if entry.paused}
        self._needed = feature_names(policy, "arrival")
        self._needed_of_edges = feature_names(policy, "edge")

    def read(
        self,
        time: int | None,
        edges: Any = None,
        uses: Any = None,
        type: object = None,
        features: object = None,
        edge_features: object = None,
        duration: object = None,
        origin: object = None,
        destination: object = None,
        value: object = None,
    ) -> Arrival:
        if origin is not None or destination is not None or value is not None:
            check_trait(self._problem, Trait.PLACES, "origin, destination and value")
        if duration is not None:
            check_trait(self._problem, Trait.DURATIONS, "duration")
        by_position = self._edges(edges)
        positions = sorted(by_position.keys() - self._paused if self._paused else by_position)
        values = [by_position[position] for position in positions]
        own = (
            as_features(features, "features", self._needed) if features is not None or self._needed else None
        )
        of_edges = None
        if edge_features is not None or self._needed_of_edges:
            of_edges = self._edge_features(edge_features, positions)
        durations = self._durations(duration, positions) if self._has_durations else None
        return Arrival(
            positions,
            values,
            self._uses(uses, positions, values),
            self._type(type),
            own,
            of_edges,
            time,
            durations,
        )

    def _edges(self, edges: Any) -> dict[int, float]:
        is_coverage = self._has_topics
        if type(edges) is dict and not is_coverage:
            # Nearly every arrival is plain, and then costs a few microseconds.
            known = self._spec.positions
            plain = {
                known[name]: value
                for name, value in edges.items()
                if type(value) is float
                and -LARGEST_NUMBER <= value <= LARGEST_NUMBER
                and type(name) is str
                and name in known
            }
            if len(plain) == len(edges):
                return plain
        if is_coverage and not isinstance(edges, Mapping):
            # A Series of floats holds values by resource. Any other lists the resources.
            has_values = is_series(edges) and edges.dtype.kind == "f"
            edges = edges if has_values else dict.fromkeys(as_names(edges, "edges"), 0.0)
        if edges is None:
            raise InputError("edges: it is missing. For an arrival without edges, give {}.")
        found = {}
        for name, value in as_mapping(edges, "edges", "{'ann': 0.7, 'bo': 0.4}").items():
            position = self._spec.position(name, "edges")
            if position in found:
                raise InputError(f"edges: {shown(name)} is there twice, in two spellings. Give it once.")
            if value is not None:
                number = as_number(value, f"edges[{name!r}]")
                found[position] = 0.0 if is_coverage else number
        return found

    def _uses(self, uses: Any, positions: list[int], values: list[float]) -> list[float]:
        if self._use_is_value:
            amounts = [value if value > 0.0 else 0.0 for value in values]
        else:
            amounts = [1.0] * len(values)
        if uses is None:
            return amounts
        if isinstance(uses, Mapping) or is_series(uses):
            given = {}
            for name, use in as_mapping(uses, "uses", "").items():
                position = self._spec.position(name, "uses")
                if use is not None:
                    given[position] = as_number(use, f"uses[{name!r}]", 0)
            amounts = [given.get(position, usual) for position, usual in zip(positions, amounts, strict=True)]
        else:
            amounts = [as_number(uses, "uses", 0)] * len(values)
        if self._keeps_best and (others := [use for use in amounts if use != 1]):
            raise InputError(f"uses: {others[0]!r} is not 1, as free disposal needs. Leave the uses out.")
        return amounts

    def _durations(self, duration: object, positions: list[int]) -> list[float]:
        if duration is not None and not isinstance(duration, Mapping) and not is_series(duration):
            return [as_seconds(duration, "duration")] * len(positions)
        given = {
            self._spec.position(name, "duration"): as_seconds(seconds, f"duration[{name!r}]")
            for name, seconds in as_mapping(duration, "duration", "").items()
            if seconds is not None
        }
        missing = [self._spec.resources[position].id for position in positions if position not in given]
        if missing:
            raise InputError(
                f"duration: the job's for {shown(missing[0])} is missing. Give seconds by resource, or one "
                "number for all."
            )
        return [given[position] for position in positions]

    def _type(self, given: object) -> str | None:
        name = None if given is None else as_text(given, "type")
        if self._has_topics and name not in self._types:
            if name is None:
                raise InputError("type: coverage earns by the arrival's interests. Give its type.")
            raise InputError(
                f"type: the interests of {shown(name)} are unknown. Give them when the episode starts. "
                + (suggest(name, list(self._types)[:1000]) if self._types else "")
            )
        return name

    def _edge_features(self, edge_features: object, positions: list[int]) -> list[Features]:
        by_name = as_mapping(edge_features, "edge_features", "{'ann': {'distance': 2.5}}")
        given = {self._spec.position(name, "edge_features"): row for name, row in by_name.items()}
        resources = self._spec.resources
        return [
            as_features(
                given.get(position), f"edge_features[{resources[position].id!r}]", self._needed_of_edges
            )
            for position in positions
        ]
