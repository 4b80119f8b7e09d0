"""From a log of trips to the episodes of dispatch, with its places and the travel between them."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Floats, Indices, MapScale, padded
from matchwright.data.coordinates import OFF_THE_MAP, Region, kilometres
from matchwright.data.limits import MOST_PLACES
from matchwright.errors import InputError, suggest
from matchwright.problems import Problem, Trait
from matchwright.readers.arrivals import Arrivals, drop_repeats, find_requests
from matchwright.readers.clocks import clock_fields, shift_fields, with_cancellations
from matchwright.readers.jobs import (
    LONGEST_DURATION,
    Demand,
    bad_durations,
    duration_column,
    job_seconds,
    refuse_outlasting,
)
from matchwright.readers.notes import Notes
from matchwright.readers.rosters import Rosters, choices, listed_rosters, shared_fields
from matchwright.readers.settings import CANCELLED, COLUMNS, POINT, SHIFT, TRIP_POINTS, Source
from matchwright.readers.table import Table, first_true, lookup, sorted_order, united
from matchwright.readers.timeline import Scope, Timeline, build_timeline
from matchwright.readers.times import times_beside

ENDS = ("origin", "destination")
_TABLES = {
    "resources": ("episode", "resource", "place", *POINT, *SHIFT),
    "arrivals": tuple(name for name in COLUMNS["arrivals"] if name != "actual_duration"),
    "episodes": COLUMNS["episodes"],
    "travel": COLUMNS["travel"],
}


@dataclass(frozen=True)
class Places:
    names: pl.Series
    path: str  # of the table that names them
    duration: Floats | None = None  # [P, P]; None with no travel table
    cost: Floats | None = None

    def hint(self, table: Table, column: str, is_unknown: np.ndarray) -> str:
        """The nearest name to the first unknown one."""
        row = first_true(is_unknown)
        return "" if row is None else suggest(table.ids[column].text(row), self.names)


def trip_columns(problem: Problem, source: Source) -> dict[str, tuple[str, ...]]:
    """The tables of a trip log, each with its columns."""
    return _TABLES | {"chosen_moves": COLUMNS["chosen_moves"]} if problem.has(Trait.MOVES) else _TABLES


def read_trips(tables: dict[str, Table], problem: Problem) -> Episodes:
    """The episodes of a trip log.

    What no table gives is named in `estimated` and left None, since it must come from training days.
    """
    trips = tables["arrivals"]
    source, notes = trips.source, trips.notes
    has_points = any(name in trips for name in TRIP_POINTS)
    _check_tables(tables, has_points, source)
    _doubt_options(has_points, source, notes)
    drop_repeats(trips, rows_are_distinct=True)
    arrivals = find_requests(trips)
    places = _places_of_travel(tables["travel"]) if "travel" in tables else None
    if source.fare is not None:
        trips.numbers["value"] = np.full(len(trips), source.fare)
    seconds = _screen_trips(trips, arrivals, places)
    points, region = _screen_points(trips, arrivals) if has_points else (None, None)
    timeline = build_timeline(arrivals, tables.get("episodes"))
    rows, busy = timeline.order, np.nan_to_num(seconds[timeline.order])
    rosters = _vehicles(trips, tables.get("resources"), timeline)
    if region:  # The cells depend on the training days, so until `with_estimates` there is one place.
        places, point = Places(pl.Series([OFF_THE_MAP]), trips.path), _starting_points(rosters, region)
        origin = destination = np.zeros(len(rows), np.int32)
        place = None if point is None else np.zeros(len(point), np.int32)
    else:
        places = places or _places_of_trips(trips, rows)
        origin, destination = (trips.ids[end].among(places.names)[rows] for end in ENDS)
        place = _starting_places(rosters, places)
    clock = clock_fields(tables.get("episodes"), arrivals, timeline, True)
    lacking = {"travel": places.duration, "place": place}
    episodes = Episodes(
        **shared_fields(arrivals, timeline, rosters),
        **clock,
        **shift_fields(rosters, arrivals.moments, clock),
        capacity=np.ones(len(rosters.resource)),
        edge_start=np.zeros(len(rows) + 1, np.int64),
        edge_resource=np.zeros(0, np.int32),
        value=np.zeros(0),
        use=np.zeros(0),
        chosen=choices(arrivals, timeline, rosters, np.zeros(0, np.int32)),
        place_ids=tuple(places.names),
        place=place,
        origin=origin,
        destination=destination,
        trip_value=trips.numbers["value"][rows],
        trip_duration=busy,
        travel_duration=places.duration,
        travel_cost=places.cost,
        estimated=tuple(name for name, given in lacking.items() if given is None),
    )
    if points is not None:
        assert problem.max_wait is not None
        scale = MapScale(problem.max_wait, source.speed, source.speed is not None)
        episodes = replace(
            episodes, map_scale=scale, trip_points=points[rows], logged_duration=seconds[rows], point=point
        )
    problem.check_costs(episodes)
    if "chosen_moves" in tables and points is None:
        moves = _chosen_moves(tables["chosen_moves"], arrivals, timeline, rosters, places)
        episodes = replace(episodes, chosen_moves=moves)
    elif "chosen_moves" in tables:
        notes.say(
            "The log's moves are between cells that depend on the training days, so its choices are left out."
        )
        episodes = replace(episodes, chosen=None)
    episodes = with_cancellations(episodes, arrivals, timeline)
    if not problem.carry_over:  # The whole fleet counts as one resource.
        fleet, each = episodes.resource_counts[timeline.episode].astype(float), np.ones(len(rows))
        demand = Demand(np.arange(len(rows)), np.zeros(len(rows), np.int64), fleet, each, each, busy)
        refuse_outlasting(episodes, demand, trips)
    return episodes


def _chosen_moves(
    table: Table, arrivals: Arrivals, timeline: Timeline, rosters: Rosters, places: Places
) -> np.ndarray:
    """Those of episodes that are not read are left out."""
    table.require("time")
    episode = table.ids["episode"].among(timeline.names)
    is_read, time = episode != NONE, times_beside(arrivals.moments, table, "time").values
    table.leave_out(~is_read, "no arrival is in the episode")
    found = {end: table.ids[end].among(places.names) for end in ENDS}
    found["resource"] = rosters.positions(episode.clip(0), table.ids["resource"].among(rosters.names))
    for column, codes in found.items():
        if (row := first_true(is_read & (codes == NONE))) is not None:
            raise InputError(
                f"{table.place(row, column)}: its episode has no {table.cell(row, column)}. Mend it."
            )
    moves = np.column_stack((time, found["origin"], found["destination"]))[is_read]
    return padded((rosters.start[episode] + found["resource"])[is_read], moves, len(rosters.resource), NONE)


def _doubt_options(has_points: bool, source: Source, notes: Notes) -> None:
    if source.speed is not None and not has_points:
        notes.doubt("unused-option", "--speed has no effect: the trips are between zones, not coordinates.")
    if source.capacity is not None or source.capacity_per_arrival:
        notes.doubt(
            "unused-option", "--capacity has no effect in dispatch, where a vehicle does one job at a time."
        )
    if source.wide or source.no_edge:
        notes.doubt("unused-option", "--wide and --no-edge have no effect in dispatch, which has no edges.")


def _check_tables(tables: dict[str, Table], has_points: bool, source: Source) -> None:
    trips = tables["arrivals"]
    others = {"value": ", or give all trips the same with --fare N"}
    others |= dict.fromkeys(ENDS, f", or coordinates as {', '.join(TRIP_POINTS)}")
    for column in ("time", *(TRIP_POINTS if has_points else ENDS), "value"):
        if column not in trips and (column != "value" or source.fare is None):
            raise trips.missing(column, others.get(column, ""))
    if "value" in trips and source.fare is not None:
        raise InputError(
            f"--fare: {trips.path} gives the values already. Leave out the option, or that column with "
            f"--ignore {trips.headers['value']!r}."
        )
    if has_points and "travel" in tables:
        raise InputError(
            f"{tables['travel'].path}: a travel table is between zones, and the trips have coordinates. "
            "Leave it out, or name the trips' zones with --column origin=NAME --column destination=NAME."
        )
    has_times = source.speed is not None if has_points else "travel" in tables
    if not has_times and duration_column(trips) is None:
        otherwise = "--speed KM_PER_HOUR" if has_points else "--travel"
        raise trips.missing("duration", f", or its end time with --column end=NAME, or give {otherwise}")
    if "resources" not in tables and source.fleet is None:
        raise InputError(
            f"{trips.path}: dispatch needs vehicles. Give their number with --fleet N, or a resources table "
            "with the columns resource and place."
        )
    if "resources" in tables and source.fleet is not None:
        raise InputError(
            f"--fleet: {tables['resources'].path} lists the vehicles already. Leave out one of the two."
        )


def _screen_trips(trips: Table, arrivals: Arrivals, places: Places | None) -> Floats:
    """Each row's duration. A bad row is refused, or with --drop-bad-rows left out for its first fault."""
    is_kept = arrivals.is_kept

    def screen(is_bad: np.ndarray, column: str, trouble: str, fix: str) -> None:
        is_kept[trips.screen(is_bad & is_kept, column, trouble, fix)] = False

    stands = ~np.any(
        [np.zeros(len(trips), bool), *(trips.is_filled(one) for one in CANCELLED if one in trips)], 0
    )
    for name in (*ENDS, *TRIP_POINTS, "value"):
        if name in trips:
            screen(~trips.is_filled(name) & (stands | (name != "value")), name, "is empty", "Fill it in")
    column = duration_column(trips) or "duration"
    seconds, value = job_seconds(trips, arrivals.owners[0], arrivals), trips.numbers["value"]
    # How a cancelled trip ended, and that it paid nothing, would tell a policy beforehand.
    seconds = np.where(~stands & ((seconds == 0) | (column == "end")), np.nan, seconds)
    is_kept[bad_durations(trips, column, np.where(is_kept, seconds, np.nan))] = False
    if trips.source.drop_bad_rows:  # These break no rule, but they are refunds and trips that never were.
        screen((seconds == 0) & stands, column, "leaves the trip no time", "")
        screen((value <= 0) & stands, "value", "is 0 or less", "")
    value = np.where(stands | (value > 0), value, np.nan)
    trips.numbers["value"] = _as_trips_that_stand(trips, value, stands & is_kept)
    if places is None or places.duration is None:
        if "origin" in trips:  # Between points, the speed gives a duration.
            screen(np.isnan(seconds) & stands, column, "is empty", "Fill it in")
            seconds = _as_trips_that_stand(trips, seconds, stands & is_kept)
        return seconds

    origin, destination = (trips.ids[end].among(places.names) for end in ENDS)
    for end, codes in zip(ENDS, (origin, destination), strict=True):
        hint = places.hint(trips, end, (codes == NONE) & is_kept)
        screen(codes == NONE, end, f"is no place in {places.path}", f"{hint} Mend it, add it there")
    seconds = np.where(np.isnan(seconds), places.duration[origin, destination], seconds)
    row = first_true(np.isinf(seconds) & is_kept)
    if row is not None:
        fix = f"Add a route from {trips.cell(row, 'origin')} there, give the trip a duration"
        screen(np.isinf(seconds), "destination", f"has no route from its origin in {places.path}", fix)
    return seconds


