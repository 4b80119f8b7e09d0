"""How many arrivals a policy expects. It knows the time, the count so far, and its training data."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined, kernel, record_type
from matchwright.data.arrays import UNTOLD
from matchwright.data.wall_clock import WEEK
from matchwright.environments.stream import Stream

PLAN = record_type(whole="told", real="stated scale")
"""One episode: the count that the policy is told or UNTOLD, the user's own forecast or NaN, and its scale."""

_UNUSUAL = 3.0
"""In standard deviations of the count so far."""

_RECENT = 40.0
"""The recent rate looks back over about this many expected arrivals."""


class Outlook(NamedTuple):
    """A Forecast (forecast.py) in the form that compiled code reads, with a PLAN for each episode."""

    plans: np.ndarray
    week: np.ndarray  # empty unless both the policy and the episodes have a clock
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
def _by_clock(outlook: Outlook, clock: Record, plan: Record, totals: Record) -> None:
    """The usual rest of the episode, corrected by how the count so far compares with the usual one."""
    whole = usual_count(outlook.week, clock, clock.end)
    share = usual_count(outlook.week, clock, totals.now) / max(whole, 1e-300)
    expected = whole * plan.scale if np.isnan(plan.stated) else plan.stated
    usual, steadiness = share * expected, outlook.steadiness
    # A count far outside the usual range means another kind of day, such as a holiday, so it weighs more.
    surprise = (totals.step - usual) ** 2 / (1.0 + usual + usual * usual / steadiness)
    if surprise > _UNUSUAL**2:
        steadiness = min(steadiness, max(steadiness * (_UNUSUAL**2 / surprise) ** 2, 0.1 * expected, 1.0))
    pace = (totals.step + steadiness) / (usual + steadiness)
    totals.to_come = 1.0 + max(1.0 - share, 0.0) * expected * pace
    totals.progress = min(share, 1.0)


@inlined
def _by_count(outlook: Outlook, plan: Record, totals: Record) -> None:
    """The mean rest of the past episodes that lasted at least this long."""
    longest = outlook.longest * plan.scale
    if totals.step >= longest:
        totals.to_come = _past_the_forecast(totals.step - longest)
    else:
        totals.to_come = max(1.0, plan.scale * _interpolate(outlook.remaining, totals.step / longest))
    totals.progress = totals.step / (totals.step + totals.to_come)


@inlined
def look_ahead(outlook: Outlook, stream: Stream, totals: Record) -> None:
    """Write what is expected at an arrival. Doing it twice changes nothing.

    `to_come` counts this arrival and those after it, and `forecast` the whole episode's. `share_to_come`
    is `to_come` over `usual`, an ordinary episode's count, so it is above 1 early on a busy day.
    """
    plan = outlook.plans[totals.episode]
    if plan.told != UNTOLD:
        totals.forecast = totals.usual = plan.told
        rest = plan.told - totals.step
        totals.to_come = float(rest) if rest > 0 else _past_the_forecast(-rest)
        totals.share_to_come = min(totals.to_come / max(plan.told, 1), 1.0)
        totals.progress = min(totals.step / max(plan.told, 1), 1.0)
        return
    if len(outlook.week):
        _by_clock(outlook, stream.clocks[totals.episode], plan, totals)
    else:
        _by_count(outlook, plan, totals)
    usual = max(outlook.usual * plan.scale, 1.0)
    totals.forecast, totals.usual = round(totals.step + totals.to_come), round(usual)
    totals.share_to_come = totals.to_come / usual


@kernel
def forecast_arrivals(
    outlook: Outlook, stream: Stream, arrival_start: np.ndarray, scratch: np.ndarray, after: np.ndarray
) -> None:
    """Write to `after` how many arrivals are expected after each one. `scratch` holds one TOTALS."""
    totals = scratch[0]
    for episode in range(len(arrival_start) - 1):
        for arrival in range(arrival_start[episode], arrival_start[episode + 1]):
            totals.episode, totals.step = episode, arrival - arrival_start[episode]
            totals.now = stream.time[arrival] if len(stream.clocks) else 0
            look_ahead(outlook, stream, totals)
            after[arrival] = totals.to_come - 1.0


@inlined
def open_outlook(outlook: Outlook, stream: Stream, totals: Record) -> None:
    totals.recent_seen = totals.recent_expected = totals.recent_at = 0.0
    look_ahead(outlook, stream, totals)


@inlined
def note_arrival(outlook: Outlook, stream: Stream, totals: Record) -> None:
    """Count an arrival towards the recent rate, once."""
    if len(outlook.week):
        passed = usual_count(outlook.week, stream.clocks[totals.episode], totals.now)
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
