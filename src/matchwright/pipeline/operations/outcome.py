"""The end of a run: publishing it, and making up for what an earlier run could not log or publish."""

import os
import re
import warnings
from pathlib import Path
from typing import Any

from matchwright.files import remove, write_bytes
from matchwright.pipeline.operations.registry import Publication, open_registry
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.progress import say
from matchwright.pipeline.run import Run
from matchwright.pipeline.tracking.database import mend_paths, version_numbers
from matchwright.pipeline.tracking.record import read_records
from matchwright.pipeline.tracking.runs import Tracker, is_caught_up, track_present_results
from matchwright.pipeline.tracking.store import Store, TrackingError, database_file

_OWED = "publishing-is-owed"
_MARKDOWN_SIGNS = r"[\\`*_\[\]<>&#|!~]"  # escaped, so that a user's names stay text


class PublishError(RuntimeError):
    """The results are made, but MLflow did not take them."""


def publish_run(run: Run[Any]) -> str:
    """Register the run's model in MLflow, and make it the champion if it beats the present one.

    Args:
        run: One whose stages are done.

    Returns:
        The backtest's verdict, what publishing did and a link to the MLflow run, as Markdown.
    """
    run.stop_workers()
    with run.timings.of("publish"):
        publication = run.tracking and _publish(run.tracking)
    if publication:
        say(f"publish: {publication}")
    sentences = filter(None, [run.task.verdict(run.root), publication])
    paragraphs = [re.sub(_MARKDOWN_SIGNS, r"\\\g<0>", str(sentence)) for sentence in sentences]
    if run.tracking and run.tracking.link:
        paragraphs.append(f"[The run in MLflow]({run.tracking.link})")
    return "\n\n".join(paragraphs)


def _publish(tracker: Tracker) -> Publication | None:
    """None if publishing is off, or if MLflow is down. The user has then been warned."""
    store = tracker.store
    if not load_params(store.root).tracking.publish:
        return None
    write_bytes(store.folder / _OWED, b"")
    if not tracker.finish():
        return None
    with warnings.catch_warnings(record=True):  # MLflow advises the authors of models, past any filter.
        from matchwright.pipeline.operations.publishing import publish_now

        publication = tracker.attempt(lambda client: publish_now(store, client))
    if publication:
        remove(store.folder / _OWED, within=store.folder)
    return publication


def check_published(root: Path) -> None:
    """Raise `PublishError` at the end of a run in `root`, whose warnings have given the cause."""
    store = Store(root.resolve())
    is_owed = (store.folder / _OWED).exists() and load_params(root).tracking.publish
    if is_owed or any(record.status == "FINISHED" for record in read_records(store)):
        raise PublishError(
            f"the results are made, but MLflow at {store.shown_uri} did not take them. Run again to publish."
        )


def catch_up(root: Path, *, publishing: bool = True) -> Publication | None:
    """For a project with no stale stage: log and publish whatever is not yet.

    Args:
        root: The project's folder.
        publishing: False only logs.
    """
    store, tracking = Store(root.resolve()), load_params(root).tracking
    publishing = publishing and tracking.publish
    if publishing:
        store.check_registry()
    if store.is_local:
        mend_paths(store)
    is_done = is_caught_up(root, publishing=publishing) and "MLFLOW_RUN_ID" not in os.environ
    if is_done and (not publishing or _is_still_registered(store, tracking.name)):
        remove(store.folder / _OWED, within=store.folder)
        return None
    tracker = track_present_results(root)
    if publishing:
        return _publish(tracker)
    tracker.finish()
    return None


def _is_still_registered(store: Store, name: str) -> bool:
    """The receipts cannot know that someone deleted the model, or put a backup in the store's place."""
    file = database_file(store.registry_uri)
    if file:
        numbers = version_numbers(file, name)
    else:
        try:
            with open_registry(store.root) as registry:
                numbers = list(registry.versions())
        except TrackingError as error:
            say(f"warning: {error} The present results were published there before.")
            return True
    version = store.receipts().get("model_version")
    return int(version) in numbers if version else bool(numbers)
