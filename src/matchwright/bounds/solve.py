"""Send each episode to the quickest method that solves it."""

import numpy as np

from matchwright.bounds.graph import Graph, all_nodes, chunks, episode_edges, usable_graph
from matchwright.bounds.optima import Optima
from matchwright.data.arrays import SKIP, Episodes, Flags, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait

MOST_EFFORT = 1_000


def solve_optima(
    episodes: Episodes, problem: Problem, bound_only: bool = False, effort: float = 1.0
) -> Optima:
    """Each episode's optimum, whatever else is in the batch.

    `bound_only` settles for the linear relaxation where an integer programme would have to branch.
    `effort` multiplies the limits on that search's work, and on the size of the episodes that it takes on.
    With returns or places the value is a bound, and exact only if the choices that were found earn it.
    """
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(f"effort: {effort:g} is out of range. Give more than 0 and at most {MOST_EFFORT:,}.")
    optima = _solve_all(episodes, problem, bound_only, effort)
    if any(variant.allows and not variant.is_in_optimum for variant in problem.variants):
        # A mechanic that only forbids matches cannot raise the optimum.
        return Optima(optima.value, np.zeros_like(optima.exact), np.full_like(optima.choice, SKIP))
    return optima


def _solve_all(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    if problem.has(Trait.PLACES):
        from matchwright.bounds.dispatch import bound_dispatch

        return Optima.join([bound_dispatch(episodes.take([one]), problem) for one in range(len(episodes))])
    if problem.has(Trait.DURATIONS):
        from matchwright.bounds.returns import bound_returns

        return Optima.join([bound_returns(episodes.take([one]), problem) for one in range(len(episodes))])
    return Optima.join([_solve(part, problem, bound_only, effort) for part in chunks(episodes)])


def needs_integer_programme(episodes: Episodes, problem: Problem) -> bool:
    """Whether the flow algorithm, which is far quicker, cannot do: uses are uneven, or capacity returns."""
    if not problem.has(Trait.CAPACITY_ONLY_FALLS):
        return True
    return not all(usable_graph(part, problem).slots().is_countable.all() for part in chunks(episodes))


def match_by_flow(graph: Graph, starts: Offsets, wanted: Flags, slots: Offsets) -> tuple[Offsets, Floats]:
    """The best matching in the `wanted` parts of a graph, and a low optimal price for a slot at each node.

    The parts lie between `starts`, and share no node.
    """
    from matchwright.bounds.flow import best_matching
    from matchwright.bounds.warm_start import LEAST_EDGES, best_large_matching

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
