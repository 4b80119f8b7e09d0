from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import from_matrices
from matchwright.evaluation.alterations import scale_values
from matchwright.evaluation.environments.dispatch import with_fleet
from matchwright.evaluation.environments.matching import lose_resource
from matchwright.evaluation.monitoring.alarms import _lower_limit
from matchwright.evaluation.what_if.changes import with_demand
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from tests.support import frames
from tests.support.alarms import alarms, backtest, days_of


@pytest.mark.operational
@pytest.mark.parametrize("kind", frames.PROBLEMS)
def test_halved_values_and_a_lost_resource_raise_an_alarm_and_usual_days_seldom(kind):
    episodes, problem = days_of(kind, 54)
    policy = fit_rule("greedy", problem, None)
    baseline, later = backtest(policy, episodes.take(range(14))), episodes.take(range(14, 54))
    assert np.mean([bool(kinds) for kinds in alarms(policy, later, baseline)]) <= 0.05

    later = later.take(range(10))
    assert all(alarms(policy, scale_values(later, problem, 0.5), baseline))
    if kind == "dispatch":
        assert all("capacity" in kinds for kinds in alarms(policy, with_fleet(later, 2), baseline))
    else:
        assert all("resource" in kinds for kinds in alarms(policy, lose_resource(later, problem), baseline))


def heavy_tailed(count, seed):
    random = np.random.default_rng(seed)
    values = random.lognormal(0, 0.8, (count, 80, 4)) * random.lognormal(0, 0.05, (count, 1, 1))
    return from_matrices(np.where(random.random(values.shape) < 0.5, values, np.nan), 6)


@pytest.mark.parametrize("past_days", [4, 7, 30])
def test_false_alarms_stay_rare_whatever_the_backtests_length(past_days):
    policy = fit_rule("threshold", Problem(), heavy_tailed(50, 0))
    found = []
    for seed in range(1, 21):
        baseline = backtest(policy, heavy_tailed(past_days, seed))
        found += alarms(policy, heavy_tailed(25, 100 + seed), baseline)
    assert np.mean([bool(kinds) for kinds in found]) <= 0.05


def test_each_cause_is_named():
    policy, later = fit_rule("greedy", Problem(), None), heavy_tailed(3, 2)
    baseline = backtest(policy, heavy_tailed(30, 1))

    def always(episodes, played=policy):
        return set.intersection(*alarms(played, episodes, baseline))

    assert always(scale_values(later, Problem(), 2)) == {"level"}
    assert always(with_demand(later, 3, 0)) >= {"arrivals"}
    assert always(replace(later, capacity=2 * later.capacity)) == {"capacity"}
    assert always(later.with_edges(later.edge_resource != 2)) == {"resource"}  # as when it is paused
    fitted = fit_rule(
        "threshold", Problem(), later
    )  # one fitted on other values would follow the day's level
    too_picky = fitted.with_settings(cutoff=6 * fitted.settings["cutoff"])
    assert always(later, too_picky) == {"value", "ratio"}


def test_a_quiet_day_earns_less_with_no_alarm():
    policy, usual = fit_rule("greedy", Problem(), None), from_matrices(np.ones((9, 200, 1)), 500)
    assert alarms(policy, with_demand(usual, 0.7, 0), backtest(policy, usual)) == [set()] * 9


def test_a_resource_that_comes_and_goes_is_not_missed():
    policy, past = fit_rule("greedy", Problem(), None), heavy_tailed(30, 1)
    past.capacity[::8] = 0  # the first resource, on every other day
    assert not any(alarms(policy, past.take(range(6)), backtest(policy, past)))


def test_a_limit_is_students_between_its_two_stops():
    sample = np.array([9.0, 10.0, 11.0])
    student = 10 - 15.7639 * 1 * np.sqrt(4 / 3)  # t at 0.998, with 2 degrees of freedom
    assert _lower_limit(sample, nearest=0, farthest=99) == pytest.approx(student, abs=1e-3)
    assert _lower_limit(sample, nearest=0, farthest=2) == 7
    assert _lower_limit(np.full(3, 10.0), nearest=1, farthest=2) == 9
