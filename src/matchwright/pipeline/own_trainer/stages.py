"""The steps of a project around a user's own trainer, in the order of its stages: prepare, tune, evaluate."""

import base64
import functools
import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from matchwright.errors import InputError
from matchwright.files import atomic_folder, write_bytes, write_json
from matchwright.layout import CHECKPOINT, JOURNAL, Layout
from matchwright.pipeline import history
from matchwright.pipeline.fingerprints import digest, fingerprint
from matchwright.pipeline.own_trainer.model import TunedModel, load_model, save_model, try_predicting
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.user_code import (
    StageReads,
    call_apart,
    call_function,
    file_of,
    load_function,
    logging_reads,
)
from matchwright.pipeline.run import Run
from matchwright.pipeline.snapshots import check_copied, opened_snapshot, read_manifest, write_snapshot
from matchwright.pipeline.task import Training
from matchwright.pipeline.tracking.runs import share_store
from matchwright.pipeline.tracking.store import write_versioned
from matchwright.pipeline.tuning import replayed_schedule
from matchwright.plugins import unpinned
from matchwright.tuning import TuneResult, plot_story, read_journal, story
from matchwright.tuning.configs import flatten
from matchwright.tuning.trial import seed_all
from matchwright.tuning.workers import WorkerLostError

PREPARED = "prepared"
"""The folder of a project that trials read."""

OUTPUTS = ("snapshot", PREPARED, "models/tuned")
_FILES = "files"  # in snapshot/
_NO_DATA = (".git", ".dvc", "__pycache__")
Evaluation = dict[str, list[float]]
"""By metric: a value for each example, or a single one."""


def prepare_data(run: Run[Params]) -> None:
    """Fill the prepared/ of `run` by `data.prepare`, or else with a copy of the data."""
    check_copied(DataSource(run.params.data.path), run.root)
    reads = StageReads(run, "prepare")
    reads.log.touch()
    with (
        opened_snapshot(run.layout.snapshot, run.layout.work / "snapshot") as opened,
        atomic_folder(run.root / PREPARED) as draft,
    ):
        fill(draft, opened / _FILES, run.params.data.prepare, run.root, reads.log)
    reads.note()


def fill(target: Path, source: Path, prepare: str | None, folder: Path, log: Path) -> None:
    """Fill `target` from the data in `source`, if there is any, by the user's `prepare` or else as a copy.

    Their code is in `folder`, and `log` takes what it reads there.
    """
    if prepare:
        with tempfile.TemporaryDirectory() as empty:
            given = source if source.exists() else Path(empty)
            call_apart(folder, prepare, _prepare, folder, log, prepare, given, target)
    elif source.exists():
        shutil.copytree(source, target, dirs_exist_ok=True, copy_function=shutil.copyfile)
    if not any(path.is_file() for path in target.rglob("*")):
        (target / ".empty").touch()  # DVC cannot restore an empty folder.


def _prepare(folder: Path, log: Path, function: str, source: Path, target: Path) -> None:
    share_store(folder)
    with logging_reads(folder, log):
        call_function(function, source, target)


@dataclass(frozen=True)
class DataSource:
    """The `Source` of a trainer's project. `path` is data.path of params.yaml."""

    path: str | None

    @property
    def id(self) -> str:
        return hashlib.sha256(json.dumps(self.path).encode()).hexdigest()[:16]

    @property
    def names_files(self) -> bool:
        return self.path is not None

    def files(self, root: Path) -> list[Path]:
        if self.path is None:
            return []
        place = self._place(root)
        if not place.exists():
            raise InputError(f"data.path: {place} does not exist. Name a file or a folder.")
        if root.resolve().is_relative_to(place.resolve()):
            raise InputError(f"data.path: {place} holds the project itself. Name the data's own folder.")
        for output in Layout(root).outputs(OUTPUTS):
            ours, theirs = output.resolve(), place.resolve()
            if theirs.is_relative_to(ours) or ours.is_relative_to(theirs):
                raise InputError(f"data.path: {place} overlaps {ours}, which a run replaces. Move it.")
        files = [place] if place.is_file() else _files_under(place)
        if not files:
            raise InputError(f"data.path: {place} holds no files. Name the folder with the data.")
        return files

    def is_copied(self, root: Path) -> bool:
        return read_manifest(Layout(root).snapshot).get("source") == self.id

    def copy(self, root: Path, files: list[Path], project: Path | None = None) -> None:
        place = self._place(root)
        named = {
            f"{_FILES}/{file.name if file == place else file.relative_to(place)}": file for file in files
        }
        write_snapshot(Layout(project or root).snapshot, named, {"source": self.id})

    def _place(self, root: Path) -> Path:
        return root / os.path.expanduser(self.path or "")  # noqa: PTH111 - Path would raise at an unknown user


def _files_under(folder: Path, above: tuple[Path, ...] = ()) -> list[Path]:
    """Links are followed, since a trainer would follow them."""
    if folder.resolve() in above:
        raise InputError(f"data.path: the link {folder} leads to a folder that holds it. Remove the link.")
    files = []
    for path in sorted(path for path in folder.iterdir() if path.name not in _NO_DATA):
        if path.is_dir():
            files += _files_under(path, (*above, folder.resolve()))
        elif path.is_file():
            files.append(path)
        else:
            raise InputError(f"data.path: {path} is a broken link, or no ordinary file. Remove it.")
    return files


