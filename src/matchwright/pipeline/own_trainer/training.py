"""What the tune stage trains: the user's function, with `trial.data` set."""

import functools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.layout import CHECKPOINT
from matchwright.pipeline import history
from matchwright.pipeline.fingerprints import digest, plug_in_sources
from matchwright.pipeline.own_trainer.functions import file_of, load_function
from matchwright.pipeline.own_trainer.model import save_model
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.tuning import TuneResult
from matchwright.tuning.randomness import seed_all


@dataclass
class OwnTrainer:
    function: str
    folder: Path
    files: dict[str, bytes] | None = field(default=None, repr=False)  # for workers that share no disk

    def __call__(self, trial: Any) -> None:
        trial.data = self.folder if self.files is None else Path(self._unpacked.name)
        function = load_function(self.function)
        seed_all(trial.seed)  # again, since a worker's first trial has only now imported torch
        function(trial)

    @functools.cached_property
    def _unpacked(self) -> tempfile.TemporaryDirectory[str]:
        """It is removed when the worker lets go of the trainer."""
        folder = tempfile.TemporaryDirectory(prefix="matchwright-data-")
        while self.files:
            name, content = self.files.popitem()
            Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder.name, name).write_bytes(content)
        return folder


def own_training(run: Run[Params]) -> Training:
    params, folder = run.params, run.root / PREPARED
    trainer = OwnTrainer(params.trainer.function, folder)
    if params.workers.dask not in (None, "local"):
        files = filter(Path.is_file, folder.rglob("*"))
        trainer.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    start = history.start_folder(run.root) / CHECKPOINT
    code = digest(plug_in_sources(run.root, params.trainer.plain()))

    def export(result: TuneResult, target: Path) -> None:
        save_model(result, params.trainer.predict, code, target)

    return Training(
        trainer,
        params.tune.for_tuner(),
        params.plain()["train"],
        export,
        schedule=replayed_schedule(run),
        start=start if start.exists() else None,
        file=file_of(params.trainer.function),
    )
