"""The evaluate stage: the backtest on the test split, which no policy saw before it played it."""

from collections.abc import Mapping

import numpy as np

from matchwright.bounds import Optima
from matchwright.data import seen
from matchwright.data.arrays import Episodes
from matchwright.evaluation.evaluate import HELD_OUT, evaluate, write_reports
from matchwright.evaluation.report.study import Study
from matchwright.evaluation.selection import Selection
from matchwright.layout import JOURNAL
from matchwright.pipeline import history
from matchwright.pipeline.matching.run import Run
from matchwright.pipeline.matching.steps.stored import BASE_NETWORK, stored_episodes, stored_optima
from matchwright.pipeline.progress import say
from matchwright.policies.policy import Policy
from matchwright.policies.store import read_policy
from matchwright.tuning import read_journal, story

_WALKED = "Each of these episodes was played before any policy was trained, fitted or selected on it."
_UNKNOWN_START = (
    "This run used no test episode before testing on it. But the network started from the weights of "
    "--start-from, and what those learned from is not recorded. If they saw these episodes, it is flattered."
)
_SEEN_START = "The network started from a policy that learned from every test episode, which flatters it."


def run_backtest(run: Run, candidates: Mapping[str, Policy], selection: Selection) -> Study:
    """Play every policy on the test split, audit it, stress it, and pass a verdict on the selected one."""
    test, optima, provenance = _unseen_test(run, _WALKED if selection.blocks else HELD_OUT)
    return evaluate(
        test,
        optima,
        run.problem,
        selection.players(candidates),
        selection.label,
        settings=run.params.evaluate,
        train=stored_episodes(run, "train"),
        guard_settings=run.params.guard,
        tuning=story(read_journal(run.layout.tuned / JOURNAL)),
        tuned_and_base=_tuned_and_base(run),
        walk=selection.walk_record(test),
        seed=run.params.seed,
        provenance=provenance,
        mapper=run.workers.map,
    )


def store_reports(run: Run, study: Study) -> None:
    """Write the metrics, plots, tables and report to reports/."""
    write_reports(study, run.params.evaluate, run.layout.reports)


def _tuned_and_base(run: Run) -> tuple[Policy, Policy] | None:
    """The tune stage exports the base config's network too, if that trained to the end."""
    base = run.layout.tuned / BASE_NETWORK
    return (read_policy(run.layout.tuned), read_policy(base)) if base.exists() else None


def _unseen_test(run: Run, assurance: str) -> tuple[Episodes, Optima, str]:
    """Weights that began as a champion's have learned from its episodes, which may now be in the test."""
    test, optima = stored_episodes(run, "test"), stored_optima(run, "test")
    start = history.start_folder(run.root)
    if start.exists() and not (start / seen.FILE).exists():
        run.note("what the weights of --start-from learned from is unknown")
        return test, optima, _UNKNOWN_START
    is_seen = seen.Seen.read(start).touches(test)
    if not is_seen.any():
        return test, optima, assurance
    if is_seen.all():
        say(f"warning: {_SEEN_START}")
        return test, optima, _SEEN_START
    omission = f"{is_seen.sum():,} test episodes are left out, since the starting policy learned from them"
    run.note(omission)
    unseen = np.flatnonzero(~is_seen)
    return test.take(unseen), optima.take(test, unseen), f"{assurance} {omission}."
