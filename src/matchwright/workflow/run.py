"""One run of a project: what its stages and its flow are given."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from matchwright.files import remove
from matchwright.workflow.fingerprints import digest, plug_in_sources
from matchwright.workflow.layout import Layout
from matchwright.workflow.progress import Timings, say
from matchwright.workflow.task import task_with
from matchwright.workflow.tracking.runs import tracked_stage
from matchwright.workflow.workers import LocalWorkers, Workers, usable_cores

if TYPE_CHECKING:
    from matchwright.workflow.dvc_driver import Pipeline

_Params = TypeVar("_Params")
_running: list[Run[Any]] = []


def current_run() -> Any:
    """The run that is under way, for a flow."""
    if not _running:
        raise RuntimeError("No run is under way. Start the flow with `matchwright run`.")
    return _running[-1]


class Run(Generic[_Params]):
    """`root`, `params` and `problem` describe the project. Names with an underscore are the library's own."""

    def __init__(self, root: Path, params: Any, pipeline: Pipeline | None = None) -> None:
        self.root, self.layout, self.timings = root, Layout(root), Timings()
        self.params: _Params = params
        self.task = task_with(type(params).model_fields)
        self.memo: dict[str, Any] = {}
        self._pipeline = pipeline
        self._order: list[str] = []
        self._done: list[str] = []
        self._finished_work: list[Path] = []
        self._before_tune: Callable[[], None] | None = None
        self._started_workers: Workers | None = None
        self._notes: list[str] = []

    def stale_stages(self) -> Iterator[str]:
        """The stages to run, in DVC's order. Execute each before asking for the next."""
        assert self._pipeline
        for name in self._order:
            with self.timings.of("dvc"):
                is_stale = bool(self._pipeline.stale([name]))
                if is_stale and name == "tune" and self._before_tune:
                    self._before_tune()
                    self._pipeline.track(self.layout.history)
                is_restored = is_stale and self._pipeline.restore(name)
            if is_restored:
                self._done.append(name)
                say(f"{name}: taken from DVC's cache")
            elif is_stale:
                yield name

    def execute(self, name: str, main: Callable[[Run], object] | None = None) -> None:
        """Run a stage and record it in dvc.lock.

        By default that calls `main` of the module stages/NAME.py, or else runs the stage's `cmd`.
        """
        assert self._pipeline
        if main is None and self._pipeline.command(name) == f"python -m stages.{name}":
            main = getattr(importlib.import_module(f"stages.{name}"), "main", None)
        say(f"{name} ...")
        with self.timings.of(name), self._pipeline.recording(name):
            if main is None:
                self._pipeline.run_command(name)
            else:
                with tracked_stage(self.root, name):
                    main(self)
        self._done.append(name)
        self._close_stage(name)

    def publish(self) -> None:
        """Register the policy in MLflow, and make it the champion if it beats the present one."""
        from matchwright.workflow.operations.registry import publish

        with self.timings.of("publish"):
            if verdict := publish(self.root):
                say(f"publish: {verdict}")

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        _running.append(self)
        try:
            yield
        finally:
            _running.pop()
            self._stop_workers()

    def note(self, text: str) -> None:
        self._notes.append(text)

    def _close_stage(self, name: str) -> None:
        for folder in self._finished_work:
            remove(folder, within=self.layout.work)
        say("; ".join([f"{name}: {self.timings.seconds[name]:.1f} s", *self._notes]))
        self._notes, self._finished_work = [], []

    @property
    def workers(self) -> Workers:
        if self._started_workers is None:
            settings, tune = self.params.workers, self.params.tune
            count = settings.count or min(usable_cores(), max(4, tune.population))
            if settings.dask is None:
                self._started_workers = LocalWorkers(count)
            else:
                from matchwright.workflow.dask_workers import DaskWorkers

                plug_ins = plug_in_sources(self.root, self.params.plain())
                project = digest({"root": bytes(self.root), "name": self.params.tracking.name.encode()})
                self._started_workers = DaskWorkers(settings.dask, count, plug_ins, project)
        return self._started_workers

    def _warm_up_workers(self) -> None:
        """Have local workers import and compile while the servers start."""

        def call(workers: Workers) -> None:
            with suppress(Exception):  # The real call will fail again, and be reported.
                workers.call(self.task.warm_up, self.root)

        if self.params.workers.dask is None:
            for _ in range(self.workers.count):
                threading.Thread(target=call, args=[self.workers], daemon=True).start()

    def _stop_workers(self) -> None:
        if self._started_workers is not None:
            self._started_workers.close()
            self._started_workers = None
