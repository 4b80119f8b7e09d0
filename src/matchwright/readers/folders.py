"""The tables in a folder: files under their own names, or one table in parts and partitions."""

import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import unquote

from matchwright.errors import InputError
from matchwright.files import STAMP
from matchwright.readers.notes import Notes
from matchwright.readers.settings import COLUMNS

ENDINGS = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|xls|ods|gz|bz2|xz|zip))+$", re.I
)
_PARTITION = re.compile(r"([^=]+)=(.*)")
_OWN_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}


@dataclass(frozen=True)
class Skip:
    """Why a file or folder is not read, and whether it may be part of the log all the same."""

    reason: str
    is_doubtful: bool


Skipped = dict[Path, Skip]

LITTER = Skip("it is hidden or temporary", is_doubtful=False)


def tables_in(folder: Path, skipped: Skipped, takes_lone_file: bool) -> dict[str, list[Path]]:
    """A folder with no table under its own name may itself be the main table, or hold just its file."""
    refuse_own_log(folder)
    entries = _entries(folder, skipped)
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
            found[table] = parts(named[0], skipped) if named[0].is_dir() else named
            entries.remove(named[0])
    if not found and is_in_parts(folder):
        return {"edges": parts(folder, skipped, entries)}
    files = [entry for entry in entries if entry.is_file() and ENDINGS.search(entry.name)]
    if takes_lone_file and len(files) == 1 and not found.keys() & {"edges", "arrivals"}:
        found["edges"] = files
        entries.remove(files[0])
    for entry in entries:
        skipped[entry] = Skip("it has no table's name", entry.name.casefold().startswith(tuple(found)))
    return found


def is_in_parts(folder: Path) -> bool:
    """As Spark, Hive, Dask and Arrow write one table."""
    names = [folder.name, *(entry.name for entry in folder.iterdir())]
    return folder.suffix == ".parquet" or any(re.match(r"[^=]+=|part[-.]\d", name) for name in names)


def parts(folder: Path, skipped: Skipped, entries: list[Path] | None = None) -> list[Path]:
    """The files of a table that is a folder, with those in partitions such as episode=1."""
    found = _parts_below(folder, _entries(folder, skipped) if entries is None else entries, skipped)
    if not found:
        raise InputError(f"{folder}: this folder holds no table files. Name the table's file instead.")
    return sorted(found, key=lambda path: natural(path.as_posix()))


def _parts_below(folder: Path, entries: list[Path], skipped: Skipped) -> list[Path]:
    refuse_own_log(folder)
    found = []
    for entry in entries:
        is_loop = folder.resolve().is_relative_to(entry.resolve())
        if entry.is_dir() and _PARTITION.fullmatch(entry.name) and not is_loop:
            found += _parts_below(entry, _entries(entry, skipped), skipped)
        elif entry.is_file() and ENDINGS.search(entry.name):
            found.append(entry)
        else:
            skipped[entry] = Skip("it is no table file or partition", is_doubtful=True)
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


def _entries(folder: Path, skipped: Skipped) -> list[Path]:
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name != STAMP]
    skipped.update({entry: LITTER for entry in entries if is_litter(entry.name)})
    return [entry for entry in entries if not is_litter(entry.name)]


def is_litter(name: str) -> bool:
    """Hidden files, Spark's markers and drafts, and Excel's lock files."""
    return name.startswith((".", "_", "~$"))


def leave_out(path: Path, skip: Skip, notes: Notes) -> None:
    notes.leave_out("folder" if path.is_dir() else "file", skip.reason, [str(path)])
    if skip.is_doubtful:
        notes.doubt(
            "unread-file",
            f"{path} is left out, since {skip.reason}. If it is part of the log, give it an ending such as "
            ".csv, and name it in a glob.",
        )


def natural(name: str) -> list[str]:
    """A key by which part 9 comes before part 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
