"""Make the environment that a problem names."""

from collections.abc import Callable

from matchwright.data.arrays import Episodes
from matchwright.environments.dispatch.environment import DispatchEnvironment
from matchwright.environments.interface import Environment
from matchwright.environments.matching.environment import MatchingEnvironment
from matchwright.problems import Problem

_ENVIRONMENTS: dict[str, Callable[[Problem, Episodes], Environment]] = {
    "matching": MatchingEnvironment,
    "dispatch": DispatchEnvironment,
}


def make_environment(problem: Problem, episodes: Episodes) -> Environment:
    """The problem's rules, ready to `reset`."""
    return _ENVIRONMENTS[problem.environment.name](problem, episodes)
