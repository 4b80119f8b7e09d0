"""The hindsight optimum: the most that any choices earn, with the whole episode known."""

from matchwright.bounds.optima import Optima, load_optima, save_optima
from matchwright.bounds.solve import needs_integer_programme, solve_optima

__all__ = ["Optima", "load_optima", "needs_integer_programme", "save_optima", "solve_optima"]