@dataclass
class OwnTrainer:
    """The user's trainer, as workers receive it."""

    function: str
    root: Path
    log: Path  # takes what it reads in `root`
    files: dict[str, bytes] | None = field(default=None, repr=False)  # prepared/, where no disk is shared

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


@dataclass(frozen=True)
class Evaluator:
    """Tests a model, in a process of its own."""

    function: str  # If it is pinned, the copy that was stored with the model runs.
    data: Path  # the project's prepared/
    log: Path | None = None  # takes what the function reads in the project

    def __call__(self, model: TunedModel) -> Evaluation:
        stored = model.code if self.function != unpinned(self.function) else None
        return call_apart(stored or self.data.parent, self.function, self._evaluate, model.folder)

    def _evaluate(self, folder: Path) -> Evaluation:
        model = load_model(folder)
        share_store(self.data.parent)
        with logging_reads(self.data.parent, self.log) if self.log else nullcontext():
            returned = call_function(unpinned(self.function), model.checkpoint, model.config, self.data)
        if not isinstance(returned, Mapping):
            raise self._mistake(f"a {type(returned).__name__}")
        return {str(metric): self._numbers(metric, values) for metric, values in returned.items()}

    def _numbers(self, metric: object, values: object) -> list[float]:
        try:
            numbers = np.array(values.tolist() if hasattr(values, "tolist") else values, float, ndmin=1)
        except (TypeError, ValueError):
            numbers = np.array([])
        if numbers.ndim != 1 or not len(numbers) or not np.isfinite(numbers).all():
            raise self._mistake(f"{values!r:.60} for {metric!r}")
        return list(numbers.tolist())

    def _mistake(self, returned: str) -> InputError:
        return InputError(
            f"{file_of(self.function)}: {unpinned(self.function).partition(':')[2]} returned {returned}. "
            'Return a dict of finite numbers, or of lists with one for each example, as in {"loss": 0.2}.'
        )


def evaluate_model(run: Run[Params], model: TunedModel) -> Evaluation:
    """What the `evaluate.function` of `run` makes of `model`; nothing if there is no such function."""
    function, reads = run.params.evaluate.function, StageReads(run, "evaluate")
    reads.log.touch()
    evaluation = Evaluator(function, run.root / PREPARED, reads.log)(model) if function else {}
    reads.note()
    return evaluation


@dataclass(frozen=True)
class Results:
    """What reports/metrics.json holds."""

    objective: str
    trial: str  # the winner
    trials: int
    tuning: dict[str, float | None]  # what the winner last reported
    evaluation: dict[str, float]  # the means of the user's evaluate

    @property
    def score(self) -> float:
        """The final test's if there is one, since the best of many trials flatters itself."""
        return self.evaluation.get(self.objective, self.tuning[self.objective] or 0.0)

    @property
    def verdict(self) -> str:
        best = self.tuning[self.objective]
        text = f"In tuning, the best of {self.trials:,} trials, {self.trial}, "
        text += f"reached {self.objective} {best:.4g}."
        if self.evaluation:
            figures = ", ".join(f"{metric} {value:.4g}" for metric, value in self.evaluation.items())
            text += f" In the final test: {figures}."
        return text


def write_report(run: Run[Params], model: TunedModel, evaluation: Evaluation) -> None:
    """Write metrics.json, plots/tuning.json and report.html to reports/.

    Args:
        run: What the stage was given.
        model: The winner, from `load_model`.
        evaluation: Its final test, from `evaluate_model`.
    """
    tuning = story(read_journal(run.layout.tuned / JOURNAL))
    means = {metric: fmean(values) for metric, values in evaluation.items()}
    results = Results(model.objective, model.trial, len(tuning["trials"]), model.metrics, means)
    curve = [
        {"generation": one["number"], "best": one["best"], "median": one["median"]}
        for one in tuning["generations"]
        if one["number"]
    ]
    with atomic_folder(run.layout.reports) as draft:
        write_versioned(draft / "metrics.json", asdict(results))
        write_json(draft / "plots" / "tuning.json", curve)
        write_bytes(draft / "report.html", _page(run.params, results, model, tuning).encode())


def _page(params: Params, results: Results, model: TunedModel, tuning: dict[str, Any]) -> str:
    pages = Environment(
        loader=FileSystemLoader(Path(__file__).parent), autoescape=True, undefined=StrictUndefined
    )
    pages.filters["figure"] = _figure
    return pages.get_template("report.html").render(
        trainer=params.trainer.function,
        results=results,
        config=flatten(model.config),
        story=tuning,
        pictures={name: _png(figure) for name, figure in plot_story(tuning).items()},
    )


def _figure(value: object) -> object:
    if value is None:
        return ""
    return f"{value:.4g}" if isinstance(value, float) else value


def _png(figure: Any) -> str:
    picture = io.BytesIO()
    figure.savefig(picture, format="png", dpi=120)
    return base64.b64encode(picture.getvalue()).decode()
