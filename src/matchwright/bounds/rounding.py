"""Legal matches from a fractional solution, and what they earn."""

import math

import numpy as np

from matchwright.bounds.graph import ROUNDING, Graph
from matchwright.data.arrays import Floats, Offsets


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
    """What a matching close to these shares of the edges earns, and its edges in order."""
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
    """Take the edges that fit, largest share first, and with `fill` those of no share too.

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
