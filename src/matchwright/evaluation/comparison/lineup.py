"""The data and the policies of a comparison, from what a user typed or passed."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

from matchwright.data.arrays import Episodes
from matchwright.data.splits import Forecast, with_forecast
from matchwright.data.travel import with_estimates
from matchwright.errors import InputError, suggest
from matchwright.evaluation.comparison.roads import with_roads
from matchwright.evaluation.plays import CHOSEN
from matchwright.plugins import is_import_path
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, check_rule, fit_rule, needs_fit, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source


@runtime_checkable
class PolicyHolder(Protocol):
    """What `load_policy` and `fit` return."""

    _policy: Policy


Entry = str | Path | Policy | PolicyHolder
"""A rule's name, `chosen`, a policy folder, or a policy."""

Ties = Literal["first", "random"]


def unwrapped(entry: Entry) -> Entry:
    return entry._policy if isinstance(entry, PolicyHolder) else entry


def name_entries(entries: Iterable[Entry] | Mapping[str, Entry]) -> dict[str, Entry]:
    """Text and paths go by what was typed. A policy goes by its name, numbered if another has that."""
    if isinstance(entries, Mapping):
        return {str(name): unwrapped(entry) for name, entry in entries.items()}
    entries = list(map(unwrapped, entries))
    typed = {str(entry) for entry in entries if not isinstance(entry, Policy)}
    named: dict[str, Entry] = {}
    for entry in entries:
        if not isinstance(entry, Policy):
            named[str(entry)] = entry
        elif not any(entry is other for other in named.values()):
            name, number = entry.name, 1
            while name in named or name in typed:
                number += 1
                name = f"{entry.name} ({number})"
            named[name] = entry
    return named


def resolve_entries(entries: Mapping[str, Entry], flag: str, has_fit: bool) -> dict[str, Policy | str]:
    """Each as a policy, or as the name of a rule that is still to fit. This fails before data is read."""
    return {name: _resolve(entry, flag, has_fit) for name, entry in entries.items()}


def _resolve(entry: Entry, flag: str, has_fit: bool) -> Policy | str:
    if isinstance(entry, Policy):
        return entry
    if isinstance(entry, Path):
        return read_policy(entry)
    if not isinstance(entry, str):
        raise InputError(f"{flag}: {entry!r:.60} is no policy. Give a rule's name, a folder or a policy.")
    if entry in RULE_NAMES and needs_fit(entry) and not has_fit:
        raise InputError(
            f"{flag}: the rule {entry!r} must be fitted first. Add --fit DATA, with earlier episodes."
        )
    if entry in RULE_NAMES or entry == CHOSEN:
        return entry
    if entry and Path(entry).exists():
        return read_policy(Path(entry))
    if is_import_path(entry):
        return entry
    fix = "Check the path." if Path(entry).name != entry else suggest(entry, [*RULE_NAMES, CHOSEN])
    raise InputError(f"{flag}: {entry!r} is neither a rule nor a policy folder. {fix}")


def finished_policies(entries: Mapping[str, Policy | str]) -> dict[str, Policy]:
    return {name: entry for name, entry in entries.items() if isinstance(entry, Policy)}


def problem_of(policies: Mapping[str, Policy]) -> Problem:
    """The problem that the policies were made for."""
    problems = {policy.problem for policy in policies.values()}
    if len(problems) > 1:
        made_for = ", ".join(f"{name} for {policy.problem}" for name, policy in policies.items())
        raise InputError(f"--policy: these were made for different problems: {made_for}. Add --problem KIND.")
    return problems.pop() if problems else Problem()


@dataclass(frozen=True)
class Lineup:
    """The episodes to play, and the means to make policies for them."""

    problem: Problem
    episodes: Episodes
    fit: Episodes | None
    estimates: str  # in dispatch, where travel times and starting places came from, if no table gave them
    seed: int
    ties: Ties

    def default_names(self) -> list[str]:
        suitable = suitable_rules(self.problem, self.fit or self.episodes)
        return [name for name in suitable if self._can_play(name)]

    def _can_play(self, rule: str) -> bool:
        try:
            check_rule(rule, self.problem, self.episodes)
        except InputError:
            return False
        return self.fit is not None or not needs_fit(rule)

    def policies(self, entries: Mapping[str, Policy | str]) -> dict[str, Policy]:
        """The rules fitted. `chosen` is left out, since the log has played it already."""
        if CHOSEN in entries.values() and self.episodes.chosen is None:
            raise InputError(
                f"{CHOSEN!r}: the data does not say what was really chosen. Add a column 'chosen' to the "
                "arrivals table, or name yours with --column chosen=YOURS."
            )
        for name, entry in entries.items():
            if (name == CHOSEN) != (entry == CHOSEN):
                raise InputError(f"--policy: {CHOSEN!r} names your log's decisions, and nothing else.")
        return {name: self.policy(entry) for name, entry in entries.items() if name != CHOSEN}

    def policy(self, entry: Policy | str) -> Policy:
        if isinstance(entry, Policy):
            return entry.for_problem(self.problem)
        if entry in RULE_NAMES:
            check_rule(entry, self.problem, self.episodes)
        return fit_rule(entry, self.problem, self.fit, self.seed, self.ties)

    def with_guard(
        self, policies: dict[str, Policy], settings: GuardSettings, expert: Policy | str
    ) -> dict[str, Policy]:
        """The policies under this guard instead of their own. With no fit, the data gives the maxima."""
        bare = {name: policy.unguarded() for name, policy in policies.items()}
        if not settings.rho:
            return bare
        guard = make_guard(settings, self.policy(expert).unguarded(), self.fit or self.episodes)
        return {name: guarded(policy, guard) for name, policy in bare.items()}


def read_lineup(
    data: Source,
    fit: Source | None,
    problem: Problem,
    finished: Mapping[str, Policy],
    *,
    forecast: Forecast = "learned",
    seed: int = 0,
    ties: Ties = "first",
) -> Lineup:
    """With no `fit`, a trip log takes its travel times from the `finished` policies."""
    episodes = read_episodes(data, problem)
    train = None
    if fit is not None:
        train = episodes if fit == data else read_episodes(fit, problem)
        train = with_estimates(with_forecast(train, forecast, train), train)
    episodes, estimates = with_roads(with_forecast(episodes, forecast, train), train, finished)
    return Lineup(problem, episodes, train, estimates, seed, ties)
