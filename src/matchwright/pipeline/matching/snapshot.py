"""The copy of the input in snapshot/, which DVC keeps. The generate stage reads nothing else.

A past run can thus be repeated after the log was overwritten, and a clone needs no access to the log. Since
`dvc push` sends the snapshot, it holds only those columns of a log that are read.
"""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zoneinfo import ZoneInfo

from matchwright.data import generators
from matchwright.errors import InputError
from matchwright.files import digests, file_digest, remove, write_bytes
from matchwright.layout import SPLITS, Layout
from matchwright.pipeline.fingerprints import library_hash
from matchwright.pipeline.matching.params import DataParams, Params
from matchwright.pipeline.snapshots import check_copied, opened_snapshot, read_manifest, write_snapshot
from matchwright.readers import LOGS, Source, copy_used_columns, source_files, write_tables
from matchwright.readers.locate import as_of, is_daily, is_glob, locate, main_files, now
from matchwright.readers.notes import Notes
from matchwright.readers.settings import FILE_KEYS

OUTPUTS = (
    "snapshot",
    *(f"data/{name}" for name in SPLITS),
    "models/rivals",
    "models/tuned",
    "models/policy",
)
_AFTER_EVERY_LOG = "9000-01-01"
_EXPORT = Layout(Path()).work / "served"
_DECIDE_THE_COLUMNS = {
    "columns", "features", "ignore", "wide", "no_header", "no_edge", "sheet", "separator", "decimal",
    "encoding", "backslash_escapes",
}  # fmt: skip


@dataclass(frozen=True)
class DataSource:
    """The log that `params` name, or the files of their generator. See `pipeline.task.Source`."""

    params: Params

    @property
    def id(self) -> str:
        """Stands for the keys that decide which files are read, since they may hold absolute paths."""
        data = self.params.data
        if data.is_log:
            return _digest([_named(data), data.tables.window, data.tables.keep_unfinished, data.tables.zone])
        return _digest([_named(data), data.generator.path and data.generator.name])

    @property
    def names_files(self) -> bool:
        return self.params.data.is_log or self.params.data.generator.path is not None

    def files(self, root: Path) -> list[Path]:
        data = self.params.data
        if data.is_log:
            files = source_files(_export_served(data.tables, root), root)
        else:
            files = generators.generator_files(data.generator, root, logs=LOGS) if data.generator.path else []
        outputs = Layout(root).outputs(OUTPUTS)
        for file in files:
            if replaced := next((output for output in outputs if output in file.resolve().parents), None):
                raise InputError(f"data: {file} lies in {replaced}, which a run replaces. Move it elsewhere.")
        return files

    def is_copied(self, root: Path) -> bool:
        manifest = read_manifest(Layout(root).snapshot)
        # An earlier release's snapshot has every column.
        return manifest.get("source") == self.id and manifest.get("columns") in (None, self._columns_id)

    def copy(self, root: Path, files: list[Path], project: Path | None = None) -> None:
        """The copies are laid out so that the same names and globs find them."""
        layout, places = Layout(project or root), _places(root, self.params.data)
        named = {
            f"{key}/{file.relative_to(anchor).as_posix()}": file
            for key, (anchor, rest) in places.items()
            for file in files
            if file.is_relative_to(anchor) and (is_glob(rest, anchor) or file.is_relative_to(anchor / rest))
        }
        description = {
            "source": self.id,
            "paths": {key: f"{key}/{rest}" for key, (_, rest) in places.items()},
            "today": _today(root, self.params.data, files),
            "columns": self._columns_id,
        }
        if self._tables is None:
            write_snapshot(layout.snapshot, named, description)
            return
        # Finding the used columns means reading the log, which a run with nothing to do must not.
        inputs = [description, library_hash(), {name: file_digest(file) for name, file in named.items()}]
        last = layout.work / "sources" / "last-copy"
        if last.exists() and last.read_text() == _digest([inputs, digests(layout.snapshot)]):
            return
        with tempfile.TemporaryDirectory(prefix="matchwright-") as scratch:
            used = copy_used_columns(self._tables, self.params.problem.build(), root, Path(scratch))
            copies = {name: used.get(file, file) for name, file in named.items()}
            write_snapshot(layout.snapshot, copies, description)
        write_bytes(last, _digest([inputs, digests(layout.snapshot)]).encode())

    @property
    def _tables(self) -> Source | None:
        data = self.params.data
        if data.is_log:
            return _as_exported(data.tables)
        return Source(path=data.generator.path) if data.generator.name == "types" else None

    @property
    def _columns_id(self) -> str | None:
        """Stands for the keys that decide which columns are read."""
        if self._tables is None:
            return None
        keys = self._tables.model_dump(mode="json", include=_DECIDE_THE_COLUMNS, exclude_defaults=True)
        keys |= self.params.problem.model_dump(include={"bundles", "minimums"}, exclude_defaults=True)
        return _digest([self.params.problem.kind, self.params.problem.returning, sorted(keys.items())])


@contextmanager
def reading_snapshot(root: Path, params: Params) -> Iterator[DataParams]:
    """Yield `params.data` with its paths leading into the snapshot. Errors still name the user's files."""
    folder, data = Layout(root).snapshot, params.data
    check_copied(DataSource(params), root)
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


def _digest(content: object) -> str:
    return hashlib.sha256(json.dumps(content).encode()).hexdigest()[:16]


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
        {key: getattr(_as_exported(data.tables), key) for key in FILE_KEYS}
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


def _as_exported(source: Source) -> Source:
    """With `served` leading to the folder that `_export_served` fills."""
    return source.model_copy(update={"served": _EXPORT.as_posix()}) if source.names_server_file else source


def _export_served(source: Source, root: Path) -> Source:
    """Write a server's closed episodes as tables, to copy while it goes on. With none, there is no folder."""
    if not source.names_server_file:
        return source
    from matchwright.serving.database import open_database
    from matchwright.serving.export import read_served

    state, has_arrivals = root / Path(str(source.served)).expanduser(), False
    if state.exists():
        with open_database(state, to_serve=False) as database:
            has_arrivals = any(next(database.decisions(row), None) for row in database.episodes(False))
    if has_arrivals:
        served = read_served(state)
        write_tables(served.episodes, served.problem, root / _EXPORT)
    else:
        remove(root / _EXPORT, within=Layout(root).work)
    return _as_exported(source)
