"""Each policy in a line, for a reader who has not seen the docs."""

from matchwright.evaluation.plays import BEST_TO_DATE, Plays
from matchwright.policies.dispatch.rules import DISPATCH_RULES
from matchwright.problems import Trait

_RULES = {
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


def describe(plays: Plays, name: str) -> str:
    if name not in plays.policies:
        return "The decisions that your log says were really made."
    policy, versions = plays.policies[name], plays.players[name].versions
    rules = _RULES
    if plays.problem.has(Trait.PLACES):
        rules = {rule: entry.description for rule, entry in DISPATCH_RULES.items()}
    text = rules.get(policy.name, "A rule of your own.") if policy.is_rule else "A trained neural network."
    if name.startswith(BEST_TO_DATE) and len(versions) > 1:
        text = "In each block, the policy with the best mean ratio on the held-out episodes before it."
    if policy.guard:
        text += f" Guarded against {policy.guard.expert.name}, with rho {policy.guard.rho:g}."
    return text
