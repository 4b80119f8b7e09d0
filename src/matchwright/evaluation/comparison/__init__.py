"""A backtest of rules and saved policies on a log, with no project: what `matchwright compare` does."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.seen import Seen
from matchwright.evaluation.comparison.flags import (
    check_flags,
    check_guard_flags,
    check_guard_suits,
    check_outputs,
    read_forecast_flag,
)
from matchwright.evaluation.comparison.lineup import (
    Entry,
    Lineup,
    Ties,
    finished_policies,
    name_entries,
    problem_of,
    read_lineup,
    resolve_entries,
    unwrapped,
)
from matchwright.evaluation.comparison.progress import solve_with_progress
from matchwright.evaluation.comparison.result import Comparison
from matchwright.evaluation.plays import play_all
from matchwright.evaluation.scoring import summarise
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.wording import counted
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, needs_fit
from matchwright.policies.settings import GuardSettings
from matchwright.readers.settings import Source


def compare(
    data: Any = None,
    policies: Entry | Iterable[Entry] | Mapping[str, Entry] | None = None,
    *,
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
    decisions: str | Path | None = None,
    results: str | Path | None = None,
    report: str | Path | None = None,
    **flags: Any,
) -> Comparison:
    """Backtest `policies` on `data`, a path or a frame. Keywords are the flags of `matchwright compare`.

    A policy is a rule's name, a folder, or what `fit` or `load_policy` returned. A dict names them.
    """
    # Mistakes that need no data are found before it is read.
    given = _collected(flags.pop("policy", None) if policies is None else policies)
    inputs = Inputs.from_keywords(**flags)
    check_flags(seed, ties, audit, effort)
    check_guard_flags(rho, slack, expert)
    settings = EvaluateSettings(**_given(unit=unit, audit_episodes=audit))
    guard = GuardSettings(**_given(rho=rho, slack=slack, expert=expert))
    told, has_fit = read_forecast_flag(forecast), fit is not None
    named = name_entries(given)
    entries = resolve_entries(named, "--policy", has_fit)
    opponents = resolve_entries(_name_opponent(against, named), "--against", has_fit)
    experts = resolve_entries({guard.expert: guard.expert}, "--expert", has_fit)
    finished = finished_policies(entries | opponents)
    problem = inputs.problem() if inputs.problem_given else problem_of(finished)
    if rho:
        check_guard_suits(problem)
    source, fit_source = inputs.source(data), inputs.fit_source(fit, data) if has_fit else None
    outputs = {"--decisions": decisions, "--results": results, "--report": report}
    check_outputs({flag: Path(file) for flag, file in outputs.items() if file}, source, fit_source)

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
    caution = _caution(
        [*(given.values() if isinstance(given, dict) else given), against], entries | opponents, lineup
    )
    result = Comparison(
        summary, plays, tuple(entries), opponent, settings, guard, lineup.fit, provenance, caution
    )

    if decisions:
        result.write_decisions(decisions)
    if results:
        result.write_results(results)
    if report:
        result.write_report(report)
    return result


def _collected(policies: Any) -> list[Entry] | dict[str, Entry]:
    if isinstance(policies, Mapping):
        return dict(policies)
    if isinstance(policies, Iterable) and not isinstance(policies, str):
        return list(policies)
    return [] if policies is None else [policies]


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}


def _name_opponent(against: Entry | None, named: dict[str, Entry]) -> dict[str, Entry]:
    """It is one of the policies compared, given by its name or as itself, or else one more."""
    if against is None:
        return {}
    against = unwrapped(against)
    for name, entry in named.items():
        if entry is against or name == str(against):
            return {name: entry}
    if isinstance(against, Policy):
        return {f"{against.name} (against)": against}
    return {str(against): against}


def _caution(given: list[Any], entries: Mapping[str, Policy | str], lineup: Lineup) -> str:
    """What `fit` returns knows the episodes that it learned from, and so do rules fitted here."""
    episodes = lineup.episodes
    seen = [entry._has_seen(episodes) for entry in given if hasattr(entry, "_has_seen")]
    rules = [entry for entry in entries.values() if isinstance(entry, str) and entry in RULE_NAMES]
    if lineup.fit is not None and any(map(needs_fit, rules)):
        seen.append(Seen.of(lineup.fit).touches(episodes))
    count = int(np.any(seen, axis=0).sum())
    if not count:
        return ""
    return (
        f"A policy was fitted on {count:,} of these {counted(len(episodes), 'episode')}, which flatters it. "
        "Compare on later ones."
    )


def _provenance(data: Source, fit: Source | None) -> str:
    text = "The winner was picked on these same episodes, and a saved policy may have been trained on them."
    if fit is None:
        return f"{text} No rule was fitted."
    if fit == data:
        return f"{text} The rules were fitted on them too, which flatters the rules."
    return f"{text} The rules were fitted on {'another table' if fit.frames else fit.path}."
