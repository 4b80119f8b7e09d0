"""Episodes in which it pays to wait."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import from_matrices

HOUR = 3_600_000_000
DAY = 24 * HOUR


def traps(count, seed=0):
    """One slot, and a value near 1 before a value near 10. Greedy takes the first; a threshold waits."""
    noise = np.random.default_rng(seed).random((count, 2, 1)) / 10
    return from_matrices(np.array([[1.0], [10.0]]) + noise)


def daily(episodes, first_day=0, apart=DAY):
    starts = np.repeat(np.arange(len(episodes)) * apart, episodes.arrival_counts)
    return replace(episodes, time=(20_000 + first_day) * DAY + starts + episodes.steps())


def picky(request):
    """A rule whose cut-off does not follow the day."""
    return request.offers[0].resource if request.offers[0].gain > 1.02 else None


def distrustful(request):
    """Greedy, but for a resource that has room for two."""
    return request.offers[0].resource if request.offers[0].capacity < 2 else None
