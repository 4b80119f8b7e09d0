"""Cancellations, breaks, overtime, carried jobs and the duty to accept, for solvers that know of none."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from matchwright.bounds.optima import Optima
from matchwright.data.arrays import LATEST, SECOND, SKIP, Episodes, Flags, offsets, owners
from matchwright.data.travel import Travel
from matchwright.environments.registry import make_environment
from matchwright.problems import Problem, Trait


def solve_relaxed(solve: Callable[[Episodes], Optima], episodes: Episodes, problem: Problem) -> Optima:
    """Solve simpler episodes that are worth at least as much. Where they are worth more, that is a bound.

    Args:
        solve: The problem's method.
        episodes: Those to solve.
        problem: Their rules.
    """
    is_limited = episodes.breaks is not None or problem.max_overtime is not None
    if episodes.cancelled_after is None and not (is_limited or problem.must_accept or problem.carry_over):
        return solve(episodes)
    optima = _RELAXATIONS[problem.environment.name](solve, episodes, problem)
    earned, decisions = make_environment(problem, episodes).replay(optima.choice)
    is_exact = optima.exact & np.isclose(earned, optima.value, rtol=1e-6, atol=0)
    return Optima(
        optima.value, is_exact & (not problem.must_accept and not problem.carry_over), decisions["choice"]
    )


def _without_idle_edges(solve: Callable[[Episodes], Optima], episodes: Episodes, problem: Problem) -> Optima:
    """Hindsight takes no arrival that will be cancelled, and no match that a break or overtime forbids."""
    arrival = owners(episodes.edge_start)
    is_kept = _stands(episodes)[arrival]
    if problem.has(Trait.DURATIONS) and episodes.time is not None and episodes.duration is not None:
        time, rows = episodes.time[arrival], episodes.edge_rows()
        shift_end = np.full(len(rows), LATEST) if episodes.shift_end is None else episodes.shift_end[rows]
        for start, end in () if episodes.breaks is None else episodes.breaks.transpose(1, 2, 0):
            is_kept &= (time < start[rows]) | (end[rows] <= time)
            shift_end = np.where(time < start[rows], np.minimum(shift_end, start[rows]), shift_end)
        if problem.max_overtime is not None:
            is_kept &= episodes.duration <= (shift_end - time) / SECOND + problem.max_overtime
    return solve(replace(episodes.with_edges(is_kept), cancelled_after=None))


def _without_idle_trips(solve: Callable[[Episodes], Optima], episodes: Episodes, problem: Problem) -> Optima:
    """A cancelled trip earns nothing, but takes its vehicle somewhere if the next job comes before the news.

    Such a trip stays, at a value that pays for any drive to its origin. Breaks and overtime are left out.
    """
    assert episodes.trip_duration is not None and episodes.trip_value is not None
    assert problem.max_wait is not None
    travel, costs, is_kept = Travel.of(episodes), problem.empty_costs(episodes), _stands(episodes)
    relaxed = replace(episodes, cancelled_after=None)
    if episodes.cancelled_after is not None:
        dearest = np.where(travel.duration * travel.fastest <= problem.max_wait + 1, costs, 0.0).max(axis=0)
        relaxed = replace(
            relaxed, trip_value=np.where(is_kept, episodes.trip_value, dearest[episodes.origin])
        )
        is_kept = episodes.cancelled_after >= episodes.trip_duration - problem.max_wait
    if problem.carry_over:  # A job of the episode before may leave a vehicle anywhere.
        duration = np.pad(np.pad(travel.duration, ((0, 0), (0, 1)), constant_values=np.inf), ((0, 1), (0, 0)))
        relaxed = replace(
            relaxed,
            place_ids=(*episodes.place_ids, ""),
            place=np.full(len(episodes.resource), len(episodes.place_ids), np.int32),
            travel_duration=duration,
            travel_cost=np.pad(costs, (0, 1)),
        )
    kept, starts = np.flatnonzero(is_kept), offsets(is_kept)[episodes.arrival_start]
    optima = solve(relaxed.rearrange(np.arange(len(episodes)), kept, starts, episodes.episode_ids))
    choice = np.full(len(is_kept), SKIP, np.int32)
    choice[kept] = optima.choice
    return replace(optima, choice=choice)


def _stands(episodes: Episodes) -> Flags:
    after = episodes.cancelled_after
    return np.ones(episodes.arrival_start[-1], bool) if after is None else np.isinf(after)


_RELAXATIONS = {"matching": _without_idle_edges, "dispatch": _without_idle_trips}
