"""From a log of trips to the episodes of dispatch, with its places and the travel between them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Indices, MapScale, padded
from matchwright.data.coordinates import HOURS, OFF_THE_MAP, Cells, Region, kilometres
from matchwright.data.limits import MOST_PLACES
from matchwright.data.travel import Travel, with_given_travel
from matchwright.errors import InputError, suggest
from matchwright.problems import Problem
from matchwright.readers.arrivals import Arrivals, drop_repeats, find_arrivals
from matchwright.readers.columns import CANCELLED, ENDS, POINT, TRIP_POINTS
from matchwright.readers.jobs import (
    LONGEST_DURATION,
    Demand,
    bad_durations,
    duration_column,
    job_seconds,
    refuse_outlasting,
    with_cancellations,
)
from matchwright.readers.rosters import (
    Rosters,
    bare_episodes,
    chosen_positions,
    listed_rosters,
    standing_rosters,
)
from matchwright.readers.table import NEGATIVE, Column, Table, first_true, in_order, united
from matchwright.readers.timeline import Scope, Timeline, build_timeline
from matchwright.readers.times import times_beside

_OF_A_MAP = ("map_cells", "map_hours", "chosen_moves")


class Places(NamedTuple):
    names: pl.Series
    path: str  # of the table that names them
    duration: Floats | None = None  # [P, P]; None with no travel table
    cost: Floats | None = None


def read_trips(tables: dict[str, Table], problem: Problem) -> Episodes:
    """The episodes of a trip log.

    What no table gives is named in `estimated` and left None, since it must come from training days.
    """
    trips, source = tables["arrivals"], tables["arrivals"].source
    has_points = any(name in trips for name in TRIP_POINTS)
    _check_tables(tables, has_points)
    drop_repeats(trips, rows_are_distinct=True)
    arrivals = find_arrivals([trips], needs_clock=True)
    places = _places_of_travel(tables["travel"]) if "travel" in tables else None
    value, seconds = _screen_trips(trips, arrivals, places)
    city = _given_map(tables) if "map_cells" in tables else None
    region = _screen_points(trips, arrivals.is_kept, city) if has_points else None
    timeline = build_timeline(arrivals, tables.get("episodes"))
    rows, rosters = timeline.arrivals.number, _vehicles(tables, timeline)

    fields: dict[str, Any] = {"chosen": chosen_positions(timeline, rosters, np.zeros(0, np.int32))}
    if region is None:
        places = places or _places_of_trips(trips, rows)
        fields |= {end: trips[end].among(places.names)[rows] for end in ENDS}
        fields["place"] = _starting_places(rosters, places)
    else:  # The cells depend on the training days, so until `with_estimates` there is one place.
        assert problem.max_wait is not None
        places = Places(pl.Series(city.place_ids if city else [OFF_THE_MAP]), trips.path)
        point = _starting_points(rosters, region, is_needed=city is not None)
        fields |= dict.fromkeys(ENDS, np.zeros(len(rows), np.int32))
        fields |= {"point": point, "place": None if point is None else np.zeros(len(point), np.int32)}
        fields |= {"trip_points": _points(trips)[rows], "logged_duration": seconds[rows]}
        is_stated = city.slowness is None if city else source.speed is not None
        fields["map_scale"] = MapScale(problem.max_wait, source.speed, is_stated)
    if "chosen_moves" in tables:
        fields["chosen_moves"] = _chosen_moves(tables["chosen_moves"], timeline, rosters, places)
    lacking, busy = {"travel": places.duration, "place": fields["place"]}, np.nan_to_num(seconds[rows])
    episodes = replace(
        bare_episodes(timeline, rosters, tables, problem),
        place_ids=tuple(places.names),
        trip_value=value[rows],
        trip_duration=busy,
        travel_duration=places.duration,
        travel_cost=places.cost,
        estimated=tuple(name for name, given in lacking.items() if given is None),
        **fields,
    )
    if city:
        episodes = _on_map(episodes, city)
    problem.check_costs(episodes)
    episodes = with_cancellations(episodes, timeline.arrivals)
    if not problem.carry_over:  # The whole fleet counts as one resource.
        fleet, each = episodes.resource_counts[timeline.episode].astype(float), np.ones(len(rows))
        demand = Demand(np.arange(len(rows)), np.zeros(len(rows), np.int64), fleet, each, each, busy)
        refuse_outlasting(episodes, demand, trips)
    return episodes


def read_served_trips(tables: dict[str, Table], problem: Problem, log: Episodes) -> Episodes:
    """An export's trips, to join a `log`. They take its map, so the moves go, and the choices with them."""
    own = {name: table for name, table in tables.items() if name not in _OF_A_MAP}
    served = read_trips(own, problem)
    if (log.map_scale is None) != (served.map_scale is None):
        raise InputError(
            f"--served: of the log and {tables['arrivals'].path}, one has zones and the other coordinates. "
            "Leave it out."
        )
    if "chosen_moves" in tables:
        served = replace(served, chosen=None)
    has_map = log.map_scale is not None and not log.estimated
    return _on_map(served, Travel.of(log)) if has_map else served


