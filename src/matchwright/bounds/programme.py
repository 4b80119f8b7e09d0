"""A graph as a linear programme.

Maximise `value @ x`, where `x >= 0`, `rows @ x <= limit`, and each block of columns sums to at most its size.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from matchwright.bounds.graph import Graph
from matchwright.data.arrays import Floats, Offsets, offsets, owners, spans


@dataclass(frozen=True, eq=False)
class Programme:
    """The first columns count matches, in a block for each kind of arrival; the first rows are the nodes.

    Coverage adds a column, a block and a row for each topic of each type. Values are in units of `unit`, and
    a node's row in units of its `node_unit`, since the solvers' tolerances are absolute.
    """

    value: Floats
    block_start: Offsets
    block_size: Floats
    rows: sparse.csc_array
    limit: Floats
    unit: float
    node_unit: Floats
    column_edge: Offsets  # per column of matches: an edge that it stands for
    edge_column: Offsets  # per edge
    edge_rank: Offsets  # per edge: how many arrivals of its kind came before

    def bound(self, dual: Floats) -> float:
        """An upper bound that holds for any non-negative row prices, however they were found."""
        surplus = np.maximum.reduceat(self.value - self.rows.T @ dual, self.block_start[:-1]).clip(min=0)
        return float(((self.limit * dual).sum() + (self.block_size * surplus).sum()) * self.unit)

    def node_prices(self, dual: Floats) -> Floats:
        return dual[: len(self.node_unit)] * self.unit / self.node_unit

    def shares(self, solution: Floats) -> Floats:
        """Per edge, how much of it a solution takes: the arrivals of a kind fill its columns in turn."""
        before = np.concatenate(([0.0], np.cumsum(solution)))
        low = (before[:-1] - before[self.block_start[owners(self.block_start)]])[self.edge_column]
        high = low + solution[self.edge_column]
        return (np.minimum(high, self.edge_rank + 1) - np.maximum(low, self.edge_rank)).clip(0, 1).round(6)


def build_programme(graph: Graph, merge_arrivals: bool = True) -> Programme:
    edge_start = graph.edge_start()
    arrival = owners(edge_start)
    kind, firsts = _kinds(graph, edge_start) if merge_arrivals else (np.arange(len(edge_start) - 1),) * 2
    edges, block_start = spans(edge_start, firsts)
    sizes = np.bincount(kind)
    rank = np.empty_like(kind)
    rank[np.argsort(kind, kind="stable")] = np.arange(len(kind)) - np.repeat(offsets(sizes)[:-1], sizes)

    nodes, columns = len(graph.capacity), len(edges)
    degree = np.bincount(graph.node, minlength=nodes)
    node_unit = np.bincount(graph.node, graph.use, nodes) / np.maximum(degree, 1)
    node_unit[node_unit == 0] = 1.0
    value, block_size = graph.value[edges], sizes.astype(np.float64)
    limit = np.minimum(graph.capacity / node_unit, degree + 1)
    entry, row = graph.use[edges] / node_unit[graph.node[edges]], graph.node[edges]
    if graph.cover is None:
        rows = sparse.csc_array((entry, row, np.arange(columns + 1)), shape=(nodes, columns))
    else:
        # A topic's column earns the interest, and its row holds it to the matches that cover the topic.
        credits = graph.credits(edges)
        coverer = owners(credits.start)
        _, example, item = np.unique(credits.item, return_index=True, return_inverse=True)
        items = np.arange(len(example))
        entry = np.concatenate((entry, -np.ones(len(item)), np.ones(len(items))))
        row = np.concatenate((row, nodes + item, nodes + items))
        column = np.concatenate((np.arange(columns), coverer, columns + items))
        rows = sparse.csc_array((entry, (row, column)), shape=(nodes + len(items), columns + len(items)))
        value = np.concatenate((np.zeros(columns), credits.interest[example]))
        limit = np.concatenate((limit, np.zeros(len(items))))
        block_start = np.concatenate((block_start, columns + 1 + items))
        block_size = np.concatenate((block_size, np.ones(len(items))))
    unit = float(graph.value.mean())
    edge_column = block_start[kind[arrival]] + np.arange(len(arrival)) - edge_start[arrival]
    return Programme(
        value / unit, block_start, block_size, rows, limit, unit, node_unit, edges, edge_column, rank[arrival]
    )


def _kinds(graph: Graph, edge_start: Offsets) -> tuple[Offsets, Offsets]:
    """Which arrivals have the same edges: each one's kind, and the first arrival of each kind."""
    columns = [graph.node, graph.value.view(np.int64), graph.use.view(np.int64)]
    if graph.cover is not None:
        columns.append(graph.cover - graph.cover.min())
    arrival = owners(edge_start)
    place = np.arange(len(arrival)) - edge_start[arrival]
    digest = place.astype(np.uint64)
    for column in columns:
        digest = (digest + column.astype(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        digest ^= digest >> np.uint64(29)
    _, firsts, kind = np.unique(
        np.add.reduceat(digest, edge_start[:-1]), return_index=True, return_inverse=True
    )
    twin, degree = firsts[kind], np.diff(edge_start)
    # Equal digests are not proof.
    if np.array_equal(degree, degree[twin]):
        twin_edge = edge_start[twin[arrival]] + place
        if all(np.array_equal(column, column[twin_edge]) for column in columns):
            firsts, kind = np.unique(twin, return_inverse=True)
            return kind, firsts
    return (np.arange(len(degree)),) * 2
