"""From what a user typed or passed to the episodes and policies of `compare` and `what_if`."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from numbers import Integral
from pathlib import Path
from typing import Literal, Protocol, runtime_checkable

import numpy as np

from matchwright.bounds.solve import MOST_EFFORT
from matchwright.data.arrays import Episodes, owners
from matchwright.data.splits import Forecast, parse_forecast, with_forecast
from matchwright.data.travel import place_indices, with_estimates
from matchwright.errors import InputError, suggest
from matchwright.evaluation.rollouts import CHOSEN, what_was_estimated
from matchwright.plugins import is_import_path
from matchwright.policies.dispatch.city import City, city_of
from matchwright.policies.guard import check_guard, guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, check_rule, fit_rule, needs_fit, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes, source_files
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
    episodes, estimates = with_travel(with_forecast(episodes, forecast, train), train, finished)
    return Lineup(problem, episodes, train, estimates, seed, ties)


def with_travel(
    episodes: Episodes, fit: Episodes | None, saved: Mapping[str, Policy]
) -> tuple[Episodes, str]:
    """Fill in what no table gave, from training days if there are any, and say from where."""
    if not episodes.estimated:
        return episodes, ""
    subject = what_was_estimated(episodes)
    if fit is not None:
        return with_estimates(episodes, fit), f"{subject} were estimated from the trips of --fit."
    for name, policy in saved.items():
        city = city_of(policy)
        if city:
            return _in_city(episodes, city), f"{subject} are those that {name} was trained with."
    caveat = (
        f"{subject} were estimated from these same trips. Give --fit DATA to take them from earlier ones."
    )
    return with_estimates(episodes, episodes), caveat


def _in_city(episodes: Episodes, city: City) -> Episodes:
    """No road leads to a place that the city does not know."""
    known = set(episodes.place_ids)
    place_ids = episodes.place_ids + tuple(name for name in city.place_ids if name not in known)
    if "travel" in episodes.estimated:
        source, rows = (city.travel_duration, city.travel_cost), place_indices(place_ids, city.place_ids)
    else:
        assert episodes.travel_duration is not None
        costs = (
            np.zeros_like(episodes.travel_duration) if episodes.travel_cost is None else episodes.travel_cost
        )
        source, rows = (episodes.travel_duration, costs), place_indices(place_ids, episodes.place_ids)
    pairs = np.ix_(rows, rows)
    durations = np.pad(source[0], (0, 1), constant_values=np.inf)[pairs]
    unknown = np.flatnonzero(rows == len(source[0]))
    durations[unknown, unknown] = 0.0
    episodes = replace(
        episodes, place_ids=place_ids, travel_duration=durations, travel_cost=np.pad(source[1], (0, 1))[pairs]
    )
    if "place" not in episodes.estimated:
        return episodes
    # A fleet of another size stands at even steps along the city's own.
    episode = owners(episodes.resource_start)
    position = np.arange(len(episode)) - episodes.resource_start[episode]
    like = (2 * position + 1) * len(city.starting_place) // (2 * episodes.resource_counts[episode])
    return replace(episodes, place=place_indices(city.place_ids, place_ids)[city.starting_place[like]])


def check_flags(seed: object, ties: object, audit: object, effort: float) -> None:
    if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
        raise InputError(f"--seed: {seed!r} is no seed. Give a whole number from 0 to {2**32 - 1}.")
    if ties not in ("first", "random"):
        raise InputError(f"--ties: {ties!r} is no way to break ties. Give first or random.")
    if audit is not None and not (isinstance(audit, Integral) and int(audit) >= 0):
        raise InputError(f"--audit: {audit!r} is no number of episodes. Give a whole number of 0 or more.")
    if not 0 < effort <= MOST_EFFORT:
        raise InputError(
            f"--effort: {effort:g} is out of range. Give more than 0 and at most {MOST_EFFORT:,}."
        )


def read_forecast_flag(typed: object) -> Forecast:
    try:
        return parse_forecast(typed)
    except InputError as error:
        raise InputError(f"--forecast: {error}") from None


def check_guard_flags(rho: float | None, slack: float | None, expert: str | None) -> None:
    if rho is not None and not 0 <= rho <= 1:
        raise InputError(f"--rho: {rho} is no share of the expert's value. Give a number from 0 to 1.")
    if slack is not None and not 0 <= slack < math.inf:
        raise InputError(f"--slack: {slack} will not do. Give a finite value of 0 or more.")
    if rho is None and (slack is not None or expert is not None):
        raise InputError("--slack and --expert describe a guard. Add --rho, such as --rho 0.8.")
    if expert == CHOSEN:
        raise InputError("--expert: 'chosen' cannot decide new arrivals. Name a rule, such as greedy.")


def check_guard_suits(problem: Problem) -> None:
    try:
        check_guard(problem)
    except InputError as error:
        raise InputError(str(error).replace("guard.rho", "--rho")) from None


def check_outputs(outputs: dict[str, Path | None], *sources: Source | None) -> None:
    read = [file for source in sources if source is not None for file in source_files(source, Path())]
    taken = {file.resolve(): "part of the input" for file in read}
    for flag, file in outputs.items():
        if file is None:
            continue
        if file.is_symlink():  # the atomic write would replace the link itself, even /dev/stdout
            raise InputError(f"{flag}: {str(file)!r} is a link. Name an ordinary file to write.")
        if file.exists() and not file.is_file():
            raise InputError(f"{flag}: {str(file)!r} is not an ordinary file. Name a file to write.")
        blocker = next((parent for parent in file.parents if parent.is_file()), None)
        if blocker:
            raise InputError(f"{flag}: {str(blocker)!r} is a file, not a folder. Choose another path.")
        if file.resolve() in taken:
            raise InputError(f"{flag}: {str(file)!r} is {taken[file.resolve()]}. Choose another name.")
        taken[file.resolve()] = f"also the file of {flag}"
