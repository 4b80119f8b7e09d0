"""From a log of edges to episodes: matching, adwords and coverage, with their options and minimums."""

import re
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Indices, offsets, owners, spans
from matchwright.data.interests import make_interests
from matchwright.errors import InputError
from matchwright.problems import Problem, Trait
from matchwright.problems.contracts import NO_LIMIT
from matchwright.readers.arrivals import Arrivals, drop_repeats, find_arrivals, find_choices
from matchwright.readers.cells import EMPTY_WORDS
from matchwright.readers.columns import plain
from matchwright.readers.jobs import (
    Demand,
    duration_fields,
    refuse_outlasting,
    settle_durations,
    with_cancellations,
)
from matchwright.readers.rosters import (
    Rosters,
    bare_episodes,
    chosen_positions,
    features,
    implied_rosters,
    listed_rosters,
)
from matchwright.readers.table import NEGATIVE, Column, Table, changes, distinct, lookup, united
from matchwright.readers.timeline import Scope, Timeline, build_timeline

_ID_HEADER = re.compile(r"(.* )?(id|no|nr|number|index|row)\.?")
_RISING_BY_CHANCE = 7  # more values than this are in order by chance once in 40,000 times
_IF_NO_OPTION = "If the column is not about bundles, leave it out with --ignore."


class Edges(NamedTuple):
    """Rows of the edges table, each with its arrival and its resource's position, or NONE."""

    rows: np.ndarray
    arrival: Indices
    position: Indices

    def take(self, which: np.ndarray) -> "Edges":
        return Edges(self.rows[which], self.arrival[which], self.position[which])


def read_edges(tables: dict[str, Table], problem: Problem) -> Episodes:
    """The episodes of an edge log."""
    table, listed = tables["edges"], [tables["arrivals"]] if "arrivals" in tables else []
    for one in (table, *listed):
        drop_repeats(one)
    is_typed = "arrival" not in table and "type" in table and bool(listed or not table.source.wide)
    _check_tables(tables, is_typed, problem)
    is_edge = _edge_rows(table, problem)
    options = _option_names(table) if problem.has(Trait.BUNDLES) else None
    if options is not None:  # a row without a value must not leave the rest of its option standing
        is_edge |= table["resource"].is_filled & table["option"].is_filled
    arrivals = find_arrivals(listed if is_typed else [*listed, table], problem.has(Trait.NEEDS_CLOCK))
    if problem.has(Trait.DURATIONS):
        settle_durations(table, is_edge, arrivals)

    timeline = build_timeline(arrivals, tables.get("episodes"))
    arrivals, scope = timeline.arrivals, timeline.scope(table)
    if "resources" in tables:
        rosters = listed_rosters(tables["resources"], timeline, (table, scope))
    else:
        rosters = implied_rosters(table, scope)
    resource = table["resource"].among(rosters.names)
    edges = _find_edges(table, is_edge & (scope.of_row != NONE), resource, scope, timeline, rosters)
    edges = _by_position(edges, table) if options is None else _by_option(edges, table, options)

    value, use = _values_and_uses(table, edges.rows, problem)
    episodes = replace(
        bare_episodes(timeline, rosters, tables, problem),
        edge_start=offsets(np.bincount(edges.arrival, minlength=len(arrivals))),
        edge_resource=edges.position,
        value=value,
        use=use,
        edge_extras=features(table, "edges", edges.rows),
    )
    fields = _resource_fields(rosters, episodes, problem)
    if options is None:
        fields["chosen"] = chosen_positions(timeline, rosters, resource)
    else:
        fields["chosen"] = find_choices(
            arrivals, options.names, options.codes, f"the options of {table.path}"
        )
        fields |= {"option_ids": tuple(options.names), "option": options.codes[edges.rows]}
    if problem.has(Trait.DURATIONS):
        fields |= duration_fields(table, edges.rows, arrivals, edges.arrival)
    if problem.has(Trait.TOPICS):
        fields |= _coverage_fields(tables["interests"], arrivals, rosters)
    episodes = with_cancellations(replace(episodes, **fields), arrivals)
    if problem.has(Trait.DURATIONS) and not problem.carry_over:
        seconds, rows = fields.get("actual_duration", fields["duration"]), episodes.edge_rows()
        ids, share = episodes.resource[rows].astype(np.int64), 1 / np.diff(episodes.edge_start)[edges.arrival]
        refuse_outlasting(
            episodes, Demand(edges.arrival, ids, episodes.capacity[rows], share, use, seconds), table
        )
    return episodes


