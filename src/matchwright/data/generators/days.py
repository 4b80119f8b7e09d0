"""Days with a clock: their dates, their volumes, and when in the day their arrivals come."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from pydantic import Field

from matchwright.data.arrays import SECOND, UNTOLD, Episodes, Floats, Offsets, offsets, owners
from matchwright.data.generators.parts import Options, Request

HOUR, MINUTE = 3600, 60  # in seconds
# Training and validation end just before these dates, so that no split shares a day with test.
_SPLIT_ENDS = {"train": np.datetime64("2015-01-01"), "validation": np.datetime64("2025-01-01")}
_FIRST_TEST_DAY = np.datetime64("2025-01-01")


class DayOptions(Options):
    opens: int = Field(default=0, ge=0, le=23)
    hours: int = Field(default=24, ge=1, le=24)
    volume_spread: float = Field(default=0.15, ge=0, le=1)


class Wave(NamedTuple):
    """Demand that rises and falls like a bell around an hour of the day."""

    peak: float  # the hour
    width: float  # its standard deviation, in hours
    share: float  # of a whole day's arrivals

    def rate(self, hour: Floats) -> Floats:
        distance = (hour - self.peak + 12) % 24 - 12
        return self.share / self.width * np.exp(-0.5 * (distance / self.width) ** 2)


@dataclass(frozen=True, eq=False)
class Days:
    dates: np.ndarray  # [E] datetime64[D]
    start: Offsets  # [E]
    end: Offsets  # [E]
    arrival_start: Offsets  # [E + 1]
    time: Offsets  # [A] in whole seconds
    wave: Offsets  # [A] which wave each arrival belongs to

    def episodes(self, resources: int) -> Episodes:
        """These days with no edges yet, for resources of capacity 1 that are named by position."""
        count = len(self.dates)
        return Episodes(
            episode_ids=tuple(map(str, self.dates)),
            forecast=np.full(count, UNTOLD, np.int64),
            resource_start=np.arange(count + 1) * resources,
            arrival_start=self.arrival_start,
            resource_ids=tuple(map(str, range(resources))),
            resource=np.tile(np.arange(resources, dtype=np.int32), count),
            capacity=np.ones(count * resources),
            edge_start=np.zeros(len(self.time) + 1, np.int64),
            edge_resource=np.zeros(0, np.int32),
            value=np.zeros(0),
            use=np.zeros(0),
            time=self.time,
            start=self.start,
            end=self.end,
        )


def draw_days(request: Request, options: DayOptions, waves: Sequence[Wave]) -> Days:
    """Consecutive days of `request.arrivals` arrivals on average, within the opening hours."""
    rng = request.rng
    volume = factors(rng, options.volume_spread, request.count)
    arrival_start = offsets(np.maximum(rng.poisson(request.arrivals * volume), 1))
    day = owners(arrival_start)

    hour_of_minute = options.opens + (np.arange(options.hours * 60) + 0.5) / 60
    rates = np.array([wave.rate(hour_of_minute) for wave in waves])
    wave, minute = np.unravel_index(draw_cells(rng, rates, len(day)), rates.shape)
    second = minute * MINUTE + rng.integers(MINUTE, size=len(day))
    order = np.lexsort((second, day))

    first = _SPLIT_ENDS[request.stream] - request.count if request.stream in _SPLIT_ENDS else _FIRST_TEST_DAY
    dates = first + np.arange(request.count)
    start = dates.astype("datetime64[us]").astype(np.int64) + options.opens * HOUR * SECOND
    end = start + options.hours * HOUR * SECOND
    return Days(dates, start, end, arrival_start, start[day] + second[order] * SECOND, wave[order])


def factors(rng: np.random.Generator, spread: float, count: int) -> Floats:
    """Lognormal numbers with a mean of 1."""
    return rng.lognormal(-(spread**2) / 2, spread, count)


def draw_cells(rng: np.random.Generator, weights: Floats, count: int) -> Offsets:
    """Flat indices into `weights`, each drawn in proportion to its weight."""
    return rng.choice(weights.size, count, p=weights.ravel() / weights.sum())
