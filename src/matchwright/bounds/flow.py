"""The exact optimum where each node takes a number of matches: successive shortest paths.

Arrivals join one at a time. Each finds, by Dijkstra's algorithm over the nodes, the cheapest chain of moves
that makes room for it, and node prices keep every step's cost non-negative. What a match loses by moving
from one node to another does not depend on the prices, so each pair of nodes (an *arc*) keeps its moves in a
heap. A search therefore never scans a node's matches, and large capacities cost only a logarithm.
"""

from typing import Any, NamedTuple

import numpy as np

from matchwright.bounds.heaps import insert, remove
from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Floats, Offsets, owners

# Columns of `_State.nodes`: free slots, the heap of its matches, its run of arcs, and the search's marks.
FREE, CHEAPEST, FIRST, COUNT, ROOM, VIA, REACHED, ARC = range(8)
# Columns of `_State.arcs`.
TARGET, TOP = range(2)


class _State(NamedTuple):
    edge_start: Offsets
    arrival: Offsets  # per edge
    node: Offsets  # per edge
    value: Floats  # per edge
    held: Offsets  # per arrival: its matched edge, or -1
    loss: Floats  # per edge of a matched arrival: the value lost by moving to it, or by a skip if it is held
    loss_links: Offsets
    nodes: Offsets
    price: Floats
    distance: Floats
    distance_links: Offsets
    arcs: Offsets
    arc_loss: Floats  # a copy of the loss at the top of the arc's heap, so that a search reads in sequence


def best_matching(
    edge_start: Offsets,
    node: Offsets,
    value: Floats,
    slots: Offsets,
    floor: Floats | None = None,
    guess: Floats | None = None,
) -> tuple[Offsets, Floats]:
    """Each arrival's matched edge (or -1), and the lowest node prices that prove the matching best.

    Every arrival has an edge, its edges go to different nodes, and those have a slot. Prices start at
    `floor`, and a node left with a price and a free slot means that its floor was too high. A `guess` at the
    prices only changes the order of work.
    """
    arrivals, edges, size = len(edge_start) - 1, len(node), len(slots)
    if not edges:
        return np.zeros(0, np.int64), np.zeros(size)
    # Once the most valuable arrivals are in, most others are turned away at a glance.
    surplus = value if guess is None else value - guess[node]
    order = np.argsort(-np.maximum.reduceat(surplus, edge_start[:-1]), kind="stable")
    room = 4 * edges
    while True:
        nodes = np.zeros((size, 8), np.int64)
        nodes[:, FREE], nodes[:, CHEAPEST] = slots, -1
        state = _State(
            edge_start=edge_start,
            arrival=owners(edge_start),
            node=np.ascontiguousarray(node),
            value=np.require(value, np.float64, ["C", "W"]),
            held=np.full(arrivals, -1, np.int64),
            loss=np.empty(edges),
            loss_links=np.empty((edges, 3), np.int64),
            nodes=nodes,
            price=np.zeros(size) if floor is None else floor.copy(),
            distance=np.full(size, np.inf),
            distance_links=np.empty((size, 3), np.int64),
            arcs=np.empty((room, 2), np.int64),
            arc_loss=np.empty(room),
        )
        if _match_all(state, order):
            return state.held, state.price
        room *= 4


@kernel
def _match_all(state: _State, order: Offsets) -> bool:
    """Returns False if `arcs` is too short."""
    arcs_used: Any = np.int64(0)  # a plain 0 would compile the callee a second time, for the literal
    for arrival in order:
        node = _search(state, arrival)
        if node < 0:
            continue
        if state.nodes[node, FREE] == 0:
            _release(state, state.nodes[node, CHEAPEST])
        while True:
            edge = state.nodes[node, VIA]
            previous = state.held[state.arrival[edge]]
            if previous >= 0:
                _release(state, previous)
            arcs_used = _hold(state, edge, arcs_used)
            if arcs_used < 0:
                return False
            if previous < 0:
                break
            node = state.node[previous]
    return True


