"""How an environment lists its rules: what each suits, and how it is fitted."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import wraps
from typing import get_args

import numpy as np

from matchwright.data.arrays import Axis, Episodes
from matchwright.errors import InputError, suggest
from matchwright.plugins import is_import_path
from matchwright.policies.own_rules import OwnRule
from matchwright.policies.policy import Policy
from matchwright.policies.store import fingerprint
from matchwright.problems import Problem, Trait

Fit = Callable[[Policy, Episodes, int], Policy]
"""Takes a policy with nothing fitted, the training episodes and a seed."""

_REMEMBERED_FITS = 16  # a walk forward fits a rule once for each block


@dataclass(frozen=True)
class Rule:
    """One built-in rule.

    Attributes:
        description: One sentence, for a reader who has not seen the docs.
        fit: None if it has nothing to fit.
        needs: The traits that the problem must have.
        objection: Says what the rule needs of the episodes and does not have, if anything.
        is_rival: Whether to fit it unasked on these training episodes, given that it could play them.
        ignores: A trait that it can play with but makes no use of, so that it is then fitted only if named.
    """

    description: str
    fit: Fit | None = None
    needs: tuple[Trait, ...] = (Trait.LISTED_EDGES,)
    objection: Callable[[Problem, Episodes | None], str | None] = lambda problem, episodes: None
    is_rival: Callable[[Episodes], bool] = lambda train: True
    ignores: Trait | None = None

    def lacks(self, problem: Problem, episodes: Episodes | None) -> str | None:
        """What the rule needs and does not have, in words that follow "it needs"."""
        return problem.lacks(self.needs) or self.objection(problem, episodes)


_OWN_RULE = Rule("A rule of your own.", needs=())


@dataclass(frozen=True)
class RuleBook:
    """One environment's rules.

    Attributes:
        rules: By name. In a tie between rules, the first wins.
        fit: Gives a rule what it learns from training episodes, with the rule's own `fit` if it has one.
    """

    rules: Mapping[str, Rule]
    fit: Callable[[Rule, Policy, Episodes, int], Policy]

    def find(self, name: str) -> Rule:
        """Raises InputError if there is no such rule."""
        if is_import_path(name):
            OwnRule(name)
            return _OWN_RULE
        if name not in self.rules:
            raise InputError(
                f"rule: {name!r} is not a rule. {suggest(name, self.rules)} "
                "A rule of your own is named module:function."
            )
        return self.rules[name]

    def rivals(self, problem: Problem, train: Episodes | None) -> list[str]:
        """The rules that suit a problem."""
        return [
            name
            for name, rule in self.rules.items()
            if rule.lacks(problem, train) is None
            and rule.ignores not in problem.traits
            and (train is None or rule.is_rival(train))
        ]

    def check(self, name: str, rule: Rule, problem: Problem, episodes: Episodes | None) -> None:
        """Refuse a rule that cannot work here, and say which of this book's would."""
        if need := rule.lacks(problem, episodes):
            raise InputError(
                f"rule: {name!r} does not suit this {problem} problem: it needs {need}. "
                f"These would work: {', '.join(self.rivals(problem, episodes))}."
            )


def remembered(fit: Fit) -> Fit:
    """Fit once for the same inputs in one process: a rule is a rival, and also the start of the network.

    The `fit` must not read the policy's name.
    """
    fitted: dict[tuple[str, str, int], Policy] = {}

    @wraps(fit)
    def fit_once(policy: Policy, train: Episodes, seed: int) -> Policy:
        key = fingerprint(replace(policy, name="")), _digest(train), seed
        found = fitted.get(key) or fit(policy, train, seed)
        fitted[key] = found
        for oldest in list(fitted)[:-_REMEMBERED_FITS]:
            fitted.pop(oldest, None)
        return replace(found, name=policy.name)

    return fit_once


def _digest(train: Episodes) -> str:
    """Of all that a rule can learn from, beyond the ids that the policy holds."""
    digest = hashlib.sha256(train.time_zone.encode())
    starts = {"resources": train.resource_start, "arrivals": train.arrival_start, "edges": train.edge_start}
    for name, column in (starts | train.columns(*get_args(Axis))).items():
        if name != "arrival_ids":
            digest.update(f"{name}{column.dtype}{column.shape}".encode())
            digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
