"""Improve a matching with uneven uses by simulated annealing: rounding alone leaves capacity unused."""

import math

import numpy as np

from matchwright.bounds.graph import Graph
from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Floats, Offsets, offsets, owners

_MOVES_PER_EDGE = 200
_MOST_MOVES = 400_000
# In units of the mean value.
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.1, 0.002
# Covers the drift of a running sum. The caller checks the result with exact money.
_DRIFT = 1e-11


def anneal(graph: Graph, matched: Offsets) -> Offsets:
    """The edges of a matching found from `matched`; usually a better one."""
    edge_start = graph.edge_start()
    arrival, size = owners(edge_start), len(graph.capacity)
    held = np.full(len(edge_start) - 1, -1, np.int64)
    held[arrival[matched]] = matched
    left = graph.capacity * (1 + _DRIFT) - np.bincount(graph.node[matched], graph.use[matched], size)
    by_node = offsets(np.bincount(graph.node, minlength=size)), np.argsort(graph.node, kind="stable")
    draws = np.random.default_rng(0).random((min(_MOVES_PER_EDGE * len(arrival), _MOST_MOVES), 3))
    node, use = graph.node.copy(), graph.use.copy()
    _anneal(edge_start, arrival, node, graph.value / graph.value.mean(), use, *by_node, draws, held, left)
    return held[held >= 0]


@inlined
def _shift(held: Offsets, left: Floats, node: Offsets, use: Floats, arrival: int, edge: int) -> None:
    """Move an arrival to an edge, or with -1 skip it."""
    if held[arrival] >= 0:
        left[node[held[arrival]]] += use[held[arrival]]
    if edge >= 0:
        left[node[edge]] -= use[edge]
    held[arrival] = edge


@kernel
def _anneal(
    edge_start: Offsets,
    arrival: Offsets,
    node: Offsets,
    value: Floats,
    use: Floats,
    node_start: Offsets,
    node_edges: Offsets,
    draws: Floats,
    held: Offsets,
    left: Floats,
) -> None:
    """Each move takes a random edge. If that overfills its node, another match leaves for its best place."""
    temperature = _FIRST_TEMPERATURE
    cooling = (_LAST_TEMPERATURE / _FIRST_TEMPERATURE) ** (1 / len(draws))
    for move in range(len(draws)):
        temperature *= cooling
        edge = int(draws[move, 0] * len(value))
        target, previous = node[edge], held[arrival[edge]]
        if previous == edge:
            continue
        _shift(held, left, node, use, arrival[edge], edge)
        change = value[edge] - (value[previous] if previous >= 0 else 0.0)
        evicted = refuge = -1
        if left[target] < 0:
            degree = node_start[target + 1] - node_start[target]
            place = int(draws[move, 1] * degree)
            for _ in range(min(degree, 64)):
                place = place + 1 if place + 1 < degree else 0
                other = node_edges[node_start[target] + place]
                if other != edge and held[arrival[other]] == other and use[other] >= -left[target]:
                    evicted = other
                    break
            if evicted < 0:
                change = -math.inf
            else:
                best = 0.0
                for other in range(edge_start[arrival[evicted]], edge_start[arrival[evicted] + 1]):
                    if other != evicted and value[other] > best and use[other] <= left[node[other]]:
                        refuge, best = other, value[other]
                change += best - value[evicted]
        if change < 0 and draws[move, 2] >= math.exp(change / temperature):
            _shift(held, left, node, use, arrival[edge], previous)
        elif evicted >= 0:
            _shift(held, left, node, use, arrival[evicted], refuge)
