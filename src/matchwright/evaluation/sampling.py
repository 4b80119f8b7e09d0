"""Bounded samples of a test split, so that checks and stress tests cost the same on any input."""

import sys

import numpy as np

from matchwright.data.arrays import Episodes, Offsets
from matchwright.data.measures import edge_counts


def sizes(episodes: Episodes) -> Offsets:
    """[E] the work in each episode: its resources, arrivals and edges."""
    return episodes.resource_counts + episodes.arrival_counts + edge_counts(episodes)


def sample_indices(episodes: Episodes, most_episodes: int, most_size: int = sys.maxsize) -> Offsets:
    """Evenly spaced episodes within both limits. There is always one, however large."""
    size = sizes(episodes)
    count = int(np.clip(most_size // max(size.mean(), 1), 1, min(most_episodes, len(episodes))))
    which = np.arange(count) * len(episodes) // count
    return which[: max(1, int(np.searchsorted(np.cumsum(size[which]), most_size, side="right")))]
