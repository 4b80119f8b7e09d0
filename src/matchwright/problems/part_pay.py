"""Part-pay: a bid above the budget that is left pays what is left."""

from typing import Any

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.PARTIAL_USE,))


def fits(resource: Any) -> bool:
    return resource.left > 0.0


def gain_of_the_rest(resource: Any, worth: float, use: float) -> float:
    return worth / use * resource.left
