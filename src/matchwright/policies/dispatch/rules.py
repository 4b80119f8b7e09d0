"""The rules of dispatch, and how each is fitted."""

from collections.abc import Callable
from dataclasses import dataclass

from matchwright.data.arrays import Episodes
from matchwright.errors import InputError, suggest
from matchwright.plugins import is_import_path
from matchwright.policies.dispatch.city import with_city
from matchwright.policies.dispatch.fitting import fit_lookahead, fit_supply, fit_worth
from matchwright.policies.policy import Policy


@dataclass(frozen=True)
class DispatchRule:
    description: str
    fit: Callable[[Policy, Episodes, int], Policy] | None = None


DISPATCH_RULES = {
    "greedy": DispatchRule("Takes the vehicle of largest positive gain."),
    "nearest": DispatchRule("Takes the vehicle that picks up soonest, of those with a positive gain."),
    "worth": DispatchRule(
        "Adds to each gain the change in the vehicle's worth, by place and time of day.", fit_worth
    ),
    "supply": DispatchRule(
        "Like worth, but a vehicle is worth less the more others are at or bound for its place.", fit_supply
    ),
    "lookahead": DispatchRule(
        "Like supply, but also prices vehicles by their flow through futures sampled from past trips.",
        fit_lookahead,
    ),
}


def dispatch_rule(name: str) -> DispatchRule:
    """Refuses a rule that cannot dispatch."""
    if is_import_path(name):
        raise InputError(
            f"rule: {name!r} is a rule of your own, and those cannot dispatch: they choose among listed "
            f"edges. Use one of: {', '.join(DISPATCH_RULES)}."
        )
    if name not in DISPATCH_RULES:
        raise InputError(f"rule: {name!r} is not a rule of dispatch. {suggest(name, DISPATCH_RULES)}")
    return DISPATCH_RULES[name]


def fit_dispatch_rule(policy: Policy, train: Episodes | None, seed: int) -> Policy:
    """Adds to a policy that has only a name what it knows of the city, and what its rule fits."""
    fit = dispatch_rule(policy.name).fit
    if train is None:
        if fit is not None:
            raise InputError(
                f"rule: {policy.name!r} has to be fitted. "
                "Give it other episodes to learn from with --fit DATA."
            )
        return policy
    policy = with_city(policy, train)
    return policy if fit is None else fit(policy, train, seed)
