"""What `matchwright monitor` does."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np

from matchwright.bounds import load_optima
from matchwright.data.arrays import SECOND
from matchwright.data.store import load_episodes
from matchwright.data.wall_clock import day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.lineup import (
    Contender,
    RuleOptions,
    check_outputs,
    finished_project,
    flag_of,
    read_lineup,
)
from matchwright.evaluation.monitoring.alarms import FEWEST_DAYS, Alarm, Baseline, judge, values_of
from matchwright.evaluation.monitoring.report import ServedReport
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.rollouts import lacks_forecast, player_for
from matchwright.evaluation.selection import read_record
from matchwright.evaluation.wording import counted
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.store import fingerprint, read_policy
from matchwright.problems import Problem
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
    """Hold the `last` episodes in a server's `state` against a backtest, as the command's flags say.

    That is on the `log`, or else on the test split of the project in the current folder.
    """
    if log is None and inputs.keywords():
        flag = flag_of(next(iter(inputs.keywords())))
        raise InputError(f"{flag} describes the log of --baseline. Give that too, or leave the flag out.")
    if max_age is not None and not max_age > 0:
        raise InputError(f"--max-age: {max_age:g} is no age. Give a number of hours above 0.")
    check_outputs({"--report": report}, None if log is None else inputs.source(log))
    if report and report.resolve() == state.resolve():
        raise InputError(f"--report: {str(report)!r} is the server's state. Choose another name.")

    served = read_served(state, last=last)
    if log is None:
        baseline = _project_baseline(Path(), served.problem, served.policies)
        baseline = _without_newest_days(baseline, served, alert_on)
    else:
        baseline = _log_baseline(log, inputs, served.problem, served.policies)
    judgement, silence = judge(served, baseline), _silence(state, served, baseline, max_age)
    found = ServedReport(judgement, served.problem, baseline.source, alert_on, silence)
    if report:
        found.write_report(report)
    return found


def _project_baseline(root: Path, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    layout = finished_project(root, "a log of earlier days with --baseline DATA")
    exported = read_policy(layout.policy)
    if exported.problem != problem:
        raise InputError(
            f"{root.resolve()} is a project for {exported.problem}, and what was served is {problem}. "
            "Name a log of earlier days with --baseline DATA."
        )
    test = load_episodes(layout.split("test") / "episodes")
    blocks = read_record(layout.policy).get("blocks", ())
    walked = {name: value for block in blocks for name, value in block["values"].items()}
    values = {}
    for key, policy in policies.items():
        # After a walk forward the export has seen the test, and the walk's own values are the honest ones.
        if fingerprint(policy) == fingerprint(exported) and walked.keys() >= set(test.episode_ids):
            values[key] = np.array([walked[name] for name in test.episode_ids])
        else:
            values[key] = values_of(policy, test)
    return Baseline(test, load_optima(layout.split("test") / "optima"), values, "the project's test split")


def _log_baseline(data: str, inputs: Inputs, problem: Problem, policies: Mapping[str, Policy]) -> Baseline:
    if inputs.problem(problem) != problem:
        raise InputError(
            f"--problem: the flags describe {inputs.problem(problem)}, and what was served is {problem}. "
            "Leave them out."
        )
    newest_first = {key: Contender(policies[key]) for key in reversed(list(policies))}
    episodes = read_lineup(inputs, data, None, problem, newest_first, RuleOptions()).episodes
    values = {key: values_of(policy, episodes) for key, policy in policies.items()}
    baseline = Baseline(episodes, solve_with_progress(episodes, problem), values, data)
    lacking = [lacks_forecast(player_for(policy, episodes), episodes, 0) for policy in policies.values()]
    if len(episodes) == 1 or not np.any(lacking):
        return baseline
    return baseline.take(np.flatnonzero(~np.any(lacking, axis=0)).tolist())


def _without_newest_days(baseline: Baseline, served: Served, count: int) -> Baseline:
    """A project that learns from what was served tests on it too, and a day cannot stray from itself."""
    days = day_numbers(served.episodes)
    newest = {served.episodes.episode_ids[index] for index in np.flatnonzero(days > days.max() - count)}
    kept = [number for number, name in enumerate(baseline.episodes.episode_ids) if name not in newest]
    days_left = len(np.unique(day_numbers(baseline.episodes)[kept]))
    return baseline.take(kept) if days_left >= FEWEST_DAYS else baseline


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
