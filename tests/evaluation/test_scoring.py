import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import SECOND, from_matrices
from matchwright.environments.audit import AuditError
from matchwright.errors import InputError
from matchwright.evaluation.backtest import audit_sample, summarise
from matchwright.evaluation.report.study import measure_behaviour
from matchwright.evaluation.rollouts import Player, outcomes_of, roll_out_all
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem

STORED = Path(__file__).parents[1] / "fixtures" / "metrics-v1" / "metrics.json"


def test_scores_match_the_hand_solution(by_hand):
    summary = summarise(by_hand, EvaluateSettings(), ["greedy"])
    greedy, log = summary.score("greedy"), summary.score("chosen")
    assert (greedy.value.mean, summary.optimum) == pytest.approx((11 / 3, 20 / 3))
    assert greedy.ratio.mean == pytest.approx((1 / 4 + 1 + 1) / 3)
    assert (greedy.worst_ratio, greedy.worst_episode) == (1 / 4, "0")
    assert (log.value.mean, log.refused, log.role) == (pytest.approx(17 / 3), 1, "log")
    assert (summary.empty_episodes, summary.exact, summary.audited_arrivals) == (1, True, 9)
    test = summary.test("greedy", "chosen")
    assert (test.difference, test.wins, test.losses, test.ties) == (-2, 1, 1, 1)
    assert "Too few episodes" in str(reach_verdict(summary))
    assert "1 choice in your log" in str(reach_verdict(summary))


def test_behaviour_matches_the_hand_solution(by_hand):
    behaviour = measure_behaviour(by_hand, "greedy")
    greedy, log = behaviour.policies["greedy"], behaviour.policies["chosen"]
    assert behaviour.steps.tolist() == [1, 2, 3]
    assert greedy.capacity_used == pytest.approx([2 / 6, 4 / 6, 4 / 6])
    assert behaviour.optimum.capacity_used == pytest.approx([1 / 6, 3 / 6, 4 / 6])
    assert greedy.agreement_with_optimum == pytest.approx([2 / 3, 2 / 3, 2 / 3])
    assert log.agreement_with_greedy == pytest.approx([2 / 3, 1 / 3, 2 / 3])
    assert (greedy.jaccard_with_optimum, log.jaccard_with_selected) == (2 / 6, 1 / 6)
    assert log.matches == pytest.approx([2 / 3, 1 / 3])
    assert greedy.matched == 4 / 9


def test_a_replaced_match_takes_no_more_capacity():
    problem, episodes = Problem(free_disposal=True), from_matrices([[[1], [2], [3]]], capacity=2)
    policies = {"greedy": fit_rule("greedy", problem, None)}
    rollouts = roll_out_all(episodes, solve_optima(episodes, problem), problem, policies, 0)
    assert measure_behaviour(rollouts, "greedy").policies["greedy"].capacity_used.tolist() == [0.5, 1, 1]


def test_the_rival_is_the_strongest_rule_but_never_the_yardstick(random_episodes):
    train, test = random_episodes(200), random_episodes(200, seed=1)
    policies = {name: fit_rule(name, Problem(), train) for name in ("greedy", "threshold", "best-online")}
    rollouts = roll_out_all(test, solve_optima(test, Problem()), Problem(), policies, 0)
    summary = summarise(rollouts, EvaluateSettings(), ["greedy"])
    assert (summary.scores[0].name, summary.rival) == ("best-online", "threshold")
    assert summarise(rollouts, EvaluateSettings(), list(policies)).selected == "threshold"


@pytest.mark.parametrize(
    "forgery",
    [{"value": np.array([3.5, 8, 0])}, {"choice": np.array([0, 0, -1, 0, 1, -1, -1, -1, -1], np.int32)}],
)
def test_the_audit_catches_a_wrong_engine(by_hand, forgery):
    forged = replace(by_hand, outcomes={"greedy": replace(by_hand.outcomes["greedy"], **forgery)})
    with pytest.raises(AuditError):
        summarise(forged, EvaluateSettings(), ["greedy"])


