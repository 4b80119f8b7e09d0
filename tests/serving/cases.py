"""Random episodes and policies of every kind, and the live calls that equal an episode."""

from dataclasses import replace

import numpy as np

from matchwright.episodes.arrays import Extras, from_matrices
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem

PROBLEMS = {
    "matching": Problem(),
    "weighted": Problem(),  # with uses other than 1
    "disposal": Problem(free_disposal=True),
    "pooled": Problem(pooled=True),
    "adwords": Problem("adwords"),
    "part-pay": Problem("adwords", part_pay=True),
    "coverage": Problem("coverage"),
}
CAPACITIES = [2, 1, 3, 1]


def draw(kind, count, seed, arrivals=20, capacities=CAPACITIES, features=False):
    random, problem, size = np.random.default_rng(seed), PROBLEMS[kind], len(capacities)
    values = random.integers(-1, 20, (count, arrivals, size)) / 20  # coarse, so that there are ties
    uses = np.maximum(values, 0) if problem.kind == "adwords" else 1.0
    if kind == "weighted":
        uses = random.integers(0, 8, values.shape) / 4
    values = np.where(random.random(values.shape) < 0.6, values, np.nan)
    episodes = from_matrices(values, capacities, uses)
    if problem.pooled:
        episodes = replace(episodes, group=np.tile(np.array([0, -1, 0, 3], np.int32), count))
    if problem.kind == "coverage":
        episodes = replace(
            episodes,
            value=np.zeros_like(episodes.value),
            topic_ids=("jazz", "rock", "folk"),
            topics=np.tile(np.array([[1, 0, 0], [1, 1, 0], [0, 1, 1], [0, 0, 1]], bool), (count, 1)),
            type_ids=("a", "b", "c"),
            arrival_type=random.integers(0, 3, count * arrivals).astype(np.int32),
            interests=np.array([[0.5, 0.2, 0.0], [0.1, 0.9, 0.4], [0.3, 0.3, 0.7]]),
        )
    if not features:
        return episodes

    def extras(rows, *names):
        numbers = random.normal(5, 3, (rows, len(names))).astype(np.float32)
        return Extras(names, np.where(random.random(numbers.shape) < 0.1, np.float32("nan"), numbers))

    return replace(
        episodes,
        resource_extras=extras(count * size, "rating"),
        arrival_extras=extras(count * arrivals, "age", "size"),
        edge_extras=extras(len(episodes.value), "distance"),
    )


def with_guard(policy, train, expert="greedy", rho=0.8, **settings):
    guard = make_guard(GuardSettings(rho=rho, **settings), fit_rule(expert, policy.problem, train), train)
    return guarded(policy, guard)


def random_networks(names, problem, train, guard=None):
    from matchwright.learning.blueprint import Blueprint
    from matchwright.learning.models import build_model, weights_of
    from matchwright.learning.settings import NetworkSettings

    blueprint, random = Blueprint(train, problem, guard, 0), np.random.default_rng(0)
    for name in names:
        network = NetworkSettings(network=name, hidden=16)
        shapes = weights_of(build_model(blueprint, network))
        spread = 0.12 if name == "price" else 0.4
        weights = {key: random.normal(0, spread, old.shape).astype(old.dtype) for key, old in shapes.items()}
        yield blueprint.policy(network, weights)


def _features(extras, row):
    values = extras.values[row].tolist()
    return {
        name: None if np.isnan(value) else value for name, value in zip(extras.names, values, strict=True)
    }


def calls(episodes, episode):
    """The arguments of `start`, and of each `decide`. Edges come in the reverse order of the roster."""
    roster, first = episodes.roster(episode), int(episodes.resource_start[episode])
    start = {
        "id": episodes.episode_ids[episode],
        "capacities": {name: float(episodes.capacity[first + place]) for place, name in enumerate(roster)},
    }
    if episodes.resource_extras.names:
        start["features"] = {
            name: _features(episodes.resource_extras, first + place) for place, name in enumerate(roster)
        }
    arrivals = []
    for arrival in range(*episodes.arrival_start[episode : episode + 2]):
        rows = reversed(range(*episodes.edge_start[arrival : arrival + 2]))
        edges = {roster[episodes.edge_resource[row]]: row for row in rows}
        call = {
            "edges": {name: float(episodes.value[row]) for name, row in edges.items()},
            "uses": {name: float(episodes.use[row]) for name, row in edges.items()},
        }
        if episodes.arrival_type is not None:
            call["type"] = episodes.type_ids[episodes.arrival_type[arrival]]
        if episodes.arrival_extras.names:
            call["features"] = _features(episodes.arrival_extras, arrival)
            call["edge_features"] = {
                name: _features(episodes.edge_extras, row) for name, row in edges.items()
            }
        arrivals.append(call)
    return start, arrivals
