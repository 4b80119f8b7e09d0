"""A table in memory: ids as codes, numbers as floats, and each row's place for messages."""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Floats, Indices, Offsets, offsets
from matchwright.errors import InputError
from matchwright.readers.notes import MOST_NAMED, Notes
from matchwright.readers.settings import Source

READ_LESS = "Read less with --window, or raise --max-rows if there is memory for it."
_FORMULA = r"'*\s*[-=+@]"


@dataclass(frozen=True)
class Ids:
    """A column of text: `names[codes[row]]`, or nothing where the code is NONE."""

    codes: Indices
    names: pl.Series  # distinct

    def text(self, row: int) -> str:
        return "" if self.codes[row] == NONE else self.names[int(self.codes[row])]

    def spread(self, per_name: np.ndarray, empty: float = NONE) -> np.ndarray:
        """One entry for each row, from one for each name."""
        return np.append(per_name, np.array(empty, per_name.dtype))[self.codes]

    def among(self, names: pl.Series) -> Indices:
        """Each row's index in other names, or NONE."""
        return self.spread(lookup(self.names, names))

    def only(self, is_kept: np.ndarray) -> "Ids":
        """With only these of the names. Rows that have another are empty."""
        kept = np.flatnonzero(is_kept)
        return Ids(self.spread(inverted(kept, len(self.names))), self.names.gather(kept))

    def says(self, *words: str) -> np.ndarray:
        """Which rows hold one of these lower-case words, in any case."""
        is_word = self.names.str.to_lowercase().is_in(words).to_numpy()
        return self.spread(is_word, False) if is_word.any() else np.zeros(len(self.codes), bool)


def encode(cells: pl.Series) -> Ids:
    """Names are in order of first appearance."""
    if cells.dtype != pl.String:
        names = cells.unique(maintain_order=True).drop_nulls()
        return Ids(index_in(cells, names), names)
    cells = cells.cast(pl.Categorical(pl.Categories.random()))
    physical = cells.to_physical()
    codes = (physical.cast(pl.Int32).fill_null(NONE) if physical.has_nulls() else physical).to_numpy()
    first = np.full(int(codes.max(initial=0)) + 2, len(cells), np.int32)  # NONE is the last
    np.minimum.at(first, codes, np.arange(len(cells), dtype=np.int32))
    order = np.argsort(first[:-1], stable=True)[: np.count_nonzero(first[:-1] < len(cells))]
    return Ids(inverted(order, len(first))[codes], cells.gather(first[order]).cast(pl.String))


def canonical(names: pl.Series) -> pl.Series:
    """Ids that look the same are the same: an accent may be one character or two, and a space unbreakable."""
    if (names.str.len_bytes() == names.str.len_chars()).all():
        return names
    return names.str.normalize("NFC").str.replace_all("[\u00a0\u202f]", " ")


def escape_formulas(cells: pl.Series) -> pl.Series:
    """A spreadsheet would run the text =1+1. After an apostrophe it does not."""
    text = cells.cast(pl.String)
    return text.zip_with(text.str.contains(r"^-\d+(\.\d+)?$"), text.str.replace(f"^({_FORMULA})", "'${1}"))


def unescape_formulas(text: pl.Series) -> pl.Series:
    """The inverse of `escape_formulas`. It also takes off the ="007" that keeps zeros in Excel."""
    if not (text.str.starts_with("'") | text.str.starts_with('="')).any():
        return text
    inner = text.str.extract(r'(?s)^="(.*)"$').str.replace_all('""', '"', literal=True)
    return inner.fill_null(text.str.replace(f"^'({_FORMULA})", "${1}"))


def united(*columns: pl.Series) -> pl.Series:
    """The distinct names of several columns, each as it is first spelled."""
    names = pl.concat([column.alias("name") for column in columns])
    return names.filter(canonical(names).is_first_distinct())


def lookup(cells: pl.Series, names: pl.Series) -> Indices:
    """Each cell's index in `names`, or NONE."""
    found = index_in(cells, names)
    if np.any(found == NONE):
        again = index_in(canonical(cells), canonical(names))
        found = np.where(found == NONE, again, found)
    return found


def index_in(cells: pl.Series, names: pl.Series) -> Indices:
    numbered = names.to_frame("name").with_row_index("index").unique("name", keep="first")
    joined = cells.to_frame("name").join(numbered, on="name", how="left", maintain_order="left")
    return joined["index"].cast(pl.Int32).fill_null(NONE).to_numpy(writable=True)


def first_true(flags: np.ndarray) -> int | None:
    return int(flags.argmax()) if flags.any() else None


def distinct(keys: np.ndarray) -> tuple[Indices, Offsets]:
    """Number the keys in order of first appearance: each row's number, and each number's first row."""
    # A log repeats a key in neighbouring rows, so only the first of each run needs sorting.
    heads = np.flatnonzero(np.append(True, keys[1:] != keys[:-1])[: len(keys)])
    _, first, inverse = np.unique(keys[heads], return_index=True, return_inverse=True)
    order = np.argsort(first)
    return np.repeat(inverted(order)[inverse], np.diff(heads, append=len(keys))), heads[first[order]]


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


def sorted_order(names: pl.Series) -> np.ndarray:
    """By value if all are numbers, and otherwise as text."""
    ranks = as_numbers(names)
    return np.lexsort([names.rank("dense").to_numpy(), *([] if ranks is None else [ranks])])


