"""From a log's tables to episodes, step by step."""

from pathlib import Path
from typing import Any

import numpy as np

from matchwright.data.arrays import NONE, Episodes, Floats, Indices, owners
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.readers import edges as edge_steps
from matchwright.readers import fields
from matchwright.readers.arrivals import Arrivals, find_arrivals
from matchwright.readers.choices import choices
from matchwright.readers.clock import clock_fields
from matchwright.readers.coverage import coverage_fields
from matchwright.readers.locate import served_folders
from matchwright.readers.log import Log, edge_log, load_tables, with_stated_zone
from matchwright.readers.notes import Notes
from matchwright.readers.returns import duration_fields, find_durations
from matchwright.readers.rosters import Rosters, capacities, groups, implied_rosters, listed_rosters
from matchwright.readers.served import add_served
from matchwright.readers.settings import Source
from matchwright.readers.shifts import shift_fields
from matchwright.readers.table import Ids, first_true, inverted
from matchwright.readers.timeline import Scope, Timeline, build_timeline
from matchwright.readers.trips import read_trips


def read_log(source: Source, problem: Problem, base: Path = Path()) -> tuple[Episodes, Notes]:
    notes, base = Notes(), Path(base)
    log = _read_tables(source, problem, base, notes)
    exports = [(folder, _read_export(folder, source, problem)) for folder in served_folders(source, base)]
    if source.served is not None and not exports:
        notes.doubt(
            "nothing-served",
            "No closed episode is found where --served (data.tables.served) points, so the log is read "
            "alone. If some were served, check that path.",
        )
    return add_served(log, exports, source, notes) if exports else log, notes


def _read_export(folder: Path, source: Source, problem: Problem) -> Episodes:
    """Its tables are clean and its episodes cut, so few of the log's options apply."""
    options = source.model_dump(include={"features", "time_zone", "max_rows"})
    served = _read_tables(Source(path=str(folder), **options), problem, Path(), Notes())
    if served.time is None or served.chosen is None:
        raise InputError(
            f"--served: {folder} lacks the times and choices of what was served. "
            "Name a folder that `matchwright served` wrote."
        )
    return served


def _read_tables(source: Source, problem: Problem, base: Path, notes: Notes) -> Episodes:
    tables = load_tables(source, problem, base, notes)
    source = with_stated_zone(source, tables.get("episodes"))
    if problem.has(Trait.PLACES):
        return read_trips(tables, source, notes)
    return _read_edges(edge_log(tables, problem, source, notes), problem, source, notes)


def _read_edges(log: Log, problem: Problem, source: Source, notes: Notes) -> Episodes:
    needs_clock = problem.has(Trait.NEEDS_CLOCK)
    is_edge = edge_steps.edge_rows(log.edges, problem, source, notes)
    arrivals = find_arrivals(log.edges, log.arrivals, log.is_typed, needs_clock, source, notes)
    durations = None
    if problem.has(Trait.DURATIONS):
        durations = find_durations(log.edges, is_edge, arrivals, source, notes)
    timeline = build_timeline(arrivals, log.episodes, source, notes)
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
    edge = first_true(position == NONE)
    if edge is not None:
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

    clock = clock_fields(log.episodes, arrivals, timeline, needs_clock, source, notes)
    mechanics: dict[str, Any] = {}
    if durations is not None:
        mechanics |= duration_fields(
            durations, log.edges, edges.rows, timeline.order[owners(edges.start)], arrivals
        )
    if problem.has(Trait.SHIFTS) and arrivals.time is not None:
        mechanics |= shift_fields(rosters, arrivals.time, clock, source, notes)
    return Episodes(
        **fields.shared_fields(arrivals, timeline, rosters, source),
        **clock,
        **mechanics,
        **_types(log, arrivals, timeline, rosters, source, notes),
        capacity=_capacity(rosters, timeline, use, problem, source, notes),
        edge_start=edges.start,
        edge_resource=edges.position,
        value=value,
        use=use,
        group=_group(rosters, problem),
        chosen=choices(arrivals, timeline, rosters, resource),
        edge_extras=fields.edge_extras(log.edges, edges.rows, source),
    )


def _capacity(
    rosters: Rosters, timeline: Timeline, use: Floats, problem: Problem, source: Source, notes: Notes
) -> Floats:
    capacity = capacities(rosters, source, notes)
    if source.capacity_per_arrival:
        capacity = capacity * np.diff(timeline.arrival_start)[rosters.episode]
        notes.say("Capacities are multiplied by their episode's arrivals.")
        if not problem.has(Trait.USE_IS_VALUE) and np.all(use == 1):
            notes.say("Every use is 1, so capacities are rounded down.")
            capacity = np.floor(capacity * (1 + 1e-12))  # 0.29 x 100 is just under 29
    if problem.has(Trait.KEEPS_BEST) and (index := first_true(is_broken := capacity % 1 != 0)) is not None:
        trouble = f"{capacity[index]:.15g}, but free disposal counts matches. Give a whole number."
        rosters.refuse(is_broken, "capacity", f"has the capacity {trouble}")
        raise InputError(f"--capacity: it is {trouble}")
    return capacity


def _group(rosters: Rosters, problem: Problem) -> Indices | None:
    group = groups(rosters)
    if problem.has(Trait.GROUPS) and group is None:
        raise rosters.sources[0][0].missing("group", ", since pooled scoring needs the resources' groups")
    return group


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
