"""Generalised assignment by whole loads, for small episodes on which branching on single edges is slow.

Put a price on each arrival, and let each resource take its best load at those prices. The prices plus the
loads' profits are a bound, far closer than the relaxation's when capacities are hard to fill. A matching
falls short of it by exactly its *loss*: what each resource's load earns less than its best one, plus the
prices of the arrivals that it skips. So only loads that are nearly the best can be part of the optimum, and
those are few enough to list and to combine.
"""

from dataclasses import dataclass

import highspy
import numpy as np
from scipy import sparse

from matchwright.episodes.arrays import Flags, Floats, Offsets, owners
from matchwright.simulator.optimum.fillings import decimal_step, solve_by_fillings
from matchwright.simulator.optimum.graph import ROUNDING, Graph
from matchwright.simulator.optimum.knapsack import TooMuchWorkError, best_load, good_loads
from matchwright.simulator.optimum.linear import load_model, set_options

# At an effort of 1.
MOST_LOADS = 100_000  # of one resource
MOST_KNAPSACK_STEPS = 50_000_000
MOST_COMPARISONS = 1_000_000_000  # of a load with the arrivals already taken
_COMPARISONS_PER_BRANCH = 5_000  # what a branch costs, however few its loads

_MOST_PRICINGS = 1_000
_DAMPING = 0.8  # how close to the best prices so far the next ones stay
_LOSS_SHARES = 2.0 ** np.arange(-16, 1)  # of the loss that the known matching has, tried in turn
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
        for loss in most_loss * _LOSS_SHARES if most_loss >= 0 else ():
            better = assignment.best_within(price, loss, step)
            if better is not None:
                matched = better
                break
            bound = ceiling - loss
    except TooMuchWorkError:
        other_bound, matched = solve_by_fillings(graph, price * unit, matched, effort)
        return min(bound * unit, other_bound), matched
    return graph.value[matched].sum(), matched


@dataclass(frozen=True)
class _Loads:
    """Some loads of one resource, in order of loss."""

    loss: Floats
    arrivals: np.ndarray  # [loads, words] a bit for each arrival

    def take(self, which: Flags | Offsets) -> "_Loads":
        return _Loads(self.loss[which], self.arrivals[which])


class _Assignment:
    def __init__(self, graph: Graph, unit: float, effort: float) -> None:
        self.value, self.use = graph.value / unit, graph.use
        self.arrival = owners(graph.edge_start())
        self.arrival_count = int(self.arrival[-1]) + 1
        self.capacity = graph.capacity * (1 + ROUNDING)
        self.edges = [np.flatnonzero(graph.node == node) for node in range(len(graph.capacity))]
        self.most_loads, self.most_steps = int(effort * MOST_LOADS) + 1, int(effort * MOST_KNAPSACK_STEPS)
        self.comparisons_left = effort * MOST_COMPARISONS

    def _best_loads(self, price: Floats) -> tuple[list[Offsets], Floats]:
        """Each resource's best load at these prices, as edges, and its profit."""
        profit = self.value - price[self.arrival]
        loads = [
            edges[best_load(profit[edges], self.use[edges], capacity, self.most_steps)]
            for edges, capacity in zip(self.edges, self.capacity, strict=True)
        ]
        return loads, np.array([profit[load].sum() for load in loads])

    def lowest_prices(self, matched: Offsets) -> tuple[Floats, float]:
        """The prices with the lowest bound, and that bound, by column generation."""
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
            if lowest <= highs.getObjectiveValue() + _CLOSE:
                break
            dual = np.array(highs.getSolution().row_dual[: self.arrival_count]).clip(min=0)
            price = _DAMPING * best_price + (1 - _DAMPING) * dual
            loads, profits = self._best_loads(price)
            if price.sum() + profits.sum() < lowest:
                best_price, lowest = price, price.sum() + profits.sum()
        return best_price, lowest

    def best_within(self, price: Floats, most_loss: float, step: float) -> Offsets | None:
        """The edges of the best matching, if one loses no more than this."""
        profit, choices = self.value - price[self.arrival], {}
        for node, top in enumerate(self._best_loads(price)[1]):
            edges, least = self.edges[node], top - most_loss - _CLOSE / 10
            loads = good_loads(
                profit[edges], self.use[edges], self.capacity[node], least, self.most_loads, self.most_steps
            )
            loss = top - loads @ profit[edges]
            choices[node] = _Loads(loss, self._as_bits(loads, self.arrival[edges])).take(np.argsort(loss))
        self.price, self.most_loss, self.step = price, most_loss, step
        self.best: dict[int, np.ndarray] | None = None
        self._combine(choices, {}, np.zeros_like(choices[0].arrivals[0]), 0.0)
        if self.best is None:
            return None
        found = [
            self.edges[node][self._as_flags(arrivals)[self.arrival[self.edges[node]]]]
            for node, arrivals in self.best.items()
        ]
        return np.sort(np.concatenate(found))

    def _combine(
        self, choices: dict[int, _Loads], chosen: dict[int, np.ndarray], taken: np.ndarray, loss: float
    ) -> None:
        """Give the resources in `choices` loads that share no arrival, and keep the way that loses least."""
        self.comparisons_left -= _COMPARISONS_PER_BRANCH
        if self.comparisons_left < 0:
            raise TooMuchWorkError
        possible, reached, least_loss = {}, taken, loss
        for node, loads in choices.items():
            count = np.searchsorted(loads.loss, self.most_loss - least_loss, side="right")
            self.comparisons_left -= int(count)
            free = np.flatnonzero(~(loads.arrivals[:count] & taken).any(axis=1))
            if not len(free):
                return
            possible[node] = loads.take(free)
            reached = reached | np.bitwise_or.reduce(possible[node].arrivals)
            least_loss += possible[node].loss[0]
        least_loss += self.price[~self._as_flags(reached)].sum()
        if least_loss > self.most_loss:
            return
        if not possible:
            self.best, self.most_loss = chosen, least_loss - max(self.step - _CLOSE, _CLOSE)
            return
        node = min(possible, key=lambda node: len(possible[node].loss))
        loads = possible.pop(node)
        for own_loss, arrivals in zip(loads.loss, loads.arrivals, strict=True):
            if least_loss - loads.loss[0] + own_loss > self.most_loss:
                break
            self._combine(possible, chosen | {node: arrivals}, taken | arrivals, loss + own_loss)

    def _as_bits(self, loads: Flags, arrivals: Offsets) -> np.ndarray:
        flags = np.zeros((len(loads), 64 * (self.arrival_count // 64 + 1)), np.bool_)
        flags[:, arrivals] = loads
        return np.packbits(flags, axis=1).view(np.uint64)

    def _as_flags(self, bits: np.ndarray) -> Flags:
        return np.unpackbits(bits.view(np.uint8), count=self.arrival_count).view(np.bool_)
