"""What the service decided, read from its file as episodes, for a report or the next run."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import (
    NONE,
    SECOND,
    SKIP,
    UNTOLD,
    Episodes,
    Extras,
    Flags,
    Floats,
    MapScale,
    Offsets,
    offsets,
    padded,
)
from matchwright.data.interests import interests_of
from matchwright.errors import InputError
from matchwright.policies.matching.live_player import EdgeArrival, as_extras
from matchwright.policies.policy import Catalogue, Policy
from matchwright.problems import Problem, Trait
from matchwright.serving.database import Database, EpisodeRow, open_database
from matchwright.serving.edges import group_leaders, interest_table, topic_flags
from matchwright.serving.fields import Features
from matchwright.serving.history import History, read_history
from matchwright.serving.live import adapter_for
from matchwright.serving.spec import EpisodeSpec, minimum_columns, shift_columns

_Columns = dict[str, np.ndarray]
_TRIP_COLUMNS = ("origin", "destination", "trip_value", "trip_duration")
_NO_EDGES = EdgeArrival([], [], [], None, None, None)


@dataclass(frozen=True)
class Served:
    """Episodes that had arrivals, oldest first, as `history` puts them."""

    episodes: Episodes  # `chosen` holds the decisions
    problem: Problem
    earned: Floats  # [A] after cancellations and corrections, and with the cost of the moves that followed
    rows: list[EpisodeRow]  # [E] the policy's fingerprint and version, and when it was started and closed
    policies: dict[str, Policy]  # by fingerprint
    notes: list[str]  # what was left out, or could not be put into episodes
    double_booked: Offsets  # [E] matches that a late job left no room for
    is_resized: Flags  # [E] a capacity changed in mid-episode


@dataclass(frozen=True)
class _Log:
    """One served episode. Numbers are packed as they are read, since Python's take several times the room."""

    adapter: Any
    history: History  # without its rows
    span: tuple[int, int] | None  # its start and end, if it had a clock
    ids: list[str]
    types: list[str | None]
    edge_counts: Offsets
    columns: _Columns  # by their names in `Episodes`; places are the episode's own
    cancelled_by_clock: Floats  # `cancelled_after` in seconds; that of the columns counts arrivals
    points: Floats  # [A, 2, 2], or none without coordinates
    arrival_extras: Extras
    edge_extras: Extras
    earned: Floats
    unwritten: int  # corrections in coverage, where no edge has a value

    @property
    def spec(self) -> EpisodeSpec:
        return self.history.spec


def read_served(state: Path, *, with_open: bool = False, last: int | None = None) -> Served:
    """The closed episodes of a server's `state`, or those `with_open` ones, or only the `last` so many."""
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
    found = {
        row: _pack(read_history(database, row, adapter_of(row.policy)), adapter_of(row.policy))
        for row in rows
    }
    logs = {row: log for row, log in found.items() if log is not None}
    if not logs:
        raise InputError("These episodes had no arrival. Export again once they have.")
    policies = {row.policy: adapter_of(row.policy).policy for row in logs}
    packed = list(logs.values())
    episodes, notes = replace(_join(packed), episode_ids=tuple(row.id for row in logs)), []
    if all(log.span for log in packed):
        episodes = _with_clock(episodes, packed)
    elif packed[-1].span:
        alike = _count_alike_at_end([log is None or log.span is not None for log in found.values()])
        notes.append(
            f"Some episodes had no start, so none is written with one. The --last {alike} had: export those "
            "to a new folder."
        )
    episodes = (_with_interests if problem.has(Trait.LISTED_EDGES) else _with_places)(episodes, packed)
    if all(len(log.points) for log in packed):
        episodes = _with_points(episodes, packed)
    late, is_resized = (
        np.array([getattr(log.history, name) for log in packed]) for name in ("double_booked", "is_resized")
    )
    if late.any():
        notes.append(f"Matches that a late job left no room for: {late.sum():,}.")
    if unwritten := sum(log.unwritten for log in packed):
        notes.append(f"Corrections, which in coverage only the record holds and no table: {unwritten:,}.")
    earned = np.concatenate([log.earned for log in packed])
    return Served(episodes, problem, earned, list(logs), policies, notes, late, is_resized)


def _count_alike_at_end(items: list[Any]) -> int:
    return next(count for count, item in enumerate(reversed(items)) if item != items[-1])


def described(problem: Problem) -> str:
    """`problem` for a message, with what tells it from a similar one."""
    return str(problem) if problem.max_wait is None else f"{problem} with a wait of {problem.max_wait:g} s"


