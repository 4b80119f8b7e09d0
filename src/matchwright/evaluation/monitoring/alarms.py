"""Each served day's figures against the limits that its policy's backtest sets."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import chain
from zoneinfo import ZoneInfo

import numpy as np
from scipy.special import stdtrit

from matchwright.bounds import Optima
from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.data.wall_clock import day_means, day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.monitoring.figures import (
    Figures,
    listed_resources,
    longest_gaps,
    main_resources,
    measure,
    presence,
)
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.rollouts import player_for
from matchwright.evaluation.wording import amount, counted, percent
from matchwright.layout import NETWORK
from matchwright.plugins import unpinned
from matchwright.policies.dispatch.city import without_stints
from matchwright.policies.policy import Policy
from matchwright.policies.rules import fit_rule
from matchwright.serving.export import Served


@dataclass(frozen=True, eq=False)
class Baseline:
    """The backtest that served days are held against."""

    episodes: Episodes
    optima: Optima
    values: dict[str, Floats]  # [E] what each served policy earns in them, by its fingerprint
    source: str  # in words

    def take(self, kept: list[int]) -> "Baseline":
        values = {key: earned[kept] for key, earned in self.values.items()}
        return Baseline(self.episodes.take(kept), self.optima.take(self.episodes, kept), values, self.source)


def values_of(policy: Policy, episodes: Episodes) -> Floats:
    """[E] what the policy earns in each episode."""
    return player_for(policy, episodes).rollout(episodes, seed=0).value


_TAIL = 0.002
"""The chance that an unchanged day falls beyond one limit. There are eight, so a day's is under 2%."""


@dataclass(frozen=True)
class Limits:
    """A figure in the backtest: its mean and range, and the limits beyond which a day raises an alarm."""

    mean: float
    least: float
    most: float
    alarm_below: float
    alarm_above: float | None


def find_limits(backtest: Figures) -> dict[str, Limits]:
    """A figure that the backtest never measured has none."""
    value = backtest.value
    found = {
        "value": _floor(value, nearest=0.1 * value.mean(), farthest=0.4 * value.min()),
        "ratio": _floor(backtest.ratio, nearest=0.05, farthest=0.15),
    }
    for name, nearest, farthest in (("arrivals", 2, 2), ("level", 1.2, 1.5), ("capacity", 1.2, 1.5)):
        sample = getattr(backtest, name)
        if np.any(sample > 0):
            found[name] = _band(sample[sample > 0], nearest, farthest)
    return found


def _floor(sample: Floats, nearest: float, farthest: float) -> Limits:
    low = _lower_limit(sample, nearest, farthest)
    return Limits(float(sample.mean()), float(sample.min()), float(sample.max()), low, None)


def _band(sample: Floats, nearest: float, farthest: float) -> Limits:
    """On a log scale, where `nearest` and `farthest` are factors."""
    low, high = (
        math.exp(side * _lower_limit(side * np.log(sample), math.log(nearest), math.log(farthest)))
        for side in (1, -1)
    )
    return Limits(float(sample.mean()), float(sample.min()), float(sample.max()), low, high)


def _lower_limit(sample: Floats, nearest: float, farthest: float) -> float:
    """Student's prediction limit for one more day, or the sample's own quantile where its tail is longer.

    A steady figure would make it trip on a trifle, so it is at least `nearest` below the mean.
    A few days would make it too loose for anything to trip, so it is at most `farthest` below the lowest.
    """
    count = len(sample)
    margin = stdtrit(count - 1, 1 - _TAIL) * sample.std(ddof=1) * math.sqrt(1 + 1 / count)
    limit = min(sample.mean() - margin, np.quantile(sample, _TAIL))
    return float(min(max(limit, sample.min() - farthest), sample.mean() - nearest))


FEWEST_DAYS = 3
_SUPPLY = {"matching": "The total capacity", "dispatch": "The mean number of vehicles on shift"}
_LEAST_GAP, _LEAST_DOUBLE_BOOKED = 0.15, 0.1
"""Shares of a day's arrivals, and of its matches, up to which neither raises an alarm."""

_WHOLE_DAY = 0.9
"""A day that has a smaller share of a usual day's episodes is still under way, or was cut off by --last."""


