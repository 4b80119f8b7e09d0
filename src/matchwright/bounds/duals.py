"""What a unit of capacity is worth in hindsight: the dual prices of the linear relaxation.

Many prices are often optimal, and the extreme ones make poor rules: the highest leaves a resource's own best
match with no gain. So these are central: midway between the lowest and the highest for a flow, else from an
interior-point method.
"""

import numpy as np

from matchwright.bounds.graph import (
    Graph,
    Slots,
    all_nodes,
    chunks,
    episode_edges,
    row_nodes,
    usable_graph,
    whole_graph,
)
from matchwright.bounds.solve import match_by_flow
from matchwright.data.arrays import Episodes, Flags, Floats, Offsets, owners
from matchwright.problems import Problem


def lp_prices(episodes: Episodes, problem: Problem) -> Floats:
    """[R] each roster row's price per unit of capacity in its own episode. A pooled group shares one."""
    return np.concatenate([_episode_prices(part, problem) for part in chunks(episodes)])


def _episode_prices(episodes: Episodes, problem: Problem) -> Floats:
    graph = usable_graph(episodes, problem)
    slots = graph.slots()
    price = _prices(graph, slots, episode_edges(graph, episodes), all_nodes(slots.is_even, episodes))
    row_node, is_pooled = row_nodes(episodes, problem)
    is_idle = (np.bincount(graph.node, minlength=len(price)) == 0) & ~is_pooled
    return _price_out_idle_rows(episodes, problem, price[row_node], is_idle)


def _prices(graph: Graph, slots: Slots, starts: Offsets, is_flow: Flags) -> Floats:
    """Per node, for separate programmes whose edges lie between `starts`."""
    programme = owners(starts)
    matched, lowest = match_by_flow(graph, starts, is_flow, slots.count)
    price = (lowest + _headroom(graph, matched, lowest, slots.count) / 2) / slots.size
    is_solved = is_flow.copy()
    if graph.cover is not None:
        from matchwright.bounds.overlap import overlapping

        is_solved[programme[matched[overlapping(graph, matched)]]] = False
    for index in np.flatnonzero(~is_solved):
        from matchwright.bounds.linear import build_programme, solve_relaxation

        part, nodes = graph.alone(slice(starts[index], starts[index + 1]))
        relaxation = build_programme(part)
        # With no capacity any high price is optimal; one that leaves no edge a gain is high enough.
        ceiling, spends = np.zeros(len(nodes)), part.use > 0
        np.maximum.at(ceiling, part.node[spends], part.value[spends] / part.use[spends])
        price[nodes] = np.minimum(
            relaxation.node_prices(solve_relaxation(relaxation, central=True)[1]), ceiling
        )
    return price


def _headroom(graph: Graph, matched: Offsets, price: Floats, slots: Offsets) -> Floats:
    """How far each price can rise, with the others, before one of the matches would rather move or skip."""
    surplus = graph.value - price[graph.node]
    is_full = np.bincount(graph.node[matched], minlength=len(slots)) >= np.maximum(slots, 1)
    headroom = np.where(is_full, np.inf, 0.0)
    np.minimum.at(headroom, graph.node[matched], surplus[matched].clip(min=0))
    held = np.full(graph.arrival.max(initial=0) + 1, -1)
    held[graph.arrival[matched]] = matched
    moves = np.flatnonzero(held[graph.arrival] >= 0)
    current = held[graph.arrival[moves]]
    source, target = graph.node[current], graph.node[moves]
    cost = (surplus[current] - surplus[moves]).clip(min=0)
    while len(cost):
        # Bellman-Ford. Headroom only falls, so a move that costs more than it never matters again.
        matters = (cost < headroom[source]) & (source != target)
        source, target, cost = source[matters], target[matters], cost[matters]
        limit = cost + headroom[target]
        if not np.any(limit < headroom[source]):
            break
        np.minimum.at(headroom, source, limit)
    return headroom


def _price_out_idle_rows(episodes: Episodes, problem: Problem, price: Floats, is_idle: Flags) -> Floats:
    """Give each resource too small for any of its edges the lowest price at which no arrival prefers it."""
    if not is_idle.any():
        return price
    graph = whole_graph(episodes, problem)
    is_open = ~is_idle[graph.node]
    surplus = np.zeros(episodes.arrival_start[-1])
    np.maximum.at(surplus, graph.arrival[is_open], (graph.value - price[graph.node] * graph.use)[is_open])
    closed = graph.take(~is_open & (graph.use > 0))
    price = price.copy()
    np.maximum.at(price, closed.node, (closed.value - surplus[closed.arrival]) / closed.use)
    return price
