"""A live episode in the form that the engine plays: its roster, and room for one arrival."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import EARLIEST, NONE, SECOND, Episodes, Extras
from matchwright.data.interests import Interests, make_interests, overlay
from matchwright.policies.catalogue import Catalogue
from matchwright.problems import Trait
from matchwright.serving.checks import Features
from matchwright.serving.spec import EpisodeSpec, Resource
from matchwright.serving.spec_reader import SpecReader, feature_names

_ANY_LENGTH = 86_400 * SECOND  # of an episode with no end, whose policy reads no clock


def _roster_buffer(reader: SpecReader, spec: EpisodeSpec) -> Episodes:
    """With no arrival."""
    resources, size = spec.resources, len(spec.resources)
    buffer = Episodes(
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
        return buffer
    return replace(
        buffer,
        start=np.array([spec.start], np.int64),
        end=np.array([spec.start + _ANY_LENGTH if spec.end is None else spec.end], np.int64),
        time_zone=reader.zone,
        stated_forecast=np.array([spec.stated_forecast], np.float64),
        shift_start=np.array([resource.shift_start for resource in resources], np.int64),
        shift_end=np.array([EARLIEST if entry.paused else entry.shift_end for entry in resources], np.int64),
    )


def make_fleet_buffer(reader: SpecReader, spec: EpisodeSpec) -> Episodes:
    places = [reader.places.index(resource.place, "place") for resource in spec.resources]
    return replace(
        _roster_buffer(reader, spec), place_ids=reader.places.ids, place=np.array(places, np.int32)
    )


def make_buffer(reader: SpecReader, spec: EpisodeSpec) -> Episodes:
    policy, resources, size = reader.policy, spec.resources, len(spec.resources)
    buffer = replace(
        _roster_buffer(reader, spec),
        arrival_start=np.array([0, 1], np.int64),
        time=None if spec.start is None else np.array([spec.start], np.int64),
        duration=np.zeros(size) if policy.problem.has(Trait.DURATIONS) else None,
        edge_start=np.zeros(2, np.int64),
        edge_resource=np.arange(size, dtype=np.int32),
        value=np.zeros(size),
        use=np.ones(size),
        group=group_leaders(resources),
        resource_extras=as_extras(feature_names(policy, "resource"), [entry.features for entry in resources]),
        arrival_extras=as_extras(feature_names(policy, "arrival"), [{}]),
        edge_extras=as_extras(feature_names(policy, "edge"), [{}] * size),
    )
    if not policy.problem.has(Trait.TOPICS):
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


def as_extras(names: Sequence[str], rows: Sequence[Features]) -> Extras:
    """An unknown value is NaN, which a network reads as the mean of its training data."""
    if not names:
        return Extras()
    values = np.array([[row.get(name) for name in names] for row in rows], np.float32)
    return Extras(tuple(names), values.reshape(len(rows), len(names)))


def group_leaders(resources: Sequence[Resource]) -> np.ndarray:
    first: dict[str, int] = {}
    leaders = [
        NONE if resource.group is None else first.setdefault(resource.group, position)
        for position, resource in enumerate(resources)
    ]
    return np.array(leaders, np.int32)


def topic_flags(resources: Sequence[Resource], topic_ids: Sequence[str]) -> np.ndarray:
    """A topic in which no type has an interest earns nothing, and needs no column."""
    column = {topic: index for index, topic in enumerate(topic_ids)}
    flags = np.zeros((len(resources), len(topic_ids)), np.bool_)
    for position, resource in enumerate(resources):
        flags[position, [column[topic] for topic in resource.topics if topic in column]] = True
    return flags


def interest_table(
    catalogue: Catalogue, given: dict[str, dict[str, float]]
) -> tuple[tuple[str, ...], tuple[str, ...], Interests]:
    """The types, the topics and the interests. A given type replaces the one that the policy remembers."""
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
