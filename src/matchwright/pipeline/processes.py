"""A command's processes: their environment, the project's locks, and children that cannot outlive it."""

import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from matchwright.errors import InputError
from matchwright.layout import Layout

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)
_PATIENCE_SECONDS = 3.0

HELD_BY_PARENT = "_MATCHWRIGHT_STAGE_OF"
"""Names the project, for a stage's command that a run started while holding its locks."""
_NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_TELEMETRY_ENABLE_RESOURCE_METRICS": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "DVC_NO_ANALYTICS": "1",
    "ITERATIVE_DO_NOT_TRACK": "1",
    "DVC_STUDIO_OFFLINE": "true",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_DISABLE_AGENT_HINT": "1",
}


def turn_off_telemetry() -> None:
    """Call before importing Prefect, DVC or MLflow, which report usage. The user's own settings win."""
    for name, value in _NO_TELEMETRY.items():
        os.environ.setdefault(name, value)


def start_child(
    module: str, *arguments: str, environment: Mapping[str, str | None], **options: Any
) -> "subprocess.Popen[bytes]":
    """Run a module in a session of its own, so that Ctrl-C reaches only the parent.

    None in `environment` unsets a name.
    """
    return subprocess.Popen(
        [sys.executable, "-P", "-m", module, *arguments],
        stdin=subprocess.PIPE,
        env={name: value for name, value in {**os.environ, **environment}.items() if value is not None},
        start_new_session=True,
        **options,
    )


def stop_child(child: "subprocess.Popen[bytes]", patience: float) -> None:
    """Close the standard input of `child`, and kill it after `patience` seconds."""
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            assert child.stdin is not None
            child.stdin.close()
            child.wait(patience)
    finally:
        child.kill()
        child.wait()


def run_child(module: str, *arguments: str, environment: Mapping[str, str | None], **options: Any) -> int:
    """`start_child`, and wait for its exit status. An interrupt here gives it time to tidy up."""
    child = start_child(module, *arguments, environment=environment, **options)
    try:
        return child.wait()
    finally:
        stop_child(child, patience=15)


def interrupt_when_parent_leaves() -> None:
    """In a child of `run_child`: end as after Ctrl-C."""
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    when_parent_leaves(lambda: os.kill(os.getpid(), signal.SIGTERM))


def exit_if_orphaned() -> None:
    """For a process that another tool started, which kill -9 of that tool would leave behind."""
    parent = os.getppid()

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    threading.Thread(target=watch, daemon=True).start()


def when_parent_leaves(action: Callable[[], object]) -> None:
    """In a child of `start_child`: call `action` once standard input closes."""

    def watch() -> None:
        while os.read(0, 4096):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


def own_python_first() -> dict[str, str]:
    """A stage's `python` must be this one, even where its environment was never activated."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}


def git(root: Path, *arguments: str, input: str = "") -> "subprocess.CompletedProcess[str]":
    """In the repository around `root`, even inside a git hook. Without git, the command simply fails."""
    elsewhere = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")
    environment = {name: value for name, value in os.environ.items() if name not in elsewhere}
    command = ["git", *arguments]
    if not shutil.which("git"):
        return subprocess.CompletedProcess(command, 127, "", "")
    return subprocess.run(
        command, cwd=root, env=environment, input=input, capture_output=True, errors="surrogateescape"
    )


def ignored_by_git(root: Path, paths: Collection[Path]) -> set[Path]:
    """Those of `paths` that the user keeps out of git, and so does not mean to share."""
    if not paths:
        return set()
    names = "\0".join(["dvc.yaml", *(str(path.relative_to(root)) for path in paths)])
    ignored = git(root, "check-ignore", "--stdin", "-z", input=names).stdout.split("\0")
    # A repository around the project may ignore all of it.
    return set() if "dvc.yaml" in ignored else {root / name for name in ignored if name}


@contextmanager
def environment_variables(values: Mapping[str, str]) -> Iterator[None]:
    """Set `values` in the environment for the block."""
    before = {name: os.environ.get(name) for name in values}
    os.environ.update(values)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value


class ProjectBusyError(InputError):
    """Another command is working in the project."""


@contextmanager
def project_lock(root: Path, name: str = "project") -> Iterator[None]:
    """Hold a lock of the project; the same thread may take it again.

    A command holds "project". Whoever runs a stage also holds "stage", since plain `dvc repro` knows
    nothing of the first, and its stages can outlive it.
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


@contextmanager
def idle_project(root: Path) -> Iterator[None]:
    """Hold both locks of the project in `root`, so that neither a command nor a stage works there."""
    with project_lock(root), project_lock(root, "stage"):
        yield
