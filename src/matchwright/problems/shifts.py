"""Shifts: a resource takes matches from its shift's start up to, but not at, its end."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.SHIFTS, Trait.NEEDS_CLOCK), removes=(Trait.REORDERABLE,))
