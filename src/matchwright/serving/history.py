"""What the events of one served episode come to, in a form that tables hold and a backtest can play again.

Each report counts from when it was known: after the arrivals that were decided before it, and no later than
the next. This module has what all environments share, and an adapter's `settle` does the rest.
"""

import heapq
from bisect import bisect_left
from collections import Counter, defaultdict
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from operator import itemgetter
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, SKIP, Extras
from matchwright.data.wall_clock import DAY
from matchwright.policies.matching.live_player import as_extras
from matchwright.problems import Problem, Trait
from matchwright.serving.events import Amendment, Change, JobEnd, Report, Tick
from matchwright.serving.requests import Features
from matchwright.serving.spec import EpisodeSpec, Resource

_Timeline = list[tuple[int, Any]]
"""Rows and reports in order, each with the time from which it counts."""


@dataclass(slots=True)
class Row:
    """One decision, with all that was reported of it."""

    step: int
    id: str
    time: int
    arrival: Any  # its adapter's record
    choice: int
    earned: float  # with the cost of the moves, and the like, that came before the next
    use: float
    ends_in: float | None  # as was expected
    is_kept: bool = True  # a declined match is left out, unless its resource took more meanwhile
    paid: float | None = None
    ends: int | None = None  # as was reported
    cancelled: tuple[int, int] | None = None  # when, and after how many decisions

    @property
    def lasted(self) -> float:
        """The seconds until its reported end."""
        return max((self.ends or 0) - self.time, 0) / SECOND


