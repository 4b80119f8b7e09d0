"""What to know of a log before training on it: its sizes, doubtful signs and headroom."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import numpy as np

from matchwright.backtest import statistics
from matchwright.backtest.wording import counted, percent
from matchwright.episodes.arrays import SKIP, Episodes, Floats, owners
from matchwright.episodes.measures import edge_counts, edge_worths, spread_sample
from matchwright.episodes.parts import cut_into_parts
from matchwright.episodes.tables.notes import Doubt
from matchwright.problems import Problem

_SAMPLE_EDGES = 200_000
_SAMPLE_EPISODES = 500
_SAMPLE_PROGRAMMES = 50
_ARRIVALS_TO_HALVE = 1000
# Each solves a programme many times an episode, which a quick look cannot wait for.
_SLOW_RULES = ("resolve", "secretary")


@dataclass(frozen=True)
class Spread:
    least: float
    median: float
    most: float


@dataclass(frozen=True)
class Sizes:
    episodes: int
    resources: int
    arrivals: int
    edges: int
    fixed_roster: bool
    resources_per_episode: Spread
    arrivals_per_episode: Spread
    edges_per_arrival: Spread
    capacity: Spread
    value: Spread | None
    first_time: str | None
    last_time: str | None


@dataclass(frozen=True)
class Headroom:
    """Mean ratios on later episodes, of rules that were fitted on earlier ones."""

    episodes: int
    arrivals: int
    fitted: bool
    optimum: float
    exact: bool
    ratios: dict[str, float]  # best first
    best_rule: str
    headroom: float  # one less the best rule's ratio
    best_online: float | None  # the ratio of the best online policy, where it can be computed
    chosen: float | None  # the ratio of what was really chosen


def measure(episodes: Episodes, problem: Problem) -> Sizes:
    def spread(numbers: np.ndarray) -> Spread:
        return Spread(float(numbers.min()), float(np.median(numbers)), float(numbers.max()))

    def stamp(microseconds: int) -> str:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(microseconds))
        return moment.isoformat(timespec="seconds")

    return Sizes(
        episodes=len(episodes),
        resources=len(episodes.resource_ids),
        arrivals=int(episodes.arrival_start[-1]),
        edges=len(episodes.value),
        fixed_roster=episodes.has_fixed_roster,
        resources_per_episode=spread(episodes.resource_counts),
        arrivals_per_episode=spread(episodes.arrival_counts),
        edges_per_arrival=spread(np.diff(episodes.edge_start)),
        capacity=spread(episodes.capacity),
        value=spread(edge_worths(episodes, problem)) if len(episodes.value) else None,
        first_time=None if episodes.time is None else stamp(episodes.time.min()),
        last_time=None if episodes.time is None else stamp(episodes.time.max()),
    )


def doubtful_signs(episodes: Episodes, problem: Problem) -> list[Doubt]:
    worth = edge_worths(episodes, problem)
    if not np.any(worth > 0):
        return [Doubt("nothing-to-earn", "No edge has a positive value, so every policy earns 0.")]
    signs = (
        _signs_in_edges(episodes, worth),
        _signs_in_capacities(episodes, problem, worth),
        _signs_in_episodes(episodes),
        _signs_in_choices(episodes),
    )
    return [doubt for doubts in signs for doubt in doubts]


def _signs_in_edges(episodes: Episodes, worth: Floats) -> Iterator[Doubt]:
    degrees = np.diff(episodes.edge_start)
    if len(episodes.resource_ids) > 1 and np.mean(degrees[degrees > 0] == 1) >= 0.99:
        yield Doubt(
            "only-chosen",
            "Arrivals have one edge at most, so this may be a log of only the chosen matches. A policy could "
            "then only accept or skip them. Log every resource that an arrival could have gone to.",
        )
    if (lonely := float(np.mean(degrees == 0))) > 0.9:
        yield Doubt("no-edges", f"{percent(lonely)} of arrivals have no edge. Is part of the edges missing?")
    largest, usual = worth.max(), np.median(worth[worth > 0])
    if largest > 10_000 * usual:
        yield Doubt(
            "outlying-value",
            f"The largest value, {largest:g}, dwarfs the median of {usual:g}. "
            "Is it a code, or in another unit?",
        )
    if (losing := float(np.mean(worth < 0))) > 0.5:
        yield Doubt(
            "negative-values",
            f"{percent(losing)} of values are negative, and no policy takes those. If they are costs, "
            "subtract them from what a match is worth.",
        )


def _signs_in_capacities(episodes: Episodes, problem: Problem, worth: Floats) -> Iterator[Doubt]:
    rows = episodes.edge_rows()
    room = episodes.capacity * (1 + 1e-12)
    if not problem.pooled and np.all(_demand_of_best_edges(episodes, rows, worth) <= room):
        consequence = (
            "" if problem.kind == "coverage" else ", so greedy is optimal and there is nothing to learn"
        )
        yield Doubt(
            "capacity-never-binds",
            f"Capacity never binds: every arrival can have its best edge{consequence}. "
            "Are capacities in the unit of the uses, and for one episode?",
        )
    too_large = float(np.mean(room[rows] == 0 if problem.part_pay else episodes.use > room[rows]))
    if too_large > 0.25:
        yield Doubt(
            "use-above-capacity",
            f"{percent(too_large)} of edges use more than their resource's whole capacity, and can never be "
            "matched. Are capacities given, and in the unit of the uses?",
        )
    is_wanted = np.bincount(episodes.resource, np.bincount(rows, minlength=len(room))) > 0
    if not is_wanted.all():
        name = episodes.resource_ids[int(np.argmin(is_wanted))]
        yield Doubt(
            "idle-resources",
            f"No episode has an edge to {counted(int(np.sum(~is_wanted)), 'resource')}, such as {name!r}.",
        )


def _demand_of_best_edges(episodes: Episodes, rows: np.ndarray, worth: Floats) -> np.ndarray:
    """[R] what each resource would be asked for if every arrival took its first best edge."""
    degrees = np.diff(episodes.edge_start)
    starts = episodes.edge_start[:-1][degrees > 0]
    is_best = worth == np.repeat(np.maximum.reduceat(worth, starts), degrees[degrees > 0])
    best = np.flatnonzero(is_best)
    best = best[np.searchsorted(best, starts)]
    return np.bincount(rows[best], episodes.use[best] * (worth[best] > 0), len(episodes.capacity))


def _signs_in_episodes(episodes: Episodes) -> Iterator[Doubt]:
    counts = episodes.arrival_counts
    if len(episodes) < 3:
        yield Doubt(
            "few-episodes",
            f"With {counted(len(episodes), 'episode')}, training has to cut one into parts, and a backtest "
            "cannot tell luck from skill. If capacities refill, say when with --cut.",
        )
    elif counts[-1] < 0.5 * counts[:-1].min():
        yield Doubt(
            "short-last-episode",
            f"The last episode, {episodes.episode_ids[-1]!r}, has {counted(int(counts[-1]), 'arrival')}, "
            f"and the others at least {counts[:-1].min():,}. If it is unfinished, leave it out.",
        )


def _signs_in_choices(episodes: Episodes) -> Iterator[Doubt]:
    if episodes.chosen is None:
        return
    arrival = owners(episodes.edge_start)
    taken = np.flatnonzero(episodes.edge_resource == episodes.chosen[arrival])
    if strays := int(np.sum(episodes.chosen != SKIP)) - len(taken):
        yield Doubt(
            "chosen-without-edge",
            f"For {counted(strays, 'arrival')}, the chosen resource is not among the edges. "
            "Are edges missing?",
        )
    used = np.bincount(episodes.edge_rows()[taken], episodes.use[taken], len(episodes.capacity))
    if (over := np.flatnonzero(used > episodes.capacity * (1 + 1e-9))).size:
        row = int(over[0])
        name = episodes.resource_ids[episodes.resource[row]]
        yield Doubt(
            "chosen-above-capacity",
            f"What was chosen uses {used[row]:g} of the resource {name!r}, whose capacity is "
            f"{episodes.capacity[row]:g}. Are the capacities and the problem's variant right?",
        )


def find_headroom(episodes: Episodes, problem: Problem) -> Headroom:
    """The gap to the optimum bounds what any policy can add; an online one wins only a part of it."""
    from matchwright.backtest.plays import YARDSTICK
    from matchwright.policies.play import play, replay
    from matchwright.policies.rules import fit_rule, needs_fit, suitable_rules
    from matchwright.simulator.optimum import needs_integer_programme, solve_optima

    earlier, later = _halves(episodes)
    if needs_integer_programme(later, problem):
        later = spread_sample(later, _SAMPLE_EDGES, _SAMPLE_PROGRAMMES)
    optima = solve_optima(later, problem)

    def ratio(value: Floats) -> float:
        return float(statistics.ratios(value, optima.value).mean())

    ratios = {
        name: ratio(play(fit_rule(name, problem, earlier if needs_fit(name) else None), later).value)
        for name in suitable_rules(problem, earlier or later)
        if name not in _SLOW_RULES
        and (earlier or not needs_fit(name))
        and (name != YARDSTICK or episodes.has_fixed_roster)
    }
    best_online = ratios.pop(YARDSTICK, None)
    ratios = dict(sorted(ratios.items(), key=lambda pair: -round(pair[1], 12)))
    best = next(iter(ratios))
    return Headroom(
        episodes=len(later),
        arrivals=int(later.arrival_start[-1]),
        fitted=earlier is not None,
        optimum=float(optima.value.mean()),
        exact=bool(optima.exact.all()),
        ratios=ratios,
        best_rule=best,
        headroom=max(0.0, round(1 - ratios[best], 12)),
        best_online=best_online,
        chosen=None if later.chosen is None else ratio(replay(later, problem, later.chosen).value),
    )


def _halves(episodes: Episodes) -> tuple[Episodes | None, Episodes]:
    """Samples of the earlier and the later half. One short episode is too little to fit on."""
    if len(episodes) > 1:
        earlier, later = (episodes.take(half) for half in np.array_split(np.arange(len(episodes)), 2))
    elif (count := int(episodes.arrival_counts[0])) >= _ARRIVALS_TO_HALVE:
        earlier, later = cut_into_parts(episodes, [count // 2, count - count // 2], np.random.default_rng(0))
    else:
        return None, episodes
    return _sample(earlier), _sample(later)


def _sample(episodes: Episodes) -> Episodes:
    sample = spread_sample(episodes, _SAMPLE_EDGES, _SAMPLE_EPISODES)
    if len(sample) > 1 or edge_counts(sample)[0] <= 2 * _SAMPLE_EDGES or sample.arrival_counts[0] < 2:
        return sample
    count = max(1, int(np.searchsorted(sample.edge_start, _SAMPLE_EDGES)) - 1)
    return cut_into_parts(sample, [count, int(sample.arrival_counts[0]) - count], np.random.default_rng(0))[0]