@inlined
def _search(state: _State, arrival: int) -> int:
    """The node where the best chain of moves ends, or -1 if none beats a skip. Raises prices to match."""
    nodes, price, distance, links = state.nodes, state.price, state.distance, state.distance_links
    best, base = 0.0, 0.0
    queue: Any = np.int64(-1)
    end = source = queue
    reached = 0
    first, stop = state.edge_start[arrival], state.edge_start[arrival + 1]
    while True:
        # The first pass follows the arrival's edges, and each later one the arcs of a settled node.
        for step in range(first, stop):
            if source < 0:
                target, edge = state.node[step], step
                cost = price[target] - state.value[step]
            else:
                target, edge = state.arcs[step, TARGET], state.arcs[step, TOP]
                cost = base + max(0.0, state.arc_loss[step] + price[target] - price[source])
            if cost >= best or cost >= distance[target]:
                continue
            nodes[target, VIA] = edge
            if nodes[target, FREE] > 0:
                best, end = cost, target
                continue
            if distance[target] == np.inf:
                nodes[reached, REACHED] = target
                reached += 1
            else:
                queue = remove(distance, links, queue, target)
            distance[target] = cost
            queue = insert(distance, links, queue, target)
            with_skip = cost + max(0.0, state.loss[nodes[target, CHEAPEST]] - price[target])
            if with_skip < best:
                best, end = with_skip, target
        if queue < 0 or distance[queue] >= best:
            break
        source, base = queue, distance[queue]
        queue = remove(distance, links, queue, source)
        first = nodes[source, FIRST]
        stop = first + nodes[source, COUNT]
    for index in range(reached):
        target = nodes[index, REACHED]
        price[target] += max(0.0, best - distance[target])
        distance[target] = np.inf
    return end


@inlined
def _mark_arcs(state: _State, node: int) -> None:
    """Note on each target which of this node's arcs leads to it."""
    first = state.nodes[node, FIRST]
    for arc in range(first, first + state.nodes[node, COUNT]):
        state.nodes[state.arcs[arc, TARGET], ARC] = arc


@inlined
def _copy_arc(state: _State, source: int, arc: int) -> None:
    state.arcs[arc, TARGET], state.arcs[arc, TOP] = state.arcs[source, TARGET], state.arcs[source, TOP]
    state.arc_loss[arc] = state.arc_loss[source]
    state.nodes[state.arcs[arc, TARGET], ARC] = arc


@inlined
def _hold(state: _State, held: int, arcs_used: int) -> int:
    """Make a match. Returns how much of `arcs` is then given out, or -1 if it has run out."""
    nodes, arcs, arrival, node = state.nodes, state.arcs, state.arrival[held], state.node[held]
    start, stop = state.edge_start[arrival], state.edge_start[arrival + 1]
    needed = nodes[node, COUNT] + stop - start - 1
    if needed > nodes[node, ROOM]:
        if arcs_used + 2 * needed > len(arcs):
            return -1
        for index in range(nodes[node, COUNT]):
            _copy_arc(state, nodes[node, FIRST] + index, arcs_used + index)
        nodes[node, FIRST], nodes[node, ROOM] = arcs_used, 2 * needed
        arcs_used += 2 * needed
    _mark_arcs(state, node)
    state.held[arrival] = held
    nodes[node, FREE] -= 1
    state.loss[held] = state.value[held]
    nodes[node, CHEAPEST] = insert(state.loss, state.loss_links, nodes[node, CHEAPEST], held)
    for edge in range(start, stop):
        if edge == held:
            continue
        target, first = state.node[edge], nodes[node, FIRST]
        arc = nodes[target, ARC]
        if arc < first or arc >= first + nodes[node, COUNT] or arcs[arc, TARGET] != target:
            arc = first + nodes[node, COUNT]
            nodes[node, COUNT] += 1
            arcs[arc, TARGET], arcs[arc, TOP] = target, -1
        state.loss[edge] = state.value[held] - state.value[edge]
        arcs[arc, TOP] = insert(state.loss, state.loss_links, arcs[arc, TOP], edge)
        state.arc_loss[arc] = state.loss[arcs[arc, TOP]]
    return arcs_used


@inlined
def _release(state: _State, held: int) -> None:
    """Undo a match."""
    nodes, arcs, arrival, node = state.nodes, state.arcs, state.arrival[held], state.node[held]
    _mark_arcs(state, node)
    state.held[arrival] = -1
    nodes[node, FREE] += 1
    nodes[node, CHEAPEST] = remove(state.loss, state.loss_links, nodes[node, CHEAPEST], held)
    for edge in range(state.edge_start[arrival], state.edge_start[arrival + 1]):
        if edge == held:
            continue
        arc = nodes[state.node[edge], ARC]
        arcs[arc, TOP] = remove(state.loss, state.loss_links, arcs[arc, TOP], edge)
        if arcs[arc, TOP] >= 0:
            state.arc_loss[arc] = state.loss[arcs[arc, TOP]]
        else:
            nodes[node, COUNT] -= 1
            _copy_arc(state, nodes[node, FIRST] + nodes[node, COUNT], arc)
