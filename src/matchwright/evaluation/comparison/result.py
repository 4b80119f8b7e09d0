"""What `compare` returns."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text

from matchwright.data.arrays import Episodes
from matchwright.data.splits import in_order
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.report.brief import Brief, Shown, Table, draw_intervals
from matchwright.evaluation.report.palette import OPTIMUM, OTHER, OWN
from matchwright.evaluation.report.tables import decision_rows, episode_rows, write_decisions, write_episodes
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.terminal import closing_table, describe_scope, score_table
from matchwright.evaluation.verdict import reach_verdict
from matchwright.evaluation.wording import shortened
from matchwright.files import write_bytes
from matchwright.policies.settings import GuardSettings

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """It prints as the command's summary, and shows as a table and charts in a notebook."""

    summary: Summary
    plays: Plays
    names: tuple[str, ...]  # of the policies compared, in the order given
    against: str | None
    settings: EvaluateSettings
    guard: GuardSettings
    train: Episodes | None
    provenance: str
    caution: str

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        summary = self.summary
        content: dict[str, Any] = {
            "episodes": summary.episodes,
            "forecast": summary.forecast,
            "told": summary.told,
            "optimum": {"value": summary.optimum, "exact": summary.exact},
            "policies": [self._figures(name) for name in self.names],
        }
        if summary.days:
            content["days"] = summary.days
        if self.against is not None:
            content["against"] = self._figures(self.against)
        return content

    def _figures(self, name: str) -> dict[str, Any]:
        score = self.summary.score(name)
        entry: dict[str, Any] = {
            "name": name,
            "value": score.value.mean,
            "ratio": score.ratio.mean,
            "worst_ratio": score.worst_ratio,
        }
        if score.served is not None:
            entry["served"] = score.served
        if score.wait is not None:
            entry["wait"] = score.wait
        if score.guard:
            entry["guard"] = asdict(score.guard)
        if score.role == "log":
            entry["refused"] = score.refused
        test = self.summary.test(name, self.against)
        if test:
            entry["test"] = asdict(test) | {"finding": test.finding}
        return entry

    def decisions(self) -> pl.DataFrame:
        """A row for each policy and arrival, as --decisions writes them. A skip has no resource."""
        return pl.concat(decision_rows(self.plays, self.names)).collect()

    def results(self) -> pl.DataFrame:
        """A row for each policy and episode, with its value and optimum, as --results writes them."""
        return pl.concat(episode_rows(self.plays, self._all_names())).collect()

    def write_decisions(self, file: str | Path) -> None:
        write_decisions(self.plays, self.names, Path(file))

    def write_results(self, file: str | Path) -> None:
        write_episodes(self.plays, self._all_names(), Path(file))

    def write_report(self, file: str | Path) -> None:
        """This runs the stress tests, which take longer than the comparison."""
        from matchwright.evaluation.report.page import render_report
        from matchwright.evaluation.report.pictures import draw_pictures
        from matchwright.evaluation.report.study import make_study

        study = make_study(
            self.plays, self.summary, self.settings, self.guard, self.train, None, self.provenance
        )
        write_bytes(Path(file), render_report(study, draw_pictures(study)).encode())

    def _all_names(self) -> list[str]:
        return list(dict.fromkeys(self.names if self.against is None else (*self.names, self.against)))

    def __rich__(self) -> RenderableType:
        table = closing_table(self.summary)
        return Group(table, Text(self.caution, "yellow")) if self.caution else table

    def _brief(self) -> Brief:
        summary, verdict = self.summary, reach_verdict(self.summary)
        points = verdict.points | ({"Not held out": self.caution} if self.caution else {})
        marked = [row for row, score in enumerate(summary.shown_scores) if score.name == summary.selected]
        charts = {"Share of the optimum": self._draw_ratios, "Value of each episode": self._draw_values}
        table = Table(*score_table(summary), marked=marked)
        return Brief(describe_scope(summary), verdict.headline, points, [table], charts, verdict.tone)

    def _draw_ratios(self, axes: "Axes") -> bool:
        ratios = {score.name: score.ratio for score in self.summary.scores}
        draw_intervals(axes, ratios, "mean, with its 95% interval")
        axes.set_xlabel("Ratio to the optimum" if self.summary.exact else "Ratio to the upper bound")
        return True

    def _draw_values(self, axes: "Axes") -> bool:
        plays, summary = self.plays, self.summary
        order = in_order(plays.episodes)[-_MOST_DRAWN:]
        numbers = range(len(plays.episodes) - len(order) + 1, len(plays.episodes) + 1)
        axes.plot(numbers, plays.optima.value[order], "--", color=OPTIMUM, label="hindsight")
        for name, colour in ((summary.rival, OTHER), (summary.selected, OWN)):
            if name:
                axes.plot(
                    numbers, plays.outcomes[name].value[order], ".-", color=colour, label=shortened(name)
                )
        axes.set(xlabel="Episode", ylabel="Value")
        axes.locator_params(axis="x", integer=True)
        return len(order) > 1
