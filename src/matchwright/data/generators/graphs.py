"""Random graphs: plain ones, workers and tasks on a square, and the hard graphs of adwords."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, Offsets, offsets, spans
from matchwright.data.generators.parts import Block, Options, Request, Roster
from matchwright.errors import InputError
from matchwright.problems import Trait

_GAPS_AT_A_TIME = 1 << 16
_VALUE_OPTIONS = {
    "uniform": {"low", "high"},
    "normal": {"mean", "deviation"},
    "power": {"exponent"},
    "degree": {"deviation"},
    "resource-normal": {"low", "high", "deviation", "roster"},
}


class ValueOptions(Options):
    values: Literal["uniform", "normal", "power", "degree", "resource-normal"] = Field(
        default="uniform",
        description="uniform, normal, power, degree (which hints at later arrivals) or resource-normal",
    )
    low: float = Field(default=0.0, description="Of uniform values, or of resources' means")
    high: float = Field(default=1.0, description="The same")
    mean: float = Field(default=0.5, description="Of normal values, whose sign is dropped")
    deviation: float = Field(default=0.15, ge=0, description="Of the normal part of values")
    exponent: float = Field(default=2.5, ge=0.1, description="A power value exceeds x by chance x^-exponent")
    roster: Literal["fixed", "fresh"] = Field(
        default="fixed", description="Whether resources keep their means"
    )

    @model_validator(mode="after")
    def _options_suit_the_values(self) -> Self:
        used = _VALUE_OPTIONS[self.values]
        idle = sorted(self.model_fields_set & ValueOptions.model_fields.keys() - used - {"values"})
        if idle:
            raise ValueError(
                f"{idle[0]} has no effect on {self.values} values. Use {', '.join(sorted(used))}"
            )
        if self.low > self.high:
            raise ValueError(f"low is {self.low}, above high ({self.high}). Lower it, or raise high")
        return self


class ErOptions(ValueOptions):
    p: float = Field(default=0.5, gt=0, le=1, description="The chance of each edge")


class BaOptions(ValueOptions):
    degree: float = Field(default=3.0, gt=0, description="The mean number of an arrival's edges")


def er(request: Request, options: ErOptions) -> Episodes:
    # Drawing the gaps between edges, which are geometric, costs nothing for the pairs without one.
    arrivals = request.count * request.arrivals
    cells = arrivals * request.resources
    mean_gap = -1 / math.log1p(-options.p) if options.p < 1 else 0.0
    counts, positions, last = np.zeros(arrivals, np.int64), [], -1
    while last < cells:
        gaps = np.minimum(request.rng.standard_exponential(_GAPS_AT_A_TIME) * mean_gap, cells)
        found = last + np.cumsum(gaps.astype(np.int64) + 1)
        last = found[-1]
        found = found[: np.searchsorted(found, cells)]
        arrival = found // request.resources
        positions.append((found - arrival * request.resources).astype(np.int32))
        if len(found):
            counts[arrival[0] : arrival[-1] + 1] += np.bincount(arrival - arrival[0])
    return _with_values(request, options, offsets(counts), np.concatenate(positions))


def ba(request: Request, options: BaOptions) -> Episodes:
    count, resources = request.count, request.resources
    if options.degree > resources:
        raise InputError(
            f"generator.options.degree: {options.degree} edges an arrival is more than the resources. "
            f"Use at most {resources}."
        )
    wanted = request.rng.binomial(resources, options.degree / resources, (request.arrivals, count))
    weight = np.ones((count, resources))
    row_start, flat_weight = np.arange(count) * resources, weight.ravel()
    picked = []
    for step, degree in enumerate(wanted):
        # The first finishers of an exponential race are a weighted draw without replacement.
        finish = request.rng.standard_exponential((count, resources)) / weight
        cut = np.where(degree > 0, np.sort(finish).take(row_start + degree - 1), -1.0)
        cells = np.flatnonzero(finish <= cut[:, None])
        flat_weight[cells] += 1
        picked.append(cells + step * count * resources)
    run, position = np.divmod(np.concatenate(picked), resources)
    by_episode = np.arange(wanted.size).reshape(wanted.shape).T.ravel()
    rows, edge_start = spans(offsets(np.bincount(run, minlength=wanted.size)), by_episode)
    return _with_values(request, options, edge_start, position.astype(np.int32)[rows])


def _with_values(request: Request, options: ValueOptions, edge_start: Offsets, position: Indices) -> Episodes:
    return request.episodes((edge_start, position, _values(request, options, edge_start, position)))


def _values(request: Request, options: ValueOptions, edge_start: Offsets, position: Indices) -> Floats:
    rng, size = request.rng, len(position)
    if options.values == "uniform":
        return rng.uniform(options.low, options.high, size)
    if options.values == "normal":
        return np.abs(rng.normal(options.mean, options.deviation, size))
    if options.values == "power":
        return 1 + rng.pareto(options.exponent, size)
    first_rows = np.arange(request.count) * request.resources
    row = np.repeat(first_rows, np.diff(edge_start[:: request.arrivals])) + position
    noise = rng.normal(0, options.deviation, size)
    if options.values == "degree":
        return (np.bincount(row)[row] + np.abs(noise)) / request.resources
    if options.roster == "fixed":
        mean = request.shared("means").uniform(options.low, options.high, request.resources)[position]
    else:
        mean = rng.uniform(options.low, options.high, request.count * request.resources)[row]
    return np.abs(mean + noise)


# Workers and tasks scattered over a square, as in the gMission data

SIDE = 5.0
SUCCESS_RATE = (0.2, 1.0)
PAY = (2.5, 19.0)
# Tasks out of everyone's reach are drawn again, which would take too long below this share of the square.
_LEAST_REACH = 0.02


class GeometricOptions(Options):
    roster: Roster = "fixed"
    radius: float = Field(default=1.0, gt=0, description="How far a worker reaches")


def mean_degree(resources: int, options: GeometricOptions) -> float:
    return resources * math.pi * min(options.radius / SIDE, 1.0) ** 2


def geometric(request: Request, options: GeometricOptions) -> Episodes:
    least_radius = SIDE * math.sqrt(_LEAST_REACH / (math.pi * request.resources))
    if options.radius < least_radius:
        raise InputError(
            f"generator.options.radius: at {options.radius}, {request.resources} workers reach few tasks. "
            f"Use at least {math.ceil(least_radius * 1000) / 1000}."
        )
    rng = request.rng
    if options.roster == "fresh":
        traits = rng.random((3, request.count, request.resources))
    else:
        traits = request.shared("workers").random((3, 1, request.resources))
        if options.roster == "shuffled":
            traits = traits[:, 0, request.shuffles()]
    # Positions are in units of the side, and resources come first, which makes the inner loops long.
    worker_x, worker_y = np.ascontiguousarray(traits[:2].transpose(0, 2, 1), dtype=np.float32)
    rate = np.broadcast_to(np.interp(traits[2], (0, 1), SUCCESS_RATE), (request.count, request.resources))
    reach = min(options.radius / SIDE, 2.0) ** 2

    def draw_tasks(episode: Offsets) -> Flags:
        x, y = rng.random((2, len(episode)), dtype=np.float32)
        if options.roster == "fixed":
            return (worker_x - x) ** 2 + (worker_y - y) ** 2 <= reach
        return (worker_x.take(episode, axis=1) - x) ** 2 + (worker_y.take(episode, axis=1) - y) ** 2 <= reach

    def block(arrivals: Offsets) -> Block:
        episode = arrivals // request.arrivals
        near = draw_tasks(episode)
        is_edge = np.ascontiguousarray(near.T)
        lonely = np.flatnonzero(~near.any(axis=0))
        while len(lonely):
            near = draw_tasks(episode[lonely])
            is_edge[lonely] = near.T
            lonely = lonely[~near.any(axis=0)]
        pay = rng.uniform(*PAY, len(arrivals))
        return is_edge, lambda arrival, position: rate[episode[arrival], position] * pay[arrival]

    return request.episodes(request.edges_in_blocks(block))


# The hard graphs have one bid an episode, and budgets that the optimum just fills

BID = (0.1, 0.4)
_DECIMALS = 6


def triangular(request: Request, options: Options) -> Episodes:
    """Resource i sees the blocks 0 to i."""
    return _shuffled(request, lambda block, rank: block <= rank)


def thick_z(request: Request, options: Options) -> Episodes:
    """Resource i sees block i, and the upper half also see the first half."""
    half = request.resources // 2
    return _shuffled(request, lambda block, rank: (block == rank) | ((block < half) & (rank >= half)))


def _shuffled(request: Request, sees: Callable[[Offsets, Offsets], Flags]) -> Episodes:
    """Arrivals come in one block per resource; `sees(block, rank)` says which resources a block reaches."""
    block_size, spare = divmod(request.arrivals, request.resources)
    if spare:
        raise InputError(
            f"generator.arrivals: {request.arrivals} is not a multiple of the {request.resources} resources, "
            f"as this graph needs. Use {(block_size + 1) * request.resources}."
        )
    bid = request.rng.uniform(*BID, request.count).round(_DECIMALS)
    rank = request.shuffles()

    def block(arrivals: Offsets) -> Block:
        episode, step = np.divmod(arrivals, request.arrivals)
        bids = bid[episode]
        return sees(step[:, None] // block_size, rank.take(episode, axis=0)), lambda arrival, _: bids[arrival]

    use = bid if request.problem.has(Trait.USE_IS_VALUE) else np.ones(request.count)
    capacity = np.repeat((use * block_size).round(_DECIMALS), request.resources)
    return replace(request.episodes(request.edges_in_blocks(block)), capacity=capacity)
