"""The classical rules: what each suits, and how it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace

from matchwright.data.arrays import Episodes
from matchwright.data.measures import without_hopeless_edges
from matchwright.errors import InputError, suggest
from matchwright.plugins import import_object, is_import_path
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.dispatch.rules import DISPATCH_RULES, dispatch_rule, fit_dispatch_rule
from matchwright.policies.forecast import fit_forecast
from matchwright.policies.policy import Policy
from matchwright.policies.rules import best_online, custom, prices, resolve, returning, secretary, thresholds
from matchwright.policies.simulation import Controller
from matchwright.problems import Problem, Trait

_Objection = Callable[[Problem, Episodes | None], str | None]
"""Says what a rule needs of the episodes and does not have, if anything."""


@dataclass(frozen=True)
class _Rule:
    fit: Callable[[Policy, Episodes, int], Policy] | None = None
    needs: tuple[Trait, ...] = (Trait.LISTED_EDGES,)
    objection: _Objection | None = None
    controller: Callable[[Policy, Episodes], Controller | None] | None = None
    choose: custom.Choose | None = None  # the whole rule, if it is a plain function

    def lacks(self, problem: Problem, episodes: Episodes | None) -> str | None:
        return problem.lacks(self.needs) or (self.objection(problem, episodes) if self.objection else None)


_BUDGETS = (Trait.EDGE_VALUES, Trait.CAPACITY_RUNS_OUT)
_ONE_SHOT = (Trait.CAPACITY_ONLY_FALLS,)


_RULES = {
    "greedy": _Rule(),
    "threshold": _Rule(thresholds.fit_threshold),
    "random-threshold": _Rule(thresholds.fit_random_threshold),
    "secretary": _Rule(None, _ONE_SHOT, secretary.objection, secretary.Secretary),
    "ranking": _Rule(),
    "perturbed-greedy": _Rule(),
    "balance": _Rule(None, _BUDGETS),
    "msvv": _Rule(None, _BUDGETS),
    "least-seen": _Rule(),
    "lp-prices": _Rule(prices.fit_lp_prices, _ONE_SHOT),
    "dual-descent": _Rule(prices.fit_dual_descent, _ONE_SHOT),
    "paced-prices": _Rule(prices.fit_paced_prices, _ONE_SHOT),
    "resolve": _Rule(resolve.fit, (*_ONE_SHOT, Trait.CAPACITY_RUNS_OUT), resolve.objection, resolve.Resolver),
    "exponential-average": _Rule(None, (Trait.KEEPS_BEST,)),
    "returning-prices": _Rule(returning.fit, (Trait.DURATIONS,)),
    "best-online": _Rule(best_online.fit, _ONE_SHOT, best_online.objection, best_online.check_roster),
}
_DESCRIPTIONS = {
    "greedy": "Takes the largest gain on offer.",
    "threshold": "Greedy, but skips gains below a fitted cut-off.",
    "random-threshold": "Takes any match above a cut-off that is drawn anew for each episode.",
    "secretary": "Watches the first 37% of arrivals, then follows the best plan for all seen so far.",
    "ranking": "Prefers resources in an order that is drawn anew for each episode.",
    "perturbed-greedy": "Greedy, with a random discount for each resource.",
    "balance": "Picks the resource with the largest share of its capacity left.",
    "msvv": "Greedy, with a discount that grows as a resource fills up.",
    "least-seen": "Picks the resource that has had the fewest offers so far.",
    "lp-prices": "Takes the best value net of a fixed, fitted price for each resource.",
    "dual-descent": "Starts from fitted prices, and nudges them after every arrival.",
    "paced-prices": "Raises a resource's fitted price when it is used up faster than planned.",
    "resolve": "Works out new prices now and then, from the capacity left and sampled futures.",
    "exponential-average": "Prices each resource by a weighted mean of the values that it holds.",
    "returning-prices": "Charges for each second of a job, by time of day, units left and recent demand.",
    "best-online": "The best play without foresight, if arrivals are independent and like the training data.",
}
RULE_NAMES = tuple(_RULES | DISPATCH_RULES)


def _rule(name: str) -> _Rule:
    if is_import_path(name):
        return _Rule(choose=import_object(name, "rule"))
    if name in DISPATCH_RULES.keys() - _RULES:
        return _Rule(DISPATCH_RULES[name].fit, (Trait.PLACES,))
    if name not in _RULES:
        raise InputError(
            f"rule: {name!r} is not a rule. {suggest(name, _RULES)} "
            "A rule of your own is named module:function."
        )
    return _RULES[name]


def describe_rule(name: str, problem: Problem) -> str:
    """A rule in one sentence, for a reader who has not seen the docs."""
    if problem.has(Trait.PLACES) and name in DISPATCH_RULES:
        return DISPATCH_RULES[name].description
    return _DESCRIPTIONS.get(name, "A rule of your own.")


def needs_fit(name: str) -> bool:
    return _rule(name).fit is not None


def suitable_rules(problem: Problem, train: Episodes | None) -> list[str]:
    """The rules that can play here. best-online is among them only where it is a true yardstick."""
    if problem.has(Trait.PLACES):
        return list(DISPATCH_RULES)
    names = [name for name, rule in _RULES.items() if rule.lacks(problem, train) is None]
    if "best-online" in names and train is not None and not best_online.is_ceiling(train):
        names.remove("best-online")
    return names


def check_rule(name: str, problem: Problem, episodes: Episodes | None = None) -> None:
    """Refuse a rule that cannot work here, and say what would."""
    if problem.has(Trait.PLACES):
        dispatch_rule(name)
        return
    if is_import_path(name) and not callable(import_object(name, "rule")):
        raise InputError(f"rule: {name!r} is not a function. Name one that takes a Request.")
    need = _rule(name).lacks(problem, episodes)
    if need:
        raise InputError(
            f"rule: {name!r} does not suit this {problem} problem: it needs {need}. "
            f"These would work: {', '.join(suitable_rules(problem, episodes))}."
        )


def fit_rule(
    name: str, problem: Problem, train: Episodes | None, seed: int = 0, ties: str = "first"
) -> Policy:
    check_rule(name, problem, train)
    policy = Policy(
        name, problem, catalogue=Catalogue.of(train), settings={"ties": ties}, forecast=fit_forecast(train)
    )
    if problem.has(Trait.PLACES):
        return fit_dispatch_rule(policy, train, seed)
    fit = _rule(name).fit
    if fit is None:
        return policy
    if train is None:
        raise InputError(
            f"rule: {name!r} has to be fitted. Give it other episodes to learn from with --fit DATA."
        )
    return replace(fit(policy, without_hopeless_edges(train, problem), seed), name=name)


def controller_for_rule(policy: Policy, episodes: Episodes) -> Controller | None:
    rule = _rule(policy.name)
    # A fitted rule met its conditions on the training data. Its controller checks new episodes.
    check_rule(policy.name, policy.problem, None if rule.fit else episodes)
    if rule.choose is not None:
        return custom.FunctionController(policy.name, rule.choose)
    return None if rule.controller is None else rule.controller(policy, episodes)
