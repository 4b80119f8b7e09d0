"""The optimum with bundles or minimums: a column for each option, and one for each minimum's delivery.

A delivery column earns the penalty, up to the minimum and up to what the options deliver. The penalties of
delivering nothing are taken off afterwards.
"""

from dataclasses import replace

import numpy as np
from scipy import sparse

from matchwright.bounds.graph import ROUNDING
from matchwright.bounds.integer import CLOSE, MOST_COLUMNS, branch, whole_matches
from matchwright.bounds.linear import Programme, in_blocks, solve_relaxation
from matchwright.bounds.optima import Optima
from matchwright.data.arrays import SKIP, Episodes, Floats, Indices, owners, spans
from matchwright.problems import Problem, Trait


def solve_contracts(episode: Episodes, problem: Problem, bound_only: bool, effort: float) -> Optima:
    """One episode's optimum, or an upper bound on it. The arguments are those of `solve_optima`."""
    if not problem.has(Trait.MINIMUMS):
        episode = replace(episode, minimum=None, penalty=None)
    if not problem.has(Trait.BUNDLES):
        episode = replace(episode, option=None)
    episode = episode.with_edges(episode.use <= episode.capacity[episode.edge_resource] * (1 + ROUNDING))
    minimum, penalty = _terms(episode)
    at_stake, skips = float(minimum @ penalty), np.full(episode.arrival_start[-1], SKIP, np.int32)
    if not len(episode.value):
        return Optima(np.array([-at_stake]), np.array([True]), skips)

    programme = _programme(episode)
    solution, dual = solve_relaxation(programme)
    bound = programme.bound(dual)
    earned, choice = _rounded(episode, programme.shares(solution))
    is_small = not bound_only and len(programme.column_edge) <= effort * MOST_COLUMNS
    if earned < bound * (1 - CLOSE) and is_small:
        whole, proven = branch(programme, whole_matches(programme), effort)
        if whole is not None:
            found = _rounded(episode, programme.shares(whole))
            earned, choice = max((earned, choice), found, key=lambda pair: pair[0])
        bound = min(bound, max(proven, earned))
    optima = Optima.of_bound(bound, earned, choice)
    return replace(optima, value=optima.value - at_stake)


def _terms(episode: Episodes) -> tuple[Floats, Floats]:
    if episode.minimum is None or episode.penalty is None:
        return np.zeros(len(episode.capacity)), np.zeros(len(episode.capacity))
    return episode.minimum, episode.penalty


def _programme(episode: Episodes) -> Programme:
    """Its "edges" are the options. The rows are the capacities, and then the minimums."""
    starts, (minimum, penalty), size = episode.option_start(), _terms(episode), len(episode.capacity)
    edge_start = np.unique(episode.edge_start)
    is_first = np.bincount(starts[:-1], minlength=len(episode.value))
    value_bits, use_bits = episode.value.view(np.int64), episode.use.view(np.int64)
    keys: list[np.ndarray] = [episode.edge_resource, value_bits, use_bits, is_first]
    blocks = in_blocks(keys, edge_start, np.searchsorted(starts, edge_start))

    edges, column_start = spans(starts, blocks.column_edge)
    degree = np.bincount(episode.edge_resource, minlength=size)
    unit_use = np.bincount(episode.edge_resource, episode.use, size) / np.maximum(degree, 1)
    unit_use[unit_use == 0] = 1.0
    position = episode.edge_resource[edges]
    uses = sparse.csc_array(
        (episode.use[edges] / unit_use[position], position, column_start), (size, len(column_start) - 1)
    )
    owed = np.flatnonzero(minimum * penalty > 0)
    rows = uses
    if len(owed):
        rows = sparse.block_array([[uses, None], [-uses[owed], sparse.eye_array(len(owed))]], format="csc")
    value = np.append(episode.value[starts[blocks.column_edge]], (penalty * unit_use)[owed])
    unit = float(np.abs(value).mean()) or 1.0
    return Programme(
        value=value / unit,
        block_start=np.append(blocks.start, blocks.start[-1] + 1 + np.arange(len(owed))),
        block_size=np.append(blocks.size, (minimum / unit_use)[owed]),
        rows=rows,
        limit=np.append(np.minimum(episode.capacity / unit_use, degree + 1), np.zeros(len(owed))),
        unit=unit,
        node_unit=unit_use,
        column_edge=blocks.column_edge,
        edge_column=blocks.edge_column,
        edge_rank=blocks.edge_rank,
    )


def _rounded(episode: Episodes, shares: Floats) -> tuple[float, Indices]:
    """Take the options that fit, the largest shares first. Avoided penalties count as earned."""
    starts, arrivals = episode.option_start(), owners(episode.edge_start).tolist()
    positions, uses, names = (
        part.tolist() for part in (episode.edge_resource, episode.use, episode.edge_choice)
    )
    room, used = (episode.capacity * (1 + ROUNDING)).tolist(), [0.0] * len(episode.capacity)
    choice, taken = np.full(episode.arrival_start[-1], SKIP, np.int32), []
    ranked = np.argsort(-shares, kind="stable")[: np.count_nonzero(shares)]
    for first, stop in zip(starts[ranked].tolist(), starts[ranked + 1].tolist(), strict=True):
        rows = range(first, stop)
        fits = all(used[positions[row]] + uses[row] <= room[positions[row]] for row in rows)
        if fits and choice[arrivals[first]] == SKIP:
            choice[arrivals[first]] = names[first]
            taken.append(first)
            for row in rows:
                used[positions[row]] += uses[row]
    minimum, penalty = _terms(episode)
    return float(episode.value[taken].sum() + np.minimum(used, minimum) @ penalty), choice
