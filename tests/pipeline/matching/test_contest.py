import shutil
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest

from matchwright.data.arrays import from_matrices
from matchwright.data.seen import Seen, episode_keys
from matchwright.pipeline.matching import contest as contest_module
from matchwright.pipeline.matching.contest import Challenger, Champion, Record, _read_champion, hold_contest
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from tests.support.traps import DAY, HOUR, daily, traps


@pytest.fixture(scope="module")
def greedy():
    return fit_rule("greedy", Problem(), None)


@pytest.fixture(scope="module")
def patient():
    return fit_rule("threshold", Problem(), traps(50, seed=9))


@pytest.fixture(scope="module")
def hasty():
    """A fitted rule that plays the traps as greedy does."""
    return fit_rule("threshold", Problem(), from_matrices(np.ones((9, 1, 1)) / 2))


def with_guard(policy, expert, rho):
    return guarded(policy, make_guard(GuardSettings(rho=rho), expert, traps(50, seed=9)))


def contest(new, champion, test, record=None, **known):
    challenger = Challenger(new, test, rollout(new, test).value)
    return hold_contest(challenger, Champion(champion, **known), record or Record(), 0)


def test_only_a_clear_winner_wins(greedy, patient):
    test = traps(10)
    result = contest(patient, greedy, test)
    assert result.won
    assert result.figures["gain"] == pytest.approx(np.mean(test.value[1::2] - test.value[::2]))
    assert "trails" in contest(greedy, patient, test).reason
    assert not contest(greedy, patient, test).won
    assert not contest(patient, patient, test).won


def test_the_record_grows_by_each_new_day_once(greedy, patient, tmp_path):
    log, results = daily(traps(6)), []
    for last in (3, 3, 4, 5):  # a window of three days
        record = Record.read(tmp_path)
        results.append(contest(patient, greedy, log.take(range(last - 3, last)), record))
        record.save(tmp_path)
    assert [result.figures["days"] for result in results] == [3, 3, 4, 5]
    assert [result.won for result in results] == [False, False, False, True]


def test_small_steady_gains_do_not_win_before_a_rare_loss_could_show(greedy):
    test = daily(traps(20))
    values = rollout(greedy, test).value
    results = [
        hold_contest(Challenger(greedy, test, values * factor), Champion(greedy), Record(), 0)
        for factor in (1.01, 1.05)
    ]
    assert [result.won for result in results] == [False, True]


def test_steady_gains_do_not_win_for_a_rule_that_would_collapse_on_a_cheap_day(greedy):
    """It gains 5% on a usual day. If one day in ten has values of 0.45, it is no better than greedy."""
    usual = daily(from_matrices(np.tile([[1.0], [1.05]], (40, 1, 1))))
    result = contest(fit_rule("tests.support.traps:picky", Problem(), None), greedy, usual)
    assert (result.won, result.figures["gain"]) == (False, pytest.approx(0.05))
    assert "unusual days on which it loses 100%" in result.reason


def test_nor_for_one_that_lost_heavily_before_the_test_and_the_record_remembers_that(greedy, tmp_path):
    rule, test = fit_rule("tests.support.traps:distrustful", Problem(), None), daily(traps(20))
    values, odd_day = 1.05 * rollout(greedy, test).value, replace(traps(1), capacity=np.array([2.0]))

    def wins(*earlier):
        record = Record.read(tmp_path)
        challenger = Challenger(rule, test, values, earlier=list(earlier))
        won = hold_contest(challenger, Champion(greedy), record, 0).won
        record.save(tmp_path)
        return won

    assert [wins(traps(5)), wins(odd_day), wins(traps(5))] == [True, False, False]


def test_the_hours_of_a_day_count_once_even_in_several_runs(greedy, patient):
    log, record = daily(traps(48), apart=HOUR), Record()
    for hours in (10, 20, 30, 48):
        result = contest(patient, greedy, log.take(range(hours)), record)
    assert (result.won, result.figures["days"]) == (False, 2)


