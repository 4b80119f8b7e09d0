"""What to know of a log before training on it: its sizes and doubtful signs."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.data.measures import edge_worths
from matchwright.evaluation.wording import counted, percent
from matchwright.problems import Problem, Trait
from matchwright.readers.notes import Doubt

SINGLE_EDGES = (
    "Arrivals have one edge at most, so this may be a log of only the chosen matches. A policy could then "
    "only accept or skip them."
)
GIVE_POSSIBLE_MATCHES = (
    "Log every resource that an arrival could have gone to. Or give the possible matches by type, as a table "
    "of type, resource and value in place of your log, and add --arrivals LOG --column type=YOURS "
    "--column chosen=YOURS. If that column is called resource, write --column arrivals.chosen=resource."
)

_SHORT_TRIP = 60
_STRAY_SHARE = 0.02  # of the median episode's arrivals


@dataclass(frozen=True)
class Spread:
    """The range of a figure over a log."""

    least: float
    median: float
    most: float


@dataclass(frozen=True)
class Sizes:
    """How large a log is, in all and by episode."""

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
    has_clock: bool
    places: int
    duration: Spread | None  # of jobs or trips, in seconds


def measure(episodes: Episodes, problem: Problem) -> Sizes:
    """The sizes that `check` prints."""

    def spread(numbers: np.ndarray) -> Spread:
        return Spread(float(numbers.min()), float(np.median(numbers)), float(numbers.max()))

    def stamp(microseconds: int) -> str:
        moment = datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=int(microseconds))
        return moment.astimezone(ZoneInfo(episodes.time_zone)).isoformat(timespec="seconds")

    worth = _worths(episodes, problem)
    seconds = episodes.duration if episodes.trip_duration is None else episodes.trip_duration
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
        value=spread(worth) if len(worth) else None,
        first_time=None if episodes.time is None else stamp(episodes.time.min()),
        last_time=None if episodes.time is None else stamp(episodes.time.max()),
        has_clock=episodes.has_clock,
        places=len(episodes.place_ids),
        duration=spread(seconds) if seconds is not None and len(seconds) else None,
    )


def _worths(episodes: Episodes, problem: Problem) -> Floats:
    return edge_worths(episodes, problem) if episodes.trip_value is None else episodes.trip_value


def doubtful_signs(episodes: Episodes, problem: Problem) -> list[Doubt]:
    """What in the episodes suggests a wrong unit, a missing table, or a log with nothing to learn."""
    worth = _worths(episodes, problem)
    if not np.any(worth > 0):
        return [Doubt("nothing-to-earn", "No value is positive, so every policy earns 0.")]
    signs = _SIGNS[problem.environment.name](episodes, problem, worth)
    return [*signs, *_signs_in_episodes(episodes), *_signs_in_shifts(episodes)]


def _signs_in_matching(episodes: Episodes, problem: Problem, worth: Floats) -> Iterator[Doubt]:
    yield from _signs_in_edges(episodes)
    yield from _signs_in_values(worth)
    yield from _signs_in_capacities(episodes, problem, worth)
    yield from _signs_in_choices(episodes)


def _signs_in_dispatch(episodes: Episodes, problem: Problem, worth: Floats) -> Iterator[Doubt]:
    yield from _signs_in_values(worth)
    yield from _signs_in_trips(episodes, problem)


_SIGNS = {"matching": _signs_in_matching, "dispatch": _signs_in_dispatch}


def has_single_edges(episodes: Episodes) -> bool:
    """Whether there are several resources, and yet an arrival can hardly ever go to more than one."""
    degrees = np.diff(episodes.edge_start)
    if len(episodes.resource_ids) < 2 or not degrees.any() or episodes.option is not None:
        return False
    return bool(np.mean(degrees[degrees > 0] == 1) >= 0.99)


def has_room_for_all(episodes: Episodes) -> bool:
    """Whether practically every edge fits at once, as the matches that were really made did."""
    demand = _demand(episodes, np.arange(len(episodes.value)))
    return bool(np.minimum(demand, episodes.capacity).sum() >= 0.95 * demand.sum())


def _signs_in_edges(episodes: Episodes) -> Iterator[Doubt]:
    if has_single_edges(episodes):
        yield Doubt("only-chosen", f"{SINGLE_EDGES} {GIVE_POSSIBLE_MATCHES}")
    degrees = np.diff(episodes.edge_start)
    lonely = float(np.mean(degrees == 0))
    if lonely > 0.9:
        yield Doubt("no-edges", f"{percent(lonely)} of arrivals have no edge. Is part of the edges missing?")


def _signs_in_values(worth: Floats) -> Iterator[Doubt]:
    largest, usual = worth.max(), np.median(worth[worth > 0])
    if largest > 10_000 * usual:
        yield Doubt(
            "outlying-value",
            f"The largest value, {largest:g}, dwarfs the median of {usual:g}. "
            "Is it a code, or in another unit?",
        )
    losing = float(np.mean(worth < 0))
    if losing > 0.5:
        yield Doubt(
            "negative-values",
            f"{percent(losing)} of values are negative, and no policy takes those. If they are costs, "
            "subtract them from what a match is worth.",
        )


def _signs_in_capacities(episodes: Episodes, problem: Problem, worth: Floats) -> Iterator[Doubt]:
    rows = episodes.edge_rows()
    room = episodes.capacity * (1 + 1e-12)
    wanted = np.arange(len(worth)) if problem.has(Trait.BUNDLES) else _best_edges(episodes, worth)
    is_only_limit = problem.has(Trait.ONLY_GAINS) and not problem.has(Trait.GROUPS)
    if is_only_limit and np.all(_demand(episodes, wanted) <= room):
        consequence = (
            "" if problem.has(Trait.TOPICS) else ", so greedy is optimal and there is nothing to learn"
        )
        question = "Are capacities in the unit of the uses, and for one episode?"
        if problem.has(Trait.DURATIONS):
            question = "Are the durations in seconds? If not, give --duration-unit."
        yield Doubt(
            "capacity-never-binds",
            f"Capacity never binds: every arrival can have its best edge{consequence}. {question}",
        )
    too_large = float(
        np.mean(room[rows] == 0 if problem.has(Trait.PARTIAL_USE) else episodes.use > room[rows])
    )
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


def _best_edges(episodes: Episodes, worth: Floats) -> Offsets:
    """Each arrival's first best edge, where it is worth taking."""
    degrees = np.diff(episodes.edge_start)
    starts = episodes.edge_start[:-1][degrees > 0]
    is_best = worth == np.repeat(np.maximum.reduceat(worth, starts), degrees[degrees > 0])
    best = np.flatnonzero(is_best)
    best = best[np.searchsorted(best, starts)]
    return best[worth[best] > 0]


