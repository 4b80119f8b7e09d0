"""What a run says on standard error, and how long its phases took."""

import logging
import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

PREFECT_LOGGER = "matchwright.progress"


def say(line: str) -> None:
    # A closed terminal is no reason to stop training.
    with suppress(OSError):
        print(line, file=sys.stderr, flush=True)
    logging.getLogger(PREFECT_LOGGER).info(line)


def print_places(places: Mapping[str, Path]) -> None:
    """Where the results are, each by its shorter path."""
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
        start = time.monotonic()
        try:
            yield
        finally:
            self.seconds[phase] = round(self.seconds.get(phase, 0) + time.monotonic() - start, 3)
