"""Many short runs in one process. Starting a worker would be most of each run's time."""

from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch

from matchwright.pipeline.run import Run
from tests.support.projects import InlineWorkers


@contextmanager
def in_one_process() -> Iterator[None]:
    """The same code runs, and stores the same files."""
    with (
        patch("matchwright.pipeline.run.LocalWorkers", lambda *_, **__: InlineWorkers()),
        patch.object(Run, "warm_up_workers", lambda run: None),
    ):
        yield
