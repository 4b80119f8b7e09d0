"""The one rule for replacing and deleting: only what Matchwright made, and never through a link.

A place is proved to be Matchwright's in one of three ways: it lies in a folder that a project sets aside
for it, it holds a stored format and nothing else, or its stamp lists every file in it. Writes are atomic,
so a reader sees the old content or the new, and a refusal changes nothing.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from matchwright.errors import InputError

STAMP = ".matchwright.json"
Proof = Callable[[Path], bool]
"""Says whether Matchwright made a folder and everything in it."""

_FILE_BROWSER_LITTER = {".DS_Store", "Thumbs.db"}
_DVC_CACHE_OBJECT = re.compile(r"/[0-9a-f]{2}/[0-9a-f]{30}$")


@contextmanager
def atomic_file(target: Path) -> Iterator[Path]:
    """Yield a path to write to, which replaces `target` if the block succeeds."""
    check_file(target)
    draft = _beside(target, "draft")
    try:
        yield draft
        with draft.open("rb+") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)


def write_bytes(target: Path, content: bytes) -> None:
    """Replace the file `target` with `content`, atomically."""
    with atomic_file(target) as draft:
        draft.write_bytes(content)


def write_json(target: Path, content: object) -> None:
    """Replace the file `target` with `content` as JSON, atomically."""
    write_bytes(target, (json.dumps(content, indent=2, ensure_ascii=False, allow_nan=False) + "\n").encode())


@contextmanager
def atomic_folder(target: Path, proof: Proof | None = None) -> Iterator[Path]:
    """Yield an empty folder to fill, which replaces `target` if the block succeeds.

    Args:
        target: The folder to make or replace.
        proof: Needed for a folder that the user named. Only a project's own places do without.
    """
    check_folder(target, proof)
    target = _absolute(target)  # "." has no name to put a draft beside
    draft, previous = _beside(target, "draft"), _beside(target, "previous")
    for leftover in (draft, previous):
        remove(leftover, within=target.parent)
    draft.mkdir()
    try:
        yield draft
        check_folder(target, proof)  # filling the draft can take a while
        if target.exists():
            target.rename(previous)
        draft.rename(target)
    finally:
        if previous.exists() and not target.exists():
            previous.rename(target)
        for leftover in (draft, previous):
            remove(leftover, within=target.parent)


@contextmanager
def stamped_folder(target: Path, released: Proof | None = None) -> Iterator[Path]:
    """`atomic_folder` for files that a user could have made too, such as tables.

    Args:
        target: The folder to make or replace.
        released: Recognises a folder that was written before folders were stamped.
    """

    def proof(folder: Path) -> bool:
        if (folder / STAMP).exists():
            return _matches_stamp(folder)
        return released is not None and released(folder)

    with atomic_folder(target, proof) as draft:
        yield draft
        write_json(draft / STAMP, {"format": "matchwright-stamp", "version": 1, "sha256": digests(draft)})


def holds_format(header: str, *others: str) -> Proof:
    """Proof for a folder whose JSON file `header` names one of our formats, beside at most `others`."""

    def proof(folder: Path) -> bool:
        if not all(entry.name in (header, *others) and entry.is_file() for entry in _entries(folder)):
            return False
        return str(_read_header(folder / header).get("format")).startswith("matchwright-")

    return proof


def remove(path: Path, *, within: Path) -> None:
    """Delete a file or folder, if it is there.

    Args:
        path: What to delete. If it is a link, the link goes and what it points to stays.
        within: A folder that is set aside for Matchwright. Nothing outside it is deleted.
    """
    path, within = _absolute(path), _absolute(within)
    if within not in path.parents:
        raise InputError(f"{path} lies outside {within}, so it is not deleted.")
    check_no_links(path.parent, within=within)
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def clear_drafts(folder: Path) -> None:
    """Tidy up after atomic writes in `folder` that were killed. No other writer may be at work there."""
    for previous in folder.glob(".previous-[0-9]*-*"):
        target = folder / previous.name.split("-", 2)[2]
        if not target.exists():
            previous.rename(target)
    for leftover in (*folder.glob(".previous-[0-9]*-*"), *folder.glob(".draft-[0-9]*-*")):
        remove(leftover, within=folder)


def check_no_links(folder: Path, *, within: Path) -> None:
    """Refuse a `folder` that is reached through a link below `within`, since it may be anyone's."""
    for step in (folder, *folder.parents):
        if within in step.parents and step.is_symlink():
            raise InputError(
                f"{step} is a link, and nothing is replaced or deleted through one. Make it a real folder."
            )


