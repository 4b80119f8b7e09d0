"""Places: a vehicle ends each job where the job took it, so its offers follow from earlier decisions.

The rules are plain functions of times in microseconds, which the dispatch loop compiles.
"""

from typing import TYPE_CHECKING

from matchwright.errors import InputError
from matchwright.problems.variant import DISPATCH, Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes

_COLUMNS = {
    "time": "a time for each request",
    "start": "episodes with a start and an end",
    "origin": "an origin for each request",
    "destination": "a destination for each request",
    "trip_value": "a value for each request",
    "trip_duration": "a duration for each request",
    "place": "a starting place for each vehicle",
    "travel_duration": "a travel table",
}


def pick_up_time(time: int, free: int, drive: int) -> int:
    """A vehicle sets out when the request comes, or when its last job ends."""
    return max(time, free) + drive


def is_in_time(time: int, pick_up: int, max_wait: int) -> bool:
    """Whether a request would wait no longer than it may."""
    return pick_up - time <= max_wait


def has_room(time: int, earlier_end: int) -> bool:
    """Whether fewer than two jobs are unfinished. `earlier_end` is the end of the last job but one."""
    return earlier_end <= time


def is_on_shift(time: int, shift_start: int, shift_end: int) -> bool:
    """A shift includes its start, and not its end."""
    return shift_start <= time < shift_end


def _check(episodes: "Episodes") -> None:
    for column, description in _COLUMNS.items():
        if getattr(episodes, column) is None:
            raise InputError(
                f"problem: dispatch needs {description}, which these episodes lack. "
                "Read a trip log with --problem dispatch, or choose another problem."
            )


VARIANT = Variant(
    kind="dispatch",
    adds=(Trait.PLACES, Trait.NEEDS_CLOCK),
    removes=(
        Trait.LISTED_EDGES,
        Trait.EDGE_VALUES,
        Trait.CAPACITY_RUNS_OUT,
        Trait.CAPACITY_ONLY_FALLS,
        Trait.REORDERABLE,
        Trait.HAS_RESERVE,
    ),
    environment=DISPATCH,
    check=_check,
)
MOVES = Variant(is_on=lambda problem: problem.moves, adds=(Trait.MOVES,))
