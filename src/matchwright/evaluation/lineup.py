"""From what a user typed or passed to the episodes and policies that a command plays."""

import logging
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from numbers import Integral
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Protocol, runtime_checkable

import numpy as np

from matchwright.data.arrays import Episodes, Flags
from matchwright.data.seen import Seen
from matchwright.data.splits import Forecast, parse_forecast, with_forecast
from matchwright.errors import InputError, suggest
from matchwright.evaluation.environments import specifics
from matchwright.evaluation.rollouts import CHOSEN, lacks_forecast, may_plan, player_for, zones_learned
from matchwright.evaluation.selection import learned_from
from matchwright.inputs import Inputs
from matchwright.layout import Layout
from matchwright.plugins import is_import_path
from matchwright.policies.guard import check_guard, guarded, make_guard
from matchwright.policies.own_rules import RuleFunction, rule_name, short_name, shown_name
from matchwright.policies.policy import Policy
from matchwright.policies.rules import RULE_NAMES, check_rule, fit_rule, needs_fit, suitable_rules
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import DESCRIPTION_FILE, read_policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes, source_files
from matchwright.readers.settings import Source


@runtime_checkable
class PolicyHolder(Protocol):
    """What `load_policy` and `fit` return."""

    _policy: Policy


Entry = str | Path | Policy | PolicyHolder | RuleFunction
"""A rule's name, `chosen`, a policy folder, a policy, or a user's function."""

Ties = Literal["first", "random"]

Outputs = Mapping[str, str | PathLike[str] | None]
"""Files to write, by their flags."""


@dataclass(frozen=True)
class Contender:
    """An entry that has been looked up."""

    policy: Policy | str  # a finished policy, or the name of a rule that is still to fit, or `chosen`
    seen: Seen | None = field(default_factory=Seen)  # what it has learned from; None if nothing records that


@dataclass(frozen=True)
class RuleOptions:
    """The flags that say how rules are fitted and rolled out."""

    seed: int = 0
    ties: Ties = "first"
    forecast: Forecast = "learned"

    @classmethod
    def from_flags(cls, seed: Any, ties: Any, forecast: object) -> "RuleOptions":
        """Raises InputError for a flag that will not do."""
        if not (isinstance(seed, Integral) and 0 <= int(seed) < 2**32):
            raise InputError(f"--seed: {seed!r} is no seed. Give a whole number from 0 to {2**32 - 1}.")
        if ties not in ("first", "random"):
            raise InputError(f"--ties: {ties!r} is no way to break ties. Give first or random.")
        try:
            return cls(int(seed), ties, parse_forecast(forecast))
        except InputError as error:
            raise InputError(f"--forecast: {error}") from None


def name_entries(entries: Entry | Iterable[Entry] | Mapping[str, Entry] | None) -> dict[str, Entry]:
    """Text and paths go by what was typed. A policy or function goes by its name, numbered if need be."""
    if isinstance(entries, Mapping):
        return {str(name): entry for name, entry in entries.items()}
    if isinstance(entries, str) or not isinstance(entries, Iterable):
        entries = [] if entries is None else [entries]
    entries = list(entries)
    typed = {str(entry) for entry in entries if not _own_name(entry)}
    named: dict[str, Entry] = {}
    for entry in entries:
        if not (own := _own_name(entry)):
            named[str(entry)] = entry
        elif not any(_unwrapped(entry) is _unwrapped(other) for other in named.values()):
            name, number = own, 1
            while name in named or name in typed:
                number += 1
                name = f"{own} ({number})"
            named[name] = entry
    return named


def name_opponent(against: Entry | None, named: Mapping[str, Entry]) -> dict[str, Entry]:
    """It is one of the `named` entries, given by its name or as itself, or else one more."""
    if against is None:
        return {}
    policy = _unwrapped(against)
    for name, entry in named.items():
        if _unwrapped(entry) is policy or name == str(policy):
            return {name: entry}
    name = _own_name(against) or str(against)
    is_taken = isinstance(policy, Policy) or name in (*named, *RULE_NAMES, CHOSEN)
    return {f"{name} (against)" if _own_name(against) and is_taken else name: against}


def _own_name(entry: Entry) -> str:
    policy = _unwrapped(entry)
    if isinstance(policy, Policy):
        return shown_name(policy.name)
    return short_name(policy) if callable(policy) else ""


def _unwrapped(entry: Entry) -> Entry:
    return entry._policy if isinstance(entry, PolicyHolder) else entry


def look_up(entries: Mapping[str, Entry], flag: str, has_fit: bool) -> dict[str, Contender]:
    """Read the folders and check the names, so that a mistake shows before any data is read."""
    return {name: _look_up(entry, flag, has_fit) for name, entry in entries.items()}


