"""What the events of one served episode come to, in a form that tables hold and a backtest can play again.

Each report counts from when it was known: after the arrivals that were decided before it, and no later than
the next. A vehicle in a table goes only where it is sent. Where one did otherwise, its row ends and another
begins, as `cab/2`. So the logged choices earn what was served, and other policies get the same fleet.
"""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import count, pairwise
from operator import itemgetter
from typing import Any, NamedTuple

import orjson

from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, SKIP
from matchwright.data.wall_clock import DAY
from matchwright.environments.dispatch.state import NEVER
from matchwright.policies.dispatch.itinerary import STANDS, STRUCK, Itinerary
from matchwright.problems import Problem, Trait
from matchwright.serving.adapter import Adapter
from matchwright.serving.database import Database, EpisodeRow
from matchwright.serving.events import Amendment, Change, JobEnd, Move, Report, Tick
from matchwright.serving.spec import EpisodeSpec, Resource, penalties
from matchwright.serving.trips import TripAdapter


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
    ends: int | None = None
    cancelled: tuple[int, int] | None = None  # when, and after how many decisions
    lasted: float | None = None  # seconds, if its end was reported


@dataclass
class History:
    """One served episode that had arrivals."""

    spec: EpisodeSpec  # its roster is as tables list it
    rows: list[Row]
    moves: list[tuple[int, ...]] = field(default_factory=list)  # position, time, origin and destination
    double_booked: int = 0  # matches that a late job left no room for
    is_resized: bool = False  # a capacity changed in mid-episode

    @property
    def span(self) -> tuple[int, int] | None:
        """Its start and end, if it had a clock. One with no end is given whole days."""
        start, end = self.spec.start, self.spec.end
        if start is None:
            return None
        return start, start + ((self.rows[-1].time - start) // DAY + 1) * DAY if end is None else end


_Timeline = list[tuple[int, Row | Report]]


def read_history(database: Database, episode: EpisodeRow, adapter: Adapter) -> History | None:
    """That of an `episode` in a `database`, by its policy's `adapter`. None if it had no arrival."""
    rows = []
    for step, (id, time, arrival, choice, reply) in enumerate(database.decisions(episode)):
        made = orjson.loads(reply)
        figures = made["value"], made["use"], made.get("ends_in")
        rows.append(Row(step, id or str(step), time, adapter.record(**arrival), choice, *figures))
    if not rows:
        return None
    history, reports = History(database.snapshot(episode).spec, rows), database.reports(episode)
    timeline = _timeline(rows, reports, history.spec.start)
    _note_reports(rows, timeline)
    ends = {one.step: one.time for _, one in reports if isinstance(one, JobEnd)}
    carried = (job._replace(ends=min(job.ends, ends.get(job.step, LATEST))) for job in history.spec.carried)
    history.spec = replace(history.spec, carried=tuple(carried))
    if adapter.problem.has(Trait.SHIFTS):
        history.spec = replace(
            history.spec, resources=_with_real_shifts(history.spec, timeline, adapter.problem)
        )
    if isinstance(adapter, TripAdapter):
        _settle_trips(history, timeline, adapter)
    else:
        _settle_edges(history, timeline, adapter)
        if adapter.problem.has(Trait.MINIMUMS):
            _charge_penalties(history)
    history.rows = [row for row in rows if row.is_kept]
    return history


def _timeline(rows: list[Row], reports: list[tuple[int, Report]], start: int | None) -> _Timeline:
    """Every event with the time from which it counts. The rows get times that never fall."""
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


def _charge_penalties(history: History) -> None:
    """They count with the last decision."""
    rows, delivered = [row for row in history.rows if row.is_kept], [0.0] * len(history.spec.resources)
    for row in rows:
        if row.choice != SKIP and not row.cancelled:
            for edge, use in row.arrival.held(row.choice, row.use, None):
                delivered[row.arrival.positions[edge]] += use
    rows[-1].earned -= penalties(history.spec.resources, delivered)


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
                row.is_kept = last_booked[row.choice] is not row or bool(
                    getattr(row.arrival, "options", None)
                )
                if not row.is_kept:
                    rows[decided].earned += row.earned


def _on_shift_until(time: int, row: object, problem: Problem) -> int:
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
            booked[position].append((time, _on_shift_until(time, event, problem)))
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


def _settle_edges(history: History, timeline: _Timeline, adapter: Adapter) -> None:
    """Put what was paid on the edges that were taken, and give each resource room for all that it took."""
    problem, resources = adapter.problem, history.spec.resources
    capacity, has_jobs = [one.capacity for one in resources], problem.has(Trait.DURATIONS)
    matches = [row for row in history.rows if row.choice != SKIP and row.is_kept]
    for time, event in timeline:
        if (
            isinstance(event, Change)
            and event.was
            and event.was["capacity"] != resources[event.resource].capacity
        ):
            history.is_resized |= time > history.rows[0].time
            if has_jobs:
                capacity[event.resource] = max(capacity[event.resource], event.was["capacity"])
    is_amended = history.is_resized or any(row.paid is not None for row in matches)
    if not (is_amended or any(row.ends is not None for row in matches)):
        return
    held, returns = [0.0] * len(capacity), list[tuple[int, int, float]]()
    has_bids = problem.has(Trait.USE_IS_VALUE)
    taken: list[tuple[Any, ...]] = [
        (row, *one)
        for row in matches
        for one in row.arrival.held(row.choice, row.use, row.paid if has_bids else None)
    ]
    for row, edge, use in taken:
        arrival, position = row.arrival, row.arrival.positions[edge]
        if row.use < arrival.uses[edge] and problem.has(Trait.PARTIAL_USE) and is_amended:
            arrival.values[edge] *= row.use / arrival.uses[edge]
        if row.paid is not None and not problem.has(Trait.TOPICS):
            arrival.values[edge] = row.paid
        if problem.has(Trait.KEEPS_BEST):
            continue
        arrival.uses[edge] = use
        now, back = (row.time, LATEST) if has_jobs else (row.step, LATEST)
        if has_jobs:
            row.lasted = None if row.ends is None else max(row.ends - row.time, 0) / SECOND
            back = row.time + round(SECOND * (arrival.durations[edge] if row.lasted is None else row.lasted))
        while returns and returns[0][0] <= now:
            _, freed, amount = heapq.heappop(returns)
            held[freed] -= amount
        heapq.heappush(
            returns,
            (min(back, row.cancelled[0 if has_jobs else 1]) if row.cancelled else back, position, use),
        )
        held[position] += use
        if held[position] > capacity[position] * (1 + 1e-13):
            history.double_booked += has_jobs
            capacity[position] = capacity[position] if has_jobs else held[position]
    roster = tuple(replace(one, capacity=most) for one, most in zip(resources, capacity, strict=True))
    history.spec = replace(history.spec, resources=roster)


class _Booking(NamedTuple):
    """A job, or a move of the policy's."""

    row: Row | None
    time: int
    set_out: int
    drive: int  # empty
    destination: int
    moved_at: int  # when a report last changed the vehicle's place


_Script = list[_Booking | tuple[int, int]]
"""Of one vehicle: its bookings, and the step and time of each cancellation."""


def _settle_trips(history: History, timeline: _Timeline, adapter: TripAdapter) -> None:
    """Put what was paid and how long it took on the trips, and give a vehicle a row for each stint."""
    spec, places = history.spec, adapter.places(history.spec)
    starts, max_wait = adapter.starting_places(spec).tolist(), round((adapter.problem.max_wait or 0) * SECOND)
    itineraries, scripts = _as_driven(timeline, starts, adapter)
    for itinerary, script in zip(itineraries, scripts, strict=True):
        bookings = [one for one in script if isinstance(one, _Booking)]
        free = EARLIEST
        for leg, (row, time, _, drive, _, _) in zip(itinerary.legs[1:], bookings, strict=True):
            pick_up, free = max(time, free) + drive, free if leg.state == STRUCK else leg.ends
            if row is not None:
                history.double_booked += leg.state == STANDS and pick_up - time > max_wait
                is_timed = row.ends is not None and leg.state == STANDS  # a cancelled ride teaches no time
                duration = max(leg.ends - pick_up, 0) / SECOND if is_timed else row.arrival.duration
                value = row.arrival.value if row.paid is None else row.paid
                row.arrival = row.arrival._replace(duration=duration, value=value)

    roster, taken = list(spec.resources), {one.name for one in spec.resources}
    for vehicle, (whole, script) in enumerate(zip(spec.resources, scripts, strict=True)):
        names = (name for turn in count(2) if (name := f"{whole.name}/{turn}") not in taken)
        stints = [*_stints(script, starts[vehicle], max_wait), (LATEST, NONE, [])]
        for turn, ((since, place, bookings), (until, _, _)) in enumerate(pairwise(stints)):
            position = len(roster) if turn else vehicle
            until = max([until, *(_on_shift_until(one.time, one.row, adapter.problem) for one in bookings)])
            stint = whole.with_shifts(
                [(max(start, since), min(end, until)) for start, end in whole.shifts], until
            )
            roster[position : position + 1] = [
                replace(stint, name=next(names), place=places[place])
                if turn
                else stint
                if len(stints) > 2
                else whole
            ]
            for booking in bookings:
                if booking.row is None:
                    history.moves.append((position, booking.time, booking.set_out, booking.destination))
                else:
                    booking.row.choice = position
    history.spec = replace(spec, resources=tuple(roster))


def _as_driven(
    timeline: _Timeline, starts: list[int], adapter: TripAdapter
) -> tuple[list[Itinerary], list[_Script]]:
    """What each vehicle did, by the rules of the live episode."""
    itineraries, scripts = [Itinerary.idle_at(place) for place in starts], [_Script() for _ in starts]
    moved_at, vehicle_of = [EARLIEST] * len(starts), {}
    slowness = adapter.city.travel.slowness_at([time for time, _ in timeline]).tolist()

    def book(vehicle: int, row: Row | None, time: int, drive: int, destination: int) -> None:
        span = drive + (0 if row is None else _microseconds(row.arrival.duration))
        leg = itineraries[vehicle].add(NONE if row is None else row.step, time, span, destination)
        scripts[vehicle].append(_Booking(row, time, leg.set_out, drive, destination, moved_at[vehicle]))

    for (time, event), factor in zip(timeline, slowness, strict=True):
        if isinstance(event, Row) and event.choice != SKIP:
            vehicle = vehicle_of[event.step] = event.choice
            drive = _microseconds(adapter.drive(itineraries[vehicle].place, event.arrival.origin))
            book(vehicle, event, time, int(drive * factor + 0.5), event.arrival.destination)
        elif isinstance(event, Tick):
            for vehicle, _, destination, arrives, _ in event.drives:
                book(vehicle, None, time, arrives - time, destination)
        elif isinstance(event, JobEnd) and event.step in vehicle_of:
            itineraries[vehicle_of[event.step]].end(*event)
        elif isinstance(event, Move):
            itineraries[event.vehicle].move(event.place, event.time)
            moved_at[event.vehicle] = time
        elif isinstance(event, Amendment) and event.paid is None and event.match.choice != SKIP:
            step, vehicle = event.match.step, event.match.choice
            itineraries[vehicle].cancel(step, event.time if event.kind == "cancel" else None, event.place)
            scripts[vehicle].append((step, time))
            moved_at[vehicle] = time
    return itineraries, scripts


def _stints(script: _Script, place: int, max_wait: int) -> Iterator[tuple[int, int, list[_Booking]]]:
    """The start, place and bookings of each stretch in which a vehicle did only what a backtest can."""
    since, bookings, played = EARLIEST, list[_Booking](), Itinerary.idle_at(place)
    for event in script:
        if not isinstance(event, _Booking):
            played.cancel(*event, None)
        elif event.row is None or event.row.is_kept:
            row, time, set_out, drive, destination, moved_at = event
            earlier, last = (leg.ends for leg in played.last_two())
            is_free = (
                last <= time
                if row is None
                else earlier <= time and max(time, last) + drive <= time + max_wait
            )
            if set_out != played.place or not is_free:
                yield since, place, bookings
                since = min(max(moved_at, last, bookings[-1].time if bookings else since), time)
                place, bookings, played = set_out, [], Itinerary.idle_at(set_out)
            span = drive + (0 if row is None else _microseconds(row.arrival.duration))
            played.add(NONE if row is None else row.step, time, span, destination)
            bookings.append(event)
    yield since, place, bookings


def _microseconds(seconds: float) -> int:
    return NEVER if math.isinf(seconds) else round(min(seconds * SECOND, NEVER))
