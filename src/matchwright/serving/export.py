"""What the service decided, read from its file as episodes, for a report or the next run."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import orjson

from matchwright.data.aligning import aligned
from matchwright.data.arrays import (
    EARLIEST,
    NONE,
    SECOND,
    SKIP,
    UNTOLD,
    Episodes,
    Extras,
    Floats,
    Offsets,
    offsets,
)
from matchwright.data.interests import interests_of
from matchwright.data.joining import join_episodes
from matchwright.data.wall_clock import DAY
from matchwright.errors import InputError
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.matching.live import EdgeArrival, as_extras
from matchwright.policies.policy import Policy
from matchwright.problems import Problem, Trait
from matchwright.serving.adapter import Adapter
from matchwright.serving.database import Database, DecisionRow, EpisodeRow, open_database
from matchwright.serving.edges import group_leaders, interest_table, topic_flags
from matchwright.serving.live import adapter_for
from matchwright.serving.requests import Features
from matchwright.serving.state import EpisodeSpec, JobEnd, Move, Report
from matchwright.serving.trips import TripAdapter

_Columns = dict[str, np.ndarray]


@dataclass(frozen=True)
class Served:
    """Episodes that had arrivals, oldest first, each with its last roster and capacities."""

    episodes: Episodes  # `chosen` holds the decisions
    problem: Problem
    earned: Floats  # [A] as each reply said
    rows: list[EpisodeRow]  # [E] the policy's fingerprint and version, and when it was started and closed
    policies: dict[str, Policy]  # by fingerprint
    notes: list[str]  # what was left out, or could not be put into episodes


@dataclass(frozen=True)
class _Log:
    """One served episode. Numbers are packed as they are read, since Python's take several times the room."""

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


class _Layout(NamedTuple):
    """How the arrivals of one request schema become columns."""

    read: Callable[..., tuple[list[EdgeArrival], _Columns]]  # one episode's edges, and its other columns
    with_shared_tables: Callable[..., Episodes]  # adds what all episodes refer to


def read_served(state: Path, *, with_open: bool = False, last: int | None = None) -> Served:
    """The closed episodes of a server's file.

    Args:
        state: The file. Its server may keep running.
        with_open: Include the episodes that are not closed.
        last: Only this many of the newest.
    """
    with open_database(state, to_serve=False) as database:
        rows, notes = rows_to_export(database, with_open, last)
        served = served_episodes(database, rows)
    served.notes.extend(notes)
    return served


def rows_to_export(
    database: Database, with_open: bool, last: int | None, *, may_be_none: bool = False
) -> tuple[list[EpisodeRow], list[str]]:
    """The episodes, oldest first, and a note on those that are left out.

    Args:
        database: A server's file.
        with_open: Include the episodes that are not closed.
        last: Only this many of the newest.
        may_be_none: Otherwise a file with no such episode is an `InputError`.
    """
    rows = database.episodes(None if with_open else False, last or -1)[::-1]
    left_out = 0 if with_open else len(database.episodes(True))
    if not rows and not may_be_none:
        raise InputError(
            f"{database.path}: no episode is closed. Close one with POST /episodes/ID/close, or give --open."
            if left_out
            else f"{database.path}: it holds no episode. Serve some first, or name another file with --state."
        )
    return rows, [f"Open episodes left out: {left_out:,}. --open includes them."] if left_out else []


def one_problem(database: Database, rows: list[EpisodeRow]) -> Problem:
    """The problem of the episodes `rows` of `database`. Tables hold one, so several are an `InputError`."""
    policy_of = cache(database.policy)
    problems = [policy_of(row.policy).problem for row in rows]
    if len(set(problems)) > 1:
        alike = _count_alike_at_end(problems)
        raise InputError(
            f"{database.path}: the newest episodes are {described(problems[-1])}, and those before are "
            f"{described(problems[-1 - alike])}. Tables hold one problem, so give --last {alike}."
        )
    return problems[0]


