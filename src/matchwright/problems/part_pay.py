"""Part-pay: a bid above the budget that is left pays what is left."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.USE_IS_VALUE, Trait.PARTIAL_USE))
