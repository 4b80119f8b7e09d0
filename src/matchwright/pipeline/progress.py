"""A run at the terminal: what it says on standard error, how long its phases took, and Ctrl-C."""

import logging
import os
import re
import signal
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NoReturn

from matchwright.errors import InputError

PREFECT_LOGGER = "matchwright.progress"


def say(line: str) -> None:
    """Print `line` on standard error, and log it in Prefect."""
    # A closed terminal is no reason to stop training.
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
    logging.getLogger(PREFECT_LOGGER).info(line)


def without_password(text: str) -> str:
    """`text` without the user names and passwords of its URLs. A password may hold a slash, unescaped."""
    return re.sub(r"(?<=://)([^\s/:]*:(?!\d+/)\S*|[^/]*)@", "", text)


def print_places(places: Mapping[str, Path]) -> None:
    """Print `places`, which are results by their labels, each by its shorter path."""
    print()
    for label, path in places.items():
        print(f"{label:8} {min(os.path.relpath(path), str(path), key=len)}")


@contextmanager
def own_warnings_only() -> Iterator[None]:
    """Prefect takes over the root logger, and silencing it there must not silence the library's warnings."""
    library, handler = logging.getLogger("matchwright"), logging.StreamHandler(sys.stderr)
    handler.setLevel(logging.WARNING)
    library.addHandler(handler)
    before, library.propagate = library.propagate, False
    try:
        yield
    finally:
        library.removeHandler(handler)
        library.propagate = before


class Timings:
    """Wall seconds by phase. "members" and "sampling" are parts of "tune"."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}

    @contextmanager
    def of(self, phase: str) -> Iterator[None]:
        """Add the block's time to `phase`."""
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[phase] = round(self.seconds.get(phase, 0) + time.monotonic() - start, 3)


@contextmanager
def interruptible() -> Iterator[None]:
    """On Ctrl-C or SIGTERM: let the block tidy up, say how to go on, and exit with the signal's status."""
    caught: signal.Signals | None = None

    def interrupt(number: int, _frame: object) -> None:
        nonlocal caught
        caught = signal.Signals(number)
        raise KeyboardInterrupt

    def signal_behind(error: BaseException | None) -> signal.Signals | None:
        # Within a flow, Prefect answers SIGTERM with an exception of its own.
        if type(error).__name__ == "TerminationSignal":
            return signal.SIGTERM
        return (caught or signal.SIGINT) if isinstance(error, KeyboardInterrupt) else None

    def send_again(unraisable: Any) -> None:
        """Python drops an exception that is raised while a destructor runs, and the run would go on."""
        number = signal_behind(unraisable.exc_value)
        if number:
            threading.Timer(0.05, os.kill, [os.getpid(), number]).start()
        else:
            report(unraisable)

    # A shell's background job ignores Ctrl-C, and must go on doing so.
    heeded = [one for one in (signal.SIGINT, signal.SIGTERM) if signal.getsignal(one) != signal.SIG_IGN]
    handlers = {one: signal.signal(one, interrupt) for one in heeded}
    report, sys.unraisablehook = sys.unraisablehook, send_again
    try:
        yield
    except BaseException as error:
        # Compiled libraries, such as pydantic, turn an interrupt into an error of their own.
        number = signal_behind(error) or caught
        if not number:
            raise
        say("Stopped. Run again to go on from the last finished trial.")
        sys.exit(128 + number)
    finally:
        for one, handler in handlers.items():
            signal.signal(one, handler)
        sys.unraisablehook = report


@contextmanager
def exiting_on_errors() -> Iterator[None]:
    """Print a user's mistake and exit with 2. A full disk or the like is no bug either, and exits with 1."""
    try:
        yield
    except (InputError, OSError) as error:
        say(f"error: {error}")
        sys.exit(2 if isinstance(error, InputError) else 1)


def exit_at_once(status: int) -> NoReturn:
    """Skip Python's exit, at which Prefect would retry each event for a server that is gone."""
    for stream in (sys.stdout, sys.stderr):
        with suppress(OSError):
            stream.flush()
    os._exit(status)
