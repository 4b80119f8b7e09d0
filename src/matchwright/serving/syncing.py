"""When commits reach the disk. Either way they are with the system before a reply, and outlive kill -9."""

import fcntl
import logging
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from matchwright.serving.database import Database

_SECONDS = 1.0

_log = logging.getLogger(__name__)


@contextmanager
def syncing(database: Database, each_commit: bool) -> Iterator[None]:
    """A sync can take longer than all the rest of a request, so by default a thread does one a second."""
    if each_commit:
        yield
        return
    database.defer_syncs()
    stop = threading.Event()
    # SQLite keeps no lock on its write-ahead log, so closing that file releases none.
    log_file = Path(f"{database.path.resolve()}-wal")
    thread = threading.Thread(target=_keep_syncing, args=(log_file, stop), name="sync", daemon=True)
    thread.start()
    try:
        yield
    finally:
        stop.set()
        thread.join()


def _keep_syncing(log_file: Path, stop: threading.Event) -> None:
    is_last = False
    while not is_last:
        is_last = stop.wait(_SECONDS)
        try:
            with log_file.open("rb+") as file:
                _sync(file.fileno())
        except FileNotFoundError:  # nothing has been written yet
            continue
        except OSError as error:
            _log.error("error: %s cannot be synced: %s", log_file, error)


def _sync(descriptor: int) -> None:
    if hasattr(fcntl, "F_FULLFSYNC"):  # on macOS, fsync stops at the drive's cache
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    else:
        os.fsync(descriptor)
