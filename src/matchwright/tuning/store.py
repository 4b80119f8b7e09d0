"""A run's live folder: an append-only journal, and the checkpoints that are still needed."""

import hashlib
import os
from collections.abc import Collection
from pathlib import Path

from matchwright.files import remove, write_bytes
from matchwright.tuning.errors import TuningError
from matchwright.tuning.journal import (
    JOURNAL_NAME,
    Header,
    Journal,
    header_line,
    read_journal,
)
from matchwright.tuning.records import TrialEntry


def digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()


class MemoryStore:
    """Stands in for a folder in a run that need not be resumed."""

    def __init__(self) -> None:
        self._checkpoints: dict[str, bytes] = {}

    def open(self, header: Header, restart: bool) -> Journal:
        return Journal(header)

    def append(self, line: bytes) -> None:
        pass

    def save(self, name: str, checkpoint: bytes) -> None:
        self._checkpoints[name] = checkpoint

    def load(self, trial: TrialEntry) -> bytes:
        return self._checkpoints[trial.name]

    def keep_only(self, names: Collection[str]) -> None:
        self._checkpoints = {name: kept for name, kept in self._checkpoints.items() if name in names}


class FolderStore:
    def __init__(self, folder: Path) -> None:
        self._folder, self._journal = folder, folder / JOURNAL_NAME
        self._checkpoints = folder / "checkpoints"
        self._size = 0

    def open(self, header: Header, restart: bool) -> Journal:
        """The run in the folder if it has this header, or else a new one."""
        if self._journal.exists():
            try:
                journal = read_journal(self._journal)
                if not journal.header.is_same_run(header):
                    raise TuningError(
                        f"{self._folder}: it holds a run with other settings, config, seed or history. "
                        "Name another folder, or pass restart=True to discard that run."
                    )
                self._size = self._journal.read_bytes().rfind(b"\n") + 1
                return journal
            except TuningError:
                if not restart:
                    raise
        return self.begin(header)

    def begin(self, header: Header) -> Journal:
        write_bytes(self._journal, line := header_line(header))
        self._size = len(line)
        self.keep_only(())
        return Journal(header)

    def append(self, line: bytes) -> None:
        with self._journal.open("rb+", buffering=0) as file:
            file.seek(self._size - 1)
            if (tail := file.read())[:1] != b"\n" or b"\n" in tail[1:]:
                raise TuningError(f"{self._folder}: another tuner is writing here. Give each its own folder.")
            try:
                # What follows the last whole line is a write that was cut short.
                file.truncate(file.seek(self._size))
                written = 0
                while written < len(line):
                    written += file.write(line[written:])
                os.fsync(file.fileno())
            except OSError:
                file.truncate(self._size)
                raise
        self._size += len(line)

    def save(self, name: str, checkpoint: bytes) -> None:
        write_bytes(self._checkpoints / f"{name}.checkpoint", checkpoint)

    def load(self, trial: TrialEntry) -> bytes:
        path = self._checkpoints / f"{trial.name}.checkpoint"
        if not path.is_file() or digest(checkpoint := path.read_bytes()) != trial.checkpoint_hash:
            raise TuningError(
                f"{path}: the checkpoint is missing or damaged. Remove {self._folder} to rerun."
            )
        return checkpoint

    def keep_only(self, names: Collection[str]) -> None:
        # The pattern takes in the drafts that a killed run left, and spares a user's other files.
        for path in self._checkpoints.glob("*g[0-9]*-m[0-9]*.checkpoint"):
            if path.stem not in names:
                remove(path, within=self._checkpoints)
