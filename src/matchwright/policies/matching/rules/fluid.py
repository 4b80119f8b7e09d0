"""Approximate dual prices of the allocation LP, quick enough for huge episodes and for use within one.

Each price moves by sign steps that adapt to it, until demand meets capacity. An arrival shares itself among
offers of nearly equal surplus, as entropy in the LP would make it. Exact duals say nothing where budgets
all run out, since every price is then 1; these still tell the sought-after resources from the others.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from matchwright.compiled import kernel, plain_array
from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Offsets, spans
from matchwright.data.measures import edge_worths
from matchwright.problems import Problem, Trait

_FARTHEST_SHARER = 7.0  # in temperatures below the best surplus: under a thousandth of the arrival


class Demand(NamedTuple):
    """Arrivals whose edges name resources by slot."""

    edge_start: Offsets
    slot: Offsets
    worth: Floats
    use: Floats
    follows: Flags  # with bundles: whether the row is of the same option as the one before

    @staticmethod
    def of(episodes: Episodes, problem: Problem, arrivals: Offsets) -> "Demand":
        """The demand of these `arrivals` of the `episodes`."""
        edges, edge_start = spans(episodes.edge_start, arrivals)
        slot = episodes.resource[episodes.edge_rows()[edges]].astype(np.int64)
        follows = np.zeros(0, np.bool_)
        if problem.has(Trait.BUNDLES):
            follows = ~np.isin(edges, episodes.option_start())
        return Demand(edge_start, slot, edge_worths(episodes, problem)[edges], episodes.use[edges], follows)

    @staticmethod
    def stored_in(arrays: Mapping[str, np.ndarray]) -> "Demand":
        """The demand that a policy keeps in its `arrays`."""
        arrays = {"follows": np.zeros(0, np.bool_), **arrays}
        return Demand(*(plain_array(arrays[name], arrays[name].dtype.type) for name in Demand._fields))

    def means(self) -> tuple[float, float]:
        """An edge's mean worth and use, or 1 where there is none."""
        count = max(len(self.use), 1)
        return float(self.worth.clip(min=0).sum()) / count or 1.0, float(self.use.sum()) / count or 1.0


class Market(NamedTuple):
    """L separate programmes over the same demand."""

    prices: Floats  # [L, slots] the start, and then the result
    limit: Floats  # [L, slots] the capacity on offer; a slot with none keeps its price
    node: Offsets  # [L, slots] the slot whose capacity and price stand for this one, or NONE if closed
    floor: Floats  # [L, slots] taken off each worth
    first: Offsets  # [L] the first arrival that counts
    weight: Floats  # [L] how many arrivals each one stands for
    least: Floats  # [L, slots] what is still to be delivered. While that is missed, the price goes below 0,
    penalty: Floats  # [L, slots] as far as minus this


def settle(market: Market, demand: Demand, means: tuple[float, float], softness: float, rounds: int) -> None:
    """Move each price of the `market` for some `rounds`. `means` are the `demand`'s.

    `softness` is the temperature of the sharing, in mean worths.
    """
    worth, use = means
    work = np.empty((4, max(market.prices.shape[1], np.diff(demand.edge_start).max(initial=0))))
    _settle(market, demand, worth / use, softness * worth, rounds, work)


def pooled_prices(episodes: Episodes, problem: Problem, softness: float) -> Floats:
    """[ids] from one programme over all arrivals, with capacities summed by id. `softness` is as above."""
    demand = Demand.of(episodes, problem, np.arange(episodes.arrival_start[-1]))
    worth, use = means = demand.means()
    limit = np.bincount(episodes.resource, episodes.capacity, len(episodes.resource_ids))[None].astype(float)
    node = np.where(limit > 0, np.arange(limit.size), NONE)
    prices = np.full(limit.shape, worth / use)
    least, penalty = np.zeros((2, *limit.shape))
    if problem.has(Trait.MINIMUMS) and episodes.minimum is not None and episodes.penalty is not None:
        least[0] = np.bincount(episodes.resource, episodes.minimum, limit.size)
        at_stake = np.bincount(episodes.resource, episodes.minimum * episodes.penalty, limit.size)
        penalty[0] = at_stake / np.maximum(least[0], 1e-300)
    market = Market(
        prices, limit, node, np.zeros(limit.shape), np.zeros(1, np.int64), np.ones(1), least, penalty
    )
    settle(market, demand, means, softness, 80 if problem.has_contracts else 40)
    return prices[0]


@kernel
def _settle(
    market: Market, demand: Demand, rate: float, temperature: float, rounds: int, work: np.ndarray
) -> None:
    wanted, stride, direction, share = work[0], work[1], work[2], work[3]
    reach, coldness = _FARTHEST_SHARER * temperature, 1.0 / temperature
    for row in range(len(market.first)):
        prices, limit, node, floor = (
            market.prices[row], market.limit[row], market.node[row], market.floor[row],
        )  # fmt: skip
        least, has_options = market.least[row], len(demand.follows) > 0
        for slot in range(len(prices)):
            stride[slot], direction[slot] = 0.05 * max(abs(prices[slot]), 0.3 * rate), 0.0
        for _ in range(rounds):
            for slot in range(len(prices)):
                wanted[slot] = 0.0
            for arrival in range(market.first[row], len(demand.edge_start) - 1):
                start, stop = demand.edge_start[arrival], demand.edge_start[arrival + 1]
                best, later_rows = -np.inf, 0.0
                for edge in range(stop - 1, start - 1, -1):  # an option's surplus is kept on its first row
                    slot, surplus = demand.slot[edge], -np.inf
                    cost = (
                        np.inf if node[slot] == NONE else later_rows + prices[node[slot]] * demand.use[edge]
                    )
                    later_rows = 0.0
                    if has_options and demand.follows[edge]:
                        later_rows = cost
                    elif demand.worth[edge] > floor[slot] or cost < 0.0:
                        surplus = demand.worth[edge] - floor[slot] - cost
                    share[edge - start], best = surplus, max(best, surplus)
                if best < -reach:
                    continue
                best = max(best, 0.0)
                mass = math.exp(-best * coldness) if best < reach else 0.0  # the skip's
                for index in range(stop - start):
                    gap = best - share[index]
                    share[index] = 1.0 if gap == 0.0 else math.exp(-gap * coldness) if gap < reach else 0.0
                    mass += share[index]
                for edge in range(start, stop):
                    if has_options and demand.follows[edge]:
                        share[edge - start] = share[edge - start - 1]
                    if share[edge - start] > 0.0:
                        wanted[node[demand.slot[edge]]] += share[edge - start] / mass * demand.use[edge]
            for slot in range(len(prices)):
                if limit[slot] > 0.0:
                    taken = wanted[slot] * market.weight[row]
                    sign = 1.0 if taken > (least[slot] if prices[slot] < 0.0 else limit[slot]) else -1.0
                    is_short = taken < least[slot] or prices[slot] < 0.0
                    lowest = -market.penalty[row, slot] if is_short else 0.0
                    if sign > 0.0 or prices[slot] > lowest:
                        stride[slot] *= 0.5 if sign * direction[slot] < 0.0 else 1.25
                    prices[slot] = max(lowest, prices[slot] + sign * stride[slot])
                    direction[slot] = sign
