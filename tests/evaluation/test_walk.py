from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.data.splits import SplitSettings, split_episodes, with_forecast
from matchwright.evaluation.backtest import Backtest, run
from matchwright.evaluation.report.page import render_report
from matchwright.evaluation.report.study import make_study
from matchwright.evaluation.selection import Criteria, choose, read_selection, walk_forward, write_selection
from matchwright.evaluation.verdict import reach_verdict
from matchwright.policies.guard import make_guard
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import fingerprint
from matchwright.problems import Problem

RULES = ("greedy", "threshold")


def days(*pairs):
    """One slot a day, and two arrivals."""
    return from_matrices(np.array(pairs, float)[:, :, None])


def walked(episodes, **keywords):
    splits = split_episodes(episodes, SplitSettings())
    candidates = {name: fit_rule(name, Problem(), splits.train) for name in RULES}
    validation, test = (solve_optima(part, Problem()) for part in (splits.validation, splits.test))
    optimum = np.concatenate([validation.value, test.value])
    selection = walk_forward(candidates, splits, optimum, Criteria(**keywords))
    findings = run(Backtest(splits.test, test, Problem(), selection.players(candidates), [selection.label]))
    summary = replace(findings.summary, walk=selection.walk_record(splits.test))
    return selection, replace(findings, summary=summary), summary


@pytest.mark.parametrize(("count", "blocks"), [(14, (3, 2, 2, 2)), (21, (4, 4, 3, 3))])
def test_two_or_three_weeks_get_a_verdict(count, blocks):
    selection, _, summary = walked(days(*[(10, 11)] * count))
    assert (selection.label, summary.walk.block_sizes, selection.refitted_on) == ("threshold", blocks, count)
    assert str(reach_verdict(summary)).startswith("threshold beats greedy by 10.0%.")
    assert "Its figures are those of its earlier fits" in str(reach_verdict(summary))


def test_a_block_is_chosen_and_fitted_for_before_it_is_seen():
    # For 8 days the first arrival is the best, so the rules tie. Then waiting pays.
    selection, findings, summary = walked(days(*[(2, 1)] * 8, *[(1, 9)] * 6))
    assert summary.walk.choices == ("greedy", "greedy", "greedy", "threshold")
    assert findings.tested.outcomes["threshold"].value.tolist() == [2, 2, 2, 1, 1, 9, 9, 9, 9]
    assert findings.tested.outcomes["best-to-date"].value.tolist() == [2, 2, 2, 1, 1, 1, 1, 9, 9]
    assert [value for block in selection.blocks for value in block.values] == [2, 2, 2, 1, 1, 1, 1, 9, 9]
    assert (summary.selected, summary.exported) == ("threshold", "threshold")


@pytest.mark.parametrize("rho", [0, 0.1])
def test_after_a_switch_the_verdict_and_the_charts_are_about_the_exported_policy(rho):
    greedy, name = fit_rule("greedy", Problem(), None), "threshold+guard" if rho else "threshold"
    selection, findings, summary = walked(
        days(*[(2, 1)] * 8, *[(1, 9)] * 6),
        make_guard=lambda known: make_guard(GuardSettings(rho=rho, slack=9), greedy, known),
    )
    assert (selection.policy.name, summary.selected) == ("threshold", name)
    verdict = reach_verdict(summary)
    assert name in verdict.headline and "best-to-date" not in verdict.headline + summary.rival
    assert "(greedy, greedy, greedy, threshold) earned 3.11" in verdict.points["How it was tested"]
    study = make_study(findings)
    assert study.rollouts.outcomes[study.pair[0]].value.tolist() == [2, 2, 2, 1, 1, 9, 9, 9, 9]
    page = render_report(study, {})
    assert f"”, {name} reaches " in page and f"How does {name} decide?" in page


def candidates_on(episodes):
    rules = {name: fit_rule(name, Problem(), episodes) for name in ("threshold", "greedy")}
    return rules, episodes, episodes, solve_optima(episodes, Problem()).value


def test_a_policy_that_collapses_under_stress_loses_to_an_equal_one_that_does_not():
    # The cut-off gains a little on the rare days of (10, 11), and takes nothing at all once the values fall.
    log = days((10, 11), *[(11, 11)] * 12, (10, 11))
    selection = walked(log)[0]
    assert selection.ratios["threshold"] > selection.ratios["greedy"]
    assert (selection.name, list(selection.passed_over)) == ("greedy", ["threshold"])

    rare = candidates_on(days((10, 11), *[(11, 11)] * 19))
    assert (choose(*rare, Criteria()).name, choose(*rare, Criteria("threshold")).name) == RULES
    assert choose(*candidates_on(days(*[(10, 11)] * 20)), Criteria()).name == "threshold"


def test_later_days_change_no_earlier_block_but_reach_the_export(random_episodes):
    episodes = random_episodes(14)
    changed = replace(episodes, value=episodes.value * np.where(episodes.edge_rows() >= 12 * 4, 50, 1))
    one, other = (walked(log, wanted="threshold")[0] for log in (episodes, changed))
    assert [fingerprint(block.policy) for block in one.blocks] == [
        fingerprint(b.policy) for b in other.blocks
    ]
    assert fingerprint(other.policy) != fingerprint(one.policy)
    assert fingerprint(one.policy) == fingerprint(
        fit_rule("threshold", Problem(), with_forecast(episodes, "learned"))
    )


def test_each_block_keeps_a_promise_that_rests_on_earlier_days(tmp_path):
    greedy = fit_rule("greedy", Problem(), None)
    selection, _, summary = walked(
        days(*[(day, 2 * day) for day in range(1, 15)]),
        wanted="threshold",
        make_guard=lambda known: make_guard(GuardSettings(rho=0.5), greedy, known),
    )
    policies = [*(block.policy for block in selection.blocks), selection.policy]
    assert [policy.guard.largest_rate[-1] for policy in policies] == [10, 16, 20, 24, 28]
    assert summary.score("threshold+guard").guard.breaches == 0

    write_selection(selection, tmp_path / "policy")
    again = read_selection(tmp_path / "policy")
    assert [fingerprint(block.policy) for block in again.blocks] == list(map(fingerprint, policies[:-1]))
    assert [block.values for block in again.blocks] == [block.values for block in selection.blocks]


def test_version_2_of_the_selection_opens():
    selection = read_selection(Path(__file__).parents[1] / "fixtures" / "selection-v2")
    assert (selection.name, selection.refitted_on) == ("threshold", 3)
    assert [(block.episode_ids, block.values) for block in selection.blocks] == [(("2",), (11,))]
