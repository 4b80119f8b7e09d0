"""Pooled scoring: a group of resources is paid for its best match alone."""

from typing import Any

from matchwright.problems.variant import Trait, Variant

VARIANT = Variant(is_on=lambda problem: problem.pooled, adds=(Trait.GROUPS,))


def gain(state: Any, resource: Any, worth: float) -> float:
    """How far a match would raise its group's best."""
    return max(0.0, worth - state.resources[resource.group].group_best)


def raise_best(state: Any, resource: Any, worth: float) -> None:
    """Note a match on the group's first resource."""
    leader = state.resources[resource.group]
    leader.group_best = max(leader.group_best, worth)
