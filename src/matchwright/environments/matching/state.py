"""What compiled code reads of matching: the episodes as a `Stream`, and a `State` for each one under way.

A policy may read all of a state but `busy`, which knows when jobs will end. Saved episodes hold the fields of
these records by name, so a field must keep its name.
"""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, callable_in_kernels, expanded, inlined, plain_array
from matchwright.data.arrays import EARLIEST, LATEST, NONE, Episodes, offsets
from matchwright.data.interests import listed
from matchwright.data.wall_clock import clocks_of
from matchwright.problems import VARIANTS, Problem, Trait, returns

# Adwords with whole bids has no scoring of its own: it is matching whose uses are bids.
PLAIN, FREE_DISPOSAL, PART_PAY, COVERAGE, POOLED = range(5)
_add_job = callable_in_kernels(returns.add_job)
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
    must_accept: bool
    max_overtime: float  # seconds, or inf
    has_contracts: bool  # bundles or minimums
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
    edge_choice: np.ndarray
    option_rows: np.ndarray  # [M] with bundles: on an option's first row, how many it has; 0 on the others
    value: np.ndarray
    use: np.ndarray
    minimum: np.ndarray
    penalty: np.ndarray
    clocks: np.ndarray  # [E] CLOCK
    time: np.ndarray
    shifts: np.ndarray  # [R, 2 + 2K] start and end, and then those of each break
    carried: np.ndarray
    duration: np.ndarray
    actual_duration: np.ndarray  # no policy may read it


def make_stream(episodes: Episodes, problem: Problem) -> Stream:
    """Pack `episodes` that have passed `problem.check` for the kernels."""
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
        must_accept=problem.must_accept,
        max_overtime=np.inf if problem.max_overtime is None else float(problem.max_overtime),
        has_contracts=problem.has_contracts,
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
        edge_choice=plain_array(episodes.edge_choice, np.int32),
        option_rows=plain_array(_option_rows(episodes) if problem.has(Trait.BUNDLES) else None, np.int32),
        value=plain_array(episodes.value, np.float64),
        use=plain_array(episodes.use, np.float64),
        minimum=plain_array(episodes.minimum if problem.has(Trait.MINIMUMS) else None, np.float64),
        penalty=plain_array(episodes.penalty, np.float64),
        clocks=clocks_of(episodes),
        time=plain_array(episodes.time, np.int64),
        shifts=plain_array(_shifts(episodes) if problem.has(Trait.SHIFTS) else None, np.int64, 2),
        carried=plain_array(episodes.carried if problem.has(Trait.DURATIONS) else None, np.float64, 3),
        duration=plain_array(episodes.duration, np.float64),
        actual_duration=plain_array(actual_duration, np.float64),
    )


def _option_rows(episodes: Episodes) -> np.ndarray:
    rows, starts = np.zeros(len(episodes.value), np.int32), episodes.option_start()
    rows[starts[:-1]] = np.diff(starts)
    return rows


def _shifts(episodes: Episodes) -> np.ndarray:
    shifts = np.empty((len(episodes.capacity), 2), np.int64)
    shifts[:, 0] = EARLIEST if episodes.shift_start is None else episodes.shift_start
    shifts[:, 1] = LATEST if episodes.shift_end is None else episodes.shift_end
    return shifts if episodes.breaks is None else np.hstack((shifts, *episodes.breaks.transpose(1, 0, 2)))


RESOURCE = np.dtype(
    [
        ("group", "i8"),  # the position of its group's first resource, or NONE
        ("kept_count", "i8"),  # free disposal: the values that it holds
        ("priced_at", "i8"),  # the policy's: the step of `price`
        ("busy_count", "i8"),  # returns: its jobs under way
        ("capacity", "f8"),
        ("left", "f8"),
        ("left_error", "f8"),  # what rounding took from `left`
        ("group_best", "f8"),  # pooled: on a group's first resource
        ("kept_average", "f8"),  # free disposal: the exponential average of its values
        ("price", "f8"),  # the policy's
        # Its edges so far. An edge's *worth* is what it would earn in a fresh episode.
        ("seen", "f8"),
        ("worth_sum", "f8"),
        ("worth_squares", "f8"),
        ("worth_max", "f8"),
        ("use_sum", "f8"),
        ("claim_sum", "f8"),  # of one over the number of each arrival's edges
        *((name, "f8") for variant in VARIANTS for name in variant.state),
    ],
    align=True,
)
"""One resource in one episode."""

_BLANK_RESOURCE = np.zeros(1, RESOURCE)

