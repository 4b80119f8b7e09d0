"""The evaluate stage: the backtest on the test split, on which nothing trained or selected."""

import numpy as np

from matchwright.backtest.evaluate import HELD_OUT, evaluate
from matchwright.episodes.arrays import Episodes
from matchwright.episodes.seen import Seen
from matchwright.policies.store import read_policy
from matchwright.project.steps.select import candidates, selected_name
from matchwright.project.steps.stored import stored_episodes, stored_optima
from matchwright.simulator.optimum import Optima
from matchwright.tuning import read_journal, story
from matchwright.workflow import history
from matchwright.workflow.layout import JOURNAL
from matchwright.workflow.progress import say
from matchwright.workflow.run import Run


def evaluate_policies(run: Run) -> None:
    """Write the metrics, plots, tables and report to reports/."""
    layout, policies = run._layout, candidates(run)
    selected, exported = selected_name(layout.policy), read_policy(layout.policy)
    if exported.guard:
        selected += "+guard"
    policies[selected] = exported
    test, optima, provenance = _unseen_test(run)
    evaluate(
        test,
        optima,
        run.problem,
        policies,
        selected,
        layout.reports,
        settings=run.params.evaluate,
        train=stored_episodes(run, "train"),
        guard_settings=run.params.guard,
        tuning=story(read_journal(layout.tuned / JOURNAL)),
        seed=run.params.seed,
        provenance=provenance,
    )


def _unseen_test(run: Run) -> tuple[Episodes, Optima, str]:
    """Weights that began as a champion's have learned from its episodes, which may now be in the test."""
    test, optima = stored_episodes(run, "test"), stored_optima(run, "test")
    is_seen = Seen.read(history.start_folder(run.root)).touches(test)
    if not is_seen.any():
        return test, optima, HELD_OUT
    if is_seen.all():
        caveat = "The network started from a policy that learned from every test episode, which flatters it."
        say(f"warning: {caveat}")
        return test, optima, caveat
    omission = f"{is_seen.sum():,} test episodes are left out, since the starting policy learned from them"
    run._note(omission)
    unseen = np.flatnonzero(~is_seen)
    return test.take(unseen), optima.take(test, unseen), f"{HELD_OUT} {omission}."