def _check_tables(tables: dict[str, Table], is_typed: bool, problem: Problem) -> None:
    """`is_typed` is whether edges belong to types, and not to single arrivals."""
    edges, source = tables["edges"], tables["edges"].source
    for flag in (flag for flag in ("fleet", "speed", "fare") if getattr(source, flag) is not None):
        raise InputError(f"--{flag}: {problem} has no vehicles. Give --problem dispatch, or leave it out.")
    if "value" not in edges and problem.has(Trait.EDGE_VALUES):
        raise edges.missing("value", ". Only --problem coverage needs none")
    if "arrival" not in edges and not is_typed and not source.wide:
        raise edges.missing("arrival", ", or with --column type=NAME if a type's arrivals share their edges")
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
    # Rows and columns that are about a matrix would pass for arrivals and resources.
    if source.wide and "arrival" in edges:
        fix = "Move its row to a resources table, with the columns resource and capacity."
        edges["arrival"].refuse(edges["arrival"].says("capacity", "budget"), f"is no arrival. {fix}")
    elif source.wide:
        header, first = edges["resource"].names[0], edges["value"].values[edges["resource"].codes == 0]
        steps = np.diff(first)
        counts = len(first) > 2 and np.all(steps == 1)
        is_sorted = len(first) > _RISING_BY_CHANCE and (np.all(steps > 0) or np.all(steps < 0))
        if not np.any(first % 1) and (_ID_HEADER.fullmatch(plain(header)) or counts or is_sorted):
            edges.notes.doubt(
                "counting-column",
                f"{edges.path}: the column {header!r} looks like ids, and is read as a resource. "
                f"If it numbers the arrivals, give --column arrival={header!r}.",
            )


def _edge_rows(table: Table, problem: Problem) -> Flags:
    """Which rows are edges. The others only say that an arrival came, or what a capacity is."""
    ids = table["resource"]
    if "value" not in table:
        return ids.is_filled
    has_value = table["value"].is_filled
    # An outer join writes NULL for both the resource and the value of an arrival that has no edges.
    says_empty = ids.names.str.to_lowercase().is_in(EMPTY_WORDS).to_numpy().copy()
    if says_empty.any() and "resource" in table.headers:
        says_empty[ids.codes[has_value & ids.is_filled]] = False
        ids = ids.only(~says_empty)
        table.columns["resource"] = Column(ids.codes, ids.names)
    if not problem.has(Trait.EDGE_VALUES) and "value" in table.headers:
        table.notes.say("Coverage takes its values from the interests, so the edges' own are not used.")
        return ids.is_filled
    if table.source.empty:
        table.leave_out(has_value & ~ids.is_filled, "it has no resource, and is no edge")
        has_value &= ids.is_filled
    ids.require(has_value)
    if "value" in table.headers:
        table.leave_out(ids.is_filled & ~has_value, "it has no value, and is no edge")
    return has_value


def _find_edges(
    table: Table, is_edge: Flags, resource: Indices, scope: Scope, timeline: Timeline, rosters: Rosters
) -> Edges:
    """A type's edges are those of each arrival of that type, to whichever resources its episode has."""
    arrivals = timeline.arrivals
    if rosters.table is not table:
        table["resource"].refuse_unknown(is_edge & (resource == NONE), rosters.names, rosters.table.path)
    rows = np.flatnonzero(is_edge).astype(np.int32)
    if table in arrivals.tables:
        edges = Edges(
            rows, arrivals.of_rows(table)[rows], rosters.positions(scope.of_row[rows], resource[rows])
        )
        table["resource"].take(rows).refuse(
            edges.position == NONE,
            lambda edge: (
                f"is not in the episode {timeline.names[int(scope.of_row[rows[edge]])]!r} of "
                f"{rosters.table.path}. Add it there, or remove the edge."
            ),
        )
        return edges
    if "type" not in arrivals:
        raise arrivals.table.missing("type", ", since the edges are by type")
    types = table["type"].require(is_edge)
    size, codes = len(types.names) + 1, arrivals["type"].among(types.names)
    _doubt_unknown(arrivals["type"], codes == NONE, table, "unknown-type", "Such arrivals have no edges.")
    keys = scope.of_row[rows].astype(np.int64) * size + types.codes[rows]
    order = np.argsort(keys, stable=True)
    wanted = scope.of_episode[timeline.episode].astype(np.int64) * size + codes
    first, end = np.searchsorted(keys[order], wanted), np.searchsorted(keys[order], wanted, side="right")
    table.check_size(int((end - first).sum()), "edges")
    picked, start = spans(np.column_stack([first, end]).ravel(), 2 * np.arange(len(first)))
    rows, arrival = rows[order[picked]], owners(start).astype(np.int32)
    return Edges(rows, arrival, rosters.positions(timeline.episode[arrival], resource[rows]))


