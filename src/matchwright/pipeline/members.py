"""Makes each member's trial a Prefect task."""

from matchwright.tuning import TrialRecord, TrialResult
from matchwright.tuning.pool import Train


def as_task(train: Train) -> Train:
    """For `TrialPool.run`: `train` as a task of the flow that is under way.

    The task waits in the driver while a worker trains, so workers need not reach Prefect. Prefect keeps every
    task's argument and result, which therefore only name their checkpoints.
    """
    from prefect import task
    from prefect.cache_policies import NO_CACHE

    @task(name="train member", task_run_name="{trial.name}", cache_policy=NO_CACHE, persist_result=False)
    def train_member(trial: TrialRecord) -> TrialResult:
        return train(trial)

    return train_member  # type: ignore[no-any-return, unused-ignore]
