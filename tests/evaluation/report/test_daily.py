import pytest

from matchwright.bounds import solve_optima
from matchwright.evaluation.report.study import measure_forecasts
from matchwright.evaluation.rollouts import roll_out_all
from matchwright.policies.rules import fit_rule


@pytest.mark.parametrize("kind", ["clock", "returning", "dispatch"])
def test_each_day_has_the_forecast_from_training_beside_what_came(kind, timed_episodes):
    episodes, problem = timed_episodes(kind, days=6)
    train, test = episodes.take(range(4)), episodes.take([4, 5])
    policies = {"greedy": fit_rule("greedy", problem, train)}
    rollouts = roll_out_all(test, solve_optima(test, problem), problem, policies, 0)
    at_the_start = measure_forecasts(rollouts, "greedy")[:, 0]
    assert at_the_start == pytest.approx([train.arrival_counts.mean()] * 2, rel=0.15)
    assert all(at_the_start != test.arrival_counts)


def test_episodes_of_one_known_length_get_no_rows(by_hand):
    assert not len(measure_forecasts(by_hand, "greedy"))
