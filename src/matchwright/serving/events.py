"""A live episode is a log of events: decisions, and reports of what happened after them.

Its state, its export and its monitoring all follow from that log. Reports are stored by their fields' names.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, Literal, NamedTuple

from matchwright.data.limits import ID_PADDING
from matchwright.policies.live import Drive, Match
from matchwright.serving.results import Decision, decision_from, fields_of


class Decided(NamedTuple):
    """An arrival, and what became of it."""

    arrival: Any  # its adapter's record; None if an earlier release saved only the decision
    choice: int  # a position, or SKIP
    decision: Decision


class Amendment(NamedTuple):
    """A match was cancelled, declined or corrected. After a decline comes the arrival's next decision."""

    kind: Literal["cancel", "decline", "correct"]
    match: Match  # as it stood; its choice is SKIP if a skipped arrival is cancelled
    time: int | None = None
    place: int | None = None  # of a vehicle whose job is cancelled
    paid: float | None = None  # of a correction
    after: Match | None = None  # once it has been acted on

    @property
    def gain(self) -> float:
        """By how much it changed the episode's value."""
        return (self.after or self.match).gain - self.match.gain


class JobEnd(NamedTuple):
    """A job ended, or will end."""

    step: int  # of the decision that gave the job
    time: int


class Move(NamedTuple):
    """A vehicle moved without a job."""

    vehicle: int  # a position
    place: int  # into the episode's places
    time: int | None = None


class Tick(NamedTuple):
    """The caller asked which vehicles to move."""

    time: int
    drives: Any  # a list of `Drive`, or None until the policy has made them


class Change(NamedTuple):
    """A resource was added or changed. The episode's spec says how it ended up."""

    resource: int  # a position
    was: dict[str, Any] | None  # the fields of its `Resource` until then, or None if it is new
    gain: float  # by which that changed the episode's value


Report = Amendment | JobEnd | Move | Tick | Change
Event = Decided | Report

_BY_OWN_FIELD: dict[str, Any] = {"kind": Amendment, "vehicle": Move, "drives": Tick, "was": Change}


def key_of(id: str | None) -> str:
    """The key of the amendments of the arrival with this `id`."""
    return f"arrival {id}"


def report_from(fields: dict[str, Any]) -> Report:
    """The report whose `fields` were stored."""
    if "match" in fields:
        fields = fields | {name: Match(*fields[name]) for name in ("match", "after")}
    if "drives" in fields:
        fields = fields | {"drives": [Drive(*drive) for drive in fields["drives"]]}
    return next((kind for name, kind in _BY_OWN_FIELD.items() if name in fields), JobEnd)(**fields)


class Log:
    """The events that a later call can refer to: decisions that have an id, and reports that have a key.

    `record` makes an arrival's record from its fields, and `saved` is what `saved` gave.
    """

    keeps_all = False  # decisions with no id too

    def __init__(self, record: Callable[..., Any], saved: dict[str, Any]) -> None:
        self._reports = {key: list(map(report_from, all)) for key, all in saved.get("reports", {}).items()}
        self._decided = {
            made["id"].strip(ID_PADDING): Decided(arrival and record(**arrival), choice, decision_from(made))
            for arrival, choice, made in saved.get("decided", ())
        }

    def add(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        """Keep `events` that came after `step` decisions. The reports among them can be found by `key`."""
        for event in events:
            if isinstance(event, Decided):
                if event.decision.id is not None:
                    self._decided[event.decision.id] = event
            elif key is not None:
                self._reports.setdefault(key, []).append(event)

    def decided(self, id: str) -> Decided | None:
        """The latest decision of the arrival with this `id`."""
        return self._decided.get(id)

    def seen(self, ids: Sequence[str]) -> Container[str]:
        """Those of the `ids` that have a decision, and perhaps others that have."""
        return self._decided

    def reports(self, key: str) -> list[Any]:
        """Those that were kept under this `key`, in order."""
        return self._reports.get(key, [])

    def ids_of(self, steps: set[int]) -> dict[int, str]:
        """By step, the ids of those of these `steps` that have one."""
        return {one.decision.step: id for id, one in self._decided.items() if one.decision.step in steps}

    def saved(self) -> dict[str, Any]:
        """As a saved episode holds it."""
        return {
            "decided": [
                (arrival and arrival._asdict(), choice, fields_of(decision))
                for arrival, choice, decision in self._decided.values()
            ],
            "reports": {key: [one._asdict() for one in all] for key, all in self._reports.items()},
        }
