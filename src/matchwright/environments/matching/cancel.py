"""Change a state after the fact: take a match back, revalue it, or change a capacity.

These are rare next to decisions, so they are not compiled. They act on the state at `env_index` of `states`.
`standing` holds a MATCH for each match of the episode that stands after the change. It is read only where
matches share their value: under free disposal, in pooled matching and in coverage.
"""

import numpy as np

from matchwright.data.arrays import NONE
from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, POOLED, States, Stream
from matchwright.environments.matching.step import MONEY_TOLERANCE

MATCH = np.dtype(
    [
        ("step", "i8"),  # of its decision
        ("resource", "i8"),  # a position
        ("type", "i8"),  # its arrival's, in coverage
        ("worth", "f8"),  # its edge's value
        ("gain", "f8"),  # what it added to the episode's
        ("use", "f8"),  # the capacity that it holds
    ]
)
"""A match that was made."""

SHARED_SCORINGS = (FREE_DISPOSAL, POOLED, COVERAGE)


def take_back(stream: Stream, states: States, env_index: int, match: np.void, standing: np.ndarray) -> float:
    """Leave the state as if `match` had not been made, and return the value that is lost."""
    totals = states.totals[env_index]
    if stream.returning:
        _drop_job(states, env_index, match["step"])
    elif stream.variant != FREE_DISPOSAL:
        give_back(stream, states, env_index, match["resource"], match["use"])
    lost = rescore(stream, states, env_index, match, standing)
    lost = float(match["gain"]) if lost is None else lost
    counted = min(match["gain"], totals["worth_ceiling"])
    totals["gain_squares"] = max(totals["gain_squares"] - counted * counted, 0.0)
    totals["gain_excess"] = max(totals["gain_excess"] - (match["gain"] - counted), 0.0)
    totals["matches"] -= 1
    totals["value"] = totals["value"] - lost if totals["matches"] else 0.0
    return lost


def give_back(stream: Stream, states: States, env_index: int, position: int, use: float) -> None:
    """Return some `use` to the resource at `position`. A negative one is charged, whatever is left."""
    resource = states.resources[env_index, position]
    before = resource["left"]
    resource["left"] += use
    resource["left_error"] += (before - resource["left"]) + use  # a capacity may dwarf what is delivered
    states.totals[env_index]["used"] -= use
    spent = resource["capacity"] - resource["left"] - resource["left_error"]
    if abs(spent) <= MONEY_TOLERANCE * min(resource["capacity"], 1e3 * abs(use)):
        resource["left"], resource["left_error"] = resource["capacity"], 0.0
    fit_capacity(stream, states, env_index, position)


def fit_capacity(stream: Stream, states: States, env_index: int, position: int) -> float:
    """Give the resource at `position` the stream's capacity, and return the value that is lost.

    What is spent stays spent, so a resource keeps that much until some is given back. Under free disposal it
    drops its least values, and where jobs end it is short until they do.
    """
    totals, resource = states.totals[env_index], states.resources[env_index, position]
    capacity, spent = stream.capacity[totals["first_row"] + position], resource["capacity"] - resource["left"]
    is_overspent = spent > capacity and not stream.returning and stream.variant != FREE_DISPOSAL
    added = (spent if is_overspent else capacity) - resource["capacity"]
    resource["capacity"] = spent if is_overspent else capacity
    resource["left"] = 0.0 if is_overspent else resource["left"] + added
    totals["capacity"] += added
    if stream.variant != FREE_DISPOSAL:
        return 0.0
    lost = _keep_only(states, env_index, position, states.kept[env_index, position, : resource["kept_count"]])
    totals["value"] -= lost
    return lost


def rescore(
    stream: Stream, states: States, env_index: int, match: np.void, standing: np.ndarray
) -> float | None:
    """Work out again the value that `match` shared. Returns its fall, or None if it shared none."""
    position, resources = match["resource"], states.resources[env_index]
    if stream.variant == FREE_DISPOSAL:
        worths = standing["worth"][(standing["resource"] == position) & (standing["worth"] > 0)]
        room = resources[position]["kept_count"] + (match["worth"] <= 0)
        return _keep_only(states, env_index, position, np.sort(worths)[::-1][:room])
    if stream.variant == COVERAGE:
        interests = slice(*stream.interest_start[match["type"] : match["type"] + 2])
        rows = np.unique(standing["resource"][standing["type"] == match["type"]])
        starts, topic = stream.topic_start[states.totals[env_index]["first_row"] :], stream.topic
        topics = [one for row in rows for one in topic[starts[row] : starts[row + 1]].tolist()]
        covered, is_kept = (
            states.covered[env_index, interests],
            np.isin(stream.interest_topic[interests], topics),
        )
        lost = stream.interest[interests][covered & ~is_kept].sum()
        covered[:] = is_kept
        return float(lost)
    leader = resources[position]["group"]
    if leader == NONE:
        return None
    best = standing["worth"][resources["group"][standing["resource"]] == leader].max(initial=0.0)
    lost, resources[leader]["group_best"] = resources[leader]["group_best"] - best, best
    return float(lost)


def _keep_only(states: States, env_index: int, position: int, best_first: np.ndarray) -> float:
    resource, kept = states.resources[env_index, position], states.kept[env_index, position]
    capacity = resource["capacity"]
    values = best_first[: int(capacity)].copy()
    lost = kept[: resource["kept_count"]].sum() - values.sum()
    states.totals[env_index]["used"] += len(values) - resource["kept_count"]
    kept[: resource["kept_count"]] = 0.0
    kept[: len(values)] = values
    resource["kept_count"], resource["left"], resource["kept_average"] = (
        len(values),
        capacity - len(values),
        0.0,
    )
    if len(values):  # empty slots count as kept zeros in the exponential average
        weighted = values @ (1.0 + 1.0 / capacity) ** np.arange(len(values))
        resource["kept_average"] = weighted / (capacity * np.expm1(capacity * np.log1p(1.0 / capacity)))
    return float(lost)


def _drop_job(states: States, env_index: int, step: int) -> None:
    """Unless it is over already."""
    totals = states.totals[env_index]
    jobs = states.busy[env_index, : totals["busy_count"]]
    for job in jobs[jobs["step"] == step]:
        resource = states.resources[env_index, job["resource"]]
        resource["busy_count"] -= 1
        resource["due_sum"] -= job["due"]
        resource["left"] = resource["left"] + job["use"] if resource["busy_count"] else resource["capacity"]
        totals["used"] -= job["use"]
        totals["busy_count"] -= 1
        others = jobs[jobs["step"] != step]
        jobs[:-1] = others[np.argsort(others["until"], kind="stable")]  # a sorted array is a heap too
