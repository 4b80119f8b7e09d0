"""Matching as a task of the workflow. The engine is imported late, so that an idle run ends at once."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from matchwright.layout import Layout
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.snapshot import DataSource
from matchwright.pipeline.matching.warm_up import warm_up
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.task import StageCode, Task, Training

_STEPS = "matchwright.pipeline.matching.steps"
# Later stages play what earlier ones stored, and so call the same plug-ins.
_CODE = {
    "generate": StageCode((f"{_STEPS}.generate",), ("problem", "data")),
    "rivals": StageCode((f"{_STEPS}.rivals",), ("problem", "rivals")),
    "tune": StageCode(
        (f"{_STEPS}.tune", "matchwright.pipeline.tuning"), ("problem", "train", "tune", "guard")
    ),
    "select": StageCode((f"{_STEPS}.select",), ("problem", "rivals", "train", "guard", "select")),
    "evaluate": StageCode((f"{_STEPS}.evaluate",), ("problem", "rivals", "train", "guard", "evaluate")),
}


class MatchingTask:
    params, run, code = Params, Run, _CODE
    worker_stages = ("generate", "tune")
    warm_up = staticmethod(warm_up)

    @property
    def operations(self) -> Any:
        from matchwright.pipeline.matching.task_operations import MatchingOperations

        return MatchingOperations()

    def outputs(self, root: Path) -> list[Path]:
        return Layout(root).outputs

    def source(self, params: Params) -> DataSource:
        return DataSource(params)

    def check(self, run: Run, stale: Collection[str]) -> None:
        from matchwright.pipeline.matching.checks import check_run

        check_run(run, new_data="generate" in stale)
        tune = run.params.tune
        if "tune" in stale and tune.enabled and tune.cost_model.enabled and tune.memory:
            from matchwright.tuning.cost_model import load_xgboost

            load_xgboost()  # while the workers start, since the memory picks the very first configs

    def training(self, run: Run) -> Training:
        from matchwright.pipeline.matching.steps.tune import policy_training

        return policy_training(run)

    def training_data(self, root: Path) -> list[Path]:
        return [Layout(root).split("train"), Layout(root).split("validation")]

    def copy_start(self, source: Path, target: Path) -> None:
        from matchwright.pipeline.matching.steps.tune import copy_network

        copy_network(source, target)

    def verdict(self, root: Path) -> str:
        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import reach_verdict

        metrics = Layout(root).reports / "metrics.json"
        return str(reach_verdict(Summary.read(metrics))) if metrics.exists() else ""

    def print_results(self, root: Path) -> None:
        from rich.console import Console

        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import closing_table

        layout = Layout(root)
        metrics, report = layout.reports / "metrics.json", layout.reports / "report.html"
        if metrics.exists():
            Console().print(closing_table(Summary.read(metrics)))
        print_places({"Policy": layout.policy, "Network": layout.tuned, "Report": report, "Metrics": metrics})


TASK: Task = MatchingTask()
