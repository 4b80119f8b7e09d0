"""Generalised assignment by whole loads, for small episodes on which branching on single edges is slow.

Put a price on each arrival, and let each resource take its best load at those prices. The prices plus the
loads' profits are a bound, far closer than the relaxation's when capacities are hard to fill. A matching
falls short of it by exactly its *loss*: what each resource's load earns less than its best one, plus the
prices of the arrivals that it skips. So only loads that are nearly the best can be part of the optimum, and
those are few enough to list and to combine.
"""

import highspy
import numpy as np
from scipy import sparse

from matchwright.bounds.combining import combine_loads
from matchwright.bounds.fillings import decimal_step, solve_by_fillings
from matchwright.bounds.graph import ROUNDING, Graph
from matchwright.bounds.knapsack import TooMuchWorkError, best_load, good_loads
from matchwright.bounds.linear import load_model, set_options
from matchwright.data.arrays import Floats, Offsets, owners

# At an effort of 1.
MOST_LOADS = 100_000  # of one resource
MOST_KNAPSACK_STEPS = 50_000_000
MOST_PRICING_STEPS = 300_000_000  # of all the knapsacks that set the prices
MOST_COMPARISONS = 1_000_000_000  # of a load with the arrivals already taken

_MOST_PRICINGS = 1_000
_DAMPING = 0.8  # how close to the best prices so far the next ones stay
_LOSS_SHARES = 2.0 ** np.arange(-16, 0)  # of the loss that the known matching has, tried in turn
_CLOSE = 1e-9  # in units of the mean value


def solve_by_loads(graph: Graph, matched: Offsets, effort: float) -> tuple[float, Offsets]:
    """A bound, and a matching at least as good as `matched`. It earns the bound unless a limit was met."""
    unit = float(graph.value.mean())
    assignment = _Assignment(graph, unit, effort)
    step = decimal_step(graph.value) / unit
    bound, price = np.inf, np.zeros(assignment.arrival_count)
    try:
        price, ceiling = assignment.lowest_prices(matched)
        bound = ceiling
        most_loss = ceiling - assignment.value[matched].sum() - max(step - _CLOSE, _CLOSE)
        for loss in _losses_to_try(ceiling, most_loss, step):
            better = assignment.best_within(price, loss, step)
            matched = matched if better is None else better
            if assignment.comparisons_left < 0:
                raise TooMuchWorkError
            if better is not None:
                break
            bound = ceiling - loss
    except TooMuchWorkError:
        other_bound, matched = solve_by_fillings(graph, price * unit, matched, effort)
        return min(bound * unit, other_bound), matched
    return graph.value[matched].sum(), matched


def _losses_to_try(ceiling: float, most_loss: float, step: float) -> list[float]:
    """Ever larger ones. Where values come in steps, two with no step between them would be one search."""
    if most_loss < 0:
        return []
    losses = most_loss * _LOSS_SHARES
    if step:
        losses = np.unique(ceiling - np.ceil((ceiling - losses) / step) * step) + _CLOSE
    return [*losses[(losses >= 0) & (losses < most_loss - step / 2)], most_loss]


class _Assignment:
    def __init__(self, graph: Graph, unit: float, effort: float) -> None:
        self.value, self.use, self.node = graph.value / unit, graph.use, graph.node
        self.arrival = owners(graph.edge_start())
        self.arrival_count = int(self.arrival[-1]) + 1
        self.capacity = graph.capacity * (1 + ROUNDING)
        self.edges = [np.flatnonzero(graph.node == node) for node in range(len(graph.capacity))]
        self.most_loads, self.most_steps = int(effort * MOST_LOADS) + 1, int(effort * MOST_KNAPSACK_STEPS)
        self.pricing_steps_left = effort * MOST_PRICING_STEPS
        self.comparisons_left = int(min(effort * MOST_COMPARISONS, 2**62))

    def _best_loads(self, price: Floats) -> tuple[list[Offsets], Floats]:
        """Each resource's best load at these prices, as edges, and its profit."""
        profit, loads = self.value - price[self.arrival], []
        for edges, capacity in zip(self.edges, self.capacity, strict=True):
            load, steps = best_load(profit[edges], self.use[edges], capacity, self.most_steps)
            loads.append(edges[load])
            self.pricing_steps_left -= steps
        return loads, np.array([profit[load].sum() for load in loads])

    def lowest_prices(self, matched: Offsets) -> tuple[Floats, float]:
        """The prices with the lowest bound found, and that bound, by column generation."""
        height = self.arrival_count + len(self.edges)
        highs = load_model(np.zeros(0), sparse.csc_array((height, 0)), np.ones(height), np.zeros(0))
        set_options(highs, presolve="off", simplex_strategy=4)  # primal, which a new column leaves feasible
        loads = [np.intersect1d(edges, matched) for edges in self.edges]
        best_price = np.zeros(self.arrival_count)
        lowest = self._best_loads(best_price)[1].sum()
        for _ in range(_MOST_PRICINGS):
            for node, load in enumerate(loads):
                rows = np.append(self.arrival[load], self.arrival_count + node).astype(np.int32)
                highs.addCol(self.value[load].sum(), 0.0, np.inf, len(rows), rows, np.ones(len(rows)))
            highs.run()
            if highs.getModelStatus() != highspy.HighsModelStatus.kOptimal:
                break  # any prices give a bound
            if lowest <= highs.getObjectiveValue() + _CLOSE or self.pricing_steps_left < 0:
                break
            dual = np.array(highs.getSolution().row_dual[: self.arrival_count]).clip(min=0)
            price = _DAMPING * best_price + (1 - _DAMPING) * dual
            loads, profits = self._best_loads(price)
            if price.sum() + profits.sum() < lowest:
                best_price, lowest = price, price.sum() + profits.sum()
        return best_price, lowest

    def best_within(self, price: Floats, most_loss: float, step: float) -> Offsets | None:
        """The edges of the best matching that loses no more than this, or the best found before the limit."""
        profit, losses, choices = self.value - price[self.arrival], [], []
        for edges, capacity, top in zip(self.edges, self.capacity, self._best_loads(price)[1], strict=True):
            least = top - most_loss - _CLOSE / 10
            loads = good_loads(
                profit[edges], self.use[edges], capacity, least, self.most_loads, self.most_steps
            )
            losses.append(top - loads @ profit[edges])
            choices.append(np.zeros((len(loads), self.arrival_count), np.bool_))
            choices[-1][:, self.arrival[edges]] = loads
        best, self.comparisons_left = combine_loads(
            losses, choices, price, most_loss, max(step - _CLOSE, _CLOSE), self.comparisons_left
        )
        return None if best is None else np.flatnonzero(best[self.node, self.arrival])