def _look_up(entry: Entry, flag: str, has_fit: bool) -> Contender:
    if isinstance(entry, Policy):
        return Contender(entry)
    if isinstance(entry, PolicyHolder):
        folder = getattr(entry, "_folder", None)
        return Contender(entry._policy, learned_from(folder) if folder else getattr(entry, "_seen", None))
    if callable(entry):
        return Contender(rule_name(entry))
    if not isinstance(entry, str | Path):
        raise InputError(
            f"{flag}: {entry!r:.60} is no policy. Give a rule's name, a folder, a policy or a function."
        )
    if isinstance(entry, str) and entry in (*RULE_NAMES, CHOSEN):
        if entry != CHOSEN and needs_fit(entry) and not has_fit:
            raise InputError(
                f"{flag}: the rule {entry!r} must be fitted first. Add --fit DATA, with earlier episodes."
            )
        return Contender(entry)
    file, _, function = str(entry).partition(":")
    if file.endswith(".py") and Path(file).is_file():
        script = Path(file).resolve()
        where = "" if script.parent == Path.cwd().resolve() else f", with PYTHONPATH={script.parent}"
        raise InputError(
            f"{flag}: {file!r} is a file, and a rule of your own is named by its module and function. "
            f"Write {script.stem}:{function or 'FUNCTION'}{where}."
        )
    if isinstance(entry, Path) or (entry and Path(entry).exists()):
        return Contender(read_policy(Path(entry)), learned_from(Path(entry)))
    if is_import_path(entry):
        return Contender(entry)
    fix = "Check the path." if Path(entry).name != entry else suggest(entry, [*RULE_NAMES, CHOSEN])
    raise InputError(f"{flag}: {entry!r} is neither a rule nor a policy folder. {fix}")


def finished_policies(contenders: Mapping[str, Contender]) -> dict[str, Policy]:
    """Those that need no fitting, by name."""
    return {name: one.policy for name, one in contenders.items() if isinstance(one.policy, Policy)}


def problem_of(inputs: Inputs, contenders: Mapping[str, Contender], data: object = None) -> Problem:
    """What the flags give, or else what the finished policies were made for, or else the log `data`."""
    policies = finished_policies(contenders)
    problems = {inputs.problem(policy.problem) for policy in policies.values()}
    if len(problems) > 1:
        made_for = ", ".join(f"{name} for {policy.problem}" for name, policy in policies.items())
        raise InputError(
            f"--policy: these were made for different problems: {made_for}. Add --problem KIND, and any "
            "other flag of the problem to play."
        )
    problem = problems.pop() if problems else inputs.problem_in(data)
    for name, policy in policies.items():
        lost = sorted(policy.problem.as_json().keys() - problem.as_json().keys() - {"move_every"})
        if lost and policy.problem.kind == problem.kind:
            logging.getLogger(__name__).warning(
                "warning: %s was fitted with %s, and plays without, since the flags name a problem afresh. "
                "Leave out the problem's flags to play it as it was fitted.",
                name,
                ", ".join(map(flag_of, lost)),
            )
    return problem


@dataclass(frozen=True)
class Lineup:
    """The episodes to roll out, and the means to make policies for them."""

    problem: Problem
    episodes: Episodes
    fit: Episodes | None
    options: RuleOptions
    estimated_from: str = ""  # said of what no table gave

    def default_contenders(self) -> dict[str, Contender]:
        """Every rule that suits, and has what it needs."""
        suitable = suitable_rules(self.problem, self.fit or self.episodes)
        return {name: Contender(name) for name in suitable if self._can_play(name)}

    def _can_play(self, rule: str) -> bool:
        try:
            check_rule(rule, self.problem, self.episodes)
        except InputError:
            return False
        if self.fit is not None or needs_fit(rule):
            return self.fit is not None
        player = player_for(self.policy(rule), self.episodes)
        return not lacks_forecast(player, self.episodes, self.options.seed).any()

    def policies(self, contenders: Mapping[str, Contender]) -> dict[str, Policy]:
        """With the rules fitted. `chosen` is left out, since the log has played it already."""
        for name, contender in contenders.items():
            if contender.policy == CHOSEN and self.episodes.chosen is None:
                raise InputError(
                    f"{CHOSEN!r}: the data does not say what was really chosen. Add a column 'chosen' to "
                    "the arrivals table, or name yours with --column chosen=YOURS. If it has one, `check` "
                    "says why that is left out."
                )
            if (name == CHOSEN) != (contender.policy == CHOSEN):
                raise InputError(f"--policy: {CHOSEN!r} names your log's decisions, and nothing else.")
        return {name: self.policy(one.policy) for name, one in contenders.items() if name != CHOSEN}

    def policy(self, policy: Policy | str) -> Policy:
        """A finished policy for this problem, or the rule of this name, fitted."""
        if isinstance(policy, Policy):
            return policy.for_problem(self.problem)
        if policy in RULE_NAMES:
            check_rule(policy, self.problem, self.episodes)
        return fit_rule(policy, self.problem, self.fit, self.options.seed, self.options.ties)

    def with_guard(
        self, policies: dict[str, Policy], settings: GuardSettings, expert: Contender
    ) -> dict[str, Policy]:
        """The policies under this guard instead of their own. With no fit, the data gives the maxima."""
        bare = {name: policy.unguarded() for name, policy in policies.items()}
        if not settings.rho:
            return bare
        guard = make_guard(settings, self.policy(expert.policy).unguarded(), self.fit or self.episodes)
        return {name: guarded(policy, guard) for name, policy in bare.items()}

    def learned(
        self, contenders: Mapping[str, Contender], policies: Mapping[str, Policy]
    ) -> tuple[Flags, str]:
        """[E] the episodes that some policy has learned from, and a sentence on any that keeps no record."""
        learners = {name: contenders[name] for name, policy in policies.items() if may_plan(policy)}
        records = [one.seen for one in learners.values() if one.seen is not None]
        if self.fit is not None and any(isinstance(one.policy, str) for one in learners.values()):
            records.append(Seen.of(self.fit))
        learned = np.zeros(len(self.episodes), bool)
        for seen in records:
            if len(seen.hashes):
                learned |= seen.touches(self.episodes)
        unknown = ", ".join(name for name, one in learners.items() if one.seen is None)
        caution = f"Nothing records what {unknown} learned from. Test only on later episodes."
        return learned, caution if unknown else ""


