"""Days with a clock, and the two generators that draw them: couriers who come back, and a city."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from pydantic import Field

from matchwright.data.arrays import SECOND, UNTOLD, Episodes, Floats, Offsets, offsets, owners, without_edges
from matchwright.data.generators.parts import Block, Options, Request

HOUR, MINUTE = 3600, 60  # in seconds
# Training and validation end just before these dates, so that no split shares a day with test.
_SPLIT_ENDS = {"train": np.datetime64("2015-01-01"), "validation": np.datetime64("2025-01-01")}
_FIRST_TEST_DAY = np.datetime64("2025-01-01")


class DayOptions(Options):
    opens: int = Field(default=0, ge=0, le=23, description="The hour at which the day starts, in UTC")
    hours: int = Field(default=24, ge=1, le=24, description="The day's length")
    volume_spread: float = Field(default=0.15, ge=0, le=1, description="How much days' volumes vary")


class Wave(NamedTuple):
    """Demand that rises and falls like a bell around an hour of the day."""

    peak: float  # the hour
    width: float  # its standard deviation, in hours
    share: float  # of a whole day's arrivals

    def rate(self, hour: Floats) -> Floats:
        distance = (hour - self.peak + 12) % 24 - 12
        return self.share / self.width * np.exp(-0.5 * (distance / self.width) ** 2)


def draw_days(request: Request, options: DayOptions, waves: Sequence[Wave]) -> tuple[Episodes, Offsets]:
    """Consecutive days of `request.arrivals` arrivals on average, with no edges; and each arrival's wave."""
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
    days = replace(
        without_edges(request.resources, arrival_start),
        episode_ids=tuple(map(str, dates)),
        forecast=np.full(request.count, UNTOLD, np.int64),
        time=start[day] + second[order] * SECOND,
        start=start,
        end=start + options.hours * HOUR * SECOND,
    )
    return days, wave[order]


def factors(rng: np.random.Generator, spread: float, count: int) -> Floats:
    """Lognormal numbers with a mean of 1."""
    return rng.lognormal(-(spread**2) / 2, spread, count)


def draw_cells(rng: np.random.Generator, weights: Floats, count: int) -> Offsets:
    """Flat indices into `weights`, each drawn in proportion to its weight."""
    return rng.choice(weights.size, count, p=weights.ravel() / weights.sum())


# Couriers work in shifts, with a rush at lunch and one at dinner

_MEALS = (Wave(12.5, 0.9, 0.3), Wave(19.0, 1.2, 0.45), Wave(15.0, 5.0, 0.25))  # lunch, dinner, and the rest
_LENGTH_SPREAD, _TIP_SPREAD = 0.5, 0.8
_FEE, _MEAN_TIP, _COST_OF_REACH = 3.0, 3.0, 1.5
_MINUTES_OF_REACH = 10


class CourierOptions(DayOptions):
    opens: int = Field(default=10, ge=0, le=23, description="The hour at which the day starts, in UTC")
    hours: int = Field(default=12, ge=1, le=24, description="The day's length")
    shift_hours: int = Field(default=8, ge=1, le=24, description="Shifts are spread over the day")
    minutes: float = Field(default=25.0, gt=0, le=1440, description="Of a mean delivery")
    degree: float = Field(default=4.0, ge=0.1, description="Couriers within reach of a mean order")
    duration_error: float = Field(default=0.0, ge=0, le=2, description="Spread of real durations")


def couriers(request: Request, options: CourierOptions) -> Episodes:
    """Each courier waits at a spot of their own, and returns to it. The town's edges wrap around."""
    rng, (days, waves) = request.rng, draw_days(request, options, _MEALS)
    assert days.start is not None
    spot = request.shared("couriers").random((request.resources, 2))
    reach = math.sqrt(options.degree / (math.pi * request.resources))

    def block(orders: Offsets) -> Block:
        gap = np.abs(rng.random((len(orders), 1, 2)) - spot)
        distance = np.linalg.norm(np.minimum(gap, 1 - gap), axis=2) / reach
        return distance <= 1, lambda order, courier: distance[order, courier]

    orders = len(waves)
    edge_start, edge_resource, distance = request.edges_in_blocks(block, orders)
    order = owners(edge_start)
    length = factors(rng, _LENGTH_SPREAD, orders)
    # Pay grows more slowly than the time that an order takes, so long orders are poor ones in a rush.
    pay = _FEE * np.sqrt(length) + _MEAN_TIP * factors(rng, _TIP_SPREAD, orders)
    duration = np.round((options.minutes * length[order] + _MINUTES_OF_REACH * distance) * MINUTE)
    delay = factors(rng, options.duration_error, orders)

    shift_hours = min(options.shift_hours, options.hours)
    begins = np.linspace(0, options.hours - shift_hours, request.resources).round().astype(np.int64)
    shift_start = (days.start[:, None] + begins * HOUR * SECOND).ravel()
    return replace(
        days,
        edge_start=edge_start,
        edge_resource=edge_resource,
        value=np.round(pay[order] - _COST_OF_REACH * distance, 2),
        use=np.ones(len(order)),
        duration=duration,
        actual_duration=np.round(duration * delay[order]) if options.duration_error else None,
        shift_start=shift_start,
        shift_end=shift_start + shift_hours * HOUR * SECOND,
    )


