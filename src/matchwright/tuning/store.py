"""A run's checkpoints. They stay on disk: workers read and write the files, and the driver names them."""

import hashlib
import os
import shutil
import tempfile
import weakref
import zlib
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, BinaryIO

from matchwright.files import check_no_links, file_digest, remove
from matchwright.tuning.errors import TuningError
from matchwright.tuning.records import Checkpoint, TrialEntry, TrialResult

_SMALL = 2**20  # bytes
_TRIAL = "g[0-9]*-m[0-9]*"  # The pattern of trials' names spares a user's other files.


def digest(content: Checkpoint) -> str:
    """The SHA-256 of some bytes, or of a file."""
    return file_digest(content) if isinstance(content, Path) else hashlib.sha256(content).hexdigest()


class CheckpointStore:
    """The checkpoints that a run still needs, by the name of their trial.

    Args:
        folder: The run's own. With None they go to a temporary folder, which ends with the store.
    """

    def __init__(self, folder: Path | None) -> None:
        self._is_lasting = folder is not None
        if folder is None:
            self._scratch = tempfile.TemporaryDirectory(prefix="matchwright-", ignore_cleanup_errors=True)
            folder = Path(self._scratch.name)
        self._folder = folder.absolute() / "checkpoints"  # A trainer may change the working folder.
        check_no_links(self._folder, within=self._folder.parent)
        self._folder.mkdir(parents=True, exist_ok=True)
        self._names = {path.stem for path in self._folder.glob(f"{_TRIAL}.checkpoint")}
        self._drop_drafts(f"*{_TRIAL}")  # of a killed run

    def path(self, name: str) -> Path:
        """The checkpoint of the closed trial `name`."""
        return self._folder / f"{name}.checkpoint"

    def draft(self, name: str) -> Path:
        """Where the running trial `name` writes its checkpoint. Its other files begin with that name."""
        return self.path(f".draft-{name}")

    def keep(self, result: TrialResult) -> TrialEntry:
        """Store the result's checkpoint, and return its entry with the checksum for the journal."""
        entry, draft = result.entry, self.draft(result.entry.name)
        if result.written_to(draft).checkpoint:
            with draft.open("rb+") as file:
                entry = entry.model_copy(update={"checkpoint_hash": _checksum(file)})
                if self._is_lasting:
                    os.fsync(file.fileno())
            draft.replace(self.path(entry.name))
            self._names.add(entry.name)
        self._drop_drafts(entry.name)  # of an attempt whose worker was lost
        return entry

    def _drop_drafts(self, trial: str) -> None:
        for path in self._folder.glob(f"{self.draft(trial).name}*"):
            remove(path, within=self._folder)

    def check(self, trial: TrialEntry) -> None:
        """Raise `TuningError` unless the file is the one that `trial` left. This reads all of it."""
        path, expected = self.path(trial.name), trial.checkpoint_hash or ""
        if path.is_file():
            with path.open("rb") as file:
                # Older journals hold a SHA-256.
                if (digest(path) if len(expected) == 64 else _checksum(file)) == expected:
                    return
        raise TuningError(
            f"{path}: the checkpoint is missing or damaged. Remove {self._folder.parent} to rerun."
        )

    def keep_only(self, names: Collection[str]) -> None:
        """Delete the checkpoints of all closed trials but those in `names`."""
        for name in self._names - set(names):
            remove(self.path(name), within=self._folder)
            self._names.remove(name)

    def held(self, names: Collection[str]) -> "Checkpoints":
        """The checkpoints of the trials in `names`, for a result to hand out."""
        return Checkpoints({name: self.path(name) for name in names})


def _checksum(file: BinaryIO) -> str:
    """CRC-32, as in torch's own files. It finds damage, at less than half the cost of SHA-256."""
    checksum = 0
    while chunk := file.read(_SMALL):
        checksum = zlib.crc32(chunk, checksum)
    return f"{checksum:08x}"


class Checkpoints(Mapping[str, bytes]):
    """Checkpoints by name. A large one is read on request, from a file held open, so it outlasts its folder.

    Args:
        paths: The file of each.
    """

    def __init__(self, paths: Mapping[str, Path]) -> None:
        self._paths = dict(paths)
        self._held: dict[str, bytes | BinaryIO] = {}
        for name, path in paths.items():
            if path.stat().st_size <= _SMALL:
                self._held[name] = path.read_bytes()
            else:
                self._held[name] = file = path.open("rb")
                weakref.finalize(self, file.close)

    def __getitem__(self, name: str) -> bytes:
        held = self._held[name]
        if isinstance(held, bytes):
            return held
        held.seek(0)
        return held.read()

    def __contains__(self, name: object) -> bool:
        return name in self._held

    def __iter__(self) -> Iterator[str]:
        return iter(self._held)

    def __len__(self) -> int:
        return len(self._held)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def link(self, name: str, target: Path) -> None:
        """Make the new file `target` the checkpoint `name`, while its run's folder still holds it."""
        try:
            os.link(self._paths[name].resolve(), target)  # Neither name is ever written to.
        except OSError:  # another disk
            shutil.copyfile(self._paths[name], target)
