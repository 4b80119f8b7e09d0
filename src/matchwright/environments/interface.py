"""What every environment can do, and the records in which it answers.

Each environment has these steps twice over: as compiled functions in its `step.py`, which its policies'
kernel inlines, and as the methods below, which call the same functions from Python.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, Offsets
from matchwright.problems import Problem

CANDIDATE = np.dtype(
    [
        ("resource", "i8"),  # a position on the roster
        ("gain", "f8"),
        ("use", "f8"),
        ("left", "f8"),  # of the resource's capacity
        ("capacity", "f8"),
        ("seen", "i8"),  # the resource's earlier edges in this episode
        ("wait", "f8"),  # seconds until the resource could begin
    ]
)
"""A legal match of positive gain."""

DECISION_FIELDS = [
    ("gain", "f8"),
    ("used", "f8"),  # capacity taken
    ("choice", "i4"),  # a position on the roster, or SKIP
    ("overridden", "?"),  # the guard changed the choice
    ("outside", "?"),  # the arrival went beyond the guard's maxima
    ("refused", "?"),  # the proposal was not legal, and became a skip
]
DECISION = np.dtype(DECISION_FIELDS, align=True)
"""What happened to one arrival. An environment may add fields after these."""


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of E episodes with A arrivals. All but `value` are the fields of DECISION."""

    value: Floats  # [E]
    choice: Indices  # [A]
    gain: Floats  # [A]
    used: Floats  # [A]
    overridden: Flags  # [A]
    outside: Flags  # [A]
    refused: Flags  # [A]

    @staticmethod
    def of(value: Floats, decisions: np.ndarray) -> "Outcome":
        """Gather decision records into columns.

        Args:
            value: Each episode's terminal value.
            decisions: A DECISION for each arrival.
        """
        return Outcome(value, **{name: decisions[name].copy() for name, _ in DECISION_FIELDS})


@dataclass(frozen=True, eq=False)
class JobTimes:
    """When the matches of A arrivals keep their resources busy. A skip takes no time."""

    leaves: Offsets  # [A] the resource is busy from this time
    ends: Offsets  # [A] up to this one
    wait: Floats | None = None  # [A] seconds until the pick-up, or NaN if skipped; None if nobody waits


class Environment(ABC):
    """A problem's rules over some episodes, with the state of one that is under way.

    Arrivals are numbered through all the episodes, and must be applied in order.

    Args:
        problem: Its `environment` names the reader, the bound and the request schema that go with this one.
        episodes: What will arrive.
    """

    decision: np.dtype = DECISION

    def __init__(self, problem: Problem, episodes: Episodes) -> None:
        problem.check(episodes)
        self.problem, self.episodes = problem, episodes

    @abstractmethod
    def reset(self, episode: int) -> None:
        """Start an episode with every resource free.

        Args:
            episode: An index into the episodes.
        """

    @abstractmethod
    def candidates(self, arrival: int) -> np.ndarray:
        """A CANDIDATE for each legal match of positive gain, in the order of the roster.

        Args:
            arrival: The next one to decide.
        """

    @abstractmethod
    def apply(self, arrival: int, choices: Indices) -> np.ndarray:
        """Decide some arrivals, and return a `decision` for each. An illegal choice becomes a skip.

        Args:
            arrival: The next one to decide.
            choices: A position or SKIP for it, and for as many of the episode's later ones as wanted.
        """

    @abstractmethod
    def terminal_value(self) -> float:
        """What the episode is worth if it ends now."""

    @abstractmethod
    def snapshot(self) -> dict[str, np.ndarray]:
        """A copy of the episode's state, by field name, so that it does not depend on how records lie."""

    @abstractmethod
    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """Go on from a snapshot, after `reset`.

        Args:
            saved: Of an episode with the same roster, or with the first resources of this one.
        """

    @abstractmethod
    def job_times(self, choice: Indices) -> JobTimes | None:
        """When some choices keep resources busy. None where resources never come back.

        Args:
            choice: A legal position or SKIP for every arrival.
        """

    def replay(self, choice: Indices) -> tuple[Floats, np.ndarray]:
        """Each episode's terminal value and each arrival's `decision`, under choices made elsewhere.

        Args:
            choice: A position or SKIP for every arrival.
        """
        starts = self.episodes.arrival_start.tolist()
        if len(choice) != starts[-1]:
            raise ValueError(f"{len(choice)} choices for {starts[-1]} arrivals")
        value, decisions = np.zeros(len(self.episodes)), np.zeros(len(choice), self.decision)
        for episode in range(len(self.episodes)):
            first, stop = starts[episode : episode + 2]
            self.reset(episode)
            decisions[first:stop] = self.apply(first, choice[first:stop])
            value[episode] = self.terminal_value()
        return value, decisions
