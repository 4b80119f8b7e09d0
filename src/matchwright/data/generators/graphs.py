"""Random graphs with random values: Erdos-Renyi (er) and preferential attachment (ba)."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import Field, model_validator

from matchwright.data.arrays import Episodes, Floats, Indices, Offsets, offsets, spans
from matchwright.data.generators.parts import Options, Request
from matchwright.errors import InputError

_GAPS_AT_A_TIME = 1 << 16
_VALUE_OPTIONS = {
    "uniform": {"low", "high"},
    "normal": {"mean", "deviation"},
    "power": {"exponent"},
    "degree": {"deviation"},
    "resource-normal": {"low", "high", "deviation", "roster"},
}


class ValueOptions(Options):
    values: Literal["uniform", "normal", "power", "degree", "resource-normal"] = "uniform"
    low: float = 0.0
    high: float = 1.0
    mean: float = 0.5
    deviation: float = Field(default=0.15, ge=0)
    exponent: float = Field(default=2.5, ge=0.1)
    roster: Literal["fixed", "fresh"] = "fixed"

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
    p: float = Field(default=0.5, gt=0, le=1)


class BaOptions(ValueOptions):
    degree: float = Field(default=3.0, gt=0)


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
