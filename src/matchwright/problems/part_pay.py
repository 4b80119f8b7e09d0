"""Part-pay: a bid above the budget that is left pays what is left."""

from typing import Any

from matchwright.problems.traits import Trait
from matchwright.problems.variant import Variant

VARIANT = Variant(is_on=lambda problem: problem.part_pay, adds=(Trait.PARTIAL_USE,))


def fits(resource: Any) -> bool:
    return resource.left > 0.0


def gain_of_the_rest(resource: Any, worth: float, use: float) -> float:
    return worth / use * resource.left
