"""Each served day against the limits of its policy's backtest."""

from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Offsets, owners
from matchwright.data.days import day_means, day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.comparison.progress import solve_with_progress
from matchwright.evaluation.monitoring.baseline import Baseline, values_of
from matchwright.evaluation.monitoring.figures import listed_resources, main_resources, measure, presence
from matchwright.evaluation.monitoring.limits import Limits, find_limits
from matchwright.evaluation.wording import amount, counted, percent
from matchwright.policies.rules import fit_rule
from matchwright.problems import Trait
from matchwright.serving.export import Served

FEWEST_DAYS = 3
_WHOLE_DAY = 0.9
"""A day that has a smaller share of a usual day's episodes is still under way, or was cut off by --last."""


@dataclass(frozen=True)
class Alarm:
    kind: str  # value, ratio, arrivals, level, capacity, resource or silence
    message: str


@dataclass(frozen=True)
class Day:
    """Figures are the means of the day's episodes."""

    day: str  # its date, or the id of its only episode
    episodes: int
    policy: str
    version: int | None  # in the registry
    value: float
    greedy: float
    hindsight: float
    ratio: float
    arrivals: float
    level: float | None
    capacity: float
    backtest: dict[str, Limits]
    judged: bool
    alarms: list[Alarm]


@dataclass(frozen=True)
class Judgement:
    days: list[Day]
    exact: bool  # whether hindsight is the optimum, and not a bound on it
    baseline_days: int
    new_resources: list[str]  # in the newest day, and never in the backtest
    missing_resources: list[str]  # in each of the backtest's last episodes, and not in the newest day


def judge(served: Served, baseline: Baseline) -> Judgement:
    episodes, problem = served.episodes, served.problem
    days, past_days = _day_numbers(episodes, baseline.episodes)
    if past_days.max() + 1 < FEWEST_DAYS:
        raise InputError(
            f"{baseline.source} has {counted(int(past_days.max()) + 1, 'day')}, and a range needs "
            f"{FEWEST_DAYS}. Give a longer log with --baseline DATA, and --cut if it is one stream."
        )
    optima = solve_with_progress(episodes, problem)
    earned = np.bincount(owners(episodes.arrival_start), served.earned, len(episodes)).astype(np.float64)
    now = measure(episodes, problem, days, earned, optima.value)
    greedy = day_means(values_of(fit_rule("greedy", problem, None), episodes), days)
    limits = {
        key: find_limits(measure(baseline.episodes, problem, past_days, values, baseline.optima.value))
        for key, values in baseline.values.items()
    }
    vanished = _vanished(served, days, baseline, past_days)
    is_judged = now.episodes >= _WHOLE_DAY * np.median(np.bincount(past_days))

    found = []
    for number, ratio in enumerate(now.ratio.tolist()):
        own = np.flatnonzero(days == number)
        row = served.rows[own[-1]]
        day = Day(
            day=row.id if past_days.max() + 1 == len(past_days) else _date(episodes, own[0]),
            episodes=len(own),
            policy=served.policies[row.policy].name,
            version=row.version,
            value=float(now.value[number]),
            greedy=float(greedy[number]),
            hindsight=float(now.hindsight[number]),
            ratio=ratio,
            arrivals=float(now.arrivals[number]),
            level=None if np.isnan(now.level[number]) else float(now.level[number]),
            capacity=float(now.capacity[number]),
            backtest=limits[row.policy],
            judged=bool(is_judged[number]),
            alarms=[],
        )
        if day.judged:
            day.alarms.extend(vanished[number] + _strays(day, has_fleet=problem.has(Trait.PLACES)))
        found.append(day)

    newest = listed_resources(episodes.take(np.flatnonzero(days == days.max())))
    known = set(listed_resources(baseline.episodes))
    latest = range(len(past_days))[-FEWEST_DAYS:]
    regulars = known.intersection(*(listed_resources(baseline.episodes.take([one])) for one in latest))
    return Judgement(
        found,
        exact=bool(optima.exact.all()),
        baseline_days=int(past_days.max()) + 1,
        new_resources=[name for name in newest if name not in known],
        missing_resources=sorted(regulars - set(newest)),
    )


def _day_numbers(served: Episodes, past: Episodes) -> tuple[Offsets, Offsets]:
    """Episodes are gathered into days only if both sides have days of several, so that like meets like."""
    days, past_days = day_numbers(served), day_numbers(past)
    if days.max() + 1 == len(served) or past_days.max() + 1 == len(past):
        return np.arange(len(served)), np.arange(len(past))
    return days, past_days


def _date(episodes: Episodes, episode: int) -> str:
    assert episodes.time is not None
    start = (
        episodes.time[episodes.arrival_start[episode]] if episodes.start is None else episodes.start[episode]
    )
    return datetime.fromtimestamp(int(start) // SECOND, ZoneInfo(episodes.time_zone)).date().isoformat()


def _vanished(served: Served, days: Offsets, baseline: Baseline, past_days: Offsets) -> list[list[Alarm]]:
    alarms: list[list[Alarm]] = [[] for _ in range(days.max() + 1)]
    for main in main_resources(baseline.episodes, served.problem, past_days, baseline.optima.choice):
        capacity, edges = presence(served.episodes, days, main.name)
        subject = (
            f"The resource {main.name}, which carried {main.share:.0%} of the backtest's hindsight value,"
        )
        for day, found in enumerate(alarms):
            if not capacity[day]:
                found.append(Alarm("resource", f"{subject} is off the roster or has no capacity."))
            elif main.always_has_edges and not edges[day]:
                found.append(Alarm("resource", f"{subject} had no edge. It may be paused."))
    return alarms


def _strays(day: Day, has_fleet: bool) -> list[Alarm]:
    """Causes come before their effects."""
    alarms = []
    for kind, subject in (
        ("level", "A typical arrival was worth"),
        ("arrivals", "The number of arrivals was"),
        ("capacity", "The number of vehicles was" if has_fleet else "The total capacity was"),
    ):
        figure, limits = getattr(day, kind), day.backtest.get(kind)
        if (
            figure is not None
            and limits
            and not limits.alarm_below <= figure <= (limits.alarm_above or np.inf)
        ):
            alarms.append(
                Alarm(kind, f"{subject} {_number(figure)}, against {_range(limits)} in the backtest.")
            )

    value, ratio, usual = day.backtest["value"], day.backtest["ratio"], day.backtest.get("arrivals")
    # A quiet day earns less through no fault of the policy.
    busyness = min(1.0, day.arrivals / usual.mean) if usual else 1.0
    if day.value < value.alarm_below * busyness:
        alarms.append(
            Alarm("value", f"It earned {_number(day.value)}, against {_range(value)} in the backtest.")
        )
    if day.ratio < ratio.alarm_below:
        shares = f"{percent(day.ratio)} of hindsight, against {percent(ratio.least)} to {percent(ratio.most)}"
        alarms.append(Alarm("ratio", f"It earned {shares} in the backtest."))
    return alarms


def _number(figure: float) -> str:
    return f"{figure:,.0f}" if figure.is_integer() else amount(figure)


def _range(limits: Limits) -> str:
    least, most = _number(limits.least), _number(limits.most)
    return least if least == most else f"{least} to {most}"
