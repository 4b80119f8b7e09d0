"""Matching as a task of the pipeline. The engine is imported late, so that an idle run ends at once."""

import importlib
from collections.abc import Collection
from pathlib import Path
from typing import Any

from filelock import FileLock

from matchwright.layout import Layout
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.snapshot import DataSource
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.task import StageCode, Task, Training
from matchwright.problems import Problem, Trait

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
_COMMON = (
    "problem.kind", "data.tables.path", "rivals.rules", "train.optimizer.lr", "train.policy.hidden",
    "select.policy", "evaluate.unit",
)  # fmt: skip
_OF_A_LOG = ("columns", "cut", "time_zone", "window", "served")
_OF_A_GENERATOR = ("name", "resources", "arrivals", "options")
_OF_AN_ENVIRONMENT = {
    "matching": ("data.{source}.capacity", "train.policy.network", "guard.rho", "guard.expert"),
    "dispatch": ("problem.max_wait", "data.{source}.fleet"),
}


def warm_up(root: Path) -> None:
    """In a worker, while the servers start: import torch, and load or compile the kernels for `root`."""
    if load_params(root).problem.build().has(Trait.LISTED_EDGES):
        _train_for_a_moment(root)
    else:
        importlib.import_module("torch")


def _train_for_a_moment(root: Path) -> None:
    import numpy as np

    from matchwright.bounds import solve_optima
    from matchwright.data.arrays import from_matrices
    from matchwright.policies.rollout import rollout
    from matchwright.policies.rules import fit_rule
    from matchwright.training.settings import TrainingConfig
    from matchwright.training.trainer import PolicyTrainer
    from matchwright.tuning import NullTrial

    episodes, problem = from_matrices(np.random.default_rng(0).random((4, 4, 2))), Problem()
    # One worker compiles. The others then find its work in the machine's cache.
    with FileLock(Layout(root).work / "compile.lock"):
        optimum = solve_optima(episodes, problem).value
        rollout(fit_rule("greedy", problem, episodes), episodes)
    trainer = PolicyTrainer(episodes, episodes, optimum, problem, None, TrainingConfig(), 0)
    NullTrial({"learner": {"batch": 16}}, steps=16, seed=0).run(trainer)


class MatchingTask:
    """See `pipeline.task.Task`."""

    params, run, code = Params, Run, _CODE
    worker_stages = ("generate", "tune")
    warm_up = staticmethod(warm_up)

    @property
    def operations(self) -> Any:
        from matchwright.pipeline.matching.task_operations import MatchingOperations

        return MatchingOperations()

    def outputs(self, root: Path) -> list[Path]:
        return Layout(root).outputs

    def common_keys(self, params: Params) -> list[str]:
        source, keys = ("tables", _OF_A_LOG) if params.data.is_log else ("generator", _OF_A_GENERATOR)
        own = _OF_AN_ENVIRONMENT.get(params.problem.build().environment.name, ())
        return [
            *_COMMON,
            *(f"data.{source}.{key}" for key in keys),
            *(key.format(source=source) for key in own),
        ]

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
