"""When each resource takes matches."""

from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, Offsets
from matchwright.errors import InputError
from matchwright.readers.notes import Notes
from matchwright.readers.periods import last_showing, next_showing
from matchwright.readers.rosters import Rosters
from matchwright.readers.settings import Source
from matchwright.readers.times import NO_TIME, Moments, times_beside

_COLUMNS = ("shift_start", "shift_end")


def shift_fields(
    rosters: Rosters, like: Moments, clock: dict[str, Any], source: Source, notes: Notes
) -> dict[str, Any]:
    """The fields of `Episodes` for shifts. `like` are the arrivals' times. An empty cell sets no limit."""
    given = {name: times for name in _COLUMNS if (times := _read(rosters, name, like, source)) is not None}
    if not given:
        return {}
    kinds = {times.kind for times in given.values()}
    if "time of day" in kinds and len(kinds) > 1:
        raise InputError(
            f"{rosters.sources[0][0].path}: one of shift_start and shift_end has dates, and the other has "
            "none. Write both alike."
        )
    start, end = (
        given[name].values if name in given else np.full(len(rosters.resource), NO_TIME) for name in _COLUMNS
    )
    has_start, has_end = start != NO_TIME, end != NO_TIME
    if "time of day" in kinds:
        start, end = _daily(rosters, np.where(has_start, start, 0), np.where(has_end, end, 0), clock)
        notes.say("Shifts are times of day, and hold on every day.")
    fields = {
        "shift_start": np.where(has_start, start, EARLIEST),
        "shift_end": np.where(has_end, end, LATEST),
    }
    is_backwards = fields["shift_end"] < fields["shift_start"]
    if is_backwards.any():
        cell = _cell(rosters, "shift_end", is_backwards)
        rosters.refuse(
            is_backwards, "shift_end", f"ends its shift at {cell}, before it starts. Mend one end."
        )
    return {name: fields[name] for name in given}


def _read(rosters: Rosters, column: str, like: Moments, source: Source) -> Moments | None:
    """[R] times, or NO_TIME."""
    holder, codes = rosters.holder(column), rosters.attribute(column, carries=False)
    if holder is None or codes is None or np.all(codes == NONE):
        return None
    table = holder[0]
    times = times_beside(like, table, column, source)
    of_code = np.full(len(table.ids[column].names) + 1, NO_TIME)
    of_code[table.ids[column].codes] = times.values
    return Moments(of_code[codes], times.kind)


def _daily(rosters: Rosters, start: Offsets, end: Offsets, clock: dict[str, Any]) -> tuple[Offsets, Offsets]:
    """Of a shift that recurs each day, the one turn that meets each episode."""
    zone, opens, closes = clock["time_zone"], clock["start"][rosters.episode], clock["end"][rosters.episode]
    earlier = last_showing(start, opens, zone)
    is_running = next_showing(end, earlier + 1, zone) > opens
    first = np.where(is_running, earlier, next_showing(start, opens, zone))
    last = next_showing(end, first + 1, zone)
    again = next_showing(start, last, zone) < closes
    if again.any():
        rosters.refuse(
            again,
            "shift_start" if rosters.holder("shift_start") else "shift_end",
            "has a daily shift that comes twice in one episode, as a night shift does in a calendar day. "
            "List each turn as a resource of its own, or give episodes that hold one turn each.",
        )
    return first, last


def _cell(rosters: Rosters, column: str, flags: np.ndarray) -> str:
    holder, codes = rosters.holder(column), rosters.attribute(column, carries=False)
    assert holder is not None and codes is not None
    return repr(holder[0].ids[column].names[int(codes[flags.argmax()])])
