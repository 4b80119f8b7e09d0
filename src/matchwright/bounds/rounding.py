"""Legal matches from a fractional solution, what they earn, and a local search that improves them."""

import math

import numpy as np

from matchwright.bounds.graph import ROUNDING, Graph
from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Floats, Offsets, offsets, owners

# Of the annealing.
_MOVES_PER_EDGE = 200
_MOST_MOVES = 400_000
# In units of the mean value.
_FIRST_TEMPERATURE, _LAST_TEMPERATURE = 0.1, 0.002
# Covers the drift of a running sum. The caller checks the result with exact money.
_DRIFT = 1e-11


class _Budgets:
    """What is left of each capacity, with the error of every subtraction carried beside it."""

    def __init__(self, graph: Graph) -> None:
        self.part_pay = graph.part_pay
        self.left, self.error = graph.capacity.tolist(), [0.0] * len(graph.capacity)
        self.rounding = (graph.capacity * ROUNDING).tolist()

    def spend(self, node: int, use: float) -> float:
        """The share of `use` that the node pays; 0 if the match is illegal."""
        before = self.left[node]
        left = before + self.error[node]
        if use <= left + self.rounding[node]:
            self.left[node] = before - use
            self.error[node] += (before - self.left[node]) - use
            return 1.0
        if self.part_pay and left > self.rounding[node]:
            self.left[node] = self.error[node] = 0.0
            return left / use
        return 0.0


def round_relaxation(graph: Graph, shares: Floats) -> tuple[float, Offsets]:
    """What a matching close to the fractional `shares` of a `graph`'s edges earns, and its edges in order."""
    found = round_shares(graph, shares)
    if np.sum((shares > 0) & (shares < 1)) <= 2 * len(graph.capacity):
        return found
    # When most arrivals are split, largest first crowds a few nodes; drawing by share spreads them out.
    starts = graph.edge_start()
    high = np.cumsum(shares)
    low = high - shares
    point = np.repeat(low[starts[:-1]] + np.random.default_rng(0).random(len(starts) - 1), np.diff(starts))
    drawn = round_shares(
        graph, np.where((low <= point) & (point < high), np.maximum(shares, 0.99), shares / 2)
    )
    return drawn if drawn[0] > found[0] else found


def round_shares(graph: Graph, shares: Floats, fill: bool = True) -> tuple[float, Offsets]:
    """Take the edges that fit, the largest of `shares` first, and with `fill` those of no share too.

    Returns what they earn, and the edges in order.
    """
    # Whole edges keep their order of arrival, which decides the one that part-pay cuts short.
    order = np.lexsort((np.where(shares < 1, -graph.value, 0.0), -shares))
    order = order if fill else order[shares[order] > 0]
    budgets, taken = _Budgets(graph), {}
    credits = None if graph.cover is None else graph.credits(np.arange(len(graph.value)))
    covered: dict[int, float] = {}
    columns = (order, graph.arrival[order], graph.node[order], graph.use[order])
    for edge, arrival, node, use in zip(*(column.tolist() for column in columns), strict=True):
        if arrival in taken:
            continue
        if credits is None:
            if budgets.spend(node, use):
                taken[arrival] = edge
        elif use <= budgets.left[node] + budgets.error[node] + budgets.rounding[node]:
            items = credits.of(edge)
            if not items.keys() <= covered.keys() and budgets.spend(node, use):
                covered |= items
                taken[arrival] = edge
    matched = np.array(sorted(taken.values()), np.int64)
    if credits is not None:
        return math.fsum(covered.values()), matched
    budgets = _Budgets(graph)
    paid = np.array(list(map(budgets.spend, graph.node[matched].tolist(), graph.use[matched].tolist())))
    return math.fsum(graph.value[matched] * paid), matched[paid > 0]


def anneal(graph: Graph, matched: Offsets) -> Offsets:
    """The edges of a matching found by simulated annealing from `matched`; usually a better one.

    Rounding alone leaves capacity unused where uses are uneven, and imitation learns from these matches.
    """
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
