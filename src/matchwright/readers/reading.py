"""The main path: find a log's files, load its tables, make episodes of them, and add what was served."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import polars as pl
from pydantic import ValidationError

from matchwright.data.arrays import NONE, Episodes, Flags, Offsets, owners
from matchwright.data.joining import aligned, join_episodes
from matchwright.data.seen import Seen
from matchwright.data.wall_clock import FIRST_DATE
from matchwright.errors import InputError
from matchwright.problems import Problem
from matchwright.readers.cells import NULL_WORDS, Marks
from matchwright.readers.doubts import doubt_tables
from matchwright.readers.edges import edge_columns, read_edges
from matchwright.readers.headers import Wanted, plain
from matchwright.readers.jobs import refuse_bookings
from matchwright.readers.loading import FileRead, load_table, no_such_column, open_table
from matchwright.readers.locate import TableFile, locate, no_main_table, served_folders
from matchwright.readers.notes import Notes
from matchwright.readers.settings import JOB, POINT, SHIFT, TRIP_POINTS, Source
from matchwright.readers.table import Ids, Table, encode, lookup
from matchwright.readers.times import DAY, PERIODS, period_around, to_local
from matchwright.readers.trips import read_trips, trip_columns
from matchwright.readers.workbooks import is_workbook, tables_in_workbook

_FLAG_FOR = {
    "option": "--bundles",
    **dict.fromkeys(("minimum", "penalty"), "--minimums"),
    **dict.fromkeys((*JOB, *SHIFT), "--returning"),
    **dict.fromkeys(("origin", "destination", "place", *TRIP_POINTS, *POINT), "--problem dispatch"),
}
_FLAG_FOR_TABLE = {"interests": " Give --problem coverage?", "travel": " Give --problem dispatch?"}
_SAME_IDS = (
    ("origin", "destination", "place"),
    ("resource",),
    ("arrival",),
    ("type",),
    ("option",),
    ("episode",),
    ("topic",),
)


@dataclass(frozen=True)
class Reader:
    """One layout of log. A problem's environment names its own.

    Attributes:
        columns: For a problem and the user's options, the tables that are read and the columns of each.
        episodes: Makes episodes of those tables, for a problem.
    """

    columns: Callable[[Problem, Source], dict[str, tuple[str, ...]]]
    episodes: Callable[[dict[str, Table], Problem], Episodes]


READERS = {"edges": Reader(edge_columns, read_edges), "trips": Reader(trip_columns, read_trips)}


def read_log(source: Source, problem: Problem, base: Path = Path()) -> tuple[Episodes, Notes]:
    """A log's episodes, oldest first, and what was understood, left out and doubted in reading it.

    Raises:
        InputError: With the place, the value and the fix, if the log is wrong or ambiguous.
    """
    notes, base = Notes(), Path(base)
    log = _read_tables(source, problem, base, notes)
    exports = [(folder, _read_export(folder, source, problem)) for folder in served_folders(source, base)]
    if source.served is not None and not exports:
        notes.doubt(
            "nothing-served",
            "No closed episode is found where --served (data.tables.served) points, so the log is read "
            "alone. If some were served, check that path.",
        )
    return _add_served(log, exports, source, notes) if exports else log, notes


def stated_problem(source: Source, problem: Problem, base: Path = Path()) -> Problem:
    """The problem, with bundles and minimums if the headers have their columns. No row is read."""
    if not problem.takes_contracts:
        return problem
    columns = edge_columns(replace(problem, bundles=True, minimums=True), source)
    files, found = _files_for(problem, columns, source, base, Notes()), {}
    for name in ("edges", "resources"):
        wanted = Wanted(name, columns[name], name == "edges", source, Notes())
        file = next((file for file in files.get(name, ()) if file.frame or file.path.stat().st_size), None)
        found[name] = wanted.candidates(open_table(file, wanted, source.max_rows).names) if file else {}
    has_minimums = "minimum" in found["resources"] or {"minimum", "penalty"} <= found["edges"].keys()
    return replace(
        problem,
        bundles=problem.bundles or "option" in found["edges"],
        minimums=problem.minimums or has_minimums,
    )


def _read_export(folder: Path, source: Source, problem: Problem) -> Episodes:
    served = _read_tables(export_source(folder, source), problem, Path(), Notes())
    # Between coordinates, choices that went with moves are not read.
    if served.time is None or (served.chosen is None and served.trip_points is None):
        raise InputError(
            f"--served: {folder} lacks the times and choices of what was served. "
            "Name a folder that `matchwright served` wrote."
        )
    return served


def export_source(folder: Path, source: Source) -> Source:
    """A served folder's tables are clean and its episodes cut, so few of the log's options apply."""
    return Source(
        path=str(folder), **source.model_dump(include={"features", "time_zone", "max_rows", "speed"})
    )


def _read_tables(source: Source, problem: Problem, base: Path, notes: Notes) -> Episodes:
    tables = load_tables(source, problem, base, notes)[0]
    return READERS[problem.environment.reader].episodes(tables, problem)


def load_tables(
    source: Source, problem: Problem, base: Path, notes: Notes
) -> tuple[dict[str, Table], list[FileRead]]:
    """The tables that the log has and the problem reads, by name; and what was read of each file."""
    # A word such as NULL that means no edge means it in the resource's column too. The number 0 does not.
    nulls = tuple(word for word in source.no_edge if word.lower() in NULL_WORDS)
    source = source.model_copy(update={"empty": source.empty + nulls})
    columns = READERS[problem.environment.reader].columns(problem, source)
    files = _files_for(problem, columns, source, base, notes)
    marks, wanted, tables, read = Marks(), {}, {}, []
    for name in (name for name in columns if name in files):
        wanted[name] = Wanted(name, columns[name], name == problem.environment.main_table, source, notes)
        tables[name], of_table = load_table(files[name], wanted[name], marks)
        read += of_table
    marks.check()
    _check_named_columns(list(tables.values()), source)
    for names in _SAME_IDS:
        _unfloat([(table, name) for table in tables.values() for name in names if name in table.ids])
    source = _with_stated_zone(source, tables.get("episodes"))
    for table in tables.values():
        table.source = source
        refuse_bookings(table)
    doubt_tables(tables, wanted, source, notes)
    return tables, read


def _files_for(
    problem: Problem, read: Collection[str], source: Source, base: Path, notes: Notes
) -> dict[str, list[TableFile]]:
    files, main = locate(source, base, notes), problem.environment.main_table
    if "edges" in files and not files["edges"][0].frame and is_workbook(files["edges"][0].path):
        files = dict.fromkeys(tables_in_workbook(files["edges"][0].path), files["edges"]) | files
    if main not in files and "edges" in files:
        files[main] = files.pop("edges")  # `locate` calls any log of a single table edges
    if main not in files:
        raise no_main_table(source, base, "travel" in files)
    for name, unused in files.items():
        if name not in read and unused != files[main]:
            notes.leave_out("file", f"{problem} has no {name} table", [str(file.path) for file in unused])
            notes.doubt(
                f"unused-{name}", f"The {name} table is not used in {problem}.{_FLAG_FOR_TABLE.get(name, '')}"
            )
    return files


def _unfloat(columns: list[tuple[Table, str]]) -> None:
    """pandas writes 12 as 12.0 in a column with an empty cell. It is the 12 of another column or file."""
    if not any(table.ids[name].names.str.ends_with(".0").any() for table, name in columns):
        return
    everyone = pl.concat([table.ids[name].names.alias("name") for table, name in columns])
    floats = []
    for table, name in columns:
        ids = table.ids[name]
        is_float = ids.names.str.contains(r"^-?\d+\.0$").to_numpy()
        is_in_floats = np.zeros_like(is_float)
        for codes in np.split(ids.codes, table.file_start[1:-1]):
            is_in_floats[codes[codes != NONE]] |= is_float[codes[codes != NONE]].all()
        floats.append(ids.names.str.strip_suffix(".0").zip_with(pl.Series(is_in_floats), ids.names))
    pairs = list(zip(columns, floats, strict=True))
    changed = pl.concat(
        [new.filter(new != table.ids[name].names).alias("name") for (table, name), new in pairs]
    )
    if np.any(lookup(changed, everyone) != NONE):
        for (table, name), new in pairs:
            merged = encode(new)
            table.ids[name] = Ids(table.ids[name].spread(merged.codes), merged.names)


def _with_stated_zone(source: Source, episodes: Table | None) -> Source:
    """The episodes table may give the zone where --time-zone does not, as a served log's does."""
    if episodes is None or "time_zone" not in episodes or source.time_zone is not None:
        return source
    zones = episodes.ids["time_zone"]
    code = episodes.gather("time_zone", np.zeros(len(episodes), np.int32), 1, "log")[0]
    try:
        zone = Source(time_zone=zones.names[int(code)] if len(zones.names) else "UTC").time_zone
    except ValidationError as error:
        place = episodes.place(int(np.argmax(zones.codes == code)), "time_zone")
        raise InputError(f"{place}: {error.errors()[0]['ctx']['error']}") from None
    return source.model_copy(update={"time_zone": zone})


