"""The tasks of the pipeline."""

from collections.abc import Callable
from typing import Any

from prefect import task
from prefect.artifacts import create_markdown_artifact
from prefect.cache_policies import NO_CACHE

from matchwright.workflow import Run, publish_run


@task(name="stage", task_run_name="{name}", cache_policy=NO_CACHE)
def stage(run: Run[Any], name: str, main: Callable[[Any], None] | None = None) -> str:
    """Bring a stage of dvc.yaml up to date, after any stage that you put before it."""
    for earlier in run.pending(before=name):
        stage(run, earlier)
    return run.update(name, main)


@task(name="publish", task_run_name="publish", cache_policy=NO_CACHE)
def publish(run: Run[Any]) -> None:
    """Register the model, hold the contest with the champion, and show the verdict in Prefect."""
    create_markdown_artifact(publish_run(run), key="verdict")
