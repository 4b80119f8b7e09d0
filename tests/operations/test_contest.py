from dataclasses import replace

import numpy as np
import pytest

from matchwright.episodes.arrays import from_matrices
from matchwright.episodes.seen import Seen
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from matchwright.project.contest import hold_contest

DAY = 86_400_000_000


def traps(count, seed=0):
    """One slot, and a value near 1 before a value near 10. Greedy takes the first; a threshold waits."""
    noise = np.random.default_rng(seed).random((count, 2, 1)) / 10
    return from_matrices(np.array([[1.0], [10.0]]) + noise)


def daily(episodes, first_day=0):
    days = np.repeat(np.arange(len(episodes)) + first_day, episodes.arrival_counts)
    return replace(episodes, time=days * DAY + episodes.steps())


@pytest.fixture(scope="module")
def greedy():
    return fit_rule("greedy", Problem(), None)


@pytest.fixture(scope="module")
def patient():
    return fit_rule("threshold", Problem(), traps(50, seed=9))


def with_guard(policy, expert, rho):
    return guarded(policy, make_guard(GuardSettings(rho=rho), expert, traps(50, seed=9)))


def test_only_a_clear_winner_wins(greedy, patient):
    test = traps(10)
    contest = hold_contest(patient, greedy, test, Seen(), 0)
    assert contest.won
    assert contest.test.difference == pytest.approx(np.mean(test.value[1::2] - test.value[::2]))
    assert contest.test.p == pytest.approx(2 / 2**10)
    assert "lost" in hold_contest(greedy, patient, test, Seen(), 0).reason
    assert not hold_contest(greedy, patient, test, Seen(), 0).won
    assert not hold_contest(patient, patient, test, Seen(), 0).won


def test_winning_all_of_five_episodes_is_too_few(greedy, patient):
    contest = hold_contest(patient, greedy, traps(5), Seen(), 0)
    assert (contest.won, contest.is_for_the_user) == (False, True)
    assert "5 test episodes are too few" in contest.reason


def test_episodes_that_the_champion_learned_from_are_left_out(greedy, patient):
    log = daily(traps(20))
    test = log.take(range(10, 20))
    contest = hold_contest(patient, greedy, test, Seen.of(log.take(range(13))), 0)
    assert (contest.won, contest.left_out, contest.test.episodes) == (True, 3, 7)
    assert not hold_contest(patient, greedy, test, Seen.of(log.take(range(15))), 0).won


def test_another_problem_or_a_weaker_promise_is_left_to_the_user(greedy, patient):
    other = hold_contest(patient.for_problem(Problem(free_disposal=True)), greedy, traps(10), Seen(), 0)
    assert (other.won, other.is_for_the_user) == (False, True)
    weaker = hold_contest(patient, with_guard(greedy, greedy, 0.5), traps(10), Seen(), 0)
    assert (weaker.won, weaker.is_for_the_user) == (False, True)
    assert "no guard" in weaker.reason


def test_a_stronger_promise_that_costs_value_says_so(greedy, patient):
    contest = hold_contest(with_guard(patient, greedy, 1.0), patient, traps(10), Seen(), 0)
    assert (contest.won, contest.is_for_the_user) == (False, True)
    assert "a guard of 1 x greedy" in contest.reason


def test_time_finds_seen_days_whatever_their_ids_and_values():
    seen = Seen.of(daily(traps(4, seed=1))) | Seen.of(daily(traps(1, seed=2), first_day=6))
    assert seen.touches(daily(traps(6), first_day=2)).tolist() == [True, True, False, False, True, False]


def test_a_log_without_time_is_recognised_when_cut_elsewhere():
    arrivals = np.random.default_rng(0).random((2000, 3))
    seen = Seen.of(from_matrices(arrivals[:1000].reshape(4, 250, 3)))
    shifted = from_matrices(arrivals[600:1800].reshape(4, 300, 3))
    assert seen.touches(shifted).tolist() == [True, True, False, False]


def test_short_episodes_without_time_are_recognised_whole(tmp_path):
    log = traps(10)
    Seen.of(log.take([1, 4])).save(tmp_path)
    assert np.flatnonzero(Seen.read(tmp_path).touches(log)).tolist() == [1, 4]
