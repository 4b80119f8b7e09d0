"""A scoring or a mechanic as a change to plain matching: its traits, its hooks and its environment.

Other code asks for traits, or keeps a table keyed by one of an environment's names, and so never asks which
problem or environment it holds. docs/architecture.md shows how to add a variant.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from enum import Enum
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes
    from matchwright.problems.problem import Problem


class Trait(Enum):
    """Each value completes the sentence "It needs ..."."""

    LISTED_EDGES = "edges that are listed with each arrival"
    EDGE_VALUES = "a value on each edge"
    CAPACITY_RUNS_OUT = "capacity that runs out"
    CAPACITY_ONLY_FALLS = "capacity that only falls"
    REORDERABLE = "arrivals that could have come in any order"
    HAS_RESERVE = "a bound on what the expert can still gain"
    SINGLE_RESOURCES = "matches that take one resource each"
    ONLY_GAINS = "a problem without penalties"

    USE_IS_VALUE = "budgets that pay each match's value"
    PARTIAL_USE = "a last match that takes only what is left"
    KEEPS_BEST = "free disposal"
    GROUPS = "groups that count only their best match"
    TOPICS = "topics to cover"
    BUNDLES = "options that take several resources"
    MINIMUMS = "resources with a minimum delivery"
    NEEDS_CLOCK = "a time for each arrival"
    DURATIONS = "resources that come back"
    SHIFTS = "resources that work in shifts"
    PLACES = "vehicles that move between places"
    MOVES = "idle vehicles that may be sent elsewhere, with --moves"


PLAIN_TRAITS = frozenset(
    {
        Trait.LISTED_EDGES,
        Trait.EDGE_VALUES,
        Trait.CAPACITY_RUNS_OUT,
        Trait.CAPACITY_ONLY_FALLS,
        Trait.REORDERABLE,
        Trait.HAS_RESERVE,
        Trait.SINGLE_RESOURCES,
        Trait.ONLY_GAINS,
    }
)


@dataclass(frozen=True)
class EnvironmentSpec:
    """What an environment needs of the other packages, by name. `matchwright.environments` has its rules."""

    name: str  # its key in `environments`, and in the tables of policies, training and evaluation
    reader: str  # the layout of its log, in `readers`
    main_table: str  # the one that a log of a single file is
    bound: str  # its hindsight method, in `bounds`
    request: str  # the schema of a live request, in `serving`
    resource: str  # what messages call one resource
    supply: str  # what there can be more or less of
    supply_at: str  # what one more unit of supply is added to
    learns_slowly: bool  # training still improves a network when other problems' have converged


MATCHING = EnvironmentSpec(
    name="matching",
    reader="edges",
    main_table="edges",
    bound="assignment",
    request="edges",
    resource="resource",
    supply="capacity",
    supply_at="resource",
    learns_slowly=False,
)
RETURNING = replace(MATCHING, bound="returns")
CONTRACTS = replace(MATCHING, bound="contracts")
OPTIONS = replace(CONTRACTS, request="options")
DISPATCH = EnvironmentSpec(
    name="dispatch",
    reader="trips",
    main_table="arrivals",
    bound="fleet",
    request="trip",
    resource="vehicle",
    supply="vehicles",
    supply_at="place",
    learns_slowly=True,
)


@dataclass(frozen=True, eq=False)
class Variant:
    """A scoring or a mechanic: what turns it on, the traits that it changes, and its hooks."""

    kind: str | None = None  # `--problem KIND` turns it on
    is_on: Callable[["Problem"], bool] | None = None  # or else these flags do
    adds: tuple[Trait, ...] = ()
    removes: tuple[Trait, ...] = ()
    environment: EnvironmentSpec | None = None  # in place of matching's
    check: Callable[["Episodes"], None] | None = None  # raises InputError if a column is missing
    why_no_guard: str = ""  # if it removes HAS_RESERVE

    # Numba compiles the hooks into the kernel. They read a Stream and a State (environments/matching).
    state: tuple[str, ...] = ()  # numbers to keep on each resource, which start at 0
    allows: Callable[[Any, Any, int], bool] | None = None  # (stream, state, edge): is the match legal?
    on_match: Callable[[Any, Any, Any], None] | None = None  # (stream, state, offer)

    # `allows` again, in plain Python. It takes the episodes, this episode's choices up to and including the
    # match, the arrival and the resource's roster row. It returns an objection or None.
    audit: Callable[["Episodes", Any, int, int], str | None] | None = None
    is_in_optimum: bool = False  # the solvers know of `allows`; if not, their result is an upper bound
