"""From a log of edges to episodes: matching, adwords and coverage, with or without resources that return."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Floats, Indices, Offsets, offsets, owners, spans
from matchwright.data.interests import Interests, make_interests
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.arrivals import Arrivals, drop_repeats, find_arrivals
from matchwright.readers.cancellations import with_cancellations
from matchwright.readers.cells import EMPTY_WORDS
from matchwright.readers.contracts import OptionRows, minimum_fields, option_fields, option_names
from matchwright.readers.headers import plain
from matchwright.readers.jobs import Demand, duration_fields, find_durations, refuse_outlasting
from matchwright.readers.notes import Notes
from matchwright.readers.rosters import (
    Rosters,
    capacities,
    check_size,
    choices,
    edge_extras,
    groups,
    implied_rosters,
    listed_rosters,
    shared_fields,
    topic_lists,
    unknown_resource,
)
from matchwright.readers.settings import CANCELLED, COLUMNS, MINIMUM, POINT, TRIP_POINTS, Source
from matchwright.readers.shifts import shift_fields
from matchwright.readers.table import Ids, Table, encode, first_true, inverted, lookup
from matchwright.readers.timeline import Scope, Timeline, build_timeline, clock_fields

_BESIDE_A_MATRIX = (
    "episode", "arrival", "type", "time", "chosen", *CANCELLED, "duration", "end", "actual_duration",
)  # fmt: skip
_ONLY_WITH = {
    Trait.BUNDLES: ("option",),
    Trait.MINIMUMS: MINIMUM,
    Trait.DURATIONS: ("duration", "end", "actual_duration"),
    Trait.SHIFTS: ("shift_start", "shift_end"),
}
_ID_HEADER = re.compile(r"(.* )?(id|no|nr|number|index|row)\.?")
_RISING_BY_CHANCE = 7  # more values than this are in order by chance once in 40,000 times


def edge_columns(problem: Problem, source: Source) -> dict[str, tuple[str, ...]]:
    """The tables of an edge log, each with the columns that this problem reads."""
    for flag in ("fleet", "speed", "fare"):
        if getattr(source, flag) is not None:
            raise InputError(
                f"--{flag}: {problem} has no vehicles. Give --problem dispatch, or leave it out."
            )
    unread = {name for trait, names in _ONLY_WITH.items() if not problem.has(trait) for name in names}
    unread |= {"origin", "destination", "place", *TRIP_POINTS, *POINT}
    tables = {
        "edges": _BESIDE_A_MATRIX if source.wide else COLUMNS["edges"],
        "resources": COLUMNS["resources"],
        "arrivals": tuple(name for name in COLUMNS["arrivals"] if name != "value"),
    }
    columns = {table: tuple(name for name in names if name not in unread) for table, names in tables.items()}
    others = ("interests", "episodes") if problem.has(Trait.TOPICS) else ("episodes",)
    return columns | {table: COLUMNS[table] for table in others}


@dataclass(frozen=True)
class Log:
    edges: Table
    resources: Table | None
    arrivals: Table | None
    interests: Table | None  # only in coverage
    episodes: Table | None
    is_typed: bool  # whether edges belong to types, not to single arrivals


def read_edges(tables: dict[str, Table], problem: Problem, source: Source, notes: Notes) -> Episodes:
    """The episodes of an edge log. The arguments are those of `Reader.episodes`."""
    for name in tables.keys() & {"edges", "arrivals"}:
        drop_repeats(tables[name], source, notes)
    log = _edge_log(tables, problem, source, notes)
    needs_clock = problem.has(Trait.NEEDS_CLOCK)
    is_edge = _edge_rows(log.edges, problem, source, notes)
    options = option_names(log.edges) if problem.has(Trait.BUNDLES) else None
    if options is not None:  # a row without a value must not leave the rest of its option standing
        is_edge |= log.edges.is_filled("resource") & log.edges.is_filled("option")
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
    resource = _resource_codes(log.edges, is_edge, rosters)

    if log.is_typed:
        rows, arrival = _rows_by_type(log.edges, is_edge, scope, arrivals, timeline, source, notes)
    else:
        rows, arrival = _rows_by_arrival(is_edge, arrivals, timeline)
    position = rosters.positions(episode[arrival], resource[rows])
    edge = first_true(position == NONE)
    if edge is not None and not log.is_typed:
        row, name = int(rows[edge]), timeline.names[int(episode[arrival[edge]])]
        raise InputError(
            f"{log.edges.place(row, 'resource')}: the resource {log.edges.cell(row, 'resource')} is not "
            f"in the episode {name!r} of {rosters.sources[0][0].path}. Add it there, or remove the edge."
        )
    if options is not None:
        rows, arrival, position = OptionRows(rows, arrival, position).in_order(log.edges, options)
        edges = Edges(offsets(np.bincount(arrival, minlength=len(episode))), position, rows)
    else:
        if edge is not None:  # A type's edges hold for whichever of their resources an episode has.
            rows, arrival, position = (column[position != NONE] for column in (rows, arrival, position))
        edges = _sort_edges(log.edges, rows, arrival, position, len(episode), notes)
    del rows, arrival, position
    value, use = _values_and_uses(log.edges, edges.rows, problem, notes)

    clock = clock_fields(log.episodes, arrivals, timeline, needs_clock, source, notes)
    mechanics: dict[str, Any] = {}
    if durations is not None:
        mechanics |= duration_fields(
            durations, log.edges, edges.rows, timeline.order[owners(edges.start)], arrivals
        )
    if problem.has(Trait.SHIFTS) and arrivals.time is not None:
        mechanics |= shift_fields(rosters, arrivals.time, clock, source, notes)
    if options is not None:
        mechanics |= option_fields(options, edges.rows, arrivals, timeline.order)
    else:
        mechanics["chosen"] = choices(arrivals, timeline, rosters, resource)
    capacity = _capacity(rosters, timeline, use, problem, source, notes)
    if problem.has(Trait.MINIMUMS):
        counts = np.diff(timeline.arrival_start)[rosters.episode]
        mechanics |= minimum_fields(rosters, capacity, counts if source.capacity_per_arrival else 1)
    episodes = Episodes(
        **shared_fields(arrivals, timeline, rosters, source),
        **clock,
        **mechanics,
        **_types(log, arrivals, timeline, rosters, source, notes),
        capacity=capacity,
        edge_start=edges.start,
        edge_resource=edges.position,
        value=value,
        use=use,
        group=_group(rosters, problem),
        edge_extras=edge_extras(log.edges, edges.rows, source),
    )
    episodes = with_cancellations(episodes, arrivals, timeline, source, notes)
    if durations is not None and not problem.carry_over:
        refuse_outlasting(episodes, _demand(episodes), log.edges, source)
    return episodes


def _demand(episodes: Episodes) -> Demand:
    seconds = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    assert seconds is not None
    arrival, rows = owners(episodes.edge_start), episodes.edge_rows()
    resource, share = episodes.resource[rows].astype(np.int64), 1 / np.diff(episodes.edge_start)[arrival]
    return Demand(arrival, resource, episodes.capacity[rows], share, episodes.use, seconds)


def _edge_log(tables: dict[str, Table], problem: Problem, source: Source, notes: Notes) -> Log:
    edges = tables["edges"]
    is_typed = "arrival" not in edges and "type" in edges and not (source.wide and "arrivals" not in tables)
    if "value" not in edges and problem.has(Trait.EDGE_VALUES):
        raise edges.missing("value", ". Only --problem coverage needs none")
    if "arrival" not in edges and not is_typed and not source.wide:
        raise edges.missing(
            "arrival", ", or with --column type=NAME if arrivals of one type share their edges"
        )
    if is_typed and "arrivals" not in tables:
        raise InputError(
            f"{edges.path}: the edges are by type, but no table says which types arrived. "
            "Give one with --arrivals, or name the arrivals' column with --column arrival=NAME."
        )
    if problem.has(Trait.TOPICS) and "interests" not in tables:
        raise InputError(
            f"{edges.path}: coverage needs an interests table, with the columns type, topic and value. "
            "Put interests.csv in the folder, or give --interests."
        )
    if source.wide:
        _check_matrix(edges, notes)
    return Log(
        edges,
        tables.get("resources"),
        tables.get("arrivals"),
        tables.get("interests"),
        tables.get("episodes"),
        is_typed,
    )


def _check_matrix(edges: Table, notes: Notes) -> None:
    """Rows and columns that are about the matrix would pass for arrivals and resources."""
    if "arrival" in edges:
        arrivals = edges.ids["arrival"]
        is_capacity = arrivals.names.str.to_lowercase().is_in(["capacity", "budget"]).to_numpy()
        row = first_true(arrivals.spread(is_capacity, False))
        if row is not None:
            raise InputError(
                f"{edges.place(row)}: the row {arrivals.text(row)!r} is no arrival. "
                "Move it to a resources table, with the columns resource and capacity."
            )
    ids = edges.ids["resource"]
    first = edges.numbers["value"][ids.codes == 0]
    if "arrival" not in edges and _could_be_ids(ids.names[0], first):
        notes.doubt(
            "counting-column",
            f"{edges.path}: the column {ids.names[0]!r} looks like ids, and is read as a resource. "
            f"If it numbers the arrivals, give --column arrival={ids.names[0]!r}.",
        )


def _could_be_ids(header: str, numbers: Floats) -> bool:
    if np.any(numbers % 1):
        return False
    steps = np.diff(numbers)
    return bool(
        _ID_HEADER.fullmatch(plain(header))
        or (len(numbers) > 2 and np.all(steps == 1))
        or (len(numbers) > _RISING_BY_CHANCE and (np.all(steps > 0) or np.all(steps < 0)))
    )


@dataclass(frozen=True)
class Edges:
    start: Offsets
    position: Indices
    rows: np.ndarray  # in the edges table


def _edge_rows(table: Table, problem: Problem, source: Source, notes: Notes) -> np.ndarray:
    """Which rows are edges. The others only say that an arrival came, or what a capacity is."""
    ids = table.ids["resource"]
    if "value" not in table:
        return table.is_filled("resource")
    has_value = table.is_filled("value")
    # An outer join writes NULL for both the resource and the value of an arrival that has no edges.
    says_empty = ids.names.str.to_lowercase().is_in(EMPTY_WORDS).to_numpy().copy()
    if says_empty.any() and "resource" in table.headers:
        says_empty[ids.codes[has_value & (ids.codes != NONE)]] = False
        kept = np.flatnonzero(~says_empty)
        table.ids["resource"] = Ids(ids.spread(inverted(kept, len(says_empty))), ids.names.gather(kept))
    if not problem.has(Trait.EDGE_VALUES) and "value" in table.headers:
        notes.say("Coverage takes its values from the interests, so the edges' own are not used.")
        return table.is_filled("resource")
    if source.empty or any(word.lower() in (*EMPTY_WORDS, "nan") for word in source.no_edge):
        table.leave_out(has_value & ~table.is_filled("resource"), "it has no resource, and is no edge", notes)
        has_value &= table.is_filled("resource")
    table.require("resource", has_value)
    if "value" in table.headers:
        table.leave_out(table.is_filled("resource") & ~has_value, "it has no value, and is no edge", notes)
    return has_value


def _resource_codes(table: Table, is_edge: np.ndarray, rosters: Rosters) -> Indices:
    ids = table.ids["resource"]
    codes = ids.among(rosters.names)
    row = first_true(is_edge & (codes == NONE))
    if row is not None:
        raise unknown_resource(table.place(row, "resource"), ids.text(row), rosters)
    return codes


def _rows_by_type(
    table: Table,
    is_edge: np.ndarray,
    scope: Scope,
    arrivals: Arrivals,
    timeline: Timeline,
    source: Source,
    notes: Notes,
) -> tuple[np.ndarray, Indices]:
    """The rows of each arrival's type, one arrival after another, and the arrival of each."""
    table.require("type", is_edge)
    types, arriving = table.ids["type"], arrivals.ids("type")
    if arriving is None:
        raise arrivals.tables[0].missing("type", ", since the edges are by type")
    size = len(types.names) + 1
    rows = np.flatnonzero(is_edge)
    keys = scope.of_row[rows].astype(np.int64) * size + types.codes[rows] + 1
    order = np.argsort(keys, stable=True)
    rows, keys = rows[order], keys[order]
    codes = arriving.among(types.names)[timeline.order]
    wanted = scope.of_episode[owners(timeline.arrival_start)].astype(np.int64) * size + codes + 1
    first, end = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, side="right")
    check_size(int((end - first).sum()), "edges", table, source)
    index = first_true(codes == NONE)
    if index is not None:
        arrival = int(timeline.order[index])
        case = (
            f"{arrivals.place(arrival, 'type')}: the type {arriving.text(arrival)!r} is not in {table.path}."
        )
        if np.all(codes == NONE):
            raise InputError(f"{case} Nor is any other. Spell them alike, or name the column with --column.")
        notes.doubt(
            "unknown-type", f"{case} Arrivals of such types have no edges: {np.sum(codes == NONE):,}."
        )
    picked, start = spans(np.column_stack([first, end]).ravel(), 2 * np.arange(len(first)))
    return rows[picked], owners(start).astype(np.int32)


