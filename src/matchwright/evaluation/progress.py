"""Work in steps, which run here behind a progress bar or on a project's workers."""

import sys
from collections.abc import Callable, Iterable
from typing import Any, Self

import numpy as np
from tqdm import tqdm

from matchwright.bounds import Optima, needs_integer_programme, solve_optima
from matchwright.data.arrays import Episodes
from matchwright.problems import Problem, Trait

Mapper = Callable[[Callable[..., Any], Iterable[tuple[Any, ...]]], list[Any]]
"""Calls a function with each tuple of arguments, here or on workers, and gives the results in order."""

_FORMAT = "{percentage:3.0f}%|{bar:24}| {elapsed} {desc}"
_PARTS = 32


def in_turn(function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
    """The `Mapper` that makes the calls here, one after another."""
    return [function(*arguments) for arguments in calls]


class Progress:
    """A bar on standard error, for a terminal or a notebook. Rich's would need widgets in a notebook.

    Args:
        steps: How many steps of work are expected so far.
        is_shown: False turns the bar off.
    """

    def __init__(self, steps: int, is_shown: bool) -> None:
        self._bar = tqdm(total=steps, disable=not is_shown, leave=False, bar_format=_FORMAT)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self._bar.close()

    def say(self, activity: str) -> None:
        self._bar.set_description_str(activity)

    def expect(self, more_steps: int) -> None:
        self._bar.total += more_steps

    def advance(self, steps: float = 1) -> None:
        self._bar.update(min(steps, self._bar.total - self._bar.n))

    def map(self, function: Callable[..., Any], calls: Iterable[tuple[Any, ...]]) -> list[Any]:
        """A `Mapper`, in which each call is a step."""
        results = []
        for arguments in calls:
            results.append(function(*arguments))
            self.advance()
        return results


def solve_in_parts(
    episodes: Episodes, problem: Problem, mapper: Mapper = in_turn, effort: float = 1.0
) -> Optima:
    """Each episode's hindsight optimum, or a bound on it.

    Args:
        episodes: What to solve. They are cut into runs, and each run is one call.
        problem: Their rules.
        mapper: Makes the calls.
        effort: How hard to search for an exact optimum.
    """
    parts = np.array_split(np.arange(len(episodes)), min(len(episodes), _PARTS))
    return Optima.join(mapper(_solve, [(episodes.take(part), problem, effort) for part in parts]))


def solve_with_progress(episodes: Episodes, problem: Problem, effort: float = 1.0) -> Optima:
    """`solve_in_parts`, with a bar in a terminal where that can take minutes."""
    if len(episodes) == 1 or _is_quick(episodes, problem):
        return _solve(episodes, problem, effort)
    with Progress(min(len(episodes), _PARTS), sys.stderr.isatty()) as bar:
        bar.say("Solving optima")
        return solve_in_parts(episodes, problem, bar.map, effort)


def _solve(episodes: Episodes, problem: Problem, effort: float) -> Optima:
    return solve_optima(episodes, problem, effort=effort)


def _is_quick(episodes: Episodes, problem: Problem) -> bool:
    if not problem.has(Trait.CAPACITY_ONLY_FALLS):
        return False
    # The first test spares a long log a pass over its whole graph.
    return bool(np.all(episodes.use == 1)) or not needs_integer_programme(episodes, problem)
