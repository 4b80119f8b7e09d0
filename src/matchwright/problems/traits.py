"""What code may ask of a problem."""

from enum import Enum


class Trait(Enum):
    """Each value completes the sentence "It needs ..."."""

    LISTED_EDGES = "edges that are listed with each arrival"
    EDGE_VALUES = "a value on each edge"
    CAPACITY_RUNS_OUT = "capacity that runs out"
    CAPACITY_ONLY_FALLS = "capacity that only falls"
    REORDERABLE = "arrivals that could have come in any order"
    HAS_RESERVE = "a bound on what the expert can still gain"

    USE_IS_VALUE = "budgets that pay each match's value"
    PARTIAL_USE = "a last match that takes only what is left"
    KEEPS_BEST = "free disposal"
    GROUPS = "groups that count only their best match"
    TOPICS = "topics to cover"
    NEEDS_CLOCK = "a time for each arrival"
    DURATIONS = "resources that come back"
    SHIFTS = "resources that work in shifts"
    PLACES = "vehicles that move between places"


PLAIN_TRAITS = frozenset(
    {
        Trait.LISTED_EDGES,
        Trait.EDGE_VALUES,
        Trait.CAPACITY_RUNS_OUT,
        Trait.CAPACITY_ONLY_FALLS,
        Trait.REORDERABLE,
        Trait.HAS_RESERVE,
    }
)
