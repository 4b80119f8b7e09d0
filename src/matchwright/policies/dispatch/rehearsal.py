"""Days to learn from. Each keeps a real day's fleet and times, and redraws its trips from all days."""

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Offsets, offsets, owners
from matchwright.data.wall_clock import DAY, wall_times
from matchwright.policies.dispatch.loop import ENTRY
from matchwright.policies.dispatch.run import DispatchRun, requests_of
from matchwright.policies.policy import Policy

_MOST_REQUESTS = 600_000
_REACH = 2.0
"""In typical jobs. A trip is redrawn from those that were requested this close to its time of day."""

_VOLUMES = (0.5, 1.5)


def spread_days(train: Episodes, most_requests: int = _MOST_REQUESTS) -> Episodes:
    """As many evenly spread days as have this many requests, and at least one."""
    count = max(1, int(most_requests / max(train.arrival_counts.mean(), 1.0)))
    if count >= len(train):
        return train
    return train.take(np.linspace(len(train) - 1, 0, count).round()[::-1])


def trips_by_time_of_day(train: Episodes) -> np.ndarray:
    """[A] REQUEST, whose `time` is the time of day, in that order."""
    trips = requests_of(train)
    trips["time"] = wall_times(train) % DAY
    return trips[np.argsort(trips["time"], kind="stable")]


class Rehearsal(DispatchRun):
    """`variety` is the share of days that get another volume."""

    def __init__(self, policy: Policy, train: Episodes, trips: np.ndarray, variety: float = 0.0) -> None:
        super().__init__(policy, train)
        self._trips, self._variety = trips, variety
        self._times_of_day = np.ascontiguousarray(trips["time"])
        self._real_jobs, self._real_times = self.make_jobs(), self.requests["time"].copy()
        self._reach = int(_REACH * policy.settings["job_time"] * SECOND)

    def draw_days(self, count: int, random: np.random.Generator, plays: int = 1) -> np.ndarray:
        """Jobs for new days, which replace `requests` and `log`. The plays of one day are neighbours."""
        days = self._real_jobs[random.integers(len(self._real_jobs), size=count)]
        volume = np.where(random.random(count) < self._variety, random.uniform(*_VOLUMES, count), 1.0)
        real_counts = days["stop"] - days["next"]
        counts = np.rint(real_counts * volume).astype(np.int64)
        starts = offsets(counts)
        day = owners(starts)
        step = np.arange(starts[-1]) - starts[day]
        time = self._real_times[days["next"][day] + step * real_counts[day] // counts[day]]
        offset = np.where(time >= days["change_at"][day], days["later_offset"][day], days["offset"][day])
        self.requests = self._trips[self._draw_trips((time + offset) % DAY, random)]
        self.requests["time"] = time
        days["next"], days["stop"] = starts[:-1], starts[1:]

        jobs = days.repeat(plays)
        entries = offsets(counts.repeat(plays))
        jobs["entry"], jobs["seed"] = entries[:-1], random.integers(2**63, size=len(jobs))
        self.log = np.zeros(entries[-1], ENTRY)
        return jobs

    def _draw_trips(self, time_of_day: Offsets, random: np.random.Generator) -> Offsets:
        first = np.searchsorted(self._times_of_day, time_of_day - self._reach)
        stop = np.searchsorted(self._times_of_day, time_of_day + self._reach, side="right")
        return random.integers(first, stop)
