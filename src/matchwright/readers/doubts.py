"""Signs, in a log's columns, ids and options, that it is not read as its owner means it."""

import difflib
import re
import shlex

from matchwright.problems import Problem, Trait
from matchwright.readers.cells import NULL_WORDS
from matchwright.readers.columns import (
    COLUMNS,
    END_HEADER,
    ENDS,
    JOB_HEADER,
    MINIMUM,
    SHIFT,
    Wanted,
    plain,
    unit_in,
)
from matchwright.readers.table import Table, united


def doubt_tables(tables: dict[str, Table], wanted: dict[str, Wanted], problem: Problem) -> None:
    """Note what is doubtful in the loaded `tables`, given the columns that were `wanted`."""
    found = {name for table in tables.values() for name in table.columns}
    for table in tables.values():
        for header in table.unused:
            if not table.source.ignores(header):
                _doubt_unused(table, header, wanted[table.name], found)
        for name in table.headers.keys() & table.source.features:
            _doubt_if_job(table, table.headers[name], wanted[table.name], "")
        _doubt_similar_ids(table, "resources" in tables)
        _doubt_empty_words(table)
    _doubt_idle_options(tables, found, problem)


def _doubt_unused(table: Table, header: str, wanted: Wanted, found: set[str]) -> None:
    """Leaving out some columns changes the result without any error. `found` are those that the log has."""
    key, doubt = plain(header), table.notes.doubt
    case, otherwise = f"{table.path}: the column {header!r} is not used.", f"; if not, --ignore {header!r}"
    for name in wanted.own:
        if not COLUMNS[name].resembles or name in found or (name == "episode" and table.source.cut):
            continue
        if re.fullmatch(COLUMNS[name].resembles, key) or difflib.get_close_matches(
            key, [plain(name)], 1, 0.8
        ):
            doubt(
                f"unused-{name}", f"{case} If it is the {name}, give --column {name}={header!r}{otherwise}."
            )
    # An end time would show it if a duration of 30, which is read as seconds, meant minutes.
    is_unchecked = "duration" in table and "end" in wanted.own and "end" not in table
    if (
        is_unchecked
        and END_HEADER.fullmatch(key)
        and not (table.source.duration_unit or unit_in(table.headers["duration"]))
    ):
        fix = f"If jobs end then, give --column end={header!r}; if not, state --duration-unit."
        doubt("unused-end", f"{case} Plain durations are read as seconds. {fix}")
    _doubt_if_job(table, header, wanted, otherwise)
    # A project or a policy that was made without bundles or minimums goes on without them.
    own = {"edges": ("option", *MINIMUM), "resources": MINIMUM}.get(table.name, ())
    for name in Wanted(table.name, own, False, table.source, table.notes).candidates([header]).keys() & own:
        sign, flag = ("option", "bundles") if name == "option" else ("minimum", "minimums")
        fix = (
            f"If it states {flag}, which plain matching and adwords can have, give --{flag} (problem.{flag})"
        )
        doubt(f"unused-{sign}", f"{case} {fix}{otherwise}.")


def _doubt_if_job(table: Table, header: str, wanted: Wanted, otherwise: str) -> None:
    """Without --returning, a resource that is busy for half an hour would be used up for the episode."""
    if table.name not in ("edges", "arrivals", "resources") or {"duration", "shift_start"} & {*wanted.own}:
        return
    if plain(header) in map(plain, SHIFT) or (
        table.name != "resources" and JOB_HEADER.fullmatch(plain(header))
    ):
        table.notes.doubt(
            "unused-duration",
            f"{table.path}: the column {header!r} may say when a resource is free, but as the log is read, a "
            f"resource that is used stays used. If resources come back, give --returning{otherwise}.",
        )


def _doubt_idle_options(tables: dict[str, Table], found: set[str], problem: Problem) -> None:
    main = tables[problem.environment.main_table]
    source, has_edges = main.source, problem.has(Trait.LISTED_EDGES)
    has_sheets = any(note.format.startswith("workbook") for note in main.notes.tables)
    idle = {
        "sheet": (not has_sheets, "the log is no workbook"),
        "duration_unit": (not found & {"duration", "actual_duration"}, "no duration is read"),
        "date_format": (not found & {"time", "episode"}, "no time is read"),
        "drop_bad_rows": ("time" not in found, "no time or duration is read"),
        "no_header": (not tables.keys() >= {*source.no_header}, "it names a table that the log lacks"),
        "speed": ("origin" in found, "the trips are between zones, not coordinates"),
        **dict.fromkeys(
            ("capacity", "capacity_per_arrival"), (not has_edges, "a vehicle does one job at a time")
        ),
        **dict.fromkeys(("wide", "no_edge"), (not has_edges, "dispatch has no edges")),
    }
    for option, (is_idle, reason) in idle.items():
        if is_idle and option in source.model_dump(include={option}, exclude_defaults=True):
            main.notes.doubt("unused-option", f"--{option.replace('_', '-')} has no effect: {reason}.")


def _doubt_empty_words(table: Table) -> None:
    """Ids are text, so a database's NULL would be one more resource or group."""
    names = ("resource", "option", "group", "topics", "type", *ENDS, "place", "episode")
    for ids in (table[name] for name in names if name in table.headers):
        flags = ids.says(*NULL_WORDS)
        if ids.name == "resource" and "value" in table:
            flags &= table["value"].is_filled  # with no value either, it is no edge anyway
        meaning = "no edge" if ids.name == "resource" else "an empty cell"
        word = ids.text(int(flags.argmax()))
        trouble = f"is read as a name. If it stands for {meaning}, give --empty {shlex.quote(word)}"
        table.notes.doubt("null-id", ids.case(flags, trouble))


def _doubt_similar_ids(table: Table, has_roster: bool) -> None:
    """Ids are compared as typed, so a slip of the hand makes another resource or group."""
    columns = ("episode", "option", "group", "type", "topic", *(() if has_roster else ("resource",)))
    named = {column: table[column].names for column in columns if column in table}
    if "origin" in table and "destination" in table:
        named["place"] = united(table["origin"].names, table["destination"].names)
    for column, names in named.items():
        keys = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"^0+\B|\.0?$|\s", "")
        repeats = ~keys.is_first_distinct()
        if repeats.any():
            first, second = names.filter(keys == keys.filter(repeats)[0]).head(2)
            case = f"{table.path}: {first!r} and {second!r} are read as two {column}s."
            table.notes.doubt("similar-ids", f"{case} If they are one, spell them alike.")