def _demand(episodes: Episodes, taken: Offsets) -> np.ndarray:
    """[R] the most of each resource that is in use at once, if these edges are all taken."""
    rows, use = episodes.edge_rows()[taken], episodes.use[taken]
    if episodes.duration is None or episodes.time is None:
        return np.bincount(rows, use, len(episodes.capacity))
    seconds = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    start = episodes.time[owners(episodes.edge_start)[taken]]
    end = start + np.rint(seconds[taken] * SECOND).astype(np.int64)
    rows, change = np.tile(rows, 2), np.concatenate([-use, use])
    order = np.lexsort((np.concatenate([end, start]), rows))  # At equal times, returns come first.
    most = np.zeros(len(episodes.capacity))
    np.maximum.at(most, rows[order], np.cumsum(change[order]))  # Each resource's changes sum to 0.
    return most


def _signs_in_trips(episodes: Episodes, problem: Problem) -> Iterator[Doubt]:
    assert episodes.trip_duration is not None and episodes.trip_value is not None
    assert episodes.travel_duration is not None and episodes.origin is not None
    stands = True if episodes.cancelled_after is None else np.isinf(episodes.cancelled_after)
    is_empty = (episodes.trip_duration == 0) | (episodes.trip_value <= 0)
    if blank := np.count_nonzero(is_empty & np.logical_not(stands)):
        yield Doubt(
            "blank-cancellations",
            f"Cancelled trips with no value or duration: {blank:,}. That tells a policy which will be "
            "cancelled. Give each the fare and the duration that were expected when it came.",
        )
    empty = np.count_nonzero(is_empty & stands)
    if empty:
        yield Doubt(
            "empty-trips",
            f"Trips that take no time or earn nothing: {empty:,}. If they are refunds or were cancelled, "
            "leave them out with --drop-bad-rows.",
        )
    if 0 < (usual := float(np.median(episodes.trip_duration))) < _SHORT_TRIP:
        yield Doubt(
            "short-trips",
            f"The median trip takes {usual:g} seconds. If these are minutes, give --duration-unit.",
        )
    between = np.where(np.eye(len(episodes.place_ids), dtype=bool), np.inf, episodes.travel_duration)
    if np.isfinite(between).any() and between.min() > (problem.max_wait or 0):
        yield Doubt(
            "nobody-in-reach",
            f"The shortest drive between two places takes {between.min():g} seconds, and --max-wait is "
            f"{problem.max_wait:g}, so a vehicle can only serve its own place. Are both in seconds?",
        )
    is_cut_off = np.isinf(between).all(axis=0) & np.isinf(between).all(axis=1)
    if "travel" not in episodes.estimated and len(between) > 1 and is_cut_off.any():
        yield Doubt(
            "cut-off-places",
            f"No route leads to or from {counted(int(is_cut_off.sum()), 'place')}, such as "
            f"{episodes.place_ids[int(is_cut_off.argmax())]!r}. Are rows of the travel table missing?",
        )


