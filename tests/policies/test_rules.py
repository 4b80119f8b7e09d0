"""Each rule against an episode solved by hand, or a plain implementation."""

import math
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from scipy.optimize import linear_sum_assignment

from matchwright.data.arrays import SKIP, from_matrices
from matchwright.errors import InputError
from matchwright.policies.own_rules import Offer
from matchwright.policies.policy import Catalogue, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.policies import own, plain
from tests.support.guard_attacks import hostile_episodes

NAN = np.nan
MATCHING, ADWORDS, FREE_DISPOSAL = Problem(), Problem("adwords"), Problem(free_disposal=True)


def choices(name, values, capacity=1, problem=MATCHING, prices=None, **settings):
    episodes = from_matrices([values], capacity, [values] if problem.kind == "adwords" else 1)
    return rollout(rule(name, problem, episodes, prices, **settings), episodes).choice.tolist()


def rule(name, problem, episodes, prices=None, **settings):
    arrays = {} if prices is None else {"prices": np.append(prices, 0.0)}
    return Policy(name, problem, catalogue=Catalogue.of(episodes), settings=settings, arrays=arrays)


def shares(policy, values, capacity=1):
    """For each arrival, how often it is skipped or goes to each resource."""
    choice = rollout(policy, from_matrices([values] * 4000, capacity)).choice.reshape(4000, -1)
    return np.array([np.bincount(column + 1, minlength=len(values[0]) + 1) / 4000 for column in choice.T])


def test_greedy_takes_the_largest_positive_gain_and_the_first_of_a_tie():
    assert choices("greedy", [[0, -1, NAN], [1, 2, 2], [1, 9, 2], [NAN, 9, 9]]) == [SKIP, 1, 2, SKIP]


def test_random_ties_are_even():
    greedy = fit_rule("greedy", MATCHING, None, ties="random")
    assert shares(greedy, [[2, 1, 2, 2]])[0] == pytest.approx([0, 1 / 3, 0, 1 / 3, 1 / 3], abs=0.025)


def test_threshold_is_greedy_from_its_cutoff_up():
    assert choices("threshold", [[1, 1.9], [2, 1], [9, 3]], cutoff=2) == [SKIP, 0, 1]


def test_random_threshold_draws_one_power_of_e_an_episode_and_any_edge_above_it():
    # In units of 2 the largest value is 10, so the cut-off is 2, 2e or 2e^2.
    policy = fit_rule("random-threshold", MATCHING, from_matrices([[[2, 20, -4]]]))
    expected = [[2 / 3, 1 / 3, 0], [1 / 3, 2 / 3, 0], [0, 1 / 2, 1 / 2], [0, 1 / 3, 2 / 3]]
    values = [[2, NAN], [6, NAN], [15, 20], [6, 15]]
    assert shares(policy, values, 9) == pytest.approx(np.array(expected), abs=0.025)
    choice = rollout(policy, from_matrices([[[2], [2]]] * 100, 2)).choice.reshape(-1, 2)
    assert np.array_equal(choice[:, 0], choice[:, 1])


def test_ranking_follows_one_random_order_an_episode_whatever_the_values():
    episodes = from_matrices([[[1, 5, 9]] * 6] * 3000, 2)
    choice = rollout(fit_rule("ranking", MATCHING, None), episodes).choice.reshape(-1, 6)
    assert np.array_equal(choice[:, ::2], choice[:, 1::2])
    assert np.unique(choice, axis=0, return_counts=True)[1] == pytest.approx([500] * 6, abs=70)


def test_perturbed_greedy_prefers_a_value_as_often_as_its_formula_says():
    weight = 1 - np.exp((np.arange(1000) + 0.5) / 1000 - 1)
    first = np.mean(weight[:, None] > 2 * weight)
    policy = fit_rule("perturbed-greedy", MATCHING, None)
    assert shares(policy, [[1, 2]])[0] == pytest.approx([0, first, 1 - first], abs=0.02)


def test_balance_takes_the_largest_share_of_budget_left():
    assert choices("balance", [[1, 3]] * 5, [4, 10], ADWORDS) == [0, 1, 0, 1, 0]


