"""Which files hold each table: named files, folders, parts, globs and the rolling window over daily files."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from matchwright.errors import InputError, suggest
from matchwright.files import STAMP
from matchwright.readers.columns import TABLES
from matchwright.readers.notes import Notes
from matchwright.readers.settings import Frame, Source

ENDINGS = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|xls|ods|gz|bz2|xz|zip))+$", re.I
)
_PARTITION = re.compile(r"([^=]+)=(.*)")
_OWN_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?=\D|$|\d\d(?:\d\d){0,2}(?!\d))")
_MOMENT: ContextVar[datetime | None] = ContextVar("moment", default=None)

_Skipped = dict[Path, str]
"""Why files and folders are not read. For any other reason than these two, one may be part of the log."""
_LITTER, _UNRELATED = "it is hidden or temporary", "it has no table's name"


@dataclass(frozen=True)
class TableFile:
    path: Path
    label: str = ""  # what tells it from the other files of its glob
    day: date | None = None  # the date in that label
    frame: Frame | None = None  # where the table is in memory, and the path only names it
    partitions: dict[str, str | None] = field(default_factory=dict)  # from folders such as episode=1


def now() -> datetime:
    return _MOMENT.get() or datetime.now(UTC)


@contextmanager
def as_of(moment: datetime) -> Iterator[None]:
    """Read logs as at this moment, with its time zone, which decides what is unfinished."""
    token = _MOMENT.set(moment)
    try:
        yield
    finally:
        _MOMENT.reset(token)


def is_glob(text: str | None, base: Path) -> bool:
    """Whether a path is a pattern, and no file has that very name."""
    return text is not None and bool(re.search(r"[*?[]", text)) and not (base / text).exists()


def locate(source: Source, base: Path, notes: Notes) -> dict[str, list[TableFile]]:
    """The files of each table that the log has, in order of date and then of name."""
    found: dict[str, list[TableFile]] = {}
    skipped: _Skipped = {}
    if "path" in source.frames:
        found["edges"] = [TableFile(Path(str(source.path)), frame=source.frames["path"])]
    elif source.path is not None:
        found = _tables_at(source.path, base, skipped)
    for table in TABLES:
        named = getattr(source, table)
        if table in source.frames:
            found[table] = [TableFile(Path(named), frame=source.frames[table])]
        elif named is not None:
            found[table] = []
            for match in _matches(named, base, skipped):
                parts = _parts(match.path, skipped) if match.path.is_dir() else []
                found[table] += [_inside(match, path) for path in parts] or [match]
    if source.edges is None and is_glob(source.path, base) and "edges" in found:
        # A glob such as *.csv also matches the other tables' files.
        others = {file.path for table, files in found.items() if table != "edges" for file in files}
        found["edges"] = [file for file in found["edges"] if file.path not in others] or found["edges"]
    if not found.get("edges") and not found.get("arrivals"):
        raise no_main_table(source, base, False)
    read = {file.path for files in found.values() for file in files}
    for path, reason in skipped.items():
        if path in read:  # A flag may name what its folder would skip.
            continue
        notes.leave_out("folder" if path.is_dir() else "file", reason, [str(path)])
        if reason not in (_LITTER, _UNRELATED):
            fix = "If it is part of the log, give it an ending such as .csv, and name it in a glob."
            notes.doubt("unread-file", f"{path} is left out, since {reason}. {fix}")
    return _within_window({table: files for table, files in found.items() if files}, source, notes)


def no_main_table(source: Source, base: Path, has_travel: bool) -> InputError:
    if source.path is None:
        return InputError("No log is named. Give an edges file, a folder of tables or a glob as the path.")
    fix = "Name the file itself, give it with --edges, or give a glob such as 'logs/*.csv'."
    return InputError(
        f"{base / source.path}: there is no edges table, such as edges.csv or edges.parquet. "
        + ("For these tables, give --problem dispatch." if has_travel else fix)
    )


def served_folders(source: Source, base: Path) -> list[Path]:
    """The folders that `matchwright served` wrote, oldest first. There may be none yet."""
    if source.served is None:
        return []
    text = os.path.expanduser(source.served)  # noqa: PTH111 - Path would raise at an unknown user
    pattern = text if is_glob(text, base) else glob.escape(text)
    names = sorted(glob.glob(pattern, root_dir=base), key=_natural)  # noqa: PTH207 - may be absolute
    for name in names:
        if not (base / name).is_dir():
            raise InputError(
                f"--served: {base / name} is a file, and only a project's run reads a server's file (*.db). "
                "Export it with `matchwright served OUT`, and give --served OUT."
            )
    return [base / name for name in names]


def files_of(source: Source, base: Path) -> list[Path]:
    """Those of the log, and of what was served."""
    logs = [locate(source, base, Notes())]
    logs += [locate(Source(path=str(folder)), Path(), Notes()) for folder in served_folders(source, base)]
    files = [file for log in logs for table in log.values() for file in table]
    return list(dict.fromkeys(file.path for file in files if not file.frame))


def own_tables(path: str) -> set[str]:
    """The tables that a folder, or a glob of folders, holds."""
    return set(_tables_at(path, Path(), {}))


def _tables_at(text: str, base: Path, skipped: _Skipped) -> dict[str, list[TableFile]]:
    """A file is the main table. A glob may match both files and folders of tables."""
    matches = _matches(text, base, skipped)
    has_files = any(match.path.is_file() for match in matches)
    found: dict[str, dict[Path, TableFile]] = {}
    for match in matches:
        if not match.path.is_dir():
            found.setdefault("edges", {})[match.path] = match
            continue
        tables = _tables_in(match.path, skipped, takes_lone_file=not has_files)
        if not tables and len(matches) > 1:
            skipped[match.path] = "it holds no edges table"
        for table, paths in tables.items():
            found.setdefault(table, {}).update({path: _inside(match, path) for path in paths})
    return {
        table: sorted(files.values(), key=lambda file: file.day or date.min) for table, files in found.items()
    }


def _inside(folder: TableFile, path: Path) -> TableFile:
    """Partitions such as date=2025-03-01 tell their files apart, as a glob's folders do."""
    inner = Path(folder.label) / path.relative_to(folder.path)
    partitions = _partition_cells(inner)
    label = inner.parent.as_posix() if _partition_cells(path.relative_to(folder.path)) else folder.label
    return TableFile(path, label, folder.day or _date_in(label), partitions=partitions)