def _on_map(episodes: Episodes, travel: Travel) -> Episodes:
    return with_given_travel(replace(episodes, estimated=()), travel, starts=np.zeros(0, np.int32))


def _check_tables(tables: dict[str, Table], has_points: bool) -> None:
    trips, source = tables["arrivals"], tables["arrivals"].source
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
    if not has_points and "map_cells" in tables:
        raise InputError(
            f"{tables['map_cells'].path}: the trips are between zones, and need no map. Leave it out."
        )
    if has_points and "map_cells" not in tables and (name := next(filter(tables.get, _OF_A_MAP), None)):
        raise InputError(
            f"{tables[name].path}: it belongs to a map, and there is no table map_cells. Add the one that "
            "`matchwright served` wrote with it, or leave this out."
        )
    has_times = "travel" in tables or "map_cells" in tables or (has_points and source.speed is not None)
    if not has_times and duration_column(trips) is None:
        otherwise = "--speed KM_PER_HOUR" if has_points else "--travel"
        raise trips.missing("duration", f", or its end time with --column end=NAME, or give {otherwise}")
    if "resources" not in tables and source.fleet is None:
        raise InputError(
            f"{trips.path}: dispatch needs vehicles. Give their number with --fleet N, or a resources table "
            "with the columns resource and place."
        )
    if "resources" in tables and source.fleet is not None:
        raise InputError(f"--fleet: {tables['resources'].path} lists the vehicles already. Leave out one.")


def _screen_trips(trips: Table, arrivals: Arrivals, places: Places | None) -> tuple[Floats, Floats]:
    """Each row's value and duration. A bad row is refused, or left out for its first fault."""
    is_kept, fare = arrivals.is_kept, trips.source.fare

    def screen(is_bad: Flags, column: str, trouble: str, fix: str = "Fill it in") -> None:
        is_kept[trips.screen(is_bad & is_kept, column, trouble, fix)] = False

    stands = np.ones(len(trips), bool)
    for name in (name for name in CANCELLED if name in trips):
        stands &= ~trips[name].is_filled
    for name in (name for name in (*ENDS, *TRIP_POINTS, "value") if name in trips):
        screen(~trips[name].is_filled & (stands | (name != "value")), name, "is empty")
    column, seconds = duration_column(trips) or "duration", job_seconds(trips, arrivals)
    value = trips["value"].values if fare is None else np.full(len(trips), fare)
    # How a cancelled trip ended, and that it paid nothing, would tell a policy beforehand.
    seconds = np.where(~stands & ((seconds == 0) | (column == "end")), np.nan, seconds)
    is_kept[bad_durations(trips, column, np.where(is_kept, seconds, np.nan))] = False
    if trips.source.drop_bad_rows:  # These break no rule, but they are refunds and trips that never were.
        screen((seconds == 0) & stands, column, "leaves the trip no time")
        screen((value <= 0) & stands, "value", "is 0 or less")
    value = _as_trips_that_stand(trips, np.where(stands | (value > 0), value, np.nan), stands & is_kept)
    if places is None or places.duration is None:
        if "origin" in trips:  # Between points, the speed gives a duration.
            screen(np.isnan(seconds) & stands, column, "is empty")
            seconds = _as_trips_that_stand(trips, seconds, stands & is_kept)
        return value, seconds

    origin, destination = (trips[end].among(places.names) for end in ENDS)
    for end, codes in zip(ENDS, (origin, destination), strict=True):
        if (row := first_true((codes == NONE) & is_kept)) is not None:
            hint = suggest(trips[end].text(row), places.names)
            screen(codes == NONE, end, f"is no place in {places.path}", f"{hint} Mend it, add it there")
    seconds = np.where(np.isnan(seconds), places.duration[origin, destination], seconds)
    if (row := first_true(np.isinf(seconds) & is_kept)) is not None:
        fix = f"Add a route from {trips['origin'].cell(row)} there, give the trip a duration"
        screen(np.isinf(seconds), "destination", f"has no route from its origin in {places.path}", fix)
    return value, seconds


