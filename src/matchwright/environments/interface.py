"""What every environment can do, and the records in which it answers.

Each environment has these steps twice over: as compiled functions in its `step.py`, which its policies'
kernel inlines, and as the methods below, which call the same functions from Python.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, Offsets, offsets, spans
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

PROBE = -2
"""As a choice to apply: skip, and mark the decision as `refused` if some match was legal."""

DECISION_FIELDS = [
    ("gain", "f8"),
    ("used", "f8"),  # capacity taken
    ("choice", "i4"),  # a position on the roster, or SKIP
    ("overridden", "?"),  # the guard, or the duty to accept, changed the choice
    ("outside", "?"),  # the arrival went beyond the guard's maxima
    ("refused", "?"),  # the proposal was not legal, and became a skip
]
DECISION = np.dtype(DECISION_FIELDS, align=True)
"""What happened to one arrival. An environment may add fields after these."""

MOVE = np.dtype(
    [
        ("episode", "i8"),  # an index
        ("time", "i8"),  # of its tick
        ("resource", "i8"),  # a position on the roster
        ("origin", "i8"),
        ("destination", "i8"),
        ("arrives", "i8"),
        ("cost", "f8"),
    ]
)
"""An idle resource that was sent to another place. Moves are listed by episode and time."""

NO_MOVES = np.zeros(0, MOVE)


def moves_in(moves: np.ndarray, which: Offsets) -> np.ndarray:
    """Of the MOVEs of all episodes, those of `episodes.take(which)`."""
    starts = np.searchsorted(moves["episode"], np.arange(which.max(initial=0) + 2))
    rows, new_starts = spans(starts, which)
    taken = moves[rows]
    taken["episode"] = np.arange(len(which)).repeat(np.diff(new_starts))
    return taken


@dataclass(frozen=True, eq=False)
class Outcome:
    """What came of E episodes with A arrivals. All but `value` and `moves` are the fields of DECISION."""

    value: Floats  # [E] with the cost of the moves taken off
    choice: Indices  # [A]
    gain: Floats  # [A]
    used: Floats  # [A]
    overridden: Flags  # [A]
    outside: Flags  # [A]
    refused: Flags  # [A]
    moves: np.ndarray = field(default_factory=NO_MOVES.copy)  # MOVE

    @staticmethod
    def of(value: Floats, decisions: np.ndarray, moves: np.ndarray = NO_MOVES) -> "Outcome":
        """Each episode's terminal `value`, with a DECISION for each arrival gathered into columns."""
        return Outcome(value, moves=moves, **{name: decisions[name].copy() for name, _ in DECISION_FIELDS})

    @staticmethod
    def join(parts: Sequence["Outcome"]) -> "Outcome":
        """The outcome of all the parts' episodes, one after another."""
        joined = {name: np.concatenate([getattr(part, name) for part in parts]) for name in vars(parts[0])}
        firsts = offsets([len(part.value) for part in parts])[:-1]
        joined["moves"]["episode"] += firsts.repeat([len(part.moves) for part in parts])
        return Outcome(**joined)

    def take(self, episodes: Episodes, which: Offsets) -> "Outcome":
        """The outcome of `episodes.take(which)`."""
        arrivals, _ = spans(episodes.arrival_start, which)
        columns = {name: getattr(self, name)[arrivals] for name, _ in DECISION_FIELDS}
        return Outcome(self.value[which], moves=moves_in(self.moves, which), **columns)


@dataclass(frozen=True, eq=False)
class JobTimes:
    """When the matches of A arrivals keep their resources busy. A skip takes no time."""

    leaves: Offsets  # [A] the resource is busy from this time
    ends: Offsets  # [A] up to this one
    wait: Floats | None = None  # [A] seconds until the pick-up, or NaN if skipped; None if nobody waits


class Environment(ABC):
    """A problem's rules over some episodes, with the state of one that is under way.

    Arrivals are numbered through all the episodes, and must be applied in order. A choice is a position on
    the roster, or SKIP.
    """

    decision: np.dtype = DECISION

    def __init__(self, problem: Problem, episodes: Episodes) -> None:
        problem.check(episodes)
        self.problem, self.episodes = problem, episodes

    @abstractmethod
    def reset(self, episode: int) -> None:
        """Start the episode of this index, with every resource free."""

    @abstractmethod
    def candidates(self, arrival: int) -> np.ndarray:
        """A CANDIDATE for each legal match of positive gain of the next `arrival`, in roster order."""

    @abstractmethod
    def apply(self, arrival: int, choices: Indices) -> np.ndarray:
        """A `decision` for each of the `choices`, from the next `arrival` on. An illegal one is a skip."""

    @abstractmethod
    def terminal_value(self) -> float:
        """What the episode is worth if it ends now."""

    @abstractmethod
    def snapshot(self) -> dict[str, np.ndarray]:
        """A copy of the episode's state, by field name, so that it does not depend on how records lie."""

    @abstractmethod
    def restore(self, saved: Mapping[str, np.ndarray]) -> None:
        """After `reset`, go on from a snapshot of the same roster, or of its first resources."""

    @abstractmethod
    def job_times(self, choice: Indices, moves: np.ndarray = NO_MOVES) -> JobTimes | None:
        """When a legal `choice` for each arrival keeps resources busy. None if they never come back."""

    def move(self, moves: np.ndarray) -> np.ndarray:
        """Make one tick's MOVEs, by `time`, `resource` and `destination`. Return the legal ones, whole."""
        return moves[:0]

    def replay(self, choice: Indices, moves: np.ndarray = NO_MOVES) -> tuple[Floats, np.ndarray]:
        """Each episode's terminal value and each arrival's `decision`, under a `choice` for each."""
        starts = self.episodes.arrival_start.tolist()
        if len(choice) != starts[-1]:
            raise ValueError(f"{len(choice)} choices for {starts[-1]} arrivals")
        value, decisions = np.zeros(len(self.episodes)), np.zeros(len(choice), self.decision)
        for episode in range(len(self.episodes)):
            first, stop = starts[episode : episode + 2]
            self.reset(episode)
            for tick in _ticks(moves, episode):
                assert self.episodes.time is not None
                until = first + int(np.searchsorted(self.episodes.time[first:stop], tick["time"][0]))
                decisions[first:until], first = self.apply(first, choice[first:until]), until
                self.move(tick)
            decisions[first:stop] = self.apply(first, choice[first:stop])
            value[episode] = self.terminal_value()
        return value, decisions


def _ticks(moves: np.ndarray, episode: int) -> list[np.ndarray]:
    own = moves[moves["episode"] == episode] if len(moves) else moves
    return np.split(own, np.flatnonzero(np.diff(own["time"])) + 1) if len(own) else []
