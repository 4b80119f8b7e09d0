"""What is measured of each day, alike for the backtest's and for those that were served."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from matchwright.data.arrays import SKIP, Episodes, Floats, Offsets, owners
from matchwright.data.measures import edge_worths
from matchwright.data.wall_clock import DAY, day_means, wall_spans, wall_times
from matchwright.evaluation.statistics import ratios
from matchwright.policies.rollout import replay
from matchwright.problems import Problem, Trait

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
    capacity: Floats  # of all resources together, each for the share of the episode that it is on shift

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
    capacity = np.bincount(
        owners(episodes.resource_start), episodes.capacity * _on_shift(episodes), len(episodes)
    )
    return Figures(
        episodes=np.bincount(days),
        value=day_means(value, days),
        hindsight=day_means(hindsight, days),
        arrivals=day_means(episodes.arrival_counts.astype(np.float64), days),
        level=_levels(episodes, problem, days),
        capacity=day_means(capacity.astype(np.float64), days),
    )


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


class Gap(NamedTuple):
    """A stretch with no arrival, between two wall times."""

    share: float  # of its day's arrivals that usually come then
    since: int
    until: int


def longest_gaps(episodes: Episodes, days: Offsets, usual: Episodes) -> list[Gap]:
    """For each of the `days` of `episodes`, the gap in which most arrivals come on the `usual` days."""
    times_of_day, times = np.sort(wall_times(usual) % DAY), wall_times(episodes)
    gaps, totals = [Gap(0.0, 0, 0)] * (days.max() + 1), np.zeros(days.max() + 1)
    for index, (day, start, end) in enumerate(zip(days, *wall_spans(episodes), strict=True)):
        marks = np.concatenate(([start], times[slice(*episodes.arrival_start[index : index + 2])], [end]))
        counts = np.diff(marks // DAY * len(times_of_day) + np.searchsorted(times_of_day, marks % DAY))
        at = counts.argmax()
        gaps[day], totals[day] = (
            max(gaps[day], Gap(counts[at], *marks[at : at + 2].tolist())),
            totals[day] + counts.sum(),
        )
    return [gap._replace(share=gap.share / max(total, 1)) for gap, total in zip(gaps, totals, strict=True)]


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
    if not (len(episodes.value) and problem.has(Trait.SINGLE_RESOURCES)):
        return []
    gains = replay(episodes, problem, plan).gain[plan != SKIP]
    earned = np.bincount(episodes.resource[episodes.matched_rows(plan)], gains)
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
