"""One run at a time in a project. The system frees the locks of a process that dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from matchwright.errors import InputError
from matchwright.layout import Layout

_PATIENCE_SECONDS = 3.0

HELD_BY_PARENT = "_MATCHWRIGHT_STAGE_OF"
"""Names the project, for a stage's command that a run started while holding its locks."""


class ProjectBusyError(InputError):
    """Another command is working in the project."""


@contextmanager
def project_lock(root: Path, name: str = "project") -> Iterator[None]:
    """Hold a lock of the project; the same thread may take it again.

    A command holds "project". Whoever runs a stage also holds "stage", since plain `dvc repro` knows
    nothing of the first, and its stages can outlive it.

    Args:
        root: The project's folder.
        name: Which lock.
    """
    work = Layout(root.resolve()).work
    work.mkdir(exist_ok=True)
    lock = FileLock(work / f"{name}.lock", is_singleton=True)
    try:
        lock.acquire(timeout=_PATIENCE_SECONDS)
    except Timeout:
        raise ProjectBusyError(
            f"{root}: another run is working in this project. Wait for it to end, or stop it."
        ) from None
    try:
        yield
    finally:
        lock.release()