def read_lineup(
    inputs: Inputs,
    data: object,
    fit: object,
    problem: Problem,
    contenders: Mapping[str, Contender],
    options: RuleOptions,
    outputs: Outputs | None = None,
) -> Lineup:
    """Read the log `data`, and any earlier one to `fit` rules on, once the `outputs` are known to be safe.

    The log takes its time zone from the finished policies, and with no `fit` its travel times.
    """
    source, earlier = inputs.source(data), None if fit is None else inputs.fit_source(fit, data)
    check_outputs(outputs or {}, source, earlier)
    finished, complete = finished_policies(contenders), specifics(problem).completed
    if len(zones := zones_learned(finished.values())) == 1:
        source, earlier = source.with_usual_zone(*zones), earlier and earlier.with_usual_zone(*zones)
    episodes, train = read_episodes(source, problem), None
    if earlier is not None:
        train = episodes if earlier == source else read_episodes(earlier, problem)
        train, _ = complete(with_forecast(train, options.forecast, train), train, {})
    episodes, estimated_from = complete(with_forecast(episodes, options.forecast, train), train, finished)
    return Lineup(problem, episodes, train, options, estimated_from)


def finished_project(root: Path, fix: str) -> Layout:
    """Refuse a folder that holds no exported policy and test split, and say what to give instead."""
    layout = Layout(root)
    if not (layout.split("test").is_dir() and (layout.policy / DESCRIPTION_FILE).is_file()):
        raise InputError(f"{root.resolve()} holds no finished run. Name a project with -C DIR, or {fix}.")
    return layout


def flag_of(keyword: str) -> str:
    """As it is typed in a command."""
    return f"--{keyword.replace('_', '-')}"


def check_guard_flags(rho: float | None, slack: float | None, expert: str | None) -> None:
    """Refuse --rho, --slack and --expert unless they describe a guard."""
    if rho is not None and not 0 <= rho <= 1:
        raise InputError(f"--rho: {rho} is no share of the expert's value. Give a number from 0 to 1.")
    if slack is not None and not 0 <= slack < math.inf:
        raise InputError(f"--slack: {slack} will not do. Give a finite value of 0 or more.")
    if rho is None and (slack is not None or expert is not None):
        raise InputError("--slack and --expert describe a guard. Add --rho, such as --rho 0.8.")
    if expert == CHOSEN:
        raise InputError("--expert: 'chosen' cannot decide new arrivals. Name a rule, such as greedy.")


def check_guard_suits(problem: Problem) -> None:
    """Refuse --rho for a problem in which no promise can be proved."""
    try:
        check_guard(problem)
    except InputError as error:
        raise InputError(str(error).replace("guard.rho", "--rho")) from None


def check_outputs(outputs: Outputs, *sources: Source | None) -> None:
    """Refuse a file to write that is no ordinary file or that the `sources` read."""
    read = [file for source in sources if source is not None for file in source_files(source, Path())]
    taken = {file.resolve(): "part of the input" for file in read}
    for flag, file in {flag: Path(file) for flag, file in outputs.items() if file}.items():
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
