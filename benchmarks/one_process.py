"""Many short runs in one process. Starting a worker and a logger would be most of each run's time."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from matchwright.pipeline.run import Run
from matchwright.pipeline.tracking.logger import LoggerProcess
from matchwright.pipeline.tracking.store import Store
from tests.support.projects import InlineWorkers


class _InlineLogger:
    def __init__(self, store: Store, *, will_publish: bool = False) -> None:
        self._logger = LoggerProcess(store, io.StringIO())

    def ask(self, request: str, patience: float | None = None) -> dict[str, Any]:
        return self._logger.answer(request)

    def close(self) -> None:
        pass


@contextmanager
def in_one_process() -> Iterator[None]:
    """The same code runs, and stores the same files."""
    with (
        patch("matchwright.pipeline.tracking.runs.Logger", _InlineLogger),
        patch("matchwright.pipeline.run.LocalWorkers", lambda *_, **__: InlineWorkers()),
        patch.object(Run, "warm_up_workers", lambda run: None),
    ):
        yield
