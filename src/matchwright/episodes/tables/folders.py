"""The tables in a folder: files under their own names, or one table in parts and partitions."""

import re
from pathlib import Path
from urllib.parse import unquote

from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.settings import COLUMNS
from matchwright.errors import InputError
from matchwright.files import STAMP

ENDINGS = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|xls|ods|gz|bz2|xz|zip))+$", re.I
)
LITTER = "it is hidden or temporary"
_PARTITION = re.compile(r"([^=]+)=(.*)")
_OWN_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


def tables_in(folder: Path, notes: Notes, takes_lone_file: bool) -> dict[str, list[Path]]:
    """A folder with no table under its own name may itself be the main table, or hold just its file."""
    refuse_own_log(folder)
    entries = _entries(folder, notes)
    found = {}
    for table in COLUMNS:
        named = [
            entry
            for entry in entries
            if ENDINGS.sub("", entry.name).casefold() == table
            and (entry.is_dir() or ENDINGS.search(entry.name))
        ]
        if len(named) > 1:
            raise InputError(
                f"{folder}: both {named[0].name} and {named[1].name} could be the {table} table. Remove one."
            )
        if named:
            found[table] = parts(named[0], notes) if named[0].is_dir() else named
            entries.remove(named[0])
    if not found and is_in_parts(folder):
        return {"edges": parts(folder, notes, entries)}
    files = [entry for entry in entries if entry.is_file() and ENDINGS.search(entry.name)]
    if takes_lone_file and len(files) == 1 and not found.keys() & {"edges", "arrivals"}:
        found["edges"] = files
        entries.remove(files[0])
    for entry in entries:
        leave_out(
            entry, "it has no table's name", notes, is_doubtful=entry.name.casefold().startswith(tuple(found))
        )
    return found


def is_in_parts(folder: Path) -> bool:
    """As Spark, Hive, Dask and Arrow write one table."""
    names = [folder.name, *(entry.name for entry in folder.iterdir())]
    return folder.suffix == ".parquet" or any(re.match(r"[^=]+=|part[-.]\d", name) for name in names)


def parts(folder: Path, notes: Notes, entries: list[Path] | None = None) -> list[Path]:
    """The files of a table that is a folder, with those in partitions such as episode=1."""
    found = _parts_below(folder, _entries(folder, notes) if entries is None else entries, notes)
    if not found:
        raise InputError(f"{folder}: this folder holds no table files. Name the table's file instead.")
    return sorted(found, key=lambda path: natural(path.as_posix()))


def _parts_below(folder: Path, entries: list[Path], notes: Notes) -> list[Path]:
    refuse_own_log(folder)
    found = []
    for entry in entries:
        is_loop = folder.resolve().is_relative_to(entry.resolve())
        if entry.is_dir() and _PARTITION.fullmatch(entry.name) and not is_loop:
            found += _parts_below(entry, _entries(entry, notes), notes)
        elif entry.is_file() and ENDINGS.search(entry.name):
            found.append(entry)
        else:
            leave_out(entry, "it is no table file or partition", notes, is_doubtful=True)
    return found


def partition_cells(inner: Path) -> dict[str, str | None]:
    """What the folders above a file say of its rows."""
    pairs = filter(None, map(_PARTITION.fullmatch, inner.parent.parts))
    return {
        unquote(pair[1]): None if pair[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(pair[2])
        for pair in pairs
    }


def refuse_own_log(folder: Path) -> None:
    """Such a folder still holds rows that were deleted or replaced, and only its log says which."""
    for pattern, name in _OWN_LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder}: this is a {name} table, whose files cannot be read without its log. Read it with "
                f"{name}'s library, and pass the frame or write it as Parquet."
            )


def _entries(folder: Path, notes: Notes) -> list[Path]:
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name != STAMP]
    for entry in entries:
        if is_litter(entry.name):
            leave_out(entry, LITTER, notes, is_doubtful=False)
    return [entry for entry in entries if not is_litter(entry.name)]


def is_litter(name: str) -> bool:
    """Hidden files, Spark's markers and drafts, and Excel's lock files."""
    return name.startswith((".", "_", "~$"))


def leave_out(path: Path, reason: str, notes: Notes, is_doubtful: bool) -> None:
    notes.leave_out("folder" if path.is_dir() else "file", reason, [str(path)])
    if is_doubtful:
        notes.doubt(
            "unread-file",
            f"{path} is left out, since {reason}. If it is part of the log, give it an ending such as .csv, "
            "and name it in a glob.",
        )


def natural(name: str) -> list[str]:
    """A key by which part 9 comes before part 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
