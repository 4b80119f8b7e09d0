"""A policy's own forecast of the arrivals to come, fitted on its training data."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from statistics import NormalDist
from weakref import WeakKeyDictionary
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import SECOND, UNTOLD, Episodes, Floats, Offsets, owners
from matchwright.data.measures import spread_sample
from matchwright.data.wall_clock import WEEK, wall_spans, wall_times

_BINS_A_DAY = 96
_BINS = 7 * _BINS_A_DAY
_KNOTS = 129
_FOLDS = 8
_BOOKED_AHEAD, _CURVE_KNOTS = 5 * WEEK, 2049  # an episode of bundles that is longer than any month
_CHECKPOINTS = np.linspace(0.0, 1.0, 9)  # shares of an episode's time

# The first of each wins a tie: no weekday, and little weight on today's pace.
_POOLING = (1e9, 8.0, 2.0, 0.5)
"""How many days' worth of weight a kind of day gives to the rate of a wider kind."""
_STEADINESS = (1600.0, 800.0, 400.0, 200.0, 100.0, 50.0, 20.0, 8.0, 3.0)


@dataclass(frozen=True, eq=False)
class Forecast:
    """The arrivals that training episodes had: by count, and with a clock by time of week."""

    usual: float  # an episode's mean count
    spread: float  # of a count around its forecast, as a share of it
    longest: float  # the count at the last of `remaining`
    remaining: Floats  # at even steps from 0 to `longest`: the mean rest of the episodes that get so far

    # With a clock
    week: Floats | None = None  # at even steps from Monday 00:00: the usual count since then
    steadiness: float = 1.0  # the count at which today's pace weighs as much as the usual one
    time_zone: str = "UTC"
    span: float = 0.0  # an episode's usual length, in seconds on the wall
    # Where requests are booked weeks ahead: at even steps of an episode's time, the share that has come
    curve: Floats | None = None

    @property
    def has_clock(self) -> bool:
        return self.week is not None

    def usual_end(self, start: int) -> int:
        """When an episode ends. A day from midnight ends at midnight, though the clocks change.

        Args:
            start: Its start, in microseconds since 1970.
        """
        began = datetime.fromtimestamp(start // SECOND, ZoneInfo(self.time_zone))
        end = round((began + timedelta(seconds=self.span)).timestamp()) * SECOND + start % SECOND
        return end if end > start else start + round(self.span * SECOND)


def fit_forecast(train: Episodes | None) -> Forecast | None:
    """None where the horizon is known, as it is in a generator's episodes that have no clock."""
    if train is None or not (train.has_clock or UNTOLD in train.forecast):
        return None
    if train not in _FITTED:
        _FITTED[train] = _fit(train)
    return _FITTED[train]


_FITTED: WeakKeyDictionary[Episodes, Forecast] = WeakKeyDictionary()
"""Every rule carries the same forecast, which takes longer to fit than most rules do."""


def _fit(train: Episodes) -> Forecast:
    sample = spread_sample(train, 2_000_000, 1000)
    counts = sample.arrival_counts.astype(np.float64)
    usual = max(float(counts.mean()), 1.0)
    longest, remaining = _remaining(counts)
    if not sample.has_clock:
        return Forecast(usual, float(counts.std()) / usual, longest, remaining)
    if sample.option is not None and np.median(np.diff(wall_spans(sample), axis=0)) > _BOOKED_AHEAD:
        return _by_lead_time(sample, Forecast(usual, float(counts.std()) / usual, longest, remaining))
    history = _History(sample)
    pooling, steadiness, spread = history.best_settings()
    week = history.week(np.ones(len(sample), bool), pooling)
    span = float(np.median(history.end - history.start)) / SECOND
    return Forecast(usual, spread, longest, remaining, week, steadiness, train.time_zone, span)


def _by_lead_time(sample: Episodes, by_count: Forecast) -> Forecast:
    """Bookings follow the time that is left until the episode ends, more than the time of week."""
    (start, end), episode = wall_spans(sample), owners(sample.arrival_start)
    shares = np.sort((wall_times(sample) - start[episode]) / (end - start)[episode])
    curve = np.searchsorted(shares, np.linspace(0.0, 1.0, _CURVE_KNOTS)) / max(len(shares), 1)
    usual, span = by_count.usual, float(np.median(end - start))
    # A count's variance is its mean, as Poisson's is, plus that of the episode's own rate.
    steadiness = usual**2 / max(float(sample.arrival_counts.var()) - usual, usual**2 / _STEADINESS[0])
    week = np.array([0.0, usual * WEEK / span])
    return replace(
        by_count,
        week=week,
        steadiness=steadiness,
        time_zone=sample.time_zone,
        span=span / SECOND,
        curve=curve,
    )


def _remaining(counts: Floats) -> tuple[float, Floats]:
    """Each count is smeared by Silverman's bandwidth, since a few episodes understate the range."""
    bandwidth = 1.06 * np.log1p(counts).std() * len(counts) ** -0.2
    smear = np.array([NormalDist().inv_cdf(share) for share in (np.arange(9) + 0.5) / 9])
    factors = np.exp(bandwidth * smear)
    likely = np.outer(counts, factors / factors.mean()).ravel()
    longest = max(float(likely.max()), 1.0)
    rest = likely - np.linspace(0.0, longest, _KNOTS)[:, None]
    return longest, rest.clip(min=0.0).sum(axis=1) / np.maximum((rest > 0).sum(axis=1), 1)


def _usual_since(week: Floats, start: Offsets, wall_time: Offsets) -> Floats:
    knots = np.linspace(0, WEEK, len(week))
    whole_weeks = (wall_time // WEEK - start // WEEK) * week[-1]
    return whole_weeks + np.interp(wall_time % WEEK, knots, week) - np.interp(start % WEEK, knots, week)


class _History:
    """For each episode and each quarter hour of the week: how long it was watched, and how many came."""

    def __init__(self, episodes: Episodes) -> None:
        self.start, self.end = wall_spans(episodes)
        times, episode, count = wall_times(episodes), owners(episodes.arrival_start), len(episodes)
        cells = episode * _BINS + times % WEEK // (WEEK // _BINS)
        self._came = np.bincount(cells, minlength=count * _BINS).reshape(count, _BINS)
        self._watched = _bins_passed(self.end) - _bins_passed(self.start)

        length = np.maximum(self.end - self.start, 1)
        self._checkpoints = self.start[:, None] + (length[:, None] * _CHECKPOINTS).astype(np.int64)
        share = ((times - self.start[episode]) / length[episode]).clip(0.0, 1.0 - 1e-12)
        cells = episode * len(_CHECKPOINTS) + np.searchsorted(_CHECKPOINTS, share, side="right")
        self._so_far = np.bincount(cells, minlength=self._checkpoints.size).reshape(count, -1).cumsum(axis=1)
        stated = episodes.stated_forecast
        self._stated = np.full(count, np.nan) if stated is None else stated

    def week(self, episodes: np.ndarray, pooling: tuple[float, float]) -> Floats:
        """A weekday's rates lean on those of working days or of weekends, and these on all days'."""
        came = self._came[episodes].sum(axis=0).reshape(7, _BINS_A_DAY)
        watched = self._watched[episodes].sum(axis=0).reshape(7, _BINS_A_DAY)

        def rate(days: slice, wider: Floats | float, weight: float) -> Floats:
            return (came[days].sum(axis=0) + weight * wider) / (watched[days].sum(axis=0) + weight)

        any_day = rate(slice(0, 7), max(came.sum(), 1) / max(watched.sum(), 1e-9), 1e-3)
        working, weekend = rate(slice(0, 5), any_day, pooling[0]), rate(slice(5, 7), any_day, pooling[0])
        days = [rate(slice(day, day + 1), working if day < 5 else weekend, pooling[1]) for day in range(7)]
        return np.concatenate(([0.0], np.cumsum(days)))

    def best_settings(self) -> tuple[tuple[float, float], float, float]:
        """The pooling and the steadiness that best forecast episodes left out of the fit, and their error."""
        if len(self.start) < 3:
            return (_POOLING[0], _POOLING[0]), 100.0, 0.15
        held_out = {pooling: self._held_out(pooling) for pooling in itertools.product(_POOLING, _POOLING)}
        rest = self._so_far[:, -1:] - self._so_far

        def error(settings: tuple[tuple[float, float], float]) -> float:
            usual, steadiness = held_out[settings[0]], settings[1]
            pace = (self._so_far + steadiness) / (usual + steadiness)
            return float(np.abs((usual[:, -1:] - usual) * pace - rest).mean())

        pooling, steadiness = min(itertools.product(held_out, _STEADINESS), key=error)
        counts = self._so_far[:, -1]
        return pooling, steadiness, float((held_out[pooling][:, -1] - counts).std() / max(counts.mean(), 1))

    def _held_out(self, pooling: tuple[float, float]) -> Floats:
        """[episodes, checkpoints] the usual count so far, by a fit that left the episode out."""
        fold, usual = np.arange(len(self.start)) % _FOLDS, np.zeros(self._checkpoints.shape)
        for number in np.unique(fold):
            is_out = fold == number
            week = self.week(~is_out, pooling)
            usual[is_out] = _usual_since(week, self.start[is_out, None], self._checkpoints[is_out])
        level = np.where(np.isnan(self._stated), 1.0, self._stated / np.maximum(usual[:, -1], 1e-9))
        return usual * level[:, None]


def _bins_passed(wall_time: Offsets) -> Floats:
    """[times, bins] how often each bin of the week has gone by."""
    within = (wall_time % WEEK / WEEK * _BINS)[:, None] - np.arange(_BINS)
    return (wall_time // WEEK)[:, None] + within.clip(0.0, 1.0)
