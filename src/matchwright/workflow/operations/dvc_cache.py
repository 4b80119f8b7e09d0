"""DVC's cache by hash: what a past run read is there even when no file of the project names it any more."""

import json
import logging
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.telemetry import turn_off_telemetry
from matchwright.workflow.tracking.provenance import read_yaml


@contextmanager
def _repo(root: Path) -> Iterator[Any]:
    turn_off_telemetry()
    from dvc.exceptions import DvcException
    from dvc.repo import Repo

    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
    try:
        with Repo(str(root), config={} if in_git else {"core": {"no_scm": True}}) as repo:
            yield repo
    except DvcException as error:
        raise InputError(f"DVC: {error}") from None


def cache_folder(root: Path) -> Path:
    with _repo(root) as repo:
        return Path(repo.cache.local_cache_dir)


def inside(folder: Path, relative: str) -> Path:
    if not (path := (folder / relative).resolve()).is_relative_to(folder.resolve()):
        raise InputError(f"The run names the path {relative!r}, which is outside its project.")
    return path


def copy_out(root: Path, md5: str, target: Path) -> bool:
    """Write a file or folder from the cache, or else from the default remote. False if neither has it."""
    with _repo(root) as repo:

        def fetch(name: str, file: Path) -> None:
            source = repo.cache.local
            if not source.exists(name) and repo.config["core"].get("remote"):
                source = repo.cloud.get_remote_odb()
            file.parent.mkdir(parents=True, exist_ok=True)
            with source.fs.open(source.oid_to_path(name), "rb") as stored, file.open("wb") as copy:
                shutil.copyfileobj(stored, copy)

        try:
            fetch(md5, target)
            if md5.endswith(".dir"):
                entries = json.loads(target.read_bytes())
                target.unlink()
                target.mkdir()
                for entry in entries:
                    fetch(entry["md5"], inside(target, entry["relpath"]))
        except FileNotFoundError:
            return False
    return True


def collect_garbage(root: Path, kept: Iterable[str], *, dry_run: bool) -> int | None:
    """Free what neither `kept`, the workspace, a commit nor an experiment needs. Returns the bytes.

    None for a cache outside the project, which other projects may share.
    """
    from dvc.repo import lock_repo

    with _repo(root) as repo, lock_repo(repo):
        cache, folder = repo.cache.local, Path(repo.cache.local_cache_dir).resolve()
        if not folder.is_relative_to(root):
            return None
        revisions = not repo.config["core"].get("no_scm") and not repo.scm.no_commits
        used = repo.used_objs(all_commits=revisions, all_experiments=revisions, force=True)
        names = {*kept, *(info.value for infos in used.values() for info in infos)}
        for name in [name for name in names if name.endswith(".dir")]:
            with suppress(FileNotFoundError):
                names.update(entry["md5"] for entry in json.loads(Path(cache.oid_to_path(name)).read_bytes()))
        unused = {name: Path(cache.oid_to_path(name)) for name in cache.all() if name not in names}
        # Without this, DVC would try to restore a stage whose outputs are gone.
        stage_runs = [
            path
            for path in folder.glob("runs/*/*/*")
            if any(output.get("md5") in unused for output in read_yaml(path).get("outs", []))
        ]
        files = [*stage_runs, *sorted(unused.values(), key=lambda path: path.suffix != ".dir")]
        size = sum(path.stat().st_size for path in files)
        for path in [] if dry_run else files:
            path.unlink()
        return size
