"""Ids of any type as text, with one dictionary for all the chunks and files of a column."""

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE
from matchwright.data.limits import ID_PADDING
from matchwright.readers.numbers import EMPTY_WORDS
from matchwright.readers.table import Ids, canonical, encode, inverted, unescape_formulas

_TIMES = ("time", "start", "end", "shift_start", "shift_end")
# NA is also North America, so it stays a name.
_NO_NAMES = [word for word in EMPTY_WORDS if word != "na"]


class IdColumn:
    def __init__(self, name: str, empty: tuple[str, ...], is_verbatim: bool) -> None:
        self._is_verbatim = is_verbatim  # of a format that needs no escapes
        self._name, self._empty = name, ["", *(word.strip() for word in empty)]
        self._dictionary = pl.Categorical(pl.Categories.random())
        self._announced = [pl.Series([], dtype=self._dictionary)]
        self._parts: list[pl.Series] = []

    def announce(self, names: list[str]) -> None:
        """Names that come first, and exist even if no row has them."""
        self._announced.append(pl.Series(names).cast(self._dictionary))

    def add(self, cells: pl.Series) -> None:
        if cells.dtype.is_numeric() or cells.dtype.is_temporal():
            ids = encode(cells)
            codes = pl.Series(ids.codes)
            names = self._as_text(ids.names).cast(self._dictionary)
            self._parts.append(names.gather(codes.set(codes == NONE, None)))
        else:
            self._parts.append(self._as_text(cells).cast(self._dictionary))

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

    def finish(self) -> Ids:
        """Names are in order of first appearance, whatever codes the dictionary gave them."""
        skipped = sum(map(len, self._announced))
        cells = pl.concat([*self._announced, *self._parts])
        self._parts.clear()
        physical = cells.to_physical().cast(pl.Int32).fill_null(NONE).to_numpy()
        first = np.full(physical.max(initial=NONE) + 2, len(cells), np.int32)  # NONE is the last
        np.minimum.at(first, physical, np.arange(len(cells), dtype=np.int32))
        order = np.argsort(first[:-1])[: np.count_nonzero(first[:-1] < len(cells))]
        tidy = self._tidied(cells.gather(first[order]).cast(pl.String))
        return Ids(
            np.append(tidy.codes, np.int32(NONE))[inverted(order, len(first))][physical[skipped:]], tidy.names
        )

    def _tidied(self, typed: pl.Series) -> Ids:
        """Without padding and escapes; names that then look the same are merged."""
        names = typed.str.strip_chars(ID_PADDING)
        if not self._is_verbatim:
            names = unescape_formulas(names)
        is_empty = names.is_in(self._empty)
        if self._name in _TIMES:
            is_empty |= names.str.to_lowercase().is_in((*EMPTY_WORDS, "nat"))
        elif self._name in ("group", "topics"):
            is_empty |= names.str.to_lowercase().is_in(_NO_NAMES)
        keys = canonical(names)
        if not is_empty.any() and keys.equals(typed):
            return Ids(np.arange(len(names), dtype=np.int32), names)
        codes = encode(keys.set(is_empty, None)).codes
        return Ids(codes, names.filter(pl.Series(codes).is_first_distinct() & ~is_empty))
