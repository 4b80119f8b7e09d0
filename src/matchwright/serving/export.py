"""What the service decided, read from its file as episodes, for a report or the next run."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import orjson

from matchwright.data.arrays import (
    NONE,
    SECOND,
    UNTOLD,
    Episodes,
    Extras,
    Flags,
    Floats,
    Offsets,
    offsets,
    padded,
)
from matchwright.errors import InputError
from matchwright.policies.policy import Policy
from matchwright.problems import Problem, Trait
from matchwright.serving.adapter import Adapter
from matchwright.serving.database import Database, EpisodeRow, open_database
from matchwright.serving.history import History, Row
from matchwright.serving.live import adapter_for
from matchwright.serving.spec import shift_columns

_NAMES_OF = {"resource": "resource_ids", "arrival_type": "type_ids", "option": "option_ids"}
_ROWS_OF = {"resource": "resource", "arrival": "chosen", "edge": "use"}
"""By table, a column that has an entry for each of its rows."""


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
    """Those of `read_served`, oldest first, and a note on the others. Having none is usually an error."""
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
    found = {row: _history(database, row, adapter_of(row.policy)) for row in rows}
    by_row = {row: history for row, history in found.items() if history is not None}
    if not by_row:
        raise InputError("These episodes had no arrival. Export again once they have.")
    histories, notes = list(by_row.values()), []
    episodes = _joined(histories, tuple(row.id for row in by_row))
    episodes = histories[-1].adapter.with_shared_tables(episodes, histories)
    if histories[-1].span and not episodes.has_clock:
        alike = _count_alike_at_end([one is None or one.span is not None for one in found.values()])
        notes.append(
            f"Some episodes had no start, so none is written with one. The --last {alike} had: export those "
            "to a new folder."
        )
    for meaning, count in sum((one.unplayable for one in histories), Counter[str]()).items():
        *earlier, last = (row.id for row, one in by_row.items() if one.unplayable[meaning])
        notes.append(
            f"{meaning}: {count:,}, in {last!r}{f' and {len(earlier):,} before' if earlier else ''}."
        )
    return Served(
        episodes=episodes,
        problem=problem,
        earned=np.concatenate([one.columns["earned"] for one in histories]),
        rows=list(by_row),
        policies={row.policy: one.adapter.policy for row, one in by_row.items()},
        notes=notes,
        double_booked=np.array([one.double_booked for one in histories]),
        is_resized=np.array([one.is_resized for one in histories]),
    )


def _count_alike_at_end(items: list[Any]) -> int:
    return next(count for count, item in enumerate(reversed(items)) if item != items[-1])


def described(problem: Problem) -> str:
    """`problem` for a message, with the figures that tell it from a similar one."""
    figures = [
        f"{name} {value:g}" for name, value in problem.as_json().items() if type(value) in (int, float)
    ]
    return ", ".join([str(problem), *figures])


def stacked_extras(parts: list[tuple[dict[str, Extras], dict[str, Any]]]) -> dict[str, Any]:
    """The features of several `parts`, by their names in `Episodes`. What one part lacks is unknown there.

    A part is its features by table, and its columns by name.
    """
    stacked = {}
    for table, column in _ROWS_OF.items():
        own = [extras.get(table, Extras()) for extras, _ in parts]
        if names := _index_of(name for extras in own for name in extras.names):
            starts = offsets([len(columns[column]) for _, columns in parts])
            values = np.full((starts[-1], len(names)), np.nan, np.float32)
            for extras, start in zip(own, starts, strict=False):
                values[start : start + len(extras.values), [names[one] for one in extras.names]] = (
                    extras.values
                )
            stacked[f"{table}_extras"] = Extras(tuple(names), values)
    return stacked


def _history(database: Database, episode: EpisodeRow, adapter: Adapter) -> History | None:
    rows = []
    for step, (id, time, arrival, choice, reply) in enumerate(database.decisions(episode)):
        made = orjson.loads(reply)
        figures = made["value"], made["use"], made.get("ends_in")
        rows.append(Row(step, id or str(step), time, adapter.record(**arrival), choice, *figures))
    return (
        History(adapter, database.snapshot(episode).spec, rows, database.reports(episode)) if rows else None
    )


def _joined(histories: list[History], ids: tuple[str, ...]) -> Episodes:
    """With the columns that all the `histories` have, less those that say nothing."""
    shared = set.intersection(*(set(one.columns) for one in histories)) - {"earned"}
    columns: dict[str, Any] = {
        name: np.concatenate([one.columns[name] for one in histories]) for name in shared
    }
    counts, seconds = [len(one.columns["time"]) for one in histories], columns.pop("cancelled_after_seconds")
    rosters = [one.spec.resources for one in histories]
    columns |= {
        "forecast": np.array(counts, np.int64),
        "resource_start": offsets(list(map(len, rosters))),
        "arrival_start": offsets(counts),
        "edge_start": offsets(columns.pop("edge_count")),
    }
    for name in _NAMES_OF.keys() & shared:
        codes = _index_of(filter(None, columns[name]))
        columns[_NAMES_OF[name]] = tuple(codes)
        for coded in (name, "chosen") if name == "option" else (name,):
            columns[coded] = np.array([codes.get(one, NONE) for one in columns[coded]], np.int32)
    if all(one.span for one in histories):
        columns["start"], columns["end"] = np.array([one.span for one in histories], np.int64).T.copy()
        columns["stated_forecast"] = np.array([one.spec.stated_forecast for one in histories], np.float64)
        columns["forecast"][:], columns["cancelled_after"] = UNTOLD, seconds
        columns["time_zone"] = histories[-1].adapter.zone
    if histories[0].adapter.problem.has(Trait.SHIFTS):
        columns |= shift_columns([one for roster in rosters for one in roster]) | _carried(histories)
    neutral = {"arrival_type": NONE, "group": NONE, "cancelled_after": np.inf, "stated_forecast": np.nan}
    for name, nothing in (neutral | {"actual_duration": columns.get("duration", 0)}).items():
        if name in columns and np.allclose(columns[name], nothing, 0, 0, equal_nan=True):
            del columns[name]
    return Episodes(
        episode_ids=ids, **columns, **stacked_extras([(one.extras, one.columns) for one in histories])
    )


def _carried(histories: list[History]) -> dict[str, np.ndarray]:
    """No table holds the jobs of the episode before, but the monitor's yardsticks get them."""
    firsts = offsets([len(one.spec.resources) for one in histories]).tolist()
    jobs = [
        (first + job.resource, seconds := (job.ends - (one.spec.start or 0)) / SECOND, seconds, job.use)
        for one, first in zip(histories, firsts, strict=False)
        for job in one.spec.carried
    ]
    table = np.array(jobs)
    return {"carried": padded(table[:, 0], table[:, 1:], firsts[-1], 0.0)} if jobs else {}


def _index_of(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}