def _check_named_columns(tables: list[Table], source: Source) -> None:
    """A column that the user names must be somewhere, or a typing error would pass for its absence."""
    have = list(dict.fromkeys(name for table in tables for name in (*table.headers.values(), *table.unused)))
    place = " and ".join(dict.fromkeys(table.path for table in tables))
    named = [(key, key.rpartition(".")[2], theirs) for key, theirs in source.columns.items()]
    named += [(feature, feature, feature.partition(".")[2]) for feature in source.features]
    for key, name, theirs in named:
        if any(plain(table.headers.get(name, "\0")) == plain(theirs) for table in tables):
            continue
        if any(plain(theirs) == plain(other) for other in have):
            if name in _FLAG_FOR and not any(name in table for table in tables):
                raise InputError(
                    f"{place}: the column {theirs!r} is not read as {key} in this problem, or in this table. "
                    f"Give {_FLAG_FOR[name]}, or mend the option."
                )
            raise InputError(
                f"{place}: the column {theirs!r} is not in a table that can give {key}. "
                "Move it to the table that it describes, or mend the option."
            )
        raise no_such_column(place, key, theirs, have)


# What was served, with no arrival counted twice


def _add_served(
    log: Episodes, exports: Sequence[tuple[Path, Episodes]], source: Source, notes: Notes
) -> Episodes:
    """`exports` are folders with their episodes, oldest first. An episode is added whole or not at all."""
    # The last export of an episode counts, since an earlier one may hold only its start.
    last_export = {key: folder for folder, served in exports for key in _keys(served)}
    seen, joined = Seen.of(replace(log, time=None)), log
    for folder, served in exports:
        if (log.trip_points is None) != (served.trip_points is None):
            raise InputError(
                f"--served: of the log and {folder}, one has zones and the other coordinates. Leave it out."
            )
        reasons = {
            "the log has it already": _is_in_log(served, log, seen),
            "a later export has it too": np.array([last_export[key] != folder for key in _keys(served)]),
        } | _outside_the_dates(served, source)
        if log.has_clock and not served.has_clock:
            served, fits = _with_clock(served, log, source)
            reasons["it was served with no start, and outlasts an episode of the log"] = ~fits
        served = _without(served, reasons, f"{folder}, episode", notes)
        notes.say(f"Served episodes added from {folder}: {len(served):,}.")
        if len(served):
            joined = join_episodes(aligned(joined, _renamed(served, joined)))
    if joined is log or not _has_dates(joined):
        return joined
    joined = joined.take(np.argsort(_first_times(joined), stable=True))
    if not source.window:
        return joined
    days = to_local(_first_times(joined), source.zone) // DAY
    return _without(joined, {"it is before the window": days <= days[-1] - source.window}, "episode", notes)


