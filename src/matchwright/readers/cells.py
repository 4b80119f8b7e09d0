"""From a column's cells to ids, numbers or durations.

Numbers are Polars' casts. Cells that no cast takes lose their currency and grouping first, and are then read
with both decimal marks until one fails.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, SECOND, Floats
from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER
from matchwright.errors import InputError
from matchwright.readers.settings import SHIFT
from matchwright.readers.table import Ids, canonical, encode, first_true, unescape_formulas

EMPTY_WORDS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "\\n", "-", "\u2013", "\u2014")
NULL_WORDS = (*EMPTY_WORDS, "nan")
CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč)"
_FULL_WIDTH = {chr(ord(narrow) + 0xFEE0): narrow for narrow in "0123456789.,+-%"}
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity|∞)$"
_LONGEST_EMPTY = max(len(word.encode()) for word in EMPTY_WORDS)
_TIMES = ("time", "start", "end", *SHIFT, "cancelled_at")
# NA is also North America, so it stays a name.
_NO_NAMES = [word for word in EMPTY_WORDS if word != "na"]
UNITS = {
    **dict.fromkeys(("ms", "millis", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
"""The seconds in each unit of a duration."""

_NUMBER_AND_UNIT = rf"(?i)^([-+]?[\d.,' ]*\d)\s*({'|'.join(UNITS)})\.?$"
_SEVERAL_PARTS = r"(?i):|^-?P|\d\s*[dhm][a-z]*[\s,]*\d"


class IdColumn:
    """Ids of any type as text, with one list of names for all the chunks and files of a column.

    Args:
        name: Our name for the column.
        empty: The user's words for an empty cell.
        is_verbatim: Whether the format is one in which text needs no escapes.
    """

    def __init__(self, name: str, empty: tuple[str, ...], is_verbatim: bool) -> None:
        self._name, self._empty = name, ["", *(word.strip() for word in empty)]
        self._is_verbatim = is_verbatim
        self._chunks: list[Ids] = []  # each with names of its own

    def announce(self, names: list[str]) -> None:
        """Names that come first, and exist even if no row has them."""
        self._chunks.append(Ids(np.zeros(0, np.int32), pl.Series(names)))

    def add(self, cells: pl.Series) -> None:
        if not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
            cells = self._as_text(cells)
        if 2 * len(cells.head(1000).rle()) < min(len(cells), 1000):
            # An arrival's id and time stand in all its rows, and need looking up only once.
            lengths, heads = cells.rle().struct.unnest()
            ids = encode(heads)
            ids = Ids(np.repeat(ids.codes, lengths.to_numpy()), ids.names)
        else:
            ids = encode(cells)
        self._chunks.append(Ids(ids.codes, self._as_text(ids.names)))

    def finish(self) -> Ids:
        """Names are in order of first appearance."""
        typed = pl.concat([pl.Series(dtype=pl.String), *(chunk.names for chunk in self._chunks)])
        tidy = self._tidied(typed.rechunk())
        own = np.split(tidy.codes, np.cumsum([len(chunk.names) for chunk in self._chunks]))
        codes = [chunk.spread(codes) for chunk, codes in zip(self._chunks, own, strict=False)]
        self._chunks.clear()
        return Ids(np.concatenate([np.zeros(0, np.int32), *codes]), tidy.names)

    def _as_text(self, cells: pl.Series) -> pl.Series:
        if cells.dtype.is_nested():
            return cells.cast(pl.List(pl.String)).list.join("|")
        if cells.dtype == pl.Duration:
            cells = cells.dt.total_microseconds() / 1e6
        if cells.dtype.is_float():
            # pandas turns whole numbers into floats when one is missing.
            return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
        if cells.dtype == pl.Datetime and self._name not in _TIMES:
            return cells.cast(pl.String).str.replace(r" 00:00:00(\.0+)?$|\.0+$", "")
        try:
            return cells.cast(pl.String)
        except pl.exceptions.ComputeError:
            return cells.bin.encode("hex")  # bytes that are no text, as a UUID is stored

    def _tidied(self, typed: pl.Series) -> Ids:
        """Without padding and escapes; names that then look the same are merged."""
        names = typed.str.strip_chars(ID_PADDING)
        if not self._is_verbatim:
            names = unescape_formulas(names)
        is_empty = names.is_in(self._empty)
        if self._name in (*_TIMES, "group", "topics") and names.str.len_bytes().le(_LONGEST_EMPTY).any():
            words = (*EMPTY_WORDS, "nat") if self._name in _TIMES else _NO_NAMES
            is_empty |= names.str.to_lowercase().is_in(words)
        keys = _blanked(canonical(names), is_empty)
        is_first = keys.is_first_distinct() & keys.is_not_null()
        codes = np.where(is_first, np.cumsum(is_first.to_numpy()) - 1, NONE).astype(np.int32)
        # Most names are met once, so only those that recur are looked up.
        recurs = keys.is_in(keys.filter(~is_first).unique().implode()).fill_null(False)
        codes[recurs] = encode(keys.filter(recurs)).spread(codes[recurs & is_first])
        return Ids(codes, names.filter(is_first))


@dataclass
class Marks:
    """What the files of one log show of the decimal mark."""

    comma_in: str | None = None  # a file that can only have decimal commas
    taken_as_point: str | None = None  # the place and text of a cell such as 1.500, which nothing settled

    def check(self) -> None:
        if self.comma_in and self.taken_as_point:
            raise InputError(
                f"{self.taken_as_point} could have decimals or thousands, since {self.comma_in} has decimal "
                "commas. Give --decimal , if it has thousands; if not, use one mark in all files."
            )


def without_point(number: Decimal) -> str:
    """The typed number 1.234 as 1234e-3, which either decimal mark reads alike."""
    sign, digits, exponent = number.as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


@dataclass
class NumberColumn:
    """One column of one file. An empty cell is NaN.

    Attributes:
        place: Says where the cell on a line is.
        stated_mark: The decimal mark that the user gave.
        marks: What the log's other files show of the mark.
        has_types: Whether cells that are numbers in the file reach us with points, whatever the user's mark.
        no_edge: The values that mean no edge. It is given for edges' values only.
        takes_flags: Whether true and false are 1 and 0.
        advice: What to add when a cell is no number.
    """

    place: Callable[[int], str]
    stated_mark: str | None
    marks: Marks
    has_types: bool
    no_edge: Collection[str] | None = None
    takes_flags: bool = False
    advice: str = ""
    _readings: dict[str, pl.Series] = field(default_factory=dict)  # by the marks that fit every cell
    _doubtful: tuple[int, str] | None = None  # the first cell that the marks read differently

    def read(self, cells: pl.Series, lines: pl.Series) -> None:
        marks = self.stated_mark or ".,"
        if cells.dtype.is_numeric():
            # By way of text, the float32 nearest to 0.1 becomes 0.1, and six of them fit a budget of 0.6.
            is_exact = cells.dtype.is_integer() or cells.dtype == pl.Float64
            numbers = (cells if is_exact else cells.cast(pl.String)).cast(pl.Float64)
            if self.no_edge:
                numbers = _blanked(numbers, numbers.is_in(self._no_edge_numbers()))
            self._readings = dict.fromkeys(marks, numbers)
        else:
            text = self._without_words(cells.cast(pl.String))
            self._readings = _cast(text, marks) or self._read_dressed(text, lines, marks)
        for numbers in self._readings.values():
            if (row := _first(~(numbers.abs() <= LARGEST_NUMBER))) is not None:
                raise self._out_of_range(lines[row], str(cells[row]), numbers[row])

    @property
    def proven_mark(self) -> str | None:
        return next(iter(self._readings)) if len(self._readings) == 1 else None

    def finish(self, proven: Collection[str], separator: str | None) -> Floats:
        """`proven` are the marks that the file's other columns leave no doubt about."""
        mark = self.proven_mark or "."
        if self._doubtful is not None:
            line, cell = self._doubtful
            if self.has_types and "," not in cell and "," not in proven:
                mark = "."
            elif len(proven) == 1:
                mark = next(iter(proven))
            elif "," in cell or separator == ";":
                raise InputError(
                    f"{self.place(line)}: {cell!r} could have decimals or thousands. "
                    "Give the decimal mark with --decimal . or --decimal ,"
                )
            else:
                self.marks.taken_as_point = self.marks.taken_as_point or f"{self.place(line)}: {cell!r}"
        values = self._readings[mark].to_numpy(writable=True)
        if self.no_edge:
            values[np.isin(values, self._no_edge_numbers())] = np.nan
        return values

    def _without_words(self, cells: pl.Series) -> pl.Series:
        if self.no_edge:
            cells = _blanked(cells, cells.str.strip_chars().str.to_lowercase().is_in(self._no_edge_words()))
        if self.takes_flags:
            cells = cells.str.replace(r"(?i)^\s*(true|yes)\s*$", "1")
            cells = cells.str.replace(r"(?i)^\s*(false|no)\s*$", "0")
        return cells

    def _read_dressed(self, cells: pl.Series, lines: pl.Series, marks: str) -> dict[str, pl.Series]:
        text = self._undress(cells, lines)
        both = {mark: _ungrouped(text, mark) for mark in ".,"}
        failures = {mark: _first(both[mark].is_null() & text.is_not_null()) for mark in marks}
        readings = {mark: both[mark] for mark in marks if failures[mark] is None}
        if len(readings) == 2 and (row := _first(both["."] != both[","])) is not None:
            self._doubtful = (lines[row], cells[row])
        if readings:
            return readings
        rows = sorted(row for row in failures.values() if row is not None)
        place, cell = self.place(lines[rows[-1]]), cells[rows[-1]]
        if all(numbers[rows[-1]] is None for numbers in both.values()):
            raise InputError(f"{place}: {cell[:60]!r} is not a number. {self._fix(cell)}{self.advice}")
        if self.stated_mark:
            raise InputError(
                f"{place}: {cell!r} is not a number with --decimal {self.stated_mark} as stated. "
                "Mend the cell or the option."
            )
        raise InputError(
            f"{place}: {cell!r} has another decimal mark than {cells[rows[0]]!r} above it. "
            "Use one mark throughout the column."
        )

    def _undress(self, cells: pl.Series, lines: pl.Series) -> pl.Series:
        """Without padding and currency, with a plain sign in front, and with a percentage as an exponent."""
        text = cells.str.replace_all(r"[\s\u200b\ufeff]+", " ").str.strip_chars()
        if not text.str.contains(r"[^0-9.,]|^$").any():
            return text
        currencies = text.str.extract(CURRENCY, 0)
        currency = currencies.drop_nulls().first()
        if currency and (row := _first(currencies != currency)) is not None:
            raise InputError(
                f"{self.place(lines[row])}: {cells[row]!r} is in another currency than the "
                f"{currency!s} above it. Convert the column to one currency."
            )
        text = (
            text.str.replace_many(_FULL_WIDTH)
            .str.replace(r'^="(.*)"$|^\'(.*)$', "${1}${2}")
            .str.replace(rf"^([-+(\u2212]?) ?{CURRENCY} ?| ?{CURRENCY}(\)?)$", "${1}${2}")
            .str.replace(r"^[\u2212\u2013] ?(\d)", "-${1}")
            .str.replace(r"^\( ?([\d.,].*?) ?\)$|^((?:[\d.,].*)?\d)-$", "-${1}${2}")
            .str.replace(r"(\d)[.,][-\u2013]{1,2}$", "${1}")
            .str.replace(r"(\d) ?%$", "${1}e-2")
        )
        return _blanked(text, text.str.to_lowercase().is_in(EMPTY_WORDS))

    def _no_edge_words(self) -> list[str]:
        return [word.strip().lower() for word in self.no_edge or ()]

    def _no_edge_numbers(self) -> list[float]:
        return pl.Series(self._no_edge_words()).cast(pl.Float64, strict=False).drop_nulls().to_list()

    def _out_of_range(self, line: int, cell: str, number: float) -> InputError:
        if np.isfinite(number):
            return InputError(
                f"{self.place(line)}: {cell!r} is past the limit of {LARGEST_NUMBER:g}. Use a larger unit."
            )
        return InputError(f"{self.place(line)}: {cell!r} is not a finite number. {self._fix(cell)}")

    def _fix(self, cell: str) -> str:
        if self.no_edge is None or any(letter.isdecimal() for letter in cell):
            return "Write a number, such as 12 or 0.5."
        return f"Write a number; for no edge, leave the cell empty or give --no-edge {cell[:60]!r}."