def _as_trips_that_stand(trips: Table, amounts: Floats, stands: np.ndarray) -> Floats:
    """NaN becomes the median of the same pair of places, or of trips about as long, or else of all."""
    if not np.isnan(amounts).any():
        return amounts
    if "origin" in trips:
        keys = {end: trips[end].codes for end in ENDS}
    else:
        keys = {"length": np.rint(4 * np.log1p(kilometres(*_points(trips).swapaxes(0, 1))))}
    frame = pl.DataFrame(keys | {"amount": amounts, "stands": stands})
    median = pl.col("amount").filter("stands").median()
    usual = frame.select(pl.coalesce(median.over(*keys), median, 0.0)).to_series().to_numpy()
    return np.where(np.isnan(amounts), usual, amounts)


def _points(trips: Table) -> Floats:
    """[rows, 2, 2] the origins and destinations."""
    return np.column_stack([trips[name].values for name in TRIP_POINTS]).reshape(-1, 2, 2)


def _given_map(tables: dict[str, Table]) -> Travel:
    """The one that a served policy was fitted with. --speed replaces its speeds."""
    import h3

    table, cell = tables["map_cells"], tables["map_cells"]["cell"].require()
    sizes = np.array([h3.get_resolution(id) if h3.is_valid_cell(id) else NONE for id in cell.names])[
        cell.codes
    ]
    cell.refuse((sizes == NONE) | (sizes != sizes[:1]), "is no H3 cell of the first one's size. Mend it.")
    if not 0 < len(cell.names) < MOST_PLACES:
        raise InputError(f"{table.path}: there are {len(cell.names):,} cells. List 1 to {MOST_PLACES - 1:,}.")
    cells, speed, slowness, zone = Cells(sorted(cell.names)), table.source.speed, None, "UTC"
    if speed is None:
        if "speed" not in table:
            raise table.missing("speed", ", or give --speed KM_PER_HOUR")
        speed = float(_positive(table["speed"]).gather(np.zeros(len(table), np.int32), 1, "map")[0])
        if "map_hours" in tables:
            slowness, zone = _slowness_by_hour(tables["map_hours"])
    duration = cells.durations(speed)
    table.notes.say(f"The map is that of {table.path}: {len(cells.ids):,} cells, at {speed:g} km/h.")
    return Travel((*cells.ids, OFF_THE_MAP), duration, np.zeros(duration.shape), slowness, zone, speed)


def _slowness_by_hour(table: Table) -> tuple[Floats, str]:
    """And the zone of those hours. One that is not listed has the usual speed."""
    hour, zone = table["hour"], table["time_zone"].require()
    hour.refuse(~np.isin(hour.values, np.arange(HOURS)), "is no hour of the day. Give 0 to 23.")
    zone.gather(np.zeros(len(table), np.int32), 1, "map")
    slowness = _positive(table["slowness"]).gather(hour.values.astype(np.int32), HOURS, "hour")
    return np.nan_to_num(slowness, nan=1.0), zone.text(0) if len(table) else table.source.time_zone or "UTC"


def _positive(column: Column) -> Column:
    column.refuse(~((column.values >= 0.01) & (column.values <= 1000)), "will not do. Give 0.01 to 1,000.")
    return column


def _screen_points(trips: Table, is_kept: Flags, city: Travel | None) -> Region:
    """Where the map lies, or else the origins. A bad point is refused, or its row goes from `is_kept`."""
    points = _points(trips)
    region = city.cells.region if city and city.cells else Region(points[is_kept, 0])
    for index, end in enumerate(ENDS):
        for fault, is_bad in region.faults(points[:, index]).items():
            is_bad &= is_kept
            count = f"{is_bad.sum():,}"
            fix = f"Mend it, or leave out such rows with --drop-bad-rows: there are {count}."
            if is_everywhere := 2 * is_bad.sum() > is_kept.sum():
                flags = f"--column {end}_lat=NAME --column {end}_lon=NAME"
                fix = f"So it is in {count} of {is_kept.sum():,} rows. Name the right columns with {flags}."
            if (row := first_true(is_bad)) is not None and (is_everywhere or not trips.source.drop_bad_rows):
                place = trips.place(row, f"{end}_lat")
                raise InputError(f"{place}: the {end} {_shown(points[row, index])} {fault}. {fix}")
            trips.leave_out(is_bad, f"the {end} {fault}")
            is_kept &= ~is_bad
    return region


def _shown(point: Floats) -> str:
    return f"({point[0]:.10g}, {point[1]:.10g})"


def _vehicles(tables: dict[str, Table], timeline: Timeline) -> Rosters:
    trips = tables["arrivals"]
    if (fleet := trips.source.fleet) is None:
        return listed_rosters(tables["resources"], timeline)
    trips.notes.say(f"There is no resources table: every episode has {fleet:,} vehicles.")
    everywhere = Scope(np.zeros(len(trips), np.int32), np.zeros(len(timeline), np.int32))
    names = "vehicle-" + pl.Series(np.arange(1, fleet + 1)).cast(pl.String)
    return standing_rosters(trips, everywhere, names, np.arange(fleet))


