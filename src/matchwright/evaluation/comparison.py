"""A backtest of rules and saved policies on a log, with no project: what `matchwright compare` does."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import polars as pl
from rich.console import Group, RenderableType
from rich.text import Text

from matchwright.data.arrays import Episodes
from matchwright.data.seen import Seen
from matchwright.data.splits import in_order
from matchwright.evaluation.backtest import summarise
from matchwright.evaluation.lineup import (
    Entry,
    Lineup,
    Ties,
    check_flags,
    check_guard_flags,
    check_guard_suits,
    check_outputs,
    finished_policies,
    name_entries,
    problem_of,
    read_forecast_flag,
    read_lineup,
    resolve_entries,
    unwrapped,
)
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.report.brief import OPTIMUM, OTHER, OWN, Brief, Shown, Table, draw_intervals
from matchwright.evaluation.report.tables import decision_rows, episode_rows, write_decisions, write_episodes
from matchwright.evaluation.rollouts import Rollouts, roll_out_all
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import closing_table, describe_scope, reach_verdict, score_table
from matchwright.evaluation.wording import counted, shortened
from matchwright.files import write_bytes
from matchwright.inputs import Inputs
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, needs_fit
from matchwright.policies.settings import GuardSettings
from matchwright.readers.settings import Source

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """It prints as the command's summary, and shows as a table and charts in a notebook."""

    summary: Summary
    rollouts: Rollouts
    names: tuple[str, ...]  # of the policies compared, in the order given
    against: str | None
    settings: EvaluateSettings
    guard: GuardSettings
    train: Episodes | None
    provenance: str
    caution: str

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
        if score.served is not None:
            entry["served"] = score.served
        if score.wait is not None:
            entry["wait"] = score.wait
        if score.guard:
            entry["guard"] = asdict(score.guard)
        if score.role == "log":
            entry["refused"] = score.refused
        test = self.summary.test(name, self.against)
        if test:
            entry["test"] = asdict(test) | {"finding": test.finding}
        return entry

    def decisions(self) -> pl.DataFrame:
        """A row for each policy and arrival, as --decisions writes them. A skip has no resource."""
        return pl.concat(decision_rows(self.rollouts, self.names)).collect()

    def results(self) -> pl.DataFrame:
        """A row for each policy and episode, with its value and optimum, as --results writes them."""
        return pl.concat(episode_rows(self.rollouts, self._all_names())).collect()

    def write_decisions(self, file: str | Path) -> None:
        write_decisions(self.rollouts, self.names, Path(file))

    def write_results(self, file: str | Path) -> None:
        write_episodes(self.rollouts, self._all_names(), Path(file))

    def write_report(self, file: str | Path) -> None:
        """This runs the stress tests, which take longer than the comparison."""
        from matchwright.evaluation.report.charts import draw_pictures
        from matchwright.evaluation.report.page import render_report
        from matchwright.evaluation.report.study import make_study

        study = make_study(
            self.rollouts, self.summary, self.settings, self.guard, self.train, None, self.provenance
        )
        write_bytes(Path(file), render_report(study, draw_pictures(study)).encode())

    def _all_names(self) -> list[str]:
        return list(dict.fromkeys(self.names if self.against is None else (*self.names, self.against)))

    def __rich__(self) -> RenderableType:
        table = closing_table(self.summary)
        return Group(table, Text(self.caution, "yellow")) if self.caution else table

    def _brief(self) -> Brief:
        summary, verdict = self.summary, reach_verdict(self.summary)
        points = verdict.points | ({"Not held out": self.caution} if self.caution else {})
        marked = [row for row, score in enumerate(summary.shown_scores) if score.name == summary.selected]
        charts = {"Share of the optimum": self._draw_ratios, "Value of each episode": self._draw_values}
        table = Table(*score_table(summary), marked=marked)
        return Brief(describe_scope(summary), verdict.headline, points, [table], charts, verdict.tone)

    def _draw_ratios(self, axes: "Axes") -> bool:
        ratios = {score.name: score.ratio for score in self.summary.scores}
        draw_intervals(axes, ratios, "mean, with its 95% interval")
        axes.set_xlabel("Ratio to the optimum" if self.summary.exact else "Ratio to the upper bound")
        return True

    def _draw_values(self, axes: "Axes") -> bool:
        rollouts, summary = self.rollouts, self.summary
        order = in_order(rollouts.episodes)[-_MOST_DRAWN:]
        numbers = range(len(rollouts.episodes) - len(order) + 1, len(rollouts.episodes) + 1)
        axes.plot(numbers, rollouts.optima.value[order], "--", color=OPTIMUM, label="hindsight")
        for name, colour in ((summary.rival, OTHER), (summary.selected, OWN)):
            if name:
                axes.plot(
                    numbers, rollouts.outcomes[name].value[order], ".-", color=colour, label=shortened(name)
                )
        axes.set(xlabel="Episode", ylabel="Value")
        axes.locator_params(axis="x", integer=True)
        return len(order) > 1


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
    rollouts = roll_out_all(lineup.episodes, optima, problem, players, seed)
    opponent = next(iter(opponents), None)
    summary = summarise(rollouts, settings, list(entries), opponent, told)
    summary = replace(summary, told=f"{summary.told} {lineup.estimates}".strip())
    provenance = _provenance(source, fit_source)
    caution = _caution(
        [*(given.values() if isinstance(given, dict) else given), against], entries | opponents, lineup
    )
    result = Comparison(
        summary, rollouts, tuple(entries), opponent, settings, guard, lineup.fit, provenance, caution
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
