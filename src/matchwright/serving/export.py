"""What the service decided, as episodes for the next run."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from itertools import chain
from typing import Any

import numpy as np

from matchwright.episodes.arrays import NONE, Episodes, Extras, offsets
from matchwright.errors import InputError
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.lowering import EXTRA_TABLES
from matchwright.problems import Problem
from matchwright.serving.checks import Features
from matchwright.serving.database import Database, EpisodeRow
from matchwright.serving.setting import Setting
from matchwright.serving.stage import as_extras, group_leaders, interest_table, topic_flags


@dataclass(frozen=True)
class _Log:
    """One episode. Numbers are packed as they are read, since Python's take several times the room."""

    setting: Setting
    ids: list[str]
    types: list[str | None]
    arrays: dict[str, np.ndarray]
    arrival_extras: Extras
    edge_extras: Extras


def served_episodes(database: Database, rows: list[EpisodeRow]) -> tuple[Episodes, Problem]:
    """Those of the episodes that had arrivals, each with its last roster and capacities."""
    policy_of = cache(database.policy)
    logs = {row: log for row in rows if (log := _read(database, row))}
    if not logs:
        raise InputError(f"{database.path}: these episodes had no arrival. Export again once they have.")
    problems = [policy_of(row.policy).problem for row in rows]
    if len(set(problems)) > 1:
        alike = next(count for count, problem in enumerate(reversed(problems)) if problem != problems[-1])
        raise InputError(
            f"{database.path}: the newest episodes are {problems[-1]}, and those before are "
            f"{problems[-1 - alike]}. Tables hold one problem, so give --last {alike}."
        )
    episodes = _join(list(logs.values()))
    if problems[0].kind == "coverage":
        sources = [(policy_of(row.policy).catalogue, log) for row, log in logs.items()]
        episodes = _with_interests(episodes, sources)
    return episodes, problems[0]


def without_gaps(episodes: Episodes) -> tuple[Episodes, dict[str, int]]:
    """Tables allow no empty feature, so one gets the mean of the others. Also counts the gaps by feature."""
    filled: dict[str, Any] = {}
    gaps = {}
    for table in EXTRA_TABLES:
        extras = getattr(episodes, f"{table}_extras")
        values = extras.values.copy()
        for name, column in zip(extras.names, values.T, strict=True):
            if (is_gap := np.isnan(column)).any():
                column[is_gap] = 0.0 if is_gap.all() else column[~is_gap].mean(dtype=np.float64)
                gaps[f"{table}s.{name}"] = int(is_gap.sum())
        filled[f"{table}_extras"] = Extras(extras.names, values)
    return replace(episodes, **filled), gaps


def _read(database: Database, row: EpisodeRow) -> _Log | None:
    if not (decisions := list(database.decisions(row))):
        return None
    arrivals = [decision.arrival for decision in decisions]
    arrays: dict[str, np.ndarray] = {
        "edge_counts": np.array([len(arrival.positions) for arrival in arrivals], np.int64),
        "edge_resource": np.fromiter(chain.from_iterable(each.positions for each in arrivals), np.int32),
        "value": np.fromiter(chain.from_iterable(each.values for each in arrivals), np.float64),
        "use": np.fromiter(chain.from_iterable(each.uses for each in arrivals), np.float64),
        "chosen": np.array([decision.choice for decision in decisions], np.int32),
        # Tables are ordered by time, and a clock can be set back.
        "time": np.maximum.accumulate(np.array([decision.time for decision in decisions], np.int64)),
    }
    return _Log(
        setting=database.snapshot(row).setting,
        ids=[decision.id or str(step) for step, decision in enumerate(decisions)],
        types=[arrival.type for arrival in arrivals],
        arrays=arrays,
        arrival_extras=_extras([arrival.features or {} for arrival in arrivals]),
        edge_extras=_extras(
            [row for each in arrivals for row in each.edge_features or [{}] * len(each.uses)]
        ),
    )


def _index(names: Iterable[str]) -> dict[str, int]:
    return {name: index for index, name in enumerate(dict.fromkeys(names))}


def _extras(rows: list[Features]) -> Extras:
    return as_extras(list(_index(chain.from_iterable(rows))), rows)


def _stacked(parts: list[Extras], counts: Iterable[int]) -> Extras:
    """A feature that an episode did not have is unknown there."""
    if not (columns := _index(name for part in parts for name in part.names)):
        return Extras()
    starts = offsets(list(counts))
    values = np.full((starts[-1], len(columns)), np.nan, np.float32)
    for part, start in zip(parts, starts, strict=False):
        values[start : start + len(part.values), [columns[name] for name in part.names]] = part.values
    return Extras(tuple(columns), values)


def _join(logs: list[_Log]) -> Episodes:
    rosters = [log.setting.resources for log in logs]
    resources = list(chain.from_iterable(rosters))
    resource_ids = _index(str(resource.id) for resource in resources)
    types = list(chain.from_iterable(log.types for log in logs))
    type_ids = _index(filter(None, types))
    arrays = {name: np.concatenate([log.arrays[name] for log in logs]) for name in logs[0].arrays}
    counts = [len(log.ids) for log in logs]
    has_groups = any(resource.group is not None for resource in resources)
    return Episodes(
        episode_ids=tuple(log.setting.id for log in logs),
        forecast=np.array(counts, np.int64),
        resource_start=offsets([len(roster) for roster in rosters]),
        arrival_start=offsets(counts),
        resource_ids=tuple(resource_ids),
        resource=np.array([resource_ids[str(resource.id)] for resource in resources], np.int32),
        capacity=np.array([resource.capacity for resource in resources], np.float64),
        edge_start=offsets(arrays["edge_counts"]),
        edge_resource=arrays["edge_resource"],
        value=arrays["value"],
        use=arrays["use"],
        group=np.concatenate([group_leaders(roster) for roster in rosters]) if has_groups else None,
        type_ids=tuple(type_ids),
        arrival_type=np.array([type_ids.get(name or "", NONE) for name in types], np.int32)
        if type_ids
        else None,
        arrival_ids=np.array([name for log in logs for name in log.ids], np.dtypes.StringDType()),
        time=arrays["time"],
        chosen=arrays["chosen"],
        resource_extras=_extras([resource.features for resource in resources]),
        arrival_extras=_stacked([log.arrival_extras for log in logs], counts),
        edge_extras=_stacked([log.edge_extras for log in logs], (len(log.arrays["use"]) for log in logs)),
    )


def _with_interests(episodes: Episodes, sources: list[tuple[Catalogue, _Log]]) -> Episodes:
    """Tables hold one row of interests for a type, so the newest episode that it came to decides."""
    newest: dict[str, dict[str, float]] = {}
    for catalogue, log in sources:
        type_ids, topic_ids, table = interest_table(catalogue, log.setting.interests)
        rows = _index(type_ids)
        for kind in dict.fromkeys(filter(None, log.types)):
            newest[kind] = dict(zip(topic_ids, table[rows[kind]].tolist(), strict=True))
    _, topic_ids, interests = interest_table(Catalogue(), {kind: newest[kind] for kind in episodes.type_ids})
    resources = [resource for _, log in sources for resource in log.setting.resources]
    return replace(
        episodes, topic_ids=topic_ids, topics=topic_flags(resources, topic_ids), interests=interests
    )
