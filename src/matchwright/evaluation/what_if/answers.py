"""What `what_if` returns: the answer to one change, to a sweep, or a ranking."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl

from matchwright.data.arrays import Episodes, Floats, Offsets
from matchwright.data.days import day_numbers
from matchwright.data.splits import in_order
from matchwright.evaluation.report.brief import FAINT, OTHER, OWN, Brief, Shown, TextTable, draw_intervals
from matchwright.evaluation.statistics import FEWEST_EPISODES, Estimate, PairedTest, paired_test
from matchwright.evaluation.verdict import withheld
from matchwright.evaluation.what_if.changes import Change, Question
from matchwright.evaluation.wording import amount, counted, percent, shortened
from matchwright.files import write_bytes
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_RANKS_SHOWN, _MOST_EPISODES_DRAWN = 25, 60
_ONE_MORE = {"matching": "One more unit of", "dispatch": "One more vehicle at"}
_HEADINGS = ("value", "difference", "95% interval")


@dataclass(frozen=True, eq=False)
class Basis:
    """The policy on the episodes as they were, which every change is measured against."""

    policy: str
    problem: Problem
    episodes: Episodes
    unchanged: Floats  # [E] values
    refitted: bool
    fitting: str  # the same in words
    unit: str
    caution: str
    no_verdict: str  # if the episodes allow none: a sentence that says why, and then what to do

    @cached_property
    def days(self) -> Offsets:
        return day_numbers(self.episodes)

    def test(self, changed: Floats) -> PairedTest:
        """The parts of a day count once, and the difference is still that of an episode."""
        scale = (self.days.max() + 1) / len(self.days)
        return paired_test(*(np.bincount(self.days, values) * scale for values in (changed, self.unchanged)))

    def figures(self, changed: Floats) -> dict[str, Any]:
        return {"changed": float(changed.mean())} | asdict(self.test(changed))

    def money(self, number: float, *, signed: bool = False) -> str:
        """A difference gets one more digit than a value, as one unit is a small part of it."""
        usual = float(self.unchanged.mean())
        return amount(number, like=usual / 10 if signed else usual, signed=signed)

    def interval(self, test: PairedTest) -> str:
        if test.low is None or test.high is None:
            return "none"
        return f"{self.money(test.low, signed=True)} to {self.money(test.high, signed=True)}"

    def cells(self, changed: Floats) -> list[str]:
        test = self.test(changed)
        return [self.money(changed.mean()), self.money(test.difference, signed=True), self.interval(test)]

    def gain(self, test: PairedTest) -> str:
        if not test.difference:
            return "the same"
        size = f"{self.money(abs(test.difference), signed=True)[1:]} {self.unit}".strip()
        return f"{size} {'more' if test.difference > 0 else 'less'} an episode"


class Answer(Shown):
    """What `what_if` returns. Differences are changed less unchanged, an episode."""

    def __init__(self, basis: Basis, key: str, values: Mapping[Any, Floats]) -> None:
        self._basis, self._key, self._values = basis, key, values

    def to_dict(self) -> dict[str, Any]:
        """What `what-if --json` prints."""
        basis = self._basis
        return {
            "policy": basis.policy,
            "refitted": basis.refitted,
            "episodes": len(basis.episodes),
            "unchanged": float(basis.unchanged.mean()),
        } | {key: getattr(basis, key) for key in ("caution", "no_verdict") if getattr(basis, key)}

    def table(self) -> pl.DataFrame:
        """A row for each change, with its difference and interval."""
        return pl.DataFrame(self._rows())

    def results(self) -> pl.DataFrame:
        """A row for each change and episode, with its value unchanged and changed."""
        columns = {"episode": self._basis.episodes.episode_ids, "unchanged": self._basis.unchanged}
        parts = [
            pl.DataFrame({self._key: key, **columns, "changed": values})
            for key, values in self._values.items()
        ]
        return pl.concat(parts).with_columns(difference=pl.col("changed") - pl.col("unchanged"))

    def write_report(self, file: str | PathLike[str]) -> None:
        """Write a page with the table and the plot to `file`."""
        write_bytes(Path(file), self._brief().page("Matchwright what-if").encode())

    def _brief(self) -> Brief:
        brief, basis = self._findings(), self._basis
        if basis.no_verdict:
            headline, advice = withheld(basis.no_verdict)
            brief = replace(brief, headline=headline, points=advice)
        return replace(brief, points={**brief.points, "Take care": basis.caution}) if basis.caution else brief

    def _findings(self) -> Brief:
        raise NotImplementedError

    def _rows(self) -> list[dict[str, Any]]:
        return [{self._key: key} | self._basis.figures(values) for key, values in self._values.items()]

    def _scope(self) -> str:
        basis = self._basis
        return f"{basis.policy} on {counted(len(basis.episodes), 'episode')} of {basis.problem}"

    def _unchanged(self) -> dict[str, str]:
        value = f"{self._basis.money(self._basis.unchanged.mean())} {self._basis.unit}".strip()
        return {
            "Unchanged": f"{self._basis.policy} earns {value} an episode.",
            "Refitted": self._basis.fitting,
        }


class Single(Answer):
    """The answer to one change."""

    def __init__(self, basis: Basis, change: Change, values: Floats) -> None:
        super().__init__(basis, "change", {str(change): values})
        self._change, self._changed, self._test = change, values, basis.test(values)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"change": self._change.to_dict()} | self._basis.figures(self._changed)

    def _findings(self) -> Brief:
        basis, test, before = self._basis, self._test, float(self._basis.unchanged.mean())
        share = f" ({percent(abs(test.difference) / before)})" if test.difference and before > 0 else ""
        headline = f"With {self._change}, {basis.policy} earns {basis.gain(test)}{share}."
        rows = [["unchanged", basis.money(before)], ["changed", *basis.cells(self._changed)]]
        points = {"How sure": self._how_sure(), "Refitted": basis.fitting}
        table = TextTable(["", *_HEADINGS], rows, marked=[1])
        return Brief(self._scope(), headline, points, [table], {"The difference in each episode": self._draw})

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
        count = len(self._changed)
        order = in_order(self._basis.episodes)[-_MOST_EPISODES_DRAWN:]
        numbers = range(count - len(order) + 1, count + 1)
        gains = (self._changed - self._basis.unchanged)[order]
        axes.vlines(numbers, 0, gains, color=FAINT)
        axes.plot(numbers, gains, "o", color=OWN, label="changed less unchanged")
        axes.axhline(self._test.difference, linestyle="--", color=OTHER, label="mean")
        axes.set(xlabel="Episode", ylabel="Value gained")
        axes.locator_params(axis="x", integer=True)
        return count > 1


class Sweep(Answer):
    """The answer for each setting of a sweep."""

    def __init__(self, basis: Basis, question: Question, values: list[Floats]) -> None:
        super().__init__(basis, "setting", dict(zip(question.settings, values, strict=True)))
        self._question = question

    def to_dict(self) -> dict[str, Any]:
        rows = zip(self._question.changes, self._rows(), strict=True)
        return super().to_dict() | {"sweep": [{"change": change.to_dict()} | row for change, row in rows]}

    def _findings(self) -> Brief:
        basis, changes, values = self._basis, self._question.changes, list(self._values.values())
        best = int(np.argmax([changed.mean() for changed in values]))
        gain = basis.gain(basis.test(values[best]))
        headline = f"{basis.policy} does best with {changes[best]}, where it earns {gain}."
        rows = [[f"{setting:,.10g}", *basis.cells(changed)] for setting, changed in self._values.items()]
        table = TextTable([self._question.swept, *_HEADINGS], rows, marked=[best])
        return Brief(self._scope(), headline, self._unchanged(), [table], {"The curve": self._draw})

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

    def __init__(self, basis: Basis, values: dict[str, Floats]) -> None:
        ranked = dict(sorted(values.items(), key=lambda pair: -pair[1].mean()))
        super().__init__(basis, basis.problem.environment.supply_at, ranked)
        self._unit = _ONE_MORE[basis.problem.environment.name]

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"ranking": self._rows()}

    def _findings(self) -> Brief:
        basis, shown = self._basis, list(self._values.items())[:_MOST_RANKS_SHOWN]
        name, values = shown[0]
        headline = f"{self._unit} {name} earns most: {basis.gain(basis.test(values))}."
        if basis.test(values).difference <= 0:
            headline = f"{self._unit} any {self._key} would gain {basis.policy} nothing."
        points = self._unchanged()
        if len(self._values) > len(shown):
            points["Not shown"] = f"{len(self._values) - len(shown):,} more, which --json and table() have."
        table = TextTable(
            [self._key, *_HEADINGS], [[name, *basis.cells(values)] for name, values in shown], [0]
        )
        return Brief(self._scope(), headline, points, [table], {f"{self._unit} each {self._key}": self._draw})

    def _draw(self, axes: "Axes") -> bool:
        tests = {name: self._basis.test(values) for name, values in self._values.items()}
        gains = {name: Estimate(test.difference, test.low, test.high) for name, test in tests.items()}
        draw_intervals(axes, gains, "mean, with its 95% interval")
        axes.set_xlabel("Value gained an episode")
        return True
