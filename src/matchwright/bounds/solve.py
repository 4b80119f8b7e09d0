"""Send each episode to the quickest method that solves it.

1. Where every capacity comes to a number of matches: a minimum-cost flow (`flow`).
2. Coverage with few overlaps: branch and bound on that flow (`overlap`).
3. Otherwise the linear relaxation (`linear`), legal matches near it (`rounding`), and HiGHS's branch and
   bound (`integer`). Small generalised assignments that this leaves open go to `loads`.

Resources that come back (`returns`), fleets (`dispatch`), and bundles and minimums (`contracts`) have methods
of their own. None knows of cancellations, breaks, overtime, carried jobs or the duty to accept, so they get
simpler episodes that are worth at least as much. Where those are worth more, the result is a bound.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np

from matchwright.bounds.graph import Graph, all_nodes, chunks, episode_edges, usable_graph
from matchwright.bounds.optima import Optima
from matchwright.data.arrays import LATEST, SECOND, SKIP, Episodes, Flags, Floats, Offsets, offsets, owners
from matchwright.data.travel import Travel
from matchwright.environments.registry import make_environment
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

MOST_EFFORT = 1_000


def solve_optima(
    episodes: Episodes, problem: Problem, bound_only: bool = False, effort: float = 1.0
) -> Optima:
    """Each episode's optimum or an upper bound on it, whatever else is in the batch.

    Args:
        episodes: The episodes to solve.
        problem: How they are scored.
        bound_only: Settle for the linear relaxation where an integer programme would have to branch.
        effort: Multiplies the limits on that search's work, and on the size of the episodes that it takes on.
    """
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(f"effort: {effort:g} is out of range. Give more than 0 and at most {MOST_EFFORT:,}.")
    solve = partial(
        _METHODS[problem.environment.bound], problem=problem, bound_only=bound_only, effort=effort
    )
    is_limited = episodes.breaks is not None or problem.max_overtime is not None
    is_only_a_bound = problem.must_accept or problem.carry_over
    if episodes.cancelled_after is None and not (is_limited or is_only_a_bound):
        optima = solve(episodes)
    else:
        optima = _RELAXATIONS[problem.environment.name](solve, episodes, problem)
        earned, decisions = make_environment(problem, episodes).replay(optima.choice)
        is_exact = optima.exact & np.isclose(earned, optima.value, rtol=1e-6, atol=0) & (not is_only_a_bound)
        optima = Optima(optima.value, is_exact, decisions["choice"])
    if any(variant.allows and not variant.is_in_optimum for variant in problem.variants):
        # A mechanic that only forbids matches cannot raise the optimum.
        return Optima(optima.value, np.zeros_like(optima.exact), np.full_like(optima.choice, SKIP))
    return optima


def _assignment_optima(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    return Optima.join([_solve(part, problem, bound_only, effort) for part in chunks(episodes)])


def _returns_bounds(episodes: Episodes, problem: Problem, **_: object) -> Optima:
    from matchwright.bounds.returns import bound_returns

    return Optima.join([bound_returns(episodes.take([one]), problem) for one in range(len(episodes))])


def _fleet_bounds(episodes: Episodes, problem: Problem, **_: object) -> Optima:
    from matchwright.bounds.dispatch import bound_dispatch

    return bound_dispatch(episodes, problem)


def _contract_optima(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    from matchwright.bounds.contracts import solve_contracts

    each = (episodes.take([one]) for one in range(len(episodes)))
    return Optima.join([solve_contracts(episode, problem, bound_only, effort) for episode in each])


_METHODS: dict[str, Callable[..., Optima]] = {
    "assignment": _assignment_optima,
    "returns": _returns_bounds,
    "fleet": _fleet_bounds,
    "contracts": _contract_optima,
}


def _without_idle_edges(solve: Callable[[Episodes], Optima], episodes: Episodes, problem: Problem) -> Optima:
    """Hindsight takes no arrival that will be cancelled, and no match that a break or overtime forbids."""
    arrival = owners(episodes.edge_start)
    is_kept = _stands(episodes)[arrival]
    if problem.has(Trait.DURATIONS) and episodes.time is not None and episodes.duration is not None:
        time, rows = episodes.time[arrival], episodes.edge_rows()
        shift_end = np.full(len(rows), LATEST) if episodes.shift_end is None else episodes.shift_end[rows]
        for start, end in () if episodes.breaks is None else episodes.breaks.transpose(1, 2, 0):
            is_kept &= (time < start[rows]) | (end[rows] <= time)
            shift_end = np.where(time < start[rows], np.minimum(shift_end, start[rows]), shift_end)
        if problem.max_overtime is not None:
            is_kept &= episodes.duration <= (shift_end - time) / SECOND + problem.max_overtime
    return solve(replace(episodes.with_edges(is_kept), cancelled_after=None))


def _without_idle_trips(solve: Callable[[Episodes], Optima], episodes: Episodes, problem: Problem) -> Optima:
    """A cancelled trip earns nothing, but takes its vehicle somewhere if the next job comes before the news.

    Such a trip stays, at a value that pays for any drive to its origin. Breaks and overtime are left out.
    """
    assert episodes.trip_duration is not None and episodes.trip_value is not None
    assert problem.max_wait is not None
    travel, costs, is_kept = Travel.of(episodes), problem.empty_costs(episodes), _stands(episodes)
    relaxed = replace(episodes, cancelled_after=None)
    if episodes.cancelled_after is not None:
        dearest = np.where(travel.duration * travel.fastest <= problem.max_wait + 1, costs, 0.0).max(axis=0)
        relaxed = replace(
            relaxed, trip_value=np.where(is_kept, episodes.trip_value, dearest[episodes.origin])
        )
        is_kept = episodes.cancelled_after >= episodes.trip_duration - problem.max_wait
    if problem.carry_over:  # A job of the episode before may leave a vehicle anywhere.
        duration = np.pad(np.pad(travel.duration, ((0, 0), (0, 1)), constant_values=np.inf), ((0, 1), (0, 0)))
        relaxed = replace(
            relaxed,
            place_ids=(*episodes.place_ids, ""),
            place=np.full(len(episodes.resource), len(episodes.place_ids), np.int32),
            travel_duration=duration,
            travel_cost=np.pad(costs, (0, 1)),
        )
    kept, starts = np.flatnonzero(is_kept), offsets(is_kept)[episodes.arrival_start]
    optima = solve(relaxed.rearrange(np.arange(len(episodes)), kept, starts, episodes.episode_ids))
    choice = np.full(len(is_kept), SKIP, np.int32)
    choice[kept] = optima.choice
    return replace(optima, choice=choice)


def _stands(episodes: Episodes) -> Flags:
    after = episodes.cancelled_after
    return np.ones(episodes.arrival_start[-1], bool) if after is None else np.isinf(after)


_RELAXATIONS = {"matching": _without_idle_edges, "dispatch": _without_idle_trips}


def needs_integer_programme(episodes: Episodes, problem: Problem) -> bool:
    """Whether the flow algorithm, which is far quicker, cannot do: uses are uneven, or capacity returns."""
    if problem.environment.bound != "assignment":
        return True
    return not all(usable_graph(part, problem).slots().is_countable.all() for part in chunks(episodes))


def match_by_flow(graph: Graph, starts: Offsets, wanted: Flags, slots: Offsets) -> tuple[Offsets, Floats]:
    """The best matching in the `wanted` parts of a graph, which share no node and lie between `starts`.

    Returns the matched edges, and a low optimal price for one of the `slots` of each node.
    """
    from matchwright.bounds.flow import LEAST_EDGES, best_large_matching, best_matching

    is_large = np.diff(starts) >= LEAST_EDGES
    edges = np.flatnonzero(np.repeat(wanted & ~is_large, np.diff(starts)))
    part = graph if len(edges) == len(graph.value) else graph.take(edges)
    held, price = best_matching(part.edge_start(), part.node, part.value, slots)
    matches = [edges[held[held >= 0]]]
    for index in np.flatnonzero(wanted & is_large):
        part, nodes = graph.alone(slice(starts[index], starts[index + 1]))
        held, price[nodes] = best_large_matching(part.edge_start(), part.node, part.value, slots[nodes])
        matches.append(starts[index] + held[held >= 0])
    return np.sort(np.concatenate(matches)), price


def _solve(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    graph = usable_graph(episodes, problem)
    slots, starts = graph.slots(), episode_edges(graph, episodes)
    episode, is_flow = owners(starts), all_nodes(slots.is_countable, episodes)
    matched, _ = match_by_flow(graph, starts, is_flow, slots.count)
    value = np.bincount(episode[matched], graph.value[matched], len(episodes)).astype(np.float64)
    exact = is_flow.copy()
    branched = {}
    if graph.cover is not None:
        from matchwright.bounds.overlap import branch_on_overlaps, overlapping

        overlaps = np.bincount(episode[matched[overlapping(graph, matched)]], minlength=len(episodes))
        exact &= overlaps == 0
        branched = branch_on_overlaps(graph, slots.count, starts, matched, overlaps)
    matches = [matched[exact[episode[matched]]]]
    for index, (best, edges) in branched.items():
        value[index], exact[index] = best, True
        matches.append(np.array(edges, np.int64))

    for index in np.flatnonzero(~exact).tolist():
        from matchwright.bounds.integer import solve_programme

        part, _ = graph.alone(slice(starts[index], starts[index + 1]))
        bound, exact[index], found = solve_programme(part, bound_only, effort)
        value[index] = min(bound, value[index]) if is_flow[index] else bound
        matches.append(starts[index] + found)

    matched = np.concatenate(matches)
    choice = np.full(episodes.arrival_start[-1], SKIP, np.int32)
    choice[graph.arrival[matched]] = episodes.edge_resource[graph.source[matched]]
    return Optima(value, exact, choice)
