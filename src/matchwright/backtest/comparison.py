"""A backtest of rules and saved policies on a log, with no project: what `matchwright compare` does."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal

from matchwright.backtest.lineup import Lineup, problem_of, read_folders
from matchwright.backtest.plays import CHOSEN, Plays, play_all
from matchwright.backtest.progress import solve_with_progress
from matchwright.backtest.roads import with_roads
from matchwright.backtest.scoring import summarise
from matchwright.backtest.settings import EvaluateSettings
from matchwright.backtest.summary import Summary
from matchwright.episodes.arrays import Episodes
from matchwright.episodes.splits import parse_forecast, with_forecast
from matchwright.episodes.tables import read_episodes, source_files
from matchwright.episodes.travel import with_estimates
from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.inputs import Inputs
from matchwright.policies.guard import check_guard
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem


@dataclass(frozen=True)
class ComparisonResult:
    summary: Summary
    plays: Plays
    names: tuple[str, ...]  # of the policies compared, in the order given
    against: str | None
    settings: EvaluateSettings
    guard: GuardSettings
    train: Episodes | None
    provenance: str

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        summary = self.summary
        content: dict[str, Any] = {
            "episodes": summary.episodes,
            "forecast": summary.forecast,
            "told": summary.told,
            "optimum": {"value": summary.optimum, "exact": summary.exact},
            "policies": [self._figures(name) for name in self.names],
        }
        if summary.days:
            content["days"] = summary.days
        if self.against is not None:
            content["against"] = self._figures(self.against)
        return content

    def _figures(self, name: str) -> dict[str, Any]:
        score = self.summary.score(name)
        entry: dict[str, Any] = {
            "name": name,
            "value": score.value.mean,
            "ratio": score.ratio.mean,
            "worst_ratio": score.worst_ratio,
        }
        entry |= _given(served=score.served, wait=score.wait)
        if score.guard:
            entry["guard"] = asdict(score.guard)
        if score.role == "log":
            entry["refused"] = score.refused
        if test := self.summary.test(name, self.against):
            entry["test"] = asdict(test) | {"finding": test.finding}
        return entry

    def write_decisions(self, file: Path) -> None:
        from matchwright.backtest.exports import write_decisions

        write_decisions(self.plays, dict.fromkeys(self.names), file)

    def write_results(self, file: Path) -> None:
        from matchwright.backtest.exports import write_episodes

        names = self.names if self.against is None else (*self.names, self.against)
        write_episodes(self.plays, dict.fromkeys(names), file)

    def write_report(self, file: Path) -> None:
        """This runs the stress tests, which take longer than the comparison."""
        from matchwright.backtest.pictures import draw_pictures
        from matchwright.backtest.report import render_report
        from matchwright.backtest.study import make_study

        study = make_study(
            self.plays, self.summary, self.settings, self.guard, self.train, None, self.provenance
        )
        write_bytes(file, render_report(study, draw_pictures(study)).encode())


def compare(
    data: Any,
    policies: Sequence[str] | None = None,
    *,
    inputs: Inputs,
    fit: Any = None,
    against: str | None = None,
    seed: int = 0,
    ties: Literal["first", "random"] = "first",
    forecast: str | int = "learned",
    rho: float | None = None,
    slack: float | None = None,
    expert: str | None = None,
    unit: str = "",
    audit: int | None = None,
    decisions: Path | None = None,
    results: Path | None = None,
    report: Path | None = None,
) -> ComparisonResult:
    """The keywords are the command's flags. Mistakes that need no data are found before it is read."""
    _check_guard_flags(rho, slack, expert)
    settings = EvaluateSettings(**_given(unit=unit, audit_episodes=audit))
    guard = GuardSettings(**_given(rho=rho, slack=slack, expert=expert))
    try:
        told = parse_forecast(forecast)
    except InputError as error:
        raise InputError(f"--forecast: {error}") from None
    opponents, has_fit = [] if against is None else [against], fit is not None
    saved = read_folders(policies or [], "--policy", has_fit) | read_folders(opponents, "--against", has_fit)
    problem = inputs.problem() if inputs.problem_given else problem_of(saved)
    if rho:
        _check_guard(problem)
    saved |= read_folders([guard.expert], "--expert", has_fit)
    sources = [inputs.source(data), *([inputs.fit_source(fit, data)] if has_fit else [])]
    read = [file for source in sources for file in source_files(source, Path())]
    _check_outputs({"--decisions": decisions, "--results": results, "--report": report}, read)

    episodes = read_episodes(sources[0], problem)
    is_fitted_on_data = has_fit and sources[0] == sources[1]
    train = episodes if is_fitted_on_data else read_episodes(sources[1], problem) if has_fit else None
    episodes = with_forecast(episodes, told, train)
    if train is not None:
        train = with_estimates(with_forecast(train, told, train), train)
    episodes, estimates = with_roads(episodes, train, saved)

    lineup = Lineup(problem, episodes, train, saved, seed, ties)
    names = list(policies or lineup.default_names())
    players = lineup.policies(names)
    if rho is not None:
        players = lineup.with_guard(players, guard)
    players |= lineup.policies(name for name in opponents if name not in names)
    plays = play_all(episodes, solve_with_progress(episodes, problem), problem, players, seed)
    summary = summarise(plays, settings, names, against, told)
    summary = replace(summary, told=f"{summary.told} {estimates}".strip())
    provenance = _provenance(fit, is_fitted_on_data)
    result = ComparisonResult(summary, plays, tuple(names), against, settings, guard, train, provenance)

    if decisions:
        result.write_decisions(decisions)
    if results:
        result.write_results(results)
    if report:
        result.write_report(report)
    return result


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _check_guard_flags(rho: float | None, slack: float | None, expert: str | None) -> None:
    if rho is not None and not 0 <= rho <= 1:
        raise InputError(f"--rho: {rho} is no share of the expert's value. Give a number from 0 to 1.")
    if slack is not None and not 0 <= slack < math.inf:
        raise InputError(f"--slack: {slack} will not do. Give a finite value of 0 or more.")
    if rho is None and (slack is not None or expert is not None):
        raise InputError("--slack and --expert describe a guard. Add --rho, such as --rho 0.8.")
    if expert == CHOSEN:
        raise InputError("--expert: 'chosen' cannot decide new arrivals. Name a rule, such as greedy.")


