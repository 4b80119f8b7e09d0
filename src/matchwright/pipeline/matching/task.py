"""Matching as a task of the pipeline. The engine is imported late, so that an idle run ends at once."""

from __future__ import annotations

import importlib
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from filelock import FileLock

from matchwright.layout import NETWORK, Layout
from matchwright.pipeline.fingerprints import own_sources
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import DataSource
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import print_places
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Contest, Findings, StageCode, SweepRow, Task, Training
from matchwright.pipeline.tracking.provenance import copy_model_code, digest
from matchwright.problems import Problem, Trait
from matchwright.readers.settings import FILE_KEYS

if TYPE_CHECKING:
    from matchwright.evaluation.statistics import Estimate
    from matchwright.evaluation.summary import Score, Summary

_STEPS = "matchwright.pipeline.matching"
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
    "problem.kind", "data.tables.path", "rivals.rules", "rivals.incumbent", "train.optimizer.lr",
    "train.policy.hidden", "select.policy", "evaluate.unit",
)  # fmt: skip
_OF_A_LOG = ("columns", "cut", "time_zone", "window", "served")
_OF_A_GENERATOR = ("name", "resources", "arrivals", "options")
_OF_AN_ENVIRONMENT = {
    "matching": ("data.{source}.capacity", "train.policy.network", "guard.rho", "guard.expert"),
    "dispatch": ("problem.max_wait", "problem.moves", "data.{source}.fleet"),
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

    params, code = Params, _CODE
    worker_stages = ("generate", "tune")
    warm_up = staticmethod(warm_up)
    model_output = "models/policy"
    artifact = "policy"
    model_code = "mlflow/policy_model.py"
    which_days: Mapping[str, Any] = {"tables": {*FILE_KEYS, "since", "until"}}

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

    def check(self, run: Run[Params], stale: Collection[str]) -> None:
        from matchwright.pipeline.matching.checks import check_run

        check_run(run, new_data="generate" in stale)
        tune = run.params.tune
        if "tune" in stale and tune.enabled and tune.cost_model.enabled and tune.memory:
            from matchwright.tuning.cost_model import load_xgboost

            load_xgboost()  # while the workers start, since the memory picks the very first configs

    def training(self, run: Run[Params]) -> Training:
        from matchwright.pipeline.matching.tune import policy_training

        return policy_training(run)

    def training_data(self, root: Path) -> list[Path]:
        return [Layout(root).split("train"), Layout(root).split("validation")]

    def copy_start(self, source: Path, target: Path) -> None:
        from matchwright.pipeline.matching.tune import copy_network

        copy_network(source, target)

    def verdict(self, root: Path) -> str:
        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import reach_verdict

        metrics = Layout(root).reports / "metrics.json"
        return str(reach_verdict(Summary.read(metrics))) if metrics.exists() else ""

    def print_results(self, root: Path) -> None:
        from rich.console import Console

        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import reach_verdict

        layout = Layout(root)
        metrics, report = layout.reports / "metrics.json", layout.reports / "report.html"
        if metrics.exists():
            Console().print(reach_verdict(Summary.read(metrics)))
        print_places({"Policy": layout.policy, "Network": layout.tuned, "Report": report, "Metrics": metrics})

    def data_name(self, params: Params) -> str:
        data = params.data
        if not data.is_log:
            return data.generator.name
        path = data.tables.path or data.tables.edges or data.tables.arrivals
        plain = [part for part in Path(str(path)).parts if not re.search(r"[*?\[]|^\.+$|^/$", part)]
        return "/".join(plain[-2:]) or str(path)

    def findings(self, reports: Path) -> Findings:
        from matchwright.evaluation.summary import Summary
        from matchwright.evaluation.verdict import reach_verdict

        summary = Summary.read(reports / "metrics.json")
        return Findings(dict(summary.metrics()), {"selected": summary.exported}, str(reach_verdict(summary)))

    def package(self, root: Path, folder: Path) -> None:
        from matchwright.pipeline.matching.contest import write_version

        write_version(root, folder)

    def copy_code(self, root: Path, target: Path) -> list[str]:
        return copy_model_code(root, target)

    def requirements(self, root: Path) -> list[str]:
        return []

    def check_packaged(self, root: Path, folder: Path) -> None:
        """The backtest has played the policy."""

    def code_hash(self, root: Path, folder: Path) -> str | None:
        from matchwright.policies.store import read_policy

        policy = read_policy(folder)
        sources = own_sources(root, [policy.name, policy.guard.expert.name if policy.guard else None])
        return digest(sources) if sources else None

    def hold_contest(self, root: Path, champion: Path, record: Path) -> Contest:
        from matchwright.pipeline.matching.contest import challenge

        return challenge(root, champion, record)

    def face_incumbent(self, root: Path, record: Path) -> Contest | None:
        from matchwright.pipeline.matching.contest import challenge_incumbent

        return challenge_incumbent(root, record)

    def sweep_result(self, copy: Path) -> Summary:
        from matchwright.evaluation.summary import Summary

        return Summary.read(copy / "reports" / "metrics.json")

    def sweep_row(self, params: dict[str, Any], results: Sequence[Summary]) -> SweepRow:
        return summarise(params, results)


@dataclass(frozen=True)
class Row:
    """One setting. With several seeds the intervals are over the seeds, and otherwise over test episodes."""

    params: dict[str, Any]
    seeds: int
    network: Estimate  # the tuned network's ratio
    rule: Estimate | None  # the best rule's
    selected: list[str]  # what `select` exported, for each seed
    ratio: Estimate  # of that policy
    worst_ratio: float

    def cells(self) -> dict[str, str]:
        return {
            "network": _interval(self.network),
            "best rule": _interval(self.rule),
            "selected": ", ".join(dict.fromkeys(self.selected)),
            "its ratio": _interval(self.ratio),
            "worst": f"{self.worst_ratio:.3f}",
        }

    def caption(self) -> str:
        over = f"{self.seeds} seeds" if self.seeds > 1 else "the test episodes of one seed"
        return f"Mean ratios, with 95% intervals over {over}."


def summarise(params: dict[str, Any], summaries: Sequence[Summary]) -> Row:
    """A sweep's row for `params`, from the `summaries` of its seeds."""
    from matchwright.evaluation.statistics import estimate

    def pooled(scores: Sequence[Score]) -> Estimate:
        return scores[0].ratio if len(scores) == 1 else estimate([score.ratio.mean for score in scores])

    def pooled_if_all(scores: Sequence[Score | None]) -> Estimate | None:
        found = [score for score in scores if score]
        return pooled(found) if len(found) == len(scores) else None

    selected = [summary.score(summary.selected) for summary in summaries]
    return Row(
        params,
        len(summaries),
        pooled([summary.score(NETWORK) for summary in summaries]),
        pooled_if_all([summary.best("rule") for summary in summaries]),
        [summary.exported for summary in summaries],
        pooled(selected),
        min(score.worst_ratio for score in selected),
    )


def _interval(figure: Estimate | None) -> str:
    if figure is None:
        return "-"
    return f"{figure.mean:.4f}" + ("" if figure.high is None else f" ± {figure.high - figure.mean:.4f}")


TASK: Task = MatchingTask()
