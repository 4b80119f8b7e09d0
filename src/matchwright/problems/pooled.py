"""Pooled scoring: a group of resources is paid for its best match alone."""

from typing import Any

from matchwright.problems.traits import Trait
from matchwright.problems.variant import Variant

VARIANT = Variant(is_on=lambda problem: problem.pooled, adds=(Trait.GROUPS,))


def gain(account: Any, resource: Any, worth: float) -> float:
    return max(0.0, worth - account.resources[resource.group].group_best)


def accept(account: Any, resource: Any, worth: float) -> None:
    leader = account.resources[resource.group]
    leader.group_best = max(leader.group_best, worth)