def _as_trips_that_stand(trips: Table, amounts: Floats, stands: np.ndarray) -> Floats:
    """NaN becomes the median of the same pair of places, or of trips about as long, or else of all."""
    if not np.isnan(amounts).any():
        return amounts
    if "origin" in trips:
        keys = {end: trips.ids[end].codes for end in ENDS}
    else:
        keys = {"length": np.rint(4 * np.log1p(kilometres(*_points(trips).swapaxes(0, 1))))}
    frame = pl.DataFrame(keys | {"amount": amounts, "stands": stands})
    median = pl.col("amount").filter("stands").median()
    usual = frame.select(pl.coalesce(median.over(*keys), median, 0.0)).to_series().to_numpy()
    return np.where(np.isnan(amounts), usual, amounts)


def _points(trips: Table) -> Floats:
    return np.column_stack([trips.numbers[name] for name in TRIP_POINTS]).reshape(-1, 2, 2)


def _screen_points(trips: Table, arrivals: Arrivals) -> tuple[Floats, Region]:
    """[rows, 2, 2] the origins and destinations, and where the origins lie."""
    points = _points(trips)
    region = Region(points[arrivals.is_kept, 0])
    for index, end in enumerate(ENDS):
        for fault, is_bad in region.faults(points[:, index]).items():
            is_bad, count = is_bad & arrivals.is_kept, np.count_nonzero(arrivals.is_kept)
            row, is_everywhere = first_true(is_bad), 2 * is_bad.sum() > count
            if row is not None and (is_everywhere or not trips.source.drop_bad_rows):
                fix = f"Mend it, or leave out such rows with --drop-bad-rows: there are {is_bad.sum():,}."
                if is_everywhere:
                    fix = (
                        f"So it is in {is_bad.sum():,} of {count:,} rows. Name the right columns with "
                        f"--column {end}_lat=NAME --column {end}_lon=NAME."
                    )
                raise InputError(
                    f"{trips.place(row, f'{end}_lat')}: the {end} {_shown(points[row, index])} {fault}. {fix}"
                )
            trips.leave_out(is_bad, f"the {end} {fault}")
            arrivals.is_kept &= ~is_bad
    return points, region