def test_msvv_discounts_a_bid_by_the_share_spent():
    # 1 x (1 - 1/e) = 0.63, against 2 x (1 - e^-share) = 1.26, 1.10, 0.90, 0.66 and 0.36.
    assert choices("msvv", [[1, 2]] * 5, 10, ADWORDS) == [1, 1, 1, 1, 0]


def test_least_seen_counts_all_earlier_edges_then_capacity():
    values = [[0, NAN, NAN], [9, 1, 1], [9, 1, 1], [9, 1, 1], [9, 1, 1], [9, 1, 1]]
    assert choices("least-seen", values, [5, 1, 2]) == [SKIP, 2, 1, 2, 0, 0]


def test_lp_prices_takes_the_largest_positive_surplus():
    assert choices("lp-prices", [[3, 1], [5, 4], [4, 9]], prices=[3, 1]) == [SKIP, 1, 0]


def test_under_free_disposal_a_price_includes_what_is_displaced_and_never_skips_a_gain():
    # The second arrival scores min(9 - 2, 9 - 4) = 5 against 4.
    assert choices("lp-prices", [[2, 1], [9, 8]], 1, FREE_DISPOSAL, prices=[4, 4]) == [0, 0]
    assert choices("lp-prices", [[2, 1], [9, 8]], 1, FREE_DISPOSAL, prices=[4, 2]) == [0, 1]


def plain_play(episodes, problem, score, after=lambda *_: None):
    """Take the first offer of the highest positive score."""
    picks = []
    for episode in range(len(episodes)):
        books = plain.Books(episodes, problem, episode)
        for step, edges in enumerate(plain.arrivals_of(episodes, episode)):
            scores = {SKIP: 0.0}
            for position, edge in edges.items():
                if (tried := books.after(edges, position)) and tried.value > books.value:
                    scores[position] = round(score(episode, step, books, position, edge), 10)
            picks.append(max(scores, key=scores.get))
            books = books.after(edges, picks[-1])
            after(episode, picks[-1], edges)
    return picks


def priced_episodes():
    random = np.random.default_rng(0)
    values = np.where(random.random((20, 60, 4)) < 0.5, random.random((20, 60, 4)), NAN)
    return from_matrices(values, [1, 3, 6, 40], random.integers(1, 9, values.shape) / 8), [1.5, 1, 0.7, 0.1]


def test_dual_descent_equals_the_update_of_every_price_after_every_arrival():
    episodes, start = priced_episodes()
    prices = np.tile(start, (len(episodes), 1))

    def descend(episode, pick, edges):
        used = np.array([edges[pick].use if position == pick else 0 for position in range(4)])
        prices[episode] = np.maximum(prices[episode] + 0.3 * (used - episodes.capacity[:4] / 60), 0)

    expected = plain_play(
        episodes, MATCHING, lambda e, _, __, at, edge: edge.value - prices[e, at] * edge.use, descend
    )
    assert (
        rollout(rule("dual-descent", MATCHING, episodes, start, step=0.3), episodes).choice.tolist()
        == expected
    )


def test_paced_prices_follow_the_planned_capacity_over_the_actual():
    episodes, prices = priced_episodes()

    def score(_, step, books, position, edge):
        pace = books.capacity[position] * (1 - step / 60) / books.left[position]
        return edge.value - prices[position] * pace**0.4 * edge.use

    outcome = rollout(rule("paced-prices", MATCHING, episodes, prices, exponent=0.4), episodes)
    assert outcome.choice.tolist() == plain_play(episodes, MATCHING, score)


def test_exponential_average_prices_a_resource_by_its_kept_values():
    def score(_, __, books, position, edge):
        kept = books.kept[position][::-1]
        return edge.value - np.average(kept, weights=(1 + 1 / len(kept)) ** np.arange(len(kept)))

    episodes = hostile_episodes("free-disposal", 100, 0)
    outcome = rollout(fit_rule("exponential-average", FREE_DISPOSAL, None), episodes)
    assert outcome.choice.tolist() == plain_play(episodes, FREE_DISPOSAL, score)
    assert choices("exponential-average", [[1], [1]], 1e18, FREE_DISPOSAL) == [0, 0]


