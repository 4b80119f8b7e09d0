"""A log's tables, loaded and checked for the columns that the problem needs."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import ValidationError

from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.readers.doubts import check_matrix, doubt_tables
from matchwright.readers.formats.workbooks import is_workbook, tables_in_workbook
from matchwright.readers.headers import Wanted, plain
from matchwright.readers.loading import load_table, no_such_column
from matchwright.readers.locate import TableFile, locate, no_main_table
from matchwright.readers.notes import Notes
from matchwright.readers.numbers import EMPTY_WORDS, Marks
from matchwright.readers.settings import COLUMNS, Source
from matchwright.readers.table import Table

_FLAG_FOR = {
    **dict.fromkeys(("duration", "end", "actual_duration", "shift_start", "shift_end"), "--returning"),
    **dict.fromkeys(("origin", "destination", "place"), "--problem dispatch"),
}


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
    # A word such as NULL that means no edge means it in the resource's column too. The number 0 does not.
    nulls = tuple(word for word in source.no_edge if word.lower() in (*EMPTY_WORDS, "nan"))
    source = source.model_copy(update={"empty": source.empty + nulls})
    files = _files_for(problem, locate(source, base, notes), source, base, notes)
    marks = Marks()
    tables = {
        name: load_table(files[name], Wanted(name, source, problem), marks, notes)
        for name in COLUMNS
        if name in files
    }
    marks.check()
    _check_named_columns(list(tables.values()), source)
    doubt_tables(tables, problem, source, notes)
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
        check_matrix(edges, notes)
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
