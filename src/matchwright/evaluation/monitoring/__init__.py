"""What `matchwright monitor` does."""

from pathlib import Path

import numpy as np

from matchwright.data.arrays import SECOND
from matchwright.data.days import day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.lineup import check_outputs
from matchwright.evaluation.monitoring.alarms import (
    FEWEST_DAYS,
    Alarm,
    Baseline,
    judge,
    log_baseline,
    project_baseline,
)
from matchwright.evaluation.monitoring.report import ServedReport
from matchwright.evaluation.wording import counted
from matchwright.inputs import Inputs
from matchwright.serving.clock import now
from matchwright.serving.database import open_database
from matchwright.serving.export import Served, read_served

_HOUR = 3600 * SECOND


def monitor(
    state: Path,
    log: str | None,
    inputs: Inputs,
    *,
    last: int,
    alert_on: int,
    max_age: float | None,
    report: Path | None,
) -> ServedReport:
    """The `last` closed episodes in `state`, against `log` or else the project in the current folder."""
    if log is None and inputs.keywords():
        flag = "--" + next(iter(inputs.keywords())).replace("_", "-")
        raise InputError(f"{flag} describes the log of --baseline. Give that too, or leave the flag out.")
    if max_age is not None and not max_age > 0:
        raise InputError(f"--max-age: {max_age:g} is no age. Give a number of hours above 0.")
    check_outputs({"--report": report}, None if log is None else inputs.source(log))
    if report and report.resolve() == state.resolve():
        raise InputError(f"--report: {str(report)!r} is the server's state. Choose another name.")

    served = read_served(state, last=last)
    if log is None:
        baseline = project_baseline(Path(), served.problem, served.policies)
        baseline = _without_newest_days(baseline, served, alert_on)
    else:
        baseline = log_baseline(log, inputs, served.problem, served.policies)
    judgement, silence = judge(served, baseline), _silence(state, served, baseline, max_age)
    found = ServedReport(judgement, served.problem, baseline.source, alert_on, silence)
    if report:
        found.write_report(report)
    return found


def _without_newest_days(baseline: Baseline, served: Served, count: int) -> Baseline:
    """A project that learns from what was served tests on it too, and a day cannot stray from itself."""
    days = day_numbers(served.episodes)
    newest = {served.episodes.episode_ids[index] for index in np.flatnonzero(days > days.max() - count)}
    kept = [number for number, name in enumerate(baseline.episodes.episode_ids) if name not in newest]
    days_left = len(np.unique(day_numbers(baseline.episodes)[kept]))
    return (
        baseline.take(kept) if days_left >= FEWEST_DAYS and len(kept) < len(baseline.episodes) else baseline
    )


def _silence(state: Path, served: Served, baseline: Baseline, max_age: float | None) -> list[Alarm]:
    """A day with no arrival, or no episode, has no figures that could stray."""
    with open_database(state, to_serve=False) as database:
        newer = [row for row in database.episodes(False) if row.number > served.rows[-1].number]
        empty = [row for row in newer if next(database.decisions(row), None) is None]
    alarms = []
    if empty and baseline.episodes.arrival_counts.all():
        alarms.append(Alarm("silence", f"The newest {counted(len(empty), 'episode')} had no arrival."))
    hours = (now() - max(row.closed or 0 for row in served.rows)) / _HOUR
    if max_age is not None and hours > max_age:
        alarms.append(Alarm("silence", f"No episode with arrivals has been closed for {hours:,.1f} hours."))
    return alarms
