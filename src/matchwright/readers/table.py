"""Tables in memory. A column knows where each of its cells came from, so any cell can be refused by place."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import ClassVar

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Flags, Indices, Offsets, offsets
from matchwright.errors import InputError, suggest
from matchwright.readers.columns import missing_column
from matchwright.readers.notes import MOST_NAMED, Notes
from matchwright.readers.settings import Source

READ_LESS = "Read less with --window, or raise --max-rows if there is memory for it."
NEGATIVE = "is negative. Give 0 or more."
_NOUNS = {"chosen": "choice", "cancelled_at": "cancellation", "cancelled_after": "cancellation"}

Trouble = str | Callable[[int], str]
"""What is wrong with a cell, and the fix. It follows the cell in a message, and may depend on its row."""


@dataclass(frozen=True)
class Column:
    """Numbers, with NaN for an empty cell; or text, as codes into distinct `names`, with NONE.

    Attributes:
        name: What messages call a cell.
        place: Says where a row's cell is in the user's files.
    """

    values: np.ndarray
    names: pl.Series = field(default_factory=pl.Series)
    name: str = ""
    place: Callable[[int], str] = str

    def __len__(self) -> int:
        return len(self.values)

    @property
    def codes(self) -> Indices:
        return self.values

    @property
    def is_text(self) -> bool:
        return self.values.dtype.kind != "f"

    @property
    def is_filled(self) -> Flags:
        return self.values != NONE if self.is_text else ~np.isnan(self.values)

    def text(self, row: int) -> str:
        return "" if self.codes[row] == NONE else self.names[int(self.codes[row])]

    def cell(self, row: int) -> str:
        """As messages show it."""
        return repr(self.text(row)[:60]) if self.is_text else f"{self.values[row]:.15g}"

    def take(self, rows: np.ndarray) -> Column:
        return replace(self, values=self.values[rows], place=lambda index: self.place(int(rows[index])))

    def spread(self, per_name: np.ndarray, empty: float = NONE) -> np.ndarray:
        """One entry for each row, from one for each name."""
        return np.append(per_name, np.array(empty, per_name.dtype))[self.codes]

    def among(self, names: pl.Series) -> Indices:
        """Each row's index in other names, or NONE."""
        return self.codes if names is self.names else self.spread(lookup(self.names, names))

    def only(self, is_kept: np.ndarray) -> Column:
        """With only these of the names. Rows that have another are empty."""
        kept = np.flatnonzero(is_kept)
        codes = self.spread(inverted(kept, len(self.names)))
        return replace(self, values=codes, names=self.names.gather(kept))

    def says(self, *words: str) -> Flags:
        """Which rows hold one of these lower-case words, in any case."""
        is_word = self.names.str.to_lowercase().is_in(words).to_numpy()
        return self.spread(is_word, False) if is_word.any() else np.zeros(len(self), bool)

    def gather(self, owner: np.ndarray, count: int, what: str) -> np.ndarray:
        """The one value that each of `count` owners has in its rows, which need not repeat it."""
        rows = np.flatnonzero(changes(owner, self.values) & self.is_filled & (owner != NONE))
        first = np.full(count, len(self))
        np.minimum.at(first, owner[rows], rows)
        firsts = first[owner[rows]]
        self.take(rows).refuse(
            self.values[firsts] != self.values[rows],
            lambda index: (
                f"differs from {self.cell(firsts[index])} in {self.place(firsts[index])}, for the "
                f"same {what}. Give it one {self.name}, or leave the column out with --ignore."
            ),
        )
        gathered = np.full(count, NONE if self.is_text else np.nan, self.values.dtype)
        gathered[owner[rows]] = self.values[rows]
        return gathered

    def case(self, flags: np.ndarray, trouble: Trouble) -> str | None:
        """The message for the first flagged row: its place, its cell and the `trouble`."""
        if (row := first_true(flags)) is None:
            return None
        cell = f" {self.cell(row)}" if self.is_filled[row] else ""
        return f"{self.place(row)}: the {self.name}{cell} {trouble(row) if callable(trouble) else trouble}"

    def refuse(self, flags: np.ndarray, trouble: Trouble) -> None:
        if message := self.case(flags, trouble):
            raise InputError(message)

    def refuse_unknown(self, flags: np.ndarray, names: pl.Series, path: str) -> None:
        """Refuse the first flagged id, as not among the `names` in the file at `path`."""

        def trouble(row: int) -> str:
            name, known = self.text(row), [other for other in names.head(5000) if other.isprintable()]
            alike = [other for other in known if other.casefold().lstrip("0") == name.casefold().lstrip("0")]
            hint = f"Did you mean {alike[0]!r}?" if alike else suggest(name, known)
            return f"is not in {path}. Add it there, or mend the id. {hint}"

        self.refuse(flags, trouble)

    def require(self, where: np.ndarray | bool = True) -> Column:
        self.refuse(~self.is_filled & where, "is empty. Fill in the cell, or remove the row.")
        return self


