"""The exact optimum where each node takes a number of matches: successive shortest paths.

Arrivals join one at a time. Each finds, by Dijkstra's algorithm over the nodes, the cheapest chain of moves
that makes room for it, and node prices keep every step's cost non-negative. What a match loses by moving
from one node to another does not depend on the prices, so each pair of nodes (an *arc*) keeps its moves in a
heap. A search therefore never scans a node's matches, and large capacities cost only a logarithm.
"""

from typing import Any, NamedTuple

import numpy as np

from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Flags, Floats, Offsets, owners, spans

# Columns of `_State.nodes`: free slots, the heap of its matches, its run of arcs, and the search's marks.
FREE, CHEAPEST, FIRST, COUNT, ROOM, VIA, REACHED, ARC = range(8)
# Columns of `_State.arcs`.
TARGET, TOP = range(2)

# Of starting from sampled prices.
LEAST_EDGES = 20_000
_LEAST_SLOTS = 6
_STRIDE = 6
_ATTEMPTS = 3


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
    """The matching that earns most, where each node takes a number of matches.

    Args:
        edge_start: [arrivals + 1] offsets of the edges. Every arrival has one.
        node: [edges] where each leads. An arrival's edges go to different nodes, and those have a slot.
        value: [edges] what each earns.
        slots: [nodes] how many matches each takes.
        floor: [nodes] starting prices. A node left with a price and a free slot means that its floor was too
            high.
        guess: [nodes] expected prices, which only change the order of work.

    Returns:
        Each arrival's matched edge or -1, and the lowest node prices that prove the matching best.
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
                queue = _remove(distance, links, queue, target)
            distance[target] = cost
            queue = _insert(distance, links, queue, target)
            with_skip = cost + max(0.0, state.loss[nodes[target, CHEAPEST]] - price[target])
            if with_skip < best:
                best, end = with_skip, target
        if queue < 0 or distance[queue] >= best:
            break
        source, base = queue, distance[queue]
        queue = _remove(distance, links, queue, source)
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
    nodes[node, CHEAPEST] = _insert(state.loss, state.loss_links, nodes[node, CHEAPEST], held)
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
        arcs[arc, TOP] = _insert(state.loss, state.loss_links, arcs[arc, TOP], edge)
        state.arc_loss[arc] = state.loss[arcs[arc, TOP]]
    return arcs_used


@inlined
def _release(state: _State, held: int) -> None:
    """Undo a match."""
    nodes, arcs, arrival, node = state.nodes, state.arcs, state.arrival[held], state.node[held]
    _mark_arcs(state, node)
    state.held[arrival] = -1
    nodes[node, FREE] += 1
    nodes[node, CHEAPEST] = _remove(state.loss, state.loss_links, nodes[node, CHEAPEST], held)
    for edge in range(state.edge_start[arrival], state.edge_start[arrival + 1]):
        if edge == held:
            continue
        arc = nodes[state.node[edge], ARC]
        arcs[arc, TOP] = _remove(state.loss, state.loss_links, arcs[arc, TOP], edge)
        if arcs[arc, TOP] >= 0:
            state.arc_loss[arc] = state.loss[arcs[arc, TOP]]
        else:
            nodes[node, COUNT] -= 1
            _copy_arc(state, nodes[node, FIRST] + nodes[node, COUNT], arc)


# Skew heaps over numbered items, least key first. Many share `key` and `links`; -1 is an empty one.
LEFT, RIGHT, PARENT = 0, 1, 2


@inlined
def _meld(key: Floats, links: Offsets, first: int, second: int) -> int:
    if first < 0 or (second >= 0 and key[second] < key[first]):
        first, second = second, first
    if first < 0:
        return first
    root = first
    links[root, PARENT] = -1
    while second >= 0:
        child = links[first, RIGHT]
        links[first, RIGHT] = links[first, LEFT]
        if child < 0 or key[second] < key[child]:
            child, second = second, child
        links[first, LEFT] = child
        links[child, PARENT] = first
        first = child
    return root


@inlined
def _insert(key: Floats, links: Offsets, root: int, item: int) -> int:
    """Add an item, and return the new root."""
    links[item, LEFT] = links[item, RIGHT] = -1
    return _meld(key, links, root, item)


@inlined
def _remove(key: Floats, links: Offsets, root: int, item: int) -> int:
    """Take out any item, and return the new root."""
    parent = links[item, PARENT]
    rest = _meld(key, links, links[item, LEFT], links[item, RIGHT])
    if parent < 0:
        return rest
    links[parent, LEFT if links[parent, LEFT] == item else RIGHT] = rest
    if rest >= 0:
        links[rest, PARENT] = parent
    return root


def best_large_matching(
    edge_start: Offsets, node: Offsets, value: Floats, slots: Offsets, prove: bool = True
) -> tuple[Offsets, Floats]:
    """As `best_matching`, but started from the prices that samples of the arrivals suggest.

    From prices of zero, resources outbid each other in tiny steps, and each step searches most of the graph.
    From just below the true prices, most arrivals go straight to their place, and most edges can be left out.
    The result is accepted only if every node with a price is full and no arrival prefers an edge that was
    left out, which proves it optimal. Without `prove`, the prices are only good enough for a guess.
    """
    if len(node) < LEAST_EDGES or np.median(slots[node]) < _LEAST_SLOTS:
        return best_matching(edge_start, node, value, slots)
    estimates = []
    for first in (0, _STRIDE // 2):
        edges, sample_start = spans(edge_start, np.arange(first, len(edge_start) - 1, _STRIDE))
        # The samples round their slots in opposite ways, so that their difference shows that error too.
        sample_slots = np.maximum((slots + first + 1) // _STRIDE, 1)
        estimates.append(best_large_matching(sample_start, node[edges], value[edges], sample_slots, False)[1])
    guess, doubt = (estimates[0] + estimates[1]) / 2, np.abs(estimates[0] - estimates[1])
    margin = 2 * np.quantile(doubt, 0.9)
    for _ in range(_ATTEMPTS):
        leeway = np.maximum(margin, doubt)
        floor = (guess - leeway).clip(min=0)
        is_kept = value - floor[node] >= _best_surplus(edge_start, value - (guess + leeway)[node])
        held, price = _match_on(np.flatnonzero(is_kept), edge_start, node, value, slots, floor, guess)
        is_overpriced = (price > 0) & (np.bincount(node[held[held >= 0]], minlength=len(slots)) < slots)
        if not prove or not (is_overpriced.any() or _misses(is_kept, edge_start, value - price[node])):
            return held, price
        guess, doubt, margin = price, np.where(is_overpriced, np.inf, 0.0), 2 * margin
    return best_matching(edge_start, node, value, slots)


def _best_surplus(edge_start: Offsets, surplus: Floats) -> Floats:
    """For each edge, the most that its arrival can have. A skip has 0."""
    return np.repeat(np.maximum.reduceat(surplus, edge_start[:-1]).clip(min=0), np.diff(edge_start))


def _misses(is_kept: Flags, edge_start: Offsets, surplus: Floats) -> bool:
    return bool((surplus > _best_surplus(edge_start, np.where(is_kept, surplus, 0.0))).any())


def _match_on(
    edges: Offsets,
    edge_start: Offsets,
    node: Offsets,
    value: Floats,
    slots: Offsets,
    floor: Floats,
    guess: Floats,
) -> tuple[Offsets, Floats]:
    starts = np.searchsorted(edges, edge_start)
    arrivals = np.flatnonzero(np.diff(starts))
    starts = np.append(starts[arrivals], len(edges))
    found, price = best_matching(starts, node[edges], value[edges], slots, floor, guess)
    held = np.full(len(edge_start) - 1, -1)
    held[arrivals[found >= 0]] = edges[found[found >= 0]]
    return held, price
