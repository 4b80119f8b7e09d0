"""The copy of the raw input in snapshot/, which DVC keeps. The generate stage reads nothing else.

A past run can thus be repeated after the log was overwritten, and a clone needs no access to the log.
"""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from matchwright.data import generators
from matchwright.errors import InputError
from matchwright.layout import Layout
from matchwright.pipeline.matching.params import DataParams
from matchwright.pipeline.matching.served_log import as_exported, export_served
from matchwright.pipeline.snapshots import opened_snapshot, read_manifest, write_snapshot
from matchwright.readers import source_files
from matchwright.readers.locate import as_of, is_daily, is_glob, locate, main_files, now
from matchwright.readers.notes import Notes
from matchwright.readers.settings import FILE_KEYS

_AFTER_EVERY_LOG = "9000-01-01"


def source_id(data: DataParams) -> str:
    """Stands for the keys that decide which files are read, since they may hold absolute paths."""
    deciding = (
        [_named(data), data.tables.window, data.tables.keep_unfinished, data.tables.zone]
        if data.is_log
        else [_named(data), data.generator.path and data.generator.name]
    )
    return hashlib.sha256(json.dumps(deciding).encode()).hexdigest()[:16]


def is_snapshot_of(root: Path, data: DataParams) -> bool:
    return read_manifest(Layout(root).snapshot).get("source") == source_id(data)


def live_files(root: Path, data: DataParams) -> list[Path]:
    if data.is_log:
        files = source_files(export_served(data.tables, root), root)
    else:
        files = generators.generator_files(data.generator, root) if data.generator.path else []
    for file in files:
        replaced = next((out for out in Layout(root).outputs if out in file.resolve().parents), None)
        if replaced:
            raise InputError(f"data: {file} lies in {replaced}, which a run replaces. Move it elsewhere.")
    return files


def take_snapshot(root: Path, data: DataParams, files: list[Path], project: Path | None = None) -> None:
    """Make snapshot/ a copy of `files`, laid out so that the same names and globs find them there.

    The snapshot is that of `project`, by default the one at `root`, from which the paths in `data` start.
    """
    project = project or root
    folder, places = Layout(project).snapshot, _places(root, data)
    copies = {
        f"{key}/{file.relative_to(anchor).as_posix()}": file
        for key, (anchor, rest) in places.items()
        for file in files
        if file.is_relative_to(anchor) and (is_glob(rest, anchor) or file.is_relative_to(anchor / rest))
    }
    description = {
        "source": source_id(data),
        "paths": {key: f"{key}/{rest}" for key, (_, rest) in places.items()},
        "today": _today(root, data, files),
    }
    write_snapshot(folder, copies, description)


@contextmanager
def reading_snapshot(root: Path, data: DataParams) -> Iterator[DataParams]:
    """Yield `data` with its paths leading into the snapshot. Errors still name the user's own files."""
    folder = Layout(root).snapshot
    if not is_snapshot_of(root, data):
        raise InputError(
            f"{folder} is not a copy of the data that params.yaml names. "
            "Use `matchwright run` or `matchwright dvc repro`, which bring it up to date."
        )
    manifest = read_manifest(folder)
    today = date.fromisoformat(manifest["today"] or _AFTER_EVERY_LOG)
    part = "tables" if data.is_log else "generator"
    with opened_snapshot(folder, Layout(root).work / "snapshot") as opened:
        paths = {key: f"{opened.relative_to(root)}/{path}" for key, path in manifest["paths"].items()}
        try:
            with as_of(datetime.combine(today, time(12), ZoneInfo(data.tables.zone))):
                yield data.model_copy(update={part: getattr(data, part).model_copy(update=paths)})
        except InputError as error:
            message = str(error)
            for key, (anchor, _) in _places(root, data).items():
                message = message.replace(f"{opened / key}{os.sep}", f"{anchor}{os.sep}")
            raise InputError(message) from None


def _today(root: Path, data: DataParams, files: list[Path]) -> str | None:
    """The date, where reading would leave out the rows of an unfinished day or week."""
    source = data.tables
    if not data.is_log or source.keep_unfinished or not (source.window or source.cut == "week"):
        return None
    if source.cut != "week" and is_daily(main_files(locate(source, root, Notes()))):
        return None  # Today's file is not among the copies.
    moment = now().astimezone(ZoneInfo(source.zone))
    is_growing = any(file.stat().st_mtime > (moment - timedelta(days=8)).timestamp() for file in files)
    return moment.date().isoformat() if is_growing else None


def _named(data: DataParams) -> dict[str, str]:
    paths = (
        {key: getattr(as_exported(data.tables), key) for key in FILE_KEYS}
        if data.is_log
        else {"path": data.generator.path}
    )
    return {key: path for key, path in paths.items() if path is not None}


def _places(root: Path, data: DataParams) -> dict[str, tuple[Path, str]]:
    """Each path as a folder, which the snapshot leaves out, and the rest."""
    places = {}
    for key, text in _named(data).items():
        path = Path(os.path.expanduser(text))  # noqa: PTH111 - Path would raise at an unknown user
        parts = path.parts
        if is_glob(str(path), root):
            first = next(index for index, part in enumerate(parts) if set(part) & set("*?["))
            while first and parts[first - 1].isdecimal():  # a date, as in logs/2024/05/*.csv
                first -= 1
        else:
            first = len(parts) - 1 if path.name not in ("", "..") else len(parts)
        places[key] = root.joinpath(*parts[:first]), "/".join(parts[first:])
    return places