def _rows_by_arrival(
    is_edge: np.ndarray, arrivals: Arrivals, timeline: Timeline
) -> tuple[np.ndarray, Indices]:
    arrival = inverted(timeline.order, len(arrivals))[arrivals.owners[-1]]
    rows = np.flatnonzero(is_edge & (arrival != NONE)).astype(np.int32)
    return rows, arrival[rows]


def _sort_edges(
    table: Table, rows: np.ndarray, arrival: Indices, position: Indices, count: int, notes: Notes
) -> Edges:
    """Of edges that join the same pair, the one with the best value is kept."""
    keys = arrival.astype(np.int64)
    keys *= int(position.max(initial=0)) + 1
    keys += position
    if np.any(keys[1:] <= keys[:-1]):
        order = np.argsort(keys, stable=True)
        keys = keys[order]
        if np.any(repeats := keys[1:] == keys[:-1]):
            order = _best_of_duplicates(table, rows, order, keys, repeats, notes)
        del keys
        rows, position, arrival = rows[order], position[order], arrival[order]
    return Edges(offsets(np.bincount(arrival, minlength=count)), position, rows)


def _best_of_duplicates(
    table: Table, rows: np.ndarray, order: Offsets, keys: Offsets, repeats: np.ndarray, notes: Notes
) -> Offsets:
    involved = np.flatnonzero(np.append(repeats, False) | np.append(False, repeats))
    theirs = rows[order[involved]]
    preference = [
        np.nan_to_num(table.numbers[name][theirs]) * sign
        for name, sign in (("use", 1), ("value", -1))
        if name in table
    ]
    order[involved] = order[involved][np.lexsort([*preference, keys[involved]])]
    dropped = np.flatnonzero(repeats) + 1
    row, other = int(rows[order[dropped[0]]]), int(rows[order[dropped[0] - 1]])
    notes.doubt(
        "duplicate-edges",
        f"{table.place(row)}: a duplicate of the edge in {table.place(other)}, to the resource "
        f"{table.cell(row, 'resource')}. Of duplicate edges only the best is kept, which drops "
        f"{len(np.unique(rows[order[dropped]])):,}. "
        "If arrival ids start again, give an episode column or --cut.",
    )
    table.leave_out(np.isin(np.arange(len(table)), rows[order[dropped]]), "it duplicates an edge", notes)
    return np.delete(order, dropped)


