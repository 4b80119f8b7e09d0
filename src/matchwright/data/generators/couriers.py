"""Couriers who work in shifts and come back from each order, with a rush at lunch and one at dinner."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from pydantic import Field

from matchwright.data.arrays import SECOND, Episodes, Flags, Floats, Offsets, owners
from matchwright.data.generators.days import HOUR, MINUTE, DayOptions, Wave, draw_days, factors
from matchwright.data.generators.parts import Request

_WAVES = (Wave(12.5, 0.9, 0.3), Wave(19.0, 1.2, 0.45), Wave(15.0, 5.0, 0.25))  # lunch, dinner, and the rest
_LENGTH_SPREAD, _TIP_SPREAD = 0.5, 0.8
_FEE, _MEAN_TIP, _COST_OF_REACH = 3.0, 3.0, 1.5
_MINUTES_OF_REACH = 10


class CourierOptions(DayOptions):
    opens: int = Field(default=10, ge=0, le=23)
    hours: int = Field(default=12, ge=1, le=24)
    shift_hours: int = Field(default=8, ge=1, le=24)
    minutes: float = Field(default=25.0, gt=0, le=1440)  # the mean length of a delivery
    degree: float = Field(default=4.0, ge=0.1)  # the mean number of couriers within reach of an order
    duration_error: float = Field(default=0.0, ge=0, le=2)  # spread of real durations around the stated


def couriers(request: Request, options: CourierOptions) -> Episodes:
    """Each courier waits at a spot of their own, and returns to it. The town's edges wrap around."""
    rng, days = request.rng, draw_days(request, options, _WAVES)
    spot = request.shared("couriers").random((request.resources, 2))
    reach = math.sqrt(options.degree / (math.pi * request.resources))

    def block(orders: Offsets) -> tuple[Flags, Callable[[Offsets, Offsets], Floats]]:
        gap = np.abs(rng.random((len(orders), 1, 2)) - spot)
        distance = np.linalg.norm(np.minimum(gap, 1 - gap), axis=2) / reach
        return distance <= 1, lambda order, courier: distance[order, courier]

    orders = len(days.time)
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
        days.episodes(request.resources),
        edge_start=edge_start,
        edge_resource=edge_resource,
        value=np.round(pay[order] - _COST_OF_REACH * distance, 2),
        use=np.ones(len(order)),
        duration=duration,
        actual_duration=np.round(duration * delay[order]) if options.duration_error else None,
        shift_start=shift_start,
        shift_end=shift_start + shift_hours * HOUR * SECOND,
    )
