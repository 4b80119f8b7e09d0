"""What every Environment promises, checked against the audit, which shares no code with it."""

import numpy as np
import pytest

from matchwright.data.arrays import SKIP
from matchwright.environments.audit import AuditError, audit
from matchwright.environments.registry import make_environment
from tests.policies.clocked import with_jobs
from tests.support.cities import DISPATCH, mornings, with_shifts
from tests.support.small import small_episodes
from tests.support.timed import RETURNING


@pytest.fixture(
    params=["matching with uses", "free disposal", "pooled", "part-pay", "coverage", "returns", "dispatch"]
)
def case(request):
    """One episode, and its problem."""
    if request.param == "dispatch":
        return with_shifts(mornings(20, "train")).take([0]), DISPATCH
    if request.param == "returns":
        return with_jobs(small_episodes("matching", 3, arrivals=24, resources=5)[0], 0).take([2]), RETURNING
    episodes, problem = small_episodes(request.param, 3, arrivals=24, resources=5)
    return episodes.take([2]), problem


def take_candidates(environment, arrivals):
    """Take a different one of the candidates each time. Returns the choices, and what was on offer."""
    choices, offered = [], []
    for arrival in arrivals:
        found = environment.candidates(arrival)
        assert found.tolist() == environment.candidates(arrival).tolist()
        choices.append(found["resource"][arrival % len(found)] if len(found) and arrival % 3 else SKIP)
        offered.append(dict(found[["resource", "gain"]].tolist()))
        [decision] = environment.apply(arrival, choices[-1:])
        assert (decision["choice"], decision["gain"]) == (choices[-1], offered[-1].get(choices[-1], 0))
    return choices, offered


def test_the_candidates_are_the_legal_matches_that_gain(case):
    episode, problem = case
    environment, count = make_environment(problem, episode), episode.arrival_start[-1]
    environment.reset(0)
    choices, offered = take_candidates(environment, range(count))
    assert environment.terminal_value() == pytest.approx(audit(episode, problem, choices)[0])
    assert environment.terminal_value() > 0

    for arrival in range(0, count, count // 12):
        so_far, gains = np.full(count, SKIP), {}
        so_far[:arrival] = choices[:arrival]
        [before] = audit(episode, problem, so_far)
        for so_far[arrival] in range(len(episode.resource)):
            try:
                gains[so_far[arrival]] = audit(episode, problem, so_far)[0] - before
            except AuditError:
                continue
        assert offered[arrival] == pytest.approx({key: gain for key, gain in gains.items() if gain > 1e-9})


def test_a_restored_snapshot_goes_on_alike(case):
    episode, problem = case
    first, second = make_environment(problem, episode), make_environment(problem, episode)
    early, late = np.array_split(np.arange(episode.arrival_start[-1]), 2)
    first.reset(0)
    take_candidates(first, early)
    saved, value = first.snapshot(), first.terminal_value()
    rest = take_candidates(first, late)

    second.reset(0)
    second.restore(saved)
    assert second.terminal_value() == value > 0
    assert take_candidates(second, late) == rest
    assert second.terminal_value() == first.terminal_value()


def test_an_illegal_choice_becomes_a_marked_skip(case):
    episode, problem = case
    value, decisions = make_environment(problem, episode).replay(np.full(episode.arrival_start[-1], 99))
    assert value.tolist() == [0] and decisions["refused"].all() and set(decisions["choice"]) == {SKIP}
