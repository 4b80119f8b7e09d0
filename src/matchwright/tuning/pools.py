"""Where `tune` runs its trials: in this process, in loky's processes, or on a Dask cluster."""

import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, as_completed
from contextlib import contextmanager
from typing import Any, Self

import cloudpickle

from matchwright.tuning.errors import TuningError
from matchwright.tuning.records import TrialRecord, TrialResult
from matchwright.tuning.running import run_trial
from matchwright.tuning.trial import Trainer

# Torch's random state belongs to the process, so the threads of one Dask worker must take turns.
_ONE_TRIAL_AT_A_TIME = threading.Lock()


def _torch_settings() -> tuple[int, Any] | None:
    """Those of this process that change a result's bits."""
    torch = sys.modules.get("torch")
    return (torch.get_num_threads(), torch.get_default_dtype()) if torch else None


@contextmanager
def _torch_set_to(settings: tuple[int, Any] | None) -> Iterator[None]:
    if settings is None:
        yield
        return
    import torch

    threads, dtype = torch.get_num_threads(), torch.get_default_dtype()
    torch.set_num_threads(settings[0])
    torch.set_default_dtype(settings[1])
    try:
        yield
    finally:
        torch.set_num_threads(threads)
        torch.set_default_dtype(dtype)


def _run_on_worker(parcel: bytes, record: TrialRecord) -> TrialResult:
    with _ONE_TRIAL_AT_A_TIME:
        try:
            trainer, settings = cloudpickle.loads(parcel)
        except Exception as error:
            raise TuningError(
                f"workers: a worker cannot load the trainer ({error!r}). Install what it imports there."
            ) from error
        with _torch_set_to(settings):
            return run_trial(trainer, record)


class Pool:
    """`workers` is a number of processes, or a Dask client, which stays open."""

    def __init__(self, trainer: Trainer, workers: Any) -> None:
        self._on_dask = hasattr(workers, "get_executor")
        if not self._on_dask and (type(workers) is not int or workers < 1):
            raise TuningError(
                f"workers: it is {workers!r}. Give a whole number of 1 or more, or a Dask client."
            )
        self._trainer, self._workers = trainer, workers
        self._executor: Any = None
        self._lost: tuple[type[Exception], ...] = (BrokenExecutor,)
        try:
            self._parcel = b"" if workers == 1 else cloudpickle.dumps((trainer, _torch_settings()))
        except Exception as error:
            raise TuningError(
                f"workers: the trainer cannot be sent to another process ({error}). "
                "Open files and connections inside it, or use workers=1."
            ) from error

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._close()

    def run(self, records: Sequence[TrialRecord], meanwhile: Callable[[], None]) -> Iterator[TrialResult]:
        """The results as they come. `meanwhile` is work to do while other processes train."""
        if self._workers == 1:
            yield from (run_trial(self._trainer, record) for record in records)
            return
        executor = self._open()
        futures = {executor.submit(_run_on_worker, self._parcel, record): record for record in records}
        meanwhile()
        lost = []
        for future in as_completed(futures):
            try:
                yield future.result()
            except self._lost:
                lost.append(futures[future])
        if lost:
            self._close()
        if len(records) == 1:
            yield from map(TrialResult.lost, lost)
            return
        # One dying process takes the whole pool with it. Alone, only the trial at fault is blamed.
        for record in lost:
            yield from self.run([record], meanwhile)

    def _open(self) -> Executor:
        if self._executor is None and self._on_dask:
            from distributed import KilledWorker

            self._executor, self._lost = self._workers.get_executor(pure=False), (KilledWorker,)
        elif self._executor is None:
            from loky import ProcessPoolExecutor

            self._executor = ProcessPoolExecutor(self._workers)
        executor: Executor = self._executor
        return executor

    def _close(self) -> None:
        executor, self._executor = self._executor, None
        if executor is not None:
            executor.shutdown(**({"wait": False} if self._on_dask else {"kill_workers": True}))
