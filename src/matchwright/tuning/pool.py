"""Runs a generation's trials: in this process, or on workers."""

import gc
import os
import pickle
import sys
import uuid
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import copy_context
from typing import Any, Self

from matchwright.tuning.errors import TuningError, as_tuning_error
from matchwright.tuning.trial import Trainer, TrialRecord, TrialResult, run_trial
from matchwright.tuning.workers import (
    GPU_SHARE,
    LocalWorkers,
    Shared,
    WorkerLostError,
    Workers,
    worker_environments,
)

Train = Callable[[TrialRecord], TrialResult]


class TrialPool:
    """Trains trials on `workers`, or with None in this process. An error in its `with` block stops them.

    `torch_settings` are torch's threads and default dtype on a worker, which change a result's bits.
    """

    def __init__(
        self, trainer: Trainer, workers: Workers | None, torch_settings: tuple[int, Any] | None = None
    ) -> None:
        self._trainer, self._workers, self._torch = trainer, workers, torch_settings
        self._stack = ExitStack()

    def __enter__(self) -> Self:
        if self._workers:
            try:
                self._job = self._stack.enter_context(self._workers.sharing((self._trainer, self._torch)))
            except (pickle.PicklingError, TypeError, ValueError, RuntimeError) as error:
                raise TuningError(
                    f"workers: the trainer cannot be sent to another process ({error}). "
                    "Open files and connections inside it, or use workers=1."
                ) from error
        return self

    def __exit__(self, *failure: Any) -> None:
        if failure[0] and self._workers:
            self._workers.close()
        self._stack.__exit__(*failure)

    def run(
        self,
        records: Sequence[TrialRecord],
        meanwhile: Callable[[], object] | None = None,
        wrap: Callable[[Train], Train] | None = None,
    ) -> Iterator[TrialResult]:
        """Yield a result for each record, as they come. A lost worker gives `TrialResult.lost`.

        Args:
            records: The trials to run.
            meanwhile: Work for this process to do while others train.
            wrap: Decorates the function that sees one trial through, to make it a Prefect task.
        """
        train = wrap(self._train) if wrap else self._train
        if self._workers is None:
            yield from map(train, records)
            return
        had_neighbours, crowded_out = min(len(records), self._workers.count) > 1, []
        with self._workers.executor() as executor:
            waiting, running = deque(records), dict[Future[TrialResult], TrialRecord]()
            while waiting or running:
                # None starts until a result is taken, or checkpoints that are to be dropped would pile up.
                while waiting and len(running) < max(self._workers.count, 1):
                    record = waiting.popleft()
                    running[executor.submit(copy_context().run, train, record)] = record
                if meanwhile:
                    meanwhile()
                    meanwhile = None
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    record = running.pop(future)
                    if future.result().out_of_memory and had_neighbours:
                        crowded_out.append(record)
                    else:
                        yield future.result()
        # A neighbour may have taken the memory. Only a trial that runs out alone has its config to blame.
        yield from map(train, crowded_out)

    def _train(self, record: TrialRecord) -> TrialResult:
        if self._workers is None:
            return run_trial(self._trainer, record)
        try:
            if self._workers.shares_disk:
                return self._workers.call(run_on_worker, self._job, record)
            return self._workers.call(run_on_worker, self._job, record.portable()).written_to(record.draft)
        except WorkerLostError as error:
            return TrialResult.lost(record, f"the worker was lost: {error}")


@contextmanager
def open_pool(
    trainer: Trainer, workers: Any = 1, gpus: float | None = None, threads: int | None = None
) -> Iterator[TrialPool]:
    """The pool of `tune`, whose workers compute as this process would. Its arguments are those of `tune`."""
    on_dask = hasattr(workers, "get_executor")
    if not on_dask and (type(workers) is not int or workers < 1):
        raise TuningError(f"workers: it is {workers!r}. Give a whole number of 1 or more, or a Dask client.")
    if threads is not None and (type(threads) is not int or threads < 1):
        raise TuningError(f"threads: it is {threads!r}. Give a whole number of 1 or more.")
    if gpus is not None and (type(gpus) not in (int, float) or not 0 <= gpus < float("inf")):
        raise TuningError(f"gpus: it is {gpus!r}. Give a whole number, or a share of one GPU such as 0.5.")
    torch = sys.modules.get("torch")
    like_here = (threads or torch.get_num_threads(), torch.get_default_dtype()) if torch else None
    with ExitStack() as stack:
        started: Workers | None = None
        with as_tuning_error():
            if on_dask:
                from matchwright.tuning.dask_workers import DaskWorkers, Setup

                started = stack.enter_context(DaskWorkers(workers, uuid.uuid4().hex, Setup(gpus, threads)))
            elif workers > 1 or gpus is not None or threads is not None:
                started = stack.enter_context(LocalWorkers(worker_environments(workers, gpus, threads)))
        yield stack.enter_context(TrialPool(trainer, started, like_here))


def run_on_worker(job: Shared, record: TrialRecord) -> TrialResult:
    """What a worker does with one trial. `job` holds the trainer, and torch's settings."""
    trainer, torch_settings = job.get()
    if torch_settings or GPU_SHARE in os.environ:
        import torch

        if torch_settings:
            torch.set_num_threads(torch_settings[0])
            torch.set_default_dtype(torch_settings[1])
        if GPU_SHARE in os.environ and torch.cuda.is_available():
            torch.cuda.set_per_process_memory_fraction(float(os.environ[GPU_SHARE]))
    result = run_trial(trainer, record)
    # An idle worker would keep its last trial's memory from the others.
    if "torch" in sys.modules and (cuda := sys.modules["torch"].cuda).is_initialized():
        gc.collect()
        cuda.empty_cache()
    return result
