"""A user's own trainer as a task of the workflow."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matchwright.layout import CHECKPOINT, Layout
from matchwright.pipeline.own_trainer import versions
from matchwright.pipeline.own_trainer.model import load_model
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.stages import OUTPUTS, PREPARED, DataSource, Results, own_training
from matchwright.pipeline.own_trainer.user_code import (
    call_apart,
    file_of,
    load_function,
    watch,
)
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Findings, StageCode, SweepRow, Task, Training, Versions
from matchwright.pipeline.tracking.runs import share_store
from matchwright.pipeline.tracking.store import read_versioned
from matchwright.pipeline.tuning import check_tuning
from matchwright.tuning.configs import flatten

_LIBRARY = ("pipeline/own_trainer", "tuning", "pipeline/tuning.py")
_CODE = {
    "prepare": StageCode(_LIBRARY[:1], ("data",)),
    "tune": StageCode(_LIBRARY, ("trainer", "train", "tune")),
    "evaluate": StageCode(_LIBRARY, ("evaluate",)),
}


def _check_watched(root: Path, names: list[str]) -> None:
    share_store(root)
    watch(root)
    for name in names:
        load_function(name)


class TrainerTask(Task):
    """Tunes the user's function, and tests the winner with another of theirs."""

    params, code = Params, _CODE
    worker_stages = ("prepare", "tune")
    templates = "templates/trainer"
    training_data = (PREPARED,)
    outputs = OUTPUTS
    model_output, artifact, model_code = "models/tuned", "model", "mlflow/trainer_model.py"
    which_days: Mapping[str, Any] = {"path": True}

    def common_keys(self, params: Any) -> tuple[str, ...]:
        return ("trainer", "data", "train", "tune.objective", "tune.direction", "evaluate", "workers.gpus")

    def source(self, params: Params) -> DataSource:
        return DataSource(params.data.path)

    def warm_up(self, root: Path) -> None:
        _check_watched(root, [load_params(root).trainer.function])

    def check(self, run: Run[Params], stale: Collection[str]) -> None:
        check_tuning(run, run.params.tune.for_tuner(), run.params.plain()["train"])
        if "tune" in stale:
            trainer = run.params.trainer.function
            # What the trials' workers import counts for tune, so other files are tried elsewhere.
            others = [name for name in run.params.functions if file_of(name) != file_of(trainer)]
            if others:
                call_apart(run.root, others[0], _check_watched, run.root, others)
            beside = [name for name in run.params.functions if name not in others]
            run.workers.call(_check_watched, run.root, beside)

    def training(self, run: Run[Params]) -> Training:
        return own_training(run)

    def copy_start(self, source: Path, target: Path) -> None:
        load_model(source)
        shutil.copyfile(source / CHECKPOINT, target / CHECKPOINT)

    def print_results(self, root: Path) -> None:
        layout = Layout(root)
        print(self.results(layout.reports).verdict)
        for key, value in flatten(load_model(layout.tuned).config).items():
            print(f"  {key}: {value:.4g}" if isinstance(value, float) else f"  {key}: {value}")
        report, metrics = layout.reports / "report.html", layout.reports / "metrics.json"
        print_places({"Model": layout.tuned, "Report": report, "Metrics": metrics})

    def data_name(self, params: Params) -> str:
        return Path(params.data.path).name if params.data.path else params.trainer.function.partition(":")[0]

    def results(self, reports: Path) -> Results:
        return Results(**read_versioned(reports / "metrics.json"))

    def findings(self, results: Results) -> Findings:
        metrics = {f"tuning/{key}": value for key, value in results.tuning.items()}
        metrics |= {f"evaluation/{key}": value for key, value in results.evaluation.items()}
        return Findings(metrics | {results.objective: results.score}, results.trial, results.verdict)

    def sweep_row(self, params: dict[str, Any], results: Sequence[Results]) -> SweepRow:
        objective, scores = results[0].objective, [one.score for one in results]
        cell, caption = f"{fmean(scores):.4g}", "One seed each."
        if len(scores) > 1:
            cell += f" ± {stdev(scores):.2g}"
            caption = f"Means and standard deviations over {len(scores)} seeds."
        return SweepRow(params, {"objective": objective, "scores": scores}, {objective: cell}, caption)

    def versions(self) -> Versions:
        return versions


TASK = TrainerTask()
