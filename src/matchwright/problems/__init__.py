"""A problem is one scoring and the mechanics that are on. Other code asks for its traits."""

from matchwright.problems.problem import VARIANTS, Problem
from matchwright.problems.variant import EnvironmentSpec, Trait

__all__ = ["VARIANTS", "EnvironmentSpec", "Problem", "Trait"]
