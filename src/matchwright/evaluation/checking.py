"""`check`: how a log is understood, its sizes and doubtful signs, and how much there is to gain."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from typing import Any
from zoneinfo import ZoneInfo

import numpy as np
import polars as pl

from matchwright.bounds import needs_integer_programme, solve_optima
from matchwright.bounds.optima import gap_scale, ratios
from matchwright.data.arrays import Episodes, Floats, owners
from matchwright.data.measures import edge_counts, spread_sample
from matchwright.data.splits import cut_into_parts, in_order, with_forecast
from matchwright.data.travel import describe_estimates, with_estimates
from matchwright.evaluation.brief import Brief, Shown, amount, counted, percent
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.rollouts import CHOSEN, YARDSTICK, forecast_of, roll_out_all
from matchwright.inputs import Inputs
from matchwright.policies.rules import fit_rule, needs_fit, suitable_rules
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.notes import Doubt, LeftOut, Notes
from matchwright.readers.reading import read_log

_Rows = Iterator[tuple[str, str]]

_LITTLE_HEADROOM = 0.01
_PLACES_SHOWN = 5

_STRAY_SHARE = 0.02  # of the median episode's arrivals

_SAMPLE_EDGES, _SAMPLE_EPISODES, _SAMPLE_PROGRAMMES = 200_000, 500, 50
_ARRIVALS_TO_HALVE = 1000
# Each solves a programme many times an episode, which a quick look cannot wait for.
_SLOW_RULES = ("resolve", "secretary")


def check(data: object = None, *, no_headroom: bool = False, **flags: Any) -> LogCheck:
    """How a log is understood, what looks doubtful in it, and how much a policy could gain.

    Args:
        data: A path, a glob, or a pandas, Polars or Arrow frame.
        no_headroom: Only read the log: play no rules, and solve no optimum.
        **flags: Those of `matchwright check`, with _ for -, as in `cut="day"`.

    Raises:
        InputError: With the place, the value and the fix, if the log is refused.
    """
    inputs = Inputs.from_keywords(**flags)
    problem = inputs.problem_in(data)
    episodes, notes = read_log(inputs.source(data), problem)
    if episodes.estimated:
        episodes = with_estimates(episodes, episodes)
        notes.understood += describe_estimates(episodes)
    notes.doubts += doubtful_signs(episodes, problem)
    headroom = None if no_headroom else find_headroom(episodes, problem)
    return LogCheck(problem, notes, measure(episodes, problem), headroom)


@dataclass(frozen=True, repr=False)
class LogCheck(Shown):
    """What `check` found. It prints as the command's summary, and shows as tables in a notebook.

    Attributes:
        problem: What the log was read for.
        notes: What was understood, left out and doubted.
        sizes: Its episodes, resources, arrivals and values.
        headroom: The gap between the best rule and the optimum, or None if it was not measured.
    """

    problem: Problem
    notes: Notes
    sizes: Sizes
    headroom: Headroom | None

    def to_dict(self) -> dict[str, Any]:
        """As `matchwright check --json` prints it."""
        return {
            "problem": self.problem.as_json(),
            **asdict(self.notes),
            "sizes": asdict(self.sizes),
            "headroom": None if self.headroom is None else asdict(self.headroom),
        }

    def left_out(self) -> pl.DataFrame:
        """A row for each file, row and column that is named as left out, with the reason."""
        rows = [(entry.what, place, entry.reason) for entry in self.notes.left_out for place in entry.places]
        return pl.DataFrame(rows, dict.fromkeys(("what", "place", "reason"), pl.String), orient="row")

    def _brief(self) -> Brief:
        notes = self.notes
        sections = {
            "Understood": list(_understood(notes)),
            "Left out": [_left_out(entry) for entry in notes.left_out],
            "Sizes": list(_sizes(self.sizes, self.problem)),
            "Doubtful signs": [(doubt.sign, doubt.message) for doubt in notes.doubts],
            "Headroom": list(_headroom(self.headroom)) if self.headroom else [],
        }
        doubts = counted(len(notes.doubts), "doubtful sign") if notes.doubts else "no doubtful sign"
        return Brief(f"Read as {self.problem}", f"The log has {doubts}.", sections=sections)


def _left_out(entry: LeftOut) -> tuple[str, str]:
    """Places in one file share its name, as in "log.csv, line 3, line 9". --json names up to 1,000."""
    shown = entry.places if entry.what == "column" else entry.places[:_PLACES_SHOWN]
    files = [place.rpartition(f", {'column' if entry.what == 'column' else ''}")[0] for place in shown]
    names = [
        place.removeprefix(f"{file}, ") if file and file == before else place
        for place, file, before in zip(shown, files, ["", *files], strict=False)
    ]
    more = f" and {entry.count - len(shown):,} more" if entry.count > len(shown) else ""
    return counted(entry.count, entry.what), f"{entry.reason}: {', '.join(names)}{more}"


def _understood(notes: Notes) -> _Rows:
    for table in notes.tables:
        first, last = table.files[0], table.files[-1]
        files = first if len(table.files) == 1 else f"{len(table.files):,} files, {first} to {last}"
        yield table.table, f"{files} ({table.format}; {counted(table.rows, 'row')})"
        columns = [ours if ours == its else f"{ours} = {its!r}" for ours, its in table.columns.items()]
        if columns:
            yield "", f"columns: {', '.join(columns)}"
    for index, fact in enumerate(notes.understood):
        yield "" if index else "reading", fact


def _sizes(sizes: Sizes, problem: Problem) -> _Rows:
    def spread(numbers: Spread) -> str:
        least, median, most = (f"{number:,.8g}" for number in (numbers.least, numbers.median, numbers.most))
        return least if least == most else f"{least} to {most} (median {median})"

    span = f", from {sizes.first_time} to {sizes.last_time}" if sizes.first_time else ""
    roster = f"{spread(sizes.resources_per_episode)} an episode"
    yield "episodes", f"{sizes.episodes:,}{span}"
    yield "resources", f"{sizes.resources:,}; {'the same in every episode' if sizes.fixed_roster else roster}"
    yield "arrivals", f"{sizes.arrivals:,}; {spread(sizes.arrivals_per_episode)} an episode"
    rows = {
        "places": f"{sizes.places:,}",
        "edges": f"{sizes.edges:,}; {spread(sizes.edges_per_arrival)} an arrival",
        "capacity": spread(sizes.capacity).replace(f"{NO_LIMIT:g}", "no limit"),
    }
    yield from ((label, rows[label]) for label in specifics(problem).SIZES)
    if sizes.duration:
        yield "duration", f"{spread(sizes.duration)} seconds"
    if sizes.value:
        yield "value", spread(sizes.value)


def _headroom(found: Headroom) -> _Rows:
    fitting = "with rules fitted on earlier ones" if found.fitted else "too few to fit rules on"
    scope = f"{counted(found.arrivals, 'arrival')} in {counted(found.episodes, 'episode')}"
    yield "scored on", f"{scope}, {fitting}"
    yield "optimum", f"{amount(found.optimum)} an episode{'' if found.exact else ' (an upper bound)'}"
    shown = dict.fromkeys([*list(found.ratios)[:3], "greedy"])
    scale = found.gap_scale

    def figure(ratio: float) -> str:
        return f"{amount((1 - ratio) * scale)} below it" if scale else f"{ratio:.3f}"

    yield "rules" if scale else "ratios", ", ".join(f"{name} {figure(found.ratios[name])}" for name in shown)
    yield "they knew", found.told
    if found.stranding:
        yield "stranded", found.stranding
    if found.chosen is not None:
        yield "your log", figure(found.chosen)
    gap = amount(found.headroom * scale) if scale else percent(found.headroom)
    verdict = f"{gap} lies between the best rule, {found.best_rule}, and the optimum."
    if found.headroom < _LITTLE_HEADROOM:
        verdict += " Training can add little."
    elif found.best_online is not None:
        verdict += f" With independent arrivals, the best online policy reaches {found.best_online:.3f}."
    else:
        verdict += " The optimum knows the future, so a policy can win only a part of that."
    yield "headroom", verdict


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

    _, worth, seconds = specifics(problem).offers(episodes, problem)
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


def doubtful_signs(episodes: Episodes, problem: Problem) -> list[Doubt]:
    """What in the episodes suggests a wrong unit, a missing table, or a log with nothing to learn."""
    _, worth, _ = specifics(problem).offers(episodes, problem)
    if not np.any(worth > 0):
        return [Doubt("nothing-to-earn", "No value is positive, so every policy earns 0.")]
    own = specifics(problem).doubts(episodes, problem)
    return [*_signs_in_values(worth), *own, *_signs_in_episodes(episodes), *_signs_in_shifts(episodes)]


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
    told: str  # what the rules knew of the arrivals to come
    stranding: str  # how much of a fleet that never moves strands under the best rule
    gap_scale: float  # above 0 where penalties leave no ratios, as in a backtest's summary


def find_headroom(episodes: Episodes, problem: Problem) -> Headroom:
    """The gap to the optimum bounds what any policy can add; an online one wins only a part of it."""
    earlier, later = _halves(episodes)
    if earlier is not None:
        earlier, later = with_estimates(earlier, earlier), with_estimates(later, earlier)
    if needs_integer_programme(later, problem):
        later = spread_sample(later, _SAMPLE_EDGES, _SAMPLE_PROGRAMMES)
    optima = solve_optima(later, problem)

    rules = {
        name: fit_rule(name, problem, earlier)
        for name in suitable_rules(problem, earlier or later)
        if name not in _SLOW_RULES
        and (earlier or not needs_fit(name))
        and (name != YARDSTICK or episodes.has_fixed_roster)
    }
    rollouts = roll_out_all(later, optima, problem, rules, seed=0)
    has_penalties = episodes.minimum is not None
    means = {
        name: float(ratios(outcome.value, optima.value, has_penalties).mean())
        for name, outcome in rollouts.outcomes.items()
    }
    best_online, chosen = means.pop(YARDSTICK, None), means.pop(CHOSEN, None)
    means = dict(sorted(means.items(), key=lambda pair: -round(pair[1], 12)))
    best = next(iter(means))
    return Headroom(
        episodes=len(later),
        arrivals=int(later.arrival_start[-1]),
        fitted=earlier is not None,
        optimum=float(optima.value.mean()),
        exact=bool(optima.exact.all()),
        ratios=means,
        gap_scale=gap_scale(optima.value, has_penalties),
        best_rule=best,
        headroom=max(0.0, round(1 - means[best], 12)),
        best_online=best_online,
        chosen=chosen,
        told=rollouts.told(forecast_of(later)),
        stranding=rollouts.stranding(best),
    )


def _halves(episodes: Episodes) -> tuple[Episodes | None, Episodes]:
    """Samples of the earlier and the later half. One short episode is too little to fit on."""
    if len(episodes) > 1:
        untold = with_forecast(episodes, "learned")
        earlier, later = (untold.take(half) for half in np.array_split(in_order(episodes), 2))
    elif episodes.arrival_counts[0] >= _ARRIVALS_TO_HALVE:
        count = int(episodes.arrival_counts[0])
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