def _values_and_uses(table: Table, rows: np.ndarray, problem: Problem, notes: Notes) -> tuple[Floats, Floats]:
    value = table.numbers["value"][rows] if problem.has(Trait.EDGE_VALUES) else np.zeros(len(rows))
    default = np.maximum(value, 0) if problem.has(Trait.USE_IS_VALUE) else np.ones(len(rows))
    if "use" not in table:
        return value, default
    use = table.numbers["use"][rows]
    edge = first_true(is_empty := np.isnan(use))
    if edge is not None:
        if not is_empty.all():
            taken = "the value" if problem.has(Trait.USE_IS_VALUE) else 1
            notes.doubt(
                "empty-use",
                f"{table.place(int(rows[edge]), 'use')}: the use is empty, and is taken to be "
                f"{taken}. Edges like it: {is_empty.sum():,}.",
            )
        use[is_empty] = default[is_empty]
    edge = first_true(use < 0)
    if edge is not None:
        raise InputError(
            f"{table.place(int(rows[edge]), 'use')}: the use {use[edge]:.15g} is negative. Give 0 or more."
        )
    if problem.has(Trait.KEEPS_BEST) and (edge := first_true(use != 1)) is not None:
        raise InputError(
            f"{table.place(int(rows[edge]), 'use')}: the use is {use[edge]:.15g}, but free disposal counts "
            "matches. Make every use 1, or leave the column out with --ignore."
        )
    return value, use


