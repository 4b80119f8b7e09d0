"""A progress bar for the one step of a comparison that can take minutes."""

import numpy as np

from matchwright.episodes.arrays import Episodes
from matchwright.problems import Problem
from matchwright.simulator.optimum import Optima, needs_integer_programme, solve_optima

_PARTS = 50


def solve_with_progress(episodes: Episodes, problem: Problem) -> Optima:
    """The same optima as `solve_optima`. The bar goes to standard error, and only to a terminal."""
    # The first two tests spare a long log a pass over its whole graph.
    if len(episodes) == 1 or np.all(episodes.use == 1) or not needs_integer_programme(episodes, problem):
        return solve_optima(episodes, problem)
    from rich.console import Console
    from rich.progress import track

    console = Console(stderr=True)
    parts = np.array_split(np.arange(len(episodes)), min(_PARTS, len(episodes)))
    tracked = track(parts, "Solving optima", console=console, transient=True, disable=not console.is_terminal)
    return Optima.join([solve_optima(episodes.take(part), problem) for part in tracked])
