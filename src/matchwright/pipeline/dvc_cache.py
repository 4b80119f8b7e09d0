"""The adapter for DVC's cache, which holds what a past run read even when no file names it any more.

DVC's commands take no bare hashes, and none hashes a folder without storing it, so this file uses its
Python objects. tests/pipeline/test_dvc_cache.py holds each use against the installed DVC.
"""

import hashlib
import json
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes, write_json
from matchwright.pipeline.processes import ProjectBusyError, turn_off_telemetry
from matchwright.pipeline.progress import say


@contextmanager
def open_repo(root: Path) -> Iterator[Any]:
    """DVC's repository in `root`. In the block, DVC's errors become ours."""
    turn_off_telemetry()
    from dvc.exceptions import DvcException
    from dvc.lock import LockError
    from dvc.repo import Repo
    from dvc.scm import SCMError

    if not (root / ".dvc").is_dir():
        raise InputError(f"{root} has no .dvc folder. Restore it, or run `matchwright dvc init`.")
    logging.getLogger("dvc").setLevel(logging.CRITICAL)
    # A project that was copied out of its git repository still runs.
    in_git = any((folder / ".git").exists() for folder in (root, *root.parents))
    try:
        with Repo(str(root), config={} if in_git else {"core": {"no_scm": True}}) as repo:
            yield repo
    except LockError as error:
        raise ProjectBusyError(f"{root}: DVC is working here. Wait for it to end.\n{error}") from None
    except (DvcException, SCMError) as error:
        if isinstance(error.__cause__, OSError):
            raise error.__cause__ from None
        cause = f": {error.__cause__}" if error.__cause__ else ""
        raise InputError(f"DVC: {error}{cause}") from None


@contextmanager
def logged_by(logger: logging.Logger) -> Iterator[list[logging.LogRecord]]:
    """The records of `logger` in the block, for what DVC only logs."""
    handler = BufferingHandler(capacity=2**62)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)


def start_dvc(folder: Path, cache: Path | None = None, *, in_git: bool = False) -> None:
    """Make a scratch folder a DVC project.

    Args:
        folder: The scratch folder.
        cache: Another project's cache, to share.
        in_git: Whether the folder is a git repository.
    """
    settings = f"[core]\n    no_scm = {not in_git}\n    analytics = false\n    check_update = false\n"
    if cache:
        settings += f"[cache]\n    dir = '''{cache}'''\n"
    write_bytes(folder / ".dvc" / "config", settings.encode())
    write_bytes(folder / ".dvcignore", b"__pycache__\n/.work\n/mlflow/store\n")


def cache_folder(root: Path) -> Path:
    """Where the DVC cache of the project in `root` is."""
    with open_repo(root) as repo:
        return Path(repo.cache.local_cache_dir)


def hash_of(root: Path, path: str) -> str:
    """The hash that DVC would lock for `path` in the project `root`. It takes no lock, so a stage may ask."""
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.db import HashFileDB
    from dvc_objects.fs import localfs

    nowhere = HashFileDB(localfs, str(root / ".dvc" / "tmp"))
    return str(build(nowhere, str(root / path), localfs, "md5", dry_run=True)[2].hash_info.value)


def inside(folder: Path, relative: str) -> Path:
    """The path `relative` in `folder`. One that leads out of it is refused."""
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"The run names the path {relative!r}, which is outside its project.")
    return path


def copy_out(root: Path, md5: str, target: Path) -> bool:
    """Write a file or folder from the cache, or else from the default remote. False if neither has it.

    Args:
        root: The project's folder.
        md5: DVC's hash of the file or folder.
        target: Where to write it.
    """
    with open_repo(root) as repo:
        if not _fetch(repo, md5, target):
            return False
        if not md5.endswith(".dir"):
            return True
        entries = json.loads(target.read_bytes())
        remove(target, within=target.parent)
        target.mkdir()
        return all(_fetch(repo, entry["md5"], inside(target, entry["relpath"])) for entry in entries)


def _fetch(repo: Any, md5: str, target: Path) -> bool:
    """DVC trusts a stored file that is read-only, so the copy is hashed here."""
    target.parent.mkdir(parents=True, exist_ok=True)
    damaged = None
    for source in _sources(repo):
        path = source.oid_to_path(md5)
        if not source.fs.exists(path):
            continue
        with source.fs.open(path, "rb") as stored, target.open("w+b") as copy:
            shutil.copyfileobj(stored, copy)
            copy.seek(0)
            if hashlib.file_digest(copy, "md5").hexdigest() == md5.removesuffix(".dir"):
                return True
        damaged = path
    if damaged:
        raise InputError(f"{damaged} does not match its hash, so it is damaged. Restore it from a backup.")
    return False