def _doubt_unknown(ids: Column, is_unknown: Flags, table: Table, sign: str, effect: str) -> None:
    """Some ids may be missing from a `table` that describes them, but not all."""
    missing = f"is not in {table.path}."
    ids.refuse(is_unknown & is_unknown.all(), f"{missing} Nor is any other. Spell them alike in all tables.")
    table.notes.doubt(sign, ids.case(is_unknown, f"{missing} {effect} Cases like it: {is_unknown.sum():,}."))


def _by_position(edges: Edges, table: Table) -> Edges:
    """By arrival and then by position. Of edges that join the same pair, the best is kept."""
    edges = edges.take(edges.position != NONE) if NONE in edges.position else edges
    keys = edges.arrival * np.int64(edges.position.max(initial=0) + 1) + edges.position
    if np.all(keys[1:] > keys[:-1]):
        return edges
    order = np.argsort(keys, stable=True)
    if (is_first := changes(keys[order])).all():
        return edges.take(order)
    signs = {name: sign for name, sign in (("use", 1), ("value", -1)) if name in table}
    preference = [np.nan_to_num(table[name].values[edges.rows]) * sign for name, sign in signs.items()]
    edges = edges.take(np.lexsort([*preference, keys]))
    is_dropped = np.isin(np.arange(len(table)), edges.rows[~is_first])
    fix = "If arrival ids start again, give an episode column or --cut."
    drops = f"Of duplicate edges only the best is kept, which drops {is_dropped.sum():,}. {fix}"
    other = table.place(edges.rows[np.argmin(is_first) - 1])
    trouble = f"makes a duplicate of the edge in {other}. {drops}"
    table.notes.doubt("duplicate-edges", table["resource"].take(edges.rows).case(~is_first, trouble))
    table.leave_out(is_dropped, "it duplicates an edge")
    return edges.take(is_first)


def _values_and_uses(table: Table, rows: np.ndarray, problem: Problem) -> tuple[Floats, Floats]:
    value = table["value"].values[rows] if problem.has(Trait.EDGE_VALUES) else np.zeros(len(rows))
    default = np.maximum(value, 0) if problem.has(Trait.USE_IS_VALUE) else np.ones(len(rows))
    if "use" not in table:
        return value, default
    given = table["use"].take(rows)
    use, is_empty = np.where(given.is_filled, given.values, default), ~given.is_filled
    if not is_empty.all():
        taken = f"is empty, and is taken to be {'the value' if problem.has(Trait.USE_IS_VALUE) else 1}"
        table.notes.doubt("empty-use", given.case(is_empty, f"{taken}. Edges like it: {is_empty.sum():,}."))
    given.refuse(use < 0, NEGATIVE)
    if problem.has(Trait.KEEPS_BEST):
        given.refuse(
            use != 1, "is not 1, but free disposal counts matches. Leave the column out with --ignore."
        )
    return value, use


# Capacities, minimums and groups


