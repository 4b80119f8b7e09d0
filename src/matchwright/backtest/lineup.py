"""The policies of a comparison, from the names that a user typed."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from matchwright.backtest.plays import CHOSEN
from matchwright.episodes.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.plugins import is_import_path
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, check_rule, fit_rule, needs_fit, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import read_policy
from matchwright.problems import Problem


def read_folders(names: Iterable[str], flag: str, has_fit: bool) -> dict[str, Policy]:
    """The saved policies among `names`. Any other name must be usable: this fails before data is read."""
    saved = {}
    for name in names:
        if name in RULE_NAMES:
            if needs_fit(name) and not has_fit:
                raise InputError(
                    f"{flag}: the rule {name!r} must be fitted first. Add --fit DATA, with earlier episodes."
                )
        elif name != CHOSEN and name and Path(name).exists():
            saved[name] = read_policy(Path(name))
        elif name != CHOSEN and not is_import_path(name):
            fix = "Check the path." if Path(name).name != name else suggest(name, [*RULE_NAMES, CHOSEN])
            raise InputError(f"{flag}: {name!r} is neither a rule nor a policy folder. {fix}")
    return saved


def problem_of(saved: dict[str, Policy]) -> Problem:
    """The problem that the saved policies were made for."""
    problems = {policy.problem for policy in saved.values()}
    if len(problems) > 1:
        made_for = ", ".join(f"{name} for {policy.problem}" for name, policy in saved.items())
        raise InputError(f"--policy: these were made for different problems: {made_for}. Add --problem KIND.")
    return problems.pop() if problems else Problem()


@dataclass(frozen=True)
class Lineup:
    problem: Problem
    episodes: Episodes
    fit: Episodes | None
    saved: dict[str, Policy]
    seed: int
    ties: Literal["first", "random"]

    def default_names(self) -> list[str]:
        suitable = suitable_rules(self.problem, self.fit or self.episodes)
        return [name for name in suitable if self._can_play(name)]

    def _can_play(self, rule: str) -> bool:
        try:
            check_rule(rule, self.problem, self.episodes)
        except InputError:
            return False
        return self.fit is not None or not needs_fit(rule)

    def policies(self, names: Iterable[str]) -> dict[str, Policy]:
        wanted = dict.fromkeys(names)
        if CHOSEN in wanted and self.episodes.chosen is None:
            raise InputError(
                f"{CHOSEN!r}: the data does not say what was really chosen. Add a column 'chosen' to the "
                "arrivals table, or name yours with --column chosen=YOURS."
            )
        return {name: self._policy(name) for name in wanted if name != CHOSEN}

    def _policy(self, name: str) -> Policy:
        if name in self.saved:
            return self.saved[name].for_problem(self.problem)
        if name in RULE_NAMES:
            check_rule(name, self.problem, self.episodes)
        return fit_rule(name, self.problem, self.fit, self.seed, self.ties)

    def with_guard(self, policies: dict[str, Policy], settings: GuardSettings) -> dict[str, Policy]:
        """The policies under this guard instead of their own. With no fit, the data gives the maxima."""
        bare = {name: policy.unguarded() for name, policy in policies.items()}
        if not settings.rho:
            return bare
        guard = make_guard(settings, self._policy(settings.expert).unguarded(), self.fit or self.episodes)
        return {name: guarded(policy, guard) for name, policy in bare.items()}