def served_episodes(database: Database, rows: list[EpisodeRow]) -> Served:
    """The episodes `rows` of `database`, in that order, without those that had no arrival."""
    problem, adapter_of = one_problem(database, rows), cache(lambda key: adapter_for(database.policy(key)))
    layout = _LAYOUTS[problem.environment.request]
    found = {row: _read_log(database, row, adapter_of(row.policy), layout) for row in rows}
    logs = {row: log for row, log in found.items() if log is not None}
    if not logs:
        raise InputError("These episodes had no arrival. Export again once they have.")
    policies = {row.policy: adapter_of(row.policy).policy for row in logs}
    sources = [(adapter_of(row.policy), log) for row, log in logs.items()]
    episodes, notes = replace(_join(list(logs.values())), episode_ids=tuple(row.id for row in logs)), []
    if all(log.span for log in logs.values()):
        episodes = _with_clock(episodes, list(logs.values()), sources[-1][0].zone)
    elif sources[-1][1].span:
        alike = _count_alike_at_end([log is None or log.span is not None for log in found.values()])
        notes.append(
            f"Some episodes had no start, so none is written with one. The --last {alike} had: export those "
            "to a new folder."
        )
    episodes = layout.with_shared_tables(episodes, sources)
    moves = sum(log.moves for log in logs.values())
    if moves:
        notes.append(f"Moves of vehicles, which only the record holds and no table: {moves:,}.")
    earned = np.concatenate([log.earned for log in logs.values()])
    return Served(episodes, problem, earned, list(logs), policies, notes)


def without_gaps(episodes: Episodes) -> tuple[Episodes, dict[str, int]]:
    """Tables allow no empty feature, so one gets the mean of the others.

    Args:
        episodes: With NaN for unknown features.

    Returns:
        The filled episodes, and the number of gaps by feature.
    """
    filled: dict[str, Any] = {}
    gaps = {}
    for table in ("resource", "arrival", "edge"):
        extras = getattr(episodes, f"{table}_extras")
        values = extras.values.copy()
        for name, column in zip(extras.names, values.T, strict=True):
            is_gap = np.isnan(column)
            if is_gap.any():
                column[is_gap] = 0.0 if is_gap.all() else column[~is_gap].mean(dtype=np.float64)
                gaps[f"{table}s.{name}"] = int(is_gap.sum())
        filled[f"{table}_extras"] = Extras(extras.names, values)
    return replace(episodes, **filled), gaps


def joined(first: Episodes, second: Episodes) -> Episodes:
    """`first`, then `second`. Where both know a type's interests or a route, the second decides."""
    second, first = aligned(second, first)
    sizes = {"resource": "resource", "arrival": "chosen", "edge": "use"}
    extras: dict[str, Any] = {
        f"{table}_extras": _stacked(
            [getattr(part, f"{table}_extras") for part in (first, second)],
            [len(getattr(part, column)) for part in (first, second)],
        )
        for table, column in sizes.items()
    }
    bare: dict[str, Any] = dict.fromkeys(extras, Extras())
    return replace(join_episodes([replace(first, **bare), replace(second, **bare)]), **extras)


def _count_alike_at_end(items: list[Any]) -> int:
    return next(count for count, item in enumerate(reversed(items)) if item != items[-1])


def described(problem: Problem) -> str:
    """`problem` for a message, with what tells it from a similar one."""
    return str(problem) if problem.max_wait is None else f"{problem} with a wait of {problem.max_wait:g} s"


def _stacked(parts: list[Extras], counts: Iterable[int]) -> Extras:
    """A feature that an episode did not have is unknown there."""
    columns = _index_of(name for part in parts for name in part.names)
    if not columns:
        return Extras()
    starts = offsets(list(counts))
    values = np.full((starts[-1], len(columns)), np.nan, np.float32)
    for part, start in zip(parts, starts, strict=False):
        values[start : start + len(part.values), [columns[name] for name in part.names]] = part.values
    return Extras(tuple(columns), values)


