"""Signs, in a log's columns, ids and options, that it is not read as its owner means it."""

import difflib
import shlex

from matchwright.readers.cells import NULL_WORDS
from matchwright.readers.headers import (
    DURATIONS,
    END_HEADER,
    Wanted,
    is_ignored,
    plain,
    says_when_jobs_end,
    unit_of,
)
from matchwright.readers.notes import Notes
from matchwright.readers.settings import MINIMUM, SHIFT, Source
from matchwright.readers.table import Table, first_true, united

# Leaving out one of these columns changes the result without any error.
_OTHER_WORDS = {
    "time": ("timestamp", "time stamp", "datetime", "date time", "ts", "created at"),
    "episode": ("day", "date", "week", "run"),
    "capacity": ("budget", "slots", "quota", "cap"),
    "use": ("cost", "size", "demand", "consumption", "usage"),
    "forecast": ("expected", "arrivals", "expected arrivals"),
    "place": ("zone", "location", "start", "depot", "home"),
    "cancelled_at": (
        "cancelled",
        "canceled",
        "is cancelled",
        "is canceled",
        "cancel time",
        "cancellation time",
        "cancelled time",
    ),
    "shift_start": ("start", "start time", "from", "available from"),
    "shift_end": ("end", "end time", "until", "available until"),
}


def doubt_tables(tables: dict[str, Table], wanted: dict[str, Wanted], source: Source, notes: Notes) -> None:
    """Add to `notes` what is doubtful in the loaded `tables`, given the columns that were `wanted`."""
    has_jobs = any("duration" in columns.own for columns in wanted.values())
    _doubt_unused_columns(tables, wanted, source)
    (_doubt_unused_ends if has_jobs else _doubt_unused_jobs)(tables)
    _doubt_idle_options(tables, has_jobs, source, notes)
    _doubt_unused_contracts(tables)
    for table in tables.values():
        _doubt_similar_ids(table, "resources" in tables)
        _doubt_empty_words(table)


def _doubt_idle_options(tables: dict[str, Table], has_jobs: bool, source: Source, notes: Notes) -> None:
    def has(*columns: str) -> bool:
        return any(column in table for table in tables.values() for column in columns)

    has_sheets = any(note.format.startswith("workbook") for note in notes.tables)
    idle = {
        "--sheet has no effect: the log is no workbook.": source.sheet and not has_sheets,
        "--duration-unit has no effect: no duration is read.": source.duration_unit and not has(*DURATIONS),
        "--date-format has no effect: no time is read.": source.date_format and not has("time", "episode"),
        "--drop-bad-rows has no effect: no time or duration is read.": source.drop_bad_rows
        and not (has_jobs or has("time")),
        "--no-header names a table that the log does not have.": set(source.no_header) - set(tables),
    }
    for message, applies in idle.items():
        if applies:
            notes.doubt("unused-option", message)


def _doubt_empty_words(table: Table) -> None:
    """Ids are text, so a database's NULL would be one more resource or group."""
    places = ("origin", "destination", "place")
    for column in ("resource", "option", "group", "topics", "type", *places, "episode"):
        if column not in table.headers:
            continue
        ids = table.ids[column]
        flags = ids.says(*NULL_WORDS)
        if column == "resource" and "value" in table:
            flags &= table.is_filled("value")  # with no value either, it is no edge anyway
        row = first_true(flags)
        if row is not None:
            meaning = "no edge" if column == "resource" else "an empty cell"
            table.notes.doubt(
                "null-id",
                f"{table.place(row, column)}: {table.cell(row, column)} is read as a name. If it stands for "
                f"{meaning}, give --empty {shlex.quote(ids.text(row))}",
            )


def _unused(tables: dict[str, Table], *names: str) -> list[tuple[Table, str]]:
    """The headers of these tables that are neither read nor ignored."""
    pairs = [(tables[name], header) for name in names if name in tables for header in tables[name].unused]
    return [(table, header) for table, header in pairs if not is_ignored(header, table.source)]


def _doubt_unused_columns(tables: dict[str, Table], wanted: dict[str, Wanted], source: Source) -> None:
    for name, words in _OTHER_WORDS.items():
        if any(name in table for table in tables.values()) or (name == "episode" and source.cut):
            continue
        for table, header in _unused(tables, *(one for one in tables if name in wanted[one].own)):
            if plain(header) in words or difflib.get_close_matches(plain(header), [plain(name)], cutoff=0.8):
                table.notes.doubt(
                    f"unused-{name}",
                    f"{table.path}: the column {header!r} is not used. If it is the {name}, give "
                    f"--column {name}={header!r}; if not, --ignore {header!r}.",
                )


def _doubt_unused_contracts(tables: dict[str, Table]) -> None:
    """A project or a policy that was made without bundles or minimums goes on without them."""
    for table, header in _unused(tables, "edges", "resources"):
        own = ("option", *MINIMUM) if table.name == "edges" else MINIMUM
        for column in (
            Wanted(table.name, own, False, table.source, table.notes).candidates([header]).keys() & own
        ):
            sign, mechanic = ("option", "bundles") if column == "option" else ("minimum", "minimums")
            table.notes.doubt(
                f"unused-{sign}",
                f"{table.path}: the column {header!r} is not used. If it states {mechanic}, which plain "
                f"matching and adwords can have, give --{mechanic} (problem.{mechanic}); if not, "
                f"--ignore {header!r}.",
            )


def _doubt_unused_ends(tables: dict[str, Table]) -> None:
    """An end time would show it if a duration of 30, which is read as seconds, meant minutes."""
    for table, header in _unused(tables, "edges", "arrivals"):
        is_unchecked = "duration" in table and "end" not in table and END_HEADER.fullmatch(plain(header))
        if is_unchecked and not unit_of(table.headers["duration"], table.path, table.source):
            table.notes.doubt(
                "unused-end",
                f"{table.path}: plain durations are read as seconds, and the column {header!r} is not "
                f"used. If jobs end then, give --column end={header!r}; if not, state --duration-unit.",
            )


def _doubt_unused_jobs(tables: dict[str, Table]) -> None:
    """Without --returning, a resource that is busy for half an hour would be used up for the episode."""
    features = [
        (table, header) for table in tables.values() for name, header in table.headers.items() if "." in name
    ]
    for table, header in _unused(tables, "edges", "arrivals", "resources") + features:
        is_job = table.name != "resources" and says_when_jobs_end(header)
        if is_job or plain(header) in map(plain, SHIFT):
            table.notes.doubt(
                "unused-duration",
                f"{table.path}: the column {header!r} may say when a resource is free, but as the log is "
                "read, a resource that is used stays used. If resources come back, give --returning"
                + (f"; if not, --ignore {header!r}." if header in table.unused else "."),
            )


def _doubt_similar_ids(table: Table, has_roster: bool) -> None:
    """Ids are compared as typed, so a slip of the hand makes another resource or group."""
    columns = ("episode", "option", "group", "type", "topic", *(() if has_roster else ("resource",)))
    named = {column: table.ids[column].names for column in columns if column in table}
    if "origin" in table and "destination" in table:
        named["place"] = united(table.ids["origin"].names, table.ids["destination"].names)
    for column, names in named.items():
        keys = names.str.normalize("NFKC").str.to_lowercase().str.replace_all(r"^0+\B|\.0?$|\s", "")
        repeats = ~keys.is_first_distinct()
        if repeats.any():
            first, second = names.filter(keys == keys.filter(repeats)[0]).head(2)
            table.notes.doubt(
                "similar-ids",
                f"{table.path}: {first!r} and {second!r} are read as two {column}s. "
                "If they are one, spell them alike.",
            )
