"""One resource's loads: the sets of its edges that fit together."""

import numpy as np

from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Flags, Floats


class TooMuchWorkError(Exception):
    """A search has passed its limit."""


def best_load(profit: Floats, use: Floats, capacity: float, most_steps: int) -> tuple[Flags, int]:
    """[edges] the load with the largest profit, and the steps that it took."""
    loads, steps = _loads(profit, use, capacity, 0.0, 1, most_steps, keeps_best=True)
    return loads[0], steps


def good_loads(
    profit: Floats, use: Floats, capacity: float, least_profit: float, most_loads: int, most_steps: int
) -> Flags:
    """[loads, edges] every load with at least this profit."""
    return _loads(profit, use, capacity, least_profit, most_loads, most_steps, keeps_best=False)[0]


def _loads(
    profit: Floats, use: Floats, capacity: float, least: float, most: int, most_steps: int, keeps_best: bool
) -> tuple[Flags, int]:
    rate = profit / np.maximum(use, 1e-100)
    order = np.argsort(-rate, kind="stable")
    found = np.zeros((most, len(order)), np.bool_)
    count, steps = _search(profit[order], use[order], capacity, least, keeps_best, most_steps, found)
    if count < 0:
        raise TooMuchWorkError
    return found[:count, np.argsort(order)], steps


@inlined
def _most_profit(profit: Floats, use: Floats, first: int, left: float) -> float:
    """What the edges from `first` on could add, if one could be taken in part. The best rates come first."""
    total = 0.0
    for edge in range(first, len(profit)):
        if profit[edge] <= 0:
            break
        if use[edge] > left:
            return total + profit[edge] * left / use[edge]
        total += profit[edge]
        left -= use[edge]
    return total


@kernel(allocates=True)
def _search(
    profit: Floats, use: Floats, capacity: float, least: float, keeps_best: bool, steps: int, found: Flags
) -> tuple[int, int]:
    """Depth first, with each edge and then without it. Counts its loads, or -1 at a limit, and its steps."""
    size = len(profit)
    taken = np.zeros(size, np.bool_)
    earned, left = np.zeros(size + 1), np.full(size + 1, capacity)  # before each edge
    depth = count = 0
    for step in range(steps):
        is_promising = earned[depth] + _most_profit(profit, use, depth, left[depth]) >= least
        if is_promising and depth < size:
            taken[depth] = use[depth] <= left[depth]
        else:
            if is_promising:
                if keeps_best:
                    count, least = 0, earned[size] + 1e-12
                if count == len(found):
                    return -1, step
                for edge in range(size):
                    found[count, edge] = taken[edge]
                count += 1
            depth -= 1
            while depth >= 0 and not taken[depth]:
                depth -= 1
            if depth < 0:
                return count, step
            taken[depth] = False
        earned[depth + 1] = earned[depth] + (profit[depth] if taken[depth] else 0.0)
        left[depth + 1] = left[depth] - (use[depth] if taken[depth] else 0.0)
        depth += 1
    return -1, steps