def test_a_day_counts_only_once_it_is_over(greedy, patient, monkeypatch):
    log, record, days = daily(traps(48), apart=HOUR), Record(), []

    class Clock(datetime):
        @classmethod
        def now(cls, zone):
            return datetime.fromtimestamp((20_000 * DAY + hours * HOUR) / 1e6, UTC)

    monkeypatch.setattr(contest_module, "datetime", Clock)
    for hours in (3, 27, 48):
        days.append(contest(patient, greedy, log.take(range(hours)), record).figures["days"])
    assert days == [0, 1, 2]
    assert record.gains[0] == pytest.approx(np.mean(log.value[1:48:2] - log.value[:48:2]))


def test_days_that_the_champion_learned_from_are_left_out(greedy, hasty, patient):
    log = daily(traps(20))
    test, most = log.take(range(10, 20)), Seen.of(log.take(range(16)))
    result = contest(patient, hasty, test, seen=Seen.of(log.take(range(13))))
    assert (result.won, result.figures["left_out"], result.figures["days"]) == (True, 3, 7)
    assert not contest(patient, hasty, test, seen=most).won
    assert contest(patient, greedy, test, seen=Seen.of(log)).figures["days"] == 10  # it learns nothing


def test_a_refitted_champion_is_judged_by_its_own_backtest(hasty, patient):
    log = daily(traps(10))
    held_out = dict.fromkeys(episode_keys(log.take(range(2, 10))), 4.0)
    result = contest(patient, hasty, log, seen=Seen.of(log), held_out=held_out)
    assert (result.won, result.figures["days"]) == (True, 8)
    assert result.figures["gain"] == pytest.approx(log.value[5::2].mean() - 4)
    doubled = replace(log, capacity=log.capacity * 2)
    assert contest(patient, hasty, doubled, seen=Seen.of(log), held_out=held_out).figures["days"] == 0


def test_another_policy_from_the_same_params_and_days_starts_a_new_record(greedy, hasty, patient):
    test, record = traps(10), Record()
    assert not contest(hasty, greedy, test, record).won
    assert contest(patient, greedy, test, record).won


def test_another_problem_or_a_weaker_promise_is_left_to_the_user(greedy, patient):
    other = contest(patient.for_problem(Problem(free_disposal=True)), greedy, traps(10))
    assert (other.won, other.is_for_the_user) == (False, True)
    weaker = contest(patient, with_guard(greedy, greedy, 0.5), traps(10))
    assert (weaker.won, weaker.is_for_the_user) == (False, True)
    assert "no guard" in weaker.reason


def test_a_stronger_promise_wins_though_it_earns_less(greedy, patient):
    careful, test = with_guard(patient, greedy, 1.0), traps(10)
    assert rollout(careful, test).value.sum() < rollout(patient, test).value.sum()
    result = contest(careful, patient, test)
    assert result.won
    assert "a guard of 1 x greedy" in result.reason


def test_a_version_1_record_and_backtest_open_whole(greedy, tmp_path):
    fixture, log = Path(__file__).parents[2] / "fixtures/contest-v1", daily(traps(6))
    record = Record.read(fixture)
    assert (record.gains, record.last_test, record.last_values) == ([1.5, -0.25, 2.0], "a", "b")
    assert record.counted.touches(log).tolist() == [True] * 3 + [False] * 3
    save_policy(greedy, tmp_path / "champion")
    shutil.copy(fixture / "held-out.json", tmp_path / "champion")
    assert _read_champion(tmp_path / "champion", "another recipe").held_out == {episode_keys(log)[0]: 4.5}


@pytest.mark.parametrize(("version", "levels"), [(1, [10.05] * 6), (2, [20, 20, 20, 10.05, 10.05, 10.05])])
def test_a_stored_record_goes_on(greedy, patient, version, levels):
    record = Record.read(Path(__file__).parents[2] / f"fixtures/contest-v{version}")
    assert contest(patient, greedy, daily(traps(6)), record).figures["new_days"] == 3
    assert (record.gains[:3], record.levels) == ([1.5, -0.25, 2.0], pytest.approx(levels, abs=0.05))
