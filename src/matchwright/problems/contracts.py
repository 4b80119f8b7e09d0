"""Bundles and minimums, which go with plain matching and with whole bids, alone or together.

A bundle is an *option*: rows of one arrival that are taken together, and earn their value once. A choice then
names the option, and not a resource. A resource with a *minimum* pays its penalty at the episode's end, for
each unit of use that it falls short.
"""

from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.problems.variant import CONTRACTS, OPTIONS, Trait, Variant

if TYPE_CHECKING:
    from matchwright.data.arrays import Episodes

NO_LIMIT = 1e12
"""The capacity of a resource that has a minimum and no maximum."""


def _check_options(episodes: "Episodes") -> None:
    if episodes.option is None:
        raise InputError(
            "problem: bundles need the edges' column option. Name yours with --column option=NAME, "
            "or turn bundles off."
        )


def _check_minimums(episodes: "Episodes") -> None:
    if episodes.minimum is None or episodes.penalty is None:
        raise InputError(
            "problem: minimums need the resources' columns minimum and penalty. Name yours with "
            "--column minimum=NAME, or turn minimums off."
        )


def row_count(stream: Any, edge: int) -> int:
    """Of the option that begins at this edge. It is 0 for a later row of an option."""
    return stream.option_rows[edge] if len(stream.option_rows) else 1


def shortfall(stream: Any, state: Any, position: int) -> float:
    """How far a resource is from its minimum."""
    resource = state.resources[position]
    delivered = resource.capacity - resource.left - resource.left_error
    return max(stream.minimum[state.totals.first_row + position] - delivered, 0.0)


BUNDLES = Variant(
    is_on=lambda problem: problem.bundles,
    adds=(Trait.BUNDLES,),
    removes=(Trait.SINGLE_RESOURCES, Trait.HAS_RESERVE),
    environment=OPTIONS,
    check=_check_options,
    why_no_guard="A reserve covers one resource a match, and an option can block the expert on several",
)
MINIMUMS = Variant(
    is_on=lambda problem: problem.minimums,
    adds=(Trait.MINIMUMS,),
    removes=(Trait.ONLY_GAINS, Trait.HAS_RESERVE),
    environment=CONTRACTS,
    check=_check_minimums,
    why_no_guard="Penalties can make the expert's value negative, and no policy can promise a share of that",
)
