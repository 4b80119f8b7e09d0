"""From a log of edges to episodes: matching, adwords and coverage, with or without resources that return."""

import numpy as np

from matchwright.data.arrays import NONE, Episodes, Floats, Indices, Offsets, offsets, owners, spans
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.arrivals import Arrivals, drop_repeats, find_arrivals
from matchwright.readers.cells import EMPTY_WORDS
from matchwright.readers.clocks import clock_fields, shift_fields, with_cancellations
from matchwright.readers.jobs import Demand, duration_fields, find_durations, refuse_outlasting
from matchwright.readers.matrices import check_matrix
from matchwright.readers.mechanics import (
    Edges,
    coverage_fields,
    in_order_of_options,
    minimum_fields,
    option_fields,
    option_names,
)
from matchwright.readers.rosters import (
    Rosters,
    capacities,
    choices,
    edge_extras,
    groups,
    implied_rosters,
    listed_rosters,
    shared_fields,
    unknown_resource,
)
from matchwright.readers.settings import CANCELLED, COLUMNS, JOB, MINIMUM, POINT, SHIFT, TRIP_POINTS, Source
from matchwright.readers.table import Table, first_true, inverted
from matchwright.readers.timeline import Scope, Timeline, build_timeline

_BESIDE_A_MATRIX = ("episode", "arrival", "type", "time", "chosen", *CANCELLED, *JOB)
_ONLY_WITH = {Trait.BUNDLES: ("option",), Trait.MINIMUMS: MINIMUM, Trait.DURATIONS: JOB, Trait.SHIFTS: SHIFT}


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


def read_edges(tables: dict[str, Table], problem: Problem) -> Episodes:
    """The episodes of an edge log."""
    for name in tables.keys() & {"edges", "arrivals"}:
        drop_repeats(tables[name])
    table, is_typed = tables["edges"], _check_tables(tables, problem)
    needs_clock = problem.has(Trait.NEEDS_CLOCK)
    is_edge = _edge_rows(table, problem)
    options = option_names(table) if problem.has(Trait.BUNDLES) else None
    if options is not None:  # a row without a value must not leave the rest of its option standing
        is_edge |= table.is_filled("resource") & table.is_filled("option")
    arrivals = find_arrivals(table, tables.get("arrivals"), is_typed, needs_clock)
    durations = find_durations(table, is_edge, arrivals) if problem.has(Trait.DURATIONS) else None
    timeline = build_timeline(arrivals, tables.get("episodes"))
    scope = timeline.scope(table) if is_typed else _scope_by_arrival(arrivals, timeline)
    if "resources" in tables:
        rosters = listed_rosters(tables["resources"], timeline.scope(tables["resources"]), (table, scope))
    else:
        rosters = implied_rosters(table, scope)
    is_edge &= scope.of_row != NONE
    resource = table.ids["resource"].among(rosters.names)
    if (row := first_true(is_edge & (resource == NONE))) is not None:
        raise unknown_resource(table.place(row, "resource"), table.ids["resource"].text(row), rosters)

    if is_typed:
        rows, arrival = _rows_by_type(table, is_edge, scope, arrivals, timeline)
    else:
        rows = np.flatnonzero(is_edge).astype(np.int32)
        arrival = inverted(timeline.order, len(arrivals))[arrivals.owners[-1][rows]]
    edges = Edges(rows, arrival, rosters.positions(timeline.episode[arrival], resource[rows]))
    del rows, arrival
    edge = first_true(edges.position == NONE)
    if edge is not None and not is_typed:
        where = f"{timeline.names[int(timeline.episode[edges.arrival[edge]])]!r} of {rosters.table.path}"
        fix = "Add it there, or remove the edge."
        table.refuse(edges.rows[[edge]], "resource", f"is not in the episode {where}. {fix}")
    if options is not None:
        edges = in_order_of_options(edges, table, options)
    else:  # A type's edges hold for whichever of their resources an episode has.
        edges = _sorted(edges if edge is None else edges.take(edges.position != NONE), table)
    value, use = _values_and_uses(table, edges.rows, problem)

    fields = clock_fields(tables.get("episodes"), arrivals, timeline, needs_clock)
    if durations is not None:
        fields |= duration_fields(durations, table, edges.rows, timeline.order[edges.arrival], arrivals)
    if problem.has(Trait.SHIFTS) and arrivals.time is not None:
        fields |= shift_fields(rosters, arrivals.time, fields)
    if options is not None:
        fields |= option_fields(options, edges.rows, arrivals, timeline.order)
    else:
        fields["chosen"] = choices(arrivals, timeline, rosters, resource)
    capacity = _capacity(rosters, timeline, use, problem)
    if problem.has(Trait.MINIMUMS):
        counts = np.diff(timeline.arrival_start)[rosters.episode]
        factor = counts if table.source.capacity_per_arrival else None
        fields |= minimum_fields(rosters, capacity, use, factor)
    fields |= shared_fields(arrivals, timeline, rosters)
    if "interests" in tables:
        fields |= coverage_fields(tables["interests"], arrivals, timeline.order, rosters)
    group = groups(rosters)
    if problem.has(Trait.GROUPS) and group is None:
        raise rosters.table.missing("group", ", since pooled scoring needs the resources' groups")
    episodes = Episodes(
        **fields,
        capacity=capacity,
        edge_start=offsets(np.bincount(edges.arrival, minlength=len(timeline.order))),
        edge_resource=edges.position,
        value=value,
        use=use,
        group=group,
        edge_extras=edge_extras(table, edges.rows),
    )
    episodes = with_cancellations(episodes, arrivals, timeline)
    if durations is not None and not problem.carry_over:
        refuse_outlasting(episodes, _demand(episodes), table)
    return episodes


