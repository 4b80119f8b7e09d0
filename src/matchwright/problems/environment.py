"""Which environment plays a problem, as plain data that every package may read.

A package that treats environments differently keeps a table keyed by one of these names, so no code asks
which environment it holds. `matchwright.environments` has their rules.
"""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class EnvironmentSpec:
    """What an environment needs of the other packages, by name.

    Attributes:
        name: Its key in `environments`, and in the tables of policies, training and evaluation.
        reader: The layout of its log, in `readers`.
        main_table: The table that a log of a single file is.
        bound: Its hindsight method, in `bounds`.
        request: The schema of a live request, in `serving`.
        resource: What messages call one resource.
        supply: What there can be more or less of.
        supply_at: What one more unit of supply is added to.
        learns_slowly: Whether training still improves a network when other problems' have converged.
    """

    name: str
    reader: str
    main_table: str
    bound: str
    request: str
    resource: str
    supply: str
    supply_at: str
    learns_slowly: bool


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
