"""Brings the pipeline's inputs up to date before DVC is asked what is stale."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from matchwright.errors import InputError
from matchwright.files import check_no_links, clear_drafts, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.dvc_adapter import Pipeline
from matchwright.pipeline.fingerprints import write_fingerprints
from matchwright.pipeline.history import restore_history
from matchwright.pipeline.migrations import keep_released_tuning
from matchwright.pipeline.progress import say
from matchwright.pipeline.task import Source, task_for


def refresh_inputs(pipeline: Pipeline, params: Any, *, from_snapshot: bool = False) -> None:
    """Renew snapshot/ (unless `from_snapshot`), history/ and fingerprints.json, and have DVC track them."""
    layout, task = Layout(pipeline.root), task_for(params)
    outputs = layout.outputs(task.outputs)
    for output in outputs:
        check_no_links(output, within=layout.root)
    for folder in {layout.history, *(output.parent for output in outputs)}:
        clear_drafts(folder)
    keep_released_tuning(layout, params)
    write_fingerprints(layout.root, params)
    if not layout.history.is_dir():
        restore_history(layout.root)
    _refresh_snapshot(pipeline, task.source(params), from_snapshot)
    pipeline.track(layout.history, layout.snapshot)


@contextmanager
def undone_if_refused(pipeline: Pipeline) -> Iterator[None]:
    """After bad input, the params and snapshot of `pipeline` are as they were, and so match the results."""
    layout = Layout(pipeline.root)
    files = (layout.params, layout.fingerprints, layout.root / "snapshot.dvc")
    before = {path: path.read_bytes() for path in files if path.exists()}
    try:
        yield
    except InputError:
        for path, content in before.items():
            if path.read_bytes() != content:
                write_bytes(path.resolve(), content)
                if path.suffix == ".dvc":
                    with suppress(InputError):
                        pipeline.check_out(layout.snapshot)
        raise


def _refresh_snapshot(pipeline: Pipeline, source: Source, from_snapshot: bool) -> None:
    root, layout = pipeline.root, Layout(pipeline.root)
    seen = layout.work / "sources" / source.id

    def has_snapshot() -> bool:
        return (layout.snapshot.exists() or pipeline.check_out(layout.snapshot)) and source.is_copied(root)

    if from_snapshot and has_snapshot():
        return
    if from_snapshot and source.names_files:
        raise InputError(
            f"--from-snapshot: {layout.snapshot} is not a copy of the data that params.yaml names. "
            "Fetch it with `matchwright dvc pull`, or leave the flag out."
        )
    try:
        files = source.files(root)
    except InputError as error:
        if not has_snapshot():
            raise
        # A log that was here and is gone is a fault. In a colleague's clone it never was here.
        if seen.exists():
            raise SourceGoneError(f"{error}\nTo run on the last copy of it, add --from-snapshot.") from None
        say("The data that params.yaml names is not on this machine, so its snapshot is used.")
        return
    source.copy(root, files)
    if not seen.exists():
        write_bytes(seen, b"")


class SourceGoneError(InputError):
    """The raw input is missing, though there is a snapshot of it."""
