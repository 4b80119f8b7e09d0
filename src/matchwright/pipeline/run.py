"""One run of a project: the context that its stages are given, and the driver that brings them up to date."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Callable, Iterator
from contextlib import nullcontext, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.pipeline.fingerprints import digest, files_for_workers
from matchwright.pipeline.history import hand_over_population
from matchwright.pipeline.progress import Timings, say
from matchwright.pipeline.task import task_with
from matchwright.tuning.workers import LocalWorkers, Workers, usable_cores, worker_environments

if TYPE_CHECKING:
    from matchwright.pipeline.dvc_driver import Pipeline
    from matchwright.pipeline.tracking.runs import Tracker
    from matchwright.problems import Problem

_Params = TypeVar("_Params")
_Main = Callable[[Any], object]


class Run(Generic[_Params]):
    """What a stage works with: `root`, `params`, `layout` and `workers`. A flow also calls `update`.

    Args:
        root: The project's folder.
        params: Its params.yaml, as the task's own class.
    """

    def __init__(self, root: Path, params: Any) -> None:
        self.root, self.layout, self.timings = root, Layout(root), Timings()
        self.params: _Params = params
        self.task = task_with(type(params).model_fields)
        self.memo: dict[str, Any] = {}  # what one step hands to a later one
        self.spent: list[Path] = []  # folders in .work to delete once the present stage is recorded
        self.tracking: Tracker | None = None  # what logs the run, unless another process does
        self.stages: Stages | None = None  # None under `dvc repro`, which drives the stages itself
        self._started_workers: Workers | None = None
        self._notes: list[str] = []

    @property
    def problem(self) -> Problem:
        """In a matching project, the one that the params name."""
        params: Any = self.params
        return params.problem.build()

    def update(self, name: str, main: _Main | None = None) -> str:
        """Execute a stage unless it is fresh or in DVC's cache, and say which it was.

        Args:
            name: A stage of dvc.yaml.
            main: What to call with this run. By default that is `main` of the module stages/NAME.py if the
                stage's `cmd` runs that module, and otherwise DVC runs the `cmd`.
        """
        return self._driver().update(name, main)

    def pending(self, before: str | None = None) -> Iterator[str]:
        """The stages that no step has seen to yet, in DVC's order.

        Args:
            before: Only those that this stage needs.
        """
        return self._driver().pending(before)

    def _driver(self) -> Stages:
        if self.stages is None:
            raise RuntimeError("A stage cannot run other stages. Do that in flows/pipeline.py.")
        return self.stages

    def note(self, text: str) -> None:
        """Add `text` to the line that ends the present stage."""
        self._notes.append(text)

    def close_stage(self, name: str) -> None:
        """Delete the spent folders of the stage `name`, and print its line."""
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


class Stages:
    """Brings the stages of dvc.yaml up to date in this process, and records them as `dvc repro` would.

    Args:
        run: What each stage is given.
        pipeline: The project's stages, after `order` was called.
        before_tune: May add to history/. It is called only if tune is stale anyway.
    """

    def __init__(
        self, run: Run[Any], pipeline: Pipeline, before_tune: Callable[[], None] | None = None
    ) -> None:
        self.updated: list[str] = []  # the stages that ran or were restored
        self._run, self._pipeline, self._before_tune = run, pipeline, before_tune
        self._visited: set[str] = set()

    def update(self, name: str, main: _Main | None = None) -> str:
        """See `Run.update`."""
        if name not in self._pipeline.stages:
            return f"{name} is frozen, or is not in dvc.yaml"
        if self._needs_executing(name):
            self._execute(name, main)
            return f"{name} ran"
        return f"{name} was {'restored' if name in self.updated else 'up to date'}"

    def update_all(self) -> None:
        """Without a flow."""
        for name in self._pipeline.stages:
            self.update(name)

    def pending(self, before: str | None = None) -> Iterator[str]:
        """See `Run.pending`."""
        for name in self._pipeline.stages if before is None else self._pipeline.upstream(before):
            if name not in self._visited:
                yield name

    def _needs_executing(self, name: str) -> bool:
        """False for a stage that is fresh, or that this restores from DVC's cache."""
        self._visited.add(name)
        with self._run.timings.of("dvc"):
            if not self._pipeline.stale([name]):
                return False
            if name == "tune":
                if self._before_tune:
                    self._before_tune()
                if hand_over_population(self._run.root, self._run.params) or self._before_tune:
                    self._pipeline.track(self._run.layout.history)
            if not self._pipeline.restore(name):
                return True
        self.updated.append(name)
        say(f"{name}: taken from DVC's cache")
        return False

    def _execute(self, name: str, main: _Main | None) -> None:
        run, pipeline = self._run, self._pipeline
        if main is None and pipeline.stages[name].command == f"python -m stages.{name}":
            main = getattr(importlib.import_module(f"stages.{name}"), "main", None)
        say(f"{name} ...")
        with run.timings.of(name):
            if main is None:
                pipeline.run_command(name)
            else:
                with pipeline.recording(name), run.tracking.stage(name) if run.tracking else nullcontext():
                    main(run)
        self.updated.append(name)
        run.close_stage(name)
