"""Work in steps, which run here behind a progress bar or on a project's workers."""

import sys
from collections.abc import Callable, Iterable
from typing import Any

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


class Progress(tqdm):
    """A bar on standard error, for a terminal or a notebook. Rich's would need widgets in a notebook."""

    def __init__(self, steps: int, is_shown: bool) -> None:
        super().__init__(total=steps, disable=not is_shown, leave=False, bar_format=_FORMAT)

    def say(self, activity: str) -> None:
        self.set_description_str(activity)

    def expect(self, more_steps: int) -> None:
        self.total += more_steps

    def advance(self, steps: float = 1) -> None:
        self.update(min(steps, self.total - self.n))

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
    """`solve_optima`, with a call for each run of episodes."""
    parts = np.array_split(np.arange(len(episodes)), min(len(episodes), _PARTS))
    return Optima.join(
        mapper(solve_optima, [(episodes.take(part), problem, False, effort) for part in parts])
    )


def solve_with_progress(episodes: Episodes, problem: Problem, effort: float = 1.0) -> Optima:
    """`solve_optima`, with a bar in a terminal where that can take minutes."""
    # This spares a long log the pass over its whole graph.
    is_flow = problem.has(Trait.CAPACITY_ONLY_FALLS) and np.all(episodes.use == 1)
    if (
        is_flow
        or len(episodes) == 1
        or not sys.stderr.isatty()
        or not needs_integer_programme(episodes, problem)
    ):
        return solve_optima(episodes, problem, effort=effort)
    with Progress(min(len(episodes), _PARTS), True) as bar:
        bar.say("Solving optima")
        return solve_in_parts(episodes, problem, bar.map, effort)
