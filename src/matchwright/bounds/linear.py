"""A graph as a linear programme, solved by HiGHS or, where that would be slow, by smoothing its dual.

Maximise `value @ x`, where `x >= 0`, `rows @ x <= limit`, and each block of columns sums to at most its size.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

import highspy
import numpy as np
from scipy import sparse

from matchwright.bounds.graph import Graph
from matchwright.data.arrays import Flags, Floats, Offsets, offsets, owners, spans
from matchwright.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

MOST_COLUMNS = 20_000
_MOST_ITERATIONS = 100_000
# In units of the mean value. Each stage starts from the prices of the one before.
_TEMPERATURES = (0.1, 0.02, 4e-3, 8e-4, 1e-4)
_STEPS_PER_TEMPERATURE = 50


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
    """Of one episode. Arrivals with the same edges are merged, so that a log of few keywords is small."""
    keys = [graph.node, graph.value.view(np.int64), graph.use.view(np.int64)]
    if graph.cover is not None:
        keys.append(graph.cover - graph.cover.min())
    edge_start = graph.edge_start()
    blocks = in_blocks(keys if merge_arrivals else [graph.arrival], edge_start, edge_start)
    block_start, block_size, edges, edge_column, edge_rank = blocks

    nodes, columns = len(graph.capacity), len(edges)
    degree = np.bincount(graph.node, minlength=nodes)
    node_unit = np.bincount(graph.node, graph.use, nodes) / np.maximum(degree, 1)
    node_unit[node_unit == 0] = 1.0
    value = graph.value[edges]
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
    return Programme(
        value / unit, block_start, block_size, rows, limit, unit, node_unit, edges, edge_column, edge_rank
    )


class Blocks(NamedTuple):
    """Fields of a `Programme`."""

    start: Offsets
    size: Floats
    column_edge: Offsets
    edge_column: Offsets
    edge_rank: Offsets


def in_blocks(keys: list[np.ndarray], row_start: Offsets, edge_start: Offsets) -> Blocks:
    """One block for all the arrivals whose rows have the same `keys`, which are columns of integers.

    The offsets are of the arrivals that have a row. With bundles an edge is an option, of several rows.
    """
    kind, firsts = _kinds(keys, row_start)
    edges, start = spans(edge_start, firsts)
    arrival, sizes, rank = owners(edge_start), np.bincount(kind), np.empty_like(kind)
    rank[np.argsort(kind, kind="stable")] = np.arange(len(kind)) - np.repeat(offsets(sizes)[:-1], sizes)
    edge_column = start[kind[arrival]] + np.arange(len(arrival)) - edge_start[arrival]
    return Blocks(start, sizes.astype(np.float64), edges, edge_column, rank[arrival])


def _kinds(columns: list[np.ndarray], edge_start: Offsets) -> tuple[Offsets, Offsets]:
    """Which arrivals have the same edges: each one's kind, and the first arrival of each kind."""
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


def solve_relaxation(programme: Programme, central: bool = False) -> tuple[Floats, Floats]:
    """A solution and non-negative row prices. `central` ones lie inside the set of optimal ones."""
    if len(programme.value) <= MOST_COLUMNS:
        highs = load_model(programme.value, *with_blocks(programme))
        set_options(highs, presolve="off", simplex_iteration_limit=_MOST_ITERATIONS, ipm_iteration_limit=200)
        if central:
            set_options(highs, solver="ipx", run_crossover="off", ipm_optimality_tolerance=1e-9)
        highs.run()
        if highs.getModelStatus() == highspy.HighsModelStatus.kOptimal:
            found = highs.getSolution()
            dual = np.array(found.row_dual[: len(programme.limit)])
            return np.array(found.col_value).clip(min=0), dual.clip(min=0)
    rows, block_start, size = programme.rows, programme.block_start, programme.block_size
    curvature = rows.power(2) @ np.repeat(size, np.diff(block_start))
    return smoothed_solution(programme.value, block_start, size, rows, programme.limit, curvature)


