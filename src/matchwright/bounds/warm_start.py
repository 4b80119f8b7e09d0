"""Flows with large capacities, started from prices that samples of the arrivals suggest.

From prices of zero, resources outbid each other in tiny steps, and each step searches most of the graph.
From just below the true prices, most arrivals go straight to their place, and most edges can be left out. The
result is still exact: it is accepted only if every node with a price is full and no arrival prefers an edge
that was left out, which proves it optimal.
"""

import numpy as np

from matchwright.bounds.flow import best_matching
from matchwright.data.arrays import Flags, Floats, Offsets, spans

LEAST_EDGES = 20_000
_LEAST_SLOTS = 6
_STRIDE = 6
_ATTEMPTS = 3


def best_large_matching(
    edge_start: Offsets, node: Offsets, value: Floats, slots: Offsets, prove: bool = True
) -> tuple[Offsets, Floats]:
    """As `best_matching`. Without `prove`, the prices are only good enough for a guess."""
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
