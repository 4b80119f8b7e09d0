"""What the tune stage trains: the user's function, with `trial.data` set."""

import functools
import json
import tempfile
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from matchwright.errors import InputError
from matchwright.layout import CHECKPOINT
from matchwright.pipeline import history
from matchwright.pipeline.fingerprints import digest, fingerprint
from matchwright.pipeline.own_trainer.functions import file_of, load_function
from matchwright.pipeline.own_trainer.model import load_model, save_model, try_predicting
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.reads import StageReads, logging_reads
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Training
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.tuning import TuneResult
from matchwright.tuning.trial import seed_all
from matchwright.tuning.workers import WorkerLostError


@dataclass
class OwnTrainer:
    """The user's trainer, as workers receive it.

    Attributes:
        function: Its name.
        root: The project's folder.
        log: Takes what it reads there.
        files: The content of prepared/, for workers that share no disk.
    """

    function: str
    root: Path
    log: Path
    files: dict[str, bytes] | None = field(default=None, repr=False)

    def __call__(self, trial: Any) -> None:
        is_here = self.files is None
        trial.data = self.root / PREPARED if is_here else Path(self._unpacked.name)
        with logging_reads(self.root, self.log) if is_here else nullcontext():
            function = load_function(self.function)
            seed_all(trial.seed)  # again, since a worker's first trial has only now imported torch
            function(trial)

    @functools.cached_property
    def _unpacked(self) -> tempfile.TemporaryDirectory[str]:
        """It lies in the worker's folder, which Dask removes after the run."""
        folder = tempfile.TemporaryDirectory(prefix=".data-", dir=Path.cwd())
        while self.files:
            name, content = self.files.popitem()
            Path(folder.name, name).parent.mkdir(parents=True, exist_ok=True)
            Path(folder.name, name).write_bytes(content)
        return folder


def own_training(run: Run[Params]) -> Training:
    """What the tune stage of `run` trains."""
    params, folder, reads = run.params, run.root / PREPARED, StageReads(run, "tune")
    trainer = OwnTrainer(params.trainer.function, run.root, reads.log)
    if params.workers.dask not in (None, "local"):
        files = filter(Path.is_file, folder.rglob("*"))
        trainer.files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in files}
    start = history.start_folder(run.root) / CHECKPOINT

    def export(result: TuneResult, target: Path) -> None:
        if params.trainer.predict and reads.log.exists():
            with tempfile.TemporaryDirectory(dir=run.layout.work) as scratch:
                save_model(result, params.trainer.predict, "", Path(scratch))
                result.finalists.link(result.best.name, Path(scratch, CHECKPOINT))
                with suppress(InputError, WorkerLostError):  # The tuning is kept, and publishing will say so.
                    run.workers.call(_log_predicting, run.root, reads.log, scratch, params.trainer.example)
        reads.note()
        code = fingerprint(run.root, params, "tune")
        hashes = json.dumps([code.get(key) for key in ("plug_ins", "listed", "files")])
        save_model(result, params.trainer.predict, digest({"code": hashes.encode()}), target)

    return Training(
        trainer,
        params.tune.for_tuner(),
        params.plain()["train"],
        export,
        schedule=replayed_schedule(run),
        start=start if start.exists() else None,
        file=file_of(params.trainer.function),
    )


def _log_predicting(root: Path, log: Path, folder: str, example: object) -> None:
    with logging_reads(root, log):
        try_predicting(load_model(folder), example)
