"""What the service decided, as episodes for a report or the next run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.aligning import aligned
from matchwright.data.arrays import NONE, UNTOLD, Episodes, Extras, Floats, offsets
from matchwright.data.interests import interests_of
from matchwright.data.joining import join_episodes
from matchwright.errors import InputError
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.matching.packing import EXTRA_TABLES
from matchwright.policies.policy import Policy
from matchwright.problems import Problem, Trait
from matchwright.serving.buffer import group_leaders, interest_table, topic_flags
from matchwright.serving.database import Database, EpisodeRow, open_database
from matchwright.serving.episode_log import EpisodeLog, features_of, index_of, read_log
from matchwright.serving.places import Places
from matchwright.serving.spec_reader import zone_of


@dataclass(frozen=True)
class Served:
    """Episodes that had arrivals, oldest first, each with its last roster and capacities."""

    episodes: Episodes  # `chosen` holds the decisions
    problem: Problem
    earned: Floats  # [A] as each reply said
    rows: list[EpisodeRow]  # [E] the policy's fingerprint and version, and when it was started and closed
    policies: dict[str, Policy]  # by fingerprint
    notes: list[str]  # what was left out, or could not be put into episodes


def read_served(state: Path, *, with_open: bool = False, last: int | None = None) -> Served:
    """The closed episodes of a server's file, or the `last` of them. The server may keep running."""
    with open_database(state, to_serve=False) as database:
        rows, notes = rows_to_export(database, with_open, last)
        served = served_episodes(database, rows)
    served.notes.extend(notes)
    return served


def rows_to_export(
    database: Database, with_open: bool, last: int | None, *, may_be_none: bool = False
) -> tuple[list[EpisodeRow], list[str]]:
    """The episodes, oldest first, and a note on those that are left out."""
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
    problem, policy_of = one_problem(database, rows), cache(database.policy)
    found = {row: read_log(database, row, policy_of(row.policy)) for row in rows}
    logs = {row: log for row, log in found.items() if log is not None}
    if not logs:
        raise InputError("These episodes had no arrival. Export again once they have.")
    policies = {row.policy: policy_of(row.policy) for row in logs}
    sources = [(policies[row.policy], log) for row, log in logs.items()]
    episodes, notes = replace(_join(list(logs.values())), episode_ids=tuple(row.id for row in logs)), []
    if all(log.span for log in logs.values()):
        episodes = _with_clock(episodes, list(logs.values()), zone_of(sources[-1][0]))
    elif sources[-1][1].span:
        alike = _count_alike_at_end([log is None or log.span is not None for log in found.values()])
        notes.append(
            f"Some episodes had no start, so none is written with one. The --last {alike} had: export those "
            "to a new folder."
        )
    if problem.has(Trait.TOPICS):
        episodes = _with_interests(episodes, [(policy.catalogue, log) for policy, log in sources])
    if problem.has(Trait.PLACES):
        episodes = _with_places(episodes, sources)
    moves = sum(log.moves for log in logs.values())
    if moves:
        notes.append(f"Moves of vehicles, which only the record holds and no table: {moves:,}.")
    earned = np.concatenate([log.earned for log in logs.values()])
    return Served(episodes, problem, earned, list(logs), policies, notes)


def without_gaps(episodes: Episodes) -> tuple[Episodes, dict[str, int]]:
    """Tables allow no empty feature, so one gets the mean of the others. Also counts the gaps by feature."""
    filled: dict[str, Any] = {}
    gaps = {}
    for table in EXTRA_TABLES:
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
    """One after the other. Where both know a type's interests or a route, the second decides."""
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
    return str(problem) if problem.max_wait is None else f"{problem} with a wait of {problem.max_wait:g} s"


def _stacked(parts: list[Extras], counts: Iterable[int]) -> Extras:
    """A feature that an episode did not have is unknown there."""
    columns = index_of(name for part in parts for name in part.names)
    if not columns:
        return Extras()
    starts = offsets(list(counts))
    values = np.full((starts[-1], len(columns)), np.nan, np.float32)
    for part, start in zip(parts, starts, strict=False):
        values[start : start + len(part.values), [columns[name] for name in part.names]] = part.values
    return Extras(tuple(columns), values)


def _join(logs: list[EpisodeLog]) -> Episodes:
    rosters = [log.spec.resources for log in logs]
    resources = list(chain.from_iterable(rosters))
    resource_ids = index_of(resource.name for resource in resources)
    types = list(chain.from_iterable(log.types for log in logs))
    type_ids = index_of(filter(None, types))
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
        resource_extras=features_of([resource.features for resource in resources]),
        arrival_extras=_stacked([log.arrival_extras for log in logs], counts),
        edge_extras=_stacked([log.edge_extras for log in logs], (len(log.columns["use"]) for log in logs)),
        **columns,
    )


def _with_clock(episodes: Episodes, logs: list[EpisodeLog], zone: str) -> Episodes:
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


def _with_places(episodes: Episodes, sources: list[tuple[Policy, EpisodeLog]]) -> Episodes:
    """Tables hold one travel table, so the newest policy that knows both places of a pair decides."""
    policies = list(dict.fromkeys(policy for policy, _ in reversed(sources)))  # newest first
    cities = {policy: Places(policy).city for policy in policies}
    place_ids = index_of(name for city in cities.values() for name in city.place_ids)
    shared = {
        policy: np.array([place_ids[name] for name in city.place_ids], np.int32)
        for policy, city in cities.items()
    }
    duration, cost = np.full((len(place_ids),) * 2, np.inf), np.zeros((len(place_ids),) * 2)
    for policy in reversed(policies):
        pairs = np.ix_(shared[policy], shared[policy])
        duration[pairs], cost[pairs] = cities[policy].travel_duration, cities[policy].travel_cost
    columns: dict[str, Any] = {
        name: np.concatenate([shared[policy][log.columns[name]] for policy, log in sources])
        for name in ("place", "origin", "destination")
    }
    return replace(
        episodes, place_ids=tuple(place_ids), travel_duration=duration, travel_cost=cost, **columns
    )


def _with_interests(episodes: Episodes, sources: list[tuple[Catalogue, EpisodeLog]]) -> Episodes:
    """Tables hold one row of interests for a type, so the newest episode that it came to decides."""
    newest: dict[str, dict[str, float]] = {}
    all_topics: dict[str, None] = {}
    for catalogue, log in sources:
        type_ids, topic_ids, table = interest_table(catalogue, log.spec.interests)
        all_topics |= dict.fromkeys(topic_ids)
        rows = index_of(type_ids)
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
