"""Coverage: a match earns the arrival type's interest in each topic that it is the first to cover."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.TOPICS,), removes=(Trait.EDGE_VALUES,))