def _join(logs: list[_Log]) -> Episodes:
    rosters = [log.spec.resources for log in logs]
    resources = list(chain.from_iterable(rosters))
    resource_ids = _index_of(resource.name for resource in resources)
    types = list(chain.from_iterable(log.types for log in logs))
    type_ids = _index_of(filter(None, types))
    columns: dict[str, Any] = {
        name: np.concatenate([log.columns[name] for log in logs]) for name in logs[0].columns
    }
    if type_ids:
        columns["arrival_type"] = np.array([type_ids.get(name or "", NONE) for name in types], np.int32)
    if any(resource.group is not None for resource in resources):
        columns["group"] = np.concatenate([group_leaders(roster) for roster in rosters])
    if "actual_duration" in columns and np.array_equal(columns["actual_duration"], columns["duration"]):
        del columns["actual_duration"]
    counts = [len(log.ids) for log in logs]
    return Episodes(
        episode_ids=tuple(log.spec.id for log in logs),
        forecast=np.array(counts, np.int64),
        resource_start=offsets([len(roster) for roster in rosters]),
        arrival_start=offsets(counts),
        resource_ids=tuple(resource_ids),
        resource=np.array([resource_ids[resource.name] for resource in resources], np.int32),
        capacity=np.array([resource.capacity for resource in resources], np.float64),
        edge_start=offsets(np.concatenate([log.edge_counts for log in logs])),
        type_ids=tuple(type_ids),
        arrival_ids=np.array([name for log in logs for name in log.ids], np.dtypes.StringDType()),
        resource_extras=_features_of([resource.features for resource in resources]),
        arrival_extras=_stacked([log.arrival_extras for log in logs], counts),
        edge_extras=_stacked([log.edge_extras for log in logs], (len(log.columns["use"]) for log in logs)),
        **columns,
    )


def _with_clock(episodes: Episodes, logs: list[_Log], zone: str) -> Episodes:
    start, end = np.array([log.span for log in logs], np.int64).T.copy()
    stated = np.array([log.spec.stated_forecast for log in logs], np.float64)
    return replace(
        episodes,
        forecast=np.full(len(logs), UNTOLD, np.int64),
        start=start,
        end=end,
        time_zone=zone,
        stated_forecast=None if np.isnan(stated).all() else stated,
    )


def _with_places(episodes: Episodes, sources: list[tuple[TripAdapter, _Log]]) -> Episodes:
    """Tables hold one travel table, so the newest policy that knows both places of a pair decides."""
    cities = {adapter: adapter.city for adapter, _ in reversed(sources)}  # newest first
    place_ids = _index_of(name for city in cities.values() for name in city.place_ids)
    shared = {
        adapter: np.array([place_ids[name] for name in city.place_ids], np.int32)
        for adapter, city in cities.items()
    }
    duration, cost = np.full((len(place_ids),) * 2, np.inf), np.zeros((len(place_ids),) * 2)
    for adapter, city in reversed(cities.items()):
        pairs = np.ix_(shared[adapter], shared[adapter])
        duration[pairs], cost[pairs] = city.travel_duration, city.travel_cost
    columns: dict[str, Any] = {
        name: np.concatenate([shared[adapter][log.columns[name]] for adapter, log in sources])
        for name in ("place", "origin", "destination")
    }
    return replace(
        episodes, place_ids=tuple(place_ids), travel_duration=duration, travel_cost=cost, **columns
    )


def _with_interests(episodes: Episodes, sources: list[tuple[Adapter, _Log]]) -> Episodes:
    """Tables hold one row of interests for a type, so the newest episode that it came to decides."""
    if not sources[0][0].problem.has(Trait.TOPICS):
        return episodes
    newest: dict[str, dict[str, float]] = {}
    all_topics: dict[str, None] = {}
    for adapter, log in sources:
        type_ids, topic_ids, table = interest_table(adapter.policy.catalogue, log.spec.interests)
        all_topics |= dict.fromkeys(topic_ids)
        rows = _index_of(type_ids)
        for kind in dict.fromkeys(filter(None, log.types)):
            newest[kind] = {
                topic_ids[topic]: value for topic, value in interests_of(table, rows[kind]).items()
            }
    _, topic_ids, interests = interest_table(
        Catalogue(topic_ids=tuple(all_topics)), {kind: newest[kind] for kind in episodes.type_ids}
    )
    resources = [resource for _, log in sources for resource in log.spec.resources]
    return replace(
        episodes, topic_ids=topic_ids, topics=topic_flags(resources, topic_ids), interests=interests
    )


