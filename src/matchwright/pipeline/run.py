"""One run of a project: what its stages are given, and how each is brought up to date."""

from __future__ import annotations

import importlib
import sys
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
from matchwright.pipeline.task import task_for
from matchwright.tuning.workers import LocalWorkers, Workers, usable_cores, worker_environments

if TYPE_CHECKING:
    from matchwright.pipeline.dvc_adapter import Pipeline
    from matchwright.pipeline.tracking.runs import Tracker
    from matchwright.problems import Problem

_Params = TypeVar("_Params")
_Main = Callable[[Any], object]


class Run(Generic[_Params]):
    """What a stage works with: `root`, `params`, `layout` and `workers`. A flow also calls `update`.

    Args:
        root: The project's folder.
        params: Its params.yaml, as the task's own class.
        pipeline: Its stages. None under `dvc repro`, which drives them itself.
    """

    def __init__(self, root: Path, params: Any, pipeline: Pipeline | None = None) -> None:
        self.root, self.layout, self.timings = root, Layout(root), Timings()
        self.params: _Params = params
        self.task = task_for(params)
        self.memo: dict[str, Any] = {}  # what one step hands to a later one
        self.spent: list[Path] = []  # folders in .work to delete once the present stage is recorded
        self.tracking: Tracker | None = None  # what logs the run, unless another process does
        self.before_tune: Callable[[], None] | None = None  # may add to history/, if tune is stale anyway
        self.before_publish: Callable[[], None] | None = None  # may raise, to keep the model back
        self.updated: list[str] = []  # the stages that ran or were restored
        self._pipeline = pipeline
        self._visited: set[str] = set()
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
        if name not in self._stages.stages:
            return f"{name} is frozen, or is not in dvc.yaml"
        self._visited.add(name)
        with self.timings.of("dvc"):
            if not self._stages.stale([name]):
                return f"{name} was up to date"
            if name == "tune":
                self._renew_history()
            is_restored = self._stages.restore(name)
        if is_restored:
            say(f"{name}: taken from DVC's cache")
        else:
            self._execute(name, main)
        self.updated.append(name)
        return f"{name} {'was restored' if is_restored else 'ran'}"

    def update_all(self) -> None:
        """Bring every stage up to date, without a flow."""
        for name in self._stages.stages:
            self.update(name)

    def pending(self, before: str | None = None) -> Iterator[str]:
        """The stages that no step has seen to yet, in DVC's order.

        Args:
            before: Only those that this stage needs.
        """
        for name in self._stages.stages if before is None else self._stages.upstream(before):
            if name not in self._visited:
                yield name

    @property
    def _stages(self) -> Pipeline:
        if self._pipeline is None:
            raise RuntimeError("A stage cannot run other stages. Do that in flows/pipeline.py.")
        return self._pipeline

    def _renew_history(self) -> None:
        if self.before_tune:
            self.before_tune()
        if hand_over_population(self.root, self.params) or self.before_tune:
            self._stages.track(self.layout.history)

    def _execute(self, name: str, main: _Main | None) -> None:
        """In this process if it can be, and recorded as `dvc repro` would."""
        if main is None and self._stages.stages[name].command == f"python -m stages.{name}":
            main = getattr(importlib.import_module(f"stages.{name}"), "main", None)
        say(f"{name} ...")
        with self.timings.of(name):
            if main is None:
                self._stages.run_command(name)
            else:
                tracked = self.tracking.stage(name) if self.tracking else nullcontext()
                with self._stages.recording(name), tracked:
                    main(self)
        self.close_stage(name)

    def note(self, text: str) -> None:
        """Add `text` to the line that ends the present stage."""
        self._notes.append(text)

    def close_stage(self, name: str) -> None:
        """Delete the spent folders of the stage `name`, and print its line."""
        for folder in self.spent:
            remove(folder, within=self.layout.work)
        say("; ".join([f"{name}: {self.timings.seconds[name]:.1f} s", *self._notes]))
        self._notes, self.spent = [], []
        # The compiler keeps 200 MB in a worker, where a new worker only loads what it stored.
        params: Any = self.params
        workers = None if params.workers.dask else self._started_workers
        if workers and any(workers.map(_has_compiled, [()] * workers.count)):
            self.stop_workers()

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
        """A later use starts them again."""
        if self._started_workers is not None:
            self._started_workers.close()
            self._started_workers = None


def _has_compiled() -> bool:
    """On a worker: whether it has added any of the library's kernels to the machine's cache."""
    if "numba" not in sys.modules:
        return False
    from numba.extending import is_jitted

    ours = [module for name, module in sys.modules.items() if name.startswith("matchwright.")]
    kernels = [one for module in ours for one in vars(module).values() if is_jitted(one)]
    return any(one.stats.cache_path and one.stats.cache_misses for one in kernels)
