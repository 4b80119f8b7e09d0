"""Bundles and minimums: their rules, their optimum and their policies."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import SKIP, UNTOLD, from_matrices
from matchwright.environments.audit import AuditError, audit
from matchwright.errors import InputError
from matchwright.policies.guard import check_guard
from matchwright.policies.rollout import replay, rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.store import read_policy, save_policy
from matchwright.problems import Problem
from matchwright.problems.contracts import NO_LIMIT
from matchwright.training.settings import TrainingConfig, check_training
from tests.support.contracts import BUNDLES, MINIMUMS, PROBLEMS, policies_for, random_contracts

NO = np.nan


def trips(values, options, capacity):
    """As `from_matrices`, where an arrival's edges are its one option."""
    episodes = from_matrices(values, capacity)
    option = np.repeat(np.resize(options, len(episodes.edge_start) - 1), np.diff(episodes.edge_start))
    return replace(episodes, option_ids=("through", "first", "second"), option=option.astype(np.int32))


def test_an_option_takes_all_its_rows_and_earns_once():
    episodes = trips([[[5, 5], [4, NO], [NO, 3]]], [0, 1, 2], 1)
    outcome = rollout(fit_rule("greedy", BUNDLES, None), episodes)
    assert episodes.choice_names(outcome.choice).tolist() == ["through", None, None]
    assert (outcome.value.tolist(), outcome.used.tolist()) == ([5], [2, 0, 0])
    optima = solve_optima(episodes, BUNDLES)
    assert (optima.value.tolist(), optima.choice.tolist()) == ([7], [SKIP, 1, 2])
    assert replay(episodes, BUNDLES, np.array([0, 1, 1], np.int32)).refused.tolist() == [False, True, True]
    with pytest.raises(AuditError, match=r"arrival 2: it uses 1.0 of resource '1', which has 0.0 left"):
        audit(episodes, BUNDLES, [0, SKIP, 2])
    with pytest.raises(AuditError, match="arrival 1: it has no option 'second'"):
        audit(episodes, BUNDLES, [SKIP, 2, SKIP])


def test_each_unit_short_costs_its_penalty_and_a_loss_may_avoid_it():
    episodes = from_matrices([[[5, 4], [2, -1], [NO, -7]]], NO_LIMIT)
    episodes = replace(episodes, minimum=np.array([0.0, 3]), penalty=np.array([9.0, 6]))
    skips = np.full(3, SKIP, np.int32)
    assert replay(episodes, MINIMUMS, skips).value == audit(episodes, MINIMUMS, skips) == -18
    assert rollout(fit_rule("greedy", MINIMUMS, None), episodes).value == 5 + 2 - 18
    optima = solve_optima(episodes, MINIMUMS)
    assert (optima.value.tolist(), optima.choice.tolist()) == ([4 - 1 - 6], [1, 1, SKIP])


@pytest.mark.parametrize("case", PROBLEMS)
def test_the_optimum_is_that_of_trying_all_choices(case):
    problem = PROBLEMS[case]
    episodes = random_contracts(problem, 25, 4, seed=1)
    optima = solve_optima(episodes, problem)
    assert optima.exact.all() and audit(episodes, problem, optima.choice) == pytest.approx(optima.value)
    for index in range(len(episodes)):
        one, values = episodes.take([index]), []
        offered = [{SKIP, *edges.tolist()} for edges in np.split(one.edge_choice, one.edge_start[1:-1])]
        for choices in product(*offered):
            try:
                values.append(audit(one, problem, choices)[0])
            except AuditError:
                continue
        assert optima.value[index] == pytest.approx(max(values))
    bounds = solve_optima(episodes, problem, bound_only=True)
    assert not bounds.exact.all() and np.all(bounds.value >= optima.value - 1e-9)
    assert np.all(audit(episodes, problem, bounds.choice) <= optima.value + 1e-9)


@pytest.mark.parametrize("case", PROBLEMS)
def test_every_policy_passes_the_audit_and_decides_alike_once_stored(case, tmp_path):
    problem, earned = PROBLEMS[case], {}
    episodes = random_contracts(problem, 40, 16, seed=5)
    optimum = solve_optima(episodes, problem, bound_only=True).value
    for name, policy in policies_for(case).items():
        outcome = rollout(policy, episodes)
        assert outcome.value == pytest.approx(audit(episodes, problem, outcome.choice)), name
        assert np.all(outcome.value <= optimum + 1e-9) and not outcome.refused.any(), name
        save_policy(policy, tmp_path / name)
        assert np.array_equal(rollout(read_policy(tmp_path / name), episodes).choice, outcome.choice), name
        earned[name] = outcome.value.mean()
    assert ("programmes" in earned) == ("balance" not in earned) == problem.bundles
    for name in earned.keys() & {"paced-prices", "resolve", "programmes", "price"}:
        assert earned[name] > earned["greedy"], earned


@pytest.mark.parametrize("case", PROBLEMS)
def test_later_arrivals_change_no_earlier_choice(case):
    episodes = random_contracts(PROBLEMS[case], 10, 16, seed=6)
    is_early = np.arange(160) % 16 < 9
    arrivals = np.where(is_early, np.arange(160), np.arange(160) - 9)
    changed = episodes.rearrange(np.arange(10), arrivals, episodes.arrival_start, episodes.episode_ids)
    for name, policy in policies_for(case).items():
        before, after = (rollout(policy, one, seed=3).choice for one in (episodes, changed))
        assert np.array_equal(before[is_early], after[is_early]), name
        assert not np.array_equal(before, after), name


def test_a_programme_prices_a_last_seat_at_what_it_should_still_earn():
    """One seat. The second request pays 10 in every other episode, and otherwise 2."""
    train = replace(trips([[[1], [10]], [[1], [2]]] * 100, [1], 1), forecast=np.full(200, UNTOLD))
    rule = fit_rule("programmes", BUNDLES, train)
    tests = replace(trips([[[5.9], [2]], [[6.1], [2]]], [1], 1), forecast=np.full(2, UNTOLD))
    assert rollout(rule, tests).value.tolist() == [2, 6.1]


def test_the_programmes_earn_more_than_topaloglus_published_revenue(outside_data, monkeypatch):
    from benchmarks import contracts

    monkeypatch.setattr(contracts, "OUTSIDE", outside_data)
    name = "rm_200_4_1.6_8.0"
    airline = contracts.Airline(name)
    test = airline.draw(3_000, 2)
    earned = rollout(fit_rule("programmes", BUNDLES, airline.draw(2_000, 1)), test).value.mean()
    assert earned > contracts.PUBLISHED[name][1] and earned > 0.997 * airline.informed_revenue(test).mean()


def test_what_cannot_work_is_refused_with_the_reason():
    with pytest.raises(InputError, match=r"matching with bundles\. .*can block"):
        check_guard(BUNDLES)
    with pytest.raises(InputError, match=r"matching with minimums\. Penalties can make"):
        check_guard(MINIMUMS)
    with pytest.raises(InputError, match="bundles go only with plain matching"):
        Problem(bundles=True, returning=True)
    with pytest.raises(InputError, match="inv-ff needs matches that take one resource each"):
        check_training(TrainingConfig.model_validate({"policy": {"network": "inv-ff"}}), BUNDLES)
    with pytest.raises(InputError, match="was made for matching with bundles, not for matching"):
        policies_for("bundles")["programmes"].for_problem(Problem())
