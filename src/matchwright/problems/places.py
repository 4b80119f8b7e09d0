"""Places: a vehicle ends each job where the job took it, so its offers follow from earlier decisions."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(
    adds=(Trait.PLACES, Trait.NEEDS_CLOCK),
    removes=(
        Trait.LISTED_EDGES,
        Trait.EDGE_VALUES,
        Trait.CAPACITY_RUNS_OUT,
        Trait.CAPACITY_ONLY_FALLS,
        Trait.REORDERABLE,
        Trait.HAS_RESERVE,
    ),
)
