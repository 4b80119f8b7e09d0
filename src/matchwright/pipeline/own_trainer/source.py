"""The user's data: its copy in snapshot/, and the prepare stage, which makes the folder that trials read."""

import filecmp
import hashlib
import json
import os
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from matchwright.errors import InputError
from matchwright.files import atomic_folder, write_json
from matchwright.formats import check_version
from matchwright.layout import Layout
from matchwright.pipeline.own_trainer.functions import call_apart, call_function
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.reads import StageReads, logging_reads
from matchwright.pipeline.run import Run
from matchwright.pipeline.tracking.runs import share_store

VERSION = 1
PREPARED = "prepared"
"""The folder of a project that trials read."""

_MANIFEST, _FILES = "snapshot.json", "files"
_NO_DATA = (".git", ".dvc", "__pycache__")


def prepare_data(run: Run[Params]) -> None:
    """Fill the prepared/ of `run` by `data.prepare`, or else with a copy of the data."""
    if not DataSource(run.params.data.path).is_copied(run.root):
        raise InputError(
            f"{run.layout.snapshot} is not a copy of the data that params.yaml names. "
            "Use `matchwright run` or `matchwright dvc repro`, which bring it up to date."
        )
    reads = StageReads(run, "prepare")
    reads.log.touch()
    with atomic_folder(run.root / PREPARED) as draft:
        fill(draft, copied_files(run.root), run.params.data.prepare, run.root, reads.log)
    reads.note()


def fill(target: Path, source: Path, prepare: str | None, folder: Path, log: Path) -> None:
    """Make what trials read.

    Args:
        target: An empty folder.
        source: The copy of the data, which does not exist if there is none.
        prepare: The user's function, if there is one.
        folder: The folder of their code.
        log: Takes what that code reads there.
    """
    if prepare:
        with tempfile.TemporaryDirectory() as empty:
            given = source if source.exists() else Path(empty)
            call_apart(folder, prepare, _prepare, folder, log, prepare, given, target)
    elif source.exists():
        shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if not any(path.is_file() for path in target.rglob("*")):
        (target / ".empty").touch()  # DVC cannot restore an empty folder.


def _prepare(folder: Path, log: Path, function: str, source: Path, target: Path) -> None:
    share_store(folder)
    with logging_reads(folder, log):
        call_function(function, source, target)


def copied_files(root: Path) -> Path:
    """Where the project `root` keeps its copy of the data."""
    return Layout(root).snapshot / _FILES


@dataclass(frozen=True)
class DataSource:
    """The `Source` of a trainer's project. `path` is data.path of params.yaml."""

    path: str | None

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.path).encode()).hexdigest()[:16]

    @property
    def names_files(self) -> bool:
        return self.path is not None

    def files(self, root: Path) -> list[Path]:
        if self.path is None:
            return []
        place = self._place(root)
        if not place.exists():
            raise InputError(f"data.path: {place} does not exist. Name a file or a folder.")
        if root.resolve().is_relative_to(place.resolve()):
            raise InputError(f"data.path: {place} holds the project itself. Name the data's own folder.")
        for name in ("snapshot", PREPARED, "models/tuned", "reports"):
            ours, theirs = (root / name).resolve(), place.resolve()
            if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
                raise InputError(f"data.path: {place} overlaps {ours}, which a run replaces. Move it.")
        files = [place] if place.is_file() else _files_under(place)
        if not files:
            raise InputError(f"data.path: {place} holds no files. Name the folder with the data.")
        return files

    def is_copied(self, root: Path) -> bool:
        path = Layout(root).snapshot / _MANIFEST
        try:
            manifest = json.loads(path.read_bytes())
            version, source = manifest["version"], manifest["source"]
        except (FileNotFoundError, ValueError, LookupError, TypeError):
            return False
        check_version(path, version, VERSION)
        return bool(source == self.id)

    def copy(self, root: Path, files: list[Path], project: Path | None = None) -> None:
        project = project or root
        folder, copies = copied_files(project), self.by_name(root, files)
        present = {path.relative_to(folder) for path in folder.rglob("*") if path.is_file()}
        if (
            self.is_copied(project)
            and present == copies.keys()
            and all(filecmp.cmp(file, folder / name, shallow=False) for name, file in copies.items())
        ):
            return
        with atomic_folder(Layout(project).snapshot) as draft:
            copy_files(copies, draft / _FILES)
            write_json(draft / _MANIFEST, {"version": VERSION, "source": self.id})

    def by_name(self, root: Path, files: list[Path]) -> dict[Path, Path]:
        """Each file by its path within the data."""
        place = self._place(root)
        return {Path(file.name) if file == place else file.relative_to(place): file for file in files}

    def _place(self, root: Path) -> Path:
        return root / os.path.expanduser(self.path or "")  # noqa: PTH111 - Path would raise at an unknown user


def copy_files(files: dict[Path, Path], folder: Path) -> None:
    """Copy `files`, each by its new name, into `folder`."""
    for name, file in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(file, folder / name)


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Links are followed, since a trainer would follow them."""
    if folder.resolve() in above:
        raise InputError(f"data.path: the link {folder} leads to a folder that holds it. Remove the link.")
    files = []
    for path in sorted(path for path in folder.iterdir() if path.name not in _NO_DATA):
        if path.is_dir():
            files += _files_under(path, (*above, folder.resolve()))
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(f"data.path: {path} is a broken link, or no ordinary file. Remove it.")
    return files
