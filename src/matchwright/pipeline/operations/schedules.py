"""A project's schedule as it is stored, and the list of the schedules on this machine."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path

import psutil

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.tracking.provenance import digest
from matchwright.pipeline.tracking.store import read_versioned, write_versioned

_VERSION = 2  # added `keep`
_SECONDS_TO_STOP = 60


@dataclass(frozen=True)
class Schedule:
    """Kept on this machine: in the deployment's parameters, any user of the server could edit the command."""

    project: str
    cron: str
    timezone: str = "UTC"
    warm_start: bool = False
    retries: int = 2
    retry_delay: float = 30.0
    on_failure: str | None = None
    prefect: str = ""  # the address of its pages
    pid: int = 0
    process_started: float = 0.0  # a process id alone may have been reused
    keep: int | None = None  # prune to this many runs after each tick that ran something

    @property
    def root(self) -> Path:
        return Path(self.project)

    @property
    def log(self) -> Path:
        return _folder(self.root) / "tick.log"

    def process(self) -> psutil.Process | None:
        with suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if (
                abs(process.create_time() - self.process_started) < 2
                and process.status() != psutil.STATUS_ZOMBIE
            ):
                return process
        return None

    def save(self) -> None:
        write_versioned(_folder(self.root) / "schedule.json", asdict(self), _VERSION)
        write_bytes(_pointer(self.root), os.fsencode(self.project))

    def forget(self) -> None:
        remove(_folder(self.root) / "schedule.json", within=_folder(self.root))
        remove(_pointer(self.root), within=_pointers())

    def note_tick(self, text: str, *, failed: bool = False) -> None:
        now = datetime.now(UTC).isoformat(timespec="seconds")
        write_versioned(_folder(self.root) / "last-tick.json", {"time": now, "failed": failed, "text": text})
        print(self.last_tick(), flush=True)

    def last_tick(self) -> str:
        path = _folder(self.root) / "last-tick.json"
        if not path.exists():
            return "none yet"
        tick = read_versioned(path)
        return f"{tick['time']} {'FAILED: ' if tick['failed'] else ''}{tick['text']}"


def _folder(root: Path) -> Path:
    return Layout(root).work / "schedule"


def _pointers() -> Path:
    return (
        Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "matchwright" / "schedules"
    )


def _pointer(root: Path) -> Path:
    return _pointers() / digest(str(root))


def read_schedule(root: Path) -> Schedule | None:
    path = _folder(root) / "schedule.json"
    if not path.exists():
        return None
    schedule = Schedule(**read_versioned(path, _VERSION))
    return schedule if schedule.root == root.resolve() else None  # a copy of a project has no schedule


def list_schedules() -> list[Schedule]:
    """Those that were started and not stopped, whether or not their process still lives."""
    roots = sorted(os.fsdecode(pointer.read_bytes()) for pointer in _pointers().glob("[!.]*"))
    return [schedule for root in roots if (schedule := read_schedule(Path(root)))]


def stop_schedule(root: Path) -> Schedule:
    schedule = read_schedule(root)
    if schedule is None:
        raise InputError(f"{root} has no schedule. `matchwright schedule --list` shows the projects that do.")
    process = schedule.process()
    if process:
        with suppress(psutil.NoSuchProcess):
            process.terminate()
            deadline = time.monotonic() + _SECONDS_TO_STOP
            while schedule.process():
                if time.monotonic() > deadline:
                    process.kill()
                time.sleep(0.1)
    schedule.forget()
    return schedule
