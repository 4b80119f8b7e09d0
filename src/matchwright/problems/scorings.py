"""What a match earns where that is not simply its value. The kernel compiles these plain functions.

- Adwords: a match is paid from its resource's budget, so its use is its value.
- Part-pay: a bid above the budget that is left pays what is left.
- Free disposal: a resource takes any number of matches, and is paid for its best `capacity` ones.
- Pooled: a group of resources is paid for its best match alone.
- Coverage: a match earns the arrival type's interest in each topic that it is the first to cover.
"""

import math
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.variant import Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes


def _check_topics(episodes: "Episodes") -> None:
    types = episodes.arrival_type
    if episodes.topics is None or episodes.interests is None or types is None or (types < 0).any():
        raise InputError(
            "problem: coverage needs topics in the resources table, a type for every arrival and an "
            "interests table. Add them, or choose another problem."
        )


VARIANTS = (
    Variant(kind="adwords", adds=(Trait.USE_IS_VALUE,)),
    Variant(is_on=lambda problem: problem.part_pay, adds=(Trait.PARTIAL_USE,)),
    Variant(
        is_on=lambda problem: problem.free_disposal,
        adds=(Trait.KEEPS_BEST,),
        removes=(Trait.CAPACITY_RUNS_OUT,),
    ),
    Variant(is_on=lambda problem: problem.pooled, adds=(Trait.GROUPS,)),
    Variant(kind="coverage", adds=(Trait.TOPICS,), removes=(Trait.EDGE_VALUES,), check=_check_topics),
)


def fits_in_part(resource: Any) -> bool:
    """Whether any bid can still be paid in part."""
    return resource.left > 0.0


def gain_of_the_rest(resource: Any, worth: float, use: float) -> float:
    """What the rest of the budget earns, at the bid's value per use."""
    return worth / use * resource.left


def disposal_gain(kept: Any, resource: Any, worth: float) -> float:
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


def pooled_gain(state: Any, resource: Any, worth: float) -> float:
    """How far a match would raise its group's best."""
    return max(0.0, worth - state.resources[resource.group].group_best)


def raise_group_best(state: Any, resource: Any, worth: float) -> None:
    """Note a match on the group's first resource."""
    leader = state.resources[resource.group]
    leader.group_best = max(leader.group_best, worth)


def find_interest(interest_start: Any, interest_topic: Any, arrival_type: int, topic: int) -> int:
    """Where the stream lists this type's interest in this topic, or -1 if it has none."""
    low, end = interest_start[arrival_type], interest_start[arrival_type + 1]
    if low + topic < end and interest_topic[low + topic] == topic:  # as in any full table
        return int(low + topic)
    high = end
    while low < high:
        middle = (low + high) // 2
        if interest_topic[middle] < topic:
            low = middle + 1
        else:
            high = middle
    return int(low) if low < end and interest_topic[low] == topic else -1


def topics_worth(stream: Any, row: int, arrival_type: int) -> float:
    """What the resource of a roster row would earn from this type in a fresh episode."""
    total = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        found = find_interest(stream.interest_start, stream.interest_topic, arrival_type, stream.topic[place])
        if found >= 0:
            total += stream.interest[found]
    return total


def topics_gain(stream: Any, state: Any, row: int, arrival_type: int) -> float:
    """The same, for the topics that the type does not have yet."""
    total = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        found = find_interest(stream.interest_start, stream.interest_topic, arrival_type, stream.topic[place])
        if found >= 0 and not state.covered[found]:
            total += stream.interest[found]
    return total


def cover(stream: Any, state: Any, row: int, arrival_type: int) -> None:
    """Mark the resource's topics as earned for this type."""
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        found = find_interest(stream.interest_start, stream.interest_topic, arrival_type, stream.topic[place])
        if found >= 0:
            state.covered[found] = True
