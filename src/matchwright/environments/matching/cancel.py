"""Change a state after the fact: take a match back, revalue it, move its end, or change a capacity.

These are rare next to decisions, so they are not compiled. They act on the first of the `states`.
`standing` holds a MATCH for each match of the episode that stands after the change. It is read only where
matches share their value: under free disposal, in pooled matching and in coverage.
"""

from collections.abc import Callable

import numpy as np

from matchwright.data.arrays import NONE, SKIP, Episodes, owners
from matchwright.environments.matching.snapshot import jobs_under_way
from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, PART_PAY, POOLED, States, Stream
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


def take_back(stream: Stream, states: States, match: np.void, standing: np.ndarray) -> float:
    """Leave the state as if `match` had not been made, and return the value that is lost."""
    totals = states.totals[0]
    if stream.returning:
        _drop_job(states, match["step"])
    elif stream.variant != FREE_DISPOSAL:
        give_back(stream, states, match["resource"], match["use"])
    lost = rescore(stream, states, match, standing)
    lost = float(match["gain"]) if lost is None else lost
    counted = min(match["gain"], totals["worth_ceiling"])
    totals["gain_squares"] = max(totals["gain_squares"] - counted * counted, 0.0)
    totals["gain_excess"] = max(totals["gain_excess"] - (match["gain"] - counted), 0.0)
    totals["matches"] -= 1
    totals["value"] = totals["value"] - lost if totals["matches"] else 0.0
    return lost


def give_back(stream: Stream, states: States, position: int, use: float) -> None:
    """Return some `use` to the resource at `position`. A negative one is charged, whatever is left."""
    resource = states.resources[0, position]
    before = resource["left"]
    resource["left"] += use
    resource["left_error"] += (before - resource["left"]) + use  # a capacity may dwarf what is delivered
    states.totals[0]["used"] -= use
    spent = resource["capacity"] - resource["left"] - resource["left_error"]
    if abs(spent) <= MONEY_TOLERANCE * min(resource["capacity"], 1e3 * abs(use)):
        resource["left"], resource["left_error"] = resource["capacity"], 0.0
    fit_capacity(stream, states, position)


def fit_capacity(stream: Stream, states: States, position: int) -> float:
    """Give the resource at `position` the stream's capacity, and return the value that is lost.

    What is spent stays spent, so a resource keeps that much until some is given back. Under free disposal it
    drops its least values, and where jobs end it is short until they do.
    """
    totals, resource = states.totals[0], states.resources[0, position]
    capacity, spent = stream.capacity[totals["first_row"] + position], resource["capacity"] - resource["left"]
    is_overspent = spent > capacity and not stream.returning and stream.variant != FREE_DISPOSAL
    added = (spent if is_overspent else capacity) - resource["capacity"]
    resource["capacity"] = spent if is_overspent else capacity
    resource["left"] = 0.0 if is_overspent else resource["left"] + added
    totals["capacity"] += added
    if stream.variant != FREE_DISPOSAL:
        return 0.0
    lost = _keep_only(states, position, states.kept[0, position, : resource["kept_count"]])
    totals["value"] -= lost
    return lost


def rescore(stream: Stream, states: States, match: np.void, standing: np.ndarray) -> float | None:
    """Work out again the value that `match` shared. Returns its fall, or None if it shared none."""
    position, resources = match["resource"], states.resources[0]
    if stream.variant == FREE_DISPOSAL:
        worths = standing["worth"][(standing["resource"] == position) & (standing["worth"] > 0)]
        room = resources[position]["kept_count"] + (match["worth"] <= 0)
        return _keep_only(states, position, np.sort(worths)[::-1][:room])
    if stream.variant == COVERAGE:
        interests = slice(*stream.interest_start[match["type"] : match["type"] + 2])
        rows = np.unique(standing["resource"][standing["type"] == match["type"]])
        starts, topic = stream.topic_start[states.totals[0]["first_row"] :], stream.topic
        topics = [one for row in rows for one in topic[starts[row] : starts[row + 1]].tolist()]
        covered = states.covered[0, interests]
        is_kept = np.isin(stream.interest_topic[interests], topics)
        lost = stream.interest[interests][covered & ~is_kept].sum()
        covered[:] = is_kept
        return float(lost)
    leader = resources[position]["group"]
    if leader == NONE:
        return None
    best = standing["worth"][resources["group"][standing["resource"]] == leader].max(initial=0.0)
    lost, resources[leader]["group_best"] = resources[leader]["group_best"] - best, best
    return float(lost)


