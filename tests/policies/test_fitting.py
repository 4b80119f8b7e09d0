"""Fitted rules must be near the best of their families, and impossible ones refused."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from matchwright.bounds.duals import lp_prices
from matchwright.data.arrays import from_matrices, offsets
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.errors import InputError
from matchwright.policies.matching.rules.fluid import Demand, Market, pooled_prices, settle
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import check_rule, fit_rule, needs_fit, suitable_rules
from matchwright.policies.store import fingerprint
from matchwright.problems import Problem
from tests.support.guard_attacks import CASES, hostile_episodes

MATCHING, ADWORDS = Problem(), Problem("adwords")


def generated(problem, count, stream="train", **settings):
    return generate(GeneratorSettings(**settings), problem, count, 0, stream)


def mean(policy, episodes):
    return rollout(policy, episodes).value.mean()


def test_threshold_finds_the_one_cutoff_that_waits_for_a_rare_prize():
    values = np.random.default_rng(0).uniform(1, 2, (20, 300, 1))
    values[:, -1] = 10
    episodes = from_matrices(values)
    assert mean(fit_rule("threshold", MATCHING, episodes), episodes) == 10


@pytest.mark.parametrize(
    ("name", "key", "grid"),
    [
        ("lp-prices", "exponent", [0.0]),
        ("dual-descent", "step", [0.03, 0.1, 0.3, 1.0]),
        ("paced-prices", "exponent", [0.1, 0.2, 0.4, 0.8]),
    ],
)
def test_a_price_rule_is_as_good_as_a_grid_search_on_the_test_data(name, key, grid):
    # All resources are alike, so one price for all is best.
    settings = {"name": "er", "resources": 5, "arrivals": 20}
    train, test = generated(MATCHING, 1000, **settings), generated(MATCHING, 600, "test", **settings)
    fitted = fit_rule(name, MATCHING, train)
    best = max(
        mean(replace(fitted.with_settings(**{key: setting}), arrays={"prices": np.full(6, price)}), test)
        for price, setting in itertools.product(np.arange(0.5, 1.2, 0.05), grid)
    )
    assert mean(fitted, test) > 0.995 * best


def test_price_rules_come_near_the_best_online_policy():
    train, test = (generated(MATCHING, 600, stream, resources=6, arrivals=36) for stream in ("train", "test"))
    ceiling = mean(fit_rule("best-online", MATCHING, train), test)
    for name, share in (
        ("lp-prices", 0.95),
        ("dual-descent", 0.975),
        ("paced-prices", 0.98),
        ("resolve", 0.98),
    ):
        assert share < mean(fit_rule(name, MATCHING, train), test) / ceiling < 1.002, name


def test_prices_beat_greedy_under_free_disposal():
    problem = Problem(free_disposal=True)
    train, test = (generated(problem, 500, stream, capacity=2) for stream in ("train", "test"))
    greedy = mean(fit_rule("greedy", problem, None), test)
    assert mean(fit_rule("lp-prices", problem, train), test) > 1.002 * greedy


def test_smoothed_prices_tend_to_the_exact_duals():
    episode = generated(MATCHING, 1, resources=8, arrivals=3000, capacity=(20, 100))
    assert pooled_prices(episode, MATCHING, 0.002) == pytest.approx(lp_prices(episode, MATCHING), rel=0.03)


def test_programmes_side_by_side_get_the_prices_that_each_gets_alone():
    episode, random = generated(MATCHING, 1, resources=6, arrivals=200), np.random.default_rng(0)
    demand, shape = Demand.of(episode, MATCHING, np.arange(200)), (150, 6)
    limit = random.integers(3, size=shape).astype(float)
    node, zeros = np.where(limit > 0, np.arange(6), -1), np.zeros(shape)
    first, weight = random.integers(201, size=150), random.uniform(0.1, 0.5, 150)
    together = Market(random.uniform(1, 9, shape), limit, node, zeros, first, weight, zeros, zeros)
    alone = [Market(*(column[[row]] for column in together)) for row in range(150)]
    start = together.prices.copy()
    for market in (together, *alone):
        settle(market, demand, demand.means(), 0.1, 10)
    np.testing.assert_array_equal(together.prices, np.concatenate([market.prices for market in alone]))
    np.testing.assert_array_equal(together.prices != start, limit > 0)


@pytest.mark.parametrize("case", ["matching", "free-disposal", "pooled-uses", "adwords", "coverage"])
def test_rules_fit_on_data_that_teaches_nothing(case):
    problem, episodes = CASES[case][0], hostile_episodes(case, 3, 2, fixed=True)
    nothing = np.zeros(0, np.int64)
    interests = None if episodes.interests is None else 0 * episodes.interests
    for train in (
        episodes.rearrange(np.arange(1), nothing, offsets([0]), ["empty"]),
        replace(episodes, value=0 * episodes.value, interests=interests),
    ):
        for name in filter(needs_fit, suitable_rules(problem, train)):
            assert mean(fit_rule(name, problem, train), episodes) > 0, name


def test_a_fit_depends_on_the_data_and_seed_alone():
    first, second = (hostile_episodes("matching", 10, 0, fixed=True) for _ in range(2))
    for name in filter(needs_fit, suitable_rules(MATCHING, first)):
        assert fingerprint(fit_rule(name, MATCHING, first)) == fingerprint(fit_rule(name, MATCHING, second))


def test_a_fit_does_not_depend_on_the_unit_of_value():
    train = generated(MATCHING, 300, resources=4, arrivals=12)
    scaled = replace(train, value=train.value * 2.0**20)
    for name in filter(needs_fit, suitable_rules(MATCHING, train)):
        value = mean(fit_rule(name, MATCHING, train), train)
        assert mean(fit_rule(name, MATCHING, scaled), scaled) / 2.0**20 == pytest.approx(value, rel=1e-3), (
            name
        )


def test_best_online_is_a_yardstick_only_for_arrivals_that_are_independent_and_alike():
    steady = generated(MATCHING, 300)
    assert "best-online" in suitable_rules(MATCHING, steady)
    assert "best-online" in suitable_rules(MATCHING, steady.take([0, 1]))
    assert "best-online" not in suitable_rules(
        MATCHING, generated(MATCHING, 300, options={"roster": "fresh"})
    )
    rising = from_matrices(np.sort(np.random.default_rng(0).random((50, 20, 3)), axis=1))
    assert "best-online" not in suitable_rules(MATCHING, rising)
    check_rule("best-online", MATCHING, rising)


def disjoint_rosters():
    episodes = from_matrices(np.ones((3, 2, 2)))
    return replace(episodes, resource_ids=tuple("abcdef"), resource=np.arange(6, dtype=np.int32))


@pytest.mark.parametrize(
    ("name", "problem", "episodes", "need"),
    [
        ("msvv", Problem("coverage"), None, "a value on each edge"),
        ("balance", Problem(free_disposal=True), None, "capacity that runs out"),
        ("exponential-average", MATCHING, None, "free disposal"),
        ("secretary", ADWORDS, None, "every use is 1"),
        ("secretary", MATCHING, from_matrices(np.ones((1, 1, 200))), "12,000 slots x resources"),
        ("best-online", MATCHING, from_matrices(np.ones((1, 9, 100))), "not 100 resources"),
        ("best-online", MATCHING, from_matrices([[[1]]], uses=2), "every use is 1"),
        ("best-online", MATCHING, disjoint_rosters(), "the same resources"),
        ("resolve", MATCHING, disjoint_rosters(), "mostly the same resources"),
        ("resolve", Problem(free_disposal=True), None, "capacity that runs out"),
    ],
)
def test_a_rule_that_cannot_work_is_refused_with_those_that_would(name, problem, episodes, need):
    with pytest.raises(InputError, match=need) as refusal:
        fit_rule(name, problem, episodes)
    offered = str(refusal.value).partition("These would work: ")[2].rstrip(".").split(", ")
    assert "paced-prices" in offered and name not in offered
    for other in offered:
        check_rule(other, problem, episodes)


@pytest.mark.parametrize(
    ("name", "fix"),
    [
        ("gredy", "Did you mean 'greedy'"),
        ("threshold", "--fit DATA"),
        ("no_such_module:rule", "cannot import"),
        ("tests.policies.own:absent", "has no 'absent'"),
        ("tests.policies.own:NOT_A_FUNCTION", "not a function"),
    ],
)
def test_a_wrong_name_or_missing_data_is_refused_with_the_fix(name, fix):
    with pytest.raises(InputError, match=fix):
        fit_rule(name, MATCHING, None)


def test_best_online_refuses_another_roster():
    policy = fit_rule("best-online", MATCHING, from_matrices([[[1, 2]]]))
    for episodes in (
        from_matrices([[[1, 2]]], 2),
        from_matrices([[[1, 2, 3]]]),
        from_matrices([[[1, 2]]], 1, 0.5),
    ):
        with pytest.raises(InputError, match="only the roster that it was fitted on"):
            rollout(policy, episodes)