def _scope_by_arrival(arrivals: Arrivals, timeline: Timeline) -> Scope:
    """An edge holds in its arrival's episode, and in none if that arrival is left out."""
    episode = np.append(timeline.episode, np.int32(NONE))[inverted(timeline.order, len(arrivals))]
    return Scope(episode[arrivals.owners[-1]], np.arange(len(timeline), dtype=np.int32))


def _demand(episodes: Episodes) -> Demand:
    seconds = episodes.duration if episodes.actual_duration is None else episodes.actual_duration
    assert seconds is not None
    arrival, rows = owners(episodes.edge_start), episodes.edge_rows()
    resource, share = episodes.resource[rows].astype(np.int64), 1 / np.diff(episodes.edge_start)[arrival]
    return Demand(arrival, resource, episodes.capacity[rows], share, episodes.use, seconds)


def _check_tables(tables: dict[str, Table], problem: Problem) -> bool:
    """Returns whether edges belong to types, and not to single arrivals."""
    edges, source = tables["edges"], tables["edges"].source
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
        check_matrix(edges)
    return is_typed


def _edge_rows(table: Table, problem: Problem) -> np.ndarray:
    """Which rows are edges. The others only say that an arrival came, or what a capacity is."""
    ids = table.ids["resource"]
    if "value" not in table:
        return table.is_filled("resource")
    has_value = table.is_filled("value")
    # An outer join writes NULL for both the resource and the value of an arrival that has no edges.
    says_empty = ids.names.str.to_lowercase().is_in(EMPTY_WORDS).to_numpy().copy()
    if says_empty.any() and "resource" in table.headers:
        says_empty[ids.codes[has_value & (ids.codes != NONE)]] = False
        table.ids["resource"] = ids.only(~says_empty)
    if not problem.has(Trait.EDGE_VALUES) and "value" in table.headers:
        table.notes.say("Coverage takes its values from the interests, so the edges' own are not used.")
        return table.is_filled("resource")
    if table.source.empty:
        table.leave_out(has_value & ~table.is_filled("resource"), "it has no resource, and is no edge")
        has_value &= table.is_filled("resource")
    table.require("resource", has_value)
    if "value" in table.headers:
        table.leave_out(table.is_filled("resource") & ~has_value, "it has no value, and is no edge")
    return has_value


