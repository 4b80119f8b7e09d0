"""Episodes and their problem in the form that compiled code reads."""

from typing import NamedTuple

import numpy as np

from matchwright.episodes.arrays import NONE, Episodes, offsets
from matchwright.errors import InputError
from matchwright.problems import Problem

# Adwords with whole bids has no variant of its own: it is matching whose uses are bids.
PLAIN, FREE_DISPOSAL, PART_PAY, COVERAGE, POOLED = range(5)


class Stream(NamedTuple):
    """The fields are those of Episodes, with empty arrays for what the problem does not use."""

    variant: int
    forecast: np.ndarray
    resource_start: np.ndarray
    capacity: np.ndarray
    group: np.ndarray
    topic_start: np.ndarray  # [R + 1] into `topic`, which lists each roster row's topics
    topic: np.ndarray
    interests: np.ndarray
    arrival_type: np.ndarray
    edge_start: np.ndarray
    edge_resource: np.ndarray
    value: np.ndarray
    use: np.ndarray


def variant_of(problem: Problem) -> int:
    if problem.kind == "coverage":
        return COVERAGE
    if problem.free_disposal:
        return FREE_DISPOSAL
    return PART_PAY if problem.part_pay else POOLED if problem.pooled else PLAIN


def plain_array(values: object, dtype: type, dimensions: int = 1) -> np.ndarray:
    """Numba compiles afresh for each layout and for read-only arrays, so hand it one kind only."""
    if values is None:
        return np.zeros((0,) * dimensions, dtype)
    return np.require(np.asarray(values), dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])


def make_stream(episodes: Episodes, problem: Problem) -> Stream:
    """Kernels check no bounds, so this refuses episodes that lack what the problem reads."""
    if problem.kind == "coverage":
        types = episodes.arrival_type
        if episodes.topics is None or episodes.interests is None or types is None or np.any(types == NONE):
            raise InputError(
                "problem: coverage needs topics in the resources table, a type for every arrival and an "
                "interests table. Add them, or choose another problem."
            )
    group = episodes.group
    if problem.pooled and group is None:
        group = np.full(len(episodes.capacity), NONE)
    topics = plain_array(episodes.topics if problem.kind == "coverage" else None, np.bool_, 2)
    return Stream(
        variant=variant_of(problem),
        forecast=plain_array(episodes.forecast, np.int64),
        resource_start=plain_array(episodes.resource_start, np.int64),
        capacity=plain_array(episodes.capacity, np.float64),
        group=plain_array(group, np.int32),
        topic_start=offsets(topics.sum(axis=1)),
        topic=np.flatnonzero(topics) % max(topics.shape[1], 1),
        interests=plain_array(episodes.interests, np.float64, 2),
        arrival_type=plain_array(episodes.arrival_type, np.int32),
        edge_start=plain_array(episodes.edge_start, np.int64),
        edge_resource=plain_array(episodes.edge_resource, np.int32),
        value=plain_array(episodes.value, np.float64),
        use=plain_array(episodes.use, np.float64),
    )
