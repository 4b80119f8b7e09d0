"""A backtest of rules and saved policies on a log, with no project: what `matchwright compare` does."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from matchwright.backtest.comparison.flags import (
    check_flags,
    check_guard_flags,
    check_guard_suits,
    check_outputs,
    read_forecast_flag,
)
from matchwright.backtest.comparison.lineup import (
    Entry,
    Ties,
    finished_policies,
    name_entries,
    problem_of,
    read_lineup,
    resolve_entries,
)
from matchwright.backtest.comparison.progress import solve_with_progress
from matchwright.backtest.plays import Plays, play_all
from matchwright.backtest.scoring import summarise
from matchwright.backtest.settings import EvaluateSettings
from matchwright.backtest.summary import Summary
from matchwright.episodes.arrays import Episodes
from matchwright.episodes.tables.settings import Source
from matchwright.files import write_bytes
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.settings import GuardSettings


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
        from matchwright.backtest.report.tables import write_decisions

        write_decisions(self.plays, dict.fromkeys(self.names), file)

    def write_results(self, file: Path) -> None:
        from matchwright.backtest.report.tables import write_episodes

        names = self.names if self.against is None else (*self.names, self.against)
        write_episodes(self.plays, dict.fromkeys(names), file)

    def write_report(self, file: Path) -> None:
        """This runs the stress tests, which take longer than the comparison."""
        from matchwright.backtest.report.page import render_report
        from matchwright.backtest.report.pictures import draw_pictures
        from matchwright.backtest.report.study import make_study

        study = make_study(
            self.plays, self.summary, self.settings, self.guard, self.train, None, self.provenance
        )
        write_bytes(file, render_report(study, draw_pictures(study)).encode())


def compare(
    data: Any,
    policies: Sequence[Entry] | Mapping[str, Entry] | None = None,
    *,
    inputs: Inputs,
    fit: Any = None,
    against: Entry | None = None,
    seed: int = 0,
    ties: Ties = "first",
    forecast: str | int = "learned",
    rho: float | None = None,
    slack: float | None = None,
    expert: str | None = None,
    unit: str = "",
    audit: int | None = None,
    effort: float = 1.0,
    decisions: Path | None = None,
    results: Path | None = None,
    report: Path | None = None,
) -> ComparisonResult:
    """`data` and `fit` are paths or frames, and the keywords are the command's flags.

    Mistakes that need no data are found before it is read.
    """
    check_flags(seed, ties, audit, effort)
    check_guard_flags(rho, slack, expert)
    settings = EvaluateSettings(**_given(unit=unit, audit_episodes=audit))
    guard = GuardSettings(**_given(rho=rho, slack=slack, expert=expert))
    told, has_fit = read_forecast_flag(forecast), fit is not None
    named = name_entries(policies or [])
    entries = resolve_entries(named, "--policy", has_fit)
    opponents = resolve_entries(_name_opponent(against, named), "--against", has_fit)
    experts = resolve_entries({guard.expert: guard.expert}, "--expert", has_fit)
    finished = finished_policies(entries | opponents)
    problem = inputs.problem() if inputs.problem_given else problem_of(finished)
    if rho:
        check_guard_suits(problem)
    source, fit_source = inputs.source(data), inputs.fit_source(fit, data) if has_fit else None
    check_outputs({"--decisions": decisions, "--results": results, "--report": report}, source, fit_source)

    lineup = read_lineup(source, fit_source, problem, finished, forecast=told, seed=seed, ties=ties)
    entries = entries or {name: name for name in lineup.default_names()}
    players = lineup.policies(entries)
    if rho is not None:
        players = lineup.with_guard(players, guard, experts[guard.expert])
    players |= lineup.policies({name: entry for name, entry in opponents.items() if name not in entries})
    optima = solve_with_progress(lineup.episodes, problem, effort)
    plays = play_all(lineup.episodes, optima, problem, players, seed)
    opponent = next(iter(opponents), None)
    summary = summarise(plays, settings, list(entries), opponent, told)
    summary = replace(summary, told=f"{summary.told} {lineup.estimates}".strip())
    provenance = _provenance(source, fit_source)
    result = ComparisonResult(
        summary, plays, tuple(entries), opponent, settings, guard, lineup.fit, provenance
    )

    if decisions:
        result.write_decisions(decisions)
    if results:
        result.write_results(results)
    if report:
        result.write_report(report)
    return result


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _name_opponent(against: Entry | None, named: dict[str, Entry]) -> dict[str, Entry]:
    """It is one of the policies compared, given by its name or as itself, or else one more."""
    if against is None:
        return {}
    for name, entry in named.items():
        if entry is against or name == str(against):
            return {name: entry}
    if isinstance(against, Policy):
        return {f"{against.name} (against)": against}
    return {str(against): against}


def _provenance(data: Source, fit: Source | None) -> str:
    text = "The winner was picked on these same episodes, and a saved policy may have been trained on them."
    if fit is None:
        return f"{text} No rule was fitted."
    if fit == data:
        return f"{text} The rules were fitted on them too, which flatters the rules."
    return f"{text} The rules were fitted on {'another table' if fit.frames else fit.path}."
