"""What `what_if` returns: the answer to one change, to a sweep, or a ranking."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import cached_property
from itertools import pairwise
from os import PathLike
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import Episodes, Floats, Offsets
from matchwright.data.splits import in_order
from matchwright.data.wall_clock import day_numbers
from matchwright.evaluation.brief import (
    FAINT,
    OTHER,
    OWN,
    Brief,
    Shown,
    TextTable,
    amount,
    counted,
    draw_intervals,
    percent,
    shortened,
)
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.statistics import FEWEST_EPISODES, Estimate, PairedTest, by_day, paired_test
from matchwright.evaluation.verdict import service_cells, withheld
from matchwright.evaluation.what_if.changes import Change, Question, as_keywords, in_words
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RANKS_SHOWN, _MOST_EPISODES_DRAWN = 25, 60


class Played(NamedTuple):
    """What the policy made of one copy of the episodes."""

    values: Floats  # [E]
    served: float | None  # the share of arrivals, where resources come back
    wait: float | None  # the mean of those served, in seconds, in dispatch
    resources: float  # on an episode's roster, on average
    stranding: str = ""  # how much of a fleet that never moves strands, if nothing was changed

    @property
    def mean(self) -> float:
        return float(self.values.mean())


@dataclass(frozen=True, eq=False)
class Basis:
    """The policy on the episodes as they were, which every change is measured against."""

    policy: str
    problem: Problem
    episodes: Episodes
    unchanged: Played
    refitted: bool
    fitting: str  # the same in words
    unit: str
    caution: str
    no_verdict: str  # if the episodes allow none: a sentence that says why, and then what to do

    @cached_property
    def days(self) -> Offsets:
        return day_numbers(self.episodes)

    def test(self, changed: Played) -> PairedTest:
        """The parts of a day count once, and the difference is still that of an episode."""
        return paired_test(by_day(changed.values, self.days), by_day(self.unchanged.values, self.days))

    def figures(self, changed: Played) -> dict[str, Any]:
        service = {} if changed.served is None else {"served": changed.served, "wait": changed.wait}
        return {"changed": changed.mean} | asdict(self.test(changed)) | service

    def money(self, number: float, *, signed: bool = False) -> str:
        """A difference gets one more digit than a value, as one unit is a small part of it."""
        usual = self.unchanged.mean
        return amount(number, like=usual / 10 if signed else usual, signed=signed)

    def in_unit(self, number: float, *, is_difference: bool = False) -> str:
        return f"{self.money(number, signed=is_difference).removeprefix('+')} {self.unit}".strip()

    def cells(self, played: Played) -> dict[str, str]:
        """By heading. The unchanged episodes have no difference."""
        cells = {"value": self.money(played.mean)} | service_cells(played.served, played.wait)
        if played is self.unchanged:
            return cells
        test = self.test(played)
        ends = [self.money(end, signed=True) for end in (test.low, test.high) if end is not None]
        difference = self.money(test.difference, signed=True)
        return cells | {"difference": difference, "95% interval": " to ".join(ends) or "none"}

    def gain(self, played: Played) -> str:
        if not (gained := self.test(played).difference):
            return "the same"
        size = self.in_unit(abs(gained), is_difference=True)
        return f"{size} {'more' if gained > 0 else 'less'} an episode"

    def brief(self, headline: str, points: dict[str, str], table: TextTable, charts: dict[str, Any]) -> Brief:
        if self.no_verdict:
            headline, points = withheld(self.no_verdict)
        points |= {"Stranded": self.unchanged.stranding, "Take care": self.caution}
        scope = f"{self.policy} on {counted(len(self.episodes), 'episode')} of {self.problem}"
        return Brief(scope, headline, points, [table], charts)

    def as_it_was(self) -> dict[str, str]:
        earns = f"{self.policy} earns {self.in_unit(self.unchanged.mean)} an episode."
        return {"Unchanged": earns, "Refitted": self.fitting}


class Answer(Shown):
    """What `what_if` returns. Differences are changed less unchanged, an episode."""

    def __init__(self, basis: Basis, key: str, values: Mapping[Any, Played]) -> None:
        self._basis, self._key, self._values = basis, key, values

    def to_dict(self) -> dict[str, Any]:
        """What `what-if --json` prints."""
        basis = self._basis
        content = {
            "policy": basis.policy,
            "refitted": basis.refitted,
            "episodes": len(basis.episodes),
            "unchanged": basis.unchanged.mean,
            "caution": basis.caution,
            "stranding": basis.unchanged.stranding,
            "no_verdict": basis.no_verdict,
        }
        return {key: entry for key, entry in content.items() if entry != ""}

    def table(self) -> pl.DataFrame:
        """A row for each change, with its difference and interval."""
        return pl.DataFrame(self._rows())

    def results(self) -> pl.DataFrame:
        """A row for each change and episode, with its value unchanged and changed."""
        columns = {"episode": self._basis.episodes.episode_ids, "unchanged": self._basis.unchanged.values}
        parts = [
            pl.DataFrame({self._key: key, **columns, "changed": played.values})
            for key, played in self._values.items()
        ]
        return pl.concat(parts).with_columns(difference=pl.col("changed") - pl.col("unchanged"))

    def write_report(self, file: str | PathLike[str]) -> None:
        """Write a page with the table and the plot to `file`."""
        self._brief().write_page(file, "Matchwright what-if")

    def _rows(self) -> list[dict[str, Any]]:
        return [{self._key: key} | self._basis.figures(values) for key, values in self._values.items()]


class Single(Answer):
    """The answer to one change."""

    def __init__(self, basis: Basis, change: Change, values: Played) -> None:
        super().__init__(basis, "change", {in_words(change): values})
        self._change, self._changed, self._test = change, values, basis.test(values)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"change": as_keywords(self._change)} | self._basis.figures(self._changed)

    def _brief(self) -> Brief:
        basis, test, before = self._basis, self._test, self._basis.unchanged.mean
        share = f" ({percent(abs(test.difference) / before)})" if test.difference and before > 0 else ""
        headline = f"With {in_words(self._change)}, {basis.policy} earns {basis.gain(self._changed)}{share}."
        points = {"How sure": self._how_sure(), "Refitted": basis.fitting}
        if added := self._changed.resources - basis.unchanged.resources:
            each = basis.money(test.difference / added, signed=True)
            points["Each vehicle"] = f"Between the two sizes, a vehicle adds {each} an episode."
        sides = {"unchanged": basis.unchanged, "changed": self._changed}
        table = TextTable.of([{"": side} | basis.cells(played) for side, played in sides.items()], [1])
        return basis.brief(headline, points, table, {"The difference in each episode": self._draw})

    def _how_sure(self) -> str:
        test = self._test
        noun = "episode" if test.episodes == len(self._basis.episodes) else "day"
        record = (
            f"It earned more in {test.wins:,} and less in {test.losses:,} of {counted(test.episodes, noun)}."
        )
        sureness = {
            "too few": f"Too few to tell, since a test needs {FEWEST_EPISODES}.",
            "identical": "No value changed.",
            "unclear": "It could be chance.",
        }
        return f"{sureness.get(test.finding, 'Unlikely to be chance.')} {record}"

    def _draw(self, axes: "Axes") -> bool:
        count = len(self._changed.values)
        order = in_order(self._basis.episodes)[-_MOST_EPISODES_DRAWN:]
        numbers = range(count - len(order) + 1, count + 1)
        gains = (self._changed.values - self._basis.unchanged.values)[order]
        axes.vlines(numbers, 0, gains, color=FAINT)
        axes.plot(numbers, gains, "o", color=OWN, label="changed less unchanged")
        axes.axhline(self._test.difference, linestyle="--", color=OTHER, label="mean")
        axes.set(xlabel="Episode", ylabel="Value gained")
        axes.locator_params(axis="x", integer=True)
        return count > 1


class Sweep(Answer):
    """The answer for each setting of a sweep."""

    def __init__(self, basis: Basis, question: Question, values: list[Played]) -> None:
        super().__init__(basis, "setting", dict(zip(question.settings, values, strict=True)))
        self._question = question

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self._question.changes, self._rows(), strict=True)
        content = super().to_dict() | {"sweep": [{"change": as_keywords(one)} | row for one, row in rows]}
        if self._question.cost is not None:
            content |= {"cost": self._question.cost, "best": self._question.settings[self._best()]}
        return content

    def _rows(self) -> list[dict[str, Any]]:
        """`one_more` is what each vehicle or unit added since the setting before. `net` is after costs."""
        rows, question = super()._rows(), self._question
        if question.each:
            rows[0]["one_more"] = None
            for before, row in pairwise(rows):
                row["one_more"] = (row["changed"] - before["changed"]) / (row["setting"] - before["setting"])
        if question.cost is None:
            return rows
        return [row | {"net": row["changed"] - question.cost * row["setting"]} for row in rows]

    def _best(self) -> int:
        return int(np.argmax([row.get("net", row["changed"]) for row in self._rows()]))

    def _brief(self) -> Brief:
        basis, question, best = self._basis, self._question, self._best()
        rows, cells = self._rows(), []
        for row, (setting, played) in zip(rows, self._values.items(), strict=True):
            shown = {question.swept: f"{setting:,.10g}"} | basis.cells(played)
            if question.each:
                one_more = row["one_more"]
                shown["one more"] = "" if one_more is None else basis.money(one_more, signed=True)
            if "net" in row:
                shown["after cost"] = basis.money(row["net"])
            cells.append(shown)
        headline, advice = self._headline(rows, best)
        points = {"What to do": advice} | basis.as_it_was()
        return basis.brief(headline, points, TextTable.of(cells, [best]), {"The curve": self._draw})

    def _headline(self, rows: list[dict[str, Any]], best: int) -> tuple[str, str]:
        """More nearly always earns more, so without a cost the end of a sweep is no best size."""
        basis, question, row = self._basis, self._question, rows[best]
        change, each, is_last = in_words(question.changes[best]), question.each, best == len(rows) - 1
        if question.cost is not None:
            headline = (
                f"At {question.cost:,.10g} a {each}, {basis.policy} does best with {change}: "
                f"{basis.in_unit(row['net'])} an episode after that cost."
            )
            is_edge = is_last or (best == 0 and row["setting"] > (each == "vehicle"))
            advice = "That is an end of the sweep, so the best size may lie beyond it."
            return headline, advice if is_edge else ""
        if each and is_last and best:
            gain = basis.in_unit(row["one_more"], is_difference=True)
            headline = f"Up to {change}, one more {each} still adds {gain} an episode for {basis.policy}."
            return headline, f"Give what a {each} costs an episode with --cost, to get the best size."
        gain = basis.gain(self._values[row["setting"]])
        return f"{basis.policy} does best with {change}, where it earns {gain}.", ""

    def _draw(self, axes: "Axes") -> bool:
        settings, tests = list(self._values), list(map(self._basis.test, self._values.values()))
        axes.plot(settings, [test.difference for test in tests], "o-", color=OWN, label="difference")
        if tests[0].low is not None:
            edge = [test.low for test in tests] + [test.high for test in reversed(tests)]
            axes.fill(settings + settings[::-1], edge, color=FAINT, alpha=0.4, label="95% interval")
        axes.set(xlabel=shortened(self._question.swept, 50), ylabel="Value gained an episode")
        return True


class Ranking(Answer):
    """What one more unit of each resource would earn, or one more vehicle at each place."""

    def __init__(self, basis: Basis, values: dict[str, Played]) -> None:
        ranked = dict(sorted(values.items(), key=lambda pair: -pair[1].mean))
        super().__init__(basis, basis.problem.environment.supply_at, ranked)
        self._unit = specifics(basis.problem).ONE_MORE

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"ranking": self._rows()}

    def _brief(self) -> Brief:
        basis, shown = self._basis, list(self._values.items())[:_MOST_RANKS_SHOWN]
        name, values = shown[0]
        headline = f"{self._unit} {name} earns most: {basis.gain(values)}."
        if basis.test(values).difference <= 0:
            headline = f"{self._unit} any {self._key} would gain {basis.policy} nothing."
        points = basis.as_it_was()
        if len(self._values) > len(shown):
            points["Not shown"] = f"{len(self._values) - len(shown):,} more, which --json and table() have."
        table = TextTable.of([{self._key: name} | basis.cells(played) for name, played in shown], [0])
        return basis.brief(headline, points, table, {f"{self._unit} each {self._key}": self._draw})

    def _draw(self, axes: "Axes") -> bool:
        tests = {name: self._basis.test(values) for name, values in self._values.items()}
        gains = {name: Estimate(test.difference, test.low, test.high) for name, test in tests.items()}
        draw_intervals(axes, gains, "mean, with its 95% interval")
        axes.set_xlabel("Value gained an episode")
        return True
