"""Free disposal: a resource takes any number of matches, and is paid for its best `capacity` ones."""

import math
from typing import Any

from matchwright.problems.variant import Trait, Variant

VARIANT = Variant(
    is_on=lambda problem: problem.free_disposal, adds=(Trait.KEEPS_BEST,), removes=(Trait.CAPACITY_RUNS_OUT,)
)


def gain(kept: Any, resource: Any, worth: float) -> float:
    """`kept` holds the resource's best values so far, the best first."""
    if resource.left >= 1.0:
        return max(0.0, worth)
    if resource.kept_count > 0:
        return max(0.0, worth - kept[resource.kept_count - 1])
    return 0.0


def keep(kept: Any, resource: Any, worth: float) -> None:
    """Insert a value among the kept ones, dropping the least if there is no room."""
    if resource.left >= 1.0:
        resource.left -= 1.0
        resource.kept_count += 1
    place = resource.kept_count - 1
    while place > 0 and kept[place - 1] < worth:
        kept[place] = kept[place - 1]
        place -= 1
    kept[place] = worth
    growth = 1.0 + 1.0 / resource.capacity
    weight, weighted = 1.0, 0.0
    for place in range(resource.kept_count):
        weighted += weight * kept[place]
        weight *= growth
    all_weights = resource.capacity * math.expm1(resource.capacity * math.log1p(1.0 / resource.capacity))
    resource.kept_average = weighted / all_weights
