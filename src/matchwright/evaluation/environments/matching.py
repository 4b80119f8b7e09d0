"""The `Specifics` of matching, whose arrivals list their edges, and the alterations that need edges."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.random import Generator

from matchwright.data.arrays import (
    NONE,
    SECOND,
    SKIP,
    Episodes,
    Flags,
    Floats,
    Indices,
    Offsets,
    offsets,
    owners,
)
from matchwright.data.measures import edge_worths
from matchwright.data.splits import scaled_capacity
from matchwright.errors import InputError
from matchwright.evaluation import alterations as alter
from matchwright.evaluation.brief import counted, percent
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import Outcome, rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait
from matchwright.readers.notes import Doubt

SUPPLY, ONE_MORE = "The total capacity", "One more unit of"
NO_OFFER = "No resource that it had an edge to was free to take it, and would gain by it."
COUNT_IS_IGNORED = ""
SIZES: tuple[str, ...] = ("edges", "capacity")

SINGLE_EDGES = (
    "Arrivals have one edge at most, so this may be a log of only the chosen matches. A policy could then "
    "only accept or skip them."
)
GIVE_POSSIBLE_MATCHES = (
    "Log every resource that an arrival could have gone to. Or give the possible matches by type, as a table "
    "of type, resource and value in place of your log, and add --arrivals LOG --column type=YOURS "
    "--column chosen=YOURS. If that column is called resource, write --column arrivals.chosen=resource."
)

SPIKE = 500
"""Times the usual value."""

_DECIMALS = 9  # so that 100 x 0.29 is 29, and fits 29 matches


def offers(episodes: Episodes, problem: Problem) -> tuple[Offsets, Floats, Floats | None]:
    return owners(episodes.edge_start), edge_worths(episodes, problem), episodes.duration


def groups(episodes: Episodes) -> dict[str, tuple[Indices | None, tuple[str, ...]]]:
    return {"type": (episodes.arrival_type, episodes.type_ids)}


def own_names(roster: list[str]) -> list[str]:
    return roster


def completed(episodes: Episodes, fit: Episodes | None, saved: Mapping[str, Policy]) -> tuple[Episodes, str]:
    return episodes, ""


def estimates(episodes: Episodes, source: str) -> str:
    return ""


def stranding(episodes: Episodes, problem: Problem, outcome: Outcome, policy: str) -> str:
    return ""


def doubts(episodes: Episodes, problem: Problem) -> Iterator[Doubt]:
    if has_single_edges(episodes):
        yield Doubt("only-chosen", f"{SINGLE_EDGES} {GIVE_POSSIBLE_MATCHES}")
    lonely = float(np.mean(np.diff(episodes.edge_start) == 0))
    if lonely > 0.9:
        yield Doubt("no-edges", f"{percent(lonely)} of arrivals have no edge. Is part of the edges missing?")
    yield from _signs_in_capacities(episodes, problem, edge_worths(episodes, problem))
    yield from _signs_in_choices(episodes)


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


def _signs_in_capacities(episodes: Episodes, problem: Problem, worth: Floats) -> Iterator[Doubt]:
    rows = episodes.edge_rows()
    room = episodes.capacity * (1 + 1e-12)
    wanted = np.arange(len(worth)) if problem.has(Trait.BUNDLES) else _best_edges(episodes, worth)
    is_only_limit = problem.has(Trait.ONLY_GAINS) and not problem.has(Trait.GROUPS)
    if is_only_limit and np.all(_demand(episodes, wanted) <= room):
        outlook = "" if problem.has(Trait.TOPICS) else ", so greedy is optimal and there is nothing to learn"
        question = "Are capacities in the unit of the uses, and for one episode?"
        if problem.has(Trait.DURATIONS):
            question = "Are the durations in seconds? If not, give --duration-unit."
        yield Doubt(
            "capacity-never-binds",
            f"Capacity never binds: every arrival can have its best edge{outlook}. {question}",
        )
    is_too_large = room[rows] == 0 if problem.has(Trait.PARTIAL_USE) else episodes.use > room[rows]
    if (too_large := float(is_too_large.mean())) > 0.25:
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


def keep_resources(episodes: Episodes, share: float) -> Episodes:
    """The start of each roster, so that positions and groups stay valid."""
    counts = np.ceil(episodes.resource_counts * share).astype(np.int64)
    kept = alter.positions(episodes.resource_start) < np.repeat(counts, episodes.resource_counts)
    return alter.with_roster_rows(
        episodes.with_edges(kept[episodes.edge_rows()]), np.flatnonzero(kept), counts
    )


def keep_supply(thinned: Episodes, share: float, are_counted: bool) -> Episodes:
    largest_use = np.zeros(len(thinned.capacity))
    np.maximum.at(largest_use, thinned.edge_rows(), thinned.use)
    capacity = scaled_capacity(thinned.capacity, share, largest_use, are_counted, np.random.default_rng(0))
    return replace(thinned.with_minimums_times(share), capacity=capacity)


def uneven_values(episodes: Episodes, problem: Problem, draw: Callable[[int], Floats]) -> Episodes:
    if problem.has(Trait.TOPICS):
        return alter.scaled(episodes, draw(len(episodes.topic_ids)), "interests")
    factors = draw(len(episodes.resource_ids))[episodes.resource[episodes.edge_rows()]]
    return alter.scaled(episodes, factors, "value", *(["use"] if problem.has(Trait.USE_IS_VALUE) else []))


def additions(episodes: Episodes) -> dict[str, Callable[[Episodes], Episodes]]:
    names = [episodes.resource_ids[index] for index in np.unique(episodes.resource)]
    return {name: partial(add_capacity, amount=1, name=name) for name in names}


def scale_capacity(episodes: Episodes, factor: float) -> Episodes:
    """With a factor on every capacity."""
    if factor == 1:
        return episodes
    return replace(episodes, capacity=(episodes.capacity * factor).round(_DECIMALS))


def set_capacity(episodes: Episodes, amount: float, name: str) -> Episodes:
    """The resource changes only in the episodes that list it."""
    return replace(episodes, capacity=np.where(is_named(episodes, name), amount, episodes.capacity))


def add_capacity(episodes: Episodes, amount: float, name: str) -> Episodes:
    """The resource changes only in the episodes that list it."""
    is_changed = is_named(episodes, name) & (amount != 0)
    capacity = np.where(is_changed, (episodes.capacity + amount).round(_DECIMALS), episodes.capacity)
    if np.any(capacity < 0):
        raise InputError(
            f"--add-capacity: {amount:g} would leave {name!r} below 0, since it has "
            f"{episodes.capacity[is_changed].min():g} in some episodes. Take less, or close it with "
            "--set-capacity."
        )
    return replace(episodes, capacity=capacity)


def is_named(episodes: Episodes, name: str) -> Flags:
    """[R] the roster rows of the resource, of which there may be none."""
    return episodes.resource == (episodes.resource_ids.index(name) if name in episodes.resource_ids else NONE)


def add_spike(episodes: Episodes, problem: Problem, random: Generator) -> Episodes:
    """Raise one of greedy's first matches in each episode: it can be taken, and most decisions follow it."""
    choice = rollout(fit_rule("greedy", problem, None), episodes).choice
    matches = np.flatnonzero(episodes.edge_resource == choice[owners(episodes.edge_start)])
    if not len(matches):
        return episodes
    starts = np.searchsorted(matches, episodes.edge_start[episodes.arrival_start])
    counts = np.diff(starts)
    picks = starts[:-1] + (random.random(len(counts)) * counts / 4).astype(np.int64)
    value = episodes.value.copy()
    value[matches[picks[counts > 0]]] = SPIKE * value[value > 0].mean()
    return replace(episodes, value=value)


