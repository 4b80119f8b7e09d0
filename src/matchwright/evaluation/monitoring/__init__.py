"""`monitor`: what was served beside its backtest, as JSON, in a terminal and as a page."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.bounds import load_optima
from matchwright.data.arrays import SECOND
from matchwright.data.store import load_episodes
from matchwright.data.wall_clock import day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.brief import (
    FAINT,
    OPTIMUM,
    OTHER,
    OWN,
    Brief,
    Shown,
    TextTable,
    amount,
    counted,
    percent,
    shortened,
)
from matchwright.evaluation.lineup import (
    Contender,
    RuleOptions,
    check_outputs,
    finished_project,
    flag_of,
    read_lineup,
)
from matchwright.evaluation.monitoring.alarms import (
    FEWEST_DAYS,
    Alarm,
    Baseline,
    Day,
    Judgement,
    judge,
    values_of,
)
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.rollouts import lacks_forecast, player_for
from matchwright.evaluation.selection import read_record
from matchwright.evaluation.statistics import FEWEST_EPISODES, paired_test
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.store import fingerprint, read_policy
from matchwright.problems import Problem
from matchwright.serving.clock import now
from matchwright.serving.database import open_database
from matchwright.serving.export import Served, read_served

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_HOUR = 3600 * SECOND
_MOST_ROWS, _MOST_NAMES, _MOST_DAYS_EXPLAINED = 31, 5, 5
_ALARM_COLOUR = "#a32014"
_CHARTS = (
    ("Value by day", "value", "Value an episode"),
    ("Share of hindsight", "ratio", "Ratio to hindsight"),
    ("Volume", "arrivals", "Arrivals an episode"),
    ("Level of values", "level", "A typical arrival's best value"),
)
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


def monitor(
    state: Path,
    log: str | None,
    inputs: Inputs,
    *,
    last: int,
    alert_on: int,
    max_age: float | None,
    report: Path | None,
) -> "ServedReport":
    """Hold the `last` episodes in a server's `state` against a backtest, as the command's flags say.

    That is on the `log`, or else on the test split of the project in the current folder.
    """
    if log is None and inputs.keywords():
        flag = flag_of(next(iter(inputs.keywords())))
        raise InputError(f"{flag} describes the log of --baseline. Give that too, or leave the flag out.")
    if max_age is not None and not max_age > 0:
        raise InputError(f"--max-age: {max_age:g} is no age. Give a number of hours above 0.")
    check_outputs({"--report": report}, None if log is None else inputs.source(log))
    if report and report.resolve() == state.resolve():
        raise InputError(f"--report: {str(report)!r} is the server's state. Choose another name.")

    served = read_served(state, last=last)
    if log is None:
        baseline = _project_baseline(Path(), served.problem, served.policies)
        baseline = _without_newest_days(baseline, served, alert_on)
    else:
        baseline = _log_baseline(log, inputs, served.problem, served.policies)
    judgement, silence = judge(served, baseline), _silence(state, served, baseline, max_age)
    found = ServedReport(judgement, served.problem, baseline.source, alert_on, silence)
    if report:
        found.write_report(report)
    return found


def _project_baseline(root: Path, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    layout = finished_project(root, "a log of earlier days with --baseline DATA")
    exported = read_policy(layout.policy)
    if exported.problem != problem:
        raise InputError(
            f"{root.resolve()} is a project for {exported.problem}, and what was served is {problem}. "
            "Name a log of earlier days with --baseline DATA."
        )
    test = load_episodes(layout.split("test") / "episodes")
    blocks = read_record(layout.policy).get("blocks", ())
    walked = {name: value for block in blocks for name, value in block["values"].items()}
    values = {}
    for key, policy in policies.items():
        # After a walk forward the export has seen the test, and the walk's own values are the honest ones.
        if fingerprint(policy) == fingerprint(exported) and walked.keys() >= set(test.episode_ids):
            values[key] = np.array([walked[name] for name in test.episode_ids])
        else:
            values[key] = values_of(policy, test)
    return Baseline(test, load_optima(layout.split("test") / "optima"), values, "the project's test split")


def _log_baseline(data: str, inputs: Inputs, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    if inputs.problem(problem) != problem:
        raise InputError(
            f"--problem: the flags describe {inputs.problem(problem)}, and what was served is {problem}. "
            "Leave them out."
        )
    newest_first = {key: Contender(policies[key]) for key in reversed(list(policies))}
    episodes = read_lineup(inputs, data, None, problem, newest_first, RuleOptions()).episodes
    values = {key: values_of(policy, episodes) for key, policy in policies.items()}
    baseline = Baseline(episodes, solve_with_progress(episodes, problem), values, data)
    lacking = [lacks_forecast(player_for(policy, episodes), episodes, 0) for policy in policies.values()]
    if len(episodes) == 1 or not np.any(lacking):
        return baseline
    return baseline.take(np.flatnonzero(~np.any(lacking, axis=0)).tolist())


def _without_newest_days(baseline: Baseline, served: Served, count: int) -> Baseline:
    """A project that learns from what was served tests on it too, and a day cannot stray from itself."""
    days = day_numbers(served.episodes)
    newest = {served.episodes.episode_ids[index] for index in np.flatnonzero(days > days.max() - count)}
    kept = [number for number, name in enumerate(baseline.episodes.episode_ids) if name not in newest]
    days_left = len(np.unique(day_numbers(baseline.episodes)[kept]))
    return baseline.take(kept) if days_left >= FEWEST_DAYS else baseline


def _silence(state: Path, served: Served, baseline: Baseline, max_age: float | None) -> list[Alarm]:
    """A day with no arrival, or no episode, has no figures that could stray."""
    with open_database(state, to_serve=False) as database:
        newer = [row for row in database.episodes(False) if row.number > served.rows[-1].number]
        empty = [row for row in newer if next(database.decisions(row), None) is None]
    alarms = []
    if empty and baseline.episodes.arrival_counts.all():
        alarms.append(Alarm("silence", f"The newest {counted(len(empty), 'episode')} had no arrival."))
    hours = (now() - max(row.closed or 0 for row in served.rows)) / _HOUR
    if max_age is not None and hours > max_age:
        alarms.append(Alarm("silence", f"No episode with arrivals has been closed for {hours:,.1f} hours."))
    return alarms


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
        self._brief().write_page(file, "Matchwright monitor")

    def _judged(self) -> list[Day]:
        return [day for day in self.judgement.days if day.judged]

    def _typical(self) -> list[Day]:
        return self._judged() or self.judgement.days

    def _alerting(self) -> list[Day]:
        return [day for day in self._judged()[-self.alert_on :] if day.alarms]

    def _drift(self, kind: str) -> float | None:
        """The served mean against the backtest's, as a share: -0.5 is half."""
        changes = [_change(day, kind) for day in self._typical()]
        known = [change for change in changes if change is not None]
        return float(np.mean(known)) if known else None

    def _brief(self) -> Brief:
        days = self.judgement.days
        points = {"Silence": " ".join(alarm.message for alarm in self.silence)}
        for day in self._alerting()[::-1][:_MOST_DAYS_EXPLAINED]:
            points[f"Alarm, {shortened(day.day)}"] = " ".join(alarm.message for alarm in day.alarms)
        changes = {"New": self.judgement.new_resources, "Missing": self.judgement.missing_resources}
        roster = " ".join(f"{label}: {_names(names)}." for label, names in changes.items() if names)
        points |= self._means() | {"Roster": roster or "Unchanged.", "Notes": " ".join(self._notes())}
        charts = {title: partial(self._draw, kind=kind, label=label) for title, kind, label in _CHARTS}
        scope = f"{counted(len(days), 'served day')} of {self.problem}, against "
        scope += f"{counted(self.judgement.baseline_days, 'day')} of {self.baseline}"
        tone = "rule" if self.alarm else "win" if self._judged() else "doubt"
        return Brief(scope, self._headline(), points, [self._table()], charts, tone)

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

    def _means(self) -> dict[str, str]:
        days, problem = self._typical(), self.problem
        value, ratio = (float(np.mean([getattr(day, kind) for day in days])) for kind in ("value", "ratio"))
        past, usual = (self.judgement.days[-1].backtest[kind] for kind in ("value", "ratio"))
        test = paired_test([day.value for day in days], [day.greedy for day in days])
        money = partial(amount, like=past.mean, signed=True)
        lead, interval = money(test.difference), ""
        if test.low is not None and test.high is not None:
            interval = f" (95% interval {money(test.low)} to {money(test.high)})"
        ceiling = "what knowing every arrival would earn"
        ceiling = ceiling if self.judgement.exact else f"an upper bound on {ceiling}"
        arrivals, level, size = (_signed(self._drift(kind)) for kind in ("arrivals", "level", "capacity"))
        supply = problem.environment.supply
        return {
            "Value": f"{amount(value)} an episode. The backtest earned {amount(past.mean)}, and its days "
            f"ranged from {amount(past.least)} to {amount(past.most)}.",
            f"Against {problem.yardstick}": f"{lead} an episode on the same arrivals{interval}.",
            "Hindsight": f"{percent(ratio)} of {ceiling}, against {percent(usual.mean)} in the backtest.",
            "Drift": f"Against the backtest: arrivals {arrivals}, values {level}, {supply} {size}.",
        }

    def _notes(self) -> list[str]:
        notes, days = [], self.judgement.days
        if self.judgement.baseline_days < FEWEST_EPISODES:
            notes.append("The backtest has so few days that its limits are rough.")
        if partial_days := len(days) - len(self._judged()):
            notes.append(f"Days with fewer episodes than usual, which are not judged: {partial_days:,}.")
        if len(days) > _MOST_ROWS:
            notes.append(f"The table has the newest {_MOST_ROWS} days, and --json has all.")
        return notes

    def _table(self) -> TextTable:
        days = self.judgement.days[-_MOST_ROWS:]
        rows, yardstick = [], self.problem.yardstick
        for day in days:
            values = {"value": day.value, yardstick: day.greedy, "hindsight": day.hindsight}
            row = {"day": day.day} | {
                key: amount(one, like=day.backtest["value"].mean) for key, one in values.items()
            }
            row |= {"ratio": f"{day.ratio:.3f}"} | {
                key: _signed(_change(day, key)) for key in ("arrivals", "level")
            }
            kinds = ", ".join(dict.fromkeys(alarm.kind for alarm in day.alarms))
            rows.append(row | {"alarms": kinds if day.judged else "not judged"})
        return TextTable.of(rows, marked=[row for row, day in enumerate(days) if day.alarms])

    def _draw(self, axes: "Axes", kind: str, label: str) -> bool:
        days = self.judgement.days
        if kind not in days[-1].backtest:
            return False
        if kind == "value":
            axes.plot([day.hindsight for day in days], ".--", color=OPTIMUM, label="hindsight")
            axes.plot([day.greedy for day in days], ".:", color=OTHER, label=self.problem.yardstick)
            axes.set_position((0.16, 0.17, 0.81, 0.64))  # Its legend has two rows.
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
