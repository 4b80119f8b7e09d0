"""Generalised assignment by whole loads, for small episodes on which branching on single edges is slow.

Put a price on each arrival, and let each resource take its best load at those prices. The prices plus the
loads' profits are a bound, far closer than the relaxation's when capacities are hard to fill. A matching
falls short of it by exactly its *loss*: what each resource's load earns less than its best one, plus the
prices of the arrivals that it skips. So only loads that are nearly the best can be part of the optimum, and
those are few enough to list and to combine.

HiGHS alone does not prove the planted optima in tests/bounds/test_assignment.py, even with 20,000 nodes.
"""

import highspy
import numpy as np
from scipy import sparse

from matchwright.bounds.fillings import decimal_step, solve_by_fillings
from matchwright.bounds.graph import ROUNDING, Graph
from matchwright.bounds.linear import load_model, set_options
from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import Flags, Floats, Offsets, offsets, owners

# At an effort of 1.
MOST_LOADS = 100_000  # of one resource
MOST_KNAPSACK_STEPS = 50_000_000
MOST_PRICING_STEPS = 300_000_000  # of all the knapsacks that set the prices
MOST_COMPARISONS = 1_000_000_000  # of a load with the arrivals already taken

_COMPARISONS_PER_BRANCH = 50  # what a branch costs, however few its loads
_MOST_PRICINGS = 1_000
_DAMPING = 0.8  # how close to the best prices so far the next ones stay
_LOSS_SHARES = 2.0 ** np.arange(-16, 0)  # of the loss that the known matching has, tried in turn
_CLOSE = 1e-9  # in units of the mean value


def solve_by_loads(graph: Graph, matched: Offsets, effort: float) -> tuple[float, Offsets]:
    """A bound, and a matching at least as good as `matched`. It earns the bound unless a limit was met.

    Args:
        graph: One episode's graph.
        matched: The edges of the best matching so far.
        effort: Multiplies the limits on work.
    """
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
    count, steps = _search_loads(profit[order], use[order], capacity, least, keeps_best, most_steps, found)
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
def _search_loads(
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


def combine_loads(
    losses: list[Floats], loads: list[Flags], price: Floats, most_loss: float, step: float, comparisons: int
) -> tuple[Flags | None, int]:
    """One load for each resource, so that no two share an arrival and the least is lost.

    Args:
        losses: For each resource, [loads] what each loses.
        loads: For each resource, [loads, arrivals] what each holds.
        price: [arrivals] what one in no load loses.
        most_loss: Ways that lose more are not looked for.
        step: Ways that differ by less tie.
        comparisons: The limit on work. If it runs out, there may be a better way.

    Returns:
        [resources, arrivals] the best way, if any, and how many comparisons are left.
    """
    orders = [np.argsort(loss, kind="stable") for loss in losses]
    loss = np.concatenate([loss[order] for loss, order in zip(losses, orders, strict=True)])
    flags = np.concatenate([some[order] for some, order in zip(loads, orders, strict=True)])
    bits = np.packbits(np.pad(flags, ((0, 0), (0, -len(price) % 64))), axis=1, bitorder="little")
    start, best = offsets([len(order) for order in orders]), np.full(len(orders), -1, np.int64)
    left = _search_combinations(loss, bits.view("<u8"), start, price, most_loss, step, comparisons, best)
    return (None if best[0] < 0 else flags[best]), left


@inlined
def _keep_possible(
    loss: Floats,
    bits: np.ndarray,
    before: np.ndarray,
    most_loss: float,
    taken: np.ndarray,
    after: np.ndarray,
    reached: np.ndarray,
) -> tuple[int, int]:
    """Copy the loads that share nothing with `taken` and lose little enough. Returns those kept, and seen."""
    kept = seen = 0
    for load in before:
        if loss[load] > most_loss:
            break
        seen += 1
        shared = np.uint64(0)
        for word in range(len(taken)):
            shared |= bits[load, word] & taken[word]
        if shared == 0:
            after[kept] = load
            kept += 1
            for word in range(len(taken)):
                reached[word] |= bits[load, word]
    return kept, seen


@inlined
def _price_of_others(price: Floats, reached: np.ndarray) -> float:
    total = 0.0
    for arrival in range(len(price)):
        if (reached[arrival >> 6] >> np.uint64(arrival & 63)) & np.uint64(1) == 0:
            total += price[arrival]
    return total


@kernel(allocates=True)
def _search_combinations(
    loss: Floats,
    bits: np.ndarray,
    start: Offsets,
    price: Floats,
    most_loss: float,
    step: float,
    comparisons: int,
    best: Offsets,
) -> int:
    """Depth first. Each level gives a load to the open resource that has the fewest possible ones."""
    nodes, words = len(best), bits.shape[1]
    # For each level, the loads that it starts with: a resource's are from start[node] to end[depth, node].
    possible, end = np.empty((nodes + 1, len(loss)), np.int32), np.empty((nodes + 1, nodes), np.int64)
    for load in range(len(loss)):
        possible[0, load] = load
    for node in range(nodes):
        end[0, node] = start[node + 1]
    taken, lost = np.zeros((nodes + 1, words), np.uint64), np.zeros(nodes + 1)
    # For each level: its resource, where its next load stands, and the least loss apart from that load's.
    branch, turn, elsewhere = np.zeros(nodes, np.int64), np.zeros(nodes, np.int64), np.zeros(nodes)
    chosen, reached = np.full(nodes, -1, np.int64), np.zeros(words, np.uint64)
    depth = 0
    while comparisons >= 0:
        comparisons -= _COMPARISONS_PER_BRANCH
        least, fewest = lost[depth], len(loss) + 1
        for word in range(words):
            reached[word] = taken[depth, word]
        for node in range(nodes):
            if chosen[node] >= 0:
                continue
            before, after = (
                possible[depth, start[node] : end[depth, node]],
                possible[depth + 1, start[node] :],
            )
            kept, seen = _keep_possible(loss, bits, before, most_loss - least, taken[depth], after, reached)
            comparisons -= seen
            if kept == 0:
                least = np.inf
                break
            end[depth + 1, node] = start[node] + kept
            least += loss[after[0]]
            if kept < fewest:
                fewest, branch[depth] = kept, node
        if least <= most_loss:
            least += _price_of_others(price, reached)

        if least > most_loss:
            depth -= 1
        elif depth == nodes:
            for node in range(nodes):
                best[node] = chosen[node]
            most_loss = least - step
            depth -= 1
        else:
            turn[depth] = start[branch[depth]]
            elsewhere[depth] = least - loss[possible[depth + 1, turn[depth]]]

        # Back to the deepest level that has a load left to try.
        while depth >= 0 and (
            turn[depth] == end[depth + 1, branch[depth]]
            or elsewhere[depth] + loss[possible[depth + 1, turn[depth]]] > most_loss
        ):
            chosen[branch[depth]] = -1
            depth -= 1
        if depth < 0:
            break
        load = chosen[branch[depth]] = possible[depth + 1, turn[depth]]
        turn[depth] += 1
        for word in range(words):
            taken[depth + 1, word] = taken[depth, word] | bits[load, word]
        lost[depth + 1] = lost[depth] + loss[load]
        depth += 1
    return comparisons
