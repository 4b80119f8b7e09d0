"""A policy at work on one episode whose arrivals come one at a time, whatever its environment.

`matching/live.py` and `dispatch/live.py` do this with the compiled loops of the backtest. Resources are
positions on the roster, and times are microseconds since 1970 in UTC.
"""

from typing import Any, NamedTuple, Protocol

import numpy as np

Snapshot = dict[str, np.ndarray]
"""Arrays by name. The names are stored, so they never change."""

STEPS_BEFORE_FIXING_TYPES = 200
"""Numba's check of a kernel's arguments costs more than a decision. Skipping it pays after this many."""


class Job(NamedTuple):
    """A match whose resource comes back."""

    step: int  # of its decision
    resource: int
    time: int  # of its arrival
    use: float
    duration: float  # in seconds, as it was expected


class Step(NamedTuple):
    """What became of one arrival. Prices are None where the policy has none."""

    choice: int  # or SKIP
    value: float
    use: float
    price: float | None
    runner_up: int  # the policy's best other legal match, or SKIP
    runner_up_value: float | None
    runner_up_price: float | None
    overridden: bool = False  # the guard changed the choice
    outside: bool = False  # the arrival went beyond the guard's maxima
    job: Job | None = None
    wait: float | None = None  # seconds until that job begins
    ends_in: float | None = None  # and until it should end


class Progress(NamedTuple):
    """An episode so far, as of its last arrival. The lists are by position."""

    expected: int  # arrivals in all
    matched: int
    value: float
    left: list[float]
    free: list[int] | None = None  # when its last job ends, where resources come back
    place: list[int] | None = None  # where it is then
    guard: tuple[float, float, int, int] | None = None  # the expert's value, the floor, overridden, outside


class LiveRollout(Protocol):
    """It trusts its caller: positions and places exist, and the times of arrivals never fall."""

    @property
    def step(self) -> int:
        """How many arrivals have been decided."""

    def decide(self, arrival: Any, is_backed_up: bool = False) -> Step:
        """Match or skip an arrival. If this raises, nothing has changed.

        Args:
            arrival: The environment's own record of one.
            is_backed_up: The caller will go back to a snapshot after an error, so no copy is needed here.
        """

    def repeat(self, arrival: Any, choice: int, overridden: bool) -> Job | None:
        """Book a decision that was given out already, even if the policy now differs, and return its job.

        Args:
            arrival: As it was stored. Anything out of bounds in it raises an `IndexError`.
            choice: A position or SKIP.
            overridden: Whether the guard made that choice.
        """

    def end_job(self, step: int, job: Job | None, time: int) -> bool:
        """Move the end of a job. Returns False, and changes nothing, if there is no such job to change.

        Args:
            step: Of the decision that gave it.
            job: What `decide` said of it, if the caller still remembers.
            time: When it ended or will end.
        """

    def move(self, resource: int, place: int) -> None:
        """Say where a resource is, or will be once it is free.

        Args:
            resource: Its position.
            place: An index into the policy's places. One out of bounds raises an `IndexError`.
        """

    def progress(self) -> Progress:
        """The episode so far."""

    def snapshot(self) -> Snapshot:
        """All the state that the roster does not give. The arrays may change with the next arrival."""
