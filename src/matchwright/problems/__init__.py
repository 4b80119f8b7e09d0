"""A problem is one scoring and the mechanics that are on. Other code asks for its traits."""

from matchwright.problems.problem import KINDS, Problem
from matchwright.problems.traits import Trait

__all__ = ["KINDS", "Problem", "Trait"]
