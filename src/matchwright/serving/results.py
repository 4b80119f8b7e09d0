"""What a live episode tells its caller."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from operator import itemgetter
from typing import Any, Literal

import orjson

from matchwright.data.arrays import SKIP
from matchwright.policies.live import Step, Weighed

Reason = Literal["matched", "no-offer", "not-worth-it", "guard", "must-accept"]

_SCORE = itemgetter(3)  # of a `Weighed`


@dataclass(frozen=True, slots=True)
class Score:
    """An offer as the policy weighed it. The best score above 0 wins."""

    resource: Any
    gain: float  # what the match would earn
    price: float | None  # what a unit of the resource is worth later, if the policy has prices
    score: float | None  # None if the policy only picks


class _Scored:
    """Few callers read the scores, so they are worked out when one does."""

    __slots__ = ("_names", "_offers", "_scores", "_text", "_weigh")
    _scores: list[dict[str, Any]]  # of one that was stored
    _text: str  # its JSON, once that is asked for
    _weigh: Callable[[Any], list[Weighed]]
    _offers: Any
    _names: Sequence[Any]  # of their choices

    @property
    def scores(self) -> tuple[Score, ...]:
        """The offers that were weighed, the best first."""
        return tuple(Score(**fields) for fields in self._score_fields())

    def _score_fields(self) -> list[dict[str, Any]]:
        offers = getattr(self, "_offers", None)
        if offers is None:
            return getattr(self, "_scores", [])
        ranked, names = self._weigh(offers), self._names
        if ranked and ranked[0][3] is not None:  # a policy scores all offers, or none
            ranked.sort(key=_SCORE, reverse=True)
        return [
            {"resource": names[choice], "gain": gain, "price": price, "score": score}
            for choice, gain, price, score in ranked
        ]


@dataclass(frozen=True, slots=True)
class Decision(_Scored):
    """Where an arrival went, and why. Prices are per unit of capacity, and None if the policy has none."""

    resource: Any  # its id as it was typed at the start, or an option's name, or None for a skip
    value: float  # earned
    use: float  # capacity taken
    price: float | None
    runner_up: Any  # the policy's best legal match other than `resource`, or None
    runner_up_value: float | None
    runner_up_price: float | None
    overridden: bool  # the guard, or the duty to accept, changed the policy's choice
    outside: bool  # the arrival went beyond the maxima that the guard assumes
    step: int  # how many decisions came before
    id: str | None
    reason: Reason


@dataclass(frozen=True, slots=True)
class JobDecision(Decision):
    """Where resources come back, and in dispatch. Both are seconds from the arrival, or None for a skip."""

    wait: float | None  # until the job begins, as when a vehicle picks up
    ends_in: float | None  # until it is expected to end


def _thawed(kind: type[Decision]) -> Any:
    """Filling in a frozen dataclass takes a tenth of a decision's time, so it is frozen afterwards."""
    plain = {"__slots__": (), "__setattr__": object.__setattr__, "__delattr__": object.__delattr__}
    return type(kind.__name__, (kind,), plain)


_DRAFTS = _thawed(Decision), _thawed(JobDecision)


def decision_of(
    made: Step, names: Sequence[Any], step: int, id: str | None, has_jobs: bool, overrider: Any
) -> Decision:
    """What a rollout `made` of an arrival, with the `names` of its choices. An `overrider` is a reason."""
    new = object.__new__(_DRAFTS[has_jobs])
    (
        choice, new.value, new.use, new.price, second, new.runner_up_value, new.runner_up_price,
        new.overridden, new.outside, new._offers, new._weigh, wait, ends_in,
    ) = made  # fmt: skip
    new.resource = None if choice == SKIP else names[choice]
    new.runner_up = None if second == SKIP else names[second]
    new.step, new.id, new._names = step, id, names
    new.reason = overrider if new.overridden else "matched" if choice != SKIP else _why_skipped(new._offers)
    if has_jobs:
        new.wait, new.ends_in = wait, ends_in
    new.__class__ = JobDecision if has_jobs else Decision
    return new


def _why_skipped(offer: object) -> Reason:
    return "no-offer" if offer is None else "not-worth-it"


def as_json(decision: Decision) -> str:
    """A `decision` with its scores. The service both stores and sends this, so it is written only once."""
    text = getattr(decision, "_text", None)
    if text is None:
        own, scores = orjson.dumps(decision), orjson.dumps(decision._score_fields())
        text = (b'%b,"scores":%b}' % (own[:-1], scores)).decode()
        object.__setattr__(decision, "_text", text)
    return text


def fields_of(decision: Decision) -> dict[str, Any]:
    """A `decision` as JSON holds it."""
    own = {name: getattr(decision, name) for name in decision.__dataclass_fields__}
    return own | {"scores": decision._score_fields()}


def decision_from(fields: dict[str, Any]) -> Decision:
    """The decision whose `fields` were stored. Earlier releases stored no reason and no scores."""
    reason = _why_skipped(fields["runner_up"]) if fields["resource"] is None else "matched"
    own: dict[str, Any] = {"reason": "guard" if fields["overridden"] else reason} | fields
    scores = own.pop("scores", [])
    decision = JobDecision(**own) if "ends_in" in own else Decision(**own)
    object.__setattr__(decision, "_scores", scores)
    return decision


@dataclass(frozen=True)
class VehicleMove:
    """An idle vehicle should drive to another place now."""

    resource: Any
    destination: str
    arrives: datetime | None
    lat: float | None = None  # with coordinates, of the centre of that cell
    lon: float | None = None


@dataclass(frozen=True)
class ResourceStatus:
    """How one resource stands."""

    capacity: float  # as last set
    left: float
    paused: bool


@dataclass(frozen=True)
class ContractStatus(ResourceStatus):
    """Of a resource where there are minimums."""

    minimum: float
    penalty: float
    delivered: float
    pace: float  # what it should have by now: its minimum times the share of the expected arrivals that came


@dataclass(frozen=True)
class WorkerStatus(ResourceStatus):
    """Of a resource that comes back. `left` is what was free at the last arrival's time."""

    shift_start: datetime | None
    shift_end: datetime | None
    free: datetime | None  # when its last job ends
    breaks: list[tuple[datetime | None, datetime | None]] = field(kw_only=True)  # between its shifts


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
    value: float  # if the episode ended now, so less the penalties
    resources: dict[Any, ResourceStatus | ContractStatus | WorkerStatus | VehicleStatus]
    guard: GuardStatus | None
    unseen: int | None = None  # how many of the resources training never saw; None if it saw none
    start: datetime | None = None
    end: datetime | None = None
    time: datetime | None = None  # of the last arrival
    penalties: float = 0.0  # for the minimums that are not met yet
