"""Send each episode to the quickest method that solves it.

1. Where every capacity comes to a number of matches: a minimum-cost flow (`flow`).
2. Coverage with few overlaps: branch and bound on that flow (`overlap`).
3. Otherwise the linear relaxation (`linear`), legal matches near it (`rounding`), and HiGHS's branch and
   bound (`integer`). Small generalised assignments that this leaves open go to `loads`, then `fillings`.

Resources that come back (`returns`), fleets (`dispatch`), and bundles and minimums (`contracts`) have methods
of their own.
"""

import numpy as np

from matchwright.bounds.graph import Graph, all_nodes, chunks, episode_edges, usable_graph
from matchwright.bounds.optima import Optima
from matchwright.bounds.relaxing import solve_relaxed
from matchwright.data.arrays import SKIP, Episodes, Flags, Floats, Offsets, owners
from matchwright.errors import InputError
from matchwright.problems import Problem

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
    method = _METHODS[problem.environment.bound]
    optima = solve_relaxed(lambda simpler: method(simpler, problem, bound_only, effort), episodes, problem)
    if any(variant.allows and not variant.is_in_optimum for variant in problem.variants):
        # A mechanic that only forbids matches cannot raise the optimum.
        return Optima(optima.value, np.zeros_like(optima.exact), np.full_like(optima.choice, SKIP))
    return optima


def _assignment_optima(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    return Optima.join([_solve(part, problem, bound_only, effort) for part in chunks(episodes)])


def _returns_bounds(episodes: Episodes, problem: Problem, _bound_only: bool, _effort: float) -> Optima:
    from matchwright.bounds.returns import bound_returns

    return Optima.join([bound_returns(episodes.take([one]), problem) for one in range(len(episodes))])


def _fleet_bounds(episodes: Episodes, problem: Problem, _bound_only: bool, _effort: float) -> Optima:
    from matchwright.bounds.dispatch import bound_dispatch

    return bound_dispatch(episodes, problem)


def _contract_optima(episodes: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    from matchwright.bounds.contracts import solve_contracts

    each = (episodes.take([one]) for one in range(len(episodes)))
    return Optima.join([solve_contracts(episode, problem, bound_only, effort) for episode in each])


_METHODS = {
    "assignment": _assignment_optima,
    "returns": _returns_bounds,
    "fleet": _fleet_bounds,
    "contracts": _contract_optima,
}


def needs_integer_programme(episodes: Episodes, problem: Problem) -> bool:
    """Whether the flow algorithm, which is far quicker, cannot do: uses are uneven, or capacity returns."""
    if problem.environment.bound != "assignment":
        return True
    return not all(usable_graph(part, problem).slots().is_countable.all() for part in chunks(episodes))


def match_by_flow(graph: Graph, starts: Offsets, wanted: Flags, slots: Offsets) -> tuple[Offsets, Floats]:
    """The best matching in some parts of a graph, which share no node.

    Args:
        graph: All the parts.
        starts: [parts + 1] offsets of their edges.
        wanted: [parts] which to solve.
        slots: [nodes] how many matches each takes.

    Returns:
        The matched edges, and a low optimal price for a slot at each node.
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
