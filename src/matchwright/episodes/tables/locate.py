"""Which files hold each table: named files, folders, globs and the rolling window over daily files."""

import glob
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import UTC, date, datetime, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.settings import COLUMNS, Frame, Source
from matchwright.errors import InputError, suggest

_ENDINGS = re.compile(
    r"(\.(csv|tsv|tab|psv|txt|dat|parquet|pq|jsonl|ndjson|json|xlsx|xlsm|xls|ods|gz|bz2|xz|zip))+$", re.I
)
_DATE = re.compile(r"(?<!\d)((?:19|20)\d\d)([-_./]?)(\d\d)\2(\d\d)(?=\D|$|\d\d(?:\d\d){0,2}(?!\d))")


_MOMENT: ContextVar[datetime | None] = ContextVar("moment", default=None)


@dataclass(frozen=True)
class TableFile:
    path: Path
    label: str = ""  # what tells it from the other files of its glob
    day: date | None = None  # the date in that label
    frame: Frame | None = None  # where the table is in memory, and the path only names it


def now() -> datetime:
    return _MOMENT.get() or datetime.now(UTC)


@contextmanager
def as_of(moment: datetime) -> Iterator[None]:
    """Read logs as at this moment, which decides what is unfinished."""
    token = _MOMENT.set(moment)
    try:
        yield
    finally:
        _MOMENT.reset(token)


def is_glob(text: str | None, base: Path) -> bool:
    return text is not None and bool(re.search(r"[*?[]", text)) and not (base / text).exists()


def locate(source: Source, base: Path, notes: Notes) -> dict[str, list[TableFile]]:
    """The files of each table that the log has, in order of date and then of name."""
    found: dict[str, list[TableFile]] = {}
    if "path" in source.frames:
        found["edges"] = [TableFile(Path(str(source.path)), frame=source.frames["path"])]
    elif source.path is not None:
        matches = _matches(source.path, base)
        folders = [match for match in matches if match.path.is_dir()]
        for folder in folders:
            for table, paths in _tables_in(folder.path).items():
                found.setdefault(table, []).extend(
                    TableFile(path, folder.label, folder.day) for path in paths
                )
        if not folders:
            found["edges"] = matches
    for table in COLUMNS:
        named = getattr(source, table)
        if table in source.frames:
            found[table] = [TableFile(Path(named), frame=source.frames[table])]
        elif named is not None:
            found[table] = [
                TableFile(path, match.label, match.day)
                for match in _matches(named, base)
                for path in (_parts(match.path) if match.path.is_dir() else [match.path])
            ]
    if source.edges is None and is_glob(source.path, base) and "edges" in found:
        # A glob such as *.csv also matches the other tables' files.
        others = {file.path for table, files in found.items() if table != "edges" for file in files}
        found["edges"] = [file for file in found["edges"] if file.path not in others] or found["edges"]
    if not found.get("edges") and not found.get("arrivals"):
        raise no_main_table(source, base, False)
    return _within_window({table: files for table, files in found.items() if files}, source, notes)


def no_main_table(source: Source, base: Path, has_travel: bool) -> InputError:
    if source.path is None:
        return InputError("No log is named. Give an edges file, a folder of tables or a glob as the path.")
    fix = "Name the file itself, give it with --edges, or give a glob such as 'logs/*.csv'."
    return InputError(
        f"{base / source.path}: there is no edges table, such as edges.csv or edges.parquet. "
        + ("For these tables, give --problem dispatch." if has_travel else fix)
    )


def own_tables(path: str) -> set[str]:
    """The tables that a folder, or a glob of folders, holds under their own names."""
    return {
        table for match in _matches(path, Path()) if match.path.is_dir() for table in _tables_in(match.path)
    }


