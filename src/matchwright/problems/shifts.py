"""Shifts: a resource takes matches from its shift's start up to, but not at, its end."""

from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.traits import Trait, Variant

if TYPE_CHECKING:
    from matchwright.episodes.arrays import Episodes


def _check(episodes: "Episodes") -> None:
    if episodes.time is None or not episodes.has_clock:
        raise InputError(
            "problem: it needs a time for each arrival. Name that column with --column time=YOURS."
        )


VARIANT = Variant(adds=(Trait.SHIFTS, Trait.NEEDS_CLOCK), removes=(Trait.REORDERABLE,), check=_check)


def is_on_shift(stream: Any, row: int, now: int) -> bool:
    return stream.shifts[row, 0] <= now < stream.shifts[row, 1]