@pytest.mark.parametrize(("name", "bound"), [("exponential-average", 1 - 1.1**-10), ("greedy", 0.5)])
def test_free_disposal_rules_keep_their_bounds_on_the_hard_triangle(name, bound):
    is_edge = np.arange(12) < 12 - np.arange(120)[:, None] // 10
    episodes = from_matrices([np.where(is_edge, 1.0, NAN)], 10)
    assert bound <= rollout(fit_rule(name, FREE_DISPOSAL, None), episodes).value[0] / 120 < bound + 0.06


@pytest.mark.parametrize("capacity", [[1, 1, 1, 1, 1], [2, 0, 3, 1, 1.5]])
def test_secretary_equals_solving_an_assignment_at_every_arrival(capacity):
    random = np.random.default_rng(0)
    values = np.where(random.random((40, 20, 5)) < 0.5, random.uniform(-0.2, 1, (40, 20, 5)), NAN)
    slots, expected = np.repeat(np.arange(5), np.floor(capacity).astype(int)), []
    for matrix in np.nan_to_num(values).clip(min=0):
        left = np.floor(capacity)
        for step in range(20):
            matching = dict(
                zip(*linear_sum_assignment(matrix[: step + 1, slots], maximize=True), strict=True)
            )
            partner = slots[matching.get(step, 0)]
            takes = (
                step >= 20 // math.e and step in matching and matrix[step, partner] > 0 and left[partner] > 0
            )
            left[partner] -= takes
            expected.append(partner if takes else SKIP)
    assert (
        rollout(fit_rule("secretary", MATCHING, None), from_matrices(values, capacity)).choice.tolist()
        == expected
    )


def test_best_online_earns_the_expectation_that_plain_recursion_gives():
    types = np.array([[1, 2, NAN], [NAN, 5, 4], [7, NAN, 1], [NAN, -1, 0.5]])

    @cache
    def best(to_come, left):
        if to_come == 0:
            return 0.0
        return np.mean([
            max(
                [best(to_come - 1, left)]
                + [
                    value + best(to_come - 1, (*left[:at], left[at] - 1, *left[at + 1 :]))
                    for at, value in enumerate(values)
                    if left[at] and not np.isnan(value)
                ]
            )
            for values in types
        ])  # fmt: skip

    every_order = from_matrices(types[np.indices([4] * 6).reshape(6, -1).T], [1, 2, 1])
    value = rollout(fit_rule("best-online", MATCHING, every_order), every_order).value.mean()
    assert value == pytest.approx(best(6, (1, 2, 1)), rel=1e-9)


def test_resolve_saves_capacity_for_a_rich_ending_and_then_lowers_its_price():
    train = from_matrices([[[1]] * 10 + [[5]] * 10] * 10, 5)
    policy = fit_rule("resolve", MATCHING, train)
    assert rollout(policy, train).value.tolist() == [25] * 10
    # With more capacity than prizes, what is spare goes to the poor start.
    assert rollout(policy, replace(train, capacity=train.capacity * 4)).value.min() >= 58


def test_a_users_greedy_equals_ours():
    for case, problem in (("matching-uses", MATCHING), ("coverage", Problem("coverage"))):
        episodes = hostile_episodes(case, 50, 0)
        theirs, ours = (fit_rule(name, problem, None) for name in ("tests.policies.own:greedy", "greedy"))
        assert np.array_equal(rollout(theirs, episodes).choice, rollout(ours, episodes).choice)


def test_a_users_rule_sees_the_legal_offers_of_positive_gain():
    own.REQUESTS.clear()
    episodes = from_matrices([[[3, 0, 1], [NAN, -1, NAN], [4, 2, 1]]], [3, 5, 1], 2)
    rollout(fit_rule("tests.policies.own:recording", MATCHING, None), episodes)
    assert [(request.step, request.forecast, request.offers) for request in own.REQUESTS] == [
        (0, 3, (Offer("0", gain=3, use=2, left=3, capacity=3, seen=0),)),
        (2, 3, (Offer("1", gain=2, use=2, left=5, capacity=5, seen=2, mean_value=0),)),
    ]


def test_a_users_rule_that_names_no_offer_is_told_so():
    with pytest.raises(InputError, match=r"chose 'nobody' at step 0, but was offered \['0'\]"):
        choices("tests.policies.own:lost", [[1]])
