"""Simple measurements of episodes."""

import numpy as np

from matchwright.episodes.arrays import Episodes, Floats, Offsets, owners
from matchwright.problems import Problem


def edge_counts(episodes: Episodes) -> Offsets:
    """[E] the edges of each episode."""
    return np.diff(episodes.edge_start[episodes.arrival_start])


def edge_worths(episodes: Episodes, problem: Problem) -> Floats:
    """[M] what each edge would earn in a fresh episode."""
    if problem.kind != "coverage" or episodes.topics is None:
        return episodes.value
    assert episodes.interests is not None and episodes.arrival_type is not None
    topic_sets, topic_set = np.unique(np.packbits(episodes.topics, axis=1), axis=0, return_inverse=True)
    worth = episodes.interests @ np.unpackbits(topic_sets, axis=1, count=episodes.topics.shape[1]).T
    return worth[episodes.arrival_type[owners(episodes.edge_start)], topic_set.ravel()[episodes.edge_rows()]]


def spread_sample(episodes: Episodes, most_edges: int, most_episodes: int | None = None) -> Episodes:
    """Evenly spaced episodes with about this many edges in all, and at least one."""
    size = max(len(episodes.value), int(episodes.arrival_start[-1]), 1)
    count = min(max(1, len(episodes) * most_edges // size), most_episodes or len(episodes))
    if count >= len(episodes):
        return episodes
    return episodes.take(len(episodes) - 1 - np.arange(count)[::-1] * len(episodes) // count)
