"""What it costs to keep a returning resource busy, and what the price network sees of that.

The cost is the implied cost of Erlang's loss system (Krishnan and Ott, 1986): with n of C units busy under
a load A, one more job turns away E(A, C) / E(A, n) later ones, where E is Erlang's B formula.
"""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import SECOND
from matchwright.data.wall_clock import DAY, WEEK
from matchwright.environments.matching.state import State, Stream
from matchwright.policies.matching.chooser import Chooser
from matchwright.policies.matching.forecast_state import ForecastState, recent_rate, usual_count
from matchwright.policies.matching.price_features import balance, typical_use

POWERS = ("loss", "recent", "length", "fleet")
"""The exponents of: the jobs turned away, the recent rate, the job's length, the busy share of all."""
_LOSS_POWER, _RECENT_POWER, _LENGTH_POWER, _FLEET_POWER = range(len(POWERS))

RETURN_FEATURES = (
    "progress", "rate", "trend", "recent_rate", "all_busy", "offers",
    "gain", "length", "gain_rate", "cut_short", "anchor", "margin",
    "last_unit", "share_left", "load", "next_return",
)  # fmt: skip
(
    _PROGRESS, _RATE, _TREND, _RECENT_RATE, _ALL_BUSY, _OFFERS,
    _GAIN, _LENGTH, _GAIN_RATE, _CUT_SHORT, _ANCHOR, _MARGIN,
    _LAST_UNIT, _SHARE_LEFT, _LOAD, _NEXT_RETURN,
) = range(len(RETURN_FEATURES))  # fmt: skip
RETURN_FEATURE_COUNT = len(RETURN_FEATURES)

JOB_FEATURES = ("first_return", "first_overlap", "own_overlap", "all_overlap")
"""When the jobs under way are due, which the rule ignores. A job's overlap is the share of the offered one
that it outlasts: a last unit costs little if another comes back soon, and much if none does."""
_FIRST_RETURN, _FIRST_OVERLAP, _OWN_OVERLAP, _ALL_OVERLAP = range(
    RETURN_FEATURE_COUNT, RETURN_FEATURE_COUNT + len(JOB_FEATURES)
)
JOB_FEATURE_COUNT = len(JOB_FEATURES)

_MOST_JOBS_READ = 64  # among more, a resource's mean stands for each, so that a decision costs no more

_ERLANG_TERMS = 30  # the recursion has forgotten its start after these
_TINY = 1e-300


class Rush(NamedTuple):
    """What all the offers of one arrival share."""

    rate: float  # usual arrivals a second, over the length of a usual job
    hour: int  # of the day, in the middle of that job
    busy_share: float
    load_factor: float
    price_factor: float


@inlined
def _usual_rate(forecast_state: ForecastState, clock: Record, start: int, seconds: float) -> float:
    stop = min(start + round(seconds * SECOND), clock.end)
    count = usual_count(forecast_state.week, clock, stop) - usual_count(forecast_state.week, clock, start)
    return count * SECOND / max(stop - start, 1)


@inlined
def rush_now(rule: Chooser, forecast_state: ForecastState, stream: Stream, totals: Record) -> Rush:
    clock = stream.clocks[totals.episode]
    rate = _usual_rate(forecast_state, clock, totals.now, rule.job_seconds)
    offset = clock.offset if totals.now < clock.change_at else clock.later_offset
    hour = (totals.now + offset + round(0.5 * rule.job_seconds * SECOND)) % DAY * rule.table.shape[1] // DAY
    busy_share = max(totals.used, 0.0) / (totals.capacity + _TINY)
    load_factor = rate * recent_rate(totals) ** rule.powers[_RECENT_POWER]
    return Rush(rate, hour, busy_share, load_factor, (0.5 + busy_share) ** rule.powers[_FLEET_POWER])


@inlined
def _jobs_turned_away(load: float, busy: int, units: int) -> float:
    """By the recursion 1/E(A, k) = 1 + k/A x 1/E(A, k - 1)."""
    per_load, inverse = 1.0 / max(load, 1e-3), 1.0
    for unit in range(max(busy - _ERLANG_TERMS, 0) + 1, busy + 1):
        inverse = min(1.0 + unit * per_load * inverse, 1e200)
    before = inverse
    for unit in range(busy + 1, units + 1):
        inverse = 1.0 + unit * per_load * inverse
        if inverse > 1e6 * before:
            break
    return before / inverse


@inlined
def _seconds_held(stream: Stream, totals: Record, offer: Record) -> float:
    """Time after the shift or the episode costs nothing."""
    closes = min(stream.shifts[totals.first_row + offer.resource, 1], stream.clocks[totals.episode].end)
    return min(stream.duration[offer.edge], max(closes - totals.now, 0) / SECOND)


