"""From a log's tables to episodes, step by step."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from matchwright.episodes.arrays import NONE, Episodes, Extras, Floats, Indices, owners
from matchwright.episodes.tables import edges as edge_steps
from matchwright.episodes.tables.arrivals import Arrivals, find_arrivals
from matchwright.episodes.tables.coverage import coverage_fields
from matchwright.episodes.tables.log import Log, load_log
from matchwright.episodes.tables.notes import Notes
from matchwright.episodes.tables.rosters import Rosters, capacities, groups, implied_rosters, listed_rosters
from matchwright.episodes.tables.settings import Source
from matchwright.episodes.tables.table import Ids, distinct, first_true, inverted
from matchwright.episodes.tables.timeline import Scope, Timeline, build_timeline
from matchwright.errors import InputError
from matchwright.problems import Problem


def read_log(source: Source, problem: Problem, base: Path = Path()) -> tuple[Episodes, Notes]:
    notes = Notes()
    log = load_log(source, problem, Path(base), notes)
    is_edge = edge_steps.edge_rows(log.edges, problem, notes)
    arrivals = find_arrivals(log.edges, log.arrivals, log.is_typed, source, notes)
    timeline = build_timeline(arrivals, source, notes)
    episode = owners(timeline.arrival_start).astype(np.int32)

    if log.is_typed:
        scope = timeline.scope(log.edges, source)
    else:
        episode_of_arrival = np.append(episode, np.int32(NONE))[inverted(timeline.order, len(arrivals))]
        scope = Scope(episode_of_arrival[arrivals.owners[-1]], np.arange(len(timeline), dtype=np.int32))
    if log.resources is None:
        rosters = implied_rosters(log.edges, scope, source, notes)
    else:
        listed = timeline.scope(log.resources, source)
        rosters = listed_rosters(log.resources, listed, (log.edges, scope), source, notes)
    is_edge &= scope.of_row != NONE
    resource = edge_steps.resource_codes(log.edges, is_edge, rosters)

    if log.is_typed:
        rows, arrival = edge_steps.rows_by_type(log.edges, is_edge, scope, arrivals, timeline, source, notes)
    else:
        rows, arrival = edge_steps.rows_by_arrival(is_edge, arrivals, timeline)
    position = rosters.positions(episode[arrival], resource[rows])
    if (edge := first_true(position == NONE)) is not None:
        if not log.is_typed:
            row, name = int(rows[edge]), timeline.names[int(episode[arrival[edge]])]
            raise InputError(
                f"{log.edges.place(row, 'resource')}: the resource {log.edges.cell(row, 'resource')} is not "
                f"in the episode {name!r} of {rosters.sources[0][0].path}. Add it there, or remove the edge."
            )
        # A type's edges hold for whichever of their resources an episode has.
        rows, arrival, position = (column[position != NONE] for column in (rows, arrival, position))
    edges = edge_steps.sort_edges(log.edges, rows, arrival, position, len(episode), notes)
    del rows, arrival, position
    value, use = edge_steps.values_and_uses(log.edges, edges.rows, problem, notes)

    number, firsts = distinct(rosters.resource)
    episodes = Episodes(
        episode_ids=tuple(timeline.names),
        forecast=np.diff(timeline.arrival_start),
        resource_start=rosters.start,
        arrival_start=timeline.arrival_start,
        resource_ids=tuple(rosters.names.gather(rosters.resource[firsts])),
        resource=number,
        capacity=_capacity(rosters, timeline, use, problem, source, notes),
        edge_start=edges.start,
        edge_resource=edges.position,
        value=value,
        use=use,
        group=_group(rosters, problem),
        arrival_ids=_arrival_ids(arrivals, timeline),
        time=arrivals.time.values[timeline.order] if arrivals.time and arrivals.time.is_clock else None,
        chosen=edge_steps.choices(arrivals, timeline, rosters, resource),
        resource_extras=_extras(source, "resources", lambda name: _resource_feature(rosters, name)),
        arrival_extras=_extras(source, "arrivals", lambda name: _arrival_feature(arrivals, timeline, name)),
        edge_extras=_extras(source, "edges", lambda name: _edge_feature(log, edges.rows, name)),
        **_types(log, arrivals, timeline, rosters, source, notes),
    )
    return episodes, notes


def _capacity(
    rosters: Rosters, timeline: Timeline, use: Floats, problem: Problem, source: Source, notes: Notes
) -> Floats:
    capacity = capacities(rosters, source, notes)
    if source.capacity_per_arrival:
        capacity = capacity * np.diff(timeline.arrival_start)[rosters.episode]
        is_counted = problem.kind != "adwords" and bool(np.all(use == 1))
        notes.say(
            f"Capacities are multiplied by their episode's arrivals{', and rounded down' * is_counted}."
        )
        if is_counted:
            capacity = np.floor(capacity * (1 + 1e-12))  # 0.29 x 100 is just under 29
    if problem.free_disposal and (index := first_true(is_broken := capacity % 1 != 0)) is not None:
        trouble = f"{capacity[index]:.15g}, but free disposal counts matches. Give a whole number."
        rosters.refuse(is_broken, "capacity", f"has the capacity {trouble}")
        raise InputError(f"--capacity: it is {trouble}")
    return capacity


def _group(rosters: Rosters, problem: Problem) -> Indices | None:
    group = groups(rosters)
    if problem.pooled and group is None:
        raise rosters.sources[0][0].missing("group", ", since pooled scoring needs the resources' groups")
    return group


def _arrival_ids(arrivals: Arrivals, timeline: Timeline) -> np.ndarray | None:
    """None where they are 0, 1, ... in every episode, which needs no memory."""
    if (ids := arrivals.ids("arrival")) is None:
        return None
    arrivals.require(ids.codes == NONE, "arrival")
    codes = ids.codes[timeline.order]
    steps = np.arange(len(codes)) - np.repeat(timeline.arrival_start[:-1], np.diff(timeline.arrival_start))
    counted = ids.names.str.extract(r"^(0|[1-9][0-9]{0,9})$").str.to_integer().fill_null(NONE).to_numpy()
    if np.array_equal(counted[codes], steps):
        return None
    return np.array(ids.names.to_list(), np.dtypes.StringDType())[codes]


def _types(
    log: Log, arrivals: Arrivals, timeline: Timeline, rosters: Rosters, source: Source, notes: Notes
) -> dict[str, Any]:
    types = arrivals.ids("type")
    if log.interests is not None:
        if types is None:
            raise arrivals.tables[0].missing("type", ", since coverage needs each arrival's type")
        arrivals.require(types.codes == NONE, "type")
        return coverage_fields(
            log.interests, Ids(types.codes[timeline.order], types.names), rosters, source, notes
        )
    if types is None:
        return {}
    return {"type_ids": tuple(types.names), "arrival_type": types.codes[timeline.order]}


def _extras(source: Source, owner: str, read: Callable[[str], np.ndarray]) -> Extras:
    features = [feature for feature in source.features if feature.startswith(f"{owner}.")]
    if not features:
        return Extras()
    names = tuple(feature.partition(".")[2] for feature in features)
    return Extras(names, np.column_stack([read(feature).astype(np.float32) for feature in features]))


def _resource_feature(rosters: Rosters, feature: str) -> np.ndarray:
    values = rosters.attribute(feature)
    assert values is not None  # load_log found the column
    rosters.refuse(np.isnan(values), feature, "lacks this feature. Fill it in for every resource.")
    return values


def _arrival_feature(arrivals: Arrivals, timeline: Timeline, feature: str) -> np.ndarray:
    if (holder := arrivals.holder(feature)) is None:
        raise InputError(
            f"{arrivals.tables[0].path}: the feature {feature} is not in this table, which lists the "
            "arrivals. Add it here, or name it as a feature of the edges."
        )
    table, owner = holder
    values = table.gather(feature, owner, len(arrivals), "arrival")
    arrivals.require(np.isnan(values) & (inverted(timeline.order, len(arrivals)) != NONE), feature)
    return values[timeline.order]


def _edge_feature(log: Log, rows: np.ndarray, feature: str) -> np.ndarray:
    values = log.edges.numbers[feature][rows]
    if (edge := first_true(np.isnan(values))) is not None:
        raise InputError(
            f"{log.edges.place(int(rows[edge]), feature)}: the feature is empty. Fill it in for every edge."
        )
    return values
