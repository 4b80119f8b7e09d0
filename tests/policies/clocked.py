"""Episodes whose count no policy is told, on a clock or without one."""

from dataclasses import replace
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, SECOND, UNTOLD, from_matrices, offsets, owners

HOUR = 3600 * SECOND
ZONE = "Europe/Berlin"
MONDAY = datetime(2025, 3, 10, tzinfo=ZoneInfo(ZONE))
"""The clocks go forward 20 days later."""


def midnights(first, count):
    days = [MONDAY + timedelta(days=first + day) for day in range(count)]
    return np.array([round(day.timestamp()) * SECOND for day in days])


def untold(episodes):
    return replace(episodes, forecast=np.full(len(episodes), UNTOLD))


def on_days(episodes, seed):
    """One episode a day, with arrivals at whole hours so that many coincide."""
    edges, episode = midnights(0, len(episodes) + 1), owners(episodes.arrival_start)
    hours = np.random.default_rng(seed).integers(23, size=len(episode))
    time = np.sort(edges[episode] + hours * HOUR)
    return replace(untold(episodes), time=time, start=edges[:-1], end=edges[1:], time_zone=ZONE)


def with_jobs(episodes, seed):
    """Jobs of whole hours that often end at another time than planned, and shifts for some resources."""
    random, episodes = np.random.default_rng(seed), on_days(episodes, seed)
    duration, actual = 3600.0 * random.integers(7, size=(2, len(episodes.value)))
    start = episodes.start[owners(episodes.resource_start)]
    has_start, has_end = random.random((2, len(start))) < 0.3
    return replace(
        episodes,
        duration=duration,
        actual_duration=actual,
        shift_start=np.where(has_start, start + 4 * HOUR, EARLIEST),
        shift_end=np.where(has_end, start + 18 * HOUR, LATEST),
    )


def days_with(wall_hours, first=0):
    """A day for each list of hours on the wall clock, from day `first` on. Every arrival is alike."""
    counts = [len(hours) for hours in wall_hours]
    one = from_matrices(np.ones((len(counts), 1, 1)))
    which = np.arange(len(counts))
    episodes = one.rearrange(which, which.repeat(counts), offsets(counts), one.episode_ids)
    time = [
        round((MONDAY + timedelta(days=first + day, hours=hour)).timestamp() * SECOND)
        for day, hours in enumerate(wall_hours)
        for hour in hours
    ]
    edges = midnights(first, len(counts) + 1)
    return replace(untold(episodes), time=np.array(time), start=edges[:-1], end=edges[1:], time_zone=ZONE)
