"""Returns: a match's use comes back when its job ends, in time for an arrival at that very moment.

A state's jobs under way are a binary heap, with the first to end at the top.
"""

from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.variant import RETURNING, Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes

_SECOND = 1_000_000
_LONGEST_JOB = 1e12  # seconds; a later end would overflow


def _check(episodes: "Episodes") -> None:
    if episodes.duration is None:
        raise InputError(
            "problem: returning resources need a duration or an end time for each match. "
            "Add that column, or turn returning off."
        )


def _begin_job(stream: Any, state: Any, offer: Any) -> None:
    since_start = (state.totals.now - stream.clocks[state.totals.episode].start) / _SECOND
    due = since_start + stream.duration[offer.edge]
    add_job(state, offer.resource, offer.use, stream.actual_duration[offer.edge], due)


def add_job(state: Any, position: int, use: float, seconds: float, due: float) -> None:
    """Put a job on the heap. It lasts these `seconds` from now, and the other arguments are as in BUSY."""
    until = state.totals.now + round(min(seconds, _LONGEST_JOB) * _SECOND)
    resource = state.resources[position]
    resource.busy_count += 1
    resource.due_sum += due
    busy, place = state.busy, state.totals.busy_count
    state.totals.busy_count += 1
    while place > 0 and busy[(place - 1) // 2].until > until:
        busy[place] = busy[(place - 1) // 2]
        place = (place - 1) // 2
    job = busy[place]
    job.until, job.due, job.step = until, due, state.totals.step
    job.resource, job.use = position, use


def drop_first_job(state: Any) -> None:
    """Take the job that ends first off the heap."""
    resource = state.resources[state.busy[0].resource]
    resource.busy_count -= 1
    resource.due_sum -= state.busy[0].due
    state.totals.busy_count -= 1
    busy, last, place = state.busy, state.totals.busy_count, 0
    while 2 * place + 1 < last:
        child = 2 * place + 1
        if child + 1 < last and busy[child + 1].until < busy[child].until:
            child += 1
        if busy[last].until <= busy[child].until:
            break
        busy[place] = busy[child]
        place = child
    busy[place] = busy[last]


VARIANT = Variant(
    is_on=lambda problem: problem.returning,
    adds=(Trait.DURATIONS, Trait.NEEDS_CLOCK),
    removes=(Trait.CAPACITY_ONLY_FALLS, Trait.REORDERABLE, Trait.HAS_RESERVE),
    environment=RETURNING,
    check=_check,
    state=("due_sum",),  # of the resource's jobs under way
    on_match=_begin_job,
)