def _starting_points(rosters: Rosters, region: Region) -> Floats | None:
    lat, lon = (rosters.attribute(name) for name in POINT)
    if lat is None and lon is None and not rosters.holder("place"):
        return None
    if lat is None or lon is None:
        raise rosters.table.missing("lat" if lat is None else "lon", ", since the trips have coordinates")
    points = np.column_stack((lat, lon))
    rosters.refuse(np.isnan(points).any(axis=1), "lat", "lacks a coordinate. Fill in where it starts.")
    for fault, is_bad in region.faults(points).items():
        rosters.refuse(is_bad, "lat", f"starts at {_shown(points[is_bad.argmax()])}, which {fault}. Mend it.")
    return points


def _shown(point: Floats) -> str:
    return f"({point[0]:.10g}, {point[1]:.10g})"


def _vehicles(trips: Table, resources: Table | None, timeline: Timeline) -> Rosters:
    if resources is not None:
        return listed_rosters(resources, timeline.scope(resources), None)
    fleet = trips.source.fleet
    assert fleet is not None  # `_check_tables` found one of the two
    trips.check_size(len(timeline) * fleet, "roster rows")
    names = "vehicle-" + pl.Series(np.arange(1, fleet + 1)).cast(pl.String)
    trips.notes.say(f"There is no resources table: every episode has {fleet:,} vehicles.")
    everywhere = Scope(np.zeros(len(trips), np.int32), np.zeros(len(timeline), np.int32))
    return Rosters(
        names,
        np.arange(len(timeline) + 1) * fleet,
        np.tile(np.arange(fleet, dtype=np.int32), len(timeline)),
        [(trips, everywhere)],
    )