def _matches(text: str, base: Path) -> list[TableFile]:
    text = os.path.expanduser(text)  # noqa: PTH111 - Path would raise at an unknown user
    if not is_glob(text, base):
        path = base / text
        if path.exists():
            return [TableFile(path)]
        near = sorted(entry.name for entry in path.parent.iterdir()) if path.parent.is_dir() else []
        hint = suggest(path.name, near) if near else "Check the path."
        raise InputError(f"{path}: there is no such file or folder. {hint}")
    names = glob.glob(text, root_dir=base, recursive=True)  # noqa: PTH207 - Path.glob refuses absolute patterns
    paths = [Path(name) for name in names if not _is_litter(Path(name))]
    if any(_ENDINGS.search(path.name) for path in paths):
        paths = [path for path in paths if _ENDINGS.search(path.name)]
    if not paths:
        raise InputError(f"{base / text}: no file matches this glob. Check the folder and the pattern.")
    fixed = next(index for index, part in enumerate(Path(text).parts) if re.search(r"[*?[]", part))
    files = []
    for path in paths:
        label = _ENDINGS.sub("", "/".join(path.parts[fixed:]))
        day = _date_in(label)
        if day is None and (nested := re.search(r"\d{4}/\d\d/\d\d", path.as_posix())):
            day = _date_in(nested[0])
        files.append(TableFile(base / path, label, day))
    return sorted(files, key=lambda file: (file.day or date.min, _natural(file.label), file.path))


def _natural(name: str) -> list[str]:
    return [part.zfill(20) if part.isdecimal() else part for part in re.split(r"(\d+)", name)]


def _date_in(name: str) -> date | None:
    for year, _, month, day in _DATE.findall(name):
        try:
            return date(int(year), int(month), int(day))
        except ValueError:
            continue
    return None


def _is_litter(path: Path) -> bool:
    """Hidden files, Spark's markers and Excel's lock files."""
    return path.name.startswith((".", "_", "~$"))


def _parts(folder: Path) -> list[Path]:
    parts = [path for path in folder.iterdir() if _ENDINGS.search(path.name) and not _is_litter(path)]
    if not parts:
        raise InputError(f"{folder}: this folder holds no table files. Name the table's file instead.")
    return sorted(parts, key=lambda path: _natural(path.name))


def _tables_in(folder: Path) -> dict[str, list[Path]]:
    entries = sorted(folder.iterdir())
    found = {}
    for table in COLUMNS:
        named = [
            entry
            for entry in entries
            if _ENDINGS.sub("", entry.name).casefold() == table
            and (entry.is_dir() or _ENDINGS.search(entry.name))
        ]
        if len(named) > 1:
            raise InputError(
                f"{folder}: both {named[0].name} and {named[1].name} could be the {table} table. Remove one."
            )
        if named:
            found[table] = _parts(named[0]) if named[0].is_dir() else named
    if not found and folder.suffix == ".parquet":
        found["edges"] = _parts(folder)
    others = [entry for entry in entries if _ENDINGS.search(entry.name) and not _is_litter(entry)]
    if not found and len(others) == 1 and others[0].is_file():
        found["edges"] = others
    return found


def _within_window(
    found: dict[str, list[TableFile]], source: Source, notes: Notes
) -> dict[str, list[TableFile]]:
    """The window ends with the newest finished day that has a file, so an old log is still read."""
    daily = [files for table in ("edges", "arrivals") if (files := found.get(table)) and is_daily(files)]
    if not daily:
        return found
    days = sorted({file.day for file in daily[0] if file.day})
    today = now().astimezone(ZoneInfo(source.time_zone)).date()
    # A writer in another zone may be a day ahead. Dates beyond that are made up, and so complete.
    if not source.keep_unfinished and today <= days[-1] <= today + timedelta(days=1):
        days = [day for day in days if day < today]
        if not days:
            raise InputError(
                f"{daily[0][0].path}: the log has no finished day yet. "
                "Wait for one, or give --keep-unfinished."
            )
        notes.say(f"Today, {today}, is unfinished: its files are left out.")
    first = days[-1] - timedelta(days=source.window - 1) if source.window else date.min
    if source.window:
        notes.say(f"The window keeps the files from {first} to {days[-1]}.")
    kept = {}
    for table, files in found.items():
        kept[table] = [file for file in files if file.day is None or first <= file.day <= days[-1]]
        if not kept[table]:
            raise InputError(
                f"{files[-1].path}: no file of the {table} table is dated from {max(first, days[0])} to "
                f"{days[-1]}, as the log is. Add those files, or name a single one for all days."
            )
    return kept


def main_files(found: dict[str, list[TableFile]]) -> list[TableFile]:
    """Those of the edges, or in dispatch of the arrivals."""
    return found.get("edges") or found["arrivals"]


def is_daily(files: list[TableFile]) -> bool:
    return all(file.day is not None for file in files)
