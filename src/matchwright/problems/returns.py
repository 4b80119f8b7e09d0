"""Returns: a match's use comes back when its job ends."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(
    adds=(Trait.DURATIONS, Trait.NEEDS_CLOCK),
    removes=(Trait.CAPACITY_ONLY_FALLS, Trait.REORDERABLE, Trait.HAS_RESERVE),
)
