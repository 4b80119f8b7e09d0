"""Simple measurements of episodes."""

import numpy as np

from matchwright.data.arrays import UNTOLD, Episodes, Floats, Offsets, owners
from matchwright.data.interests import total_interest
from matchwright.problems import Problem, Trait


def edge_counts(episodes: Episodes) -> Offsets:
    """[E] the edges of each episode."""
    return np.diff(episodes.edge_start[episodes.arrival_start])


def expected_counts(episodes: Episodes) -> Offsets:
    """[E] of training episodes: the arrivals that a policy is told to expect, or else those that came."""
    return np.where(episodes.forecast == UNTOLD, episodes.arrival_counts, episodes.forecast)


def edge_worths(episodes: Episodes, problem: Problem) -> Floats:
    """[M] what each edge would earn in a fresh episode."""
    if not problem.has(Trait.TOPICS) or episodes.topics is None:
        return episodes.value
    assert episodes.interests is not None and episodes.arrival_type is not None
    types = episodes.arrival_type[owners(episodes.edge_start)]
    return total_interest(episodes.interests, episodes.topics, types, episodes.edge_rows())


def counts_matches(episodes: Episodes, problem: Problem) -> bool:
    """Whether capacities are numbers of matches of fixed value, which makes the optimum a quick flow."""
    is_matching = problem.has(Trait.EDGE_VALUES) and not problem.has(Trait.USE_IS_VALUE)
    return is_matching and not problem.has_contracts and bool(np.all(episodes.use == 1))


def spread_sample(episodes: Episodes, most_edges: int, most_episodes: int | None = None) -> Episodes:
    """Evenly spaced episodes up to the last, with about this many edges (in dispatch, requests) in all."""
    size = max(len(episodes.value), int(episodes.arrival_start[-1]), 1)
    count = min(max(1, len(episodes) * most_edges // size), most_episodes or len(episodes))
    if count >= len(episodes):
        return episodes
    return episodes.take(len(episodes) - 1 - np.arange(count)[::-1] * len(episodes) // count)


def without_hopeless_edges(episodes: Episodes, problem: Problem) -> Episodes:
    """Drop the edges that no policy could ever take: those above a whole capacity, or outside a shift."""
    if not problem.has(Trait.LISTED_EDGES):
        return episodes
    all_fit = episodes.use.max(initial=0.0) <= episodes.capacity.min(initial=np.inf)
    if all_fit and not problem.has(Trait.SHIFTS):
        return episodes
    rows = episodes.edge_rows()
    capacity = episodes.capacity[rows]
    can_be_taken = episodes.use <= capacity * (1 + 1e-12)
    if problem.has(Trait.PARTIAL_USE):
        can_be_taken |= capacity > 0
    if problem.has(Trait.SHIFTS) and episodes.time is not None:
        time = episodes.time[owners(episodes.edge_start)]
        if episodes.shift_start is not None:
            can_be_taken &= time >= episodes.shift_start[rows]
        if episodes.shift_end is not None:
            can_be_taken &= time < episodes.shift_end[rows]
    return episodes if can_be_taken.all() else episodes.with_edges(can_be_taken)