@inlined
def holding_price(rule: Chooser, rush: Rush, stream: Stream, state: State, offer: Record) -> float:
    """Per unit of use. `rule.table` has each resource's jobs' seconds per arrival, by the hour."""
    totals, resource = state.totals, state.resources[offer.resource]
    slot = rule.slot[totals.first_row + offer.resource]
    busy = round((resource.capacity - resource.left) / rule.job_use)
    units = busy + max(round(min(resource.left / rule.job_use, 1e6)), 1)
    lost = _jobs_turned_away(rule.table[slot, rush.hour] * rush.load_factor, busy, units)
    length = _seconds_held(stream, totals, offer) / rule.job_seconds
    shape = lost ** rule.powers[_LOSS_POWER] * length ** rule.powers[_LENGTH_POWER]
    return rule.prices[slot] * rush.price_factor * shape


@inlined
def _write_job_features(
    row: np.ndarray, network: Chooser, state: State, offer: Record, elapsed: float, held: float, wait: float
) -> None:
    """Of a job it reads only `due`, the estimate. `wait` is the mean time left of the resource's jobs."""
    totals, resource = state.totals, state.resources[offer.resource]
    per_held, used = 1.0 / max(held, 1e-6), max(resource.capacity - resource.left, 0.0)
    first, own = wait, min(wait, held) * used
    everyones = min(network.job_seconds, held) * max(totals.used, 0.0)
    if totals.busy_count <= _MOST_JOBS_READ:
        own = everyones = 0.0
        for index in range(totals.busy_count):
            job = state.busy[index]
            left = max(job.due - elapsed, 0.0)
            overlap = min(left, held) * job.use
            everyones += overlap
            if job.resource == offer.resource:
                first, own = min(first, left), own + overlap
    row[_ALL_OVERLAP] = 4.0 * everyones * per_held / (totals.capacity + _TINY) - 1.0
    row[_FIRST_RETURN] = row[_FIRST_OVERLAP] = row[_OWN_OVERLAP] = 0.0
    if resource.busy_count:
        row[_FIRST_RETURN] = 2.0 * balance(first, 0.5 * network.job_seconds)
        row[_FIRST_OVERLAP] = 2.0 * min(first, held) * per_held - 1.0
        row[_OWN_OVERLAP] = 2.0 * min(own * per_held / (used + _TINY), 1.0) - 1.0


@inlined
def write_return_rows(
    rows: np.ndarray,
    network: Chooser,
    forecast_state: ForecastState,
    stream: Stream,
    state: State,
    offers: np.ndarray,
    count: int,
    rate: float,
) -> None:
    """Describe each offer, and set the line `price + slope x output` on which the network moves its price."""
    totals, clock = state.totals, stream.clocks[state.totals.episode]
    rush, per_gain = rush_now(network, forecast_state, stream, totals), 1.0 / (rate * typical_use(totals))
    mean_rate = forecast_state.week[len(forecast_state.week) - 1] * SECOND / WEEK
    later_rate = _usual_rate(forecast_state, clock, totals.now, 4.0 * network.job_seconds)
    elapsed = (totals.now - clock.start) / SECOND
    for index in range(count):
        offer, row = offers[index], rows[index]
        resource = state.resources[offer.resource]
        anchor = holding_price(network, rush, stream, state, offer) * totals.level
        length = _seconds_held(stream, totals, offer) / network.job_seconds
        offer.price, offer.slope = anchor, 0.5 * anchor + 0.125 * rate * length
        load = network.table[network.slot[totals.first_row + offer.resource], rush.hour] * rush.load_factor
        wait = max(resource.due_sum / resource.busy_count - elapsed, 0.0) if resource.busy_count else 0.0

        row[_PROGRESS] = 2.0 * totals.progress - 1.0
        row[_RATE] = 2.0 * balance(rush.rate, mean_rate)
        row[_TREND] = 4.0 * balance(later_rate, rush.rate)
        row[_RECENT_RATE] = 8.0 * balance(recent_rate(totals), 1.0)
        row[_ALL_BUSY] = 4.0 * rush.busy_share - 2.0
        row[_OFFERS] = 2.0 / count - 1.0
        row[_GAIN] = min(offer.gain * per_gain, 5.0) - 1.0
        row[_LENGTH] = 2.0 * balance(length, 1.0)
        row[_GAIN_RATE] = 4.0 * balance(offer.gain * per_gain, length)
        row[_CUT_SHORT] = balance(stream.duration[offer.edge], length * network.job_seconds)
        row[_ANCHOR] = min(anchor / rate, 4.0) - 0.5
        row[_MARGIN] = 2.0 * balance(offer.gain, anchor * offer.use)
        row[_LAST_UNIT] = 2.0 * offer.use / (resource.left + _TINY) - 1.0
        row[_SHARE_LEFT] = 2.0 * resource.left / (resource.capacity + _TINY) - 1.0
        row[_LOAD] = 2.0 * balance(load * network.job_use, resource.capacity)
        row[_NEXT_RETURN] = 2.0 * balance(wait, network.job_seconds) if resource.busy_count else 0.0
        if network.sees_jobs:
            _write_job_features(row, network, state, offer, elapsed, length * network.job_seconds, wait)
