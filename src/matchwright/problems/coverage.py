"""Coverage: a match earns the arrival type's interest in each topic that it is the first to cover."""

from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.variant import Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes


def _check(episodes: "Episodes") -> None:
    types = episodes.arrival_type
    if episodes.topics is None or episodes.interests is None or types is None or (types < 0).any():
        raise InputError(
            "problem: coverage needs topics in the resources table, a type for every arrival and an "
            "interests table. Add them, or choose another problem."
        )


VARIANT = Variant(kind="coverage", adds=(Trait.TOPICS,), removes=(Trait.EDGE_VALUES,), check=_check)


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


def worth(stream: Any, row: int, arrival_type: int) -> float:
    """What the resource of a roster row would earn from this type in a fresh episode."""
    total = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        found = find_interest(stream.interest_start, stream.interest_topic, arrival_type, stream.topic[place])
        if found >= 0:
            total += stream.interest[found]
    return total


def gain(stream: Any, state: Any, row: int, arrival_type: int) -> float:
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
