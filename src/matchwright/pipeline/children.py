"""Child processes that cannot outlive their parent: each leaves when its standard input closes."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

ONE_THREAD = dict.fromkeys(
    ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS"), "1"
)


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
    try:
        with suppress(OSError, subprocess.TimeoutExpired):
            assert child.stdin is not None
            child.stdin.close()
            child.wait(patience)
    finally:
        child.kill()
        child.wait()


def when_parent_leaves(action: Callable[[], object]) -> None:
    def watch() -> None:
        while os.read(0, 4096):
            pass
        action()

    threading.Thread(target=watch, daemon=True).start()


def own_python_first() -> dict[str, str]:
    """A stage's `python` must be this one, even where its environment was never activated."""
    return {"PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])}


@contextmanager
def environment_variables(values: Mapping[str, str]) -> Iterator[None]:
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