def stacked(parts: list[Extras], counts: Iterable[int]) -> Extras:
    """The `parts`, which have these `counts` of rows, one after another. What one lacks is unknown there."""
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
    if np.isinf(columns["cancelled_after"]).all():
        del columns["cancelled_after"]
    if logs[0].adapter.problem.has(Trait.SHIFTS):
        columns |= shift_columns(resources) | _carried(logs)
    if logs[0].adapter.problem.has(Trait.MINIMUMS):  # tables allow none above a capacity that was lowered
        columns |= minimum_columns(
            [replace(one, minimum=min(one.minimum, one.capacity)) for one in resources]
        )
    if "option" in columns:
        codes = _index_of(columns["option"])
        columns["option_ids"] = tuple(codes)
        for name in ("option", "chosen"):
            columns[name] = np.array([codes.get(option, SKIP) for option in columns[name]], np.int32)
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
        arrival_extras=stacked([log.arrival_extras for log in logs], counts),
        edge_extras=stacked([log.edge_extras for log in logs], (len(log.columns["use"]) for log in logs)),
        **columns,
    )


def _carried(logs: list[_Log]) -> _Columns:
    """No table holds the jobs of the episode before, but the monitor's yardsticks get them."""
    firsts = offsets([len(log.spec.resources) for log in logs]).tolist()
    jobs = [
        (first + job.resource, seconds := (job.ends - (log.spec.start or 0)) / SECOND, seconds, job.use)
        for log, first in zip(logs, firsts, strict=False)
        for job in log.spec.carried
    ]
    table = np.array(jobs)
    return {"carried": padded(table[:, 0], table[:, 1:], firsts[-1], 0.0)} if jobs else {}


def _with_clock(episodes: Episodes, logs: list[_Log]) -> Episodes:
    start, end = np.array([log.span for log in logs], np.int64).T.copy()
    stated = np.array([log.spec.stated_forecast for log in logs], np.float64)
    seconds = np.concatenate([log.cancelled_by_clock for log in logs])
    return replace(
        episodes,
        forecast=np.full(len(logs), UNTOLD, np.int64),
        start=start,
        end=end,
        time_zone=logs[-1].adapter.zone,
        cancelled_after=None if episodes.cancelled_after is None else seconds,
        stated_forecast=None if np.isnan(stated).all() else stated,
    )


def _with_places(episodes: Episodes, logs: list[_Log]) -> Episodes:
    """Tables hold one travel table, so the newest policy that knows both places of a pair decides."""
    cities = {log.adapter: log.adapter.city for log in reversed(logs)}  # newest first
    own_places = [log.adapter.places(log.spec) for log in logs]
    place_ids = _index_of(chain(*(city.place_ids for city in cities.values()), *own_places))
    duration, cost = np.full((len(place_ids),) * 2, np.inf), np.zeros((len(place_ids),) * 2)
    np.fill_diagonal(duration, 0.0)
    for city in reversed(cities.values()):
        pairs = np.ix_(*2 * [[place_ids[name] for name in city.place_ids]])
        duration[pairs], cost[pairs] = city.travel_duration, city.travel_cost
    shared = [np.array([place_ids[name] for name in names], np.int32) for names in own_places]
    columns: dict[str, Any] = {
        name: np.concatenate([indices[log.columns[name]] for indices, log in zip(shared, logs, strict=True)])
        for name in ("place", "origin", "destination")
    }
    moves = [
        (first + position, time, indices[origin], indices[destination])
        for first, indices, log in zip(episodes.resource_start, shared, logs, strict=False)
        for position, time, origin, destination in log.history.moves
    ]
    if moves:
        table = np.array(moves, np.int64)
        columns["chosen_moves"] = padded(table[:, 0], table[:, 1:], len(episodes.resource), NONE)
    return replace(
        episodes, place_ids=tuple(place_ids), travel_duration=duration, travel_cost=cost, **columns
    )


def _with_points(episodes: Episodes, logs: list[_Log]) -> Episodes:
    """Trips are written with their coordinates, and vehicles start at the centres of their cells."""
    logged, starts = [], []
    for log in logs:
        travel, columns = log.adapter.city.travel, log.columns
        way_back = travel.trips(log.points, np.zeros(len(log.points)), columns["time"])[2]
        logged.append(np.maximum(columns["trip_duration"] - way_back, 0.0))
        starts.append(travel.cells.centres[columns["place"]])
    return replace(
        episodes,
        map_scale=MapScale(logs[-1].adapter.problem.max_wait, travel.speed, False),
        trip_points=np.concatenate([log.points for log in logs]),
        logged_duration=np.concatenate(logged),
        point=np.concatenate(starts),
        travel_slowness=travel.slowness,
        estimated=("travel",),
    )


