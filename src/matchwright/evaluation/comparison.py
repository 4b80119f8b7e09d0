"""A backtest of rules and saved policies on a log, with no project: what `matchwright compare` does."""

from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

import polars as pl

from matchwright.bounds.solve import MOST_EFFORT
from matchwright.data.splits import in_order
from matchwright.errors import InputError
from matchwright.evaluation import backtest, lineup
from matchwright.evaluation.backtest import Findings
from matchwright.evaluation.brief import OPTIMUM, OTHER, OWN, Brief, Shown, draw_intervals, shortened
from matchwright.evaluation.lineup import Entry, RuleOptions, Ties, look_up
from matchwright.evaluation.progress import solve_with_progress
from matchwright.evaluation.report.tables import decision_rows, episode_rows, move_rows
from matchwright.evaluation.settings import EvaluateSettings
from matchwright.evaluation.summary import Summary
from matchwright.evaluation.verdict import reach_verdict
from matchwright.files import write_bytes
from matchwright.inputs import Inputs
from matchwright.policies.own_rules import RuleFunction, rule_name
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Trait
from matchwright.readers.writing import write_table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_DRAWN = 60
_ONLY_IF_SET = ("days", "caution", "no_verdict")


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Shown):
    """What `compare` returns. It prints as the command's summary, and shows its charts in a notebook."""

    findings: Findings

    @property
    def summary(self) -> Summary:
        return self.findings.summary

    def to_dict(self) -> dict[str, Any]:
        """What `compare --json` prints."""
        summary, asked = self.summary, self.findings.backtest
        content: dict[str, Any] = {
            "episodes": summary.episodes,
            "forecast": summary.forecast,
            "told": summary.told,
            "optimum": {"value": summary.optimum, "exact": summary.exact},
            "policies": [self._figures(name) for name in asked.candidates],
        }
        content |= {key: getattr(summary, key) for key in _ONLY_IF_SET if getattr(summary, key)}
        if asked.against is not None:
            content["against"] = self._figures(asked.against)
        return content

    def _figures(self, name: str) -> dict[str, Any]:
        score = self.summary.score(name)
        test = self.summary.test(name, self.findings.backtest.against)
        entry = {
            "name": name,
            "value": score.value.mean,
            "ratio": score.ratio.mean,
            "worst_ratio": score.worst_ratio,
            "served": score.served,
            "wait": score.wait,
            "guard": asdict(score.guard) if score.guard else None,
            "refused": score.refused if score.role == "log" else None,
            "test": asdict(test) | {"finding": self.summary.finding(test)} if test else None,
        }
        return {key: figure for key, figure in entry.items() if figure is not None}

    def decisions(self) -> pl.DataFrame:
        """A row for each policy and arrival, as --decisions writes them. A skip has no resource."""
        return pl.concat(self._decision_rows()).collect()

    def moves(self) -> pl.DataFrame:
        """A row for each move of an idle vehicle by each policy, as --moves-file writes them."""
        return pl.concat(move_rows(self.findings.scored, self.findings.backtest.candidates)).collect()

    def results(self) -> pl.DataFrame:
        """A row for each policy and episode, with its value and optimum, as --results writes them."""
        return pl.concat(self._episode_rows()).collect()

    def write_decisions(self, file: str | Path) -> None:
        """Write `decisions()` to `file`, as .csv, .xlsx or .parquet."""
        write_table(self._decision_rows(), Path(file))

    def write_results(self, file: str | Path) -> None:
        """Write `results()` to `file`, as .csv, .xlsx or .parquet."""
        write_table(self._episode_rows(), Path(file))

    def write_report(self, file: str | Path) -> None:
        """Write the full report to `file`. Its stress tests take longer than the comparison."""
        from matchwright.evaluation.report.page import render_report
        from matchwright.evaluation.report.study import make_study

        write_bytes(Path(file), render_report(make_study(self.findings)).encode())

    def _decision_rows(self) -> list[pl.LazyFrame]:
        return decision_rows(self.findings.scored, self.findings.backtest.candidates)

    def _episode_rows(self) -> list[pl.LazyFrame]:
        asked = self.findings.backtest
        names = asked.candidates if asked.against is None else [*asked.candidates, asked.against]
        return episode_rows(self.findings.scored, dict.fromkeys(names))

    def _brief(self) -> Brief:
        charts = {"Share of the optimum": self._draw_ratios, "Value of each episode": self._draw_values}
        return replace(reach_verdict(self.summary), charts=charts)

    def _draw_ratios(self, axes: "Axes") -> bool:
        if self.summary.gap_scale:
            return False
        ratios = {score.name: score.ratio for score in self.summary.scores}
        draw_intervals(axes, ratios, "mean, with its 95% interval")
        axes.set_xlabel("Ratio to the optimum" if self.summary.exact else "Ratio to the upper bound")
        return True

    def _draw_values(self, axes: "Axes") -> bool:
        rollouts, summary = self.findings.tested, self.summary
        order = in_order(rollouts.episodes)[-_MOST_DRAWN:]
        numbers = range(len(rollouts.episodes) - len(order) + 1, len(rollouts.episodes) + 1)
        axes.plot(numbers, rollouts.optima.value[order], "--", color=OPTIMUM, label="hindsight")
        for name, colour in ((summary.rival, OTHER), (summary.selected, OWN)):
            if name:
                values = rollouts.outcomes[name].value[order]
                axes.plot(numbers, values, ".-", color=colour, label=shortened(name))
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
    expert: str | RuleFunction | None = None,
    unit: str = "",
    audit: int | None = None,
    effort: float = 1.0,
    decisions: str | Path | None = None,
    moves_file: str | Path | None = None,
    results: str | Path | None = None,
    report: str | Path | None = None,
    **flags: Any,
) -> Comparison:
    """Backtest policies on a log, with no project. Keywords are the flags of `matchwright compare`.

    Args:
        data: The log, as a path or a frame.
        policies: One or several, or a dict that names them. Each is a rule's name, a folder, `chosen`, a
            function of a `Request`, or what `fit` or `load_policy` returned. The default is the rules
            that suit.
        fit: An earlier log, to fit rules on.
        against: The policy to test each one against, such as the rule that you run today.
        seed: For rules that draw lots.
        ties: Whether a named rule gives a tie to the first resource, or to a random one.
        forecast: The count of arrivals that policies are given: learned (none), exact, mean or a number.
        rho: Guard each policy to earn this share of the expert's value. 0 removes a saved guard.
        slack: What an episode may fall short of that by.
        expert: The guard's rule, or a function. The default is greedy.
        unit: What values are counted in, such as EUR.
        audit: The most episodes to audit. The default is 20.
        effort: Search so many times as hard for an exact optimum.
        decisions: A file for every decision.
        moves_file: A file for every move of an idle vehicle.
        results: A file for each episode's result.
        report: A file for the full report, with stress tests.
        **flags: The input flags, such as `cut="day"`.

    Raises:
        InputError: A mistake in the log or in a keyword.
    """
    # Mistakes that need no data are found before it is read.
    named = lineup.name_entries(flags.pop("policy", None) if policies is None else policies)
    inputs, options = Inputs.from_keywords(**flags), RuleOptions.from_flags(seed, ties, forecast)
    if audit is not None and not (isinstance(audit, Integral) and int(audit) >= 0):
        raise InputError(f"--audit: {audit!r} is no number of episodes. Give a whole number of 0 or more.")
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(
            f"--effort: {effort:g} is out of range. Give more than 0 and at most {MOST_EFFORT:,}."
        )
    expert = rule_name(expert) if callable(expert) else expert
    lineup.check_guard_flags(rho, slack, expert)
    guard, has_fit = GuardSettings(**_given(rho=rho, slack=slack, expert=expert)), fit is not None
    candidates = look_up(named, "--policy", has_fit)
    opponents = look_up(lineup.name_opponent(against, named), "--against", has_fit)
    [guide] = look_up({guard.expert: guard.expert}, "--expert", has_fit).values()
    problem = lineup.problem_of(inputs, candidates | opponents, data)
    if rho:
        lineup.check_guard_suits(problem)
    if moves_file and not problem.has(Trait.MOVES):
        raise InputError(f"--moves-file: {problem} has no moves to write. Add --moves, or leave it out.")
    outputs = {"--decisions": decisions, "--moves-file": moves_file, "--results": results, "--report": report}

    log = lineup.read_lineup(inputs, data, fit, problem, candidates | opponents, options, outputs)
    candidates = candidates or log.default_contenders()
    made = log.policies(candidates)
    if rho is not None:
        made = log.with_guard(made, guard, guide)
    made |= log.policies({name: one for name, one in opponents.items() if name not in candidates})
    learned, caution = log.learned(candidates | opponents, made)
    earlier = fit if isinstance(fit, str | Path) else "the table of --fit"
    fitting = f"The rules were fitted on {earlier}." if has_fit else "No rule was fitted."
    asked = backtest.Backtest(
        log.episodes,
        solve_with_progress(log.episodes, problem, effort),
        problem,
        made,
        candidates=tuple(candidates),
        against=next(iter(opponents), None),
        settings=EvaluateSettings(**_given(unit=unit, audit_episodes=audit)),
        seed=options.seed,
        forecast=options.forecast,
        estimated_from=log.estimated_from,
        learned=learned,
        caution=caution,
        train=log.fit,
        guard=guard,
        provenance=f"The winner was picked on these same episodes. {fitting}",
    )
    result = Comparison(backtest.run(asked))
    if decisions:
        result.write_decisions(decisions)
    if moves_file:
        write_table(result.moves(), Path(moves_file))
    if results:
        result.write_results(results)
    if report:
        result.write_report(report)
    return result


def _given(**keys: Any) -> dict[str, Any]:
    return {key: value for key, value in keys.items() if value is not None}
