"""The adapter for DVC's cache, which holds what a past run read even when no file names it any more.

DVC's commands take no bare hashes, and none hashes a folder without storing it, so this file uses its
Python objects. tests/workflow/operations/test_dvc_cache.py holds each use against the installed DVC.
"""

import hashlib
import json
import logging
import shutil
import subprocess
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes, write_json
from matchwright.telemetry import turn_off_telemetry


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


def start_dvc(folder: Path, cache: Path | None = None, *, in_git: bool = False) -> None:
    """Make a scratch folder a DVC project."""
    settings = f"[core]\n    no_scm = {not in_git}\n    analytics = false\n    check_update = false\n"
    if cache:
        settings += f"[cache]\n    dir = '''{cache}'''\n"
    write_bytes(folder / ".dvc" / "config", settings.encode())
    write_bytes(folder / ".dvcignore", b"__pycache__\n/.work\n/mlflow/store\n")


def cache_folder(root: Path) -> Path:
    with _repo(root) as repo:
        return Path(repo.cache.local_cache_dir)


def hash_of(root: Path, path: str) -> str:
    """The hash that DVC would lock. It takes no lock itself, so a running stage may ask."""
    from dvc_data.hashfile.build import build
    from dvc_data.hashfile.db import HashFileDB
    from dvc_objects.fs import localfs

    nowhere = HashFileDB(localfs, str(root / ".dvc" / "tmp"))
    return str(build(nowhere, str(root / path), localfs, "md5", dry_run=True)[2].hash_info.value)


def inside(folder: Path, relative: str) -> Path:
    path = (folder / relative).resolve()
    if not path.is_relative_to(folder.resolve()):
        raise InputError(f"The run names the path {relative!r}, which is outside its project.")
    return path


def copy_out(root: Path, md5: str, target: Path) -> bool:
    """Write a file or folder from the cache, or else from the default remote. False if neither has it."""
    with _repo(root) as repo:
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
    """
    with _repo(root) as repo, tempfile.TemporaryDirectory() as references:
        caches = [Path(cache.path) for _, cache in repo.cache.by_scheme() if cache]
        if not all(cache.is_absolute() and cache.resolve().is_relative_to(root) for cache in caches):
            return None
        has_commits = not repo.config["core"].get("no_scm") and not repo.scm.no_commits
        _write_references(Path(references), kept, Path(repo.cache.local_cache_dir), in_git=has_commits)
        scope = {"all_commits": has_commits, "all_experiments": has_commits, "repos": [references]}
        with _removals() as unused:
            repo.gc(workspace=True, force=True, dry=True, **scope)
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


@contextmanager
def _removals() -> Iterator[set[Path]]:
    """The files that a dry `gc` would remove, which it only logs."""
    paths: set[Path] = set()
    logger, handler = logging.getLogger("dvc_data.hashfile.gc"), BufferingHandler(capacity=2**62)
    logger.setLevel(logging.INFO)
    logger.propagate = False
    logger.addHandler(handler)
    try:
        yield paths
    finally:
        logger.removeHandler(handler)
    paths.update(Path(record.getMessage().removeprefix("Removing ")) for record in handler.buffer)