def test_workers_that_share_a_policys_episodes_decide_as_one_would(random_episodes):
    episodes, calls = random_episodes(1001, arrivals=4), []
    players = {name: Player((fit_rule(name, Problem(), None),)) for name in ("ranking", "secretary")}

    def mapper(function, arguments):
        calls.extend(arguments)
        return [function(*one) for one in calls]

    shared, alone = outcomes_of(players, episodes, 7, mapper), outcomes_of(players, episodes, 7)
    assert len(calls) == 4
    for name in players:
        assert np.array_equal(shared[name].choice, alone[name].choice)
        assert np.array_equal(shared[name].value, alone[name].value)


def test_the_audit_of_a_long_episode_is_bounded(random_episodes):
    episodes = random_episodes(1, arrivals=5000)
    policies = {"greedy": fit_rule("greedy", Problem(), None)}
    rollouts = roll_out_all(episodes, solve_optima(episodes, Problem()), Problem(), policies, 0)
    assert audit_sample(rollouts, 3) == 300


def test_a_broken_promise_is_counted(by_hand):
    greedy = by_hand.policies["greedy"]
    policy = guarded(greedy, make_guard(GuardSettings(rho=0.9), greedy, by_hand.episodes))
    rollouts = roll_out_all(by_hand.episodes, by_hand.optima, Problem(), {"safe": policy}, 0)
    assert "held in all 3 episodes" in str(reach_verdict(summarise(rollouts, EvaluateSettings(), ["safe"])))
    short = replace(rollouts.outcomes["safe"], value=np.array([3.0, 7.0, 0.0]))
    summary = summarise(
        replace(rollouts, outcomes={"safe": short}), EvaluateSettings(audit_episodes=0), ["safe"]
    )
    assert "failed in 1 of 3 episodes" in str(reach_verdict(summary))


def test_a_summary_is_rebuilt_from_its_file(by_hand, tmp_path):
    summary = summarise(by_hand, EvaluateSettings(unit="€"), ["greedy"])
    summary.write(tmp_path / "metrics.json")
    assert Summary.read(tmp_path / "metrics.json") == summary


def test_version_1_opens_whole(tmp_path):
    summary = Summary.read(STORED)
    assert (summary.selected, summary.score("safe").guard.rho) == ("safe", 0.9)
    assert summary.metrics()["gain_over_chosen"] == -2
    assert all(re.fullmatch(r"[\w/-]+", key) for key in summary.metrics())
    summary.write(tmp_path / "again.json")
    assert Summary.read(tmp_path / "again.json") == summary
    assert (summary.forecast, summary.exported) == (None, "safe")


def test_version_2_opens_whole(tmp_path):
    stored = STORED.parents[1] / "metrics-v2" / "metrics.json"
    summary = Summary.read(stored)
    assert (summary.forecast, summary.walk.refitted_on) == ("learned", 9)
    summary.write(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(stored.read_text())


def test_version_3_opens_whole(tmp_path):
    stored = STORED.parents[1] / "metrics-v3" / "metrics.json"
    summary = Summary.read(stored)
    assert reach_verdict(summary).headline.startswith("No verdict: this log seems to list only")
    summary.write(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(stored.read_text())


def test_the_parts_of_a_day_are_one_piece_of_evidence():
    # In each of 24 hours, over 3 days, the threshold waits for the 9.
    start = (1_762_128_000 + 3 * 3600 * np.arange(24)) * SECOND
    episodes = from_matrices(np.tile([[1.0], [9.0]], (24, 1, 1)))
    hours = replace(episodes, time=np.repeat(start, 2), start=start, end=start + 3600 * SECOND)
    policies = {name: fit_rule(name, Problem(), episodes) for name in ("threshold", "greedy")}

    def tested(episodes):
        rollouts = roll_out_all(episodes, solve_optima(episodes, Problem()), Problem(), policies, 0)
        summary = summarise(rollouts, EvaluateSettings(), ["threshold"])
        return summary, summary.test("threshold", "greedy")

    summary, test = tested(hours)
    assert (summary.days, test.wins, test.difference, test.finding) == (3, 3, 8, "too few")
    assert "Too few days" in str(reach_verdict(summary))
    assert tested(episodes)[1].finding == "better"


@pytest.mark.parametrize(
    ("text", "message"), [('{"version": 4}', "newer"), ('{"version": 1}', "damaged"), ("{", "damaged")]
)
def test_a_newer_or_damaged_file_is_refused(tmp_path, text, message):
    (tmp_path / "metrics.json").write_text(text)
    with pytest.raises(InputError, match=message):
        Summary.read(tmp_path / "metrics.json")
