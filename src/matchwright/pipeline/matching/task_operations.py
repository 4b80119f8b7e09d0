"""What tracking, the registry, schedules and sweeps need to know of matching.

Every run imports this module, so the engine is imported only where it is used.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.layout import NETWORK
from matchwright.pipeline.fingerprints import own_sources
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.task import Contest, Findings, SweepRow
from matchwright.pipeline.tracking.provenance import copy_model_code, digest

if TYPE_CHECKING:
    from matchwright.evaluation.statistics import Estimate
    from matchwright.evaluation.summary import Score, Summary


class MatchingOperations:
    """See `pipeline.task.TaskOperations`."""

    model_output = "models/policy"
    artifact = "policy"
    model_code = "mlflow/policy_model.py"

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

    def sweep_result(self, copy: Path) -> Summary:
        from matchwright.evaluation.summary import Summary

        return Summary.read(copy / "reports" / "metrics.json")

    def sweep_row(self, params: dict[str, Any], results: Sequence[Summary]) -> SweepRow:
        return _summarise(params, results)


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


def _summarise(params: dict[str, Any], summaries: Sequence[Summary]) -> Row:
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