def _signs_in_shifts(episodes: Episodes) -> Iterator[Doubt]:
    if episodes.start is None or episodes.end is None:
        return
    episode = owners(episodes.resource_start)
    is_off = np.zeros(len(episode), bool)
    if episodes.shift_start is not None:
        is_off |= episodes.shift_start >= episodes.end[episode]
    if episodes.shift_end is not None:
        is_off |= episodes.shift_end <= episodes.start[episode]
    is_unstaffed = np.bincount(episode[~is_off], minlength=len(episodes)) == 0
    if is_off.any() and is_unstaffed.any():
        yield Doubt(
            "nobody-on-shift",
            f"Nobody is on shift in {counted(int(is_unstaffed.sum()), 'episode')}, such as "
            f"{episodes.episode_ids[int(is_unstaffed.argmax())]!r}. Write daily shifts as times of day, or "
            "give the resources table an episode column.",
        )


def _signs_in_episodes(episodes: Episodes) -> Iterator[Doubt]:
    counts = episodes.arrival_counts
    if len(episodes) < 3:
        yield Doubt(
            "few-episodes",
            f"With {counted(len(episodes), 'episode')}, training has to cut one into parts, and a backtest "
            "cannot tell luck from skill. If capacities refill, say when with --cut.",
        )
    elif episodes.time is not None and (is_stray := counts < _STRAY_SHARE * np.median(counts)).any():
        yield Doubt(
            "stray-episodes",
            f"The median episode has {np.median(counts):,.0f} arrivals, but "
            f"{episodes.episode_ids[int(is_stray.argmax())]!r} has {counts[is_stray][0]:,}; like it: "
            f"{is_stray.sum():,}. If they lie outside the log's period, give --since and --until.",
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
    taken = np.flatnonzero(episodes.edge_choice == episodes.chosen[arrival])
    strays = int(np.sum(episodes.chosen != SKIP)) - len(np.unique(arrival[taken]))
    if strays:
        yield Doubt(
            "chosen-without-edge",
            f"For {counted(strays, 'arrival')}, the chosen resource is not among the edges. "
            "Are edges missing?",
        )
    used = _demand(episodes, taken)
    over = np.flatnonzero(used > episodes.capacity * (1 + 1e-9))
    if over.size:
        row = int(over[0])
        name = episodes.resource_ids[episodes.resource[row]]
        yield Doubt(
            "chosen-above-capacity",
            f"What was chosen uses {used[row]:g} of the resource {name!r}, whose capacity is "
            f"{episodes.capacity[row]:g}. Are the capacities and the problem's variant right?",
        )
