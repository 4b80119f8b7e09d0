"""Each served day's figures against the limits that its policy's backtest sets."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
from scipy.special import stdtrit

from matchwright.bounds import Optima
from matchwright.bounds.optima import ratios
from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.data.wall_clock import DAY, day_means, day_numbers, wall_spans, wall_times
from matchwright.errors import InputError
from matchwright.evaluation.alterations import time_spans
from matchwright.evaluation.brief import amount, counted, percent
from matchwright.evaluation.environments import matching, specifics
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.rollouts import player_for
from matchwright.layout import NETWORK
from matchwright.plugins import unpinned
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import replay
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait
from matchwright.serving.export import Served

FEWEST_DAYS = 3

_TAIL = 0.002
"""The chance that an unchanged day falls beyond one limit. There are eight, so a day's is under 2%."""

_LEAST_GAP, _LEAST_DOUBLE_BOOKED = 0.15, 0.1
"""Shares of a day's arrivals, and of its matches, up to which neither raises an alarm."""

_WHOLE_DAY = 0.9
"""A day that has a smaller share of a usual day's episodes is still under way, or was cut off by --last."""

_MAIN_SHARE, _STEADY_SHARE = 0.05, 0.99
"""A main resource earns this share of the hindsight value, and is there on this share of the days."""

_STEADY_EDGES = 8
"""A resource with this many edges on a usual day has none by chance on about one day in 3,000."""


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


@dataclass(frozen=True)
class Limits:
    """A figure in the backtest: its mean and range, and the limits beyond which a day raises an alarm."""

    mean: float
    least: float
    most: float
    alarm_below: float
    alarm_above: float | None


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
    level: float | None  # of values: the geometric mean of each arrival's best, if any is above 0
    capacity: float  # of all resources together, each for the share of the episode that it is on shift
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


def values_of(policy: Policy, episodes: Episodes) -> Floats:
    """[E] what the policy earns in each episode."""
    return player_for(policy, episodes).rollout(episodes, seed=0).value


def judge(served: Served, baseline: Baseline) -> Judgement:
    """Hold each day that was `served` against the limits that the `baseline` sets for its policy."""
    episodes, problem, past = served.episodes, served.problem, baseline.episodes
    days, past_days = day_numbers(episodes), day_numbers(past)
    # Episodes are gathered into days only if both sides have days of several, so that like meets like.
    are_gathered = days.max() + 1 < len(days) and past_days.max() + 1 < len(past_days)
    if not are_gathered:
        days, past_days = np.arange(len(days)), np.arange(len(past_days))
    if (past_count := int(past_days.max()) + 1) < FEWEST_DAYS:
        raise InputError(
            f"{baseline.source} has {counted(past_count, 'day')}, and a range needs {FEWEST_DAYS}. "
            "Give a longer log with --baseline DATA, and --cut if it is one stream."
        )
    optima = solve_with_progress(episodes, problem)
    earned = np.bincount(owners(episodes.arrival_start), served.earned, len(episodes)).astype(np.float64)
    figures = _measure(episodes, problem, days, earned, optima.value)
    figures["greedy"] = day_means(values_of(fit_rule(problem.yardstick, problem, None), episodes), days)
    limits = {
        key: _find_limits(_measure(past, problem, past_days, values, baseline.optima.value))
        for key, values in baseline.values.items()
    }
    causes = [
        *_gaps(episodes, days, past, past_days),
        *_double_bookings(served, days),
        *_vanished(served, days, baseline, past_days),
    ]

    found = []
    for number in range(days.max() + 1):
        own = np.flatnonzero(days == number)
        row = served.rows[own[-1]]
        policy = served.policies[row.policy]
        measured: dict[str, Any] = {kind: float(one[number]) for kind, one in figures.items()}
        if math.isnan(measured["level"]):
            measured["level"] = None
        day = Day(
            day=_date(episodes, own[0]) if are_gathered else row.id,
            episodes=len(own),
            policy=unpinned(policy.name) if policy.is_rule else NETWORK,
            version=row.version,
            **measured,
            backtest=limits[row.policy],
            judged=bool(len(own) >= _WHOLE_DAY * np.median(np.bincount(past_days))),
            alarms=[],
        )
        if day.judged:
            day.alarms.extend(alarm for its_day, alarm in causes if its_day == number)
            day.alarms.extend(_strays(day, specifics(problem).SUPPLY, any(served.is_resized[own])))
        found.append(day)

    newest = specifics(problem).own_names(_listed(episodes.take(np.flatnonzero(days == days.max()))))
    known = set(_listed(past))
    regulars = known.intersection(*(_listed(past.take([one])) for one in range(len(past))[-FEWEST_DAYS:]))
    new, missing = [name for name in newest if name not in known], sorted(regulars - set(newest))
    return Judgement(found, bool(optima.exact.all()), past_count, new, missing)