def _rows_by_type(
    table: Table, is_edge: np.ndarray, scope: Scope, arrivals: Arrivals, timeline: Timeline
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
    wanted = scope.of_episode[timeline.episode].astype(np.int64) * size + codes + 1
    first, end = np.searchsorted(keys, wanted), np.searchsorted(keys, wanted, side="right")
    table.check_size(int((end - first).sum()), "edges")
    index = first_true(codes == NONE)
    if index is not None:
        arrival = int(timeline.order[index])
        case = (
            f"{arrivals.place(arrival, 'type')}: the type {arriving.text(arrival)!r} is not in {table.path}."
        )
        if np.all(codes == NONE):
            raise InputError(f"{case} Nor is any other. Spell them alike, or name the column with --column.")
        table.notes.doubt(
            "unknown-type", f"{case} Arrivals of such types have no edges: {np.sum(codes == NONE):,}."
        )
    picked, start = spans(np.column_stack([first, end]).ravel(), 2 * np.arange(len(first)))
    return rows[picked], owners(start).astype(np.int32)


def _sorted(edges: Edges, table: Table) -> Edges:
    """Of edges that join the same pair, the one with the best value is kept."""
    keys = edges.arrival.astype(np.int64)
    keys *= int(edges.position.max(initial=0)) + 1
    keys += edges.position
    if np.all(keys[1:] > keys[:-1]):
        return edges
    order = np.argsort(keys, stable=True)
    keys = keys[order]
    if np.any(repeats := keys[1:] == keys[:-1]):
        order = _best_of_duplicates(table, edges.rows, order, keys, repeats)
    del keys
    return edges.take(order)


def _best_of_duplicates(
    table: Table, rows: np.ndarray, order: Offsets, keys: Offsets, repeats: np.ndarray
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
    table.notes.doubt(
        "duplicate-edges",
        f"{table.place(row)}: a duplicate of the edge in {table.place(other)}, to the resource "
        f"{table.cell(row, 'resource')}. Of duplicate edges only the best is kept, which drops "
        f"{len(np.unique(rows[order[dropped]])):,}. "
        "If arrival ids start again, give an episode column or --cut.",
    )
    table.leave_out(np.isin(np.arange(len(table)), rows[order[dropped]]), "it duplicates an edge")
    return np.delete(order, dropped)


def _values_and_uses(table: Table, rows: np.ndarray, problem: Problem) -> tuple[Floats, Floats]:
    value = table.numbers["value"][rows] if problem.has(Trait.EDGE_VALUES) else np.zeros(len(rows))
    default = np.maximum(value, 0) if problem.has(Trait.USE_IS_VALUE) else np.ones(len(rows))
    if "use" not in table:
        return value, default
    use = table.numbers["use"][rows]
    edge = first_true(is_empty := np.isnan(use))
    if edge is not None:
        if not is_empty.all():
            taken = "the value" if problem.has(Trait.USE_IS_VALUE) else 1
            table.notes.doubt(
                "empty-use",
                f"{table.place(int(rows[edge]), 'use')}: the use is empty, and is taken to be "
                f"{taken}. Edges like it: {is_empty.sum():,}.",
            )
        use[is_empty] = default[is_empty]
    table.refuse(rows[use < 0], "use", "is negative. Give 0 or more.")
    if problem.has(Trait.KEEPS_BEST) and (edge := first_true(use != 1)) is not None:
        raise InputError(
            f"{table.place(int(rows[edge]), 'use')}: the use is {use[edge]:.15g}, but free disposal counts "
            "matches. Make every use 1, or leave the column out with --ignore."
        )
    return value, use


def _capacity(rosters: Rosters, timeline: Timeline, use: Floats, problem: Problem) -> Floats:
    capacity = capacities(rosters)
    if rosters.table.source.capacity_per_arrival:
        counts = np.diff(timeline.arrival_start)[rosters.episode]
        capacity = np.where(capacity == NO_LIMIT, capacity, capacity * counts)
        scaled = "Capacities and minimums" if problem.has(Trait.MINIMUMS) else "Capacities"
        rosters.table.notes.say(f"{scaled} are multiplied by their episode's arrivals.")
        if not problem.has(Trait.USE_IS_VALUE) and np.all(use == 1):
            rosters.table.notes.say("Every use is 1, so capacities are rounded down.")
            capacity = np.floor(capacity * (1 + 1e-12))  # 0.29 x 100 is just under 29
    if problem.has(Trait.KEEPS_BEST) and (index := first_true(is_broken := capacity % 1 != 0)) is not None:
        trouble = f"{capacity[index]:.15g}, but free disposal counts matches. Give a whole number."
        rosters.refuse(is_broken, "capacity", f"has the capacity {trouble}")
        raise InputError(f"--capacity: it is {trouble}")
    return capacity
