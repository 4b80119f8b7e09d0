"""Episodes and their problem in the form that compiled code reads."""

from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes, offsets
from matchwright.data.interests import listed
from matchwright.data.wall_clock import clocks_of
from matchwright.problems import VARIANTS, Problem, Trait

# Adwords with whole bids has no scoring of its own: it is matching whose uses are bids.
PLAIN, FREE_DISPOSAL, PART_PAY, COVERAGE, POOLED = range(5)
_SCORINGS = {
    Trait.KEEPS_BEST: FREE_DISPOSAL,
    Trait.PARTIAL_USE: PART_PAY,
    Trait.TOPICS: COVERAGE,
    Trait.GROUPS: POOLED,
}


class Stream(NamedTuple):
    """The fields are those of Episodes, with empty arrays for what the problem does not use."""

    variant: int  # the scoring
    variants: int  # a bit for each of VARIANTS that is on
    returning: bool
    resource_start: np.ndarray
    capacity: np.ndarray
    group: np.ndarray
    topic_start: np.ndarray  # [R + 1] into `topic`, which lists each roster row's topics
    topic: np.ndarray
    interest_start: np.ndarray  # [T + 1] into the next two, which list each type's interests by topic
    interest_topic: np.ndarray
    interest: np.ndarray
    arrival_type: np.ndarray
    edge_start: np.ndarray
    edge_resource: np.ndarray
    value: np.ndarray
    use: np.ndarray
    clocks: np.ndarray  # [E] CLOCK
    time: np.ndarray
    shifts: np.ndarray  # [R, 2] start and end
    duration: np.ndarray
    actual_duration: np.ndarray  # no policy may read it


def plain_array(values: object, dtype: type, dimensions: int = 1) -> np.ndarray:
    """Numba compiles afresh for each layout and for read-only arrays, so hand it one kind only."""
    if values is None:
        return np.zeros((0,) * dimensions, dtype)
    return np.require(np.asarray(values), dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])


def make_stream(episodes: Episodes, problem: Problem) -> Stream:
    problem.check(episodes)
    group = episodes.group
    if problem.has(Trait.GROUPS) and group is None:
        group = np.full(len(episodes.capacity), NONE)
    topics = plain_array(episodes.topics if problem.has(Trait.TOPICS) else None, np.bool_, 2)
    interests = np.zeros((0, 0)) if episodes.interests is None else episodes.interests
    interest_type, interest_topic, interest = listed(interests)
    actual_duration = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    return Stream(
        variant=next((code for trait, code in _SCORINGS.items() if problem.has(trait)), PLAIN),
        variants=sum(1 << VARIANTS.index(variant) for variant in problem.variants),
        returning=problem.has(Trait.DURATIONS),
        resource_start=plain_array(episodes.resource_start, np.int64),
        capacity=plain_array(episodes.capacity, np.float64),
        group=plain_array(group, np.int32),
        topic_start=offsets(topics.sum(axis=1)),
        topic=np.flatnonzero(topics) % max(topics.shape[1], 1),
        interest_start=np.searchsorted(interest_type, np.arange(len(interests) + 1)),
        interest_topic=interest_topic,
        interest=plain_array(interest, np.float64),
        arrival_type=plain_array(episodes.arrival_type, np.int32),
        edge_start=plain_array(episodes.edge_start, np.int64),
        edge_resource=plain_array(episodes.edge_resource, np.int32),
        value=plain_array(episodes.value, np.float64),
        use=plain_array(episodes.use, np.float64),
        clocks=clocks_of(episodes),
        time=plain_array(episodes.time, np.int64),
        shifts=plain_array(_shifts(episodes) if problem.has(Trait.SHIFTS) else None, np.int64, 2),
        duration=plain_array(episodes.duration, np.float64),
        actual_duration=plain_array(actual_duration, np.float64),
    )


def _shifts(episodes: Episodes) -> np.ndarray:
    shifts = np.empty((len(episodes.capacity), 2), np.int64)
    shifts[:, 0] = EARLIEST if episodes.shift_start is None else episodes.shift_start
    shifts[:, 1] = LATEST if episodes.shift_end is None else episodes.shift_end
    return shifts
