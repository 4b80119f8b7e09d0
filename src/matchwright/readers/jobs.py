"""How long jobs take, and the refusal of logs whose jobs a backtest would get wrong.

A job holds its resource from its arrival on, and without --carry-over every episode starts with everything
free.
"""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats, Indices, Offsets, offsets, owners
from matchwright.data.wall_clock import FIRST_DATE
from matchwright.errors import InputError
from matchwright.files import STAMP
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.cells import UNITS
from matchwright.readers.settings import Source
from matchwright.readers.table import Ids, Table, first_true
from matchwright.readers.times import (
    DAY,
    HOUR,
    NO_TIME,
    Moments,
    column_times,
    next_showing,
    parse_times,
    period_start,
    times_beside,
    to_local,
)

LONGEST_DURATION = 1e10
"""In seconds, about 300 years. A time plus a few of these still fits the microseconds of 64 bits."""

_AHEAD, _MOST_AHEAD = HOUR, 0.05
"""A log is one of bookings if more than this share of its jobs start this long after they arrive."""

_LATER = 600 * SECOND
_MOST_CARRIED = 0.05
"""The share of the resources that arrivals may find free only because a new episode has begun."""


def job_seconds(table: Table, owner: Indices, arrivals: Arrivals) -> Floats:
    """Each row's duration, or the time from its arrival to its end. NaN where no cell gives it."""
    column = duration_column(table)
    seconds = table.numbers.get("duration", np.full(len(table), np.nan))
    if column != "end" and ("end" not in table or _is_named("duration", table)):
        return seconds
    time = arrivals.moments.values[owner]
    ends = times_beside(arrivals.moments, table, "end")
    has_end = ends.values != NO_TIME
    end = np.where(has_end, ends.values, time)
    if ends.kind == "time of day":
        end = next_showing(end, time, arrivals.zone)
        table.notes.say("An end with no date is the next time that the clock shows it.")
    elif arrivals.moments.has_dates:
        time, end = _as_clocks_went_back(arrivals.moments, owner, ends, None if column == "end" else seconds)
    elapsed = np.where(has_end, (end - time) / SECOND, np.nan)
    if column == "end":
        table.notes.say(f"A job lasts from its arrival's time until {table.headers['end']!r}.")
        return elapsed
    row = first_true(np.abs(elapsed - seconds) >= 60)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'duration')}: the duration is {seconds[row]:g} seconds, but the end "
            f"{table.cell(row, 'end')} is {elapsed[row]:g} seconds after the arrival. Give --duration-unit, "
            "or leave one of the two columns out with --ignore."
        )
    return np.where(np.isnan(seconds), elapsed, seconds)


def duration_column(table: Table) -> str | None:
    """Of a duration and an end, the one that the user has named comes first."""
    if "end" in table and ("duration" not in table or _is_named("end", table)):
        return "end"
    return "duration" if "duration" in table else None


def _is_named(column: str, table: Table) -> bool:
    return bool({column, f"{table.name}.{column}"} & table.source.columns.keys())


def bad_durations(table: Table, column: str, seconds: Floats) -> np.ndarray:
    """The rows to leave out. Without --drop-bad-rows, the first of them is refused."""
    trouble = "is before its arrival's time" if column == "end" else "is negative"
    fix = "Mend it" if column == "end" else "Give 0 or more"
    is_bad = table.screen(seconds < 0, column, trouble, fix)
    return is_bad | table.screen(seconds > LONGEST_DURATION, column, "is more than 300 years", "Mend it")


def _as_clocks_went_back(
    arrivals: Moments, owner: Indices, ends: Moments, stated: Floats | None
) -> tuple[Offsets, Offsets]:
    """Each row's start and end. Within the repeated hour, they give the duration nearest to the usual one.

    An arrival whose job thus starts in the second pass of the hour moves there.
    """
    has_end, first = ends.values != NO_TIME, arrivals.values[owner]
    starts = np.array([first, arrivals.second_showings()[owner]])
    stops = np.where(has_end, np.array([ends.values, ends.second_showings()]), first)
    rows = np.flatnonzero(has_end & ((starts[0] != starts[1]) | (stops[0] != stops[1])))
    if not len(rows):
        return first, stops[0]
    usual = np.full(len(rows), np.median(np.abs(stops[0] - first)[has_end]) if has_end.sum() > 2 else 0.0)
    if stated is not None:
        usual = np.where(np.isnan(stated[rows]), usual, stated[rows] * SECOND)
    elapsed = (stops[None, :, rows] - starts[:, None, rows]).reshape(4, -1)
    start, stop = np.divmod(np.argmin(np.where(elapsed < 0, np.inf, np.abs(elapsed - usual)), axis=0), 2)
    stops[0, rows] = stops[stop, rows]
    arrivals.values[owner[rows]] = starts[start, rows]
    return arrivals.values[owner], stops[0]


@dataclass(frozen=True)
class Durations:
    """Seconds, or NaN where no cell gives them. An edge's own come before its arrival's."""

    of_row: Floats  # of the edges table
    of_arrival: Floats

    def of_edges(self, rows: np.ndarray, arrival: np.ndarray) -> Floats:
        return np.where(np.isnan(self.of_row[rows]), self.of_arrival[arrival], self.of_row[rows])


