"""Where resources come back: how busy they are over the day, who is served, and who waits."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from matchwright.data.arrays import SECOND, SKIP, Episodes, Flags, Floats, Offsets, owners
from matchwright.evaluation.plays import Plays
from matchwright.evaluation.sampling import sample_indices
from matchwright.problems import Trait

_MOST_EPISODES, _MOMENTS = 200, 288
_SHORT_DAY = 3.0
"""Hours. A log that covers no more of the day is shown in minutes."""


@dataclass(frozen=True)
class Workload:
    """What one policy made of the arrivals."""

    is_served: Flags  # [A]
    busy: Floats  # the share of all capacity, at each of `Activity.moments`
    waits: Floats | None  # seconds, of those served


@dataclass(frozen=True)
class Activity:
    """Times of day are hours after local midnight."""

    hours: Floats  # [A] of each arrival
    stretch: float  # hours, by which to count arrivals
    moments: Floats
    workloads: dict[str, Workload]


def measure_activity(plays: Plays, names: list[str]) -> Activity | None:
    episodes = plays.episodes
    if not plays.problem.has(Trait.NEEDS_CLOCK) or episodes.time is None or not len(episodes.time):
        return None
    hours = _hours_of_day(episodes.time, episodes.time_zone)
    stretch = 1.0 if np.ptp(hours) > _SHORT_DAY else 1 / 12
    which = sample_indices(episodes, _MOST_EPISODES)
    which = which[episodes.arrival_counts[which] > 0]
    times = np.array([_sample_times(episodes, episode) for episode in which], np.int64).reshape(-1, _MOMENTS)
    quarters = (_hours_of_day(times.ravel(), episodes.time_zone) * 4 / stretch).astype(np.int64)
    seen, quarter = np.unique(quarters, return_inverse=True)

    workloads = {}
    for name in names:
        starts, ends, waits = _jobs(plays, name)
        used = plays.outcomes[name].used
        shares = [
            _busy_share(episodes, one, starts, ends, used, at) for one, at in zip(which, times, strict=True)
        ]
        busy = np.bincount(quarter, np.ravel(shares)) / np.bincount(quarter)
        workloads[name] = Workload(plays.outcomes[name].choice != SKIP, busy, waits)
    return Activity(hours, stretch, (seen + 0.5) * stretch / 4, workloads)


def _hours_of_day(times: Offsets, zone: str) -> Floats:
    local = pl.Series(times).cast(pl.Datetime("us", "UTC")).dt.convert_time_zone(zone)
    return local.dt.time().cast(pl.Int64).to_numpy() / 3.6e12


def _sample_times(episodes: Episodes, episode: int) -> Offsets:
    assert episodes.time is not None
    if episodes.start is None or episodes.end is None:
        first, stop = episodes.arrival_start[episode : episode + 2]
        start, end = episodes.time[first], episodes.time[stop - 1]
    else:
        start, end = episodes.start[episode], episodes.end[episode]
    return start + ((np.arange(_MOMENTS) + 0.5) / _MOMENTS * (end - start)).astype(np.int64)


def _jobs(plays: Plays, name: str) -> tuple[Offsets, Offsets, Floats | None]:
    """[A] when each arrival's resource was taken and came back, and in dispatch the waits."""
    episodes, choice = plays.episodes, plays.outcomes[name].choice
    if plays.problem.has(Trait.PLACES):
        from matchwright.policies.dispatch.play import trips_of

        trips = trips_of(episodes, plays.problem, choice)
        return trips.leaves, trips.ends, trips.wait[choice != SKIP]
    duration = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    assert episodes.time is not None and duration is not None
    arrival = owners(episodes.edge_start)
    is_taken = episodes.edge_resource == choice[arrival]
    seconds = np.bincount(arrival[is_taken], duration[is_taken], len(choice))
    return episodes.time, episodes.time + (np.minimum(seconds, 1e11) * SECOND).astype(np.int64), None


def _busy_share(
    episodes: Episodes, episode: int, starts: Offsets, ends: Offsets, used: Floats, times: Offsets
) -> Floats:
    arrivals = slice(*episodes.arrival_start[episode : episode + 2])
    changes = np.concatenate([starts[arrivals], ends[arrivals]])
    amounts = np.concatenate([used[arrivals], -used[arrivals]])
    busy = np.bincount(np.searchsorted(times, changes), amounts, len(times) + 1).cumsum()[:-1]
    return busy / (episodes.capacity[slice(*episodes.resource_start[episode : episode + 2])].sum() or 1)
