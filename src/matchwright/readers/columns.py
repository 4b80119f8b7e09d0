"""The tables of a log and their columns, and how the names in a file's header are matched with them."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Literal, NamedTuple

from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

if TYPE_CHECKING:
    from matchwright.readers.notes import Notes
    from matchwright.readers.settings import Source

UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
"""The seconds in each unit of a duration."""


class Spec(NamedTuple):
    """What a column is, in whichever table.

    Attributes:
        kind: How its cells are read. An amount is a number of at least 0.
        needs: Edges, resources and arrivals have it only in a problem with one of these traits.
        spelled: A pattern for its other headers, besides those that `candidates` gives its kind.
        resembles: Headers that may mean it. They are not read, but doubted.
    """

    kind: Literal["id", "text", "time", "number", "amount", "duration"]
    needs: tuple[Trait, ...] = ()
    spelled: str = ""
    resembles: str = ""

    @property
    def is_number(self) -> bool:
        return self.kind in ("number", "amount", "duration")


_EDGES, _PLACES, _JOBS = (Trait.LISTED_EDGES,), (Trait.PLACES,), (Trait.DURATIONS, Trait.PLACES)
_FROM, _TO = "(origin|o|pick ?up|start|from) ?", "(destination|dest|d|drop ?off|end|to) ?"
_LAT, _LON = "lat(itude)?", "(lon|lng|long|longitude)"
_IN_UNITS = f" ?(in )?({'|'.join(UNITS)})"

COLUMNS = {
    "episode": Spec("id", resembles="day|date|week|run"),
    "arrival": Spec("id"),
    "type": Spec("id"),
    "resource": Spec("id"),
    "chosen": Spec("text"),
    "value": Spec("number"),
    "use": Spec("number", resembles="cost|size|demand|consumption|usage"),
    "capacity": Spec("amount", _EDGES, resembles="budget|slots|quota|cap"),
    "group": Spec("id", _EDGES),
    "topics": Spec("text", _EDGES),
    "topic": Spec("id"),
    "option": Spec("id", (Trait.BUNDLES,)),
    "minimum": Spec("amount", (Trait.MINIMUMS,)),
    "penalty": Spec("amount", (Trait.MINIMUMS,)),
    "time": Spec("time", resembles="time ?stamp|date ?time|ts|created at"),
    "start": Spec("time", spelled="start ?time"),
    "end": Spec("time", _JOBS, "end ?time"),
    "time_zone": Spec("text"),
    "forecast": Spec("amount", resembles="expected|(expected )?arrivals"),
    "cancelled_at": Spec("time", resembles="(is )?cancell?ed|cancel(lation|led)? time"),
    "cancelled_after": Spec("number"),
    "duration": Spec("duration", _JOBS, f"duration{_IN_UNITS}"),
    "actual_duration": Spec("duration", (Trait.DURATIONS,), f"actual duration{_IN_UNITS}"),
    "shift_start": Spec("time", (Trait.SHIFTS,), resembles="start( time)?|(available )?from"),
    "shift_end": Spec("time", (Trait.SHIFTS,), resembles="end( time)?|(available )?until"),
    "origin": Spec("id", _PLACES),
    "destination": Spec("id", _PLACES),
    "place": Spec("id", _PLACES, resembles="zone|location|start|depot|home"),
    "cost": Spec("amount"),
    "origin_lat": Spec("number", _PLACES, _FROM + _LAT),
    "origin_lon": Spec("number", _PLACES, _FROM + _LON),
    "destination_lat": Spec("number", _PLACES, _TO + _LAT),
    "destination_lon": Spec("number", _PLACES, _TO + _LON),
    "lat": Spec("number", _PLACES, _LAT),
    "lon": Spec("number", _PLACES, _LON),
    "cell": Spec("id"),
    "speed": Spec("amount"),
    "hour": Spec("amount"),
    "slowness": Spec("amount"),
}
FEATURE = Spec("number")
"""Of a user's extra column, which is known as TABLE.COLUMN."""

JOB = ("duration", "end", "actual_duration")
SHIFT = ("shift_start", "shift_end")
MINIMUM = ("minimum", "penalty")
CANCELLED = ("cancelled_at", "cancelled_after")
ENDS = ("origin", "destination")
TRIP_POINTS = ("origin_lat", "origin_lon", "destination_lat", "destination_lon")
POINT = ("lat", "lon")

TABLES: dict[str, tuple[str, ...]] = {
    # An edges table can stand alone, so it may also describe its arrivals and resources.
    "edges": (
        "episode", "arrival", "type", "resource", "value", "use", "time",
        "chosen", "capacity", "group", "topics", "option", *MINIMUM, *JOB, *SHIFT, *CANCELLED,
    ),
    "resources": ("episode", "resource", "capacity", *MINIMUM, "group", "topics", "place", *POINT, *SHIFT),
    "arrivals": (
        "episode", "arrival", "type", "time", "chosen", *ENDS, *TRIP_POINTS, "value", *JOB, *CANCELLED,
    ),
    "interests": ("type", "topic", "value"),
    "episodes": ("episode", "start", "end", "forecast", "time_zone"),
    "travel": (*ENDS, "duration", "cost"),
    "chosen_moves": ("episode", "time", "resource", *ENDS),
    "map_cells": ("cell", "speed"),
    "map_hours": ("hour", "slowness", "time_zone"),
}  # fmt: skip
REQUIRED = {
    "edges": ("resource",),
    "resources": ("resource",),
    "interests": TABLES["interests"],
    "travel": (*ENDS, "duration"),
    "chosen_moves": TABLES["chosen_moves"],
    "map_cells": ("cell",),
    "map_hours": TABLES["map_hours"],
}
_TABLE_NEEDS = {
    "edges": Trait.LISTED_EDGES,
    "interests": Trait.TOPICS,
    "travel": Trait.PLACES,
    "chosen_moves": Trait.MOVES,
    "map_cells": Trait.PLACES,
    "map_hours": Trait.PLACES,
}
_BESIDE_A_MATRIX = ("episode", "arrival", "type", "time", "chosen", *CANCELLED, *JOB)