# In the city, people ride to the centre in the morning and home in the evening

MOST_PLACES = 2_000
_WAVES = (Wave(8.0, 1.2, 0.25), Wave(17.5, 1.5, 0.3), Wave(14.0, 6.0, 0.45))  # to work, home, and errands
_BOARDING = 1 * MINUTE
_REACH = 4.0  # km; each such distance makes a destination e times less likely


class CityOptions(DayOptions):
    places: int = Field(default=40, ge=2, le=MOST_PLACES, description="Of the city")
    spacing: float = Field(default=1.0, ge=0.01, le=100, description="Km between neighbouring places")
    speed: float = Field(default=20.0, ge=1, le=1000, description="In km/h; boarding adds a minute")
    one_way: float = Field(default=0.9, ge=0.5, le=1, description="Share of a rush that goes its way")
    base_fare: float = Field(default=1.0, ge=0, le=1e6, description="Of every trip")
    fare: float = Field(default=1.0, ge=0, le=1e6, description="For each km")
    fare_spread: float = Field(default=0.2, ge=0, le=2, description="How much fares vary")
    cost: float = Field(default=0.6, ge=0, le=1e6, description="Of a km, loaded or empty")


def city(request: Request, options: CityOptions) -> Episodes:
    """The map and the vehicles' starting places are the same on every day of every split."""
    layout = request.shared("city")
    position = _positions(layout, options.places)
    distance = options.spacing * np.linalg.norm(position[:, None] - position, axis=2)
    demand = _demand(layout, position, distance, options.one_way)
    home_base = draw_cells(layout, demand[0].sum(axis=1), request.resources)

    days, waves = draw_days(request, options, _WAVES)
    route = np.zeros(len(waves), np.int64)
    for wave, weights in enumerate(demand):
        in_wave = np.flatnonzero(waves == wave)
        route[in_wave] = draw_cells(request.rng, weights, len(in_wave))
    origin, destination = np.unravel_index(route, distance.shape)
    length = distance[origin, destination]
    price_level = factors(request.rng, options.fare_spread, len(route))
    fare = (options.base_fare + options.fare * length) * price_level
    travel_duration = np.round(distance / options.speed * HOUR)
    return replace(
        days,
        place_ids=tuple(map(str, range(options.places))),
        place=np.tile(home_base.astype(np.int32), request.count),
        origin=origin.astype(np.int32),
        destination=destination.astype(np.int32),
        trip_value=np.round(fare - options.cost * length, 2),
        trip_duration=travel_duration[origin, destination] + _BOARDING,
        travel_duration=travel_duration,
        travel_cost=np.round(options.cost * distance, 2),
    )


def _positions(rng: np.random.Generator, places: int) -> Floats:
    """[place, 2] points near those of a square grid, in units of its spacing, around (0, 0)."""
    grid = np.stack(np.divmod(np.arange(places), math.ceil(math.sqrt(places))), axis=1)
    position = grid + rng.uniform(-0.3, 0.3, grid.shape)
    return position - position.mean(axis=0)


def _demand(rng: np.random.Generator, position: Floats, distance: Floats, one_way: float) -> list[Floats]:
    """For each wave, [origin, destination] how likely a trip is. Jobs are central, and homes further out."""
    from_centre = np.linalg.norm(position, axis=1)
    from_centre /= from_centre.max()
    homes, jobs = rng.lognormal(0, 0.5, (2, len(position))) * (0.2 + from_centre, np.exp(-4 * from_centre))
    nearest = np.partition(distance, 1, axis=1)[:, 1:2]
    nearness = np.exp(-(distance - nearest) / _REACH) * (distance > 0)
    commute = homes[:, None] * jobs * nearness
    bustle = homes / homes.sum() + jobs / jobs.sum()
    to_work = one_way * commute + (1 - one_way) * commute.T
    return [to_work, to_work.T, bustle[:, None] * bustle * nearness]
