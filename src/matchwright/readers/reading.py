"""The main path: find a log's files, load its tables, make episodes of them, and add what was served."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import ValidationError

from matchwright.data.arrays import Episodes, Flags, owners
from matchwright.data.joining import aligned, join_episodes
from matchwright.data.seen import Seen
from matchwright.data.wall_clock import DAY, has_dates
from matchwright.errors import InputError, suggest
from matchwright.problems import Problem, Trait
from matchwright.readers.cells import NULL_WORDS
from matchwright.readers.columns import COLUMNS, FEATURE, MINIMUM, plain, wanted_tables
from matchwright.readers.doubts import doubt_tables
from matchwright.readers.edges import read_edges
from matchwright.readers.formats import is_workbook, open_grid
from matchwright.readers.jobs import refuse_bookings
from matchwright.readers.loading import FileRead, load_tables
from matchwright.readers.locate import TableFile, locate, no_main_table, served_folders
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Source
from matchwright.readers.table import Table
from matchwright.readers.times import PERIODS, days_outside, period_around, to_local
from matchwright.readers.trips import read_served_trips, read_trips
from matchwright.readers.workbooks import tables_in_workbook


class Layout(NamedTuple):
    """How one kind of log is read."""

    read: Callable[[dict[str, Table], Problem], Episodes]
    read_served: Callable[[dict[str, Table], Problem, Episodes], Episodes]  # an export, to join that log


LAYOUTS = {
    "edges": Layout(read_edges, lambda tables, problem, _log: read_edges(tables, problem)),
    "trips": Layout(read_trips, read_served_trips),
}
"""A problem's environment names its own."""

_FLAG_FOR = {
    Trait.BUNDLES: "--bundles",
    Trait.MINIMUMS: "--minimums",
    Trait.DURATIONS: "--returning",
    Trait.SHIFTS: "--returning",
    Trait.PLACES: "--problem dispatch",
}
_FLAG_FOR_TABLE = {"interests": " Give --problem coverage?", "travel": " Give --problem dispatch?"}


def read_log(source: Source, problem: Problem, base: Path = Path()) -> tuple[Episodes, Notes]:
    """A log's episodes, oldest first, and what was understood, left out and doubted in reading it."""
    notes, base = Notes(), Path(base)
    log = LAYOUTS[problem.environment.reader].read(load_log(source, problem, base, notes)[0], problem)
    exports = [
        (folder, _read_export(folder, log, source, problem)) for folder in served_folders(source, base)
    ]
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
    wanted = wanted_tables(replace(problem, bundles=True, minimums=True), source, Notes())
    files, found = _files_for(problem, wanted, source, base, Notes()), {}
    for name in ("edges", "resources"):
        file = next((file for file in files.get(name, ()) if file.frame or file.path.stat().st_size), None)
        header = open_grid(file, wanted[name], source.max_rows).names if file else []
        found[name] = wanted[name].candidates(header).keys()
    # A penalty alone may as well be a match's own among the edges, or a feature that the user has named.
    signs = {"minimum"} if "resources.penalty" in map(plain, source.features) else {*MINIMUM}
    minimums = problem.minimums or bool(found["resources"] & signs) or found["edges"] >= {*MINIMUM}
    return replace(problem, bundles=problem.bundles or "option" in found["edges"], minimums=minimums)


def _read_export(folder: Path, log: Episodes, source: Source, problem: Problem) -> Episodes:
    tables = load_log(export_source(folder, source), problem, Path(), Notes())[0]
    if not any("time" in table and "chosen" in table for table in tables.values()):
        raise InputError(
            f"--served: {folder} lacks the times and choices of what was served. "
            "Name a folder that `matchwright served` wrote."
        )
    return LAYOUTS[problem.environment.reader].read_served(tables, problem, log)


def export_source(folder: Path, source: Source) -> Source:
    """A served folder's tables are clean and its episodes cut, so few of the log's options apply."""
    options = source.model_dump(include={"features", "time_zone", "max_rows", "speed"})
    return Source(path=str(folder), **options)


def load_log(
    source: Source, problem: Problem, base: Path, notes: Notes
) -> tuple[dict[str, Table], list[FileRead]]:
    """The tables that the log has and the problem reads, by name; and what was read of each file."""
    # A word such as NULL that means no edge means it in the resource's column too. The number 0 does not.
    nulls = tuple(word for word in source.no_edge if word.lower() in NULL_WORDS)
    source = source.model_copy(update={"empty": source.empty + nulls})
    wanted = wanted_tables(problem, source, notes)
    tables, read = load_tables(_files_for(problem, wanted, source, base, notes), wanted)
    _check_named_columns(list(tables.values()), source)
    source = _with_stated_zone(source, tables.get("episodes"))
    for table in tables.values():
        table.source = source
        refuse_bookings(table)
    doubt_tables(tables, wanted, problem)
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
            fix = _FLAG_FOR_TABLE.get(name, "")
            notes.doubt(f"unused-{name}", f"The {name} table is not used in {problem}.{fix}")
    return files


