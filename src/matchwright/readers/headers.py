"""Which of a file's columns are ours, and which row is its header."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.readers.settings import COLUMNS, Source

HEAD_ROWS = 200
"""How far down a header is looked for."""

Row = Sequence[str]

UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
"""The seconds in each unit of a duration."""

DURATIONS = ("duration", "actual_duration")
NUMBERS = ("value", "use", "capacity", "forecast", "cost", *DURATIONS)
"""The columns that hold numbers, as features do. The others are read as text."""

_BESIDE_A_MATRIX = ("episode", "arrival", "type", "time", "chosen", "duration", "end", "actual_duration")
_ID_COLUMNS = ("episode", "arrival", "resource", "type", "group", "topic", "origin", "destination", "place")
_IN_DISPATCH = {
    "arrivals": ("episode", "arrival", "time", "origin", "destination", "value", "duration", "end", "chosen"),
    "resources": ("episode", "resource", "place", "shift_start", "shift_end"),
}
_ONLY_WITH = {
    Trait.DURATIONS: ("duration", "end", "actual_duration"),
    Trait.SHIFTS: ("shift_start", "shift_end"),
    Trait.PLACES: ("origin", "destination", "place"),
}


def plain(name: str) -> str:
    """A header without its case, padding and word separators."""
    folded = unicodedata.normalize("NFKC", name).casefold()
    return re.sub(r"[\s_\-\u200b\ufeff]+", " ", folded).strip(" #:*")


@dataclass(frozen=True)
class Wanted:
    """The columns that one table may have, under the user's names."""

    table: str
    source: Source
    problem: Problem

    @property
    def is_wide(self) -> bool:
        return self.source.wide and self.table == "edges"

    @property
    def is_main(self) -> bool:
        """Whether this is the table that a log's path names, and whose sheet --sheet does."""
        return self.table == ("arrivals" if self.problem.has(Trait.PLACES) else "edges")

    @property
    def has_header(self) -> bool:
        return self.table not in self.source.no_header

    @property
    def mapped(self) -> dict[str, str]:
        """Our name for each column that the user has named. A feature is known as TABLE.COLUMN."""
        given = self.source.columns
        names = {
            name: theirs
            for name in self.own
            if (theirs := given.get(f"{self.table}.{name}", given.get(name))) is not None
        }
        for feature in self.source.features:
            owner, _, column = feature.partition(".")
            if owner == self.table or (self.table == "edges" and (owner == "arrivals" or not self.is_wide)):
                names[feature] = column
        return names

    @cached_property
    def own(self) -> tuple[str, ...]:
        """The columns that this problem reads. Any other is the user's, whatever its name."""
        if self.table not in ("edges", "resources", "arrivals"):
            return COLUMNS[self.table]
        if self.problem.has(Trait.PLACES):
            return _IN_DISPATCH[self.table]
        unread = {
            name for trait, names in _ONLY_WITH.items() if not self.problem.has(trait) for name in names
        }
        if self.table == "arrivals":
            unread.add("value")
        names = _BESIDE_A_MATRIX if self.is_wide else COLUMNS[self.table]
        return tuple(name for name in names if name not in unread)

    def candidates(self, header: Row) -> dict[str, list[int]]:
        """For each column of ours that the header has, the places that it could be in."""
        ignored = {plain(name) for name in self.source.ignore}
        keys = {index: key for index, name in enumerate(header) if (key := plain(name)) not in ignored}
        found = {}
        for name, theirs in self.mapped.items():
            exact = [index for index in keys if header[index].strip() == theirs]
            places = exact or [index for index, key in keys.items() if key == plain(theirs)]
            if places:
                found[name] = places
        claimed = {index for name, places in found.items() if "." not in name for index in places}
        free = {index: key for index, key in keys.items() if index not in claimed}
        for name in self.own:
            if name in found or f"{self.table}.{name}" in self.source.columns:
                continue
            exact = [index for index, key in free.items() if key == plain(name)]
            places = exact or [index for index, key in free.items() if re.fullmatch(_loosely(name), key)]
            if places:
                found[name] = places
        return found

    def columns(self, header: Row, place: str) -> dict[str, int]:
        found = self.candidates(header)
        for name, places in found.items():
            if len(places) > 1:
                raise InputError(
                    f"{place}: columns {places[0] + 1} and {places[1] + 1} ({header[places[0]]!r} and "
                    f"{header[places[1]]!r}) could both be {name}. Rename or remove one."
                )
        return {name: places[0] for name, places in found.items()}

    def names_and_titles(self, rows: Sequence[Row], index: int) -> tuple[list[str], list[int]]:
        """With the header at this index: the columns' names, and the filled rows above, counted from 1."""
        if not self.has_header:
            return numbered(max(map(len, rows))), []
        titles = [above + 1 for above in range(index) if "".join(rows[above]).strip()]
        return [name.strip() for name in rows[index]], titles

    def find_header(self, rows: Sequence[Row]) -> tuple[int, int]:
        """The header's index among a file's first rows, and how many of our columns it names.

        With no header, the index is that of the row before the data, and may be -1.
        """
        if not self.has_header:
            return -1, 0
        filled = [len(row) - list(map(str.strip, row)).count("") for row in rows]
        # Most rows are data, and hold not even the first word of a name.
        names = (*map(plain, self.mapped.values()), *map(plain, self.own))
        words = re.compile("|".join(re.escape(name.partition(" ")[0]) for name in names))
        best, score = 0, 0
        for index, row in enumerate(rows):
            text = unicodedata.normalize("NFKC", " ".join(row)).casefold()
            if words.search(text) and (count := len(self.candidates(row))) > score:
                # A title such as "Time: March" names one of our columns too, but does not span a matrix.
                if self.is_wide and filled[index] < max(filled) - 1:
                    continue
                best, score = index, count
        if score:
            return best, score
        # Titles are narrower than the table. A matrix may leave its corner empty.
        least = max(filled, default=0) - (self.is_wide and max(filled, default=0) > 2)
        for index, row in enumerate(rows):
            if filled[index] >= max(least, 1) or (self.is_wide and filled[index] and not row[0].strip()):
                return index, 0
        return 0, 0


def _loosely(name: str) -> str:
    """A pattern for other plain headers of a column, as in arrival_id, "Value (EUR)" or duration_min."""
    if name in _ID_COLUMNS:
        return rf"{name} ?id"
    if name in ("start", "end"):
        return rf"{name} ?time"
    in_brackets = rf"{plain(name)} ?[(\[].*[)\]]"
    return rf"{in_brackets}|{plain(name)} ?(in )?({'|'.join(UNITS)})" if "duration" in name else in_brackets


def numbered(width: int) -> list[str]:
    """The names of the columns of a table with no header."""
    return [str(index + 1) for index in range(width)]
