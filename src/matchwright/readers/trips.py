"""From a log of trips to the episodes of dispatch, with its places and the travel between them."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Indices, MapScale, padded
from matchwright.data.coordinates import OFF_THE_MAP, Region, kilometres
from matchwright.data.limits import MOST_PLACES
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
from matchwright.readers.table import NEGATIVE, Table, first_true, in_order, united
from matchwright.readers.timeline import Scope, Timeline, build_timeline
from matchwright.readers.times import times_beside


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
    region = _screen_points(trips, arrivals.is_kept) if has_points else None
    timeline = build_timeline(arrivals, tables.get("episodes"))
    rows, rosters = timeline.arrivals.number, _vehicles(tables, timeline)

    fields: dict[str, Any] = {"chosen": chosen_positions(timeline, rosters, np.zeros(0, np.int32))}
    if region is None:
        places = places or _places_of_trips(trips, rows)
        fields |= {end: trips[end].among(places.names)[rows] for end in ENDS}
        fields["place"] = _starting_places(rosters, places)
        if "chosen_moves" in tables:
            fields["chosen_moves"] = _chosen_moves(tables["chosen_moves"], timeline, rosters, places)
    else:  # The cells depend on the training days, so until `with_estimates` there is one place.
        assert problem.max_wait is not None
        places, point = Places(pl.Series([OFF_THE_MAP]), trips.path), _starting_points(rosters, region)
        fields |= dict.fromkeys(ENDS, np.zeros(len(rows), np.int32))
        fields |= {"point": point, "place": None if point is None else np.zeros(len(point), np.int32)}
        fields |= {"trip_points": _points(trips)[rows], "logged_duration": seconds[rows]}
        fields["map_scale"] = MapScale(problem.max_wait, source.speed, source.speed is not None)
        if "chosen_moves" in tables:
            trips.notes.say(
                "The log's moves are between cells of the training days, so its choices are left out."
            )
            fields["chosen"] = None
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
    problem.check_costs(episodes)
    episodes = with_cancellations(episodes, timeline.arrivals)
    if not problem.carry_over:  # The whole fleet counts as one resource.
        fleet, each = episodes.resource_counts[timeline.episode].astype(float), np.ones(len(rows))
        demand = Demand(np.arange(len(rows)), np.zeros(len(rows), np.int64), fleet, each, each, busy)
        refuse_outlasting(episodes, demand, trips)
    return episodes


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


def _screen_points(trips: Table, is_kept: Flags) -> Region:
    """Where the origins lie. A bad point is refused, or its row goes from `is_kept`."""
    points = _points(trips)
    region = Region(points[is_kept, 0])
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


def _starting_points(rosters: Rosters, region: Region) -> Floats | None:
    if not any(name in rosters for name in (*POINT, "place")):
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
