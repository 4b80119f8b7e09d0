"""Solve a programme's linear relaxation: by HiGHS, or where that would be slow by smoothing its dual."""

from typing import TYPE_CHECKING

import highspy
import numpy as np
from scipy import sparse

from matchwright.bounds.programme import Programme
from matchwright.data.arrays import Flags, Floats, Offsets, owners
from matchwright.errors import InputError

if TYPE_CHECKING:
    from scipy.sparse.linalg import LinearOperator

MOST_COLUMNS = 20_000
_MOST_ITERATIONS = 100_000
# In units of the mean value. Each stage starts from the prices of the one before.
_TEMPERATURES = (0.1, 0.02, 4e-3, 8e-4, 1e-4)
_STEPS_PER_TEMPERATURE = 50


def solve_relaxation(programme: Programme, central: bool = False) -> tuple[Floats, Floats]:
    """A solution and non-negative row prices; `central` asks for prices inside the set of optimal ones."""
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
    rows: "sparse.csc_array | LinearOperator",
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
