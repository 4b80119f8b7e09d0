"""Approximate dual prices of the allocation LP, quick enough for huge episodes and for use within one.

Each price moves by sign steps that adapt to it, until demand meets capacity. An arrival shares itself among
offers of nearly equal surplus, as entropy in the LP would make it. Exact duals say nothing where budgets
all run out, since every price is then 1; these still tell the sought-after resources from the others.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from matchwright.compiled import inlined, kernel, plain_array
from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Offsets, spans
from matchwright.data.measures import edge_worths
from matchwright.problems import Problem, Trait

_FARTHEST_SHARER = 7.0  # in temperatures below the best surplus: under a thousandth of the arrival
_LANES = 128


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


class _Work(NamedTuple):
    """Scratch. A *lane* is one of the programmes. They lie side by side, so that their loops vectorise."""

    price: Floats  # [slots, lanes] its node's, or infinite if it is closed
    floor: Floats  # [slots, lanes]
    wanted: Floats  # [slots, lanes] of the slot itself
    taken: Floats  # [slots, lanes] of all the slots that it stands for
    stride: Floats  # [slots, lanes]
    direction: Floats  # [slots, lanes]
    share: Floats  # [an arrival's edges, lanes] an option's surplus on its first row, and then its weight
    sharers: Offsets  # [an arrival's edges] the options that get some of it in any lane
    cost: Floats  # [lanes] of an option's later rows
    best: Floats  # [lanes] the highest surplus, which is at least the skip's 0
    mass: Floats  # [lanes] the sum of the weights


def settle(market: Market, demand: Demand, means: tuple[float, float], softness: float, rounds: int) -> None:
    """Move each price of the `market` for some `rounds`. `means` are the `demand`'s.

    `softness` is the temperature of the sharing, in mean worths.
    """
    worth, use = means
    slots, most_edges = market.prices.shape[1], np.diff(demand.edge_start).max(initial=0)
    for first in range(0, len(market.first), _LANES):
        part = Market._make(column[first : first + _LANES] for column in market)
        lanes = len(part.first)
        share, sharers = np.empty((most_edges, lanes)), np.empty(most_edges, np.int64)
        work = _Work._make([*np.empty((6, slots, lanes)), share, sharers, *np.empty((3, lanes))])
        _settle(part, demand, worth / use, softness * worth, rounds, work)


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
    market: Market, demand: Demand, rate: float, temperature: float, rounds: int, work: _Work
) -> None:
    lanes, slots = market.prices.shape
    for lane in range(lanes):
        for slot in range(slots):
            work.stride[slot, lane] = 0.05 * max(abs(market.prices[lane, slot]), 0.3 * rate)
            work.floor[slot, lane], work.direction[slot, lane] = market.floor[lane, slot], 0.0
    earliest = len(demand.edge_start)
    for first in market.first:
        earliest = min(earliest, first)
    for _ in range(rounds):
        for lane in range(lanes):
            for slot in range(slots):
                node = market.node[lane, slot]
                work.price[slot, lane] = np.inf if node == NONE else market.prices[lane, node]
                work.wanted[slot, lane] = work.taken[slot, lane] = 0.0
        for arrival in range(earliest, len(demand.edge_start) - 1):
            if lanes == 1:  # as in a live episode. Told so, the compiler drops the loops over lanes.
                _share_out(demand, arrival, market.first, 1, temperature, work)
            else:
                _share_out(demand, arrival, market.first, lanes, temperature, work)
        for lane in range(lanes):
            _move_prices(market, lane, work)


@inlined
def _share_out(
    demand: Demand, arrival: int, first: Offsets, count: int, temperature: float, work: _Work
) -> None:
    """Add the arrival to what is `wanted`, in each of `count` lanes where it counts."""
    reach, coldness = _FARTHEST_SHARER * temperature, 1.0 / temperature
    start, stop = demand.edge_start[arrival], demand.edge_start[arrival + 1]
    has_options = len(demand.follows) > 0
    lanes, cost, best, mass = range(count), work.cost, work.best, work.mass
    for lane in lanes:
        cost[lane], best[lane] = 0.0, 0.0 if arrival >= first[lane] else np.inf
    for edge in range(stop - 1, start - 1, -1):
        slot = demand.slot[edge]
        price, floor, share = work.price[slot], work.floor[slot], work.share[edge - start]
        worth, use, follows = demand.worth[edge], demand.use[edge], has_options and demand.follows[edge]
        for lane in lanes:
            whole = np.inf if price[lane] == np.inf else cost[lane] + price[lane] * use
            is_offered = (not follows) & ((worth > floor[lane]) | (whole < 0.0))
            share[lane] = worth - floor[lane] - whole if is_offered else -np.inf
            cost[lane], best[lane] = whole if follows else 0.0, max(best[lane], share[lane])
    sharers = 0
    for edge in range(start, stop):
        share, is_near = work.share[edge - start], False
        for lane in lanes:
            is_near |= best[lane] - share[lane] < reach
        if is_near:
            work.sharers[sharers], sharers = edge, sharers + 1
    if sharers == 0:
        return
    for lane in lanes:
        mass[lane] = _weight(best[lane], reach, coldness)  # the skip's
    for edge in work.sharers[:sharers]:
        share = work.share[edge - start]
        for lane in lanes:
            share[lane] = _weight(best[lane] - share[lane], reach, coldness)
            mass[lane] += share[lane]
    for option in work.sharers[:sharers]:
        share, edge = work.share[option - start], option
        while edge == option or (has_options and edge < stop and demand.follows[edge]):
            wanted, use = work.wanted[demand.slot[edge]], demand.use[edge]
            for lane in lanes:
                wanted[lane] += share[lane] / max(mass[lane], 1.0) * use
            edge += 1


@inlined
def _weight(gap: float, reach: float, coldness: float) -> float:
    """exp(-gap x coldness) to 12 digits, or 0 out of `reach`. A call of `math.exp` would not vectorise."""
    if gap >= reach:
        return 0.0
    x = gap * coldness * (-1 / 64)
    square = x * x
    tail = 1 / 24 + x * (1 / 120) + square * (1 / 720 + x * (1 / 5040) + square * (1 / 40320))
    power = 1.0 + x + square * (1 / 2 + x * (1 / 6) + square * tail)
    for _ in range(6):
        power *= power
    return power


@inlined
def _move_prices(market: Market, lane: int, work: _Work) -> None:
    prices, limit, least = market.prices[lane], market.limit[lane], market.least[lane]
    node = market.node[lane]
    for slot in range(len(prices)):
        if node[slot] != NONE:
            work.taken[node[slot], lane] += work.wanted[slot, lane]
    for slot in range(len(prices)):
        if limit[slot] > 0.0:
            taken = work.taken[slot, lane] * market.weight[lane]
            sign = 1.0 if taken > (least[slot] if prices[slot] < 0.0 else limit[slot]) else -1.0
            is_short = taken < least[slot] or prices[slot] < 0.0
            lowest = -market.penalty[lane, slot] if is_short else 0.0
            if sign > 0.0 or prices[slot] > lowest:
                work.stride[slot, lane] *= 0.5 if sign * work.direction[slot, lane] < 0.0 else 1.25
            prices[slot] = max(lowest, prices[slot] + sign * work.stride[slot, lane])
            work.direction[slot, lane] = sign
