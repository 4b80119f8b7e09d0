"""Bounded samples of a test split, so that checks and stress tests cost the same on any input."""

import sys
from dataclasses import replace

import numpy as np

from matchwright.backtest.alterations import announced, keep_resources
from matchwright.episodes.arrays import Episodes, Offsets, offsets
from matchwright.episodes.measures import edge_counts
from matchwright.episodes.parts import scaled_capacity


def sizes(episodes: Episodes) -> Offsets:
    """[E] the work in each episode: its resources, arrivals and edges."""
    return episodes.resource_counts + episodes.arrival_counts + edge_counts(episodes)


def sample_indices(episodes: Episodes, most_episodes: int, most_size: int = sys.maxsize) -> Offsets:
    """Evenly spaced episodes within both limits. There is always one, however large."""
    size = sizes(episodes)
    count = int(np.clip(most_size // max(size.mean(), 1), 1, min(most_episodes, len(episodes))))
    which = np.arange(count) * len(episodes) // count
    return which[: max(1, int(np.searchsorted(np.cumsum(size[which]), most_size, side="right")))]


def scaled_down(episodes: Episodes, share: float) -> Episodes:
    """An evenly spaced share of each episode's arrivals, and that share of its capacities or vehicles."""
    counts = np.ceil(episodes.arrival_counts * share).astype(np.int64)
    kept = [
        start + np.arange(count) * length // max(count, 1)
        for start, length, count in zip(episodes.arrival_start, episodes.arrival_counts, counts, strict=False)
    ]
    smaller = episodes.rearrange(
        np.arange(len(episodes)), np.concatenate(kept), offsets(counts), episodes.episode_ids
    )
    if smaller.place is not None:
        smaller = keep_resources(smaller, share)
    else:
        largest_use = np.zeros(len(episodes.capacity))
        np.maximum.at(largest_use, smaller.edge_rows(), smaller.use)
        is_counted = bool(np.all(episodes.use == 1))
        capacity = scaled_capacity(
            episodes.capacity, share, largest_use, is_counted, np.random.default_rng(0)
        )
        smaller = replace(smaller, capacity=capacity)
    return announced(smaller, episodes, share)
