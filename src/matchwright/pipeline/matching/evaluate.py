"""The evaluate stage: the backtest on the test split, which no policy saw before it played it."""

from collections.abc import Mapping
from dataclasses import replace

from matchwright.data import seen
from matchwright.evaluation import backtest
from matchwright.evaluation.report.page import write_reports
from matchwright.evaluation.report.study import Study, make_study
from matchwright.evaluation.rollouts import Rollouts
from matchwright.evaluation.selection import Selection
from matchwright.evaluation.summary import TuningGain
from matchwright.layout import JOURNAL
from matchwright.pipeline import history
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.stored import BASE_NETWORK, stored_episodes, stored_optima
from matchwright.pipeline.run import Run
from matchwright.policies.policy import Policy
from matchwright.policies.store import read_policy
from matchwright.tuning import read_journal, story

_HELD_OUT = "These episodes are the test split: no policy was trained, fitted or selected on them."
_WALKED = "Each of these episodes was played before any policy was trained, fitted or selected on it."
_UNKNOWN_START = (
    "The network started from the weights of --start-from, and what those learned from is not recorded. "
    "If they saw these episodes, it is flattered."
)


def run_backtest(run: Run[Params], candidates: Mapping[str, Policy], selection: Selection) -> Study:
    """Roll out every policy on the test split, audit it, stress it, and pass a verdict on the selected one.

    Args:
        run: The project.
        candidates: The rules and the network, by name.
        selection: What the select stage chose.
    """
    test, params, start = stored_episodes(run, "test"), run.params, history.start_folder(run.root)
    # Weights that began as a champion's have learned from its episodes, which may now be in the test.
    is_recorded = (start / seen.FILE).exists()
    asked = backtest.Backtest(
        test,
        stored_optima(run, "test"),
        run.problem,
        selection.players(candidates),
        candidates=[selection.label],
        against=params.rivals.incumbent,
        is_incumbent=True,
        settings=params.evaluate,
        seed=params.seed,
        learned=seen.Seen.read(start).touches(test) if is_recorded else None,
        caution=_UNKNOWN_START if start.exists() and not is_recorded else "",
        train=stored_episodes(run, "train"),
        guard=params.guard,
        provenance=_WALKED if selection.blocks else _HELD_OUT,
    )
    findings = backtest.run(asked, run.workers.map)
    summary = replace(
        findings.summary,
        walk=selection.walk_record(findings.tested.episodes),
        tuning_gain=_tuning_gain(run, findings.tested),
    )
    tuning = story(read_journal(run.layout.tuned / JOURNAL))
    return make_study(replace(findings, summary=summary), tuning, run.workers.map)


def store_reports(run: Run[Params], study: Study) -> None:
    """Write the metrics, plots, tables and report to reports/."""
    run.stop_workers()  # Their memory and that of the charts would add up to the run's peak.
    write_reports(study, run.params.evaluate, run.layout.reports)


def _tuning_gain(run: Run[Params], rollouts: Rollouts) -> TuningGain | None:
    """The tune stage exports the base config's network too, if that trained to the end."""
    tuned, base = run.layout.tuned, run.layout.tuned / BASE_NETWORK
    if not base.exists():
        return None
    return backtest.measure_tuning_gain(rollouts, read_policy(tuned), read_policy(base), run.workers.map)