def _starting_places(rosters: Rosters, places: Places) -> Indices | None:
    holder, codes = rosters.holder("place"), rosters.attribute("place")
    if holder is None or codes is None or np.all(codes == NONE):
        if rosters.holder("lat"):
            rosters.table.notes.doubt(
                "unused-lat",
                f"{rosters.table.path}: the vehicles' coordinates are not used, since the trips are between "
                "zones. Give each vehicle its zone in a column place.",
            )
        return None
    table = holder[0]
    rosters.refuse(codes == NONE, "place", "has no place. Fill in where it starts.")
    is_unknown = table.is_filled("place") & (table.ids["place"].among(places.names) == NONE)
    fix = f"Mend it, or list it in a travel table. {places.hint(table, 'place', is_unknown)}"
    table.refuse(is_unknown, "place", f"is not in {places.path}. {fix}")
    return lookup(table.ids["place"].names, places.names)[codes]


def _places_of_trips(trips: Table, rows: np.ndarray) -> Places:
    """Where these rows start and end, in an order that does not depend on that of the rows."""
    names = united(*(trips.ids[end].names.gather(np.unique(trips.ids[end].codes[rows])) for end in ENDS))
    _check_count(names, trips)
    return Places(names.gather(sorted_order(names)), trips.path)


def _places_of_travel(travel: Table) -> Places:
    """An unlisted pair cannot be driven, and staying in a place takes nothing unless it is listed."""
    for end in ENDS:
        travel.require(end)
    names = united(*(travel.ids[end].names for end in ENDS))
    _check_count(names, travel)
    for column in ("duration", "cost"):
        if column in travel:
            travel.refuse(travel.numbers[column] < 0, column, "is negative. Give 0 or more.")
    seconds = travel.numbers["duration"]
    has_route = seconds <= LONGEST_DURATION
    if not has_route.any():
        raise InputError(
            f"{travel.place(0, 'duration')}: there is no route, here or in any other row. "
            "Give each pair that can be driven its duration."
        )
    travel.leave_out(~has_route, "the duration is empty, so the pair cannot be driven")

    count = len(names)
    origin, destination = (travel.ids[end].among(names) for end in ENDS)
    pair = np.where(has_route, origin * count + destination, NONE)
    duration = travel.gather("duration", pair, count**2, "pair of places").reshape(count, count)
    np.fill_diagonal(duration, np.nan_to_num(duration.diagonal()))
    duration[np.isnan(duration)] = np.inf
    cost = np.zeros((count, count))
    if "cost" in travel:
        cost = np.nan_to_num(travel.gather("cost", pair, count**2, "pair of places")).reshape(count, count)
    else:
        travel.notes.say("The travel table has no cost column: driving empty costs only time.")
    return Places(names, travel.path, duration, cost)


def _check_count(names: pl.Series, table: Table) -> None:
    if len(names) > MOST_PLACES:
        raise InputError(
            f"{table.path}: there are {len(names):,} places, past the limit of {MOST_PLACES:,}. "
            f"Group addresses into zones, or give coordinates as {', '.join(TRIP_POINTS)}."
        )
