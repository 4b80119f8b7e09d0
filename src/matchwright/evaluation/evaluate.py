"""A backtest on the test split, and its metrics, tables, plots and report."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from matchwright.bounds import Optima
from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.evaluation.players import Mapper, Player, in_turn
from matchwright.evaluation.plays import play_all
from matchwright.evaluation.report.page import render_report
from matchwright.evaluation.report.pictures import draw_pictures
from matchwright.evaluation.report.plot_data import plot_data
from matchwright.evaluation.report.study import Story, Study, make_study
from matchwright.evaluation.report.tables import write_decisions, write_episodes
from matchwright.evaluation.scoring import measure_tuning_gain, summarise
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import WalkRecord
from matchwright.evaluation.told import what_was_estimated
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
    plays = play_all(test, optima, problem, policies, seed, mapper)
    gain = measure_tuning_gain(plays, *tuned_and_base, mapper) if tuned_and_base else None
    summary = replace(summarise(plays, settings, [selected]), walk=walk, tuning_gain=gain)
    if test.estimated:
        estimates = f"{what_was_estimated(test)} were estimated from the training episodes' trips."
        summary = replace(summary, told=f"{summary.told} {estimates}")
    return make_study(
        plays, summary, settings, guard_settings or GuardSettings(), train, tuning, provenance, mapper
    )


def write_reports(study: Study, settings: EvaluateSettings, out: Path) -> None:
    """Replace `out`, which is a project's own folder."""
    plays, summary = study.plays, study.summary
    pictures = draw_pictures(study)

    with atomic_folder(out) as folder:
        summary.write(folder / "metrics.json")
        (folder / "report.html").write_bytes(render_report(study, pictures).encode())
        for name, rows in plot_data(study).items():
            write_json(folder / "plots" / f"{name}.json", rows)
        for name, picture in pictures.items():
            (folder / "plots" / f"{name}.svg").write_bytes(picture)
        write_episodes(plays, plays.outcomes, folder / "tables" / f"episodes.{settings.table_format}")
        if settings.decisions != "none":
            names = list(plays.outcomes) if settings.decisions == "all" else [summary.selected]
            write_decisions(plays, names, folder / "tables" / f"decisions.{settings.table_format}")
