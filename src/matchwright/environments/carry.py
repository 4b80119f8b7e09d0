"""Jobs that outlast their episode, and keep their resources busy in the next."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes, owners
from matchwright.environments.interface import Outcome
from matchwright.environments.registry import make_environment
from matchwright.problems import Problem

_LEFT_BY_A_JOB = {"place": "destination"}
"""Columns of the roster that a job under way sets for the next episode, each from one of its arrival."""


def in_a_chain(play: Callable[[Episodes], Outcome], episodes: Episodes, problem: Problem) -> Outcome:
    """`play` the episodes, each with the jobs that the one before left under way if the problem says so."""
    if not problem.carry_over or len(episodes) < 2:
        return play(episodes)
    return Outcome.join(_chain(lambda index, one: play(one), episodes, problem)[1])


def as_played(episodes: Episodes, problem: Problem, outcome: Outcome) -> Episodes:
    """The episodes with the jobs that `in_a_chain` carried into each, so that one can be replayed alone."""
    if not problem.carry_over or len(episodes) < 2:
        return episodes
    played, _ = _chain(lambda index, one: outcome.take(episodes, np.array([index])), episodes, problem)
    jobs = [np.zeros((len(one.resource), 0, 3)) if one.carried is None else one.carried for one in played]
    most = max(one.shape[1] for one in jobs)
    carried = np.concatenate([np.pad(one, ((0, 0), (0, most - one.shape[1]), (0, 0))) for one in jobs])
    changed: dict[str, Any] = {
        name: np.concatenate([getattr(one, name) for one in played]) for name in _left_by_jobs(episodes)
    }
    return replace(episodes, carried=carried, **changed)


def _left_by_jobs(episodes: Episodes) -> set[str]:
    return episodes.columns("resource").keys() & _LEFT_BY_A_JOB


def _chain(
    play: Callable[[int, Episodes], Outcome], episodes: Episodes, problem: Problem
) -> tuple[list[Episodes], list[Outcome]]:
    """Episodes such as north/Monday and south/Monday run side by side, in chains of their own."""
    assert episodes.start is not None and episodes.end is not None
    played, outcomes, latest = dict[int, Episodes](), dict[int, Outcome](), dict[str, int]()
    for index in np.argsort(episodes.start, stable=True).tolist():
        one, chain = episodes.take([index]), episodes.episode_ids[index].rpartition("/")[0]
        before = latest.get(chain)
        if before is not None and episodes.end[before] <= episodes.start[index]:
            one = _after(one, played[before], outcomes[before], problem)
        played[index], outcomes[index], latest[chain] = one, play(index, one), index
    return [played[index] for index in sorted(played)], [outcomes[index] for index in sorted(played)]


def _after(episode: Episodes, before: Episodes, outcome: Outcome, problem: Problem) -> Episodes:
    """Resources pair by id."""
    assert episode.start is not None and before.start is not None and before.time is not None
    known = before
    if before.duration is None and before.cancelled_after is not None:
        # A job with no expected end beside its real one would show the policy a cancellation that is to come.
        is_known = before.cancelled_after <= (episode.start - before.time) / SECOND
        known = replace(before, cancelled_after=np.where(is_known, before.cancelled_after, np.inf))
    times = make_environment(problem, known).job_times(outcome.choice, outcome.moves)
    assert times is not None
    ends = due = (times.ends - episode.start) / SECOND
    if before.duration is not None:
        arrival = owners(before.edge_start)
        seconds = before.duration * (before.edge_resource == outcome.choice[arrival])
        due = (before.time - episode.start) / SECOND + np.bincount(arrival, seconds, len(ends))

    jobs: dict[int, list[tuple[float, float, float]]] = {}  # by position in `before`
    left = {name: getattr(before, name).copy() for name in _left_by_jobs(before)}
    if before.carried is not None:
        gap = (episode.start[0] - before.start[0]) / SECOND
        for position, nth in np.argwhere(before.carried[:, :, 0] > gap).tolist():
            jobs.setdefault(position, []).append(tuple(before.carried[position, nth] - (gap, gap, 0)))
    for index in np.flatnonzero((outcome.choice != SKIP) & (ends > 0)).tolist():
        jobs.setdefault(int(outcome.choice[index]), []).append((ends[index], due[index], outcome.used[index]))
        for name, column in left.items():
            column[outcome.choice[index]] = getattr(before, _LEFT_BY_A_JOB[name])[index]

    carried = np.zeros((len(episode.resource), max(map(len, jobs.values()), default=0), 3))
    changed: dict[str, Any] = {name: getattr(episode, name).copy() for name in left}
    for position, own in jobs.items():
        rows = episode.resource == before.resource[position]
        carried[rows, : len(own)] = own
        for name, column in changed.items():
            column[rows] = left[name][position]
    return replace(episode, carried=carried, **changed)