def _check_guard(problem: Problem) -> None:
    try:
        check_guard(problem)
    except InputError as error:
        raise InputError(str(error).replace("guard.rho", "--rho")) from None


def _check_outputs(outputs: dict[str, Path | None], read: list[Path]) -> None:
    taken = {file.resolve(): "part of the input" for file in read}
    for flag, file in outputs.items():
        if file is None:
            continue
        if file.is_symlink():  # the atomic write would replace the link itself, even /dev/stdout
            raise InputError(f"{flag}: {str(file)!r} is a link. Name an ordinary file to write.")
        if file.exists() and not file.is_file():
            raise InputError(f"{flag}: {str(file)!r} is not an ordinary file. Name a file to write.")
        if blocker := next((parent for parent in file.parents if parent.is_file()), None):
            raise InputError(f"{flag}: {str(blocker)!r} is a file, not a folder. Choose another path.")
        if file.resolve() in taken:
            raise InputError(f"{flag}: {str(file)!r} is {taken[file.resolve()]}. Choose another name.")
        taken[file.resolve()] = f"also the file of {flag}"


def _provenance(fit: object, is_fitted_on_data: bool) -> str:
    text = "The winner was picked on these same episodes, and a saved policy may have been trained on them."
    if is_fitted_on_data:
        return f"{text} The rules were fitted on them too, which flatters the rules."
    return f"{text} No rule was fitted." if fit is None else f"{text} The rules were fitted on {fit}."
