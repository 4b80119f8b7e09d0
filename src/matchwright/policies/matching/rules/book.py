"""The classical rules of matching. docs/policies.md gives their sources and guarantees."""

from collections.abc import Callable

import numpy as np

from matchwright.data.arrays import SKIP, Episodes
from matchwright.data.measures import expected_counts, without_hopeless_edges
from matchwright.plugins import is_import_path
from matchwright.policies.matching.rules import best_online, prices, programmes, resolve, returning, secretary
from matchwright.policies.matching.simulation import Controller, Simulation, preview
from matchwright.policies.own_rules import OwnRule
from matchwright.policies.policy import Policy
from matchwright.policies.rule_book import Rule, RuleBook, remembered
from matchwright.problems import Trait

_SINGLE = (Trait.LISTED_EDGES, Trait.SINGLE_RESOURCES)
_BUDGETS = (Trait.EDGE_VALUES, Trait.CAPACITY_RUNS_OUT, Trait.SINGLE_RESOURCES)
_ONE_SHOT = (Trait.CAPACITY_ONLY_FALLS,)

_RULES = {
    "greedy": Rule("Takes the largest gain on offer."),
    "threshold": Rule("Greedy, but skips gains below a fitted cut-off.", prices.fit_threshold),
    "random-threshold": Rule(
        "Takes any match above a cut-off that is drawn anew for each episode.", prices.fit_random_threshold
    ),
    "secretary": Rule(
        "Watches the first 37% of arrivals, then follows the best plan for all seen so far.",
        None,
        _ONE_SHOT,
        secretary.objection,
    ),
    "ranking": Rule("Prefers resources in an order that is drawn anew for each episode.", None, _SINGLE),
    "perturbed-greedy": Rule("Greedy, with a random discount for each resource.", None, _SINGLE),
    "balance": Rule("Picks the resource with the largest share of its capacity left.", None, _BUDGETS),
    "msvv": Rule("Greedy, with a discount that grows as a resource fills up.", None, _BUDGETS),
    "least-seen": Rule("Picks the resource that has had the fewest offers so far.", None, _SINGLE),
    "lp-prices": Rule(
        "Takes the best value net of a fixed, fitted price for each resource.",
        prices.fit_lp_prices,
        _ONE_SHOT,
    ),
    "dual-descent": Rule(
        "Starts from fitted prices, and nudges them after every arrival.",
        prices.fit_dual_descent,
        (*_ONE_SHOT, Trait.SINGLE_RESOURCES, Trait.ONLY_GAINS),
    ),
    "paced-prices": Rule(
        "Raises a resource's fitted price when it is used up faster than planned.",
        remembered(prices.fit_paced_prices),
        _ONE_SHOT,
    ),
    "resolve": Rule(
        "Works out new prices now and then, from the capacity left and sampled futures.",
        resolve.fit,
        (*_ONE_SHOT, Trait.CAPACITY_RUNS_OUT),
        resolve.objection,
    ),
    "programmes": Rule(
        "Prices each resource by a dynamic programme of its own, over the time and the capacity left.",
        remembered(programmes.fit),
        (Trait.BUNDLES,),
        resolve.objection,
    ),
    "exponential-average": Rule(
        "Prices each resource by a weighted mean of the values that it holds.", None, (Trait.KEEPS_BEST,)
    ),
    "returning-prices": Rule(
        "Charges for each second of a job, by time of day, units left and recent demand.",
        remembered(returning.fit),
        (Trait.DURATIONS,),
    ),
    "best-online": Rule(
        "The best play without foresight, if arrivals are independent and like the training data.",
        best_online.fit,
        _ONE_SHOT,
        best_online.objection,
        best_online.is_ceiling,
    ),
}

_CONTROLLERS: dict[str, Callable[[Policy, Episodes], Controller | None]] = {
    "secretary": secretary.Secretary,
    "resolve": resolve.Resolver,
    "best-online": best_online.check_roster,
}


def _fit_rule(rule: Rule, policy: Policy, train: Episodes, seed: int) -> Policy:
    if rule.fit is None:
        return policy
    if policy.problem.has_contracts:
        policy = policy.with_settings(usual_count=float(expected_counts(train).mean()))
    return rule.fit(policy, without_hopeless_edges(train, policy.problem), seed)


RULE_BOOK = RuleBook(_RULES, _fit_rule)


class OwnRuleController:
    """Asks a user's `rule` for each proposal."""

    def __init__(self, name: str) -> None:
        self.rule = OwnRule(name)

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        return {}

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        has_offers = (preview(simulation, jobs)["gain"] > 0).any(axis=1)
        if simulation.stream.has_contracts:  # the preview has one offer for each resource, and no reliefs
            has_offers = jobs["next"] < jobs["stop"]
        jobs["proposal"] = SKIP
        for index in np.flatnonzero(has_offers).tolist():
            simulation.env_index, job, totals = index, jobs[index], simulation.states.totals[index]
            job["proposal"] = self.rule.choose(
                simulation,
                int(job["next"]),
                totals["first_row"],
                totals["step"],
                totals["forecast"],
                totals["seed"],
            )
        return 1


def controller_for_rule(policy: Policy, episodes: Episodes) -> Controller | None:
    """The part of a rule that runs outside the kernel. Raises InputError if it cannot play these episodes."""
    if is_import_path(policy.name):
        return OwnRuleController(policy.name)
    rule = RULE_BOOK.find(policy.name)
    # A fitted rule met its conditions on the training data. Its controller checks new episodes.
    RULE_BOOK.check(policy.name, rule, policy.problem, None if rule.fit else episodes)
    return _CONTROLLERS[policy.name](policy, episodes) if policy.name in _CONTROLLERS else None