def _starting_points(rosters: Rosters, region: Region, is_needed: bool) -> Floats | None:
    if not any(name in rosters for name in (*POINT, "place")):
        if is_needed:
            raise InputError(
                f"{rosters.table.path}: on a given map, vehicles need their starting points. Give a "
                "resources table with lat and lon, or leave the map out."
            )
        return None
    for name in (name for name in POINT if name not in rosters):
        raise rosters.table.missing(name, ", since the trips have coordinates")
    points = np.column_stack([rosters[name].values for name in POINT])
    rosters.refuse(np.isnan(points).any(axis=1), "lat", "lacks a coordinate. Fill in where it starts.")
    for fault, is_bad in region.faults(points).items():
        rosters.refuse(is_bad, "lat", f"starts at {_shown(points[is_bad.argmax()])}, which {fault}. Mend it.")
    return points


def _starting_places(rosters: Rosters, places: Places) -> Indices | None:
    given = rosters.get("place")
    if given is None or not given.is_filled.any():
        if "lat" in rosters:
            rosters.table.notes.doubt(
                "unused-lat",
                f"{rosters.table.path}: the vehicles' coordinates are not used, since the trips are between "
                "zones. Give each vehicle its zone in a column place.",
            )
        return None
    rosters.refuse(~given.is_filled, "place", "has no place. Fill in where it starts.")
    place = given.among(places.names)
    fix = f"is not in {places.path}. Mend it, or list it in a travel table."
    given.refuse(place == NONE, lambda row: f"{fix} {suggest(given.text(row), places.names)}")
    return place


def _chosen_moves(table: Table, timeline: Timeline, rosters: Rosters, places: Places) -> np.ndarray:
    """Those of episodes that are not read are left out."""
    table["time"].require()
    episode = table["episode"].among(timeline.names)
    is_read, time = episode != NONE, times_beside(timeline.arrivals.moments, table, "time").values
    table.leave_out(~is_read, "no arrival is in the episode")
    found = {end: table[end].among(places.names) for end in ENDS}
    found["resource"] = rosters.positions(episode, table["resource"].among(rosters.names))
    for column, codes in found.items():
        table[column].refuse(is_read & (codes == NONE), "is not in its episode. Mend it.")
    moves = np.column_stack((time, found["origin"], found["destination"]))[is_read]
    return padded((rosters.start[episode] + found["resource"])[is_read], moves, len(rosters), NONE)


def _places_of_trips(trips: Table, rows: np.ndarray) -> Places:
    """Where these rows start and end, in an order that does not depend on that of the rows."""
    names = _place_names(trips, *(trips[end].names.gather(np.unique(trips[end].codes[rows])) for end in ENDS))
    return Places(in_order(names), trips.path)


def _places_of_travel(travel: Table) -> Places:
    """An unlisted pair cannot be driven, and staying in a place takes nothing unless it is listed."""
    names, seconds = _place_names(travel, *(travel[end].require().names for end in ENDS)), travel["duration"]
    seconds.refuse(seconds.values < 0, NEGATIVE)
    has_route = seconds.values <= LONGEST_DURATION
    fix = "Give each pair that can be driven its duration."
    seconds.refuse(~has_route & ~has_route.any(), f"makes no route, here or in any other row. {fix}")
    travel.leave_out(~has_route, "the duration is empty, so the pair cannot be driven")
    count, (origin, destination) = len(names), (travel[end].among(names) for end in ENDS)

    def matrix(column: str) -> Floats:
        pair = np.where(has_route, origin * count + destination, NONE)
        return travel[column].gather(pair, count**2, "pair of places").reshape(count, count)

    duration = matrix("duration")
    np.fill_diagonal(duration, np.nan_to_num(duration.diagonal()))
    duration[np.isnan(duration)] = np.inf
    if "cost" in travel:
        return Places(names, travel.path, duration, np.nan_to_num(matrix("cost")))
    travel.notes.say("The travel table has no cost column: driving empty costs only time.")
    return Places(names, travel.path, duration, np.zeros((count, count)))


def _place_names(table: Table, *columns: pl.Series) -> pl.Series:
    if len(names := united(*columns)) > MOST_PLACES:
        raise InputError(
            f"{table.path}: there are {len(names):,} places, past the limit of {MOST_PLACES:,}. "
            f"Group addresses into zones, or give coordinates as {', '.join(TRIP_POINTS)}."
        )
    return names
