"""Coverage: a match earns the arrival type's interest in each topic that it is the first to cover."""

from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.traits import Trait
from matchwright.problems.variant import Variant

if TYPE_CHECKING:
    from matchwright.episodes.arrays import Episodes


def _check(episodes: "Episodes") -> None:
    types = episodes.arrival_type
    if episodes.topics is None or episodes.interests is None or types is None or (types < 0).any():
        raise InputError(
            "problem: coverage needs topics in the resources table, a type for every arrival and an "
            "interests table. Add them, or choose another problem."
        )


VARIANT = Variant(kind="coverage", adds=(Trait.TOPICS,), removes=(Trait.EDGE_VALUES,), check=_check)


def worth(stream: Any, row: int, arrival_type: int) -> float:
    total = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        total += stream.interests[arrival_type, stream.topic[place]]
    return total


def gain(stream: Any, account: Any, row: int, arrival_type: int) -> float:
    total = 0.0
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        topic = stream.topic[place]
        if not account.covered[arrival_type, topic]:
            total += stream.interests[arrival_type, topic]
    return total


def accept(stream: Any, account: Any, row: int, arrival_type: int) -> None:
    for place in range(stream.topic_start[row], stream.topic_start[row + 1]):
        account.covered[arrival_type, stream.topic[place]] = True
