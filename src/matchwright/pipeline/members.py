"""Sends one member's trial to a worker, plainly or as a Prefect task."""

import functools
import queue
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

from matchwright.pipeline.prefect_adapter import without_project_code
from matchwright.pipeline.workers import Shared, WorkerLostError, Workers
from matchwright.tuning import TrialRecord, TrialResult, run_trial

_SECONDS_BETWEEN_CHECKS = 2.0
_Finished = Iterator[TrialResult]


@dataclass(frozen=True)
class Member:
    trainer: Shared
    trial: TrialRecord


def run_member(member: Member) -> TrialResult:
    return run_trial(member.trainer.get(), member.trial)


def train_member(trial: TrialRecord, trainer: Shared, workers: Workers | None) -> TrialResult:
    """Without `workers`, this is on a Dask worker already."""
    if workers is None:
        return run_member(Member(trainer, trial))
    try:
        return workers.call(run_member, Member(trainer, trial))
    except WorkerLostError as error:
        return TrialResult.lost(trial, str(error))


@contextmanager
def members_in_threads(
    workers: Workers, trainer: Shared, trials: Sequence[TrialRecord]
) -> Iterator[_Finished]:
    """Start the trials, and yield their results as they come."""
    with workers.threads() as threads:
        yield _as_finished(
            workers, {threads.submit(train_member, one, trainer, workers): one for one in trials}
        )


@contextmanager
def members_as_tasks(workers: Workers, trainer: Shared, trials: Sequence[TrialRecord]) -> Iterator[_Finished]:
    """The same, with a Prefect task for each."""
    from prefect.task_runners import ThreadPoolTaskRunner

    dask_runner = workers.task_runner()
    runner = dask_runner or ThreadPoolTaskRunner(max_workers=workers.count)
    arguments = {"trainer": trainer, "workers": None if dask_runner else workers}
    with without_project_code() if dask_runner else nullcontext(), runner, workers.closed_on_error():
        yield _as_finished(
            workers, {runner.submit(_task(), {"trial": one, **arguments}): one for one in trials}
        )


def _as_finished(workers: Workers, trials: dict[Any, TrialRecord]) -> _Finished:
    finished: queue.SimpleQueue[Any] = queue.SimpleQueue()
    for future in trials:
        future.add_done_callback(finished.put)
    while trials:
        try:
            future = finished.get(timeout=_SECONDS_BETWEEN_CHECKS)
        except queue.Empty:
            workers.check()
            continue
        trial = trials.pop(future)
        try:
            result = future.result()
        except workers.lost_errors as error:
            result = TrialResult.lost(trial, f"{type(error).__name__}: {error}")
        yield result


@functools.cache
def _task() -> Any:
    """It is defined here, since Dask's workers cannot import a project's flows/."""
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    return task(
        train_member,
        name="train member",
        task_run_name="{trial.name}",
        cache_policy=NO_CACHE,
        persist_result=False,
    )