END_HEADER = re.compile(
    r"(.* )?(end|ends|ended|free|finish|finished|done|completed|returned|drop ?off)( ?(at|time|datetime))?"
    r"|busy until"
)
JOB_HEADER = re.compile(
    r".*duration.*|(.* )?(minutes|mins|seconds|secs|hours)|(service|job|trip|busy|handling) time"
    rf"|{END_HEADER.pattern}"
)
"""A plain header that says when jobs end."""


def plain(name: str) -> str:
    """A header without its case, padding and word separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", folded).strip(" #:*")


def unit_in(header: str) -> str | None:
    """The unit of time that a header such as "Ride (min)" ends in."""
    last_word = re.findall(r"[a-z]+", plain(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header)))[-1:]
    return next((word for word in last_word if word in UNITS), None)


@dataclass(frozen=True)
class Wanted:
    """The columns that one table may have, under the user's names.

    Attributes:
        table: Our name for the table.
        own: The columns that the problem reads. Any other is the user's, whatever its name.
        is_main: Whether this is the table that a log's path names, and whose sheet --sheet does.
    """

    table: str
    own: tuple[str, ...]
    is_main: bool
    source: Source
    notes: Notes

    @property
    def is_wide(self) -> bool:
        return self.source.wide and self.table == "edges"

    @property
    def has_header(self) -> bool:
        return self.table not in self.source.no_header

    @cached_property
    def mapped(self) -> dict[str, str]:
        """The user's name for each column and feature that the options name."""
        given = self.source.columns
        names = {name: given.get(f"{self.table}.{name}", given.get(name)) for name in self.own}
        for feature in self.source.features:
            owner, _, column = feature.partition(".")
            if owner == self.table or (self.table == "edges" and (owner == "arrivals" or not self.is_wide)):
                names[feature] = column
        return {name: theirs for name, theirs in names.items() if theirs is not None}

    def candidates(self, header: Sequence[str]) -> dict[str, list[int]]:
        """For each column of ours that the header has, the places that it could be in."""
        keys = {index: plain(name) for index, name in enumerate(header) if not self.source.ignores(name)}
        found = {}
        for name, theirs in self.mapped.items():
            exact = [index for index in keys if header[index].strip() == theirs]
            found[name] = exact or [index for index, key in keys.items() if key == plain(theirs)]
        found = {name: places for name, places in found.items() if places}
        claimed = {index for name, places in found.items() if name in COLUMNS for index in places}
        free = {index: key for index, key in keys.items() if index not in claimed}
        for name in self.own:
            if name in found or f"{self.table}.{name}" in self.source.columns:
                continue
            spec, word = COLUMNS[name], plain(name)
            # As in arrival_id and "Value (EUR)".
            loosely = f"{word} ?id" if spec.kind == "id" else rf"{word} ?[(\[].*[)\]]"
            pattern = re.compile(f"{spec.spelled or loosely}|{loosely}")
            exact = [index for index, key in free.items() if key == word]
            if places := exact or [index for index, key in free.items() if pattern.fullmatch(key)]:
                found[name] = places
        # Where trips have both zones and points, the zones count unless the user names the points.
        names_points = self.mapped.keys() & TRIP_POINTS and not self.mapped.keys() & ENDS
        if names_points and found.keys() >= {*TRIP_POINTS}:
            return {name: places for name, places in found.items() if name not in ENDS}
        if found.keys() >= {*ENDS}:
            return {name: places for name, places in found.items() if name not in TRIP_POINTS}
        return found


def wanted_tables(problem: Problem, source: Source, notes: Notes) -> dict[str, Wanted]:
    """The tables that a problem reads."""

    def is_read(table: str, name: str) -> bool:
        if (table, name) == ("arrivals", "value"):
            return not problem.has(Trait.LISTED_EDGES)
        if table == "edges" and source.wide and name not in _BESIDE_A_MATRIX:
            return False
        return table == "episodes" or not COLUMNS[name].needs or any(map(problem.has, COLUMNS[name].needs))

    wanted = {}
    for table, names in TABLES.items():
        if table not in _TABLE_NEEDS or problem.has(_TABLE_NEEDS[table]):
            own = tuple(name for name in names if is_read(table, name))
            wanted[table] = Wanted(table, own, table == problem.environment.main_table, source, notes)
    return wanted


def missing_column(path: str, table: str, column: str, have: list[str], otherwise: str = "") -> InputError:
    shown = ", ".join(repr(name[:40]) for name in have[:12]) + (", ..." if len(have) > 12 else "")
    return InputError(
        f"{path}: the {table} table has no column {column!r}; it has {shown or 'none'}. "
        f"Name yours with --column {column}=NAME{otherwise}."
    )
