"""How long jobs take and when they are cancelled; and the refusal of logs that a backtest would get wrong.

A job holds its resource from its arrival on. Without --carry-over, an episode starts with everything free.
"""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats, Indices, Offsets, offsets, owners
from matchwright.data.wall_clock import DAY, has_dates
from matchwright.errors import InputError
from matchwright.files import STAMP
from matchwright.readers.arrivals import Arrivals
from matchwright.readers.columns import UNITS, unit_in
from matchwright.readers.table import Column, Table
from matchwright.readers.times import (
    HOUR,
    NO_TIME,
    Moments,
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


def duration_column(table: Table) -> str | None:
    """Of a duration and an end, the one that the user has named comes first."""
    if "end" in table.headers and ("duration" not in table.headers or _is_named("end", table)):
        return "end"
    return "duration" if "duration" in table.headers else None


def _is_named(column: str, table: Table) -> bool:
    return bool({column, f"{table.name}.{column}"} & table.source.columns.keys())


def job_seconds(table: Table, arrivals: Arrivals) -> Floats:
    """Each row's duration, or the time from its arrival to its end. NaN where no cell gives it."""
    column, owner = duration_column(table), arrivals.owners[table.name]
    seconds = table["duration"].values if "duration" in table else np.full(len(table), np.nan)
    if column != "end" and ("end" not in table or _is_named("duration", table)):
        return seconds
    time, ends = arrivals.moments.values[owner], times_beside(arrivals.moments, table, "end")
    end = np.where(has_end := ends.values != NO_TIME, ends.values, time)
    if ends.kind == "time of day":
        end = next_showing(end, time, arrivals.zone)
        table.notes.say("An end with no date is the next time that the clock shows it.")
    elif arrivals.moments.has_dates:
        time, end = _as_clocks_went_back(arrivals.moments, owner, ends, None if column == "end" else seconds)
    elapsed = np.where(has_end, (end - time) / SECOND, np.nan)
    if column == "end":
        table.notes.say(f"A job lasts from its arrival's time until {table.headers['end']!r}.")
        return elapsed
    table["duration"].refuse(
        np.abs(elapsed - seconds) >= 60,
        lambda row: (
            f"is in seconds, but the end {table['end'].cell(row)} is {elapsed[row]:g} seconds after "
            "the arrival. Give --duration-unit, or leave one of the two columns out with --ignore."
        ),
    )
    return np.where(np.isnan(seconds), elapsed, seconds)


def bad_durations(table: Table, column: str, seconds: Floats) -> Flags:
    """The rows to leave out. Without --drop-bad-rows, the first of them is refused."""
    words = (
        ("is before its arrival's time", "Mend it") if column == "end" else ("is negative", "Give 0 or more")
    )
    is_bad = table.screen(seconds < 0, column, *words)
    return is_bad | table.screen(seconds > LONGEST_DURATION, column, "is more than 300 years")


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


def settle_durations(edges: Table, is_edge: Flags, arrivals: Arrivals) -> None:
    """Turn the tables' ends into durations. Bad rows that are dropped go from `is_edge` and `arrivals`."""
    is_typed, tables = edges not in arrivals.tables, dict.fromkeys((edges, *arrivals.tables))
    if is_typed and duration_column(edges) == "end":
        raise InputError(
            f"{edges.path}: edges by type have no time, so they have no end. Give them a duration, or move "
            f"the column {edges.headers['end']!r} to the arrivals table."
        )
    if not any(map(duration_column, tables)):
        raise edges.missing("duration", ", or its end time with --column end=NAME, as --returning needs one")
    for table in tables:
        column, counts = duration_column(table), is_edge if table is edges else arrivals.is_kept
        if column and table in arrivals.tables:
            table.columns["duration"] = Column(job_seconds(table, arrivals))
        for name, given in (("duration", column), ("actual_duration", "actual_duration")):
            if given and name in table:
                counts &= ~bad_durations(table, given, np.where(counts, table[name].values, np.nan))
    if not is_typed and (column := duration_column(edges)):
        seconds = _of_edges("duration", edges, np.arange(len(edges)), arrivals, arrivals.owners["edges"])
        is_edge &= ~edges.screen(is_edge & np.isnan(seconds), column, "is empty", "Fill it in")


def _of_edges(name: str, edges: Table, rows: np.ndarray, arrivals: Arrivals, arrival: np.ndarray) -> Floats:
    """An edge's own seconds come before its arrival's. NaN where no cell gives them."""
    seconds = edges[name].values[rows] if name in edges else np.full(len(rows), np.nan)
    if arrivals.table is edges or name not in arrivals.table:
        return seconds
    return np.where(np.isnan(seconds), arrivals.table[name].values[arrivals.number[arrival]], seconds)


def duration_fields(
    edges: Table, rows: np.ndarray, arrivals: Arrivals, arrival: Indices
) -> dict[str, Floats]:
    """Of the edges in these `rows`, each with its `arrival`. An empty actual duration is the estimate."""
    duration = _of_edges("duration", edges, rows, arrivals, arrival)
    table, at = (edges, rows) if "duration" in edges else (arrivals.table, arrivals.number[arrival])
    table[str(duration_column(table))].take(at).require(np.isnan(duration))
    if "actual_duration" not in edges and "actual_duration" not in arrivals:
        return {"duration": duration}
    actual = _of_edges("actual_duration", edges, rows, arrivals, arrival)
    return {"duration": duration, "actual_duration": np.where(np.isnan(actual), duration, actual)}


# Cancellations


def with_cancellations(episodes: Episodes, arrivals: Arrivals) -> Episodes:
    """By the column `cancelled_at`, a time, or `cancelled_after`, a count of later arrivals."""
    given = {}
    if "cancelled_after" in arrivals:
        given["cancelled_after"] = _cancelled_after(arrivals, episodes)
    if "cancelled_at" in arrivals and arrivals["cancelled_at"].is_filled.any():
        given["cancelled_at"] = _cancelled_at(arrivals, episodes)
    if not given or not (is_cancelled := np.isfinite(after := np.min(list(given.values()), axis=0))).any():
        return episodes
    count, notes = int(is_cancelled.sum()), arrivals.table.notes
    notes.say(f"Arrivals that were cancelled, and earn nothing: {count:,} of {len(after):,}.")

    has_edges = np.diff(episodes.edge_start) > 0
    is_worthless = np.diff(offsets(episodes.value != 0)[episodes.edge_start]) == 0
    cancelled, standing = is_worthless[has_edges & is_cancelled], is_worthless[has_edges & ~is_cancelled]
    if len(cancelled) and cancelled.all() and not standing.all():
        place = arrivals.place(int(np.argmax(has_edges & is_cancelled)), max(given))
        message = (
            f"{place}: every cancelled arrival has the value 0, so policies know beforehand to skip it, and "
            "earn too much. Give it the values that were expected, or remove it if those were 0."
        )
        # They were zeroed afterwards, unless those that stand are worth 0 often enough to explain it.
        if standing.mean() ** len(cancelled) < 0.05 and not _is_export(arrivals.table):
            raise InputError(message)
        notes.doubt("cancelled-for-nothing", message)
    return replace(episodes, cancelled_after=after)


def _cancelled_at(arrivals: Arrivals, episodes: Episodes) -> Floats:
    table, cells = arrivals.holder("cancelled_at"), arrivals["cancelled_at"]
    if arrivals.time is None:
        raise table.missing("time", ", since cancelled_at needs it, or count arrivals in cancelled_after")
    times, came = times_beside(arrivals.time, table, "cancelled_at", cells.codes), arrivals.time.values
    went = np.where(cells.is_filled, times.values, came)
    if times.kind == "time of day":
        went = next_showing(went, came, arrivals.zone)
    elif np.any(is_early := (went < came) & (went >= came - HOUR)):  # as when the clocks went back
        went = np.where(is_early, replace(times, values=went).second_showings(), went)
    cells.refuse(went < came, "is before its arrival's time. Mend it, or empty it if the request stood.")
    seconds = np.where(cells.is_filled, (went - came) / SECOND, np.inf)
    if episodes.has_clock:
        return seconds
    return np.asarray(replace(episodes, time=came, start=came[:1], cancelled_after=seconds).later_arrivals())


def _cancelled_after(arrivals: Arrivals, episodes: Episodes) -> Floats:
    table, cells = arrivals.holder("cancelled_after"), arrivals["cancelled_after"]
    fix = "Give each cancellation's time in a column cancelled_at"
    if unit := unit_in(header := table.headers["cancelled_after"]):
        raise InputError(
            f"{table.path}: {header!r} is in {unit!r}, but cancelled_after counts later arrivals. {fix}."
        )
    is_bad = (cells.values < 0) | (cells.values % 1 > 0)
    cells.refuse(is_bad, f"is no count of later arrivals. {fix}, or a whole number of 0 or more.")
    counts = np.where(cells.is_filled, np.minimum(cells.values, len(cells)), np.inf)
    if episodes.time is None or not episodes.has_clock:
        return counts
    # With a clock, it comes just after the last of those arrivals.
    ends = episodes.arrival_start[1:][owners(episodes.arrival_start)]
    last = np.minimum(np.arange(len(counts)) + counts, ends - 1).astype(np.int64)
    return np.where(cells.is_filled, (episodes.time[last] - episodes.time + (counts > 0)) / SECOND, np.inf)


def _is_export(table: Table) -> bool:
    """What a server decided was really played as its tables say."""
    return (Path(table.path).parent / STAMP).is_file()


# Jobs that start long after they arrive, or end after their episode


def refuse_bookings(table: Table) -> None:
    """Refuse a log whose unused column, such as check_in, shows that jobs start long after they arrive."""
    for header, ids in table.hints.items() if "time" in table else ():
        if np.isnan(lead := _lead(table, ids)).all():
            continue
        row, lead = int(np.nanargmax(lead)), lead[~np.isnan(lead)]
        case = (
            f"{table.place(row)}, column {header!r}: the job starts at {ids.text(row)!r}, but its resource "
            f"would be held from {table['time'].cell(row)}, when it arrived."
        )
        fix = f"If it is held that long, or this is no start, give --ignore {header!r}."
        if np.mean(lead >= _AHEAD) > _MOST_AHEAD:
            raise InputError(
                f"{case} Stays and jobs that are booked ahead cannot be stated this way. They are bundles of "
                "nights: `matchwright bookings` converts a hotel's log (see docs/hotel.md). "
                f"If they are assigned only as they start, give --column time={header!r}. {fix}"
            )
        if np.median(lead) >= _LATER:
            table.notes.doubt("later-start", f"{case} {fix}")


def _lead(table: Table, starts: Column) -> Floats:
    """How long after its arrival each job starts. NaN where that is not known, as in a column of places."""
    source = table.source
    starts = starts.only(starts.names.str.contains(r"\d[-./:]\d|\d{4}").to_numpy())
    # The arrivals may show an order of day and month that the starts leave open.
    for style in dict.fromkeys([source.date_format, None, "day-first", "month-first"]):
        with suppress(InputError):
            came = parse_times(
                table["time"], source.with_date_format(style or source.date_format), "date"
            ).values
            start = parse_times(starts, source.with_date_format(style), "order")
            if start.kind != "order" and len(start.values):
                came = to_local(came, source.zone) % DAY if start.kind == "time of day" else came
                return starts.spread(start.values * 1.0, np.nan) - table["time"].spread(came * 1.0, np.nan)
    return np.full(len(table), np.nan)


class Demand(NamedTuple):
    """The jobs that a log asks for, each spread evenly over the resources that could do it.

    Attributes:
        arrival: Of each pair of a job and a resource, the job's arrival.
        resource: A number that is the same for the resource in every episode.
        capacity: The resource's.
        share: One over the job's number of pairs.
        use: How much of the resource the job would hold.
        seconds: For how long.
    """

    arrival: np.ndarray
    resource: Offsets
    capacity: Floats
    share: Floats
    use: Floats
    seconds: Floats


def refuse_outlasting(episodes: Episodes, demand: Demand, table: Table) -> None:
    """Refuse episodes that start with resources free which earlier episodes' jobs would still hold."""
    if len(episodes) < 2 or episodes.time is None or _is_export(table) or not len(demand.arrival):
        return
    # Episodes that follow one another share a chain. Those of two depots run side by side.
    first, episode = episodes.first_times, owners(episodes.arrival_start)
    if np.all(first[1:] >= episodes.last_times[:-1]) and first[0] < first[-1]:
        chain = np.zeros(len(episode), np.int64)
    elif table.source.cut not in (None, "file"):
        depots = [name.rpartition("/")[0] for name in episodes.episode_ids]
        chain = np.unique(depots, return_inverse=True)[1][episode]
    else:
        return
    if (share := _carried(episodes.time, chain, episode, demand)) <= _MOST_CARRIED:
        return
    usual = float(np.median(demand.seconds))
    unit = next((unit for unit in ("days", "hours", "minutes") if usual >= 2 * UNITS[unit]), "seconds")
    fix = _longer_cut(episodes, chain, demand, table)
    if "episode" in table.headers and not chain.any():
        fix = f"leave out the column with --ignore {table.headers['episode']!r}, and {fix}"
    raise InputError(
        f"{table.path}: jobs outlast their episode; the median one takes {usual / UNITS[unit]:.3g} {unit}. "
        f"Each episode starts with everything free, so arrivals would find {share:.0%} of the resources "
        f"free that are still busy, and every policy would earn too much. For longer episodes, {fix}. "
        "Or give --carry-over."
    )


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
    if has_dates(episodes):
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
