"""One served episode, read from the service's file into the columns of `Episodes`."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
import orjson

from matchwright.data.arrays import EARLIEST, SECOND, SKIP, Extras, Floats, Offsets, offsets
from matchwright.data.wall_clock import DAY
from matchwright.policies.policy import Policy
from matchwright.problems import Trait
from matchwright.serving.arrival import Arrival
from matchwright.serving.buffer import as_extras
from matchwright.serving.checks import Features
from matchwright.serving.database import Database, DecisionRow, EpisodeRow
from matchwright.serving.jobs import JobEnd, JobReport, Move
from matchwright.serving.places import Places
from matchwright.serving.spec import EpisodeSpec

_NO_EDGES = Arrival([], [], [], None, None, None)

_Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class EpisodeLog:
    """Numbers are packed as they are read, since Python's take several times the room."""

    spec: EpisodeSpec
    span: tuple[int, int] | None  # its start and end, if it had a clock
    ids: list[str]
    types: list[str | None]
    edge_counts: Offsets
    columns: _Columns  # by their names in `Episodes`; places are those of the episode's own policy
    arrival_extras: Extras
    edge_extras: Extras
    earned: Floats
    moves: int


def index_of(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def features_of(rows: list[Features]) -> Extras:
    return as_extras(list(index_of(chain.from_iterable(rows))), rows)


def read_log(database: Database, row: EpisodeRow, policy: Policy) -> EpisodeLog | None:
    """None if the episode had no arrival."""
    decisions = list(database.decisions(row))
    if not decisions:
        return None
    spec, reports = database.snapshot(row).spec, list(database.reports(row))
    arrivals = [each.arrival if isinstance(each.arrival, Arrival) else _NO_EDGES for each in decisions]
    edge_counts = np.array([len(arrival.positions) for arrival in arrivals], np.int64)
    columns: _Columns = {
        "edge_resource": np.fromiter(chain.from_iterable(each.positions for each in arrivals), np.int32),
        "value": np.fromiter(chain.from_iterable(each.values for each in arrivals), np.float64),
        "use": np.fromiter(chain.from_iterable(each.uses for each in arrivals), np.float64),
        "chosen": np.array([decision.choice for decision in decisions], np.int32),
        # Tables are ordered by time, and the machine's clock can be set back.
        "time": np.maximum.accumulate(np.array([decision.time for decision in decisions], np.int64)),
    }
    if policy.problem.has(Trait.SHIFTS):
        columns |= _shifts(spec, decisions)
    if policy.problem.has(Trait.DURATIONS):
        columns |= _durations(decisions, arrivals, offsets(edge_counts), _reported_ends(reports))
    if policy.problem.has(Trait.PLACES):
        columns |= _trips(Places(policy), spec, decisions, reports)
    edge_features = [row for each in arrivals for row in each.edge_features or [{}] * len(each.uses)]
    return EpisodeLog(
        spec=spec,
        span=_span(spec, decisions[-1].time),
        ids=[decision.id or str(step) for step, decision in enumerate(decisions)],
        types=[arrival.type for arrival in arrivals],
        edge_counts=edge_counts,
        columns=columns,
        arrival_extras=features_of([arrival.features or {} for arrival in arrivals]),
        edge_extras=features_of(edge_features),
        earned=np.array([orjson.loads(decision.reply)["value"] for decision in decisions], np.float64),
        moves=sum(isinstance(report, Move) for _, report in reports),
    )


def _span(spec: EpisodeSpec, last_time: int) -> tuple[int, int] | None:
    """An episode with no end, whose policy read no clock, is given whole days."""
    if spec.start is None:
        return None
    if spec.end is not None:
        return spec.start, spec.end
    return spec.start, spec.start + ((last_time - spec.start) // DAY + 1) * DAY


def _reported_ends(reports: list[tuple[int, JobReport]]) -> dict[int, int]:
    """By the job's step. The last word counts."""
    return {report.step: report.time for _, report in reports if isinstance(report, JobEnd)}


def _shifts(spec: EpisodeSpec, decisions: list[DecisionRow]) -> _Columns:
    """Tables hold one shift for a resource, so its last is widened to take in all its matches."""
    start = np.array([resource.shift_start for resource in spec.resources], np.int64)
    end = np.array([resource.shift_end for resource in spec.resources], np.int64)
    for decision in decisions:
        if decision.choice != SKIP:
            start[decision.choice] = min(start[decision.choice], decision.time)
            end[decision.choice] = max(end[decision.choice], decision.time + 1)
    return {"shift_start": start, "shift_end": end}


def _durations(
    decisions: list[DecisionRow], arrivals: list[Arrival], edge_start: Offsets, ends: dict[int, int]
) -> _Columns:
    expected = np.fromiter(chain.from_iterable(each.durations or () for each in arrivals), np.float64)
    actual = expected.copy()
    for step, end in ends.items():
        edge = edge_start[step] + arrivals[step].positions.index(decisions[step].choice)
        actual[edge] = (end - decisions[step].time) / SECOND
    return {"duration": expected, "actual_duration": actual}


def _trips(
    places: Places, spec: EpisodeSpec, decisions: list[DecisionRow], reports: list[tuple[int, JobReport]]
) -> _Columns:
    """A trip that was reported as ended lasted from its pick-up until then."""
    trips: list[Any] = [decision.arrival for decision in decisions]
    starting_place = [places.index(vehicle.place, "place") for vehicle in spec.resources]
    duration, ends = np.array([trip.duration for trip in trips]), _reported_ends(reports)
    moves_before = defaultdict(list)
    for step, report in reports:
        if isinstance(report, Move):
            moves_before[step].append(report)

    place, free = list(starting_place), [EARLIEST] * len(starting_place)
    for step, (trip, decision) in enumerate(zip(trips, decisions, strict=True)):
        for move in moves_before.get(step, ()):
            place[move.vehicle] = move.place
        vehicle = decision.choice
        if vehicle == SKIP:
            continue
        pick_up = max(trip.time, free[vehicle]) + round(places.travel(place[vehicle], trip.origin) * SECOND)
        if step in ends:
            duration[step] = max(ends[step] - pick_up, 0) / SECOND
        place[vehicle], free[vehicle] = trip.destination, pick_up + round(duration[step] * SECOND)
    return {
        "place": np.array(starting_place, np.int32),
        "origin": np.array([trip.origin for trip in trips], np.int32),
        "destination": np.array([trip.destination for trip in trips], np.int32),
        "trip_value": np.array([trip.value for trip in trips]),
        "trip_duration": duration,
    }
