"""The days on which a network learns to move vehicles.

Where to wait depends on where the rare requests are, and a few real days would teach their accidents. So
origins are drawn from the forecast's smoothed rates, and each day departs from those in its own way.
"""

import numpy as np

from matchwright.data.arrays import Episodes, Offsets
from matchwright.data.wall_clock import DAY
from matchwright.policies.dispatch.run import BootstrapDays
from matchwright.policies.policy import Policy

_VARIETY_FACTOR = 6.0  # where to wait depends on the day's volume far more than which vehicle to take
_HOLIDAYS = 0.1  # the share of days that are given another weekday, since the calendar can mislead
_STEADINESS = 10.0  # a place's demand swings from day to day by 1 / the root of this
_NEAR_TRIPS = 10  # on either side of a time of day, from which a trip from some place is drawn


def _is_weekend(wall_time: Offsets) -> Offsets:
    return (wall_time // DAY % 7 >= 5).astype(np.int64)


class ForecastDays(BootstrapDays):
    """Bootstrap days for a `policy` that has a forecast."""

    def __init__(self, policy: Policy, train: Episodes, variety: float = 0.0) -> None:
        super().__init__(policy, train, min(variety * _VARIETY_FACTOR, 1.0))
        self._first_trip = np.searchsorted(self._trips["origin"], np.arange(len(train.place_ids) + 1))

    def draw_days(self, count: int, random: np.random.Generator, rollouts: int = 1) -> np.ndarray:
        jobs = super().draw_days(count, random, rollouts)
        self.requests["slowness"] = self.slowness_at(self.requests["time"])
        mistaken = DAY * (random.random(len(jobs)) < _HOLIDAYS) * random.integers(1, 7, len(jobs))
        jobs["offset"] += mistaken
        jobs["later_offset"] += mistaken
        return jobs

    def _keys(self, origin: Offsets, wall_time: Offsets) -> Offsets:
        return (2 * origin + _is_weekend(wall_time)) * DAY + wall_time % DAY

    def _draw_trips(self, wall_time: Offsets, day: Offsets, random: np.random.Generator) -> Offsets:
        origin, usual = np.zeros(len(day), np.int64), self.scorer.forecast.usual
        places, knots, _ = usual.shape
        knot = (wall_time % DAY * ((knots - 1) / DAY) + random.random(len(day))).astype(np.int64)
        column = 2 * knot + _is_weekend(wall_time)
        for today in np.split(np.arange(len(day)), np.flatnonzero(np.diff(day)) + 1):
            swing = random.gamma(_STEADINESS, size=places) * (np.diff(self._first_trip) > 0)
            # One line of all columns' distributions, so that one search draws from each.
            below = (usual.reshape(places, -1).T * swing).cumsum(axis=1)
            line = (below / below[:, -1:] + np.arange(len(below))[:, None]).ravel()
            origin[today] = line.searchsorted(column[today] + random.random(len(today)), "right") % places

        shift = random.integers(-self._reach, self._reach + 1, len(day))
        shift = (wall_time + shift) % DAY - wall_time % DAY
        near = self._trip_keys.searchsorted(self._keys(origin, wall_time + shift))
        first, stop = self._first_trip[origin], self._first_trip[origin + 1]
        return first + (near + random.integers(-_NEAR_TRIPS, _NEAR_TRIPS, len(day)) - first) % (stop - first)