def _date(episodes: Episodes, episode: int) -> str:
    start = int(time_spans(episodes)[0][episode])
    return datetime.fromtimestamp(start // SECOND, ZoneInfo(episodes.time_zone)).date().isoformat()


def _listed(episodes: Episodes) -> list[str]:
    """The resources with capacity in some episode."""
    return [episodes.resource_ids[index] for index in np.unique(episodes.resource[episodes.capacity > 0])]


def _measure(
    episodes: Episodes, problem: Problem, days: Offsets, value: Floats, hindsight: Floats
) -> dict[str, Floats]:
    """[D] the figures of `Day`, from each episode's `value` and `hindsight` value."""
    supply = np.bincount(
        owners(episodes.resource_start), episodes.capacity * _on_shift(episodes), len(episodes)
    )
    totals = {"value": value, "hindsight": hindsight, "arrivals": episodes.arrival_counts, "capacity": supply}
    figures = {kind: day_means(np.asarray(one, np.float64), days) for kind, one in totals.items()}
    figures["ratio"] = ratios(figures["value"], figures["hindsight"])

    # A geometric mean halves when the values do, and one huge value hardly moves it.
    best = np.zeros(episodes.arrival_start[-1])
    np.maximum.at(best, *specifics(problem).offers(episodes, problem)[:2])
    day, count = days[owners(episodes.arrival_start)][best > 0], days.max() + 1
    with np.errstate(invalid="ignore"):
        level = np.exp(np.bincount(day, np.log(best[best > 0]), count) / np.bincount(day, minlength=count))
    return figures | {"level": level}


def _on_shift(episodes: Episodes) -> Floats:
    """[R] the share of its episode."""
    if episodes.start is None or episodes.end is None:
        return np.ones(len(episodes.capacity))
    opens, closes = (times[owners(episodes.resource_start)] for times in (episodes.start, episodes.end))
    start = opens if episodes.shift_start is None else episodes.shift_start.clip(opens, closes)
    end = closes if episodes.shift_end is None else episodes.shift_end.clip(start, closes)
    breaks = np.zeros((len(start), 0, 2)) if episodes.breaks is None else episodes.breaks
    resting = np.diff(breaks.clip(start[:, None, None], end[:, None, None])).sum(axis=(1, 2))
    return (end - start - resting) / (closes - opens)


def _find_limits(backtest: dict[str, Floats]) -> dict[str, Limits]:
    """A figure that the backtest never measured has none."""

    def limits(sample: Floats, low: float, high: float | None = None) -> Limits:
        return Limits(float(sample.mean()), float(sample.min()), float(sample.max()), low, high)

    value, ratio = backtest["value"], backtest["ratio"]
    found = {
        "value": limits(value, _lower_limit(value, nearest=0.1 * value.mean(), farthest=0.4 * value.min())),
        "ratio": limits(ratio, _lower_limit(ratio, nearest=0.05, farthest=0.15)),
    }
    # These are on a log scale, so the nearest and the farthest limits are factors.
    for kind, factors in {"arrivals": (2, 2), "level": (1.2, 1.5), "capacity": (1.2, 1.5)}.items():
        if len(sample := backtest[kind][backtest[kind] > 0]):
            ends = (side * _lower_limit(side * np.log(sample), *map(math.log, factors)) for side in (1, -1))
            found[kind] = limits(sample, *map(math.exp, ends))
    return found


def _lower_limit(sample: Floats, nearest: float, farthest: float) -> float:
    """Student's prediction limit for one more day, or the sample's own quantile where its tail is longer.

    A steady figure would make it trip on a trifle, so it is at least `nearest` below the mean.
    A few days would make it too loose for anything to trip, so it is at most `farthest` below the lowest.
    """
    count = len(sample)
    margin = stdtrit(count - 1, 1 - _TAIL) * sample.std(ddof=1) * math.sqrt(1 + 1 / count)
    limit = min(sample.mean() - margin, np.quantile(sample, _TAIL))
    return float(min(max(limit, sample.min() - farthest), sample.mean() - nearest))


def _strays(day: Day, supply: str, is_resized: bool) -> Iterator[Alarm]:
    """Causes come before their effects."""
    subjects = {
        "level": "A typical arrival was worth",
        "arrivals": "The number of arrivals was",
        "capacity": f"{supply} was",
    }
    for kind, subject in subjects.items():
        figure, limits = getattr(day, kind), day.backtest.get(kind)
        if figure is not None and limits and not limits.alarm_below <= figure <= (limits.alarm_above or 0):
            yield Alarm(kind, f"{subject} {_against(figure, limits)}")
    value, ratio, usual = day.backtest["value"], day.backtest["ratio"], day.backtest.get("arrivals")
    # A quiet day earns less through no fault of the policy.
    if day.value < value.alarm_below * (min(1.0, day.arrivals / usual.mean) if usual else 1.0):
        yield Alarm("value", f"It earned {_against(day.value, value)}")
    if day.ratio < ratio.alarm_below and not is_resized:  # hindsight has a late top-up from the start
        shares = f"{percent(day.ratio)} of hindsight, against {percent(ratio.least)} to {percent(ratio.most)}"
        yield Alarm("ratio", f"It earned {shares} in the backtest.")


def _against(figure: float, limits: Limits) -> str:
    numbers = (figure, limits.least, limits.most)
    own, least, most = (f"{one:,.0f}" if one.is_integer() else amount(one) for one in numbers)
    return f"{own}, against {least if least == most else f'{least} to {most}'} in the backtest."


def _gaps(served: Episodes, days: Offsets, past: Episodes, past_days: Offsets) -> Iterator[tuple[int, Alarm]]:
    """A feed that dies in mid-day leaves too many arrivals for their number to stray."""
    if not (served.has_clock and past.has_clock and past.arrival_start[-1]):
        return
    usual = 1.5 * max(share for share, *_ in _longest_gaps(past, past_days, past))
    counts = np.bincount(days, served.arrival_counts)
    for day, (share, *ends) in enumerate(_longest_gaps(served, days, past)):
        by_chance = 1 - (_TAIL / (counts[day] + 1)) ** (1 / max(counts[day], 1))
        if share > max(_LEAST_GAP, usual, by_chance):
            hours = " to ".join(f"{datetime.fromtimestamp(time // SECOND, UTC):%H:%M}" for time in ends)
            message = f"Nothing arrived from {hours}, when {share:.0%} of a day's arrivals usually do."
            yield day, Alarm("gap", message)


def _longest_gaps(episodes: Episodes, days: Offsets, usual: Episodes) -> list[tuple[float, int, int]]:
    """For each day, the gap that holds the largest share of a `usual` day's arrivals, and its wall times."""
    times_of_day, times = np.sort(wall_times(usual) % DAY), wall_times(episodes)
    gaps, totals = [(0, 0, 0)] * (days.max() + 1), np.zeros(days.max() + 1)
    for index, (day, start, end) in enumerate(zip(days, *wall_spans(episodes), strict=True)):
        marks = np.concatenate(([start], times[slice(*episodes.arrival_start[index : index + 2])], [end]))
        counts = np.diff(marks // DAY * len(times_of_day) + np.searchsorted(times_of_day, marks % DAY))
        at = counts.argmax()
        gaps[day] = max(gaps[day], (counts[at], int(marks[at]), int(marks[at + 1])))
        totals[day] += counts.sum()
    return [(count / max(totals[day], 1), since, until) for day, (count, since, until) in enumerate(gaps)]


def _double_bookings(served: Served, days: Offsets) -> Iterator[tuple[int, Alarm]]:
    episodes, late = served.episodes, np.bincount(days, served.double_booked)
    matches = np.bincount(days[owners(episodes.arrival_start)], episodes.chosen != SKIP, len(late))
    for day in np.flatnonzero(late > np.maximum(2, _LEAST_DOUBLE_BOOKED * matches)).tolist():
        message = f"Jobs ran late, and left no room for {late[day]:,.0f} of the {matches[day]:,.0f} matches."
        yield day, Alarm("double-booked", message)


def _vanished(
    served: Served, days: Offsets, baseline: Baseline, past_days: Offsets
) -> Iterator[tuple[int, Alarm]]:
    """Resources with no edges are alike, so none of them is a main one."""
    past, plan = baseline.episodes, baseline.optima.choice
    if not (len(past.value) and served.problem.has(Trait.SINGLE_RESOURCES)):
        return
    gains = replay(past, served.problem, plan).gain[plan != SKIP]
    if gains.sum() <= 0:
        return
    shares = np.bincount(past.resource[past.matched_rows(plan)], gains) / gains.sum()
    for index in np.flatnonzero(shares >= min(_MAIN_SHARE, shares.max()))[:100]:
        name = past.resource_ids[index]
        capacity, edges = _presence(past, past_days, name)
        if np.mean(capacity > 0) < _STEADY_SHARE:
            continue
        always_has_edges = np.mean(edges > 0) >= _STEADY_SHARE and edges.mean() >= _STEADY_EDGES
        subject = f"The resource {name}, which carried {shares[index]:.0%} of the backtest's hindsight value,"
        for day, (has_capacity, has_edges) in enumerate(
            zip(*_presence(served.episodes, days, name), strict=True)
        ):
            if not has_capacity:
                yield day, Alarm("resource", f"{subject} is off the roster or has no capacity.")
            elif always_has_edges and not has_edges:
                yield day, Alarm("resource", f"{subject} had no edge. It may be paused.")


def _presence(episodes: Episodes, days: Offsets, name: str) -> tuple[np.ndarray, np.ndarray]:
    """[D] a resource's capacity and its number of edges, summed over each day."""
    is_its = matching.is_named(episodes, name)
    day, count = days[owners(episodes.resource_start)][is_its], days.max() + 1
    edges = np.bincount(episodes.edge_rows(), minlength=len(is_its))
    return np.bincount(day, episodes.capacity[is_its], count), np.bincount(day, edges[is_its], count)