@dataclass(frozen=True)
class Alarm:
    """One reason to look at a day."""

    kind: str  # value, ratio, arrivals, level, capacity, resource, gap, double-booked or silence
    message: str


@dataclass(frozen=True)
class Day:
    """Figures are the means of the day's episodes."""

    day: str  # its date, or the id of its only episode
    episodes: int
    policy: str  # as the backtest's verdict names it
    version: int | None  # in the registry
    value: float
    greedy: float  # with moves, the rule `planned`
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
    """The served days, oldest first, and how the roster has changed."""

    days: list[Day]
    exact: bool  # whether hindsight is the optimum, and not a bound on it
    baseline_days: int
    new_resources: list[str]  # in the newest day, and never in the backtest
    missing_resources: list[str]  # in each of the backtest's last episodes, and not in the newest day


def judge(served: Served, baseline: Baseline) -> Judgement:
    """Hold each day that was `served` against the limits that the `baseline` sets for its policy."""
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
    greedy = day_means(values_of(fit_rule(problem.yardstick, problem, None), episodes), days)
    limits = {
        key: find_limits(measure(baseline.episodes, problem, past_days, values, baseline.optima.value))
        for key, values in baseline.values.items()
    }
    causes = zip(
        _gaps(episodes, days, baseline.episodes, past_days),
        _double_bookings(served, days),
        _vanished(served, days, baseline, past_days),
        strict=True,
    )
    is_judged = now.episodes >= _WHOLE_DAY * np.median(np.bincount(past_days))

    found = []
    for number, (ratio, its_causes) in enumerate(zip(now.ratio.tolist(), causes, strict=True)):
        own = np.flatnonzero(days == number)
        row = served.rows[own[-1]]
        policy = served.policies[row.policy]
        day = Day(
            day=row.id if past_days.max() + 1 == len(past_days) else _date(episodes, own[0]),
            episodes=len(own),
            policy=unpinned(policy.name) if policy.is_rule else NETWORK,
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
            day.alarms.extend(chain(*its_causes, _strays(day, _SUPPLY[problem.environment.name])))
            if served.is_resized[own].any():  # hindsight has a late top-up from the start
                day.alarms[:] = [alarm for alarm in day.alarms if alarm.kind != "ratio"]
        found.append(day)

    newest = listed_resources(episodes.take(np.flatnonzero(days == days.max())))
    newest = without_stints(newest)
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


def _gaps(served: Episodes, days: Offsets, past: Episodes, past_days: Offsets) -> list[list[Alarm]]:
    """A feed that dies in mid-day leaves too many arrivals for their number to stray."""
    if not (served.has_clock and past.has_clock and past.arrival_start[-1]):
        return [[] for _ in range(days.max() + 1)]
    usual = 1.5 * max(gap.share for gap in longest_gaps(past, past_days, past))
    alarms: list[list[Alarm]] = []
    for gap, count in zip(
        longest_gaps(served, days, past), np.bincount(days, served.arrival_counts), strict=True
    ):
        by_chance = 1 - (_TAIL / (count + 1)) ** (1 / max(count, 1))
        since, until = (
            f"{datetime.fromtimestamp(time // SECOND, UTC):%H:%M}" for time in (gap.since, gap.until)
        )
        message = (
            f"Nothing arrived from {since} to {until}, when {gap.share:.0%} of a day's arrivals usually do."
        )
        alarms.append([Alarm("gap", message)] if gap.share > max(_LEAST_GAP, usual, by_chance) else [])
    return alarms


def _double_bookings(served: Served, days: Offsets) -> list[list[Alarm]]:
    episodes, alarms = served.episodes, []
    matches = np.bincount(days[owners(episodes.arrival_start)], episodes.chosen != SKIP, days.max() + 1)
    for late, count in zip(np.bincount(days, served.double_booked), matches, strict=True):
        message = f"Jobs ran late, and left no room for {late:,.0f} of the {count:,.0f} matches."
        alarms.append(
            [Alarm("double-booked", message)] if late > max(2, _LEAST_DOUBLE_BOOKED * count) else []
        )
    return alarms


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


def _strays(day: Day, supply: str) -> list[Alarm]:
    """Causes come before their effects."""
    alarms = []
    for kind, subject in (
        ("level", "A typical arrival was worth"),
        ("arrivals", "The number of arrivals was"),
        ("capacity", f"{supply} was"),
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