@dataclass
class Table:
    """The data rows of all files of one table.

    Attributes:
        name: Our name for it, such as edges.
        source: The options with which its log is read.
        notes: Takes what is understood, left out and doubted of that log.
        files: Each ends in its word for a row, as in "log.csv, line".
        file_start: Each file's first row, and then the number of rows.
        lines: Each row's place in its file.
        headers: The user's name for each of our columns.
        unused: The headers of the other columns.
        ids: Text by our names. Besides, `day` is the date in a daily file's name, and `file` that name.
        numbers: Numbers by our names, with NaN for an empty cell.
        starts: By header, the unused columns that may say when jobs start, or on which day a shift does.
    """

    name: str
    source: Source
    notes: Notes
    files: list[str]
    file_start: Offsets
    lines: np.ndarray
    headers: dict[str, str]
    unused: list[str]
    ids: dict[str, Ids] = field(default_factory=dict)
    numbers: dict[str, Floats] = field(default_factory=dict)
    starts: dict[str, Ids] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.lines)

    def __contains__(self, column: str) -> bool:
        return column in self.ids or column in self.numbers

    @property
    def path(self) -> str:
        return self.files[0].rpartition(",")[0]

    def file_of(self, rows: np.ndarray | int) -> np.ndarray:
        return np.asarray(np.searchsorted(self.file_start, rows, side="right") - 1)

    def place(self, row: int, column: str | None = None) -> str:
        header = f", column {self.headers[column]!r}" if column in self.headers else ""
        return f"{self.files[int(self.file_of(row))]} {self.lines[row]}{header}"

    def cell(self, row: int, column: str) -> str:
        return repr(self.ids[column].text(row)) if column in self.ids else f"{self.numbers[column][row]:.15g}"

    def is_filled(self, column: str) -> np.ndarray:
        return self.ids[column].codes != NONE if column in self.ids else ~np.isnan(self.numbers[column])

    def refuse(self, rows: np.ndarray, column: str, trouble: str, what: str = "") -> None:
        """Raise for the first of these rows, given by flags or indices, with its place and its cell."""
        for row in (np.flatnonzero(rows) if rows.dtype == bool else rows)[:1].tolist():
            cell = f" {self.cell(row, column)}" if column in self and self.is_filled(column)[row] else ""
            name = what or column.replace("_", " ")
            raise InputError(f"{self.place(row, column)}: the {name}{cell} {trouble}")

    def require(self, column: str, where: np.ndarray | bool = True) -> None:
        self.refuse(~self.is_filled(column) & where, column, "is empty. Fill in the cell, or remove the row.")

    def screen(self, is_bad: np.ndarray, column: str, trouble: str, fix: str) -> np.ndarray:
        """Refuse the first bad row or, if bad rows are to be dropped, note them all. Returns `is_bad`."""
        if not self.source.drop_bad_rows:
            otherwise = f"leave out such rows with --drop-bad-rows: there are {np.count_nonzero(is_bad):,}"
            self.refuse(is_bad, column, f"{trouble}. {fix}, or {otherwise}.")
        self.leave_out(is_bad, f"the {column.replace('_', ' ')} {trouble}")
        return is_bad

    def check_size(self, count: int, what: str) -> None:
        if count > self.source.max_rows:
            raise InputError(
                f"{self.path}: the episodes would have {count:,} {what}, past the limit of "
                f"{self.source.max_rows:,}. {READ_LESS}"
            )

    def leave_out(self, flags: np.ndarray, reason: str) -> None:
        rows = np.flatnonzero(flags)
        self.notes.leave_out("row", reason, [self.place(int(row)) for row in rows[:MOST_NAMED]], len(rows))

    def drop(self, flags: np.ndarray, reason: str) -> None:
        """Take these rows out, as if the files had never had them."""
        self.leave_out(flags, reason)
        self.file_start, self.lines = offsets(~flags)[self.file_start], self.lines[~flags]
        self.ids = {name: Ids(ids.codes[~flags], ids.names) for name, ids in self.ids.items()}
        self.starts = {name: Ids(ids.codes[~flags], ids.names) for name, ids in self.starts.items()}
        self.numbers = {name: numbers[~flags] for name, numbers in self.numbers.items()}

    def missing(self, column: str, otherwise: str = "") -> InputError:
        have = [*self.headers.values(), *self.unused]
        return missing_column(self.path, self.name, column, have, otherwise)

    def gather(self, column: str, owner: Indices, count: int, what: str) -> np.ndarray:
        """The one cell that each of `count` owners has in its rows, which need not repeat it.

        It is a code or a number; NONE or NaN where the owner has none.
        """
        cells = self.ids[column].codes if column in self.ids else self.numbers[column]
        rows = np.flatnonzero(self.is_filled(column) & (owner != NONE))
        owners = owner[rows]
        first = np.full(count, len(self))
        np.minimum.at(first, owners, rows)
        gathered = np.append(cells, np.array(NONE if column in self.ids else np.nan, cells.dtype))[first]
        clash = first_true(gathered[owners] != cells[rows])
        if clash is not None:
            row, other = int(rows[clash]), int(first[owners[clash]])
            raise InputError(
                f"{self.place(row, column)}: {self.cell(row, column)} differs from "
                f"{self.cell(other, column)} in {self.place(other)}, for the same {what}. "
                f"Give it one {column}, or leave the column out with --ignore."
            )
        return gathered


def missing_column(path: str, table: str, column: str, have: list[str], otherwise: str = "") -> InputError:
    shown = ", ".join(repr(name[:40]) for name in have[:12]) + (", ..." if len(have) > 12 else "")
    return InputError(
        f"{path}: the {table} table has no column {column!r}; it has {shown or 'none'}. "
        f"Name yours with --column {column}=NAME{otherwise}."
    )
