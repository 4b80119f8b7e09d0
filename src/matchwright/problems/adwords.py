"""Adwords: a match is paid from its resource's budget, so its use is its value."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.USE_IS_VALUE,))