def find_durations(edges: Table, is_edge: np.ndarray, arrivals: Arrivals) -> dict[str, Durations]:
    """By field of `Episodes`. Rows that --drop-bad-rows leaves out go from `is_edge` and from `arrivals`."""
    is_typed = arrivals.tables[-1] is not edges
    if is_typed and duration_column(edges) == "end":
        raise InputError(
            f"{edges.path}: edges by type have no time, so they have no end. Give them a duration, or move "
            f"the column {edges.headers['end']!r} to the arrivals table."
        )
    given: dict[str, Durations] = {}
    for table in (edges, *(table for table in arrivals.tables if table is not edges)):
        owner = arrivals.owners[-1 if table is edges else 0]
        columns = {}
        column = duration_column(table)
        if column is not None:
            is_plain = table is edges and is_typed
            seconds = table.numbers[column] if is_plain else job_seconds(table, owner, arrivals)
            columns["duration"] = (column, seconds)
        if "actual_duration" in table:
            columns["actual_duration"] = ("actual_duration", table.numbers["actual_duration"])
        for name, (column, seconds) in columns.items():
            empty = Durations(np.full(len(edges), np.nan), np.full(len(arrivals), np.nan))
            found = given.setdefault(name, empty)
            if table is edges:
                found.of_row[:] = np.where(is_edge, seconds, np.nan)
                is_edge &= ~bad_durations(table, column, found.of_row)
            else:
                found.of_arrival[owner] = seconds
                arrivals.is_kept[owner[bad_durations(table, column, seconds)]] = False
    if "duration" not in given:
        raise edges.missing(
            "duration", ", or its end time with --column end=NAME, since --returning needs one"
        )
    if not is_typed and (column := duration_column(edges)) is not None:
        owner = arrivals.owners[-1]
        is_empty = is_edge & np.isnan(given["duration"].of_edges(np.arange(len(edges)), owner))
        is_edge &= ~edges.screen(is_empty, column, "is empty", "Fill it in")
    return given


def duration_fields(
    given: dict[str, Durations], edges: Table, rows: np.ndarray, arrival: np.ndarray, arrivals: Arrivals
) -> dict[str, Floats]:
    """`rows` and `arrival` say where each edge comes from. An empty actual duration is the estimate."""
    duration = given["duration"].of_edges(rows, arrival)
    edge = first_true(np.isnan(duration))
    if edge is not None:
        column = "duration" if arrivals.holder("duration") or "duration" in edges else "end"
        place = (
            edges.place(int(rows[edge]), column) if column in edges else arrivals.place(arrival[edge], column)
        )
        raise InputError(f"{place}: the {column} is empty. Fill it in, or remove the row.")
    if "actual_duration" not in given:
        return {"duration": duration}
    actual = given["actual_duration"].of_edges(rows, arrival)
    return {"duration": duration, "actual_duration": np.where(np.isnan(actual), duration, actual)}


def refuse_bookings(table: Table) -> None:
    """Refuse a log whose unused column, such as check_in, shows that jobs start long after they arrive."""
    for header, ids in table.starts.items() if "time" in table else ():
        lead = _lead(table, ids)
        is_given = ~np.isnan(lead)
        if not is_given.any():
            continue
        row = int(np.nanargmax(lead))
        case = (
            f"{table.place(row)}, column {header!r}: the job starts at {ids.text(row)!r}, but its resource "
            f"would be held from {table.cell(row, 'time')}, when it arrived."
        )
        fix = f"If it is held that long, or this is no start, give --ignore {header!r}."
        if np.mean(lead[is_given] >= _AHEAD) > _MOST_AHEAD:
            raise InputError(
                f"{case} Stays and jobs that are booked ahead cannot be stated this way. They are bundles of "
                "nights: `matchwright bookings` converts a hotel's log (see docs/hotel.md). "
                f"If they are assigned only as they start, give --column time={header!r}. {fix}"
            )
        if np.median(lead[is_given]) >= _LATER:
            table.notes.doubt("later-start", f"{case} {fix}")


def _lead(table: Table, starts: Ids) -> Floats:
    """How long after its arrival each job starts. NaN where that is not known, as in a column of places."""
    source = table.source
    starts = starts.only(starts.names.str.contains(r"\d[-./:]\d|\d{4}").to_numpy())
    # The arrivals may show an order of day and month that the starts leave open.
    for style in dict.fromkeys([source.date_format, None, "day-first", "month-first"]):
        own = table if style is None else replace(table, source=source.with_date_format(style))
        with suppress(InputError):
            arrived = column_times(own, "time", "date")
            start = parse_times(starts.names, source.with_date_format(style), str, False)
            if start.kind == "order" or not len(start.values):
                continue
            time = table.ids["time"].spread(arrived.values.astype(float), np.nan)
            if start.kind == "time of day":
                time = table.ids["time"].spread(to_local(arrived.values, source.zone) % DAY * 1.0, np.nan)
            return starts.spread(start.values.astype(float), np.nan) - time
    return np.full(len(table), np.nan)


