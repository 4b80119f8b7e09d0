"""A hotel's bookings as bundles: a stay takes one room of its type for each of its nights.

An episode is one week of nights, from Monday, and lasts from a year before that week until its end. Its
resources are the room types on each weekday. A stay that runs into another week is a request in each, with
its price shared by nights.
"""

import re
from collections.abc import Mapping
from dataclasses import replace
from datetime import date, datetime, timedelta
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from pydantic import ValidationError

from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError, suggest
from matchwright.files import stamped_folder
from matchwright.readers.arrivals import drop_repeats
from matchwright.readers.columns import Wanted, plain
from matchwright.readers.loading import load_tables
from matchwright.readers.locate import locate, main_files
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import Table
from matchwright.readers.times import parse_times, to_local
from matchwright.readers.writing import write_table

_COLUMNS = {"booked": "time", "check_in": "start", "check_out": "end", "room_type": "type", "price": "value"}
_WEEKDAYS = ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")
_WEEK, _OPENS_BEFORE = timedelta(weeks=1), timedelta(weeks=53)
_LONGEST_STAY = 366
_OFFSET = r"(\d:\d\d(?:[.,]\d+)?) ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_CHANGES_A_BOOKING = re.compile(
    r".*(cancel|no ?show).*|(.* )?status|((number|no\.?|num)( of)? )?rooms|quantity"
)

Options = dict[str, dict[str, Any]]


class Hotel:
    """Turns bookings into tables to learn from, and into live requests.

    Args:
        rooms: How many there are of each type.
    """

    def __init__(self, rooms: Mapping[str, int]) -> None:
        for name, count in rooms.items():
            if not str(count).isdecimal():
                raise InputError(f"rooms: {count!r} is no number of {name!r} rooms. Give one such as 40.")
        self._rooms = {str(name): int(count) for name, count in rooms.items()}

    def week(self, monday: str) -> dict[str, Any]:
        """The fields that start a week's live episode.

        Args:
            monday: The week, as `requests` names it.
        """
        first = datetime.fromisoformat(monday)
        nights = {f"{name} {day}": count for name, count in self._rooms.items() for day in _WEEKDAYS}
        return {"id": monday, "capacities": nights, "start": first - _OPENS_BEFORE, "end": first + _WEEK}

    def requests(
        self, check_in: date | str, check_out: date | str, room_type: str, price: float
    ) -> dict[str, Options]:
        """By week, the `options` of a stay's live request.

        Args:
            check_in: The first night's date.
            check_out: The morning after the last.
            room_type: One of the hotel's.
            price: Of the whole stay.
        """
        if room_type not in self._rooms:
            raise InputError(f"room_type: there is no {room_type!r}. {suggest(str(room_type), self._rooms)}")
        try:
            first, stop = (date.fromisoformat(str(day)[:10]) for day in (check_in, check_out))
        except ValueError as error:
            raise InputError(f"check_in, check_out: {error}. Write dates as 2026-03-06.") from None
        count, nights = (stop - first).days, dict[str, list[str]]()
        if not 0 < count <= _LONGEST_STAY:
            raise InputError(f"check_out: {stop} makes {count} nights. Give 1 to {_LONGEST_STAY}.")
        for night in (first + timedelta(days=index) for index in range(count)):
            monday = night - timedelta(days=night.weekday())
            nights.setdefault(monday.isoformat(), []).append(f"{room_type} {_WEEKDAYS[night.weekday()]}")
        return {
            monday: {room_type: {"value": price * len(uses) / count, "uses": uses}}
            for monday, uses in nights.items()
        }

    def write_tables(
        self,
        log: Any,
        folder: str | PathLike[str],
        column: Mapping[str, str] | None = None,
        price_per: str | None = None,
        **flags: Any,
    ) -> list[str]:
        """Write a log of bookings as tables for `--data`, and return what a reader of them should know.

        Args:
            log: A path or a frame, with the columns booked, check_in, check_out, room_type and price.
            folder: A new one, or one that this wrote before.
            column: Your names for those columns.
            price_per: "stay" or "night". By default it is the stay's, unless prices look like nightly rates.
            **flags: Those of the file's format, such as `date_format`, `drop_bad_rows` and `ignore`.
        """
        notes = Notes()
        stays = self._read(log, column or {}, price_per, flags, notes)
        mondays = _whole_weeks(stays)
        edges, split = [], 0
        for line, booked, check_in, check_out, room_type, price in stays.iter_rows():
            parts = self.requests(check_in, check_out, room_type, price)
            split += len(parts) > 1
            for monday in parts.keys() & mondays.keys():
                first, option = mondays[monday], parts[monday][room_type]
                time = min(max(booked, first - _OPENS_BEFORE), first + _WEEK - timedelta(seconds=1))
                edges += [(monday, line, time, room_type, night, option["value"]) for night in option["uses"]]
        weeks = [self.week(monday) for monday in mondays]
        rooms = [(week["id"], *night) for week in weeks for night in week["capacities"].items()]
        spans = [(week["id"], week["start"], week["end"]) for week in weeks]
        with stamped_folder(Path(folder)) as draft:
            for name, rows, columns in (
                ("edges", edges, ["episode", "arrival", "time", "option", "resource", "value"]),
                ("resources", rooms, ["episode", "resource", "capacity"]),
                ("episodes", spans, ["episode", "start", "end"]),
            ):
                table = pl.DataFrame(rows, columns, orient="row").sort("episode", maintain_order=True)
                write_table(table, draft / f"{name}.csv")
        left_out = [entry for entry in notes.left_out if entry.what == "row"]
        return [
            f"{len(weeks):,} weeks, from {min(mondays)} to {max(mondays)}. Weeks that the log holds only in "
            "part are left out.",
            f"{split:,} of {len(stays):,} stays run past a Sunday night, and are a request in each week.",
            *(f"Rows left out since {entry.reason}: {entry.count:,}." for entry in left_out),
            *(f"warning: {doubt.message}" for doubt in notes.doubts),
        ]

    def _read(
        self, log: Any, named: Mapping[str, str], price_per: str | None, flags: dict[str, Any], notes: Notes
    ) -> pl.DataFrame:
        for name in named.keys() - _COLUMNS.keys():
            raise InputError(f"--column: bookings have no column {name!r}. {suggest(name, _COLUMNS)}")
        columns = {ours: named.get(name, name) for name, ours in _COLUMNS.items()}
        if isinstance(flags.get("ignore"), str):
            flags["ignore"] = [flags["ignore"]]
        try:
            source = Source(path=log, columns=columns, **flags)
        except ValidationError as invalid:
            error = invalid.errors()[0]
            raise InputError(f"{error['loc'][0]}: {error['msg'].removeprefix('Value error, ')}") from None
        wanted = Wanted("bookings", tuple(_COLUMNS.values()), True, source, notes)
        files = main_files(locate(source, Path(), notes))
        table = load_tables({"bookings": files}, {"bookings": wanted})[0]["bookings"]
        for name, ours in _COLUMNS.items():
            if ours not in table:
                raise table.missing(name)
        for header in table.unused:
            if _CHANGES_A_BOOKING.fullmatch(plain(header)) and not source.ignores(header):
                raise InputError(
                    f"{table.path}: each row would count as one room that is paid for, whatever the column "
                    f"{header!r} says. Remove the rows of cancelled bookings, give each room a row, and then "
                    f"give --ignore {header!r}."
                )
        drop_repeats(table, rows_are_distinct=True)
        screen = table.screen
        is_bad = np.any([screen(~table[one].is_filled, one, "is empty", "Fill it in") for one in columns], 0)
        booked, check_in, check_out = (_times(table, one) for one in ("time", "start", "end"))
        nights, types = check_out // DAY - check_in // DAY, table["type"]
        is_known = types.spread(types.names.is_in(list(self._rooms)).to_numpy(), False)
        is_stay = (nights > 0) & (nights <= _LONGEST_STAY)
        is_bad |= screen(~is_bad & ~is_stay, "end", f"is not 1 to {_LONGEST_STAY} nights after check-in")
        is_bad |= screen(~is_bad & (booked > check_out), "time", "is after check-out")
        is_bad |= screen(~is_bad & ~is_known, "type", "has no rooms", "Give their number with --rooms TYPE=N")
        rows = np.flatnonzero(~is_bad)
        if not len(rows):
            raise InputError(f"{table.path}: no row is left. Run without --drop-bad-rows to see why.")
        times = {"booked": booked, "check_in": check_in, "check_out": check_out}
        return pl.DataFrame(
            {
                "line": rows,
                **{name: pl.Series(cells[rows]).cast(pl.Datetime("us")) for name, cells in times.items()},
                "room_type": types.names.gather(types.codes[rows]),
                "price": _of_stays(table["value"].values[rows], nights[rows], price_per, table),
            }
        ).sort("booked", maintain_order=True)


