"""The classical rules: what each suits, and how it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from matchwright.episodes.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.plugins import import_object, is_import_path
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.policy import Policy
from matchwright.policies.rules import best_online, custom, prices, resolve, secretary, thresholds
from matchwright.policies.run import Pilot
from matchwright.problems import Problem

_Objection = Callable[[Problem, Episodes | None], str | None]
"""Says what a rule needs and does not have, if anything."""


def _needs(description: str, holds: Callable[[Problem], bool]) -> _Objection:
    return lambda problem, _: None if holds(problem) else description


_NO_OBJECTION = _needs("", lambda _: True)
_NEEDS_BUDGETS = _needs(
    "adwords, or matching without free disposal", lambda p: p.kind != "coverage" and not p.free_disposal
)


@dataclass(frozen=True)
class _Rule:
    fit: Callable[[Policy, Episodes, int], Policy] | None = None
    objection: _Objection = _NO_OBJECTION
    pilot: Callable[[Policy, Episodes], Pilot | None] | None = None


_RULES = {
    "greedy": _Rule(),
    "threshold": _Rule(thresholds.fit_threshold),
    "random-threshold": _Rule(thresholds.fit_random_threshold),
    "secretary": _Rule(None, secretary.objection, secretary.Secretary),
    "ranking": _Rule(),
    "perturbed-greedy": _Rule(),
    "balance": _Rule(None, _NEEDS_BUDGETS),
    "msvv": _Rule(None, _NEEDS_BUDGETS),
    "least-seen": _Rule(),
    "lp-prices": _Rule(prices.fit_lp_prices),
    "dual-descent": _Rule(prices.fit_dual_descent),
    "paced-prices": _Rule(prices.fit_paced_prices),
    "resolve": _Rule(resolve.fit, resolve.objection, resolve.Resolver),
    "exponential-average": _Rule(None, _needs("matching with free disposal", lambda p: p.free_disposal)),
    "best-online": _Rule(best_online.fit, best_online.objection, best_online.check_roster),
}
RULE_NAMES = tuple(_RULES)


def _rule(name: str) -> _Rule:
    if is_import_path(name):
        return _Rule(pilot=custom.UsersRule)
    if name not in _RULES:
        raise InputError(
            f"rule: {name!r} is not a rule. {suggest(name, _RULES)} "
            "A rule of your own is named module:function."
        )
    return _RULES[name]


def needs_fit(name: str) -> bool:
    return _rule(name).fit is not None


def suitable_rules(problem: Problem, train: Episodes | None) -> list[str]:
    """The rules that can play here. best-online is among them only where it is a true yardstick."""
    names = [name for name, rule in _RULES.items() if rule.objection(problem, train) is None]
    if "best-online" in names and train is not None and not best_online.is_ceiling(train):
        names.remove("best-online")
    return names


def check_rule(name: str, problem: Problem, episodes: Episodes | None = None) -> None:
    """Refuse a rule that cannot work here, and say what would."""
    if is_import_path(name) and not callable(import_object(name, "rule")):
        raise InputError(f"rule: {name!r} is not a function. Name one that takes a Request.")
    if need := _rule(name).objection(problem, episodes):
        raise InputError(
            f"rule: {name!r} does not suit this {problem} problem: it needs {need}. "
            f"These would work: {', '.join(suitable_rules(problem, episodes))}."
        )


def fit_rule(
    name: str, problem: Problem, train: Episodes | None, seed: int = 0, ties: str = "first"
) -> Policy:
    check_rule(name, problem, train)
    policy = Policy(name, problem, catalogue=Catalogue.of(train), settings={"ties": ties})
    if (fit := _rule(name).fit) is None:
        return policy
    if train is None:
        raise InputError(
            f"rule: {name!r} has to be fitted. Give it other episodes to learn from with --fit DATA."
        )
    return replace(fit(policy, train, seed), name=name)


def pilot_for_rule(policy: Policy, episodes: Episodes) -> Pilot | None:
    rule = _rule(policy.name)
    # A fitted rule met its conditions on the training data; what it needs of new episodes, its pilot checks.
    check_rule(policy.name, policy.problem, None if rule.fit else episodes)
    return None if rule.pilot is None else rule.pilot(policy, episodes)