@dataclass(eq=False)
class Table:
    """The data rows of all files of one table. `table[name]` is a column, by our name.

    Attributes:
        name: Our name for it, such as edges.
        files: Each ends in its word for a row, as in "log.csv, line".
        file_start: Each file's first row, and then the number of rows.
        lines: Each row's place in its file.
        headers: The user's name for each of our columns.
        unused: The headers of the other columns.
        columns: Besides ours, `day` is the date in a daily file's name, and `file` that name.
        hints: By header, the unused columns that may say when jobs start, or on which day a shift does.
    """

    name: str
    source: Source
    notes: Notes
    files: list[str]
    file_start: Offsets
    lines: np.ndarray
    headers: dict[str, str]
    unused: list[str]
    columns: dict[str, Column] = field(default_factory=dict)
    hints: dict[str, Column] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __getitem__(self, column: str) -> Column:
        name = "feature" if "." in column else _NOUNS.get(column, column.replace("_", " "))
        return replace(self.columns[column], name=name, place=partial(self.place, column=column))

    @property
    def path(self) -> str:
        return self.files[0].rpartition(",")[0]

    def place(self, row: int, column: str = "") -> str:
        header = f", column {self.headers[column]!r}" if column in self.headers else ""
        return f"{self.files[np.searchsorted(self.file_start, row, 'right') - 1]} {self.lines[row]}{header}"

    def missing(self, column: str, otherwise: str = "") -> InputError:
        return missing_column(self.path, self.name, column, [*self.headers.values(), *self.unused], otherwise)

    def screen(self, is_bad: Flags, column: str, trouble: str, fix: str = "Mend it") -> Flags:
        """Refuse the first bad row or, if bad rows are to be dropped, note them all. Returns `is_bad`."""
        if is_bad.any() and not self.source.drop_bad_rows:
            otherwise = f"leave out such rows with --drop-bad-rows: there are {np.count_nonzero(is_bad):,}"
            self[column].refuse(is_bad, f"{trouble}. {fix}, or {otherwise}.")
        self.leave_out(is_bad, f"the {column.replace('_', ' ')} {trouble}")
        return is_bad

    def check_size(self, count: int, what: str) -> None:
        if count > self.source.max_rows:
            raise InputError(
                f"{self.path}: the episodes would have {count:,} {what}, past the limit of "
                f"{self.source.max_rows:,}. {READ_LESS}"
            )

    def leave_out(self, flags: Flags, reason: str) -> None:
        rows = np.flatnonzero(flags)
        self.notes.leave_out("row", reason, [self.place(row) for row in rows[:MOST_NAMED]], len(rows))

    def drop(self, flags: Flags, reason: str) -> None:
        """Take these rows out, as if the files had never had them."""
        self.leave_out(flags, reason)
        self.file_start, self.lines = offsets(~flags)[self.file_start], self.lines[~flags]
        for columns in (self.columns, self.hints):
            columns |= {name: Column(cells.values[~flags], cells.names) for name, cells in columns.items()}


@dataclass(eq=False)
class Described(ABC):
    """Arrivals or resources. Each is described by some rows of one table or two, which need not repeat it.

    `self[name]` has one cell for each of them, from the first of the `tables` that has the column.
    """

    what: ClassVar[str]
    tables: list[Table]

    @abstractmethod
    def numbering(self, table: Table) -> tuple[Indices, np.ndarray]:
        """A number for each of the table's rows, or NONE, and one for each of us. Equal ones go together."""

    @property
    def table(self) -> Table:
        return self.tables[0]

    def holder(self, column: str) -> Table:
        return next((table for table in self.tables if column in table), self.table)

    def __contains__(self, column: str) -> bool:
        return column in self.holder(column)

    def get(self, column: str) -> Column | None:
        return self[column] if column in self.holder(column) else None

    def __getitem__(self, column: str) -> Column:
        table = self.holder(column)
        of_row, own = self.numbering(table)
        values = table[column].gather(of_row, int(max(of_row.max(), own.max())) + 1, self.what)
        return replace(table[column], values=values[own], place=partial(self.place, column=column))

    def place(self, index: int, column: str) -> str:
        for table in (self.holder(column), self.table):
            of_row, own = self.numbering(table)
            rows = of_row == own[index]
            filled = rows & table[column].is_filled if column in table else rows
            if rows.any():
                return table.place(int((filled if filled.any() else rows).argmax()), column)
        return self.table.path