def _index_of(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _features_of(rows: list[Features]) -> Extras:
    return as_extras(list(_index_of(chain.from_iterable(rows))), rows)


def _read_log(database: Database, row: EpisodeRow, adapter: Adapter, layout: _Layout) -> _Log | None:
    """None if the episode had no arrival."""
    decisions = list(database.decisions(row))
    if not decisions:
        return None
    spec, reports = database.snapshot(row).spec, list(database.reports(row))
    arrivals, own_columns = layout.read(adapter, spec, decisions, reports)
    edge_counts = np.array([len(arrival.positions) for arrival in arrivals], np.int64)
    columns: _Columns = own_columns | {
        "edge_resource": np.fromiter(chain.from_iterable(each.positions for each in arrivals), np.int32),
        "value": np.fromiter(chain.from_iterable(each.values for each in arrivals), np.float64),
        "use": np.fromiter(chain.from_iterable(each.uses for each in arrivals), np.float64),
        "chosen": np.array([decision.choice for decision in decisions], np.int32),
        # Tables are ordered by time, and the machine's clock can be set back.
        "time": np.maximum.accumulate(np.array([decision.time for decision in decisions], np.int64)),
    }
    if adapter.problem.has(Trait.SHIFTS):
        columns |= _shifts(spec, decisions)
    edge_features = [row for each in arrivals for row in each.edge_features or [{}] * len(each.uses)]
    return _Log(
        spec=spec,
        span=_span(spec, decisions[-1].time),
        ids=[decision.id or str(step) for step, decision in enumerate(decisions)],
        types=[arrival.type for arrival in arrivals],
        edge_counts=edge_counts,
        columns=columns,
        arrival_extras=_features_of([arrival.features or {} for arrival in arrivals]),
        edge_extras=_features_of(edge_features),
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


def _reported_ends(reports: list[tuple[int, Report]]) -> dict[int, int]:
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


def _read_edges(
    adapter: Adapter, _spec: EpisodeSpec, decisions: list[DecisionRow], reports: list[tuple[int, Report]]
) -> tuple[list[EdgeArrival], _Columns]:
    """A job that was reported as ended lasted from its arrival until then."""
    arrivals = [EdgeArrival(**decision.arrival) for decision in decisions]
    if not adapter.problem.has(Trait.DURATIONS):
        return arrivals, {}
    expected = np.fromiter(chain.from_iterable(each.durations or () for each in arrivals), np.float64)
    actual, edge_start = expected.copy(), offsets([len(each.positions) for each in arrivals])
    for step, end in _reported_ends(reports).items():
        edge = edge_start[step] + arrivals[step].positions.index(decisions[step].choice)
        actual[edge] = (end - decisions[step].time) / SECOND
    return arrivals, {"duration": expected, "actual_duration": actual}


def _read_trips(
    adapter: TripAdapter, spec: EpisodeSpec, decisions: list[DecisionRow], reports: list[tuple[int, Report]]
) -> tuple[list[EdgeArrival], _Columns]:
    """A trip that was reported as ended lasted from its pick-up until then."""
    trips = [adapter.record(**decision.arrival) for decision in decisions]
    starting_place = adapter.starting_places(spec)
    duration, ends = np.array([trip.duration for trip in trips]), _reported_ends(reports)
    moves_before = defaultdict(list)
    for step, report in reports:
        if isinstance(report, Move):
            moves_before[step].append(report)

    place, free = starting_place.tolist(), [EARLIEST] * len(starting_place)
    for step, (trip, decision) in enumerate(zip(trips, decisions, strict=True)):
        for move in moves_before.get(step, ()):
            place[move.vehicle] = move.place
        vehicle = decision.choice
        if vehicle == SKIP:
            continue
        pick_up = max(trip.time, free[vehicle]) + round(
            adapter.travel_time(place[vehicle], trip.origin) * SECOND
        )
        if step in ends:
            duration[step] = max(ends[step] - pick_up, 0) / SECOND
        place[vehicle], free[vehicle] = trip.destination, pick_up + round(duration[step] * SECOND)
    return [EdgeArrival([], [], [], None, None, None)] * len(trips), {
        "place": starting_place,
        "origin": np.array([trip.origin for trip in trips], np.int32),
        "destination": np.array([trip.destination for trip in trips], np.int32),
        "trip_value": np.array([trip.value for trip in trips]),
        "trip_duration": duration,
    }


_LAYOUTS = {"edges": _Layout(_read_edges, _with_interests), "trip": _Layout(_read_trips, _with_places)}