def _outside_the_dates(served: Episodes, source: Source) -> dict[str, Flags]:
    reasons: dict[str, Flags] = {}
    if _has_dates(served):
        days = (to_local(_first_times(served), source.zone) // DAY).astype("datetime64[D]")
        if source.since:
            reasons[f"the day is before --since {source.since}"] = days < np.datetime64(source.since)
        if source.until:
            reasons[f"the day is after --until {source.until}"] = days > np.datetime64(source.until)
    return reasons


def _is_in_log(served: Episodes, log: Episodes, seen: Seen) -> Flags:
    """By the same arrivals, by the same name, or by a time that the log covers."""
    is_repeat = seen.touches(replace(served, time=None))
    # Any log may count its episodes from 0, so a bare number proves nothing.
    names = {name for name in log.episode_ids if not name.isdecimal()}
    is_repeat |= np.array([name in names for name in served.episode_ids])
    if _has_dates(log) and served.time is not None:
        start = _first_times(log) if log.start is None else log.start
        end = _last_times(log) + 1 if log.end is None else log.end
        begun = np.searchsorted(np.sort(start), served.time, side="right")
        over = np.searchsorted(np.sort(end), served.time, side="right")
        is_repeat[owners(served.arrival_start)[begun > over]] = True
    return is_repeat


def _with_clock(served: Episodes, log: Episodes, source: Source) -> tuple[Episodes, Flags]:
    """The clock that the log's cut would give, or else one as long as the log's. Also which episodes fit."""
    assert log.start is not None and log.end is not None
    first = _first_times(served)
    is_daily = np.array_equal(period_around(log.start, "day", log.time_zone), (log.start, log.end))
    if source.cut in PERIODS or is_daily:
        start, end = period_around(first, "day" if is_daily else str(source.cut), log.time_zone)
    else:
        start, end = first, first + (log.end - log.start).max()
    return replace(served, start=start, end=end), _last_times(served) < end


def _without(episodes: Episodes, reasons: dict[str, Flags], place: str, notes: Notes) -> Episodes:
    is_kept = np.ones(len(episodes), bool)
    for reason, flags in reasons.items():
        names = [episodes.episode_ids[index] for index in np.flatnonzero(flags & is_kept)]
        notes.leave_out("episode", reason, [f"{place} {name!r}" for name in names])
        is_kept &= ~flags
    return episodes.take(np.flatnonzero(is_kept))


def _renamed(served: Episodes, earlier: Episodes) -> Episodes:
    taken, names = set(earlier.episode_ids), []
    for name in served.episode_ids:
        while name in taken:
            name = f"served/{name}"
        taken.add(name)
        names.append(name)
    return replace(served, episode_ids=tuple(names))


def _keys(served: Episodes) -> list[tuple[str, int]]:
    """A server may use an id again once its episode is deleted."""
    return list(zip(served.episode_ids, _first_times(served).tolist(), strict=True))


def _has_dates(episodes: Episodes) -> bool:
    return episodes.time is not None and episodes.time.min() >= FIRST_DATE


def _first_times(episodes: Episodes) -> Offsets:
    assert episodes.time is not None
    return episodes.time[episodes.arrival_start[:-1]]


def _last_times(episodes: Episodes) -> Offsets:
    assert episodes.time is not None
    return episodes.time[episodes.arrival_start[1:] - 1]