def _matches(text: str, base: Path, skipped: _Skipped) -> list[TableFile]:
    text = os.path.expanduser(text)  # noqa: PTH111 - Path would raise at an unknown user
    if not is_glob(text, base):
        path = base / text
        if path.exists():
            return [TableFile(path)]
        near = sorted(entry.name for entry in path.parent.iterdir()) if path.parent.is_dir() else []
        hint = suggest(path.name, near) if near else "Check the path."
        raise InputError(f"{path}: there is no such file or folder. {hint}")
    names = glob.glob(text, root_dir=base, recursive=True)  # noqa: PTH207 - Path.glob refuses absolute patterns
    fixed = next(index for index, part in enumerate(Path(text).parts) if re.search(r"[*?[]", part))
    paths = _table_paths([Path(name) for name in sorted(names)], fixed, base, skipped)
    if not paths:
        raise InputError(f"{base / text}: no file matches this glob. Check the folder and the pattern.")
    files = []
    for path in paths:
        inner, nested = Path(*path.parts[fixed:]), re.findall(r"\d{4}/\d\d/\d\d", path.as_posix())
        label = ENDINGS.sub("", inner.as_posix())
        day = _date_in(" ".join([label, *nested]))
        files.append(TableFile(base / path, label, day, partitions=_partition_cells(inner)))
    return sorted(files, key=lambda file: (file.day or date.min, _natural(file.label), file.path))


def _table_paths(paths: list[Path], fixed: int, base: Path, skipped: _Skipped) -> list[Path]:
    """What a glob matches, without litter, and without odd files beside those that end as tables do."""
    for folder in {parent for path in paths for parent in path.parents[: len(path.parts) - fixed + 1]}:
        _refuse_own_log(base / folder)
    has_endings = any(ENDINGS.search(path.name) for path in paths)
    above = {parent for path in paths for parent in path.parents}
    kept = []
    for path in paths:
        if path in above:
            continue  # The glob reaches into this folder, as ** does.
        if any(map(_is_litter, path.parts[fixed:])):
            skipped[base / path] = _LITTER
        elif has_endings and not ENDINGS.search(path.name) and not (base / path).is_dir():
            skipped[base / path] = "it does not end as a table does"
        else:
            kept.append(path)
    return kept


def _date_in(name: str) -> date | None:
    for year, _, month, day in _DATE.findall(name):
        with suppress(ValueError):
            return date(int(year), int(month), int(day))
    return None


def _within_window(
    found: dict[str, list[TableFile]], source: Source, notes: Notes
) -> dict[str, list[TableFile]]:
    """The window ends with the newest finished day that has a file, so an old log is still read."""
    daily = [files for table in ("edges", "arrivals") if (files := found.get(table)) and is_daily(files)]
    if not daily:
        return found
    days = sorted({file.day for file in daily[0] if file.day})
    today = now().astimezone(ZoneInfo(source.zone)).date()
    # A writer in another zone may be a day ahead. Dates beyond that are made up, and so complete.
    if not source.keep_unfinished and today <= days[-1] <= today + timedelta(days=1):
        days = [day for day in days if day < today]
        if not days:
            raise InputError(f"{daily[0][0].path}: no day is finished yet. Wait, or give --keep-unfinished.")
        notes.say(f"Today, {today}, is unfinished: its files are left out.")
    first = days[-1] - timedelta(days=source.window - 1) if source.window else date.min
    if source.window:
        notes.say(f"The window keeps the files from {first} to {days[-1]}.")
    kept = {}
    for table, files in found.items():
        kept[table] = [file for file in files if file.day is None or first <= file.day <= days[-1]]
        outside = [str(file.path) for file in files if file.day and not first <= file.day <= days[-1]]
        notes.leave_out("file", "its day is unfinished, or outside the window", outside)
        if not kept[table]:
            raise InputError(
                f"{files[-1].path}: no file of the {table} table is dated from {max(first, days[0])} to "
                f"{days[-1]}, as the log is. Add those files, or name a single one for all days."
            )
    return kept


