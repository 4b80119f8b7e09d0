"""One episode that is no flow problem: its relaxation, then branch and bound if it is small enough."""

import math

import highspy
import numpy as np
from scipy import sparse

from matchwright.bounds.graph import Graph
from matchwright.bounds.linear import (
    Programme,
    build_programme,
    load_model,
    set_options,
    solve_relaxation,
    with_blocks,
)
from matchwright.bounds.rounding import anneal, round_relaxation, round_shares
from matchwright.data.arrays import Flags, Floats, Offsets, owners

Model = tuple[Floats, sparse.csc_array, Floats, Floats, Flags]
"""Values, rows, limits, upper bounds, and which columns are whole numbers."""

# Work is limited by size and by nodes of the search, never by time, so that results repeat.
SMALL_COLUMNS, SMALL_NODES = 80, 2_000
MOST_EDGES_BY_LOADS = 150
MOST_COLUMNS, MOST_NODES = 1_000, 200
_MOST_EDGES_TO_ANNEAL = 20_000
# At these sizes HiGHS's heuristics, restarts and strong branching cost several times what they save.
_LEAN_SEARCH: dict[str, bool | int] = {
    "mip_allow_cut_separation_at_nodes": False,
    "mip_allow_restart": False,
    "mip_detect_symmetry": False,
    "mip_heuristic_run_feasibility_jump": False,
    "mip_heuristic_run_rens": False,
    "mip_heuristic_run_rins": False,
    "mip_heuristic_run_root_reduced_cost": False,
    "mip_pscost_minreliable": 0,
}
CLOSE = 1e-9
# What HiGHS may overstate a solution by, through its tolerances.
_SOLVER_CLOSE = 1e-7


def solve_programme(graph: Graph, bound_only: bool, effort: float) -> tuple[float, bool, Offsets]:
    """Solve one episode.

    Args:
        graph: Its usable edges.
        bound_only: Stop at the relaxation.
        effort: Multiplies the limits on work.

    Returns:
        The optimum or a bound on it, whether it is exact, and the edges of the best matching found.
    """
    programme = build_programme(graph)
    solution, dual = solve_relaxation(programme)
    bound = programme.bound(dual)
    best, matched = round_relaxation(graph, programme.shares(solution))
    packs_whole = graph.cover is None and not graph.part_pay
    if (
        best < bound * (1 - CLOSE)
        and packs_whole
        and not bound_only
        and len(graph.value) <= _MOST_EDGES_TO_ANNEAL
    ):
        best, matched = _better((best, matched), graph, _as_shares(graph, anneal(graph, matched)))
    if best >= bound * (1 - CLOSE):
        return best, True, matched
    columns, rate = len(programme.column_edge), _value_per_use(graph)
    # Filling budgets with whole bids is subset sum: the relaxation is close, and the search rarely ends.
    is_subset_sum = packs_whole and rate is not None
    if bound_only or columns > effort * (SMALL_COLUMNS if is_subset_sum else MOST_COLUMNS):
        return bound, False, matched

    if not graph.part_pay:
        model = whole_matches(programme)
    elif rate is not None:
        model = _capped_spend(programme, rate)
    elif len(graph.value) <= SMALL_COLUMNS:
        programme = build_programme(graph, merge_arrivals=False)
        model = _last_match_short(programme, graph)
    else:
        return bound, False, matched
    start = np.bincount(programme.edge_column[matched], minlength=columns) if packs_whole else None
    found, proven = branch(programme, model, effort, start)
    if found is not None:
        best, matched = _better((best, matched), graph, programme.shares(found))
    if proven >= best * (1 - _SOLVER_CLOSE):  # a bound below a legal matching means that precision was lost
        bound = min(bound, proven)
    is_open = best < bound * (1 - _SOLVER_CLOSE)
    if is_open and packs_whole and not is_subset_sum and len(graph.value) <= effort * MOST_EDGES_BY_LOADS:
        from matchwright.bounds.loads import solve_by_loads

        proven, found_edges = solve_by_loads(graph, matched, effort)
        best, matched = _better((best, matched), graph, _as_shares(graph, found_edges))
        bound = min(bound, proven)
    is_exact = best >= bound * (1 - _SOLVER_CLOSE)
    return best if is_exact else bound, is_exact, matched


