"""How many arrivals a policy expects. It knows the time, the count so far, and its training data."""

import math
from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel
from matchwright.data.arrays import UNTOLD
from matchwright.data.wall_clock import WEEK
from matchwright.environments.matching.state import Stream

PLAN = np.dtype(
    [
        ("forecast", "i8"),  # the count that the policy is told, or UNTOLD
        ("stated", "f8"),  # the user's own forecast, which the clock corrects, or NaN
        ("scale", "f8"),  # the share of a real episode that this one stands for
    ],
    align=True,
)
"""What is known of one episode beforehand."""

_QUIET = 2.0
"""In standard deviations. The volume is the highest that the count so far allows, by this margin."""

_UNUSUAL = 3.0
"""In standard deviations of the count so far."""

_RECENT = 40.0
"""The recent rate looks back over about this many expected arrivals."""


class ForecastState(NamedTuple):
    """A Forecast (forecast.py) in the form that compiled code reads, with a PLAN for each episode."""

    plans: np.ndarray
    week: np.ndarray  # empty unless both the policy and the episodes have a clock
    curve: np.ndarray  # this and the rest are the Forecast's
    remaining: np.ndarray
    longest: float
    usual: float
    steadiness: float


@inlined
def _interpolate(table: np.ndarray, share: float) -> float:
    """The table's entries lie evenly from 0 to 1."""
    place = share * (len(table) - 1)
    index = min(int(place), len(table) - 2)
    return table[index] + (place - index) * (table[index + 1] - table[index])


@inlined
def _since_monday(week: np.ndarray, clock: Record, wall_time: int) -> float:
    """The usual number of arrivals from the Monday before the episode's start."""
    weeks = wall_time // WEEK - (clock.start + clock.offset) // WEEK
    return weeks * week[len(week) - 1] + _interpolate(week, wall_time % WEEK / WEEK)


@inlined
def usual_count(week: np.ndarray, clock: Record, time: int) -> float:
    """The usual number of arrivals from an episode's start to a time, or to its end if that is sooner."""
    time = min(time, clock.end)
    count = _since_monday(week, clock, min(time, clock.change_at) + clock.offset)
    count -= _since_monday(week, clock, clock.start + clock.offset)
    if time > clock.change_at:
        count += _since_monday(week, clock, time + clock.later_offset)
        count -= _since_monday(week, clock, clock.change_at + clock.later_offset)
    return max(count, 0.0)


@inlined
def _past_the_forecast(overrun: float) -> float:
    """The overrun is taken to go on for half as long again."""
    return 2.0 + 0.5 * overrun


@inlined
def _by_clock(forecast_state: ForecastState, clock: Record, plan: Record, totals: Record) -> None:
    """The usual rest of the episode, corrected by how the count so far compares with the usual one."""
    whole = usual_count(forecast_state.week, clock, clock.end)
    share = usual_count(forecast_state.week, clock, totals.now) / max(whole, 1e-300)
    if len(forecast_state.curve):
        share = _interpolate(forecast_state.curve, min(share, 1.0))
    expected = whole * plan.scale if np.isnan(plan.stated) else plan.stated
    usual, steadiness = share * expected, forecast_state.steadiness
    # A count far outside the usual range means another kind of day, such as a holiday, so it weighs more.
    surprise = (totals.step - usual) ** 2 / (1.0 + usual + usual * usual / steadiness)
    if surprise > _UNUSUAL**2:
        steadiness = min(steadiness, max(steadiness * (_UNUSUAL**2 / surprise) ** 2, 0.1 * expected, 1.0))
    pace = (totals.step + steadiness) / (usual + steadiness)
    totals.to_come = 1.0 + max(1.0 - share, 0.0) * expected * pace
    totals.progress = min(share, 1.0)
    # The pace takes hours to trust a quiet day, and a price that waits so long loses them.
    seen = totals.step + 1.0
    totals.volume = expected * min(pace, (seen + _QUIET * math.sqrt(seen)) / max(usual, 1e-300))


@inlined
def _by_count(forecast_state: ForecastState, plan: Record, totals: Record) -> None:
    """The mean rest of the past episodes that lasted at least this long."""
    longest = forecast_state.longest * plan.scale
    if totals.step >= longest:
        totals.to_come = _past_the_forecast(totals.step - longest)
    else:
        totals.to_come = max(1.0, plan.scale * _interpolate(forecast_state.remaining, totals.step / longest))
    totals.volume = totals.step + totals.to_come
    totals.progress = totals.step / totals.volume


@inlined
def look_ahead(forecast_state: ForecastState, stream: Stream, totals: Record) -> None:
    """Write what is expected at an arrival. Doing it twice changes nothing."""
    plan = forecast_state.plans[totals.episode]
    if plan.forecast != UNTOLD:
        totals.forecast = totals.usual = plan.forecast
        rest = plan.forecast - totals.step
        totals.to_come = float(rest) if rest > 0 else _past_the_forecast(-rest)
        totals.volume = totals.step + totals.to_come
        totals.share_to_come = min(totals.to_come / max(plan.forecast, 1), 1.0)
        totals.progress = min(totals.step / max(plan.forecast, 1), 1.0)
        return
    if len(forecast_state.week):
        _by_clock(forecast_state, stream.clocks[totals.episode], plan, totals)
    else:
        _by_count(forecast_state, plan, totals)
    usual = max(forecast_state.usual * plan.scale, 1.0)
    totals.forecast, totals.usual = round(totals.step + totals.to_come), round(usual)
    totals.share_to_come = totals.to_come / usual


@kernel
def forecast_arrivals(
    forecast_state: ForecastState,
    stream: Stream,
    arrival_start: np.ndarray,
    scratch: np.ndarray,
    after: np.ndarray,
) -> None:
    """Write into `after` [A] how many arrivals are expected after each one. `scratch` is one TOTALS."""
    totals = scratch[0]
    for episode in range(len(arrival_start) - 1):
        for arrival in range(arrival_start[episode], arrival_start[episode + 1]):
            totals.episode, totals.step = episode, arrival - arrival_start[episode]
            totals.now = stream.time[arrival] if len(stream.clocks) else 0
            look_ahead(forecast_state, stream, totals)
            after[arrival] = totals.to_come - 1.0


@inlined
def reset_forecast(forecast_state: ForecastState, stream: Stream, totals: Record) -> None:
    totals.recent_seen = totals.recent_expected = totals.recent_at = 0.0
    look_ahead(forecast_state, stream, totals)


@inlined
def note_arrival(forecast_state: ForecastState, stream: Stream, totals: Record) -> None:
    """Count an arrival towards the recent rate, once."""
    if len(forecast_state.week):
        passed = usual_count(forecast_state.week, stream.clocks[totals.episode], totals.now)
        gap, totals.recent_at = passed - totals.recent_at, passed
        fading = _RECENT / (_RECENT + gap)
        totals.recent_seen = totals.recent_seen * fading + 1.0
        totals.recent_expected = (totals.recent_expected + gap) * fading


@inlined
def recent_rate(totals: Record) -> float:
    """Recent arrivals over their usual number, drawn towards 1."""
    return (totals.recent_seen + 0.25 * _RECENT) / (totals.recent_expected + 0.25 * _RECENT)


@inlined
def pace(totals: Record, resource: Record) -> float:
    """The capacity that an ordinary episode would spend on what is to come, over what is left."""
    # Under free disposal a full resource still takes matches.
    left = resource.left if resource.left > 0.0 else 0.5
    return resource.capacity * totals.share_to_come / left
