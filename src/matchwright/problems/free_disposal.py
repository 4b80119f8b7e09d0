"""Free disposal: a resource takes any number of matches, and is paid for its best `capacity` ones."""

from matchwright.problems.traits import Trait, Variant

VARIANT = Variant(adds=(Trait.KEEPS_BEST,), removes=(Trait.CAPACITY_RUNS_OUT,))
