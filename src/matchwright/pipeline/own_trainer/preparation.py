"""The prepare stage: from the copy of the user's data to the folder that trials read."""

import shutil
import tempfile
from pathlib import Path

from matchwright.errors import InputError
from matchwright.files import atomic_folder
from matchwright.pipeline.own_trainer.functions import call_function
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.source import PREPARED, DataSource, copied_files
from matchwright.pipeline.run import Run


def prepare_data(run: Run[Params]) -> None:
    """Fill prepared/ by `data.prepare`, or else with a copy of the data."""
    if not DataSource(run.params.data.path).is_copied(run.root):
        raise InputError(
            f"{run.layout.snapshot} is not a copy of the data that params.yaml names. "
            "Use `matchwright run` or `matchwright dvc repro`, which bring it up to date."
        )
    with atomic_folder(run.root / PREPARED) as draft:
        fill(draft, copied_files(run.root), run.params.data.prepare)


def fill(target: Path, source: Path, prepare: str | None) -> None:
    """`source` does not exist in a project without data."""
    if prepare:
        with tempfile.TemporaryDirectory() as empty:
            call_function(prepare, source if source.exists() else Path(empty), target)
    elif source.exists():
        shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if not any(path.is_file() for path in target.rglob("*")):
        (target / ".empty").touch()  # DVC cannot restore an empty folder.