def _resource_fields(rosters: Rosters, episodes: Episodes, problem: Problem) -> dict[str, Any]:
    source, notes = rosters.table.source, rosters.table.notes
    capacity, factor = _capacities(rosters), None
    if source.capacity_per_arrival:
        factor = episodes.arrival_counts[rosters.episode]
        capacity = np.where(capacity == NO_LIMIT, capacity, capacity * factor)
        scaled = "Capacities and minimums" if problem.has(Trait.MINIMUMS) else "Capacities"
        notes.say(f"{scaled} are multiplied by their episode's arrivals.")
        if not problem.has(Trait.USE_IS_VALUE) and np.all(episodes.use == 1):
            notes.say("Every use is 1, so capacities are rounded down.")
            capacity = np.floor(capacity * (1 + 1e-12))  # 0.29 x 100 is just under 29
    if problem.has(Trait.KEEPS_BEST):
        fix = "but free disposal counts matches. Give a whole number."
        rosters.refuse(
            capacity % 1 != 0, "capacity", lambda row: f"has the capacity {capacity[row]:.15g}, {fix}"
        )
    fields: dict[str, Any] = {"capacity": capacity}
    if problem.has(Trait.MINIMUMS):
        fields |= _minimum_fields(rosters, capacity, episodes.use, factor)
    if "group" in rosters:  # A group goes by the position of its first resource.
        number, firsts = distinct(rosters.episode, codes := rosters["group"].codes)
        first = firsts[number] - rosters.start[rosters.episode]
        fields["group"] = np.where(codes == NONE, NONE, first).astype(np.int32)
    elif problem.has(Trait.GROUPS):
        raise rosters.table.missing("group", ", since pooled scoring needs the resources' groups")
    return fields


def _capacities(rosters: Rosters) -> Floats:
    default, notes = rosters.table.source.capacity, rosters.table.notes
    if "capacity" not in rosters:
        if "minimum" in rosters and default is None:
            notes.say("There is no capacity column: resources have minimums, and no limits.")
            return np.full(len(rosters), NO_LIMIT)
        if rosters.table.name == "resources" and default is None:
            raise rosters.table.missing("capacity", ", or give all resources the same with --capacity N")
        notes.say(f"There is no capacity column: every capacity is {1 if default is None else default:g}.")
        return np.full(len(rosters), 1.0 if default is None else default)
    is_empty = np.isnan(capacity := rosters["capacity"].values)
    if default is None:
        rosters.refuse(
            is_empty, "capacity", "has no capacity. Fill it in, or give a default with --capacity N."
        )
        return capacity
    if not is_empty.any():
        notes.doubt(
            "unused-option",
            f"--capacity {default:g} has no effect: the tables give every capacity. To use it for all "
            "resources, leave their column out with --ignore.",
        )
    return np.where(is_empty, default, capacity)


def _minimum_fields(
    rosters: Rosters, capacity: Floats, use: Floats, factor: np.ndarray | None
) -> dict[str, Any]:
    """Any `factor` multiplies the minimums. An empty one is none."""
    if "minimum" not in rosters:
        raise rosters.table.missing("minimum", ". If no delivery is promised, --ignore the penalty")
    if "penalty" not in rosters:
        otherwise = ": what each unit below the minimum costs. If that is no promise, --ignore the minimum"
        raise rosters.table.missing("penalty", otherwise)
    minimum = np.nan_to_num(rosters["minimum"].values) * (1 if factor is None else factor)
    penalty = rosters["penalty"].values
    if factor is None and np.all(use >= 1):
        share = "has a minimum below one match's use, as if it were a share. Give it in units of use."
        rosters.refuse((minimum > 0) & (minimum < 1), "minimum", share)
    is_unpriced = np.isnan(penalty) & (minimum > 0)
    rosters.refuse(is_unpriced, "penalty", "has a minimum and no penalty. Say what each unit short costs.")
    rosters.refuse(
        minimum > capacity * (1 + 1e-12),
        "minimum",
        lambda row: (
            f"has the minimum {minimum[row]:.15g}, above its capacity of {capacity[row]:.15g}. Lower "
            "the one, or raise the other."
        ),
    )
    return {"minimum": minimum, "penalty": np.nan_to_num(penalty)}


# Bundles


def _option_names(table: Table) -> Column:
    """Each row's option. A row that names none is an option of its own, under its resource's name."""
    if "option" not in table:
        raise table.missing("option", ", or turn bundles off")
    given, resources = table["option"], table["resource"]
    is_alone = ~given.is_filled & resources.is_filled
    if not table.source.no_edge and "capacity" not in table:
        follows = np.append(False, given.is_filled[:-1])
        for key in (table[name].codes for name in ("arrival", "type") if name in table):
            follows &= ~changes(key) | (key == NONE)
        fix = (
            "If it is part of the option above, write that option and its value here too; if not, remove it."
        )
        resources.refuse(is_alone & follows & ~table["value"].is_filled, f"has no option or value. {fix}")
    names = united(given.names, resources.names.gather(np.unique(resources.codes[is_alone])))
    return replace(given, values=np.where(is_alone, resources.among(names), given.among(names)), names=names)


