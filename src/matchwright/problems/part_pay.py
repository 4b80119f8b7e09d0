"""Part-pay: a bid above the budget that is left pays what is left."""

from typing import Any

from matchwright.problems.variant import Trait, Variant

VARIANT = Variant(is_on=lambda problem: problem.part_pay, adds=(Trait.PARTIAL_USE,))


def fits(resource: Any) -> bool:
    """Whether any bid can still be paid in part."""
    return resource.left > 0.0


def gain_of_the_rest(resource: Any, worth: float, use: float) -> float:
    """What the rest of the budget earns, at the bid's value per use."""
    return worth / use * resource.left