def add_illegal_edges(episodes: Episodes, problem: Problem, *_: object) -> Episodes:
    """Add a resource with no capacity, and a spike on an edge to it from every arrival that has edges."""
    if not np.any(episodes.value > 0):
        return episodes
    rows, is_closed, resource_start = _repeat_last(episodes.resource_start)
    edges, is_illegal, edge_start = _repeat_last(episodes.edge_start)
    new = replace(
        alter.with_roster_rows(episodes, rows, np.diff(resource_start)),
        resource_ids=(*episodes.resource_ids, alter.unused_id(episodes)),
        edge_start=edge_start,
        **alter.columns_at(episodes, "edge", edges),
    )
    new.resource[is_closed], new.capacity[is_closed] = len(episodes.resource_ids), 0.0
    if new.minimum is not None:
        new.minimum[is_closed] = 0.0
    if new.group is not None:
        new.group[is_closed] = NONE
    episode = owners(new.arrival_start)[owners(edge_start)[is_illegal]]
    new.edge_resource[is_illegal] = episodes.resource_counts[episode]
    new.value[is_illegal] = SPIKE * episodes.value[episodes.value > 0].mean()
    return replace(new, use=new.value) if problem.has(Trait.USE_IS_VALUE) else new


def _repeat_last(starts: Offsets) -> tuple[Offsets, Flags, Offsets]:
    """Rows in which each span's last comes twice, which of them are the copies, and the spans' new starts."""
    counts = np.diff(starts)
    ends = starts[1:][counts > 0]
    rows = np.insert(np.arange(starts[-1]), ends, ends - 1)
    return rows, np.insert(np.zeros(starts[-1], np.bool_), ends, True), offsets(counts + (counts > 0))


def cheapest_first(episodes: Episodes, problem: Problem, *_: object) -> Episodes:
    """Arrivals by rising best value."""
    best = np.zeros(episodes.arrival_start[-1])
    np.maximum.at(best, owners(episodes.edge_start), edge_worths(episodes, problem))
    return _sorted_by(episodes, best)


def flexible_first(episodes: Episodes, *_: object) -> Episodes:
    """Arrivals by falling number of edges."""
    return _sorted_by(episodes, -np.diff(episodes.edge_start))


def _sorted_by(episodes: Episodes, key: np.ndarray) -> Episodes:
    order = np.lexsort((key, owners(episodes.arrival_start)))
    return replace(alter.with_arrivals(episodes, order, episodes.arrival_counts), time=episodes.time)


def lose_resource(episodes: Episodes, problem: Problem, *_: object) -> Episodes:
    """Close the resource whose edges are worth most. It stays on the roster, with no capacity."""
    rows = episodes.edge_rows()
    worth = np.bincount(rows, np.maximum(edge_worths(episodes, problem), 0), len(episodes.resource))
    ranked = np.lexsort((-worth * (episodes.capacity > 0), owners(episodes.resource_start)))
    is_lost = np.zeros(len(worth), np.bool_)
    is_lost[ranked[episodes.resource_start[:-1][episodes.resource_counts > 0]]] = True
    return replace(episodes.with_edges(~is_lost[rows]), capacity=np.where(is_lost, 0.0, episodes.capacity))
