"""Episodes of returns and dispatch: written by hand, and tiny random ones with every awkward feature."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, SECOND, from_matrices
from matchwright.problems import Problem

RETURNING = Problem(returning=True)


def microseconds(seconds):
    return np.round(np.asarray(seconds, float) * SECOND).astype(np.int64)


def _with_clock(episode, times, shifts):
    time = microseconds(times)
    episode = replace(episode, time=time, start=np.zeros(1, np.int64), end=time[-1:] + SECOND)
    if shifts is None:
        return episode
    begins = [EARLIEST if begin is None else microseconds(begin) for begin, _ in shifts]
    ends = [LATEST if end is None else microseconds(end) for _, end in shifts]
    return replace(episode, shift_start=np.array(begins), shift_end=np.array(ends))


def jobs(times, values, durations, capacity=1, uses=1, actual=None, shifts=None):
    """One episode of returns from `values[arrival][resource]`, to which durations broadcast."""
    values = np.array(values, float)

    def per_edge(column):
        return (
            None
            if column is None
            else np.broadcast_to(np.array(column, float), values.shape)[~np.isnan(values)]
        )

    episode = _with_clock(from_matrices([values], capacity, uses), times, shifts)
    return replace(episode, duration=per_edge(durations), actual_duration=per_edge(actual))


def rides(requests, places, travel, cost=0.0, shifts=None):
    """One episode of dispatch from requests of (time, origin, destination, value, duration)."""
    times, origin, destination, value, duration = np.array(requests, float).T.copy()
    travel = np.array(travel, float)
    return replace(
        _with_clock(from_matrices(np.full((1, len(times), len(places)), np.nan)), times, shifts),
        place_ids=tuple("abcdefgh"[: len(travel)]),
        place=np.array(places, np.int32),
        origin=origin.astype(np.int32),
        destination=destination.astype(np.int32),
        trip_value=value,
        trip_duration=duration,
        travel_duration=travel,
        travel_cost=np.broadcast_to(cost, travel.shape).astype(float),
    )


def _random_shifts(rng):
    if rng.random() < 0.5:
        return None
    return [(rng.choice([None, 0, 2, 5]), rng.choice([None, 2, 6, 10])) for _ in range(2)]


def random_jobs(seed):
    rng, shape = np.random.default_rng(seed), (5, 2)
    return jobs(
        times=np.sort(rng.integers(12, size=5)),
        values=np.where(rng.random(shape) < 0.25, np.nan, rng.integers(-1, 10, shape) / 10),
        durations=rng.integers(8, size=shape),
        capacity=rng.choice([0, 0.3, 1, 1, 2], 2),
        uses=rng.choice([0, 0.1, 0.2, 0.7, 1], shape) if seed % 2 else 1,
        actual=rng.integers(8, size=shape) if seed % 3 == 0 else None,
        shifts=_random_shifts(rng),
    )


def random_rides(seed):
    """The episode and its problem. Travel need not be symmetric, nor direct routes the quickest."""
    rng = np.random.default_rng(seed)
    travel = rng.choice([0, 1, 2, 3, np.inf], (3, 3))
    np.fill_diagonal(travel, rng.choice([0, 0, 1]))
    times = np.sort(rng.integers(rng.choice([3, 20]), size=5))
    requests = [(time, *rng.integers(3, size=2), rng.integers(-2, 10), rng.integers(5)) for time in times]
    cost = rng.integers(4, size=(3, 3)) * (1 - np.eye(3))
    episode = rides(requests, rng.integers(3, size=2), travel, cost, _random_shifts(rng))
    return episode, Problem("dispatch", max_wait=float(rng.choice([0, 1, 2, 4, 1000])))
