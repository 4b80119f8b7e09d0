"""A policy at work on one episode whose arrivals come one at a time, whatever its environment.

`matching/live.py` and `dispatch/live.py` do this with the compiled loops of the backtest. Resources are
positions on the roster, and times are microseconds since 1970 in UTC. A *step* counts an episode's decisions.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

Snapshot = dict[str, np.ndarray]
"""Arrays by name. The names are stored, so they never change."""

ResourceFeatures = dict[int, dict[str, float | None]]
"""By position, as the caller gave them, for a user's own rule."""

Weighed = tuple[int, float, float | None, float | None]
"""An offer's choice, gain, price and score."""

STEPS_BEFORE_FIXING_TYPES = 200
"""Numba's check of a kernel's arguments costs more than a decision. Skipping it pays after this many."""


class Job(NamedTuple):
    """A match whose resource comes back."""

    step: int  # of its decision; below NONE if an earlier episode gave it
    resource: int
    time: int  # when it was given
    use: float
    ends: int  # as far as is known
    doubt: int = 0  # the scale of the error in `ends`, if the policy estimated it


class Match(NamedTuple):
    """A match as it stands."""

    step: int
    choice: int
    gain: float
    use: float
    paid: float | None = None  # in place of its arrival's value, once that is corrected


class Drive(NamedTuple):
    """The policy sent an idle resource to another place."""

    resource: int
    origin: int
    destination: int
    arrives: int
    cost: float


class Step(NamedTuple):
    """What became of one arrival. Prices are None where the policy has none."""

    choice: int  # or SKIP
    value: float
    use: float
    price: float | None
    runner_up: int  # the policy's best other legal match, or SKIP
    runner_up_value: float | None
    runner_up_price: float | None
    overridden: bool  # the guard, or the duty to accept, changed the choice
    outside: bool  # the arrival went beyond the guard's maxima
    offers: Any  # as the loop left them; None if there were none
    weigh: Callable[[Any], list[Weighed]]  # makes sense of those. Few callers ask, so it is called only then
    wait: float | None = None  # seconds until its job begins
    ends_in: float | None = None  # and until that should end


class Progress(NamedTuple):
    """An episode so far, as of its last arrival. The lists are by position."""

    expected: int  # arrivals in all
    matched: int
    value: float
    left: list[float]
    free: list[int] | None = None  # when its last job ends, where resources come back
    place: list[int] | None = None  # where it is then
    guard: tuple[float, float, int, int] | None = None  # the expert's value, the floor, overridden, outside
    delivered: list[float] | None = None  # the use so far, where there are minimums
    share_passed: float = 0.0  # of the expected arrivals


class LiveRollout(Protocol):
    """It trusts its caller: positions and places exist, and only a match that stands is changed.

    An `arrival` is the environment's own record of one. Its time falls only once a later one is cancelled.
    What was stored can be edited, so a position or a place that is out of bounds raises an `IndexError`.
    """

    @property
    def step(self) -> int:
        """How many decisions have been made."""

    def decide(self, arrival: Any, is_backed_up: bool = False) -> Step:
        """Match or skip an `arrival`. If this raises nothing changes, unless the caller `is_backed_up`."""

    def repeat(self, arrival: Any, choice: int, overridden: bool) -> None:
        """Book a `choice` that was given out already, even if the policy now differs."""

    def cancel(self, arrival: Any, match: Match, time: int | None, place: int | None) -> float:
        """Take the `match` of an `arrival` back, and return the value lost. A vehicle is at `place`."""

    def correct(self, arrival: Any, match: Match, paid: float) -> Match:
        """The `match` of an `arrival` as it stands, now that it has `paid` another value."""

    def job(self, step: int) -> Job | None:
        """The job that this `step` gave, if it is recent enough to be remembered."""

    def jobs_after(self, time: int) -> list[Job]:
        """The jobs that end after this `time`, each resource's in the order that they were given."""

    def carry(self, job: Job) -> None:
        """Before the first arrival: keep a resource busy with the `job` of an earlier episode."""

    def end_job(self, step: int, time: int) -> None:
        """Let the job of this `step` end at this `time`, if it is remembered."""

    def move(self, resource: int, place: int, time: int | None) -> None:
        """Say at which `place` a `resource` is, or will be once it is free, as of this `time` or else now."""

    def tick(self, time: int, given: Sequence[Drive] | None = None) -> list[Drive]:
        """Make the policy's moves at this `time`, or book those that were `given` out already."""

    def progress(self) -> Progress:
        """The episode so far."""

    def snapshot(self) -> Snapshot:
        """All the state that the roster does not give. The arrays may change with the next arrival."""
