"""One run of a project: what its stages and its flow are given."""

from __future__ import annotations

import importlib
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.pipeline.fingerprints import digest, files_for_workers
from matchwright.pipeline.progress import Timings, say
from matchwright.pipeline.task import task_with
from matchwright.tuning.workers import LocalWorkers, Workers, usable_cores, worker_environments

if TYPE_CHECKING:
    from matchwright.pipeline.dvc_driver import Pipeline
    from matchwright.pipeline.tracking.runs import Tracker

_Params = TypeVar("_Params")
_Main = Callable[[Any], object]

under_way: ContextVar[Run[Any] | None] = ContextVar("run", default=None)
"""Lets a flow join the run that `matchwright run` opened around it."""


def _as_plain_markdown(text: str) -> str:
    """A user's names stay text."""
    return re.sub(r"[\\`*_\[\]<>&#|!~]", r"\\\g<0>", text)


class Run(Generic[_Params]):
    """A stage reads `root`, `params`, `layout` and `workers`. A flow calls `update` for each stage."""

    def __init__(
        self,
        root: Path,
        params: Any,
        pipeline: Pipeline | None = None,
        before_tune: Callable[[], None] | None = None,
    ) -> None:
        self.root, self.layout, self.timings = root, Layout(root), Timings()
        self.params: _Params = params
        self.task = task_with(type(params).model_fields)
        self.memo: dict[str, Any] = {}  # what one step hands to a later one
        self.tracking: Tracker | None = None  # what logs the run, unless another process does
        self.updated: list[str] = []  # the stages that ran or were restored
        self.spent: list[Path] = []  # folders in .work to delete once the present stage is recorded
        self._pipeline, self._before_tune = pipeline, before_tune
        self._visited: set[str] = set()
        self._started_workers: Workers | None = None
        self._notes: list[str] = []
        self._published: str | None = None

    @property
    def pipeline(self) -> Pipeline:
        if self._pipeline is None:
            raise RuntimeError("A stage cannot run other stages. Do that in flows/pipeline.py.")
        return self._pipeline

    def update(self, name: str, main: _Main | None = None) -> str:
        """Execute a stage unless it is fresh or in DVC's cache, and say which it was."""
        if name not in self.pipeline.stages:
            return f"{name} is frozen, or is not in dvc.yaml"
        if self._needs_executing(name):
            self.execute(name, main)
            return f"{name} ran"
        return f"{name} was {'restored' if name in self.updated else 'up to date'}"

    def pending(self, before: str | None = None) -> Iterator[str]:
        """The stages that no step has seen to yet, in DVC's order: all, or those that `before` needs."""
        for name in self.pipeline.stages if before is None else self.pipeline.upstream(before):
            if name not in self._visited:
                yield name

    def stale_stages(self) -> Iterator[str]:
        """The stages to run, in DVC's order. Execute each before asking for the next."""
        return filter(self._needs_executing, self.pipeline.stages)

    def execute(self, name: str, main: _Main | None = None) -> None:
        """Run a stage and record it in dvc.lock.

        By default that calls `main` of the module stages/NAME.py, or else has DVC run the stage's `cmd`.
        """
        if main is None and self.pipeline.stages[name].command == f"python -m stages.{name}":
            main = getattr(importlib.import_module(f"stages.{name}"), "main", None)
        say(f"{name} ...")
        with self.timings.of(name):
            if main is None:
                self.pipeline.run_command(name)
            else:
                with (
                    self.pipeline.recording(name),
                    self.tracking.stage(name) if self.tracking else nullcontext(),
                ):
                    main(self)
        self.updated.append(name)
        self.close_stage(name)

    def publish(self) -> None:
        """Register the result in MLflow, and make it the champion if it beats the present one."""
        from matchwright.pipeline.operations.outcome import publish

        self.stop_workers()
        with self.timings.of("publish"):
            verdict = self.tracking and publish(self.tracking)
            if verdict:
                self._published = str(verdict)
                say(f"publish: {verdict}")

    def summary(self) -> str:
        """The verdict, what publishing did and a link to the MLflow run, as Markdown."""
        sentences = filter(None, [self.task.verdict(self.root), self._published])
        paragraphs = [_as_plain_markdown(sentence) for sentence in sentences]
        link = self.tracking and self.tracking.link
        if link:
            paragraphs.append(f"[The run in MLflow]({link})")
        return "\n\n".join(paragraphs)

    def note(self, text: str) -> None:
        """Add to the line that ends the present stage."""
        self._notes.append(text)

    def close_stage(self, name: str) -> None:
        for folder in self.spent:
            remove(folder, within=self.layout.work)
        say("; ".join([f"{name}: {self.timings.seconds[name]:.1f} s", *self._notes]))
        self._notes, self.spent = [], []

    @property
    def workers(self) -> Workers:
        """Started on first use, and kept until the run ends."""
        if self._started_workers is None:
            self._started_workers = self._start_workers()
        return self._started_workers

    def _start_workers(self) -> Workers:
        params: Any = self.params
        wanted, threads = params.workers, params.workers.threads or 1
        count = wanted.count or max(1, min(usable_cores() // threads, max(4, params.tune.population)))
        if wanted.dask is None:
            return LocalWorkers(worker_environments(count, wanted.gpus, threads), self.root, stdout=2)
        from matchwright.pipeline.cluster import Cluster, Setup

        files = {} if wanted.dask == "local" else files_for_workers(self.root, params)
        project = digest({"root": bytes(self.root), "name": params.tracking.name.encode()})
        return Cluster(wanted.dask, count, project, Setup(wanted.gpus, threads, files))

    def warm_up_workers(self) -> None:
        """Have local workers import and compile while the servers start."""

        def call(workers: Workers) -> None:
            with suppress(Exception):  # The real call will fail again, and be reported.
                workers.call(self.task.warm_up, self.root)

        params: Any = self.params
        if params.workers.dask is None:
            for _ in range(self.workers.count):
                threading.Thread(target=call, args=[self.workers], daemon=True).start()

    def stop_workers(self) -> None:
        if self._started_workers is not None:
            self._started_workers.close()
            self._started_workers = None

    @contextmanager
    def entered(self) -> Iterator[None]:
        token = under_way.set(self)
        try:
            yield
        finally:
            under_way.reset(token)
            self.stop_workers()

    def _needs_executing(self, name: str) -> bool:
        """False for a stage that is fresh, or that this restores from DVC's cache."""
        self._visited.add(name)
        with self.timings.of("dvc"):
            if not self.pipeline.stale([name]):
                return False
            if name == "tune" and self._before_tune:
                self._before_tune()
                self.pipeline.track(self.layout.history)
            if not self.pipeline.restore(name):
                return True
        self.updated.append(name)
        say(f"{name}: taken from DVC's cache")
        return False