def branch(
    programme: Programme, model: Model, effort: float, start: Offsets | None = None
) -> tuple[Floats | None, float]:
    """HiGHS's best whole solution, if it finds one, and the bound that it proves.

    Args:
        programme: The relaxation.
        model: The integer programme, whose first columns are the relaxation's.
        effort: Multiplies the limit on work.
        start: The counts of a known solution's matches.
    """
    highs, columns = load_model(*model), len(programme.column_edge)
    set_options(
        highs,
        mip_max_nodes=math.ceil(effort * (SMALL_NODES if columns <= SMALL_COLUMNS else MOST_NODES)),
        mip_rel_gap=0.0,
        mip_abs_gap=CLOSE,
        mip_feasibility_tolerance=CLOSE,
        **_LEAN_SEARCH,
    )
    if start is not None:
        highs.setSolution(columns, np.arange(columns, dtype=np.int32), start.astype(np.float64))
    highs.run()
    status, found = highs.getModelStatus(), highs.getSolution()
    solution = np.array(found.col_value[: len(programme.value)]).round() if found.value_valid else None
    is_sound = status in (highspy.HighsModelStatus.kOptimal, highspy.HighsModelStatus.kSolutionLimit)
    return solution, highs.getInfo().mip_dual_bound * programme.unit if is_sound else math.inf


def _as_shares(graph: Graph, matched: Offsets) -> Floats:
    return np.bincount(matched, minlength=len(graph.value)).astype(np.float64)


def _better(known: tuple[float, Offsets], graph: Graph, shares: Floats) -> tuple[float, Offsets]:
    """The known matching, or the one in `shares` if that earns more with exact money."""
    found = round_shares(graph, shares, fill=False)
    return found if found[0] > known[0] else known


def whole_matches(programme: Programme) -> Model:
    """The programme, with a whole number in each column of matches."""
    is_whole = np.arange(len(programme.value)) < len(programme.column_edge)
    return programme.value, *with_blocks(programme), is_whole


def _value_per_use(graph: Graph) -> Floats | None:
    """Each node's value per unit of use, if all its edges agree on it."""
    if np.any(graph.use == 0):
        return None
    rate = np.zeros(len(graph.capacity))
    rate[graph.node] = graph.value / graph.use
    return rate if np.allclose(rate[graph.node], graph.value / graph.use, rtol=1e-12, atol=0) else None


def _block_rows(programme: Programme) -> sparse.csc_array:
    columns = np.arange(len(programme.value))
    return sparse.csc_array((np.ones(len(columns)), (owners(programme.block_start), columns)))


def _capped_spend(programme: Programme, rate: Floats) -> Model:
    """Part-pay where order does not matter: a node earns on the lesser of its bids and its budget."""
    nodes, columns = programme.rows.shape
    bids = programme.rows.copy()
    bids.data = np.minimum(bids.data, programme.limit[bids.indices])
    rows = sparse.block_array(
        [[-bids, sparse.eye_array(nodes)], [_block_rows(programme), None]], format="csc"
    )
    return (
        np.concatenate((np.zeros(columns), rate * programme.node_unit / programme.unit)),
        rows,
        np.concatenate((np.zeros(nodes), programme.block_size)),
        np.concatenate((programme.block_size[owners(programme.block_start)], programme.limit)),
        np.arange(columns + nodes) < columns,
    )


def _last_match_short(programme: Programme, graph: Graph) -> Model:
    """Part-pay in general. Each edge has three columns: matched, cut short, and the share paid."""
    count = len(graph.value)
    one, spends = sparse.eye_array(count), graph.use > 0
    # [edge, earlier edge] on the same node.
    follows = np.tril(graph.node[:, None] == graph.node, -1) & spends[:, None] & spends
    rows = sparse.block_array(
        [
            [None, None, programme.rows],
            [_block_rows(programme), None, None],
            [-one, None, one],  # only a match is paid
            [one, -one, -one],  # in full, unless it is cut short
            [one, sparse.csc_array(follows.astype(np.float64)), None],  # and nothing follows that one
        ],
        format="csc",
    )
    return (
        np.concatenate((np.zeros(2 * count), programme.value)),
        rows,
        np.concatenate((programme.limit, programme.block_size, np.zeros(2 * count), np.ones(count))),
        np.ones(3 * count),
        np.arange(3 * count) < 2 * count,
    )