def main_files(found: dict[str, list[TableFile]]) -> list[TableFile]:
    """Those of the edges, or in dispatch of the arrivals, among what `locate` found."""
    return found.get("edges") or found["arrivals"]


def is_daily(files: list[TableFile]) -> bool:
    """Whether every file of a table has a date in its name."""
    return all(file.day is not None for file in files)


def _tables_in(folder: Path, skipped: _Skipped, takes_lone_file: bool) -> dict[str, list[Path]]:
    """A folder with no table under its own name may itself be the main table, or hold just its file."""
    entries = _entries(folder, skipped)
    found = {}
    for table in TABLES:
        named = [entry for entry in entries if ENDINGS.sub("", entry.name).casefold() == table]
        named = [entry for entry in named if entry.is_dir() or ENDINGS.search(entry.name)]
        if len(named) > 1:
            raise InputError(f"{folder}: {named[0].name} and {named[1].name} name one table. Remove one.")
        if named:
            found[table] = _parts(named[0], skipped) if named[0].is_dir() else named
            entries.remove(named[0])
    if not found and _is_in_parts(folder):
        return {"edges": _parts(folder, skipped)}
    files = [entry for entry in entries if entry.is_file() and ENDINGS.search(entry.name)]
    if takes_lone_file and len(files) == 1 and not found.keys() & {"edges", "arrivals"}:
        found["edges"] = files
        entries.remove(files[0])
    for entry in entries:
        is_alike = entry.name.casefold().startswith(tuple(found))
        skipped[entry] = "its name only starts as a table's does" if is_alike else _UNRELATED
    return found


def _is_in_parts(folder: Path) -> bool:
    """As Spark, Hive, Dask and Arrow write one table."""
    names = [folder.name, *(entry.name for entry in folder.iterdir())]
    return folder.suffix == ".parquet" or any(re.match(r"[^=]+=|part[-.]\d", name) for name in names)


def _parts(folder: Path, skipped: _Skipped) -> list[Path]:
    """The files of a table that is a folder, with those in partitions such as episode=1."""
    found = _parts_below(folder, skipped)
    if not found:
        raise InputError(f"{folder}: this folder holds no table files. Name the table's file instead.")
    return sorted(found, key=lambda path: _natural(path.as_posix()))


def _parts_below(folder: Path, skipped: _Skipped) -> list[Path]:
    found = []
    for entry in _entries(folder, skipped):
        is_loop = folder.resolve().is_relative_to(entry.resolve())
        if entry.is_dir() and _PARTITION.fullmatch(entry.name) and not is_loop:
            found += _parts_below(entry, skipped)
        elif entry.is_file() and ENDINGS.search(entry.name):
            found.append(entry)
        else:
            skipped[entry] = "it is no table file or partition"
    return found


def _partition_cells(inner: Path) -> dict[str, str | None]:
    """What the folders above a file say of its rows."""
    pairs = filter(None, map(_PARTITION.fullmatch, inner.parent.parts))
    return {
        unquote(pair[1]): None if pair[2] == "__HIVE_DEFAULT_PARTITION__" else unquote(pair[2])
        for pair in pairs
    }


def _refuse_own_log(folder: Path) -> None:
    """Such a folder still holds rows that were deleted or replaced, and only its log says which."""
    for pattern, name in _OWN_LOGS.items():
        if any(folder.glob(pattern)):
            raise InputError(
                f"{folder}: this is a {name} table, whose files cannot be read without its log. Read it with "
                f"{name}'s library, and pass the frame or write it as Parquet."
            )


def _entries(folder: Path, skipped: _Skipped) -> list[Path]:
    _refuse_own_log(folder)
    entries = [entry for entry in sorted(folder.iterdir()) if entry.name != STAMP]
    skipped.update({entry: _LITTER for entry in entries if _is_litter(entry.name)})
    return [entry for entry in entries if not _is_litter(entry.name)]


def _is_litter(name: str) -> bool:
    """Hidden files, Spark's markers and drafts, and Excel's lock files."""
    return name.startswith((".", "_", "~$"))


def _natural(name: str) -> list[str]:
    """A key by which part 9 comes before part 10."""
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]
