"""What a live episode tells its caller."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any


@dataclass(frozen=True, slots=True)
class Decision:
    """Where an arrival went, and why. Prices are per unit of capacity, and None if the policy has none."""

    resource: Any  # its id as it was typed at the start, or None for a skip
    value: float  # earned
    use: float  # capacity taken
    price: float | None
    runner_up: Any  # the policy's best legal match other than `resource`, or None
    runner_up_value: float | None
    runner_up_price: float | None
    overridden: bool  # the guard changed the policy's choice
    outside: bool  # the arrival went beyond the maxima that the guard assumes
    step: int  # how many arrivals came before
    id: str | None


@dataclass(frozen=True, slots=True)
class JobDecision(Decision):
    """Where resources come back, and in dispatch. Both are seconds from the arrival, or None for a skip."""

    wait: float | None  # until the job begins, as when a vehicle picks up
    ends_in: float | None  # until it is expected to end


def decision_from(fields: dict[str, Any]) -> Decision:
    """The decision whose `fields` were stored."""
    return JobDecision(**fields) if "ends_in" in fields else Decision(**fields)


@dataclass(frozen=True)
class ResourceStatus:
    """How one resource stands."""

    capacity: float  # top-ups included
    left: float
    paused: bool


@dataclass(frozen=True)
class WorkerStatus(ResourceStatus):
    """Of a resource that comes back. `left` is what was free at the last arrival's time."""

    shift_start: datetime | None
    shift_end: datetime | None
    free: datetime | None  # when its last job ends


@dataclass(frozen=True)
class VehicleStatus(WorkerStatus):
    """Of a vehicle in dispatch."""

    place: str  # as of the end of its last job


@dataclass(frozen=True)
class GuardStatus:
    """How the guard's promise stands."""

    expert_value: float
    floor: float  # rho x the expert's value - slack
    overridden: int  # how many choices the guard changed
    outside: int  # how many arrivals went beyond its maxima


@dataclass(frozen=True)
class Status:
    """An episode so far."""

    id: str
    decided: int
    expected: int
    matched: int
    value: float
    resources: dict[Any, ResourceStatus]
    guard: GuardStatus | None
    unseen: int | None = None  # how many of the resources training never saw; None if it saw none
    start: datetime | None = None
    end: datetime | None = None
    time: datetime | None = None  # of the last arrival
