"""The evaluate stage: a backtest on the test split, written as metrics, tables, plots and a report."""

from pathlib import Path

from matchwright.backtest.exports import write_decisions, write_episodes
from matchwright.backtest.pictures import draw_pictures
from matchwright.backtest.plays import play_all
from matchwright.backtest.plot_data import plot_data
from matchwright.backtest.report import render_report
from matchwright.backtest.scoring import summarise
from matchwright.backtest.settings import EvaluateSettings
from matchwright.backtest.study import Story, make_study
from matchwright.backtest.summary import Summary
from matchwright.episodes.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.files import atomic_folder, write_json
from matchwright.policies.policy import Policy
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from matchwright.simulator.optimum import Optima

HELD_OUT = "These episodes are the test split: no policy was trained, fitted or selected on them."


def evaluate(
    test: Episodes,
    optima: Optima,
    problem: Problem,
    policies: dict[str, Policy],
    selected: str,
    out: Path,
    *,
    settings: EvaluateSettings | None = None,
    train: Episodes | None = None,
    guard_settings: GuardSettings | None = None,
    tuning: Story | None = None,
    seed: int = 0,
    provenance: str = HELD_OUT,
) -> Summary:
    """Backtest `policies`, pass a verdict on the one named `selected`, and replace the folder `out`."""
    if selected not in policies:
        raise InputError(f"selected: {selected!r} is not among the policies. {suggest(selected, policies)}")
    settings = settings or EvaluateSettings()
    plays = play_all(test, optima, problem, policies, seed)
    summary = summarise(plays, settings, [selected])
    study = make_study(plays, summary, settings, guard_settings or GuardSettings(), train, tuning, provenance)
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
            names = list(plays.outcomes) if settings.decisions == "all" else [selected]
            write_decisions(plays, names, folder / "tables" / f"decisions.{settings.table_format}")
    return summary
