"""What evaluation needs of each environment. The rest of the package asks here, and never which it holds."""

from collections.abc import Callable, Iterator, Mapping
from typing import Protocol

from matchwright.data.arrays import Episodes, Floats, Indices, Offsets
from matchwright.evaluation.environments import dispatch, matching
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import Outcome
from matchwright.problems import Problem
from matchwright.readers.notes import Doubt


class Specifics(Protocol):
    """Each environment's module has these names."""

    SUPPLY: str  # the monitor's figure `capacity`, as the subject of a sentence
    ONE_MORE: str  # what `what-if --rank` adds, before a name
    NO_OFFER: str  # why an arrival had none; {} is the problem
    COUNT_IS_IGNORED: str  # said if policies are told a count of arrivals and never read it
    SIZES: tuple[str, ...]  # the rows that `check` adds under Sizes

    def offers(self, episodes: Episodes, problem: Problem) -> tuple[Offsets, Floats, Floats | None]:
        """Each way to serve an arrival: which arrival, what it earns alone, and the seconds that it takes."""

    def groups(self, episodes: Episodes) -> dict[str, tuple[Indices | None, tuple[str, ...]]]:
        """By name, what sets arrivals apart: [A] codes, and the ids that they stand for."""

    def own_names(self, roster: list[str]) -> list[str]:
        """The user's resources, without the rows that an export adds."""

    def doubts(self, episodes: Episodes, problem: Problem) -> Iterator[Doubt]:
        """What suggests a wrong unit, a missing table, or a log with nothing to learn."""

    def completed(
        self, episodes: Episodes, fit: Episodes | None, saved: Mapping[str, Policy]
    ) -> tuple[Episodes, str]:
        """Fill in what no table gave, from `fit` or else a `saved` policy, and say from where."""

    def estimates(self, episodes: Episodes, source: str) -> str:
        """A sentence on what no table gave, which ends with its `source`. Empty if there is nothing."""

    def stranding(self, episodes: Episodes, problem: Problem, outcome: Outcome, policy: str) -> str:
        """In words, how much of the supply stood in the wrong place. Empty if that cannot happen."""

    def keep_resources(self, episodes: Episodes, share: float) -> Episodes:
        """With that share of each roster."""

    def keep_supply(self, thinned: Episodes, share: float, are_counted: bool) -> Episodes:
        """With that share of the capacities or vehicles. Capacities that `are_counted` stay whole."""

    def uneven_values(self, episodes: Episodes, problem: Problem, draw: Callable[[int], Floats]) -> Episodes:
        """With a factor on the values of each resource, topic or origin. `draw` gives so many factors."""

    def additions(self, episodes: Episodes) -> dict[str, Callable[[Episodes], Episodes]]:
        """By the name of a resource or a place, what adds one unit of supply there."""


_BY_NAME: dict[str, Specifics] = {"matching": matching, "dispatch": dispatch}


def specifics(problem: Problem) -> Specifics:
    """Those of the problem's environment."""
    return _BY_NAME[problem.environment.name]
