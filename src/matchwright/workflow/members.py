"""Sends one member's trial to a worker, plainly or as a Prefect task."""

import functools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from matchwright.tuning import TrialRecord, TrialResult, run_trial
from matchwright.workflow.workers import Shared, WorkerLostError, Workers


class Member:
    """A trial and its trainer. A plain class, since Prefect would search a dataclass for futures."""

    def __init__(self, trainer: Shared, trial: TrialRecord, workers: Workers | None = None) -> None:
        self.trainer, self.trial, self.workers = trainer, trial, workers


def run_member(member: Member) -> TrialResult:
    return run_trial(member.trainer.get(), member.trial)


def call_member(workers: Workers, member: Member) -> TrialResult:
    try:
        return workers.call(run_member, Member(member.trainer, member.trial))
    except WorkerLostError as error:
        return TrialResult.lost(member.trial, str(error))


def train_member(member: Member) -> TrialResult:
    """A task's body. It is on a Dask worker already, or else in a thread of the driver."""
    return call_member(member.workers, member) if member.workers else run_member(member)


@functools.cache
def _task() -> Any:
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    return task(
        train_member,
        name="train member",
        task_run_name="{member.trial.name}",
        cache_policy=NO_CACHE,
        persist_result=False,
    )


def _elsewhere() -> None:
    """Stands for the flow's function on a worker, which never calls it."""


def _without_project_code() -> AbstractContextManager[Any]:
    """Prefect sends a task's flow along with it, and Dask's processes cannot import the project's flows/."""
    from prefect import Flow
    from prefect.context import FlowRunContext

    if (context := FlowRunContext.get()) is None:
        return nullcontext()
    return context.model_copy(update={"flow": Flow(_elsewhere, name=context.flow.name), "parameters": {}})


def members_as_tasks(
    workers: Workers, members: Sequence[Member], tell: Callable[[TrialResult], None]
) -> None:
    from prefect.futures import as_completed
    from prefect.task_runners import ThreadPoolTaskRunner

    runner = workers.task_runner()
    if runner is None:
        runner = ThreadPoolTaskRunner(max_workers=workers.count)
        members = [Member(member.trainer, member.trial, workers) for member in members]
    with _without_project_code(), runner, workers.closed_on_error():
        trials = {runner.submit(_task(), {"member": member}): member.trial for member in members}
        for future in as_completed(list(trials)):
            try:
                result = future.result()
            except workers.lost_errors as error:
                result = TrialResult.lost(trials[future], f"{type(error).__name__}: {error}")
            tell(result)
