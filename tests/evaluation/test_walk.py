from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from matchwright.bounds import solve_optima
from matchwright.data.arrays import from_matrices
from matchwright.data.splits import SplitSettings, split_episodes, with_forecast
from matchwright.evaluation.backtest import summarise
from matchwright.evaluation.evaluate import evaluate
from matchwright.evaluation.report.page import render_report
from matchwright.evaluation.rollouts import roll_out_all
from matchwright.evaluation.selection import read_selection, walk_forward, write_selection
from matchwright.evaluation.settings import EvaluateSettings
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
    selection = walk_forward(candidates, splits, validation.value, test.value, **keywords)
    rollouts = roll_out_all(splits.test, test, Problem(), selection.players(candidates), 0)
    summary = summarise(rollouts, EvaluateSettings(), [selection.label])
    return selection, rollouts, replace(summary, walk=selection.walk_record(splits.test))


@pytest.mark.parametrize(("count", "blocks"), [(14, (3, 2, 2, 2)), (21, (4, 4, 3, 3))])
def test_two_or_three_weeks_get_a_verdict(count, blocks):
    selection, _, summary = walked(days(*[(10, 11)] * count))
    assert (selection.label, summary.walk.block_sizes, selection.refitted_on) == ("threshold", blocks, count)
    assert str(reach_verdict(summary)).startswith("threshold beats greedy by 10.0%.")
    assert "the figures are those of this procedure" in str(reach_verdict(summary))


def test_a_block_is_chosen_and_fitted_for_before_it_is_seen():
    # For 8 days the first arrival is the best, so the rules tie. Then waiting pays.
    selection, rollouts, summary = walked(days(*[(2, 1)] * 8, *[(1, 9)] * 6))
    assert summary.walk.choices == ("greedy", "greedy", "greedy", "threshold")
    assert rollouts.outcomes["threshold"].value.tolist() == [2, 2, 2, 1, 1, 9, 9, 9, 9]
    assert rollouts.outcomes["best-to-date"].value.tolist() == [2, 2, 2, 1, 1, 1, 1, 9, 9]
    assert [value for block in selection.blocks for value in block.values] == [2, 2, 2, 1, 1, 1, 1, 9, 9]
    assert (summary.selected, summary.exported) == ("best-to-date", "threshold")


def test_the_weak_spot_is_that_of_the_exported_policy():
    selection, rollouts, summary = walked(days(*[(2, 1)] * 8, *[(1, 9)] * 6))
    played = (rollouts.episodes, rollouts.optima, Problem(), rollouts.players, selection.label)
    page = render_report(evaluate(*played, settings=EvaluateSettings(), walk=summary.walk), {})
    assert "”, threshold reaches " in page
    assert "a rival clearly beats threshold." in page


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
