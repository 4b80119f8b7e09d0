"""Tiny random episodes with every awkward feature, and their optima by trying all choices."""

import itertools
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import NONE, SKIP, from_matrices
from matchwright.environments.audit import AuditError, audit
from matchwright.problems import Problem

# A problem, and how its uses relate to its values.
CASES = {
    "matching": (Problem(), "one"),
    "matching with uses": (Problem(), "any"),
    "free disposal": (Problem(free_disposal=True), "one"),
    "pooled": (Problem(pooled=True), "one"),
    "pooled with uses": (Problem(pooled=True), "any"),
    "adwords": (Problem("adwords"), "bid"),
    "adwords with equal bids": (Problem("adwords"), "equal bids"),
    "part-pay": (Problem("adwords", part_pay=True), "bid"),
    "part-pay with equal bids": (Problem("adwords", part_pay=True), "equal bids"),
    "part-pay with uses": (Problem("adwords", part_pay=True), "any"),
    "coverage": (Problem("coverage"), "one"),
    "coverage with uses": (Problem("coverage"), "any"),
}


def small_episodes(case, count, seed=0, arrivals=5, resources=3):
    problem, uses = CASES[case]
    rng = np.random.default_rng(seed)
    shape = (count, arrivals, resources)
    value = rng.integers(-1, 10, shape) / 10
    if uses == "equal bids":
        value = np.broadcast_to(rng.integers(1, 4, (count, 1, resources)) / 10, shape).copy()
    use = {"one": 1.0, "any": rng.integers(0, 9, shape) / 10}.get(uses, value.clip(min=0))
    capacity = rng.integers(0, 13, (count, resources)) / 10
    if uses == "one":
        capacity = rng.choice([0, 1, 1, 2, 2 if problem.free_disposal else 1.5], (count, resources))
    value[rng.random(shape) < 0.35] = np.nan
    value[0] = np.nan
    episodes = from_matrices(value, capacity, use)
    if problem.pooled:
        position = np.arange(resources)
        layouts = np.array([position - position % 2, np.where(position > 0, 1, NONE), 0 * position], np.int32)
        episodes = replace(episodes, group=layouts[rng.integers(3, size=count)].ravel())
    if problem.kind == "coverage":
        episodes = replace(
            episodes,
            value=np.zeros(len(episodes.value)),
            topic_ids=("a", "b", "c", "d"),
            topics=rng.random((count * resources, 4)) < 0.5,
            type_ids=("x", "y"),
            arrival_type=rng.integers(2, size=count * arrivals, dtype=np.int32),
            interests=np.array([[0.3, 0.0, 0.9, 0.5], [0.7, 0.2, 0.4, 0.6]]),
        )
    # The second episode gives its arrivals to nobody.
    kept = np.delete(np.arange(count * arrivals), np.s_[arrivals : 2 * arrivals])
    arrival_start = episodes.arrival_start - arrivals * (np.arange(count + 1) > 1)
    return episodes.rearrange(np.arange(count), kept, arrival_start, episodes.episode_ids), problem


def brute_force(episode, problem):
    starts = episode.edge_start
    options = [[SKIP, *episode.edge_resource[a:b].tolist()] for a, b in itertools.pairwise(starts)]
    best = 0.0
    for choice in itertools.product(*options):
        try:
            best = max(best, audit(episode, problem, choice)[0])
        except AuditError:
            continue
    return best
