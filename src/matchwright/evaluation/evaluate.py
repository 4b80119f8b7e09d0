"""A backtest on the test split, and its metrics, tables, plots and report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from matchwright.bounds import Optima
from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.evaluation.backtest import measure_tuning_gain, summarise
from matchwright.evaluation.report.charts import draw_pictures
from matchwright.evaluation.report.page import plot_data, render_report
from matchwright.evaluation.report.study import Story, Study, make_study
from matchwright.evaluation.report.tables import write_decisions, write_episodes
from matchwright.evaluation.rollouts import Mapper, Player, in_turn, roll_out_all, what_was_estimated
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import WalkRecord
from matchwright.files import atomic_folder, write_json
from matchwright.policies.policy import Policy
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem

HELD_OUT = "These episodes are the test split: no policy was trained, fitted or selected on them."


def evaluate(
    test: Episodes,
    optima: Optima,
    problem: Problem,
    policies: Mapping[str, Policy | Player],
    selected: str,
    *,
    settings: EvaluateSettings,
    train: Episodes | None = None,
    guard_settings: GuardSettings | None = None,
    tuning: Story | None = None,
    tuned_and_base: tuple[Policy, Policy] | None = None,
    walk: WalkRecord | None = None,
    seed: int = 0,
    provenance: str = HELD_OUT,
    mapper: Mapper = in_turn,
) -> Study:
    """Backtest `policies`, and pass a verdict on the one named `selected`."""
    if selected not in policies:
        raise InputError(f"selected: {selected!r} is not among the policies. {suggest(selected, policies)}")
    rollouts = roll_out_all(test, optima, problem, policies, seed, mapper)
    gain = measure_tuning_gain(rollouts, *tuned_and_base, mapper) if tuned_and_base else None
    summary = replace(summarise(rollouts, settings, [selected]), walk=walk, tuning_gain=gain)
    if test.estimated:
        estimates = f"{what_was_estimated(test)} were estimated from the training episodes' trips."
        summary = replace(summary, told=f"{summary.told} {estimates}")
    return make_study(
        rollouts, summary, settings, guard_settings or GuardSettings(), train, tuning, provenance, mapper
    )


def write_reports(study: Study, settings: EvaluateSettings, out: Path) -> None:
    """Replace `out`, which is a project's own folder."""
    rollouts, summary = study.rollouts, study.summary
    pictures = draw_pictures(study)

    with atomic_folder(out) as folder:
        summary.write(folder / "metrics.json")
        (folder / "report.html").write_bytes(render_report(study, pictures).encode())
        for name, rows in plot_data(study).items():
            write_json(folder / "plots" / f"{name}.json", rows)
        for name, picture in pictures.items():
            (folder / "plots" / f"{name}.svg").write_bytes(picture)
        write_episodes(rollouts, rollouts.outcomes, folder / "tables" / f"episodes.{settings.table_format}")
        if settings.decisions != "none":
            names = list(rollouts.outcomes) if settings.decisions == "all" else [summary.selected]
            write_decisions(rollouts, names, folder / "tables" / f"decisions.{settings.table_format}")