@dataclass(frozen=True)
class Demand:
    """The jobs that a log asks for, each spread evenly over the resources that could do it.

    Attributes:
        arrival: Of each pair of a job and a resource, the job's arrival.
        resource: A number that is the same for the resource in every episode.
        capacity: The resource's.
        share: One over the job's number of pairs.
        use: How much of the resource the job would hold.
        seconds: For how long.
    """

    arrival: Offsets
    resource: Offsets
    capacity: Floats
    share: Floats
    use: Floats
    seconds: Floats


def refuse_outlasting(episodes: Episodes, demand: Demand, table: Table) -> None:
    """Refuse episodes that start with resources free which earlier episodes' jobs would still hold."""
    # What a server decided was really played with these episodes.
    is_export = (Path(table.path).parent / STAMP).is_file()
    if len(episodes) < 2 or episodes.time is None or is_export or not len(demand.arrival):
        return
    chain = _chains(episodes, table.source)
    episode = owners(episodes.arrival_start)
    if chain is None or (share := _carried(episodes.time, chain[episode], episode, demand)) <= _MOST_CARRIED:
        return
    usual = float(np.median(demand.seconds))
    unit = next((unit for unit in ("days", "hours", "minutes") if usual >= 2 * UNITS[unit]), "seconds")
    fix = _longer_cut(episodes, chain[episode], demand, table)
    if "episode" in table.headers and not chain.any():
        fix = f"leave out the column with --ignore {table.headers['episode']!r}, and {fix}"
    raise InputError(
        f"{table.path}: jobs outlast their episode; the median one takes {usual / UNITS[unit]:.3g} {unit}. "
        f"Each episode starts with everything free, so arrivals would find {share:.0%} of the resources "
        f"free that are still busy, and every policy would earn too much. For longer episodes, {fix}. "
        "Or give --carry-over."
    )


def _chains(episodes: Episodes, source: Source) -> Offsets | None:
    """[E] a number that episodes share if they follow one another. Those of two depots run side by side."""
    assert episodes.time is not None
    first, last = episodes.time[episodes.arrival_start[:-1]], episodes.time[episodes.arrival_start[1:] - 1]
    if np.all(first[1:] >= last[:-1]) and first[0] < first[-1]:
        return np.zeros(len(episodes), np.int64)
    if source.cut in (None, "file"):
        return None
    return np.unique([name.rpartition("/")[0] for name in episodes.episode_ids], return_inverse=True)[1]


def _carried(time: Offsets, chain: Offsets, episode: Offsets, demand: Demand) -> float:
    """Over all arrivals, the mean share of their resources that jobs of earlier episodes would hold."""
    time = (time - time.min()) / SECOND
    last = np.zeros(episode.max() + 1)
    np.maximum.at(last, episode, time)
    # Each resource gets a stretch of one long time line, so that one sort serves all.
    span = time.max() + 1
    base = (chain[demand.arrival] * (demand.resource.max() + 1) + demand.resource) * (span + 1)
    start, boundary = time[demand.arrival], last[episode[demand.arrival]]
    end = np.minimum(start + demand.seconds, span)

    def in_use(since: Floats) -> Floats:
        running = np.flatnonzero(end > since)
        amounts, total = (demand.use * demand.share)[running], np.zeros(len(start))
        sides: tuple[Literal["left", "right"], ...] = ("left", "right")
        for moments, sign, side in zip((since, end), (1, -1), sides, strict=True):
            keys = (base + moments)[running]
            order = np.argsort(keys)
            so_far = np.append(0, np.cumsum(amounts[order]))
            total += sign * so_far[np.searchsorted(keys[order], base + start, side)]
        return total

    load = in_use(start)
    # Where most of a resource is idle even so, it costs nothing that some of it is free too early.
    is_scarce = (load > demand.capacity * (0.5 + 1e-6)) & (demand.capacity > 0)
    shares = in_use(boundary)[is_scarce] / np.maximum(load, demand.capacity)[is_scarce]
    return float(shares @ demand.share[is_scarce] / demand.share.sum())


def _longer_cut(episodes: Episodes, chain: Offsets, demand: Demand, table: Table) -> str:
    assert episodes.time is not None
    step = np.empty(len(chain), np.int64)
    step[np.argsort(chain, stable=True)] = np.arange(len(chain)) - np.sort(offsets(np.bincount(chain))[chain])
    cuts: dict[object, Offsets] = {}
    if episodes.time.min() >= FIRST_DATE:
        local = to_local(episodes.time, table.source.zone)
        cuts = {every: period_start(local, every) for every in ("day", "week")}
    count = 2 * int(episodes.arrival_counts.max())
    while 3 * count <= step.max():
        cuts[count], count = step // count, 2 * count
    for cut, periods in cuts.items():
        episode = np.unique(periods, return_inverse=True)[1] * (chain.max() + 1) + chain
        if _carried(episodes.time, chain, episode, demand) <= _MOST_CARRIED:
            return f"give --cut {cut}"
    whole = f"give --cut {step.max() + 1}" if "day" in table else "leave out --cut"
    return f"{whole}, which makes the whole log one episode"