TOTALS = np.dtype(
    [
        ("episode", "i8"),
        ("first_row", "i8"),  # of its roster
        ("size", "i8"),  # of its roster
        ("seed", "i8"),
        ("step", "i8"),  # arrivals decided
        ("matches", "i8"),
        ("now", "i8"),  # the time of the latest arrival
        ("busy_count", "i8"),  # returns: jobs under way
        ("value", "f8"),
        ("capacity", "f8"),
        ("used", "f8"),
        # The history, which counts a worth or a gain only up to `worth_ceiling`
        ("seen", "f8"),
        ("worth_sum", "f8"),
        ("use_sum", "f8"),
        ("gain_squares", "f8"),
        ("gain_min", "f8"),
        ("gain_max", "f8"),
        ("gain_excess", "f8"),  # the gain that it left out
        ("reserve", "f8"),  # the guard's
        # The policy's forecast (policies/matching/forecast_state.py)
        ("forecast", "i8"),  # arrivals in the whole episode
        ("usual", "i8"),  # arrivals in an ordinary episode
        ("volume", "f8"),  # like `forecast`, but quick to believe in a quiet day
        ("to_come", "f8"),  # this arrival and those after it
        ("share_to_come", "f8"),  # `to_come` over `usual`
        ("progress", "f8"),  # from 0 to 1
        ("recent_seen", "f8"),  # a fading count of arrivals
        ("recent_expected", "f8"),  # what that count usually is
        ("recent_at", "f8"),  # the usual count at the latest arrival
        # The policy's level of values (policies/matching/chooser.py)
        ("worth_ceiling", "f8"),
        ("level", "f8"),  # 1 is as in training
        ("level_count", "f8"),  # arrivals that gave evidence
        ("level_sum", "f8"),
        ("level_least", "f8"),
        ("level_most", "f8"),
        # How the latest jobs compare with the usual one (policies/matching/features.py)
        ("recent_length", "f8"),
        ("recent_gain_rate", "f8"),
    ],
    align=True,
)
"""One episode."""

BUSY = np.dtype(
    [
        ("until", "i8"),  # when its use comes back
        ("step", "i8"),  # of its arrival
        ("resource", "i8"),
        ("use", "f8"),
        ("due", "f8"),  # its end by the estimate that a policy may see, in seconds after the episode's start
    ],
    align=True,
)
"""A job under way."""


class States(NamedTuple):
    """Room for L episodes side by side, one at each environment index."""

    totals: np.ndarray  # [L] TOTALS
    resources: np.ndarray  # [L, resources] RESOURCE
    covered: np.ndarray  # [L, interests] in coverage: whether each has been earned
    kept: np.ndarray  # [L, resources, room] best first, under free disposal
    busy: np.ndarray  # [L, room] BUSY, with returns


class State(NamedTuple):
    """One row of `States`."""

    totals: Record
    resources: np.ndarray
    covered: np.ndarray
    kept: np.ndarray
    busy: np.ndarray


def make_states(stream: Stream, env_count: int, most_arrivals: int) -> States:
    """Room for `env_count` episodes of up to `most_arrivals`, which `reset` then starts."""
    resources = int(np.diff(stream.resource_start).max(initial=0))
    covered = len(stream.interest) if stream.variant == COVERAGE else 0
    room = int(min(stream.capacity.max(initial=0), most_arrivals)) if stream.variant == FREE_DISPOSAL else 0
    return States(
        totals=np.zeros(env_count, TOTALS),
        resources=np.zeros((env_count, resources), RESOURCE),
        covered=np.zeros((env_count, covered), np.bool_),
        kept=np.zeros((env_count, resources, room)),
        busy=np.zeros(
            (env_count, most_arrivals + resources * stream.carried.shape[1] if stream.returning else 0), BUSY
        ),
    )


@expanded
def state_at(states: States, env_index: int) -> State:
    return State(
        states.totals[env_index],
        states.resources[env_index],
        states.covered[env_index],
        states.kept[env_index],
        states.busy[env_index],
    )


@inlined
def reset(state: State, stream: Stream, episode: int, seed: int) -> None:
    """Start an episode with full capacities."""
    totals = state.totals
    totals.episode, totals.seed = episode, seed
    totals.first_row = stream.resource_start[episode]
    totals.size = stream.resource_start[episode + 1] - totals.first_row
    totals.now = stream.clocks[episode].start if len(stream.clocks) else 0
    totals.step = totals.matches = totals.busy_count = 0
    totals.value = totals.capacity = totals.used = totals.reserve = 0.0
    totals.seen = totals.worth_sum = totals.use_sum = 0.0
    totals.gain_squares = totals.gain_min = totals.gain_max = totals.gain_excess = 0.0
    totals.worth_ceiling = np.inf
    for position in range(totals.size):
        state.resources[position] = _BLANK_RESOURCE[0]
        resource = state.resources[position]
        row = totals.first_row + position
        resource.capacity = resource.left = stream.capacity[row]
        resource.group = stream.group[row] if stream.variant == POOLED else NONE
        totals.capacity += resource.capacity
        for job in range(stream.carried.shape[1]):
            seconds, due, use = (
                stream.carried[row, job, 0],
                stream.carried[row, job, 1],
                stream.carried[row, job, 2],
            )
            if seconds > 0.0:
                resource.left -= use
                totals.used += use
                totals.step = NONE  # of no arrival here
                _add_job(state, position, use, seconds, due)
                totals.step = 0
    for interest in range(len(state.covered)):
        state.covered[interest] = False


@inlined
def copy_state(states: States, source: int, target: int) -> None:
    states.totals[target] = states.totals[source]
    for position in range(states.totals[source].size):
        states.resources[target, position] = states.resources[source, position]
        for rank in range(states.kept.shape[2]):
            states.kept[target, position, rank] = states.kept[source, position, rank]
    for interest in range(states.covered.shape[1]):
        states.covered[target, interest] = states.covered[source, interest]
    for job in range(states.totals[source].busy_count):
        states.busy[target, job] = states.busy[source, job]
