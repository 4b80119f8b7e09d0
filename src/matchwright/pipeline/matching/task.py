"""Matching as a task of the pipeline. The engine is imported late, so that an idle run ends at once."""

from __future__ import annotations

import importlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from matchwright.layout import NETWORK, Layout
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import OUTPUTS, DataSource
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Findings, StageCode, SweepRow, Task, Training, Versions
from matchwright.problems import Problem, Trait
from matchwright.readers.settings import FILE_KEYS

if TYPE_CHECKING:
    from matchwright.evaluation.statistics import Estimate
    from matchwright.evaluation.summary import Score, Summary

_ENGINE = ("pipeline/matching", "problems", "data", "readers", "environments", "bounds", "policies")
_TRAINING = (*_ENGINE, "training", "tuning", "pipeline/tuning.py")
_EVALUATION = (*_TRAINING, "serving", "evaluation")
# Later stages play what earlier ones stored, and so call the same plug-ins.
_CODE = {
    "generate": StageCode(_ENGINE, ("problem", "data")),
    "rivals": StageCode(_ENGINE, ("problem", "rivals")),
    "tune": StageCode(_TRAINING, ("problem", "train", "tune", "guard")),
    "select": StageCode(_EVALUATION, ("problem", "rivals", "train", "guard", "select")),
    "evaluate": StageCode(_EVALUATION, ("problem", "rivals", "train", "guard", "evaluate")),
}
_COMMON = (
    "problem.kind", "data.tables.path", "rivals.rules", "rivals.incumbent", "train.optimizer.lr",
    "train.policy.hidden", "select.policy", "evaluate.unit",
)  # fmt: skip
_OF_A_LOG = ("columns", "cut", "time_zone", "window", "served")
_OF_A_GENERATOR = ("name", "resources", "arrivals", "options")
_OF_AN_ENVIRONMENT = {
    "matching": ("data.{source}.capacity", "train.policy.network", "guard.rho", "guard.expert"),
    "dispatch": ("problem.max_wait", "problem.moves", "data.{source}.fleet"),
}


class MatchingTask(Task):
    """Learns a policy, and backtests it against the rules."""

    params, code = Params, _CODE
    worker_stages = ("generate", "tune")
    templates = "."
    training_data = ("data/train", "data/validation")
    outputs = OUTPUTS
    model_output, artifact, model_code = "models/policy", "policy", "mlflow/policy_model.py"
    which_days: Mapping[str, Any] = {"tables": {*FILE_KEYS, "since", "until"}}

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

    def warm_up(self, root: Path) -> None:
        if load_params(root).problem.build().has(Trait.LISTED_EDGES):
            _train_for_a_moment(root)
        else:
            importlib.import_module("torch")

    def check(self, run: Run[Params], stale: Collection[str]) -> None:
        from matchwright.pipeline.matching.checks import check_run

        check_run(run, new_data="generate" in stale)
        tune = run.params.tune
        if "tune" in stale and tune.enabled and tune.cost_model.enabled and tune.memory:
            from matchwright.tuning.cost_model import load_xgboost

            load_xgboost()  # while the workers start, since the memory picks the very first configs

    def training(self, run: Run[Params]) -> Training:
        from matchwright.pipeline.matching.stages import policy_training

        return policy_training(run)

    def copy_start(self, source: Path, target: Path) -> None:
        from matchwright.pipeline.matching.stages import copy_network

        copy_network(source, target)

    def data_name(self, params: Params) -> str:
        data = params.data
        if not data.is_log:
            return data.generator.name
        path = data.tables.path or data.tables.edges or data.tables.arrivals
        plain = [part for part in Path(str(path)).parts if not re.search(r"[*?\[]|^\.+$|^/$", part)]
        return "/".join(plain[-2:]) or str(path)

    def results(self, reports: Path) -> Summary:
        from matchwright.evaluation.summary import Summary

        return Summary.read(reports / "metrics.json")

    def findings(self, results: Summary) -> Findings:
        from matchwright.evaluation.verdict import reach_verdict

        return Findings(dict(results.metrics()), results.exported, str(reach_verdict(results)))

    def print_results(self, root: Path) -> None:
        from rich.console import Console

        from matchwright.evaluation.verdict import reach_verdict

        layout = Layout(root)
        metrics, report = layout.reports / "metrics.json", layout.reports / "report.html"
        if metrics.exists():
            Console().print(reach_verdict(self.results(layout.reports)))
        print_places({"Policy": layout.policy, "Network": layout.tuned, "Report": report, "Metrics": metrics})

    def sweep_row(self, params: dict[str, Any], results: Sequence[Summary]) -> SweepRow:
        selected = [summary.score(summary.selected) for summary in results]
        network = _pooled([summary.score(NETWORK) for summary in results])
        rules = [best for summary in results if (best := summary.best("rule"))]
        rule, ratio = _pooled(rules) if len(rules) == len(results) else None, _pooled(selected)
        names, worst = [summary.exported for summary in results], min(one.worst_ratio for one in selected)
        figures = {
            "seeds": len(results),
            "network": asdict(network),
            "rule": asdict(rule) if rule else None,
            "selected": names,
            "ratio": asdict(ratio),
            "worst_ratio": worst,
        }
        cells = {
            "network": _interval(network),
            "best rule": _interval(rule) if rule else "-",
            "selected": ", ".join(dict.fromkeys(names)),
            "its ratio": _interval(ratio),
            "worst": f"{worst:.3f}",
        }
        over = f"{len(results)} seeds" if len(results) > 1 else "the test episodes of one seed"
        return SweepRow(params, figures, cells, f"Mean ratios, with 95% intervals over {over}.")

    def versions(self) -> Versions:
        from matchwright.pipeline.matching import contest

        return contest


def _train_for_a_moment(root: Path) -> None:
    """Imports torch, and loads or compiles the kernels."""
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


def _pooled(scores: Sequence[Score]) -> Estimate:
    """With several seeds the interval is over the seeds, and otherwise over the test episodes."""
    from matchwright.evaluation.statistics import estimate

    return scores[0].ratio if len(scores) == 1 else estimate([score.ratio.mean for score in scores])


def _interval(figure: Estimate) -> str:
    return f"{figure.mean:.4f}" + ("" if figure.high is None else f" ± {figure.high - figure.mean:.4f}")


TASK = MatchingTask()
