"""A folder of copied input files, with a manifest that holds their hashes.

DVC stores each changed file whole, so a log that grows would be stored again by every run. Once a file has
grown, it is kept as compressed pieces of a fixed length instead, of which only the last ones change.
"""

import gzip
import hashlib
import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.files import atomic_folder, check_version, digests, file_digest, remove, write_json
from matchwright.layout import Layout
from matchwright.pipeline.task import Source

VERSION = 2  # added `sha256` and `pieces`
MANIFEST = "snapshot.json"
PIECE_BYTES = 2**20


def read_manifest(folder: Path) -> dict[str, Any]:
    """Of the snapshot in `folder`. Empty if there is none, or its manifest is damaged."""
    try:
        manifest: dict[str, Any] = json.loads((folder / MANIFEST).read_bytes())
        version = int(manifest["version"])
    except (FileNotFoundError, ValueError, LookupError, TypeError, RecursionError):
        return {}
    check_version(folder / MANIFEST, version, VERSION)
    return manifest


def check_copied(source: Source, root: Path) -> None:
    """Refuse to run a stage on the snapshot of other data, as plain `dvc repro` would."""
    if not source.is_copied(root):
        raise InputError(
            f"{Layout(root).snapshot} is not a copy of the data that params.yaml names. "
            "Use `matchwright run` or `matchwright dvc repro`, which bring it up to date."
        )


def write_snapshot(folder: Path, files: Mapping[str, Path], description: Mapping[str, Any]) -> None:
    """Make `folder` a snapshot of `files`, by their paths in it, unless it is one already.

    The manifest keeps the `description`.
    """
    before = read_manifest(folder)
    if before and description.items() <= before.items() and _holds(folder, before, files):
        return
    pieces = {}
    with atomic_folder(folder) as draft:
        for name, file in files.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            if name in before.get("pieces", {}) or _has_grown(file, folder / name):
                pieces[name] = _write_pieces(file, _pieces_folder(draft, name))
            else:
                shutil.copyfile(file, draft / name)
        manifest = {"version": VERSION, **description, "sha256": digests(draft), "pieces": pieces}
        write_json(draft / MANIFEST, manifest)


@contextmanager
def opened_snapshot(folder: Path, scratch: Path) -> Iterator[Path]:
    """Check the snapshot `folder`, and yield one with its files whole. Any pieces are joined in `scratch`."""
    manifest, stored = read_manifest(folder), _stored_digests(folder)
    wrong = sorted(name for name, _ in stored.items() ^ manifest.get("sha256", stored).items())
    if wrong:
        raise InputError(
            f"{folder / wrong[0]} does not match its hash, so the snapshot is damaged. Run where the data "
            "itself is, or put back snapshot.dvc from git and fetch it with `matchwright dvc pull --force`."
        )
    if not manifest.get("pieces"):
        yield folder
        return
    remove(scratch, within=scratch.parent)
    try:
        shutil.copytree(folder, scratch)
        for name in manifest["pieces"]:
            with (scratch / name).open("wb") as whole:
                for piece in sorted(_pieces_folder(scratch, name).glob("*.gz")):
                    whole.write(gzip.decompress(piece.read_bytes()))
            remove(_pieces_folder(scratch, name), within=scratch)
        yield scratch
    finally:
        remove(scratch, within=scratch.parent)


def _holds(folder: Path, manifest: Mapping[str, Any], files: Mapping[str, Path]) -> bool:
    stored, pieces = _stored_digests(folder), manifest.get("pieces", {})
    if stored != manifest.get("sha256", stored):
        return False
    piece_folders = {_pieces_folder(Path(), name) for name in pieces}
    whole = {name: digest for name, digest in stored.items() if Path(name).parent not in piece_folders}
    return bool(whole | pieces == {name: file_digest(file) for name, file in files.items()})


def _stored_digests(folder: Path) -> dict[str, str]:
    return {name: digest for name, digest in digests(folder).items() if name != MANIFEST}


def _has_grown(file: Path, copy: Path) -> bool:
    return copy.is_file() and file.stat().st_size > max(copy.stat().st_size, PIECE_BYTES)


def _pieces_folder(folder: Path, name: str) -> Path:
    return folder / f"{name}.pieces"


def _write_pieces(file: Path, folder: Path) -> str:
    """Returns the hash of what was read, since the file may be growing even now."""
    folder.mkdir()
    digest = hashlib.sha256()
    with file.open("rb") as source:
        for number, piece in enumerate(iter(lambda: source.read(PIECE_BYTES), b"")):
            digest.update(piece)
            (folder / f"{number:07}.gz").write_bytes(gzip.compress(piece, compresslevel=3, mtime=0))
    return digest.hexdigest()
