"""From the tables of dispatch, or a plain trip log, to episodes."""

import numpy as np
import polars as pl

from matchwright.data.arrays import NONE, Episodes, Floats, Indices
from matchwright.errors import InputError
from matchwright.readers import fields
from matchwright.readers.arrivals import Arrivals, find_requests
from matchwright.readers.choices import choices
from matchwright.readers.clock import clock_fields
from matchwright.readers.durations import bad_durations, duration_column, job_seconds
from matchwright.readers.notes import Notes
from matchwright.readers.places import ENDS, Places, places_of_travel, places_of_trips
from matchwright.readers.rosters import Rosters, check_size, listed_rosters
from matchwright.readers.settings import Source
from matchwright.readers.shifts import shift_fields
from matchwright.readers.table import Table, first_true, lookup
from matchwright.readers.timeline import Scope, Timeline, build_timeline


def read_trips(tables: dict[str, Table], source: Source, notes: Notes) -> Episodes:
    """What no table gives is named in `estimated` and left None, since it must come from training days."""
    trips = tables["arrivals"]
    _check_tables(tables, source)
    arrivals = find_requests(trips, source, notes)
    assert arrivals.time is not None
    places = places_of_travel(tables["travel"], notes) if "travel" in tables else None
    seconds = _screen_trips(trips, arrivals, places, source, notes)
    timeline = build_timeline(arrivals, tables.get("episodes"), source, notes)
    rows = timeline.order
    places = places or places_of_trips(trips, rows)
    origin, destination = (trips.ids[end].among(places.names)[rows] for end in ENDS)

    rosters = _vehicles(tables, timeline, source, notes)
    place = _starting_places(rosters, places)
    clock = clock_fields(tables.get("episodes"), arrivals, timeline, True, source, notes)
    lacking = {"travel": places.duration, "place": place}
    return Episodes(
        **fields.shared_fields(arrivals, timeline, rosters, source),
        **clock,
        **shift_fields(rosters, arrivals.time, clock, source, notes),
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
        trip_duration=seconds[rows],
        travel_duration=places.duration,
        travel_cost=places.cost,
        estimated=tuple(name for name, given in lacking.items() if given is None),
    )


def _check_tables(tables: dict[str, Table], source: Source) -> None:
    trips = tables["arrivals"]
    for column in ("time", *ENDS, "value"):
        if column not in trips:
            raise trips.missing(column)
    if "travel" not in tables and duration_column(trips, source) is None:
        raise trips.missing("duration", ", or its end time with --column end=NAME, or give --travel")
    if "resources" not in tables and source.fleet is None:
        raise InputError(
            f"{trips.path}: dispatch needs vehicles. Give their number with --fleet N, or a resources table "
            "with the columns resource and place."
        )
    if "resources" in tables and source.fleet is not None:
        raise InputError(
            f"--fleet: {tables['resources'].path} lists the vehicles already. Leave out one of the two."
        )


def _screen_trips(
    trips: Table, arrivals: Arrivals, places: Places | None, source: Source, notes: Notes
) -> Floats:
    """Each row's duration. A bad row is refused, or with --drop-bad-rows left out for its first fault."""
    is_kept, drops = arrivals.is_kept, source.drop_bad_rows

    def screen(is_bad: np.ndarray, column: str, trouble: str, fix: str) -> None:
        is_kept[trips.screen(is_bad & is_kept, column, trouble, fix, drops, notes)] = False

    for name in (*ENDS, "value"):
        screen(~trips.is_filled(name), name, "is empty", "Fill it in")
    column = duration_column(trips, source) or "duration"
    seconds = job_seconds(trips, arrivals.owners[0], arrivals, source, notes)
    if seconds is None:
        seconds = np.full(len(trips), np.nan)
    is_kept[bad_durations(trips, column, np.where(is_kept, seconds, np.nan), source, notes)] = False
    if drops:  # These break no rule, but in a trip log they are refunds and trips that never took place.
        screen(seconds == 0, column, "leaves the trip no time", "")
        screen(trips.numbers["value"] <= 0, "value", "is 0 or less", "")
    if places is None or places.duration is None:
        screen(np.isnan(seconds), column, "is empty", "Fill it in")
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


def _vehicles(tables: dict[str, Table], timeline: Timeline, source: Source, notes: Notes) -> Rosters:
    if source.fleet is None:
        return listed_rosters(
            tables["resources"], timeline.scope(tables["resources"], source), None, source, notes
        )
    check_size(len(timeline) * source.fleet, "roster rows", tables["arrivals"], source)
    names = "vehicle-" + pl.Series(np.arange(1, source.fleet + 1)).cast(pl.String)
    notes.say(f"There is no resources table: every episode has {source.fleet:,} vehicles.")
    everywhere = Scope(np.zeros(len(tables["arrivals"]), np.int32), np.zeros(len(timeline), np.int32))
    return Rosters(
        names,
        np.arange(len(timeline) + 1) * source.fleet,
        np.tile(np.arange(source.fleet, dtype=np.int32), len(timeline)),
        [(tables["arrivals"], everywhere)],
    )


def _starting_places(rosters: Rosters, places: Places) -> Indices | None:
    holder, codes = rosters.holder("place"), rosters.attribute("place")
    if holder is None or codes is None or np.all(codes == NONE):
        return None
    table = holder[0]
    rosters.refuse(codes == NONE, "place", "has no place. Fill in where it starts.")
    is_unknown = table.is_filled("place") & (table.ids["place"].among(places.names) == NONE)
    row = first_true(is_unknown)
    if row is not None:
        raise InputError(
            f"{table.place(row, 'place')}: the place {table.cell(row, 'place')} is not in {places.path}. "
            f"Mend it, or list it in a travel table. {places.hint(table, 'place', is_unknown)}"
        )
    return lookup(table.ids["place"].names, places.names)[codes]