def _by_option(edges: Edges, table: Table, options: Column) -> Edges:
    """By arrival, then by option as they are listed, and then by position.

    An option is left out if it has no value, or takes a resource that its episode lacks.
    """
    names, resources, values = (one.take(edges.rows) for one in (options, table["resource"], table["value"]))
    option, firsts = distinct(edges.arrival, names.codes)
    is_alone, first = ~table["option"].is_filled[edges.rows], firsts[option]
    resources.refuse(
        is_alone & (np.bincount(option, ~is_alone) > 0)[option],
        "has no option, and another option of its arrival has that name. Give this row a name of its own.",
    )

    def worth(edge: int) -> str:
        return values.cell(edge) if values.is_filled[edge] else "no value"

    names.refuse(
        (values.values != values.values[first]) & (values.is_filled | values.is_filled[first]),
        lambda edge: (
            f"has {worth(edge)} here, and {worth(first[edge])} in {values.place(first[edge])}. It "
            f"earns once, so write its whole value in each of its rows. {_IF_NO_OPTION}"
        ),
    )
    is_void = np.bincount(option, ~values.is_filled | (edges.position == NONE), len(firsts)) > 0
    order = np.lexsort((edges.position, option, edges.arrival))
    order = order[~is_void[option[order]]]
    names.take(order).refuse(
        ~changes(option[order], edges.position[order]),
        lambda nth: (
            f"names the resource {resources.cell(order[nth])} twice, here and in "
            f"{resources.place(order[nth - 1])}. Keep one row, with the sum as its use. {_IF_NO_OPTION}"
        ),
    )
    return edges.take(order)


# Coverage


def _coverage_fields(table: Table, arrivals: Arrivals, rosters: Rosters) -> dict[str, Any]:
    """From the interests `table`, the arrivals' types and the resources' topics."""
    if "type" not in arrivals:
        raise arrivals.table.missing("type", ", since coverage needs each arrival's type")
    if "topics" not in rosters:
        raise rosters.table.missing("topics", ", since coverage needs each resource's topics")
    types, typed, value = arrivals["type"].require(), rosters["topics"], table["value"]
    liking, liked = (table[name].require(value.is_filled) for name in ("type", "topic"))
    value.refuse(value.values < 0, NEGATIVE)
    table.leave_out(~value.is_filled, "it has no value, and is no interest")

    lists = typed.names.str.split("|").to_frame("topic").with_row_index("list").explode("topic")
    lists = lists.with_columns(pl.col("topic").str.strip_chars()).filter(pl.col("topic") != "")
    topic_ids, type_ids = united(liked.names, lists["topic"]), united(liking.names, types.names)
    topics = Column(lookup(lists["topic"], topic_ids), topic_ids, "topic", lambda _: rosters.table.path)
    effect = "It earns nothing. Are topics spelled alike, and separated by |?"
    _doubt_unknown(topics, topics.codes >= len(liked.names), table, "unknown-topic", effect)
    arrival_type = types.among(type_ids)
    _doubt_unknown(
        types, arrival_type >= len(liking.names), table, "no-interests", "Such arrivals earn nothing."
    )

    table.check_size(len(rosters) // 8 * len(topic_ids), "pairs with a topic")
    flags = np.zeros((len(typed.names) + 1, len(topic_ids)), bool)  # the last row is for those with no topics
    flags[lists["list"].to_numpy(), topics.codes] = True
    rows = np.flatnonzero(value.is_filled)
    pair, firsts = distinct(liking.codes[rows], liked.codes[rows])
    values, rows = value.take(rows).gather(pair, len(firsts), "type and topic"), rows[firsts]
    return {
        "topic_ids": tuple(topic_ids),
        "topics": flags[typed.codes],
        "type_ids": tuple(type_ids),
        "arrival_type": arrival_type,
        "interests": make_interests(
            (len(type_ids), len(topic_ids)), liking.codes[rows], liked.codes[rows], values
        ),
    }
