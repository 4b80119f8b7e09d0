"""A log's tables, loaded and checked for the columns that the problem needs."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from matchwright.episodes.arrays import Floats
from matchwright.episodes.tables.headers import Wanted, plain
from matchwright.episodes.tables.loading import load_table, no_such_column
from matchwright.episodes.tables.locate import TableFile, locate, no_main_table
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.settings import COLUMNS, Source
from matchwright.episodes.tables.table import Table, first_true
from matchwright.episodes.tables.workbooks import is_workbook, tables_in_workbook
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

# Leaving out one of these columns changes the result without any error.
_OTHER_WORDS = {
    "time": ("timestamp", "time stamp", "datetime", "date time", "ts", "created at"),
    "episode": ("day", "date", "week", "run"),
    "capacity": ("budget", "slots", "quota", "cap"),
    "use": ("cost", "size", "demand", "consumption", "usage"),
    "forecast": ("expected", "arrivals", "expected arrivals"),
    "place": ("zone", "location", "start", "depot", "home"),
    "shift_start": ("start", "start time", "from", "available from"),
    "shift_end": ("end", "end time", "until", "available until"),
}
_JOB_HEADER = re.compile(
    r".*duration.*|(.* )?(minutes|mins|seconds|secs|hours)|(service|job|trip|busy|handling) time"
    r"|(.* )?(end|ends|ended|free|finish|finished|done|completed|returned|drop ?off)( ?(at|time|datetime))?"
    r"|busy until"
)

_FLAG_FOR = {
    **dict.fromkeys(("duration", "end", "actual_duration", "shift_start", "shift_end"), "--returning"),
    **dict.fromkeys(("origin", "destination", "place"), "--problem dispatch"),
}
_ID_HEADER = re.compile(r"(.* )?(id|no|nr|number|index|row)\.?")
_RISING_BY_CHANCE = 7  # more values than this are in order by chance once in 40,000 times


@dataclass(frozen=True)
class Log:
    edges: Table
    resources: Table | None
    arrivals: Table | None
    interests: Table | None  # only in coverage
    episodes: Table | None
    is_typed: bool  # whether edges belong to types, not to single arrivals


def load_tables(source: Source, problem: Problem, base: Path, notes: Notes) -> dict[str, Table]:
    """The tables that the log has and the problem reads, by name."""
    files = _files_for(problem, locate(source, base, notes), source, base, notes)
    wanted = {name: Wanted(name, source, problem) for name in COLUMNS if name in files}
    tables = {name: load_table(files[name], wanted[name], notes) for name in wanted}
    _check_named_columns(list(tables.values()), source)
    _doubt_unused_columns(tables, wanted, source, notes)
    _doubt_unused_jobs(tables, problem, source, notes)
    for table in tables.values():
        _doubt_similar_ids(table, "resources" in tables, notes)
    return tables


def _files_for(
    problem: Problem, files: dict[str, list[TableFile]], source: Source, base: Path, notes: Notes
) -> dict[str, list[TableFile]]:
    main = "arrivals" if problem.has(Trait.PLACES) else "edges"
    if "edges" in files and not files["edges"][0].frame and is_workbook(files["edges"][0].path):
        files = dict.fromkeys(tables_in_workbook(files["edges"][0].path), files["edges"]) | files
    if main == "arrivals" and "arrivals" not in files:
        files["arrivals"] = files.pop("edges")  # a trip log, which the path names as it would edges
    if main not in files:
        raise no_main_table(source, base, "travel" in files)
    for name, trait, flag in (
        ("edges", Trait.LISTED_EDGES, ""),
        ("interests", Trait.TOPICS, " Give --problem coverage?"),
        ("travel", Trait.PLACES, " Give --problem dispatch?"),
    ):
        if name in files and not problem.has(trait):
            unused = files.pop(name)
            if unused != files[main]:
                notes.leave_out("file", f"{problem} has no {name} table", [str(file.path) for file in unused])
                notes.doubt(f"unused-{name}", f"The {name} table is not used in {problem}.{flag}")
    if source.fleet is not None and not problem.has(Trait.PLACES):
        raise InputError(f"--fleet: {problem} has no vehicles. Give --problem dispatch, or leave it out.")
    return files


def with_stated_zone(source: Source, episodes: Table | None) -> Source:
    """The episodes table may give the zone where --time-zone does not, as a served log's does."""
    if episodes is None or "time_zone" not in episodes or source.time_zone != "UTC":
        return source
    zones = episodes.ids["time_zone"]
    code = episodes.gather("time_zone", np.zeros(len(episodes), np.int32), 1, "log")[0]
    try:
        zone = Source(time_zone=zones.names[int(code)] if len(zones.names) else "UTC").time_zone
    except ValidationError as error:
        place = episodes.place(int(np.argmax(zones.codes == code)), "time_zone")
        raise InputError(f"{place}: {error.errors()[0]['ctx']['error']}") from None
    return source.model_copy(update={"time_zone": zone})


