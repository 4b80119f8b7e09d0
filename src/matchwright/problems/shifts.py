"""Shifts: a resource takes matches from its shift's start up to, but not at, its end.

One that has several shifts has breaks between them.
"""

from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.variant import Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes


def _check(episodes: "Episodes") -> None:
    if episodes.time is None or not episodes.has_clock:
        raise InputError(
            "problem: it needs a time for each arrival. Name that column with --column time=YOURS."
        )


def _is_on_shift(stream: Any, state: Any, edge: int) -> bool:
    row = state.totals.first_row + stream.edge_resource[edge]
    now, start, end = state.totals.now, stream.shifts[row, 0], stream.shifts[row, 1]
    for column in range(2, stream.shifts.shape[1], 2):
        if now < stream.shifts[row, column]:
            end = min(end, stream.shifts[row, column])
            break
        start = max(start, stream.shifts[row, column + 1])
    return start <= now < end and stream.duration[edge] <= (end - now) / 1e6 + stream.max_overtime


def _audit(episodes: "Episodes", _choices: Any, arrival: int, row: int) -> str | None:
    assert episodes.time is not None
    time, name = episodes.time[arrival], episodes.resource_ids[episodes.resource[row]]
    if episodes.shift_start is not None and time < episodes.shift_start[row]:
        begins = _shown(episodes.shift_start[row])
        return f"it comes at {_shown(time)}, and the shift of {name!r} begins at {begins}."
    if episodes.shift_end is not None and time >= episodes.shift_end[row]:
        ends = _shown(episodes.shift_end[row])
        return f"it comes at {_shown(time)}, and the shift of {name!r} ended at {ends}."
    for start, end in () if episodes.breaks is None else episodes.breaks[row].tolist():
        if start <= time < end:
            return f"it comes at {_shown(time)}, and {name!r} has a break from {_shown(start)}."
    return None


def _shown(time: int) -> str:
    return f"{(datetime(1970, 1, 1) + timedelta(microseconds=int(time))).isoformat()} UTC"


VARIANT = Variant(
    is_on=lambda problem: problem.returning or problem.kind == "dispatch",
    adds=(Trait.SHIFTS, Trait.NEEDS_CLOCK),
    removes=(Trait.REORDERABLE,),
    check=_check,
    allows=_is_on_shift,
    audit=_audit,
    is_in_optimum=True,
)
