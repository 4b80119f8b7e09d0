"""Ctrl-C and SIGTERM: tidy up, say how to go on, and exit with the signal's status."""

import os
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from matchwright.pipeline.progress import say


@contextmanager
def interruptible() -> Iterator[None]:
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