# Names and keys


def encode(cells: pl.Series) -> Column:
    """Names are in order of first appearance."""
    if cells.dtype != pl.String:
        names = cells.unique(maintain_order=True).drop_nulls()
        return Column(index_in(cells, names), names)
    cells = cells.cast(pl.Categorical(pl.Categories.random()))
    physical = cells.to_physical()
    codes = (physical.cast(pl.Int32).fill_null(NONE) if physical.has_nulls() else physical).to_numpy()
    first = np.full(int(codes.max(initial=0)) + 2, len(cells), np.int32)  # NONE is the last
    np.minimum.at(first, codes, np.arange(len(cells), dtype=np.int32))
    order = np.argsort(first[:-1], stable=True)[: np.count_nonzero(first[:-1] < len(cells))]
    return Column(inverted(order, len(first))[codes], cells.gather(first[order]).cast(pl.String))


def canonical(names: pl.Series) -> pl.Series:
    """Ids that look the same are the same: an accent may be one character or two, and a space unbreakable."""
    if (names.str.len_bytes() == names.str.len_chars()).all():
        return names
    return names.str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")


def united(*columns: pl.Series) -> pl.Series:
    """The distinct names of several columns, each as it is first spelled."""
    names = pl.concat([column.alias("name") for column in columns])
    return names.filter(canonical(names).is_first_distinct())


def lookup(cells: pl.Series, names: pl.Series) -> Indices:
    """Each cell's index in `names`, or NONE."""
    found = index_in(cells, names)
    if np.any(found == NONE):
        found = np.where(found == NONE, index_in(canonical(cells), canonical(names)), found)
    return found


def index_in(cells: pl.Series, names: pl.Series) -> Indices:
    numbered = names.to_frame("name").with_row_index("index").unique("name", keep="first")
    joined = cells.to_frame("name").join(numbered, on="name", how="left", maintain_order="left")
    return joined["index"].cast(pl.Int32).fill_null(NONE).to_numpy(writable=True)


def first_true(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def changes(*columns: np.ndarray) -> Flags:
    """The rows that differ from the row above. A log repeats itself, so work on these alone is quicker."""
    differs = np.ones(len(columns[0]), bool)
    differs[1:] = np.any([column[1:] != column[:-1] for column in columns], axis=0)
    return differs


def distinct(*columns: np.ndarray) -> tuple[Indices, Offsets]:
    """Number the distinct rows in order of first appearance: each row's number, and each one's first row."""
    heads = np.flatnonzero(changes(*columns))
    order = np.lexsort([column[heads] for column in columns])
    is_first = changes(*(column[heads[order]] for column in columns))
    firsts = order[is_first]
    number = inverted(np.argsort(firsts))[np.cumsum(is_first) - 1][inverted(order)]
    return np.repeat(number, np.diff(heads, append=len(columns[0]))), heads[np.sort(firsts)]


def inverted(order: np.ndarray, size: int | None = None) -> Indices:
    """Where each index stands in `order`, or NONE."""
    ranks = np.full(len(order) if size is None else size, NONE, np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks


def as_numbers(names: pl.Series) -> np.ndarray | None:
    """Each name's rank by value, if all are numbers."""
    for kind in (pl.Int128, pl.Float64):
        numbers = names.cast(kind, strict=False)
        if not numbers.null_count() and (kind == pl.Int128 or numbers.is_finite().all()):
            return numbers.rank("dense").cast(pl.Int64).to_numpy()
    return None


def in_order(names: pl.Series) -> pl.Series:
    """By value if all are numbers, and otherwise as text."""
    ranks = as_numbers(names)
    return names.gather(np.lexsort([names.rank("dense").to_numpy(), *([] if ranks is None else [ranks])]))