class History:
    """One served episode that had arrivals.

    Attributes:
        spec: Its roster is as tables list it.
        span: Its start and end, if it had a clock. One with no end is given whole days.
        columns: By their names in `Episodes`, and a few more. Names stand where that has codes.
        extras: The features, by table.
        moves: The policy's: position, time, origin and destination.
        double_booked: How many matches a late job left no room for.
        unplayable: By its description, how often something happened that `chosen` cannot play again.
        is_resized: Whether a capacity changed in mid-episode.
    """

    def __init__(self, adapter: Any, spec: EpisodeSpec, rows: list[Row], reports: list[tuple[int, Report]]):
        """Each of the `reports` comes with the number of decisions before it."""
        self.adapter, self.rows, self.timeline = adapter, rows, _timeline(rows, reports, spec.start)
        self.extras, self.moves = dict[str, Extras](), list[tuple[int, ...]]()
        self.double_booked, self.is_resized, self.unplayable = 0, False, Counter[str]()
        _note_reports(rows, self.timeline)
        self.kept = [row for row in rows if row.is_kept]
        ends = {one.step: one.time for _, one in reports if isinstance(one, JobEnd)}
        carried = (job._replace(ends=min(job.ends, ends.get(job.step, LATEST))) for job in spec.carried)
        self.spec = replace(spec, carried=tuple(carried))
        if adapter.problem.has(Trait.SHIFTS):
            self.spec = replace(self.spec, resources=_with_real_shifts(spec, self.timeline, adapter.problem))
        own = adapter.settle(self)
        self.columns: dict[str, np.ndarray] = self._shared_columns() | own
        self.add_features("resource", [one.features for one in self.spec.resources])
        self.add_features("arrival", [row.arrival.features or {} for row in self.kept])
        self.span = None
        if spec.start is not None:
            whole_days = ((self.kept[-1].time - spec.start) // DAY + 1) * DAY
            self.span = spec.start, spec.start + whole_days if spec.end is None else spec.end
        self.rows, self.kept, self.timeline = [], [], []  # they take several times the room of the columns

    def add_features(self, table: str, rows: list[Features]) -> None:
        """Keep the features of all the `rows` of a `table`."""
        self.extras[table] = as_extras(list(dict.fromkeys(chain.from_iterable(rows))), rows)

    def _shared_columns(self) -> dict[str, np.ndarray]:
        rows, resources = self.kept, self.spec.resources
        steps, cancelled = [row.step for row in rows], np.full((2, len(rows)), np.inf)
        for index, row in enumerate(rows):
            if row.cancelled:
                time, decided = row.cancelled
                cancelled[:, index] = (time - row.time) / SECOND, bisect_left(steps, decided) - index - 1
        return {
            "resource": np.array([one.name for one in resources], object),
            "capacity": np.array([one.capacity for one in resources], np.float64),
            "arrival_ids": np.array([row.id for row in rows], np.dtypes.StringDType()),
            "arrival_type": np.array([row.arrival.type for row in rows], object),
            "time": np.array([row.time for row in rows], np.int64),
            "chosen": np.array([row.choice for row in rows], np.int32),
            "earned": np.array([row.earned for row in rows], np.float64),
            "cancelled_after_seconds": cancelled[0],
            "cancelled_after": cancelled[1],  # so many arrivals
            "edge_count": np.zeros(len(rows), np.int64),
            "edge_resource": np.zeros(0, np.int32),
            "value": np.zeros(0),
            "use": np.zeros(0),
        }


def _timeline(rows: list[Row], reports: list[tuple[int, Report]], start: int | None) -> _Timeline:
    """The rows get times that never fall."""
    cancelled = {one.match.step for _, one in reports if isinstance(one, Amendment) and one.kind == "cancel"}
    events: list[Any] = [one for _, one in heapq.merge(reports, enumerate(rows), key=itemgetter(0))]
    limits, following = [], LATEST
    for event in reversed(events):
        if isinstance(event, Row) and event.step in cancelled:  # its time may have been wrong
            event.time = min(event.time, following)
        limits.append(following)
        following = event.time if isinstance(event, Row | Tick) else following
    timeline, reached = [], EARLIEST if start is None else start - 1
    for event, limit in zip(events, reversed(limits), strict=True):
        if isinstance(event, Row | Tick):
            time = reached = max(event.time, reached)  # the machine's clock can be set back
            if isinstance(event, Row):
                event.time = time
        else:
            given = getattr(event, "time", None)
            time = max(min(max(EARLIEST if given is None else given, reached + 1), limit), reached)
        timeline.append((time, event))
    return timeline


def _bookings(event: Row | Report) -> list[int]:
    """The resources that it gives work to."""
    if isinstance(event, Tick):
        return [drive.resource for drive in event.drives]
    return [event.choice] if isinstance(event, Row) and event.choice != SKIP else []


def _note_reports(rows: list[Row], timeline: _Timeline) -> None:
    decided, last_booked = 0, {}
    for time, event in timeline:
        last_booked.update(dict.fromkeys(_bookings(event), event))
        if isinstance(event, Row):
            decided += 1
        elif isinstance(event, JobEnd) and event.step > NONE:
            rows[event.step].ends = event.time
        elif isinstance(event, Tick | Change):
            gain = event.gain if isinstance(event, Change) else -sum(drive.cost for drive in event.drives)
            next(row for row in rows[max(decided - 1, 0) :] if row.is_kept).earned += gain
        elif isinstance(event, Amendment):
            row = rows[event.match.step]
            row.earned += event.gain
            if event.kind == "correct" and event.after:
                row.paid, row.use = event.paid, event.after.use
                continue
            row.cancelled = time, decided
            if event.kind == "decline":
                row.id = f"{row.id}/declined-{row.step}"
                has_options = bool(getattr(row.arrival, "options", None))
                row.is_kept = has_options or last_booked[row.choice] is not row
                if not row.is_kept:
                    rows[decided].earned += row.earned


def on_shift_until(time: int, row: object, problem: Problem) -> int:
    """How long a shift must last to allow a booking. A pause or a move sets no limit on overtime."""
    if problem.max_overtime is None or not isinstance(row, Row):
        return time + 1
    ends = max(time + round((row.ends_in or 0) * SECOND), row.ends or time)
    return max(time + 1, ends - round(problem.max_overtime * SECOND))


def _with_real_shifts(spec: EpisodeSpec, timeline: _Timeline, problem: Problem) -> tuple[Resource, ...]:
    """Each resource works when it was on the roster, on shift and not paused, and whenever it was booked."""
    changes, booked = defaultdict(list), defaultdict(list)
    for time, event in timeline:
        if isinstance(event, Change):
            changes[event.resource].append((time, Resource.from_json(event.was) if event.was else None))
        for position in _bookings(event):
            booked[position].append((time, on_shift_until(time, event, problem)))
    resources = []
    for position, last in enumerate(spec.resources):
        shifts = booked[position]
        for (since, _), (until, one) in pairwise([(EARLIEST, None), *changes[position], (LATEST, last)]):
            # Earlier releases logged no changes, so a pause of theirs has no time.
            if one and not (one.paused and changes[position]):
                shifts += [(max(start, since), min(end, until)) for start, end in one.shifts]
        if not changes[position] and not last.breaks and shifts:
            shifts = [(min(shifts)[0], max(end for _, end in shifts))]
        resources.append(last.with_shifts(shifts, spec.start or 0))
    return tuple(resources)
