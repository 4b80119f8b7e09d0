"""A user's own trainer as a task of the workflow."""

import shutil
from collections.abc import Collection
from pathlib import Path
from typing import Any

from matchwright.layout import CHECKPOINT, Layout
from matchwright.pipeline.own_trainer.evaluation import FILE, Results
from matchwright.pipeline.own_trainer.functions import call_apart, check_functions, file_of
from matchwright.pipeline.own_trainer.model import load_model
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.reads import watch
from matchwright.pipeline.own_trainer.source import PREPARED, DataSource
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import StageCode, Task, Training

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
    watch(root)
    check_functions(names)


class TrainerTask:
    """Meets the protocol `Task`, which describes each member."""

    params, run, code = Params, Run, _CODE
    worker_stages = ("prepare", "tune")
    warm_up = staticmethod(_import_the_trainer)

    @property
    def operations(self) -> Any:
        from matchwright.pipeline.own_trainer.task_operations import TrainerOperations

        return TrainerOperations()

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
                call_apart(run.root, others[0], check_functions, others)
            run.workers.call(
                _check_watched, run.root, [one for one in run.params.functions if one not in others]
            )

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
        for key, value in load_model(layout.tuned).config.items():
            print(f"  {key}: {value:.4g}" if isinstance(value, float) else f"  {key}: {value}")
        print_places(
            {
                "Model": layout.tuned,
                "Report": layout.reports / "report.html",
                "Metrics": layout.reports / FILE,
            }
        )


TASK: Task = TrainerTask()
