"""The report on what was served, as JSON, in a terminal and as a page."""

from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.evaluation.monitoring.alarms import Alarm, Day, Judgement
from matchwright.evaluation.report.brief import FAINT, OPTIMUM, OTHER, OWN, Brief, Shown, TextTable
from matchwright.evaluation.statistics import FEWEST_EPISODES, paired_test
from matchwright.evaluation.wording import amount, counted, percent, shortened
from matchwright.files import write_bytes
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_ROWS, _MOST_NAMES, _MOST_DAYS_EXPLAINED = 31, 5, 5
_ALARM_COLOUR = "#a32014"
_CAUSES = {
    "gap": "arrivals stopped for a time",
    "double-booked": "jobs take longer than their estimates",
    "resource": "a main resource is gone",
    "level": "values have shifted",
    "arrivals": "the volume has shifted",
    "capacity": "the capacity has changed",
    "value": "the policy earned too little",
    "ratio": "the policy fell behind hindsight",
}


@dataclass(frozen=True, eq=False, repr=False)
class ServedReport(Shown):
    """What `monitor` found."""

    judgement: Judgement
    problem: Problem
    baseline: str  # where it came from
    alert_on: int  # how many of the newest days decide the exit status
    silence: Sequence[Alarm]  # about what was not served

    @property
    def alarm(self) -> bool:
        return bool(self.silence or self._alerting())

    def to_dict(self) -> dict[str, Any]:
        """What `monitor --json` prints."""
        judgement = self.judgement
        alarms = [{"day": None} | asdict(alarm) for alarm in self.silence]
        alarms += [{"day": day.day} | asdict(alarm) for day in self._alerting() for alarm in day.alarms]
        return {
            "alarm": self.alarm,
            "alarms": alarms,
            "baseline": {"source": self.baseline, "days": judgement.baseline_days},
            "exact": judgement.exact,
            "drift": {kind: self._drift(kind) for kind in ("arrivals", "level", "capacity")}
            | {"new_resources": judgement.new_resources, "missing_resources": judgement.missing_resources},
            "days": [asdict(day) for day in judgement.days],
        }

    def write_report(self, file: Path) -> None:
        write_bytes(file, self._brief().page("Matchwright monitor").encode())

    def _judged(self) -> list[Day]:
        return [day for day in self.judgement.days if day.judged]

    def _alerting(self) -> list[Day]:
        return [day for day in self._judged()[-self.alert_on :] if day.alarms]

    def _drift(self, kind: str) -> float | None:
        """The served mean against the backtest's, as a share: -0.5 is half."""
        changes = [_change(day, kind) for day in self._judged() or self.judgement.days]
        known = [change for change in changes if change is not None]
        return float(np.mean(known)) if known else None

    def _brief(self) -> Brief:
        days = self.judgement.days
        points = {"Silence": " ".join(alarm.message for alarm in self.silence)}
        for day in self._alerting()[::-1][:_MOST_DAYS_EXPLAINED]:
            points[f"Alarm, {shortened(day.day)}"] = " ".join(alarm.message for alarm in day.alarms)
        points |= {
            "Value": self._value(),
            f"Against {self.problem.yardstick}": self._greedy(),
            "Hindsight": self._hindsight(),
        }
        points |= {"Drift": self._drifts(), "Roster": self._roster(), "Notes": " ".join(self._notes())}
        charts: dict[str, Callable[[Axes], bool]] = {
            "Value by day": self._draw_values,
            "Share of hindsight": partial(self._draw_figure, kind="ratio", label="Ratio to hindsight"),
            "Volume": partial(self._draw_figure, kind="arrivals", label="Arrivals an episode"),
            "Level of values": partial(
                self._draw_figure, kind="level", label="A typical arrival's best value"
            ),
        }
        scope = f"{counted(len(days), 'served day')} of {self.problem}, against "
        scope += f"{counted(self.judgement.baseline_days, 'day')} of {self.baseline}"
        tone = "rule" if self.alarm else "win" if self._judged() else "doubt"
        said = {label: text for label, text in points.items() if text}
        return Brief(scope, self._headline(), said, [self._table()], charts, tone)

    def _headline(self) -> str:
        judged, alerting = self._judged(), self._alerting()
        if self.silence:
            return "Alarm: nothing is being served."
        if alerting:
            return f"Alarm on {alerting[-1].day}: {_CAUSES[alerting[-1].alarms[0].kind]}."
        if not judged:
            return "No whole day has been served yet."
        earlier = sum(bool(day.alarms) for day in judged)
        if earlier:
            return f"No alarm now, but {counted(earlier, 'earlier day')} had one."
        return f"No alarm: {judged[-1].policy} earns within the limits of its backtest."

    def _means(self, *kinds: str) -> list[float]:
        days = self._judged() or self.judgement.days
        return [float(np.mean([getattr(day, kind) for day in days])) for kind in kinds]

    def _value(self) -> str:
        [value], past = self._means("value"), self.judgement.days[-1].backtest["value"]
        return (
            f"{amount(value)} an episode. The backtest earned {amount(past.mean)}, and its days ranged from "
            f"{amount(past.least)} to {amount(past.most)}."
        )

    def _greedy(self) -> str:
        days = self._judged() or self.judgement.days
        test = paired_test([day.value for day in days], [day.greedy for day in days])
        money = partial(amount, like=days[-1].backtest["value"].mean, signed=True)
        text = f"{money(test.difference)} an episode on the same arrivals"
        if test.low is None or test.high is None:
            return f"{text}."
        return f"{text} (95% interval {money(test.low)} to {money(test.high)})."

    def _hindsight(self) -> str:
        [ratio], past = self._means("ratio"), self.judgement.days[-1].backtest["ratio"]
        ceiling = "what knowing every arrival would earn"
        ceiling = ceiling if self.judgement.exact else f"an upper bound on {ceiling}"
        return f"{percent(ratio)} of {ceiling}, against {percent(past.mean)} in the backtest."

    def _drifts(self) -> str:
        supply = self.problem.environment.supply
        arrivals, level, size = (_signed(self._drift(kind)) for kind in ("arrivals", "level", "capacity"))
        return f"Against the backtest: arrivals {arrivals}, values {level}, {supply} {size}."

    def _roster(self) -> str:
        changes = {"New": self.judgement.new_resources, "Missing": self.judgement.missing_resources}
        return (
            " ".join(f"{label}: {_names(names)}." for label, names in changes.items() if names)
            or "Unchanged."
        )

    def _notes(self) -> list[str]:
        notes, days = [], self.judgement.days
        if self.judgement.baseline_days < FEWEST_EPISODES:
            notes.append("The backtest has so few days that its limits are rough.")
        partial_days = len(days) - len(self._judged())
        if partial_days:
            notes.append(f"Days with fewer episodes than usual, which are not judged: {partial_days:,}.")
        if len(days) > _MOST_ROWS:
            notes.append(f"The table has the newest {_MOST_ROWS} days, and --json has all.")
        return notes

    def _table(self) -> TextTable:
        days = self.judgement.days[-_MOST_ROWS:]
        rows = []
        for day in days:
            money = [
                amount(one, like=day.backtest["value"].mean) for one in (day.value, day.greedy, day.hindsight)
            ]
            drifts = [_signed(_change(day, kind)) for kind in ("arrivals", "level")]
            kinds = ", ".join(dict.fromkeys(alarm.kind for alarm in day.alarms))
            rows.append([day.day, *money, f"{day.ratio:.3f}", *drifts, kinds if day.judged else "not judged"])
        headings = [
            "day",
            "value",
            self.problem.yardstick,
            "hindsight",
            "ratio",
            "arrivals",
            "level",
            "alarms",
        ]
        return TextTable(headings, rows, marked=[row for row, day in enumerate(days) if day.alarms])

    def _draw_values(self, axes: "Axes") -> bool:
        days = self.judgement.days
        axes.plot([day.hindsight for day in days], ".--", color=OPTIMUM, label="hindsight")
        axes.plot([day.greedy for day in days], ".:", color=OTHER, label=self.problem.yardstick)
        axes.set_position((0.16, 0.17, 0.81, 0.64))  # Its legend has two rows.
        return self._draw_figure(axes, kind="value", label="Value an episode")

    def _draw_figure(self, axes: "Axes", kind: str, label: str) -> bool:
        days = self.judgement.days
        if kind not in days[-1].backtest:
            return False
        figures = np.array([getattr(day, kind) for day in days], np.float64)
        least, most = ([getattr(day.backtest[kind], end) for day in days] for end in ("least", "most"))
        edges = np.arange(len(days) + 1) - 0.5
        axes.stairs(most, edges, baseline=least, fill=True, color=FAINT, alpha=0.4, label="backtest's range")
        axes.plot(figures, ".-", color=OWN, label="served")
        alarmed = [number for number, day in enumerate(days) if kind in {alarm.kind for alarm in day.alarms}]
        if alarmed:
            axes.plot(alarmed, figures[alarmed], "x", color=_ALARM_COLOUR, markersize=8, label="alarm")
        ticks = sorted({0, len(days) // 2, len(days) - 1})
        axes.set_xticks(ticks, [shortened(days[tick].day, 12) for tick in ticks])
        axes.use_sticky_edges = False
        axes.set_ylabel(label)
        return True


def _change(day: Day, kind: str) -> float | None:
    figure, limits = getattr(day, kind), day.backtest.get(kind)
    return None if figure is None or limits is None else figure / limits.mean - 1


def _signed(share: float | None) -> str:
    return "unknown" if share is None else f"{round(100 * share):+}%"


def _names(names: list[str]) -> str:
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(names[:_MOST_NAMES]) + more