def _sources(repo: Any) -> Iterator[Any]:
    yield repo.cache.local
    if repo.config["core"].get("remote"):
        try:
            remote = repo.cloud.get_remote_odb()
        except ImportError as error:  # which names the package
            raise InputError(f"DVC's remote cannot be read: {error}. Install it with pip.") from None
        yield remote


def collect_garbage(root: Path, kept: Iterable[str], *, dry_run: bool) -> int | None:
    """`dvc gc` all that neither `kept`, the workspace, a commit nor an experiment needs. Returns the bytes.

    None for a cache outside the project, which other projects may share.

    Args:
        root: The project's folder.
        kept: Hashes of files and folders that must stay.
        dry_run: Only count.
    """
    with open_repo(root) as repo, tempfile.TemporaryDirectory() as references:
        caches = [Path(cache.path) for _, cache in repo.cache.by_scheme() if cache]
        if not all(cache.is_absolute() and cache.resolve().is_relative_to(root) for cache in caches):
            return None
        has_commits = not repo.config["core"].get("no_scm") and not repo.scm.no_commits
        _write_references(Path(references), kept, Path(repo.cache.local_cache_dir), in_git=has_commits)
        scope = {"all_commits": has_commits, "all_experiments": has_commits, "repos": [references]}
        logger = logging.getLogger("dvc_data.hashfile.gc")
        logger.setLevel(logging.INFO)
        logger.propagate = False
        with logged_by(logger) as removals:
            repo.gc(workspace=True, force=True, dry=True, **scope)
        unused = {Path(record.getMessage().removeprefix("Removing ")) for record in removals}
        size = sum(path.stat().st_size for path in unused)
        if unused and not dry_run:
            repo.gc(workspace=True, force=True, **scope)
        return size


def _write_references(folder: Path, hashes: Iterable[str], cache: Path, *, in_git: bool) -> None:
    """A project that names each hash, for `dvc gc --projects`. DVC asks it for its commits too."""
    if in_git:
        subprocess.run(["git", "init", "--quiet"], cwd=folder, check=True, capture_output=True)
    start_dvc(folder, cache, in_git=in_git)
    # Only the workspace's own ignore file counts here, or a global one could hide the references.
    write_bytes(folder / ".gitignore", b"!*.dvc\n")
    outputs = [{"md5": md5, "hash": "md5", "path": f"kept-{md5}"} for md5 in sorted(hashes)]
    write_json(folder / "kept.dvc", {"outs": outputs})


@dataclass(frozen=True)
class CachedFiles:
    """Checks the files in DVC's cache against their hashes. DVC trusts a read-only file, whatever it holds.

    This needs only the cache's documented layout: a file is named for its MD5, and a folder is a JSON list of
    its files, with a name that ends in .dir.
    """

    folder: Path  # such as .dvc/cache/files/md5

    def changed_since(self, nanoseconds: int) -> list[str]:
        """The hashes of the files that came or changed since the time `nanoseconds`."""
        files = self.folder.glob("??/" + "?" * 30 + "*")
        return [path.parent.name + path.name for path in files if path.stat().st_ctime_ns >= nanoseconds]

    def contents(self, md5: str) -> set[str]:
        """`md5` and, for a folder, the hashes of its files."""
        if md5.endswith(".dir"):
            with suppress(OSError, ValueError, LookupError, TypeError):
                return {md5, *(file["md5"] for file in json.loads(self._path(md5).read_bytes()))}
        return {md5}

    def check_output(self, md5: str) -> None:
        """Discard what is damaged of the file or folder `md5`."""
        if not self.discard_damaged([md5]):
            self.discard_damaged(self.contents(md5) - {md5})

    def discard_damaged(self, hashes: Iterable[str]) -> dict[str, str]:
        """Check the files named by `hashes`. Returns the hash that each discarded one really had."""
        damaged = {}
        for expected in hashes:
            path = self._path(expected)
            if not path.is_file():
                continue
            actual = _md5(path)
            if actual != expected.removesuffix(".dir"):
                say(f"warning: {path} in DVC's cache was damaged, and is discarded.")
                remove(path, within=self.folder)
                damaged[expected] = actual
        return damaged

    def _path(self, md5: str) -> Path:
        return self.folder / md5[:2] / md5[2:]


def hashes_in(output: Path) -> set[str]:
    """The MD5 of the file `output`, or of each file under it."""
    return {_md5(path) for path in (output, *output.rglob("*")) if path.is_file()}


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "md5").hexdigest()