def with_blocks(programme: Programme) -> tuple[sparse.csc_array, Floats, Floats]:
    """The rows with one more for each block, their limits, and each column's upper bound."""
    rows, block = programme.rows, owners(programme.block_start)
    ends, count = rows.indptr[1:], rows.shape[0]
    entries = np.insert(rows.data, ends, 1.0), np.insert(rows.indices, ends, count + block)
    limit = np.concatenate((programme.limit, programme.block_size))
    matrix = sparse.csc_array((*entries, rows.indptr + np.arange(len(block) + 1)), (len(limit), len(block)))
    return matrix, limit, programme.block_size[block]


def load_model(
    value: Floats, rows: sparse.csc_array, limit: Floats, upper: Floats, is_whole: Flags | None = None
) -> highspy.Highs:
    """A silent HiGHS on one thread, to maximise `value @ x` where `0 <= x <= upper`, `rows @ x <= limit`."""
    highs = highspy.Highs()
    set_options(highs, output_flag=False, parallel="off", large_matrix_value=1e300)
    height, width = rows.shape
    status = highs.passModel(
        width,
        height,
        rows.nnz,
        int(highspy.MatrixFormat.kColwise),
        int(highspy.ObjSense.kMaximize),
        0.0,
        value,
        np.zeros(width),
        upper,
        np.full(height, -np.inf),
        limit,
        rows.indptr.astype(np.int32),
        rows.indices.astype(np.int32),
        rows.data,
        np.zeros(width, np.int32) if is_whole is None else is_whole.astype(np.int32),
    )
    if status == highspy.HighsStatus.kError:
        raise InputError(
            f"highspy {highs.version()} refuses the programme of an episode's optimum. "
            "Look for a value, a use or a capacity that is many orders of magnitude off."
        )
    return highs


def set_options(highs: highspy.Highs, **options: bool | int | float | str) -> None:
    """Set HiGHS's options, and refuse a version that lacks one."""
    for name, setting in options.items():
        if highs.setOptionValue(name, setting) != highspy.HighsStatus.kOk:
            raise InputError(
                f"highspy {highs.version()} refuses the option {name}={setting!r}, which optima depend on. "
                "Install version 1.12 or later: pip install --upgrade highspy"
            )


def smoothed_solution(
    value: Floats,
    block_start: Offsets,
    block_size: Floats,
    rows: sparse.csc_array | LinearOperator,
    limit: Floats,
    curvature: Floats,
) -> tuple[Floats, Floats]:
    """A near solution and its row prices, for the parts of a `Programme`, in time linear in the columns.

    It minimises the bound with each block's maximum softened. `curvature` is each row's sum of squares.
    """
    from scipy.optimize import Bounds, minimize

    columns, starts, lengths = rows.T, block_start[:-1], np.diff(block_start)
    # Prices are searched in units that give every row about the same curvature.
    scale = 1 / np.sqrt(1 + curvature)

    def soften(dual: Floats, temperature: float) -> tuple[float, Floats]:
        surplus = (value - columns @ dual) / temperature
        top = np.maximum.reduceat(surplus, starts).clip(min=0)
        weight = np.exp((surplus - np.repeat(top, lengths)).clip(min=-50))
        total = np.add.reduceat(weight, starts) + np.exp(-top.clip(max=50))
        bound = (limit * dual).sum() + temperature * (block_size * (top + np.log(total))).sum()
        return bound, weight * np.repeat(block_size / total, lengths)

    def objective(point: Floats, temperature: float) -> tuple[float, Floats]:
        bound, solution = soften(point * scale, temperature)
        return bound, (limit - rows @ solution) * scale

    point = np.zeros(len(scale))
    limits = {"maxiter": _STEPS_PER_TEMPERATURE, "maxfun": 2 * _STEPS_PER_TEMPERATURE}
    for temperature in _TEMPERATURES:
        point = minimize(
            objective, point, (temperature,), "L-BFGS-B", jac=True, bounds=Bounds(0, np.inf), options=limits
        ).x
    return soften(point * scale, _TEMPERATURES[-1])[1], point * scale
