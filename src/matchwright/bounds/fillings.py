"""Generalised assignment with few resources and whole uses, by dynamic programming over what is left.

Where values follow uses closely, loads tie in their millions, but many leave the same capacities. So the
arrivals are taken one by one, and of the matchings that leave the same only the best is kept. One is dropped
when even the bound at the arrivals' prices cannot beat the known matching.
"""

import math

import numpy as np

from matchwright.bounds.graph import ROUNDING, Graph
from matchwright.data.arrays import Floats, Offsets, owners

WIDTHS = (10_000, 300_000)  # the most matchings that are kept, in each try, at an effort of 1
_MOST_WIDTH = 3_000_000  # at any effort, for memory
_MOST_TABLE_CELLS = 20_000_000
_MOST_DECIMALS = 4
_CLOSE = 1e-9


def decimal_step(numbers: Floats) -> float:
    """The last decimal place that they use, such as a cent; 0 if they have many decimals."""
    for decimals in range(_MOST_DECIMALS + 1):
        if np.array_equal(numbers.round(decimals), numbers):
            return 10.0**-decimals
    return 0.0


def solve_by_fillings(graph: Graph, price: Floats, matched: Offsets, effort: float) -> tuple[float, Offsets]:
    """A bound, and a matching at least as good as `matched`.

    Args:
        graph: One episode's graph.
        price: [arrivals] at least 0.
        matched: The edges of the best matching so far.
        effort: Multiplies the limits on work.
    """
    use_step = decimal_step(graph.use)
    if not use_step:
        return np.inf, matched
    # Unusable capacity would only make the tables longer.
    usable = np.minimum(graph.capacity, np.bincount(graph.node, graph.use, len(graph.capacity)))
    capacity = np.floor(usable * (1 + ROUNDING) / use_step)
    if len(price) * (capacity + 1).sum() > _MOST_TABLE_CELLS or np.log2(capacity + 1).sum() > 62:
        return np.inf, matched
    fillings = _Fillings(graph, price, np.round(graph.use / use_step).astype(int), capacity.astype(int))
    margin, value_step = _CLOSE * graph.value.mean(), decimal_step(graph.value)
    bound = np.inf
    for width in WIDTHS:
        target = graph.value[matched].sum() + max(value_step - margin, margin)
        better, left_out = fillings.search(target, min(math.ceil(effort * width), _MOST_WIDTH))
        matched = matched if better is None else better
        if value_step:
            left_out = np.floor((left_out + margin) / value_step) * value_step
        bound = min(bound, max(left_out, graph.value[matched].sum()))
        if bound <= graph.value[matched].sum() + margin:
            break
    return bound, matched


class _Fillings:
    """A *filling* is what every resource has left, as one number with a digit for each."""

    def __init__(self, graph: Graph, price: Floats, use: Offsets, capacity: Offsets) -> None:
        self.graph, self.price, self.use, self.capacity = graph, price, use, capacity
        self.digit = np.cumprod(np.append(1, capacity[:-1] + 1))
        self.arrival = owners(graph.edge_start())
        # Dear arrivals have few good options, so they go first.
        self.order = np.argsort(-price, kind="stable")
        # For each resource, [turn, left]: the profit of its best load among the arrivals from that turn on.
        self.profits = [np.zeros((len(price) + 1, size + 1)) for size in capacity]
        for turn in reversed(range(len(price))):
            for table in self.profits:
                table[turn] = table[turn + 1]
            for edge in self._edges(turn):
                table, size = self.profits[graph.node[edge]], use[edge]
                with_it = table[turn + 1, : max(table.shape[1] - size, 0)]
                with_it = with_it + graph.value[edge] - price[self.arrival[edge]]
                table[turn, size:] = np.maximum(table[turn, size:], with_it)

    def _edges(self, turn: int) -> Offsets:
        return np.flatnonzero(self.arrival == self.order[turn])

    def _left(self, filling: Offsets, node: int) -> Offsets:
        return filling // self.digit[node] % (self.capacity[node] + 1)

    def search(self, target: float, width: int) -> tuple[Offsets | None, float]:
        """The best matching found that earns the target, and a bound on those left out for room."""
        filling, earned = np.array([self.capacity @ self.digit]), np.zeros(1)
        steps, left_out = [], -np.inf
        for turn in range(len(self.order)):
            filling, earned, parent, edge = self._extended(filling, earned, turn)
            hope = earned + self.price[self.order[turn + 1 :]].sum()
            for node, table in enumerate(self.profits):
                hope += table[turn + 1, self._left(filling, node)]
            kept = np.flatnonzero(hope >= target)
            if not len(kept):
                return None, left_out
            kept = kept[np.argsort(filling[kept], kind="stable")]
            starts = np.flatnonzero(np.diff(filling[kept], prepend=-1))
            most = np.repeat(np.maximum.reduceat(earned[kept], starts), np.diff(starts, append=len(kept)))
            kept = kept[earned[kept] == most]
            kept = kept[np.diff(filling[kept], prepend=-1) != 0]
            if len(kept) > width:
                # Ties are broken at random, so that the fillings stay varied.
                jitter = np.random.default_rng(turn).random(len(kept)) * _CLOSE * target
                ranks = np.argpartition(jitter - hope[kept], width)
                left_out = max(left_out, hope[kept[ranks[width:]]].max())
                kept = kept[np.sort(ranks[:width])]
            filling, earned = filling[kept], earned[kept]
            steps.append((parent[kept], edge[kept]))
        last, edges = earned.argmax(), []
        for parent, edge in reversed(steps):
            edges.append(edge[last])
            last = parent[last]
        return np.array(sorted(edge for edge in edges if edge >= 0), np.int64), left_out

    def _extended(self, filling: Offsets, earned: Floats, turn: int) -> tuple[np.ndarray, ...]:
        """Each way to go on with this turn's arrival: its filling, value, parent and edge, or -1 to skip."""
        parents = np.arange(len(filling), dtype=np.int32)
        ways = [(filling, earned, parents, np.full(len(filling), -1, np.int32))]
        for edge in self._edges(turn):
            node, use = self.graph.node[edge], self.use[edge]
            fit = parents[self._left(filling, node) >= use]
            after = filling[fit] - use * self.digit[node]
            ways.append((after, earned[fit] + self.graph.value[edge], fit, np.full(len(fit), edge, np.int32)))
        return tuple(np.concatenate(column) for column in zip(*ways, strict=True))
