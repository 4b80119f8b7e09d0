"""A city for dispatch: people ride to the centre in the morning and home in the evening."""

import math
from dataclasses import replace

import numpy as np
from pydantic import Field

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.generators.days import (
    HOUR,
    MINUTE,
    DayOptions,
    Wave,
    draw_cells,
    draw_days,
    factors,
)
from matchwright.data.generators.parts import Request

MOST_PLACES = 2_000
_WAVES = (Wave(8.0, 1.2, 0.25), Wave(17.5, 1.5, 0.3), Wave(14.0, 6.0, 0.45))  # to work, home, and errands
_BOARDING = 1 * MINUTE
_REACH = 4.0  # km; each such distance makes a destination e times less likely


class CityOptions(DayOptions):
    places: int = Field(default=40, ge=2, le=MOST_PLACES)
    spacing: float = Field(default=1.0, ge=0.01, le=100)  # km between neighbouring places
    speed: float = Field(default=20.0, ge=1, le=1000)  # km an hour
    one_way: float = Field(default=0.9, ge=0.5, le=1)  # share of a rush's trips that go its way
    base_fare: float = Field(default=1.0, ge=0, le=1e6)
    fare: float = Field(default=1.0, ge=0, le=1e6)  # a km
    fare_spread: float = Field(default=0.2, ge=0, le=2)
    cost: float = Field(default=0.6, ge=0, le=1e6)  # a km, loaded or empty


def city(request: Request, options: CityOptions) -> Episodes:
    """The map and the vehicles' starting places are the same on every day of every split."""
    layout = request.shared("city")
    position = _positions(layout, options.places)
    distance = options.spacing * np.linalg.norm(position[:, None] - position, axis=2)
    demand = _demand(layout, position, distance, options.one_way)
    home_base = draw_cells(layout, demand[0].sum(axis=1), request.resources)

    days = draw_days(request, options, _WAVES)
    route = np.zeros(len(days.time), np.int64)
    for wave, weights in enumerate(demand):
        in_wave = np.flatnonzero(days.wave == wave)
        route[in_wave] = draw_cells(request.rng, weights, len(in_wave))
    origin, destination = np.unravel_index(route, distance.shape)
    length = distance[origin, destination]
    price_level = factors(request.rng, options.fare_spread, len(route))
    fare = (options.base_fare + options.fare * length) * price_level
    travel_duration = np.round(distance / options.speed * HOUR)
    return replace(
        days.episodes(request.resources),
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