def _with_interests(episodes: Episodes, logs: list[_Log]) -> Episodes:
    """Tables hold one row of interests for a type, so the newest episode that it came to decides."""
    if not logs[0].adapter.problem.has(Trait.TOPICS):
        return episodes
    newest: dict[str, dict[str, float]] = {}
    all_topics: dict[str, None] = {}
    for log in logs:
        type_ids, topic_ids, table = interest_table(log.adapter.policy.catalogue, log.spec.interests)
        all_topics |= dict.fromkeys(topic_ids)
        rows = _index_of(type_ids)
        for kind in dict.fromkeys(filter(None, log.types)):
            newest[kind] = {
                topic_ids[topic]: value for topic, value in interests_of(table, rows[kind]).items()
            }
    _, topic_ids, interests = interest_table(
        Catalogue(topic_ids=tuple(all_topics)), {kind: newest[kind] for kind in episodes.type_ids}
    )
    resources = [resource for log in logs for resource in log.spec.resources]
    return replace(
        episodes, topic_ids=topic_ids, topics=topic_flags(resources, topic_ids), interests=interests
    )


def _index_of(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _features_of(rows: list[Features]) -> Extras:
    return as_extras(list(_index_of(chain.from_iterable(rows))), rows)


def _pack(history: History | None, adapter: Any) -> _Log | None:
    if history is None:
        return None
    rows, has_edges = history.rows, adapter.problem.has(Trait.LISTED_EDGES)
    arrivals = [row.arrival if has_edges else _NO_EDGES for row in rows]
    edge_counts = np.array([len(arrival.positions) for arrival in arrivals], np.int64)
    steps, cancelled = [row.step for row in rows], np.full((2, len(rows)), np.inf)
    for index, row in enumerate(rows):
        if row.cancelled:
            time, decided = row.cancelled
            cancelled[:, index] = (time - row.time) / SECOND, bisect_left(steps, decided) - index - 1
    columns: _Columns = {
        "edge_resource": np.fromiter(chain.from_iterable(each.positions for each in arrivals), np.int32),
        "value": np.fromiter(chain.from_iterable(each.values for each in arrivals), np.float64),
        "use": np.fromiter(chain.from_iterable(each.uses for each in arrivals), np.float64),
        "chosen": np.array([row.choice for row in rows], np.int32),
        "time": np.array([row.time for row in rows], np.int64),
        "cancelled_after": cancelled[1],
    }
    if not has_edges:
        columns |= dict(
            zip(
                _TRIP_COLUMNS,
                map(np.array, zip(*(row.arrival[:4] for row in rows), strict=True)),
                strict=True,
            )
        )
        columns["place"] = adapter.starting_places(history.spec)
    elif adapter.problem.has(Trait.BUNDLES):  # as names, since each arrival numbers its own
        names = [[*row.arrival.option_names, None] for row in rows]  # SKIP is the last
        pairs = list(zip(names, rows, strict=True))
        columns["option"] = np.array([own[one] for own, row in pairs for one in row.arrival.options], object)
        columns["chosen"] = np.array([own[row.choice] for own, row in pairs], object)
    elif adapter.problem.has(Trait.DURATIONS):
        columns["duration"] = np.fromiter(
            chain.from_iterable(each.durations or () for each in arrivals), np.float64
        )
        columns["actual_duration"] = actual = columns["duration"].copy()
        for row, first in zip(rows, offsets(edge_counts).tolist(), strict=False):
            if row.lasted is not None:
                actual[first + row.arrival.positions.index(row.choice)] = row.lasted
    return _Log(
        adapter=adapter,
        history=replace(history, rows=[]),
        span=history.span,
        ids=[row.id for row in rows],
        types=[row.arrival.type for row in rows],
        edge_counts=edge_counts,
        columns=columns,
        cancelled_by_clock=cancelled[0],
        points=np.reshape([getattr(row.arrival, "points", ()) for row in rows], (-1, 2, 2)),
        arrival_extras=_features_of([row.arrival.features or {} for row in rows]),
        edge_extras=_features_of(
            [one for each in arrivals for one in each.edge_features or [{}] * len(each.uses)]
        ),
        earned=np.array([row.earned for row in rows], np.float64),
        unwritten=sum(row.paid is not None for row in rows) * adapter.problem.has(Trait.TOPICS),
    )