def edge_log(tables: dict[str, Table], problem: Problem, source: Source, notes: Notes) -> Log:
    edges = tables["edges"]
    is_typed = "arrival" not in edges and "type" in edges and not (source.wide and "arrivals" not in tables)
    if "value" not in edges and problem.has(Trait.EDGE_VALUES):
        raise edges.missing("value", ". Only --problem coverage needs none")
    if "arrival" not in edges and not is_typed and not source.wide:
        raise edges.missing(
            "arrival", ", or with --column type=NAME if arrivals of one type share their edges"
        )
    if is_typed and "arrivals" not in tables:
        raise InputError(
            f"{edges.path}: the edges are by type, but no table says which types arrived. "
            "Give one with --arrivals, or name the arrivals' column with --column arrival=NAME."
        )
    if problem.has(Trait.TOPICS) and "interests" not in tables:
        raise InputError(
            f"{edges.path}: coverage needs an interests table, with the columns type, topic and value. "
            "Put interests.csv in the folder, or give --interests."
        )
    if source.wide:
        _check_matrix(edges, notes)
    return Log(
        edges,
        tables.get("resources"),
        tables.get("arrivals"),
        tables.get("interests"),
        tables.get("episodes"),
        is_typed,
    )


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


def _doubt_unused_columns(
    tables: dict[str, Table], wanted: dict[str, Wanted], source: Source, notes: Notes
) -> None:
    ignored = {plain(name) for name in source.ignore}
    for name, words in _OTHER_WORDS.items():
        if any(name in table for table in tables.values()) or (name == "episode" and source.cut):
            continue
        for table in tables.values():
            for header in table.unused if name in wanted[table.name].own else ():
                key = plain(header)
                if key not in ignored and (
                    key in words or difflib.get_close_matches(key, [plain(name)], cutoff=0.8)
                ):
                    notes.doubt(
                        f"unused-{name}",
                        f"{table.path}: the column {header!r} is not used. If it is the {name}, give "
                        f"--column {name}={header!r}; if not, --ignore {header!r}.",
                    )


def _doubt_unused_jobs(tables: dict[str, Table], problem: Problem, source: Source, notes: Notes) -> None:
    """Without --returning, a resource that is busy for half an hour would be used up for the episode."""
    if problem.has(Trait.DURATIONS) or problem.has(Trait.PLACES):
        return
    ignored = {plain(name) for name in source.ignore}
    for table in (tables[name] for name in ("edges", "arrivals", "resources") if name in tables):
        features = [header for name, header in table.headers.items() if "." in name]
        for header in (*table.unused, *features):
            key = plain(header)
            is_job = table.name != "resources" and _JOB_HEADER.fullmatch(key)
            if key not in ignored and (is_job or key in ("shift start", "shift end")):
                notes.doubt(
                    "unused-duration",
                    f"{table.path}: the column {header!r} may say when a resource is free, but as the log is "
                    "read, a resource that is used stays used. If resources come back, give --returning"
                    + (f"; if not, --ignore {header!r}." if header in table.unused else "."),
                )


def _doubt_similar_ids(table: Table, has_roster: bool, notes: Notes) -> None:
    """Ids are compared as typed, so a slip of the hand makes another resource or group."""
    for column in (
        "episode",
        "group",
        "type",
        "topic",
        "origin",
        "destination",
        *(() if has_roster else ("resource",)),
    ):
        if column not in table:
            continue
        names = table.ids[column].names
        keys = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"^0+\B|\.0?$|\s", "")
        if (repeats := ~keys.is_first_distinct()).any():
            first, second = names.filter(keys == keys.filter(repeats)[0]).head(2)
            notes.doubt(
                "similar-ids",
                f"{table.path}: {first!r} and {second!r} are read as two {column}s. "
                "If they are one, spell them alike.",
            )


def _check_matrix(edges: Table, notes: Notes) -> None:
    """Rows and columns that are about the matrix would pass for arrivals and resources."""
    if "arrival" in edges:
        arrivals = edges.ids["arrival"]
        is_capacity = arrivals.names.str.to_lowercase().is_in(["capacity", "budget"]).to_numpy()
        if (row := first_true(arrivals.spread(is_capacity, False))) is not None:
            raise InputError(
                f"{edges.place(row)}: the row {arrivals.text(row)!r} is no arrival. "
                "Move it to a resources table, with the columns resource and capacity."
            )
    ids = edges.ids["resource"]
    first = edges.numbers["value"][ids.codes == 0]
    if "arrival" not in edges and _could_be_ids(ids.names[0], first):
        notes.doubt(
            "counting-column",
            f"{edges.path}: the column {ids.names[0]!r} looks like ids, and is read as a resource. "
            f"If it numbers the arrivals, give --column arrival={ids.names[0]!r}.",
        )


def _could_be_ids(header: str, numbers: Floats) -> bool:
    if np.any(numbers % 1):
        return False
    steps = np.diff(numbers)
    return bool(
        _ID_HEADER.fullmatch(plain(header))
        or (len(numbers) > 2 and np.all(steps == 1))
        or (len(numbers) > _RISING_BY_CHANCE and (np.all(steps > 0) or np.all(steps < 0)))
    )