def _first(flags: pl.Series) -> int | None:
    return int(flags.arg_true()[0]) if flags.any() else None


def _blanked(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells


def _cast(cells: pl.Series, marks: str) -> dict[str, pl.Series]:
    """The readings of bare digits with one kind of mark, if that cannot be grouping them. Otherwise none."""
    for mark in marks:
        if mark == "," and cells.str.contains(".", literal=True).any():
            continue
        digits = cells if mark == "." else cells.str.replace(",", ".", literal=True)
        numbers = digits.cast(pl.Float64, strict=False)
        if numbers.null_count() > cells.null_count():
            continue
        for some in (cells.head(1000), cells):
            marked = some.filter(some.str.contains(mark, literal=True)).head(1000)
            if len(marks) == 1 or not marked.str.contains(r"^[+-]?[1-9]\d{0,2}[.,]\d{3}([eE].*)?$").all():
                return {mark: numbers}
        if marked.is_empty():
            return dict.fromkeys(marks, numbers)
    return {}


def _ungrouped(text: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is not a number with this decimal mark."""
    group = rf"[{',' if mark == '.' else '.'} '\u2019_]"
    whole = (
        rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    )
    fits = text.str.contains(rf"^[+-]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$|{_NOT_FINITE}")
    digits = text.str.replace_all(group, "").str.replace(",", ".", literal=True)
    return _blanked(digits.cast(pl.Float64, strict=False), ~fits)


@dataclass
class DurationColumn:
    """One column of one file, in seconds.

    Attributes:
        numbers: Reads its plain numbers, as those of any other column.
        unit: That of plain numbers, where the user or the header states one.
    """

    numbers: NumberColumn
    unit: str | None
    _factors: Floats = field(init=False)
    _exact: Floats = field(init=False)  # of cells that are no single number; else NaN

    def read(self, cells: pl.Series, lines: pl.Series) -> None:
        factors = pl.repeat(UNITS[self.unit or "s"], len(cells), dtype=pl.Float64, eager=True)
        exact = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)
        if cells.dtype in (pl.Duration, pl.Time):
            exact, cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / SECOND, exact
        elif not cells.dtype.is_numeric() and cells.cast(pl.String).str.contains(r"[^\d.,]").any():
            text = cells.cast(pl.String).str.strip_chars()
            if self.numbers.has_types:
                exact = _workbook_seconds(text)
                text = text.set(exact.is_not_null(), None)
            number, unit = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest()
            factors = unit.str.to_lowercase().replace_strict(UNITS, default=factors, return_dtype=pl.Float64)
            has_parts = text.str.contains(_SEVERAL_PARTS).fill_null(False)
            if has_parts.any():
                exact.scatter(
                    has_parts.arg_true(), self._parts(text.filter(has_parts), lines.filter(has_parts))
                )
            cells = number.fill_null(text).set(has_parts, None)
        self.numbers.read(cells, lines)
        self._factors, self._exact = factors.to_numpy(), exact.to_numpy()

    @property
    def proven_mark(self) -> str | None:
        return self.numbers.proven_mark

    def finish(self, proven: Collection[str], separator: str | None) -> Floats:
        scaled = self.numbers.finish(proven, separator) * self._factors
        # To the microsecond, as times are: 0.1 h is 360 seconds, and not a hair more.
        scaled = np.where(self._factors != 1, scaled.round(6), scaled)
        return np.where(np.isnan(self._exact), scaled, self._exact)

    def _parts(self, text: pl.Series, lines: pl.Series) -> Floats:
        """Such as 0:30:00, 1h 30m and PT30M."""
        import pandas as pd

        short = r"^(-?\d+:\d\d)$"
        is_short = text.str.contains(short).to_numpy()
        row = first_true(is_short)
        if self.unit is None and row is not None:
            raise InputError(
                f"{self.numbers.place(lines[row])}: {text[row]!r} could be hours and minutes, or minutes and "
                "seconds. Give --duration-unit hours or minutes, the unit of its first part."
            )
        spelled = text.str.replace(short, "${1}:00").str.to_lowercase()
        # pandas knows these units in the singular only, and skips a comma, which would make 1,5h into 15h.
        spelled = spelled.str.replace_all(r"(hr|min|sec)s", "${1}").str.replace_all(r"(\d),(\d)", "${1}.${2}")
        spelled = text.zip_with(text.str.contains("^-?P"), spelled)
        seconds = np.array(pd.to_timedelta(spelled.to_list(), errors="coerce").total_seconds())
        row = first_true(np.isnan(seconds))
        if row is not None:
            raise InputError(
                f"{self.numbers.place(lines[row])}: {text[row][:60]!r} is not a duration. "
                "Write seconds, a number with its unit such as 30 min, or 0:30:00."
            )
        is_in_hours = UNITS[self.unit or "s"] >= UNITS["h"]
        return seconds if is_in_hours else np.where(is_short, seconds / 60, seconds)


def _workbook_seconds(text: pl.Series) -> pl.Series:
    """A typed 26:00:00 reaches us as a date, soon after the day 0 of one of Excel's two date systems."""
    cell = (pl.first() + " 00:00:00").str.head(19).str.to_datetime("%Y-%m-%d %H:%M:%S", strict=False)
    span = (
        pl.when(cell.is_between(datetime(1900, 1, 1), datetime(1900, 2, 28)))
        .then(cell - datetime(1899, 12, 31))
        .when(cell.dt.year() == 1904)
        .then(cell - datetime(1904, 1, 1))
    )
    return text.to_frame().select(span.dt.total_seconds().cast(pl.Float64)).to_series()
