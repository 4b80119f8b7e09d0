"""A user's own trainer as a task of the workflow."""

import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from matchwright.layout import CHECKPOINT, Layout
from matchwright.pipeline.own_trainer import versions
from matchwright.pipeline.own_trainer.evaluation import FILE, Results
from matchwright.pipeline.own_trainer.functions import call_apart, check_functions, file_of
from matchwright.pipeline.own_trainer.model import load_model
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.reads import watch
from matchwright.pipeline.own_trainer.source import PREPARED, DataSource
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Contest, Findings, StageCode, Task, Training
from matchwright.pipeline.tracking.runs import share_store
from matchwright.tuning.configs import flatten

_CODE = {
    "prepare": StageCode(("matchwright.pipeline.own_trainer.source",), ("data",)),
    "tune": StageCode(
        ("matchwright.pipeline.own_trainer.training", "matchwright.pipeline.tuning"),
        ("trainer", "train", "tune"),
    ),
    "evaluate": StageCode(("matchwright.pipeline.own_trainer.report",), ("evaluate",)),
}


def _import_the_trainer(root: Path) -> None:
    _check_watched(root, [load_params(root).trainer.function])


def _check_watched(root: Path, names: list[str]) -> None:
    share_store(root)
    watch(root)
    check_functions(names)


@dataclass(frozen=True)
class Row:
    params: dict[str, Any]
    objective: str
    scores: list[float]  # by seed

    def cells(self) -> dict[str, str]:
        spread = f" ± {stdev(self.scores):.2g}" if len(self.scores) > 1 else ""
        return {self.objective: f"{fmean(self.scores):.4g}{spread}"}

    def caption(self) -> str:
        seeds = len(self.scores)
        return f"Means and standard deviations over {seeds} seeds." if seeds > 1 else "One seed each."


class TrainerTask:
    """Meets the protocol `Task`, which describes each member."""

    params, code = Params, _CODE
    worker_stages = ("prepare", "tune")
    warm_up = staticmethod(_import_the_trainer)
    package, copy_code = staticmethod(versions.write_version), staticmethod(versions.copy_code)
    requirements, check_packaged = staticmethod(versions.requirements), staticmethod(versions.check_predicts)
    model_output = "models/tuned"
    artifact = "model"
    model_code = "mlflow/trainer_model.py"
    which_days: Mapping[str, Any] = {"path": True}

    def outputs(self, root: Path) -> list[Path]:
        layout = Layout(root)
        return [layout.snapshot, root / PREPARED, layout.tuned, layout.reports]

    def common_keys(self, params: Any) -> tuple[str, ...]:
        return ("trainer", "data", "train", "tune.objective", "tune.direction", "evaluate", "workers.gpus")

    def source(self, params: Params) -> DataSource:
        return DataSource(params.data.path)

    def check(self, run: Run[Params], stale: Collection[str]) -> None:
        from matchwright.pipeline.tuning import check_tuning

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
        from matchwright.pipeline.own_trainer.training import own_training

        return own_training(run)

    def training_data(self, root: Path) -> list[Path]:
        return [root / PREPARED]

    def copy_start(self, source: Path, target: Path) -> None:
        load_model(source)
        shutil.copyfile(source / CHECKPOINT, target / CHECKPOINT)

    def verdict(self, root: Path) -> str:
        reports = Layout(root).reports
        return Results.read(reports).verdict if (reports / FILE).exists() else ""

    def print_results(self, root: Path) -> None:
        layout = Layout(root)
        print(self.verdict(root))
        for key, value in flatten(load_model(layout.tuned).config).items():
            print(f"  {key}: {value:.4g}" if isinstance(value, float) else f"  {key}: {value}")
        report, metrics = layout.reports / "report.html", layout.reports / FILE
        print_places({"Model": layout.tuned, "Report": report, "Metrics": metrics})

    def data_name(self, params: Params) -> str:
        return Path(params.data.path).name if params.data.path else params.trainer.function.partition(":")[0]

    def findings(self, reports: Path) -> Findings:
        results = Results.read(reports)
        metrics = {f"tuning/{key}": value for key, value in results.tuning.items()}
        metrics |= {f"evaluation/{key}": value for key, value in results.evaluation.items()}
        return Findings(
            metrics | {results.objective: results.score}, {"selected": results.trial}, results.verdict
        )

    def code_hash(self, root: Path, folder: Path) -> None:
        """The hash is in model.json. Editing the trainer is everyday work, and does not end a contest."""

    def hold_contest(self, root: Path, champion: Path, record: Path) -> Contest:
        return versions.challenge(root, champion, record)

    def face_incumbent(self, root: Path, record: Path) -> None:
        """A trainer's only opponent is its champion."""

    def sweep_result(self, copy: Path) -> Results:
        return Results.read(Layout(copy).reports)

    def sweep_row(self, params: dict[str, Any], results: Sequence[Results]) -> Row:
        return Row(params, results[0].objective, [one.score for one in results])


TASK: Task = TrainerTask()