def _capacity(
    rosters: Rosters, timeline: Timeline, use: Floats, problem: Problem, source: Source, notes: Notes
) -> Floats:
    capacity = capacities(rosters, source, notes)
    if source.capacity_per_arrival:
        counts = np.diff(timeline.arrival_start)[rosters.episode]
        capacity = np.where(capacity == NO_LIMIT, capacity, capacity * counts)
        scaled = "Capacities and minimums" if problem.has(Trait.MINIMUMS) else "Capacities"
        notes.say(f"{scaled} are multiplied by their episode's arrivals.")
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
        return _coverage_fields(
            log.interests, Ids(types.codes[timeline.order], types.names), rosters, source, notes
        )
    if types is None:
        return {}
    return {"type_ids": tuple(types.names), "arrival_type": types.codes[timeline.order]}


def _coverage_fields(
    table: Table, types: Ids, rosters: Rosters, source: Source, notes: Notes
) -> dict[str, Any]:
    """The fields of `Episodes` for coverage. `types` has each arrival's type, and none is empty."""
    typed = topic_lists(rosters)
    if typed is None:
        raise rosters.sources[0][0].missing("topics", ", since coverage needs each resource's topics")
    has_value = table.is_filled("value")
    for column in ("type", "topic"):
        table.require(column, has_value)
    row = first_true(table.numbers["value"] < 0)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'value')}: the interest {table.cell(row, 'value')} is negative. "
            "Give 0 or more."
        )

    liked = table.ids["topic"].names
    lists = typed.names.str.split("|").to_frame("topic").with_row_index("list").explode("topic")
    lists = lists.with_columns(pl.col("topic").str.strip_chars()).filter(pl.col("topic") != "")
    unliked = lists["topic"].filter(lookup(lists["topic"], liked) == NONE).unique(maintain_order=True)
    if len(unliked):
        case = f"{rosters.sources[0][0].path}: the topic {unliked[0]!r} is not in {table.path}."
        if len(unliked) == lists["topic"].n_unique():
            raise InputError(f"{case} Nor is any other. Spell them alike, and separate topics with |.")
        notes.doubt(
            "unknown-topic", f"{case} It earns nothing. Are topics spelled alike, and separated by |?"
        )
    topic_ids = pl.concat([liked.alias("topic"), unliked])

    known = table.ids["type"].names
    strangers = types.names.filter(lookup(types.names, known) == NONE)
    type_ids = encode(pl.concat([known.alias("type"), strangers.alias("type")])).names
    arrival_type = types.among(type_ids)
    index = first_true(arrival_type >= len(known))
    if index is not None:
        case = f"{table.path}: arrivals of the type {types.text(index)!r} have no interests."
        if np.all(arrival_type >= len(known)):
            raise InputError(f"{case} Nor have any others. Spell the types alike in all tables.")
        notes.doubt("no-interests", f"{case} They earn nothing.")

    size = len(topic_ids)
    check_size(len(rosters.resource) // 8 * size, "pairs with a topic", table, source)
    flags = np.zeros((len(typed.names) + 1, size), bool)  # the last row is for resources with no topics
    flags[lists["list"].to_numpy(), lookup(lists["topic"], topic_ids)] = True
    table.leave_out(~has_value, "it has no value, and is no interest", notes)
    return {
        "topic_ids": tuple(topic_ids),
        "topics": flags[typed.codes],
        "type_ids": tuple(type_ids),
        "arrival_type": arrival_type,
        "interests": _interests(table, len(type_ids), size),
    }


def _interests(table: Table, types: int, topics: int) -> Interests:
    has_value = table.is_filled("value")
    type_of_row, topic_of_row = table.ids["type"].codes, table.ids["topic"].codes
    cells, cell_of_filled = np.unique(
        type_of_row[has_value].astype(np.int64) * topics + topic_of_row[has_value], return_inverse=True
    )
    cell_of_row = np.full(len(table), NONE, np.int32)
    cell_of_row[has_value] = cell_of_filled
    values = table.gather("value", cell_of_row, len(cells), "type and topic")
    return make_interests((types, topics), cells // topics, cells % topics, values)
