"""Brings the pipeline's inputs up to date before DVC is asked what is stale."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.project.params import Params
from matchwright.project.steps.snapshot import is_snapshot_of, live_files, source_id, take_snapshot
from matchwright.workflow.dvc_driver import Pipeline
from matchwright.workflow.fingerprints import write_fingerprints
from matchwright.workflow.history import restore_history
from matchwright.workflow.layout import Layout
from matchwright.workflow.progress import say


def refresh_inputs(pipeline: Pipeline, params: Params, *, from_snapshot: bool = False) -> None:
    layout = Layout(pipeline.root)
    _clear_drafts(layout)
    write_fingerprints(layout.root, params.plain())
    if not layout.history.is_dir():
        restore_history(layout.root)
    _refresh_snapshot(pipeline, params, from_snapshot)
    pipeline.track(layout.history, layout.snapshot)


@contextmanager
def undone_if_refused(pipeline: Pipeline) -> Iterator[None]:
    """After bad input the params and the snapshot are as they were, and so still match the results."""
    layout = Layout(pipeline.root)
    files = (layout.params, layout.fingerprints, layout.root / "snapshot.dvc")
    before = {path: path.read_bytes() for path in files if path.exists()}
    try:
        yield
    except InputError:
        for path, content in before.items():
            if path.read_bytes() != content:
                write_bytes(path, content)
                if path.suffix == ".dvc":
                    with suppress(InputError):
                        pipeline.check_out(layout.snapshot)
        raise


def _refresh_snapshot(pipeline: Pipeline, params: Params, from_snapshot: bool) -> None:
    root, data = pipeline.root, params.data
    layout = Layout(root)
    seen = layout.work / "sources" / source_id(data)

    def has_snapshot() -> bool:
        return (layout.snapshot.exists() or pipeline.check_out(layout.snapshot)) and is_snapshot_of(
            root, data
        )

    if from_snapshot and has_snapshot():
        return
    if from_snapshot and (data.is_log or data.generator.path):
        raise InputError(
            f"--from-snapshot: {layout.snapshot} is not a copy of the data that params.yaml names. "
            "Fetch it with `matchwright dvc pull`, or leave the flag out."
        )
    try:
        files = live_files(root, data)
    except InputError as error:
        if not has_snapshot():
            raise
        # A log that was here and is gone is a fault. In a colleague's clone it never was here.
        if seen.exists():
            raise SourceGoneError(f"{error}\nTo run on the last copy of it, add --from-snapshot.") from None
        say("The data that params.yaml names is not on this machine, so its snapshot is used.")
        return
    take_snapshot(root, data, files)
    if not seen.exists():
        write_bytes(seen, b"")


class SourceGoneError(InputError):
    """The raw input is missing, though there is a snapshot of it."""


def _clear_drafts(layout: Layout) -> None:
    """Tidy up after an atomic write that was killed."""
    for folder in {layout.history, *(output.parent for output in layout.outputs)}:
        for previous in folder.glob(".previous-*-*"):
            if not (target := folder / previous.name.split("-", 2)[2]).exists():
                previous.rename(target)
        for leftover in (*folder.glob(".previous-[0-9]*-*"), *folder.glob(".draft-[0-9]*-*")):
            _remove(leftover)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    else:
        path.unlink()