def _times(table: Table, column: str) -> np.ndarray:
    """As the hotel's clocks show them, since midnight in Berlin is still the night before in UTC."""
    ids, source = table[column], table.source
    if source.time_zone is None:  # the offset that a cell states is the hotel's
        ids = replace(ids, names=ids.names.str.replace(_OFFSET, "${1}"))
        source = source.with_date_format(source.date_format and re.sub(r" ?%[:#]*z", "", source.date_format))
    return ids.spread(to_local(parse_times(ids, source, "date").values, source.zone), 0)


def _of_stays(price: np.ndarray, nights: np.ndarray, price_per: str | None, table: Table) -> np.ndarray:
    """A stay's price grows with its nights, and a nightly rate does not."""
    if price_per not in (None, "stay", "night"):
        raise InputError(f"--price-per: {price_per!r} will not do. Give stay or night.")
    is_paid = price > 0
    if price_per is None and len(np.unique(nights[is_paid])) > 1:
        growth = np.polyfit(np.log(nights[is_paid]), np.log(price[is_paid]), 1)[0]
        if growth < 0.5:
            raise InputError(
                f"{table.path}: the column {table.headers['value']!r} hardly grows with the nights, as if it "
                "held nightly rates. Give --price-per night, or --price-per stay."
            )
    return price * nights if price_per == "night" else price


def _whole_weeks(stays: pl.DataFrame) -> dict[str, datetime]:
    """Those that are over, and whose early bookings the log holds too."""
    booked, check_in = stays["booked"].to_list(), stays["check_in"].to_list()
    lead = sorted(start - made for start, made in zip(check_in, booked, strict=True))[len(booked) * 19 // 20]
    first, last = max(booked[0] + lead, min(check_in)), min(booked[-1], max(check_in))
    monday = datetime(first.year, first.month, first.day) + timedelta(days=-first.weekday() % 7)
    mondays = [monday + index * _WEEK for index in range((last + timedelta(days=1) - monday) // _WEEK)]
    if not mondays:
        raise InputError(
            f"The log holds no whole week: its bookings were made from {booked[0]:%Y-%m-%d} to "
            f"{booked[-1]:%Y-%m-%d}, up to {lead.days} days ahead. Give a longer log."
        )
    return {f"{one:%Y-%m-%d}": one for one in mondays}