def check_file(target: Path) -> None:
    """Refuse a `target` that `atomic_file` would refuse. Call it before long work."""
    # With cache.type symlink, DVC's files are links into its cache. Such a link is replaced, not followed.
    if target.is_symlink() and not _DVC_CACHE_OBJECT.search(str(target.readlink())):
        raise InputError(f"{target}: this is a link, and nothing is replaced through one. Name a file.")
    if target.exists() and not target.is_file():
        raise InputError(f"{target}: this is a folder or a device, so it cannot be replaced. Name a file.")


def check_folder(target: Path, proof: Proof | None = None) -> None:
    """Refuse what `atomic_folder` would refuse for `target` and `proof`. Call it before long work."""
    if target.is_symlink():
        raise InputError(
            f"{target}: it is a link, and nothing is replaced through one. Name the folder itself."
        )
    if target.exists() and not target.is_dir():
        raise InputError(f"{target}: this is a file, and would be replaced by a folder. Name a new folder.")
    names = sorted(entry.name for entry in _entries(target) if entry.name != STAMP) if target.exists() else []
    if names and proof and not proof(target):
        listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
        raise InputError(
            f"{target}: it holds files that Matchwright did not write, or that were changed since "
            f"(there are {listed}), and they would be lost. Name a new folder."
        )


def digests(folder: Path) -> dict[str, str]:
    """The SHA-256 of every file under `folder`, by its relative path."""
    names = {path.relative_to(folder).as_posix(): path for path in sorted(folder.rglob("*"))}
    return {
        name: file_digest(path)
        for name, path in names.items()
        if path.is_file() and name != STAMP and path.name not in _FILE_BROWSER_LITTER
    }


def file_digest(path: Path) -> str:
    """The SHA-256 of the file at `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _absolute(path: Path) -> Path:
    return Path(os.path.abspath(path))  # noqa: PTH100 - resolving would follow links


def _beside(target: Path, purpose: str) -> Path:
    target.parent.mkdir(parents=True, exist_ok=True)
    return target.with_name(f".{purpose}-{os.getpid()}-{target.name}")


def _entries(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if entry.name not in _FILE_BROWSER_LITTER]


def _read_header(path: Path) -> dict[str, object]:
    """Empty for a file that is not a JSON object, since that proves nothing."""
    try:
        content = json.loads(path.read_bytes())
    except (OSError, ValueError, RecursionError):
        return {}
    return content if isinstance(content, dict) else {}


def _matches_stamp(folder: Path) -> bool:
    stamped = _read_header(folder / STAMP).get("sha256")
    if not isinstance(stamped, dict) or any(path.is_symlink() for path in folder.rglob("*")):
        return False
    return digests(folder).items() <= stamped.items()


def check_version(place: object, version: object, newest: int) -> None:
    """Accept every version from 1 to `newest`, since what was once released must keep opening."""
    if not isinstance(version, int) or version < 1:
        raise InputError(
            f"{place}: {version!r} is no format version, so this is damaged. Restore it from a copy."
        )
    if version > newest:
        raise InputError(
            f"{place}: format version {version} is newer than this Matchwright reads ({newest}). "
            "Upgrade matchwright."
        )
