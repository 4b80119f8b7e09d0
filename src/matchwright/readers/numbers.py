"""Numbers as people write them. Unless the mark is stated, a column is read with both until one fails."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from decimal import Decimal

import numpy as np
import polars as pl

from matchwright.data.arrays import Floats
from matchwright.data.limits import LARGEST_NUMBER
from matchwright.errors import InputError

EMPTY_WORDS = ("", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "\\n", "-", "\u2013", "\u2014")

CURRENCY = r"(?:[A-Z]{1,2}\$|\p{Sc}|USD|EUR|GBP|CHF|JPY|CNY|INR|CAD|AUD|SEK|NOK|DKK|PLN|CZK|BRL|kr\.?|zł|Kč)"
_FULL_WIDTH = {chr(ord(narrow) + 0xFEE0): narrow for narrow in "0123456789.,+-%"}
_NOT_FINITE = r"(?i)^[+-]?(nan|inf|infinity|∞)$"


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
    """One column of one file. An empty cell is NaN."""

    place: Callable[[int], str]  # of a line
    stated_mark: str | None
    marks: Marks
    has_types: bool  # cells that are numbers in the file reach us with points, whatever the user's mark
    no_edge: Collection[str] | None = None  # given for edges' values only
    takes_flags: bool = False  # whether true and false are 1 and 0
    advice: str = ""
    readings: dict[str, list[Floats]] = field(default_factory=lambda: {".": [], ",": []})
    failures: dict[str, tuple[int, str]] = field(default_factory=dict)
    doubtful: tuple[int, str] | None = None  # the first cell that the marks read differently
    currency: str | None = None

    def __post_init__(self) -> None:
        if self.stated_mark:
            self.readings = {self.stated_mark: []}

    def add(self, cells: pl.Series, lines: pl.Series) -> None:
        if cells.dtype.is_numeric():
            # By way of text, the float32 nearest to 0.1 becomes 0.1, and six of them fit a budget of 0.6.
            is_exact = cells.dtype.is_integer() or cells.dtype == pl.Float64
            numbers = (cells if is_exact else cells.cast(pl.String)).cast(pl.Float64)
            if self.no_edge:
                numbers = _without(numbers, numbers.is_in(self._no_edge_numbers()))
            readings = dict.fromkeys(self.readings, numbers)
        else:
            readings = self._read_text(cells.cast(pl.String), lines)
        for mark, numbers in readings.items():
            beyond = ~(numbers.abs() <= LARGEST_NUMBER)
            if beyond.any():
                row = int(beyond.arg_true()[0])
                raise self._out_of_range(lines[row], str(cells[row]), numbers[row])
            self.readings[mark].append(numbers.to_numpy())

    def _read_text(self, cells: pl.Series, lines: pl.Series) -> dict[str, pl.Series]:
        if self.no_edge:
            cells = _without(cells, cells.str.strip_chars().str.to_lowercase().is_in(self._no_edge_words()))
        if self.takes_flags:
            cells = cells.str.replace(r"(?i)^\s*(true|yes)\s*$", "1")
            cells = cells.str.replace(r"(?i)^\s*(false|no)\s*$", "0")
        quickly = self._read_bare(cells, lines)
        if quickly is not None:
            return quickly
        text = self._undress(cells, lines)
        readings = {}
        for mark in list(self.readings):
            numbers = _parse(text, mark)
            if numbers.null_count() > text.null_count():
                row = int((numbers.is_null() & text.is_not_null()).arg_true()[0])
                self.failures[mark] = (lines[row], cells[row])
                del self.readings[mark]
            else:
                readings[mark] = numbers
        if not readings:
            raise self._not_a_number()
        if len(readings) == 2 and self.doubtful is None and (differ := readings["."] != readings[","]).any():
            row = int(differ.arg_true()[0])
            self.doubtful = (lines[row], cells[row])
        return readings

    def _read_bare(self, cells: pl.Series, lines: pl.Series) -> dict[str, pl.Series] | None:
        """The quick way, for digits with one kind of mark that cannot be grouping them."""
        for mark in list(self.readings):
            other = "," if mark == "." else "."
            if mark == "," and cells.str.contains(".", literal=True).any():
                continue
            digits = cells if mark == "." else cells.str.replace(",", ".", literal=True)
            numbers = digits.cast(pl.Float64, strict=False)
            if numbers.null_count() > cells.null_count():
                continue
            marked = (
                cells.str.contains(mark, literal=True).arg_true().head(100).to_list()
                if other in self.readings
                else []
            )
            if not marked:
                return dict.fromkeys(self.readings, numbers)
            for row in marked:
                if not re.fullmatch(r"[+-]?[1-9]\d{0,2}[.,]\d{3}([eE].*)?", cells[row]):
                    self.failures[other] = (lines[row], cells[row])
                    del self.readings[other]
                    return {mark: numbers}
        return None

    def _undress(self, cells: pl.Series, lines: pl.Series) -> pl.Series:
        """Without padding and currency, with a plain sign in front, and with a percentage as an exponent."""
        text = cells.str.replace_all(r"[\s\u200b\ufeff]+", " ").str.strip_chars()
        if text.str.contains(r"[^0-9.,]|^$").any():
            currencies = text.str.extract(CURRENCY, 0)
            self.currency = self.currency or next(iter(currencies.drop_nulls().head(1)), None)
            if self.currency and (other := currencies != self.currency).any():
                row = int(other.arg_true()[0])
                raise InputError(
                    f"{self.place(lines[row])}: {cells[row]!r} is in another currency than the "
                    f"{self.currency} above it. Convert the column to one currency."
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
            text = _without(text, text.str.to_lowercase().is_in(EMPTY_WORDS))
        return text

    @property
    def proven_mark(self) -> str | None:
        return next(iter(self.readings)) if len(self.readings) == 1 else None

    def finish(self, proven: Collection[str], separator: str | None) -> Floats:
        """`proven` are the marks that the file's other columns leave no doubt about."""
        mark = self.proven_mark or "."
        if self.doubtful is not None and self.proven_mark is None:
            line, cell = self.doubtful
            if self.has_types and "," not in cell:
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
        values = np.concatenate(self.readings[mark] or [np.zeros(0)])
        self.readings.clear()
        if self.no_edge:
            values[np.isin(values, self._no_edge_numbers())] = np.nan
        return values

    def _no_edge_words(self) -> list[str]:
        return [word.strip().lower() for word in self.no_edge or ()]

    def _no_edge_numbers(self) -> list[float]:
        return pl.Series(self._no_edge_words()).cast(pl.Float64, strict=False).drop_nulls().to_list()

    def _not_a_number(self) -> InputError:
        (first_line, first), (line, cell) = min(self.failures.values()), max(self.failures.values())
        text = self._undress(pl.Series([cell]), pl.Series([line]))
        is_number = any(_parse(text, mark).null_count() == 0 for mark in ".,")
        if self.stated_mark and is_number:
            return InputError(
                f"{self.place(line)}: {cell!r} is not a number with --decimal {self.stated_mark} as stated. "
                "Mend the cell or the option."
            )
        if first_line < line and is_number:
            return InputError(
                f"{self.place(line)}: {cell!r} has another decimal mark than {first!r} above it. "
                "Use one mark throughout the column."
            )
        return InputError(
            f"{self.place(line)}: {cell[:60]!r} is not a number. {self._fix(cell)}{self.advice}"
        )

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


def _without(cells: pl.Series, unwanted: pl.Series) -> pl.Series:
    return cells.set(unwanted.fill_null(False), None) if unwanted.any() else cells


def _parse(text: pl.Series, mark: str) -> pl.Series:
    """Null where a cell is not a number with this decimal mark."""
    group = rf"[{',' if mark == '.' else '.'} '\u2019_]"
    whole = (
        rf"[0-9]*|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+|[1-9][0-9]?(?:{group}[0-9]{{2}})+{group}[0-9]{{3}}"
    )
    fits = text.str.contains(rf"^[+-]?(?:{whole})(?:[{mark}][0-9]*)?(?:[eE][+-]?[0-9]+)?$|{_NOT_FINITE}")
    digits = text.str.replace_all(group, "").str.replace(",", ".", literal=True)
    return _without(digits.cast(pl.Float64, strict=False), ~fits)
