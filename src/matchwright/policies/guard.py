"""Wrap a policy in a worst-case guarantee, after Li, Yang and Ren (2023). See docs/guard.md."""

from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.measures import edge_worths
from matchwright.errors import InputError
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem, Trait

_TOLERATED_RISK = 0.02
"""The share of episodes that may go beyond the resources' own maxima, before the overall one is used."""


_BUSY = (
    "One match can leave a resource busy or far away while the expert takes any number of others, so no "
    "reserve covers it"
)


def check_guard(problem: Problem) -> None:
    """Refuse a problem in which the guard can promise nothing."""
    if not problem.has(Trait.HAS_RESERVE):
        reason = next((variant.why_no_guard for variant in problem.variants if variant.why_no_guard), _BUSY)
        raise InputError(f"guard.rho: no promise can be proved for {problem}. {reason}. Set guard.rho to 0.")


def make_guard(settings: GuardSettings, expert: Policy, train: Episodes) -> Guard:
    """A guard against an `expert`. The maxima that the `settings` do not give are those of `train`."""
    problem = expert.problem
    check_guard(problem)
    unit_uses = (
        not problem.has(Trait.USE_IS_VALUE) and settings.largest_use is None and bool(np.all(train.use == 1))
    )
    given_rate = settings.largest_value_per_use
    if given_rate is None and settings.largest_value is not None:
        if not unit_uses:
            raise InputError(
                f"guard.largest_value: {settings.largest_value} bounds nothing where uses differ from 1. "
                "Give guard.largest_value_per_use and guard.largest_use instead."
            )
        given_rate = settings.largest_value
    rates = np.divide(
        edge_worths(train, problem), train.use, out=np.zeros(len(train.use)), where=train.use > 0
    )
    return Guard(
        rho=settings.rho,
        slack=settings.slack,
        expert=expert.unguarded(),
        unit_uses=unit_uses,
        resource_ids=train.resource_ids,
        largest_rate=_maxima(train, rates, given_rate, settings.per_resource),
        largest_use=_maxima(train, train.use, settings.largest_use, settings.per_resource),
    )


def guarded(policy: Policy, guard: Guard | None) -> Policy:
    """The policy under this guard, in place of any that it had. A rho of 0 promises nothing."""
    if guard is None or guard.rho == 0:
        return policy.unguarded()
    return replace(policy, guard=replace(guard, expert=guard.expert.for_problem(policy.problem)))


def _maxima(train: Episodes, amounts: Floats, given: float | None, per_resource: bool) -> Floats:
    largest = np.zeros(len(train.resource_ids) + 1)
    if given is not None:
        return largest + given
    if per_resource:
        slot = train.resource[train.edge_rows()]
        np.maximum.at(largest, slot, amounts)
        # Each maximum that was reached only once is beaten in about one of len(train) new episodes.
        is_thin = np.bincount(slot[amounts == largest[slot]], minlength=len(largest)) == 1
        if is_thin.sum() > _TOLERATED_RISK * len(train):
            largest[is_thin] = 0.0
    return np.where(largest > 0, largest, amounts.max(initial=0.0))