def _with_stated_zone(source: Source, episodes: Table | None) -> Source:
    """The episodes table may give the zone where --time-zone does not, as a served log's does."""
    if episodes is None or "time_zone" not in episodes or source.time_zone is not None:
        return source
    zones = episodes["time_zone"]
    zones.gather(np.zeros(len(zones), np.int32), 1, "log")
    try:
        zone = Source(time_zone=zones.names[0] if len(zones.names) else "UTC").time_zone
    except ValidationError as error:
        place = zones.place(int(zones.is_filled.argmax()))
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
        if plain(theirs) not in map(plain, have):
            raise InputError(f"{place}: there is no column {theirs!r} for {key}. {suggest(theirs, have)}")
        flags = [_FLAG_FOR[trait] for trait in COLUMNS.get(name, FEATURE).needs if trait in _FLAG_FOR]
        is_unread = flags and not any(name in table for table in tables)
        fix = f"Give {flags[0]}" if is_unread else "Move it to the table that it describes"
        raise InputError(
            f"{place}: the column {theirs!r} is not read as {key} in this problem, or in this table. "
            f"{fix}, or mend the option."
        )


# What was served, with no arrival counted twice


def _add_served(
    log: Episodes, exports: Sequence[tuple[Path, Episodes]], source: Source, notes: Notes
) -> Episodes:
    """`exports` are folders with their episodes, oldest first. An episode is added whole or not at all."""
    # The last export of an episode counts, since an earlier one may hold only its start.
    last_export = {key: folder for folder, served in exports for key in _keys(served)}
    seen, joined = Seen.of(replace(log, time=None)), log
    for folder, served in exports:
        reasons = {
            "the log has it already": _is_in_log(served, log, seen),
            "a later export has it too": np.array([last_export[key] != folder for key in _keys(served)]),
        }
        if has_dates(served):
            reasons |= days_outside(to_local(served.first_times, source.zone), source)
        if log.has_clock and not served.has_clock:
            served, fits = _with_clock(served, log, source)
            reasons["it was served with no start, and outlasts an episode of the log"] = ~fits
        served = _without(served, reasons, f"{folder}, episode", notes)
        notes.say(f"Served episodes added from {folder}: {len(served):,}.")
        if len(served):
            joined = join_episodes(aligned(joined, _renamed(served, joined)))
    if joined is log or not has_dates(joined):
        return joined
    joined = joined.take(np.argsort(joined.first_times, stable=True))
    if not source.window:
        return joined
    days = to_local(joined.first_times, source.zone) // DAY
    return _without(joined, {"it is before the window": days <= days[-1] - source.window}, "episode", notes)


def _is_in_log(served: Episodes, log: Episodes, seen: Seen) -> Flags:
    """By the same arrivals, by the same name, or by a time that the log covers."""
    is_repeat = seen.touches(replace(served, time=None))
    # Any log may count its episodes from 0, so a bare number proves nothing.
    names = {name for name in log.episode_ids if not name.isdecimal()}
    is_repeat |= np.array([name in names for name in served.episode_ids])
    if has_dates(log) and served.time is not None:
        start = log.first_times if log.start is None else log.start
        end = log.last_times + 1 if log.end is None else log.end
        begun = np.searchsorted(np.sort(start), served.time, side="right")
        over = np.searchsorted(np.sort(end), served.time, side="right")
        is_repeat[owners(served.arrival_start)[begun > over]] = True
    return is_repeat


def _with_clock(served: Episodes, log: Episodes, source: Source) -> tuple[Episodes, Flags]:
    """The clock that the log's cut would give, or else one as long as the log's. Also which episodes fit."""
    assert log.start is not None and log.end is not None
    first = served.first_times
    is_daily = np.array_equal(period_around(log.start, "day", log.time_zone), (log.start, log.end))
    if source.cut in PERIODS or is_daily:
        start, end = period_around(first, "day" if is_daily else str(source.cut), log.time_zone)
    else:
        start, end = first, first + (log.end - log.start).max()
    return replace(served, start=start, end=end), served.last_times < end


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
    return list(zip(served.episode_ids, served.first_times.tolist(), strict=True))
