"""The backtests of a sweep, pooled over seeds."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from matchwright.evaluation.statistics import Estimate, estimate
from matchwright.evaluation.summary import Score, Summary
from matchwright.layout import NETWORK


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
