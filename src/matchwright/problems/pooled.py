"""Pooled scoring: a group of resources is paid for its best match alone."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.GROUPS,))
