"""The compiled rules of each problem, against hand-solved episodes, the audit and plain Python."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import NONE, SKIP, from_matrices
from matchwright.environments.audit import audit
from matchwright.errors import InputError
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from tests.policies import plain
from tests.support.guard_attacks import CASES, arbitrary_choices, hostile_episodes

NAN = np.nan
ADWORDS, PART_PAY = Problem("adwords"), Problem("adwords", part_pay=True)


def bid(problem, bids, budget):
    bids = np.asarray(bids, float)[None, :, None]
    return replay(from_matrices(bids, budget, bids), problem, np.zeros(bids.size, np.int32))


@pytest.mark.parametrize("problem", [ADWORDS, PART_PAY])
@pytest.mark.parametrize(
    ("amount", "count", "budget"),
    [(0.1, 6, 0.6), (0.1, 3, 0.3), (0.07, 100, 7), (1 / 3, 3, 1), (0.01, 10**6, 10**4), (1e-9, 3, 3e-9)],
)
def test_bids_that_add_up_to_the_budget_fit_and_one_more_does_not(problem, amount, count, budget):
    outcome = bid(problem, [amount] * (count + 1), budget)
    assert np.flatnonzero(outcome.refused).tolist() == [count]
    assert outcome.value[0] == pytest.approx(budget, rel=1e-10)


def test_a_million_mixed_bids_leave_exactly_the_last_cent():
    cents = np.random.default_rng(0).integers(1, 300, 10**6)
    outcome = bid(ADWORDS, [*cents / 100, 0.02, 0.01, 0.01], (cents.sum() + 1) / 100)
    assert np.flatnonzero(outcome.refused).tolist() == [10**6, 10**6 + 2]


def test_a_cent_too_much_does_not_fit_a_billion():
    assert bid(ADWORDS, [1e9 + 0.01, 1e9], 1e9).refused.tolist() == [True, False]


def test_part_pay_earns_what_is_left():
    outcome = bid(PART_PAY, [3, 3, 3], 4)
    assert outcome.gain.tolist() == outcome.used.tolist() == [3, 1, 0]
    assert bid(ADWORDS, [3, 3, 1], 4).gain.tolist() == [3, 0, 1]


@pytest.mark.parametrize("problem", [Problem(), ADWORDS, PART_PAY])
def test_a_use_of_0_fits_an_empty_resource(problem):
    assert replay(from_matrices([[[2]]], 0, 0), problem, np.zeros(1)).value.tolist() == [2]


def test_free_disposal_keeps_the_best_values():
    episodes = from_matrices([[[3], [-1], [1], [2], [0.5], [5]]], 2)
    outcome = replay(episodes, Problem(free_disposal=True), np.zeros(6))
    assert outcome.gain.tolist() == [3, 0, 1, 1, 0, 3]
    assert not outcome.refused.any()


def test_a_pooled_group_earns_its_best_match_and_spends_capacity_on_each():
    episodes = replace(from_matrices([[[2] * 4, [1] * 4, [5] * 4, [4] * 4, [9] * 4]]), group=[0, 0, 0, NONE])
    outcome = replay(episodes, Problem(pooled=True), np.array([1, 0, 2, 3, 0]))
    assert outcome.gain.tolist() == [2, 0, 3, 4, 0]
    assert outcome.refused.tolist() == [False] * 4 + [True]


def test_coverage_pays_each_type_once_for_a_topic():
    episodes = replace(
        from_matrices(np.zeros((1, 4, 2)), 5),
        topics=np.array([[True, True, False], [False, True, True]]),
        interests=np.array([[1.0, 2, 4], [10, 20, 40]]),
        arrival_type=np.array([0, 0, 1, 0]),
    )
    assert replay(episodes, Problem("coverage"), np.array([0, 1, 1, 0])).gain.tolist() == [3, 4, 60, 0]


def test_coverage_without_topics_is_refused():
    with pytest.raises(InputError, match="coverage needs topics"):
        replay(from_matrices([[[1]]]), Problem("coverage"), np.zeros(1))


def test_a_choice_with_no_edge_or_no_resource_becomes_a_skip():
    outcome = replay(from_matrices([[[1, NAN]] * 4]), Problem(), np.array([1, 7, -5, SKIP]))
    assert outcome.choice.tolist() == [SKIP] * 4
    assert outcome.refused.tolist() == [True, True, True, False]


@pytest.mark.parametrize("case", CASES)
def test_arbitrary_choices_earn_what_the_audit_says(case):
    problem, episodes = CASES[case][0], hostile_episodes(case, 300, 0, grain=10)
    outcome = replay(episodes, problem, arbitrary_choices(episodes, problem, 0))
    assert outcome.value == pytest.approx(audit(episodes, problem, outcome.choice), abs=1e-12)


@pytest.mark.parametrize("case", CASES)
def test_exactly_the_illegal_choices_are_refused(case):
    problem, episodes = CASES[case][0], hostile_episodes(case, 100, 1)
    wanted = np.random.default_rng(0).integers(SKIP, 5, episodes.arrival_start[-1])
    refused, gains = [], []
    for episode in range(len(episodes)):
        books = plain.Books(episodes, problem, episode)
        for edges in plain.arrivals_of(episodes, episode):
            after = books.after(edges, wanted[len(gains)])
            refused.append(after is None)
            gains.append((after or books).value - books.value)
            books = after or books
    outcome = replay(episodes, problem, wanted)
    assert outcome.refused.tolist() == refused
    assert outcome.gain.tolist() == gains
