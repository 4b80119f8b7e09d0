"""Work in steps, which run here behind a progress bar or on a project's workers."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from tqdm import tqdm

from matchwright.bounds import Optima, needs_integer_programme, solve_optima
from matchwright.data.arrays import Episodes
from matchwright.problems import Problem, Trait

_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed} {desc}"


class Progress:
    """It counts steps of work, and goes to standard error. Rich's bar would need widgets in a notebook."""

    def __init__(self, steps: int, is_shown: bool) -> None:
        self._bar = tqdm(total=steps, disable=not is_shown, leave=False, bar_format=_FORMAT)

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, *failure: object) -> None:
        self._bar.close()

    def say(self, activity: str) -> None:
        self._bar.set_description_str(activity)

    def expect(self, more_steps: int) -> None:
        self._bar.total += more_steps

    def advance(self) -> None:
        self._bar.update()

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        """A `Mapper`, in which each call is a step."""
        results = []
        for arguments in calls:
            results.append(function(*arguments))
            self.advance()
        return results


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
