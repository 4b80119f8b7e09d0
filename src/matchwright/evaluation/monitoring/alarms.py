"""Each served day's figures against the limits that its policy's backtest sets."""

import math
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo

import numpy as np
from scipy.special import stdtrit

from matchwright.bounds import Optima
from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.data.days import day_means, day_numbers
from matchwright.data.measures import edge_worths
from matchwright.errors import InputError
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.rollouts import player_for
from matchwright.evaluation.statistics import ratios
from matchwright.evaluation.wording import amount, counted, percent
from matchwright.layout import NETWORK
from matchwright.plugins import unpinned
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import replay
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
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


_MAIN_SHARE = 0.05
_STEADY_SHARE = 0.99
_STEADY_EDGES = 8
"""A resource with this many edges on a usual day has none by chance on about one day in 3,000."""


@dataclass(frozen=True, eq=False)
class Figures:
    """[D] for each day, the mean of its episodes."""

    episodes: Offsets  # how many
    value: Floats
    hindsight: Floats
    arrivals: Floats
    level: Floats  # of values: the geometric mean of each arrival's best; NaN if none is above 0
    capacity: Floats  # of all resources together; in dispatch, the number of vehicles

    @property
    def ratio(self) -> Floats:
        return ratios(self.value, self.hindsight)


def measure(episodes: Episodes, problem: Problem, days: Offsets, value: Floats, hindsight: Floats) -> Figures:
    """Each day's figures.

    Args:
        episodes: Of the backtest, or as they were served.
        problem: Their rules.
        days: [E] the day of each episode, from 0.
        value: [E] what the policy earned.
        hindsight: [E] the optimum, or a bound on it.
    """
    capacity = np.bincount(owners(episodes.resource_start), episodes.capacity, len(episodes))
    return Figures(
        episodes=np.bincount(days),
        value=day_means(value, days),
        hindsight=day_means(hindsight, days),
        arrivals=day_means(episodes.arrival_counts.astype(np.float64), days),
        level=_levels(episodes, problem, days),
        capacity=day_means(capacity.astype(np.float64), days),
    )


def _levels(episodes: Episodes, problem: Problem, days: Offsets) -> Floats:
    """A geometric mean halves when the values do, and one huge value hardly moves it."""
    best = episodes.trip_value
    if best is None:
        best = np.zeros(episodes.arrival_start[-1])
        np.maximum.at(best, owners(episodes.edge_start), edge_worths(episodes, problem))
    day, count = days[owners(episodes.arrival_start)][best > 0], days.max() + 1
    with np.errstate(invalid="ignore"):
        return np.exp(np.bincount(day, np.log(best[best > 0]), count) / np.bincount(day, minlength=count))


@dataclass(frozen=True)
class MainResource:
    """One that earns a large part of the hindsight value, and is there on practically every day."""

    name: str
    share: float
    always_has_edges: bool


def main_resources(
    episodes: Episodes, problem: Problem, days: Offsets, plan: np.ndarray
) -> list[MainResource]:
    """`plan` holds the choices of hindsight. Resources with no edges are alike, so none is a main one."""
    if not len(episodes.value):
        return []
    matched = plan != SKIP
    rows = episodes.resource_start[owners(episodes.arrival_start)][matched] + plan[matched]
    earned = np.bincount(episodes.resource[rows], replay(episodes, problem, plan).gain[matched])
    if earned.sum() <= 0:
        return []
    shares, found = earned / earned.sum(), []
    for index in np.flatnonzero(shares >= min(_MAIN_SHARE, shares.max()))[:100]:
        name = episodes.resource_ids[index]
        capacity, edges = presence(episodes, days, name)
        if np.mean(capacity > 0) >= _STEADY_SHARE:
            is_steady = np.mean(edges > 0) >= _STEADY_SHARE and edges.mean() >= _STEADY_EDGES
            found.append(MainResource(name, float(shares[index]), bool(is_steady)))
    return found


def presence(episodes: Episodes, days: Offsets, name: str) -> tuple[np.ndarray, np.ndarray]:
    """[D] a resource's capacity and its number of edges, summed over each day."""
    is_its = np.array([other == name for other in episodes.resource_ids], np.bool_)[episodes.resource]
    day, count = days[owners(episodes.resource_start)][is_its], days.max() + 1
    edges = np.bincount(episodes.edge_rows(), minlength=len(is_its))
    return np.bincount(day, episodes.capacity[is_its], count), np.bincount(day, edges[is_its], count)


def listed_resources(episodes: Episodes) -> list[str]:
    """Those with capacity in some episode."""
    return [episodes.resource_ids[index] for index in np.unique(episodes.resource[episodes.capacity > 0])]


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
_SUPPLY = {"matching": "The total capacity", "dispatch": "The number of vehicles"}
_WHOLE_DAY = 0.9
"""A day that has a smaller share of a usual day's episodes is still under way, or was cut off by --last."""


@dataclass(frozen=True)
class Alarm:
    """One reason to look at a day."""

    kind: str  # value, ratio, arrivals, level, capacity, resource or silence
    message: str


@dataclass(frozen=True)
class Day:
    """Figures are the means of the day's episodes."""

    day: str  # its date, or the id of its only episode
    episodes: int
    policy: str  # as the backtest's verdict names it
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
            day.alarms.extend(vanished[number] + _strays(day, _SUPPLY[problem.environment.name]))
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
