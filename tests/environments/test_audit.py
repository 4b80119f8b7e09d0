from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import NONE, SKIP, from_matrices
from matchwright.environments.audit import AuditError, audit
from matchwright.policies.rollout import replay
from matchwright.problems import Problem
from tests.support.small import CASES, small_episodes

NO = np.nan


def test_matching_earns_values_even_negative_ones():
    assert audit(from_matrices([[[3, NO], [5, -1], [9, 9]]]), Problem(), [0, 1, SKIP]).tolist() == [2]


@pytest.mark.parametrize(
    ("choice", "message"),
    [
        ([0, 0], r"Episode 0, arrival 1: it uses 1.0 of resource '0', which has 0.0 left"),
        ([1, SKIP], r"arrival 0: it has no edge to resource '1'"),
        ([SKIP, 2], r"position 2 is not among the 2 resources"),
        ([-2, SKIP], r"position -2 is not among"),
        ([0], r"2 arrivals need as many choices, not 1"),
    ],
)
def test_illegal_choices_are_named(choice, message):
    with pytest.raises(AuditError, match=message):
        audit(from_matrices([[[3, NO], [5, 1]]]), Problem(), choice)


def test_money_does_not_drift():
    bids = np.full((1, 7, 1), 0.1)
    episodes = from_matrices(bids, 0.6, bids)
    assert audit(episodes, Problem("adwords"), [0] * 6 + [SKIP]).tolist() == [0.6]
    for problem in (Problem("adwords"), Problem("adwords", part_pay=True)):
        with pytest.raises(AuditError, match="arrival 6"):
            audit(episodes, problem, [0] * 7)


def test_part_pay_earns_the_share_that_is_left():
    episodes = from_matrices([[[6], [10]]], 4, [[[3], [4]]])
    assert audit(episodes, Problem("adwords", part_pay=True), [0, 0]).tolist() == [8.5]


def test_free_disposal_keeps_the_best_values():
    episodes = from_matrices([[[1, 7, NO], [5, NO, NO], [3, NO, NO], [NO, 7, NO], [NO, NO, -2]]], [2, 0, 1])
    assert audit(episodes, Problem(free_disposal=True), [0, 0, 0, 1, 2]).tolist() == [8]


def test_a_group_earns_its_best_match():
    episodes = from_matrices([[[2, NO, NO], [NO, 5, NO], [NO, NO, 1], [NO, NO, 1]]], [1, 1, 2])
    episodes = replace(episodes, group=np.array([0, 0, NONE], np.int32))
    assert audit(episodes, Problem(pooled=True), [0, 1, 2, 2]).tolist() == [7]
    assert audit(episodes, Problem(), [0, 1, 2, 2]).tolist() == [9]


def test_a_topic_earns_once_for_each_type():
    episodes = replace(
        from_matrices(np.zeros((1, 3, 2)), 2),
        topic_ids=("a", "b", "c"),
        topics=np.array([[True, True, False], [False, True, True]]),
        type_ids=("x", "y"),
        arrival_type=np.array([0, 0, 1], np.int32),
        interests=np.array([[1.0, 2.0, 4.0], [8.0, 16.0, 32.0]]),
    )
    assert audit(episodes, Problem("coverage"), [0, 1, 1]).tolist() == [1 + 2 + 4 + 16 + 32]


@pytest.mark.parametrize("case", CASES)
def test_the_engine_allows_and_pays_what_the_audit_does(case):
    episodes, problem = small_episodes(case, 150, seed=2, arrivals=8)
    choice = np.random.default_rng(0).integers(SKIP, 3, episodes.arrival_start[-1], dtype=np.int32)
    outcome = replay(episodes, problem, choice)
    np.testing.assert_allclose(audit(episodes, problem, outcome.choice), outcome.value, atol=1e-12)
    assert outcome.refused.any()
    for index in range(len(episodes)):
        episode, arrivals = episodes.take([index]), slice(*episodes.arrival_start[index : index + 2])
        for step in np.flatnonzero(outcome.refused[arrivals]):
            insisted = outcome.choice[arrivals].copy()
            insisted[step] = choice[arrivals][step]
            with pytest.raises(AuditError, match=f"arrival {step}:"):
                audit(episode, problem, insisted)
