"""Today's forecast of the requests at each place, for policies that move vehicles.

It mixes the usual weekday with the usual weekend. The calendar sets the odds at midnight, and then they
follow whichever predicts the requests better, so a holiday is soon taken for a weekend. The mix is scaled by
today's pace, in the whole city and at each place.
"""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import EARLIEST, Floats
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import Fleet
from matchwright.policies.dispatch.value_function import ValueTable, called, knot_at

LEADS = 8
"""A forecast is made for now, and for each typical job's time from now, this often in all."""

WEEKDAY, WEEKEND, SEEN, NEW = range(4)
"""Fading counts of a place's requests: usual on each kind of day, seen, and seen since the last forecast."""

_MEMORY = 12.0  # typical jobs over which those fade
_CITY_STEADINESS, _PLACE_STEADINESS = 20.0, 10.0  # requests at which today weighs as much as the usual
_SURE = 3.0  # the log odds of the calendar, and the largest
_TRUST = 0.3  # in the evidence of requests, which come in bursts that a Poisson count does not


class Forecast(NamedTuple):
    """For P places, in requests in a typical job's time. The JOB holds its time and the odds of a weekend."""

    every: int  # microseconds after which it is made again, or 0 for a policy that has none
    usual: np.ndarray  # [P, K + 1, 2] at the knots of a value table, on a WEEKDAY and a WEEKEND
    counts: np.ndarray  # [P, 4]
    rate: np.ndarray  # [P, LEADS]
    load: np.ndarray  # [LEADS] the logarithm of the city's rate for each vehicle on shift


def make_forecast(every: int, usual: Floats) -> Forecast:
    """One that is made at least `every` so many microseconds, from the `usual` rates [P, K, 2]."""
    usual = np.ascontiguousarray(np.concatenate((usual, usual[:, :1]), axis=1) + 1e-9, np.float32)
    return Forecast(every, usual, np.zeros((len(usual), 4)), np.zeros((len(usual), LEADS)), np.zeros(LEADS))


NO_FORECAST = make_forecast(0, np.zeros((0, 0, 2)))


@inlined
def _usual(forecast: Forecast, place: int, knot: int, between: float, kind: int) -> float:
    rate = forecast.usual[place, knot, kind]
    return rate + between * (forecast.usual[place, knot + 1, kind] - rate)


@inlined
def _pace(counts: np.ndarray, job: Record, kind: int) -> float:
    seen, usual = _CITY_STEADINESS * job.stated_pace, _CITY_STEADINESS
    for place in range(len(counts)):
        seen, usual = seen + counts[place, SEEN], usual + counts[place, kind]
    return seen / usual


@inlined
def _weigh_requests(forecast: Forecast, table: ValueTable, job: Record, time: int) -> None:
    """Count the requests since the last forecast, and move the odds by their Poisson likelihoods."""
    counts, jobs = forecast.counts, (time - job.forecast_at) / table.job_time
    kept, evidence = math.exp(-jobs / _MEMORY), 0.0
    weekday_pace, weekend_pace = _pace(counts, job, WEEKDAY), _pace(counts, job, WEEKEND)
    knot, between = knot_at(table, job, (job.forecast_at + time) // 2)
    for place in range(len(counts)):
        weekday = _usual(forecast, place, knot, between, WEEKDAY)
        weekend = _usual(forecast, place, knot, between, WEEKEND)
        evidence += (weekday * weekday_pace - weekend * weekend_pace) * jobs
        if counts[place, NEW]:
            evidence += counts[place, NEW] * math.log(weekend * weekend_pace / (weekday * weekday_pace))
        counts[place, WEEKDAY] = counts[place, WEEKDAY] * kept + weekday * _MEMORY * (1.0 - kept)
        counts[place, WEEKEND] = counts[place, WEEKEND] * kept + weekend * _MEMORY * (1.0 - kept)
        counts[place, SEEN], counts[place, NEW] = counts[place, SEEN] * kept + counts[place, NEW], 0.0
    job.weekend_odds = min(max(job.weekend_odds + _TRUST * evidence, -_SURE), _SURE)


@called
def update_forecast(forecast: Forecast, table: ValueTable, fleet: Fleet, job: Record, time: int) -> None:
    """Make the forecast as of a time, and note how much of the fleet is free."""
    counts, day = forecast.counts, (time + job.offset) // DAY
    if job.forecast_at == EARLIEST:
        for place in range(len(counts)):
            counts[place, WEEKDAY] = counts[place, WEEKEND] = counts[place, SEEN] = counts[place, NEW] = 0.0
    else:
        _weigh_requests(forecast, table, job, time)
    if job.forecast_at == EARLIEST or (job.forecast_at + job.offset) // DAY != day:
        job.weekend_odds = _SURE if day % 7 >= 5 else -_SURE
    job.forecast_at, vehicles = time, max(job.on_shift, 1)

    chance = 1.0 / (1.0 + math.exp(-job.weekend_odds))
    of_weekday = (1.0 - chance) * _pace(counts, job, WEEKDAY)
    of_weekend = chance * _pace(counts, job, WEEKEND)
    for lead in range(LEADS):
        knot, between = knot_at(table, job, time + int(lead * table.job_time))
        city = 0.0
        for place in range(len(counts)):
            rate = of_weekday * _usual(forecast, place, knot, between, WEEKDAY)
            rate += of_weekend * _usual(forecast, place, knot, between, WEEKEND)
            expected = of_weekday * counts[place, WEEKDAY] + of_weekend * counts[place, WEEKEND]
            rate *= (counts[place, SEEN] + _PLACE_STEADINESS) / (expected + _PLACE_STEADINESS)
            forecast.rate[place, lead], city = rate, city + rate
        forecast.load[lead] = math.log(0.05 + city / vehicles)

    job.free_now = job.free_soon = 0.0
    for position in range(job.size):
        vehicle = fleet.vehicles[position]
        job.free_now += (vehicle.is_queued and vehicle.free <= time) / vehicles
        job.free_soon += (vehicle.is_queued and vehicle.free <= time + 0.7 * table.job_time) / vehicles


@inlined
def count_request(forecast: Forecast, table: ValueTable, fleet: Fleet, job: Record, request: Record) -> None:
    """Ticks keep the forecast fresh. Where none are asked for, requests do."""
    if request.time >= job.forecast_at + forecast.every:
        update_forecast(forecast, table, fleet, job, request.time)
    forecast.counts[request.origin, NEW] += 1.0