def _keep_only(states: States, position: int, best_first: np.ndarray) -> float:
    resource, kept = states.resources[0, position], states.kept[0, position]
    capacity = resource["capacity"]
    values = best_first[: int(capacity)].copy()
    lost = kept[: resource["kept_count"]].sum() - values.sum()
    states.totals[0]["used"] += len(values) - resource["kept_count"]
    kept[: resource["kept_count"]] = 0.0
    kept[: len(values)] = values
    resource["kept_count"], resource["left"] = len(values), capacity - len(values)
    resource["kept_average"] = 0.0
    if len(values):  # empty slots count as kept zeros in the exponential average
        weighted = values @ (1.0 + 1.0 / capacity) ** np.arange(len(values))
        resource["kept_average"] = weighted / (capacity * np.expm1(capacity * np.log1p(1.0 / capacity)))
    return float(lost)


def _drop_job(states: States, step: int) -> None:
    """Unless it is over already."""
    totals, jobs = states.totals[0], jobs_under_way(states)
    for job in jobs[jobs["step"] == step]:
        resource = states.resources[0, job["resource"]]
        resource["busy_count"] -= 1
        resource["due_sum"] -= job["due"]
        resource["left"] = resource["left"] + job["use"] if resource["busy_count"] else resource["capacity"]
        totals["used"] -= job["use"]
        totals["busy_count"] -= 1
        others = jobs[jobs["step"] != step]
        jobs[:-1] = others[np.argsort(others["until"], kind="stable")]  # a sorted array is a heap too


def set_job_end(states: States, step: int, time: int) -> bool:
    """Move the end of the job of this `step` to `time`. False if it is not under way."""
    jobs = jobs_under_way(states)
    is_it = jobs["step"] == step
    if not is_it.any():
        return False
    jobs["until"][is_it] = time
    jobs[:] = jobs[np.argsort(jobs["until"], kind="stable")]  # a sorted array is a heap too
    return True


def take_again(states: States, step: int, position: int, use: float, due: float, until: int) -> None:
    """Put back a BUSY job whose use had returned. If that was given out again, less than nothing is left."""
    totals, resource = states.totals[0], states.resources[0, position]
    job = states.busy[0, totals["busy_count"]]
    job["step"], job["resource"], job["use"], job["due"] = step, position, use, due
    totals["busy_count"] += 1
    totals["used"] += use
    resource["busy_count"] += 1
    resource["left"] -= use
    resource["due_sum"] += due
    set_job_end(states, step, until)


class Cancellations:
    """A log's cancellations. An episode is played in stretches, and they act between those."""

    def __init__(self, episodes: Episodes, stream: Stream, states: States) -> None:
        self._episodes, self._stream, self._states = episodes, stream, states
        counts = episodes.later_arrivals()
        assert counts is not None
        stops = episodes.arrival_start[1:][owners(episodes.arrival_start)]
        # The first arrival to be decided after each one's cancellation, or NONE
        until = np.minimum(np.arange(len(counts)) + 1 + counts, stops).astype(np.int64)
        self._until = np.where(np.isfinite(counts), until, NONE)

    def play(
        self,
        episode: int,
        decide: Callable[[int, int], None],
        log: np.ndarray,
        on_loss: Callable[[float], object] = float,
    ) -> None:
        """Go through an episode that has been reset.

        `decide` decides the arrivals from one number up to another, and writes their DECISIONs into `log`.
        `on_loss` hears of the value that each cancellation takes.
        """
        first, stop = self._episodes.arrival_start[episode : episode + 2].tolist()
        stream, states, until, done = self._stream, self._states, self._until[first:stop], first
        matches, stands = np.zeros(stop - first, MATCH), np.zeros(stop - first, bool)
        is_shared = stream.variant in SHARED_SCORINGS
        for step in np.argsort(until, stable=True)[np.count_nonzero(until == NONE) :].tolist():
            if until[step] > done:
                decide(done, int(until[step]))
                for arrival in range(done, until[step]) if is_shared else ():
                    if log["choice"][arrival] != SKIP:
                        matches[arrival - first] = self._match(arrival, first, log)[0]
                        stands[arrival - first] = True
                done = int(until[step])
            if log["choice"][first + step] != SKIP:
                (match, rows), stands[step] = self._match(first + step, first, log), False
                for row in rows[1:]:  # of an option that takes several resources
                    give_back(stream, states, stream.edge_resource[row], stream.use[row])
                on_loss(take_back(stream, states, match, matches[stands] if is_shared else matches))
        decide(done, stop)

    def _match(self, arrival: int, first: int, log: np.ndarray) -> tuple[np.void, np.ndarray]:
        """An arrival's MATCH, and its rows among the edges."""
        stream, decision = self._stream, log[arrival]
        start, stop = stream.edge_start[arrival : arrival + 2]
        rows = start + np.flatnonzero(stream.edge_choice[start:stop] == decision["choice"])
        kind = stream.arrival_type[arrival] if len(stream.arrival_type) else NONE
        use = decision["used"] if stream.variant == PART_PAY else stream.use[rows[0]]
        position, worth = stream.edge_resource[rows[0]], stream.value[rows[0]]
        fields = arrival - first, position, kind, worth, decision["gain"], use
        return np.array([fields], MATCH)[0], rows
