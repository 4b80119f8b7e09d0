"""A log's tables, loaded and checked for the columns that the problem needs."""

import difflib
import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matchwright.episodes.arrays import Floats
from matchwright.episodes.tables.headers import Wanted, plain
from matchwright.episodes.tables.loading import load_table, no_such_column
from matchwright.episodes.tables.locate import locate
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.settings import COLUMNS, Source
from matchwright.episodes.tables.table import Table, first_true
from matchwright.episodes.tables.workbooks import is_workbook, tables_in_workbook
from matchwright.errors import InputError
from matchwright.problems import Problem

# Leaving out one of these columns changes the result without any error.
_OTHER_WORDS = {
    "time": ("timestamp", "time stamp", "datetime", "date time", "ts", "created at"),
    "episode": ("day", "date", "week", "run"),
    "capacity": ("budget", "slots", "quota", "cap"),
    "use": ("cost", "size", "demand", "consumption", "usage"),
}

_ID_HEADER = re.compile(r"(.* )?(id|no|nr|number|index|row)\.?")
_RISING_BY_CHANCE = 7  # more values than this are in order by chance once in 40,000 times


@dataclass(frozen=True)
class Log:
    edges: Table
    resources: Table | None
    arrivals: Table | None
    interests: Table | None  # only in coverage
    is_typed: bool  # whether edges belong to types, not to single arrivals


def load_log(source: Source, problem: Problem, base: Path, notes: Notes) -> Log:
    files = locate(source, base, notes)
    if is_workbook(files["edges"][0].path):
        files = dict.fromkeys(tables_in_workbook(files["edges"][0].path), files["edges"]) | files
    if problem.kind != "coverage" and "interests" in files:
        del files["interests"]
        notes.doubt(
            "unused-interests", f"The interests table is not used in {problem}. Give --problem coverage?"
        )
    tables = {name: load_table(files[name], Wanted(name, source), notes) for name in COLUMNS if name in files}
    _check_named_columns(list(tables.values()), source)

    edges = tables["edges"]
    is_typed = "arrival" not in edges and "type" in edges and not (source.wide and "arrivals" not in tables)
    if "value" not in edges and problem.kind != "coverage":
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
    if problem.kind == "coverage" and "interests" not in tables:
        raise InputError(
            f"{edges.path}: coverage needs an interests table, with the columns type, topic and value. "
            "Put interests.csv in the folder, or give --interests."
        )
    _doubt_unused_columns(list(tables.values()), source, notes)
    for table in tables.values():
        _doubt_similar_ids(table, "resources" in tables, notes)
    if source.wide:
        _check_matrix(edges, notes)
    return Log(edges, tables.get("resources"), tables.get("arrivals"), tables.get("interests"), is_typed)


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
            raise InputError(
                f"{place}: the column {theirs!r} is not in a table that can give {key}. "
                "Move it to the table that it describes, or mend the option."
            )
        raise no_such_column(place, key, theirs, have)


def _doubt_unused_columns(tables: list[Table], source: Source, notes: Notes) -> None:
    ignored = {plain(name) for name in source.ignore}
    for name, words in _OTHER_WORDS.items():
        if any(name in table for table in tables) or (name == "episode" and source.cut):
            continue
        for table in tables:
            for header in table.unused if name in COLUMNS[table.name] else ():
                key = plain(header)
                if key not in ignored and (
                    key in words or difflib.get_close_matches(key, [name], cutoff=0.8)
                ):
                    notes.doubt(
                        f"unused-{name}",
                        f"{table.path}: the column {header!r} is not used. If it is the {name}, give "
                        f"--column {name}={header!r}; if not, --ignore {header!r}.",
                    )


def _doubt_similar_ids(table: Table, has_roster: bool, notes: Notes) -> None:
    """Ids are compared as typed, so a slip of the hand makes another resource or group."""
    for column in ("episode", "group", "type", "topic", *(() if has_roster else ("resource",))):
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
