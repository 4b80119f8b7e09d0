"""A progress bar for the one step of a comparison that can take minutes."""

import numpy as np

from matchwright.bounds import Optima, needs_integer_programme, solve_optima
from matchwright.data.arrays import Episodes
from matchwright.problems import Problem, Trait

_PARTS = 50


def solve_with_progress(episodes: Episodes, problem: Problem, effort: float = 1.0) -> Optima:
    """The same optima as `solve_optima`. The bar goes to standard error, and only to a terminal."""
    if len(episodes) == 1 or _is_quick(episodes, problem):
        return solve_optima(episodes, problem, effort=effort)
    from rich.console import Console
    from rich.progress import Progress

    console = Console(stderr=True)
    parts = np.array_split(np.arange(len(episodes)), min(_PARTS, len(episodes)))
    with Progress(
        console=console,
        transient=True,
        disable=not console.is_terminal,
        redirect_stdout=False,
        redirect_stderr=False,
    ) as progress:
        tracked = progress.track(parts, description="Solving optima")
        return Optima.join([solve_optima(episodes.take(part), problem, effort=effort) for part in tracked])


def _is_quick(episodes: Episodes, problem: Problem) -> bool:
    if not problem.has(Trait.CAPACITY_ONLY_FALLS):
        return False
    # The first test spares a long log a pass over its whole graph.
    return bool(np.all(episodes.use == 1)) or not needs_integer_programme(episodes, problem)
