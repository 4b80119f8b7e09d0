"""The hindsight bound where resources come back: the linear programme that may take part of a match.

Each resource has a timeline, with a row at each of its edges. A job holds its use from its own row up to the
first row at or after its end. Any prices of at least 0 on the rows give a bound, and the value is always
worked out from prices, so it is a bound whatever the solver's tolerances.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator

from matchwright.bounds.graph import ROUNDING, Graph, usable_graph
from matchwright.bounds.linear import load_model, set_options, smoothed_solution
from matchwright.bounds.optima import Optima
from matchwright.data.arrays import LATEST, SECOND, SKIP, Episodes, Floats, Offsets, owners
from matchwright.problems import Problem

MOST_EDGES_TO_SOLVE = 5_000
"""On more edges the prices come from smoothing, and the bound is a little above the programme's optimum."""


@dataclass(frozen=True, eq=False)
class Timelines:
    """The resources' rows, one resource after another. Uses are in units of their resource's mean use."""

    first: Offsets  # per edge: the first row that its job holds
    past: Offsets  # per edge: the row after its last
    use: Floats  # per edge
    limit: Floats  # per row

    def charges(self, price: Floats) -> Floats:
        """Per edge, what its job pays at these prices of the rows."""
        before = np.concatenate(([0.0], np.cumsum(price)))
        return self.use * (before[self.past] - before[self.first])

    def loads(self, share: Floats) -> Floats:
        """Per row, the use that these shares of the edges hold."""
        held, size = share * self.use, len(self.limit) + 1
        return np.cumsum(np.bincount(self.first, held, size) - np.bincount(self.past, held, size))[:-1]


def bound_returns(episode: Episodes, problem: Problem) -> Optima:
    """An upper bound for one `episode` where resources come back, with legal choices that come near it."""
    graph = _on_shift(usable_graph(episode, problem), episode)
    choice = np.full(episode.arrival_start[-1], SKIP, np.int32)
    if not len(graph.value):
        return Optima.of_bound(0.0, 0.0, choice)
    timelines, edge_start = _timelines(graph, episode), graph.edge_start()
    unit = graph.value.mean()
    solve = _solve_as_flow if len(graph.value) <= MOST_EDGES_TO_SOLVE else _solve_smoothed
    share, price = solve(graph.value / unit, edge_start, timelines)
    surplus = graph.value - unit * timelines.charges(price)
    bound = unit * (timelines.limit @ price) + np.maximum.reduceat(surplus, edge_start[:-1]).clip(min=0).sum()
    matched = _legal_matches(graph, timelines, np.lexsort((-surplus, -share.round(6))))
    choice[graph.arrival[matched]] = graph.node[matched]
    return Optima.of_bound(bound, graph.value[matched].sum(), choice)


def _on_shift(graph: Graph, episode: Episodes) -> Graph:
    assert episode.time is not None
    if episode.shift_start is not None:
        graph = graph.take(episode.shift_start[graph.node] <= episode.time[graph.arrival])
    if episode.shift_end is not None:
        graph = graph.take(episode.time[graph.arrival] < episode.shift_end[graph.node])
    return graph


def _timelines(graph: Graph, episode: Episodes) -> Timelines:
    duration = episode.duration if episode.actual_duration is None else episode.actual_duration
    assert episode.time is not None and duration is not None
    microseconds = np.round(duration[graph.source] * SECOND).clip(max=LATEST).astype(np.int64)
    # The first arrival that finds the use back. Even a job of no length holds its own row.
    back_for = np.searchsorted(episode.time, episode.time[graph.arrival] + microseconds)
    back_for = np.maximum(back_for, graph.arrival + 1)
    timeline_start = graph.node * (len(episode.time) + 1)
    rows = np.sort(timeline_start + graph.arrival)
    first, past = (np.searchsorted(rows, timeline_start + arrival) for arrival in (graph.arrival, back_for))

    degree = np.bincount(graph.node)
    mean_use = np.bincount(graph.node, graph.use) / np.maximum(degree, 1)
    unit = np.where(mean_use > 0, mean_use, 1.0)
    limit = np.minimum(graph.capacity[: len(unit)] / unit, degree + 1)
    # Load only rises until some job ends, so only the rows just before an end can bind.
    kept = np.unique(past - 1)
    return Timelines(
        first=np.searchsorted(kept, first),
        past=np.searchsorted(kept, past),
        use=graph.use / unit[graph.node],
        limit=np.repeat(limit, degree)[kept],
    )


def _solve_as_flow(value: Floats, edge_start: Offsets, timelines: Timelines) -> tuple[Floats, Floats]:
    """Each edge's share and each row's price. Less the row before it, a row has only the jobs that begin
    or end there, so the matrix is as sparse as a flow's, however long the jobs are.
    """
    edges, height = np.arange(len(value)), len(timelines.limit)
    begins, ends = (
        sparse.csr_array((timelines.use, (row, edges)), shape=(height + 1, len(value)))[:height]
        for row in (timelines.first, timelines.past)
    )
    spare = sparse.eye_array(height) - sparse.eye_array(height, k=-1)
    arrivals = sparse.csr_array((np.ones(len(value)), (owners(edge_start), edges)))
    highs = load_model(
        np.concatenate((value, np.zeros(height))),
        sparse.block_array([[begins - ends, spare], [arrivals, None]], format="csc"),
        np.concatenate((np.diff(timelines.limit, prepend=0.0), np.ones(arrivals.shape[0]))),
        np.concatenate((np.ones(len(value)), np.full(height, np.inf))),
    )
    set_options(highs, presolve="off", solver="ipx")
    highs.run()
    found = highs.getSolution()
    if not (found.value_valid and found.dual_valid):
        return _solve_smoothed(value, edge_start, timelines)
    price = -np.diff(found.row_dual[:height], append=0.0)
    return np.array(found.col_value[: len(value)]), price.clip(min=0)


def _solve_smoothed(value: Floats, edge_start: Offsets, timelines: Timelines) -> tuple[Floats, Floats]:
    shape = (len(timelines.limit), len(value))
    rows = LinearOperator(shape, matvec=timelines.loads, rmatvec=timelines.charges, dtype=np.float64)
    # A job that holds many rows moves with all their prices.
    curvature = timelines.loads(timelines.use * (timelines.past - timelines.first)).clip(min=0)
    return smoothed_solution(
        value, edge_start, np.ones(len(edge_start) - 1), rows, timelines.limit, curvature
    )


def _legal_matches(graph: Graph, timelines: Timelines, order: Offsets) -> Offsets:
    """Take each edge in this order, if its arrival is unmatched and its job fits."""
    # Half of the allowance for rounding is kept for this function's own.
    left = timelines.limit * (1 + ROUNDING / 2)
    taken: dict[int, int] = {}
    columns = (
        order,
        graph.arrival[order],
        timelines.first[order],
        timelines.past[order],
        timelines.use[order],
    )
    for edge, arrival, first, past, use in zip(*(column.tolist() for column in columns), strict=True):
        if arrival not in taken and use <= left[first:past].min():
            left[first:past] -= use
            taken[arrival] = edge
    return np.array(sorted(taken.values()), np.int64)
