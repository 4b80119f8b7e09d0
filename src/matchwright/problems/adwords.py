"""Adwords: a match is paid from its resource's budget, so its use is its value."""

from matchwright.problems.variant import Trait, Variant

VARIANT = Variant(kind="adwords", adds=(Trait.USE_IS_VALUE,))
