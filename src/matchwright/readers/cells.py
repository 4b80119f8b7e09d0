"""From a file's cells to ids, numbers and durations.

Numbers are Polars' casts. Cells that no cast takes lose their currency and grouping first, and are then read
with both decimal marks until one fails.
"""

from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from datetime import datetime
from decimal import Decimal

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, SECOND, Floats
from matchwright.data.limits import ID_PADDING, LARGEST_NUMBER
from matchwright.errors import InputError
from matchwright.readers.columns import UNITS
from matchwright.readers.table import Column, canonical, encode

EMPTY_WORDS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "\\n", "-", "\u2013", "\u2014")
NULL_WORDS = (*EMPTY_WORDS, "nan")
CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč)"
_FORMULA = r"'*\s*[-=+@]"
_FULL_WIDTH = {chr(ord(narrow) + 0xFEE0): narrow for narrow in "0123456789.,+-%"}
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity|∞)$"
_NUMBER_AND_UNIT = rf"(?i)^([-+]?[\d.,' ]*\d)\s*({'|'.join(UNITS)})\.?$"
_SEVERAL_PARTS = r"(?i):|^-?P|\d\s*[dhm][a-z]*[\s,]*\d"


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


def _blanked(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells


# Ids are encoded a chunk at a time, so that their text is never all in memory


def encode_ids(cells: pl.Series, is_time: bool) -> Column:
    """Cells of any type, with names as text."""
    if not (cells.dtype.is_numeric() or cells.dtype.is_temporal()):
        cells = _as_text(cells, is_time)
    if 2 * len(cells.head(1000).rle()) >= min(len(cells), 1000):
        ids = encode(cells)
        return Column(ids.codes, _as_text(ids.names, is_time))
    # An arrival's id and time stand in all its rows, and need looking up only once.
    lengths, heads = cells.rle().struct.unnest()
    ids = encode(heads)
    return Column(np.repeat(ids.codes, lengths.to_numpy()), _as_text(ids.names, is_time))


def _as_text(cells: pl.Series, is_time: bool) -> pl.Series:
    if cells.dtype.is_nested():
        return cells.cast(pl.List(pl.String)).list.join("|")
    if cells.dtype == pl.Duration:
        cells = cells.dt.total_microseconds() / 1e6
    if cells.dtype.is_float():
        # pandas turns whole numbers into floats when one is missing.
        return cells.fill_nan(None).cast(pl.String).str.strip_suffix(".0")
    if cells.dtype == pl.Datetime and not is_time:
        return cells.cast(pl.String).str.replace(r" 00:00:00(\.0+)?$|\.0+$", "")
    try:
        return cells.cast(pl.String)
    except pl.exceptions.ComputeError:
        return cells.bin.encode("hex")  # bytes that are no text, as a UUID is stored


def join_ids(
    chunks: list[Column], empty: Collection[str], words: Collection[str], has_escapes: bool
) -> Column:
    """One column without padding and escapes, in which names that then look the same are merged.

    Names in `empty`, and in any case those in `words`, are empty cells.
    """
    typed = pl.concat([pl.Series(dtype=pl.String), *(chunk.names for chunk in chunks)]).rechunk()
    names = typed.str.strip_chars(ID_PADDING)
    names = unescape_formulas(names) if has_escapes else names
    is_empty = names.is_in(["", *map(str.strip, empty)])
    if words and names.str.len_bytes().le(max(len(word.encode()) for word in words)).any():
        is_empty |= names.str.to_lowercase().is_in(words)
    keys = _blanked(canonical(names), is_empty)
    is_first = keys.is_first_distinct() & keys.is_not_null()
    codes = np.where(is_first, np.cumsum(is_first.to_numpy()) - 1, NONE).astype(np.int32)
    # Most names are met once, so only those that recur are looked up.
    recurs = keys.is_in(keys.filter(~is_first).unique().implode()).fill_null(False)
    codes[recurs] = encode(keys.filter(recurs)).spread(codes[recurs & is_first])
    own = np.split(codes, np.cumsum([len(chunk.names) for chunk in chunks]))
    parts = [chunk.spread(codes) for chunk, codes in zip(chunks, own, strict=False)]
    return Column(np.concatenate([np.zeros(0, np.int32), *parts]), names.filter(is_first))


# Numbers


def without_point(number: str) -> str:
    """The typed number 1.234 as 1234e-3, which either decimal mark reads alike."""
    sign, digits, exponent = Decimal(number).as_tuple()
    return f"{'-' * sign}{''.join(map(str, digits))}e{exponent}"


@dataclass(frozen=True)
class Readings:
    """A column's numbers, by each decimal mark that fits all its cells.

    Attributes:
        doubtful: The first cell that the two marks read differently, if there is one.
        place: Of that cell.
    """

    by_mark: dict[str, Floats]
    doubtful: str = ""
    place: str = ""


@dataclass(frozen=True)
class Cells:
    """One file's column of numbers, as it stands there.

    Attributes:
        place: Says where a row's cell is.
        marks: The decimal marks to try.
        no_edge: The values that mean no edge. It is given for edges' values only.
        advice: What to add when a cell is no number.
    """

    cells: pl.Series
    place: Callable[[int], str]
    marks: str
    no_edge: Collection[str] | None = None
    advice: str = ""

    def numbers(self) -> Readings:
        cells, doubtful = self.cells, None
        no_edge = pl.Series([word.strip().lower() for word in self.no_edge or ()], dtype=pl.String)
        if cells.dtype.is_numeric():
            # By way of text, the float32 nearest to 0.1 becomes 0.1, and six of them fit a budget of 0.6.
            is_exact = cells.dtype.is_integer() or cells.dtype == pl.Float64
            read = dict.fromkeys(self.marks, (cells if is_exact else cells.cast(pl.String)).cast(pl.Float64))
        else:
            text = cells.cast(pl.String)
            if len(no_edge):
                text = _blanked(text, text.str.strip_chars().str.to_lowercase().is_in(no_edge.to_list()))
            if not (read := _cast(text, self.marks)):
                read = self._read_dressed(text)
                doubtful = _first(read["."] != read[","]) if len(read) == 2 else None
        by_mark = {}
        for mark, numbers in read.items():
            if len(no_edge):
                numbers = _blanked(numbers, numbers.is_in(no_edge.cast(pl.Float64, strict=False).implode()))
            if (row := _first(~(numbers.abs() <= LARGEST_NUMBER))) is not None:
                limit = f"is past the limit of {LARGEST_NUMBER:g}. Use a larger unit."
                is_finite = np.isfinite(numbers[row])
                raise self._error(row, limit if is_finite else f"is not a finite number. {self._fix(row)}")
            by_mark[mark] = numbers.to_numpy(writable=True)
        return (
            Readings(by_mark)
            if doubtful is None
            else Readings(by_mark, cells[doubtful], self.place(doubtful))
        )

    def _read_dressed(self, cells: pl.Series) -> dict[str, pl.Series]:
        text = self._undress(cells)
        both = {mark: _ungrouped(text, mark) for mark in ".,"}
        failures = {mark: _first(both[mark].is_null() & text.is_not_null()) for mark in self.marks}
        if read := {mark: both[mark] for mark in self.marks if failures[mark] is None}:
            return read
        rows = sorted(row for row in failures.values() if row is not None)
        if all(numbers[rows[-1]] is None for numbers in both.values()):
            trouble = f"is not a number. {self._fix(rows[-1])}{self.advice}"
        elif len(self.marks) == 1:
            trouble = f"is not a number with --decimal {self.marks} as stated. Mend the cell or the option."
        else:
            trouble = f"has another decimal mark than {cells[rows[0]]!r} above it. Use one mark throughout."
        raise self._error(rows[-1], trouble)

    def _undress(self, cells: pl.Series) -> pl.Series:
        """Without padding and currency, with a plain sign in front, and with a percentage as an exponent."""
        text = cells.str.replace_all(r"[\s\u200b\ufeff]+", " ").str.strip_chars()
        if not text.str.contains(r"[^0-9.,]|^$").any():
            return text
        currencies = text.str.extract(CURRENCY, 0)
        currency = currencies.drop_nulls().first()
        if currency and (row := _first(currencies != currency)) is not None:
            raise self._error(row, f"is in another currency than the {currency!s} above it. Convert it.")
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

    def _error(self, row: int, trouble: str) -> InputError:
        return InputError(f"{self.place(row)}: {str(self.cells[row])[:60]!r} {trouble}")

    def _fix(self, row: int) -> str:
        cell = str(self.cells[row])
        if self.no_edge is None or any(letter.isdecimal() for letter in cell):
            return "Write a number, such as 12 or 0.5."
        return f"Write a number; for no edge, leave the cell empty or give --no-edge {cell[:60]!r}."

    def features(self) -> Readings:
        """Numbers, where true and false are 1 and 0."""
        if self.cells.dtype.is_numeric():
            return self.numbers()
        text = self.cells.cast(pl.String).str.replace(r"(?i)^\s*(true|yes)\s*$", "1")
        return replace(self, cells=text.str.replace(r"(?i)^\s*(false|no)\s*$", "0")).numbers()

    def seconds(self, unit: str | None, has_types: bool) -> Readings:
        """Durations. `unit` is that of plain numbers, where the user or the header states one."""
        cells = self.cells
        factors = pl.repeat(UNITS[unit or "s"], len(cells), dtype=pl.Float64, eager=True)
        exact = pl.repeat(None, len(cells), dtype=pl.Float64, eager=True)  # of cells that are no one number
        if cells.dtype in (pl.Duration, pl.Time):
            exact, cells = cells.cast(pl.Duration("us")).cast(pl.Int64) / SECOND, exact
        elif not cells.dtype.is_numeric() and cells.cast(pl.String).str.contains(r"[^\d.,]").any():
            text = cells.cast(pl.String).str.strip_chars()
            if has_types:
                exact = _workbook_seconds(text)
                text = text.set(exact.is_not_null(), None)
            number, own = text.str.extract_groups(_NUMBER_AND_UNIT).struct.unnest()
            factors = own.str.to_lowercase().replace_strict(UNITS, default=factors, return_dtype=pl.Float64)
            has_parts = text.str.contains(_SEVERAL_PARTS).fill_null(False)
            if has_parts.any():
                exact = exact.fill_null(self._in_parts(_blanked(text, ~has_parts), unit))
            cells = number.fill_null(text).set(has_parts, None)
        read, factor, known = replace(self, cells=cells).numbers(), factors.to_numpy(), exact.to_numpy()

        def scaled(numbers: Floats) -> Floats:
            # To the microsecond, as times are: 0.1 h is 360 seconds, and not a hair more.
            return np.select([~np.isnan(known), factor != 1], [known, (numbers * factor).round(6)], numbers)

        return replace(read, by_mark={mark: scaled(numbers) for mark, numbers in read.by_mark.items()})

    def _in_parts(self, text: pl.Series, unit: str | None) -> pl.Series:
        """The seconds of such as 0:30:00, 1h 30m and PT30M."""
        import pandas as pd

        short = r"^(-?\d+:\d\d)$"
        is_short = text.str.contains(short)
        if unit is None and (row := _first(is_short)) is not None:
            fix = "Give --duration-unit hours or minutes, the unit of its first part."
            raise self._error(row, f"could be hours and minutes, or minutes and seconds. {fix}")
        spelled = text.str.replace(short, "${1}:00").str.to_lowercase()
        # pandas knows these units in the singular only, and skips a comma, which would make 1,5h into 15h.
        spelled = spelled.str.replace_all(r"(hr|min|sec)s", "${1}").str.replace_all(r"(\d),(\d)", "${1}.${2}")
        spans = pd.to_timedelta(text.zip_with(text.str.contains("^-?P"), spelled).to_list(), errors="coerce")
        seconds = pl.Series(np.array(spans.total_seconds()), nan_to_null=True)
        if (row := _first(seconds.is_null() & text.is_not_null())) is not None:
            raise self._error(row, "is not a duration. Write one as 1800, 30 min or 0:30:00.")
        return seconds if UNITS[unit or "s"] >= UNITS["h"] else (seconds / 60).zip_with(is_short, seconds)


def _first(flags: pl.Series) -> int | None:
    return int(flags.arg_true()[0]) if flags.any() else None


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
