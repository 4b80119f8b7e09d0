"""The adapters for arrivals that are trips, between zones or between coordinates.

A vehicle in a table goes only where it is sent. Where one that was served did otherwise, its row ends and
another begins, as `cab/2`. So the logged choices earn what was served, and other policies get the same fleet.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain, count, pairwise
from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, SKIP, Episodes, Floats, MapScale, padded
from matchwright.data.coordinates import OFF_THE_MAP
from matchwright.environments.dispatch.state import NEVER
from matchwright.errors import InputError, suggest
from matchwright.policies.dispatch.city import City, city_of
from matchwright.policies.dispatch.itinerary import STANDS, STRUCK, Itinerary
from matchwright.policies.dispatch.live import LiveFleet, TripArrival
from matchwright.policies.live import Drive, LiveRollout, Progress, Snapshot
from matchwright.policies.policy import Policy
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import as_datetime
from matchwright.serving.events import Amendment, JobEnd, Move, Tick
from matchwright.serving.history import History, Row, on_shift_until
from matchwright.serving.requests import PointTrip, Start, Trip, folded, shown
from matchwright.serving.results import VehicleMove, VehicleStatus
from matchwright.serving.spec import EpisodeSpec, Resource

MOST_NEW_PLACES = 1000
"""In one episode. The travel matrix grows with their square."""

_OTHER_TRAVEL = "Episodes whose policy had other travel times than the newest, which the tables hold"


def trip_adapter(policy: Policy) -> Adapter:
    """The adapter for the kind of places that `policy` was fitted on."""
    city = city_of(policy)
    if city is None:
        raise InputError(
            f"policy: {policy.name!r} was made with no data, so it knows no places or travel times. "
            "Serve a folder that a run wrote, or give the tables with --fit DATA."
        )
    return (PointAdapter if city.travel.cells else TripAdapter)(policy, city)


class TripAdapter(Adapter):
    """Reads a `Trip` into a `TripArrival`, for a `LiveFleet` in the policy's `city`."""

    schema: Any = Trip
    record = TripArrival

    def __init__(self, policy: Policy, city: City) -> None:
        super().__init__(policy)
        self.city, self._indices = city, {folded(name): index for index, name in enumerate(city.place_ids)}
        places = (city.place_ids[place] for place in city.starting_place)
        self._training_fleet = dict(zip(city.vehicle_ids, places, strict=True))

    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> LiveRollout:
        roster = replace(self._roster_episode(spec), place_ids=self.places(spec), place=self.starts(spec))
        return LiveFleet(self.policy, roster, spec.seed, saved, spec.features)

    def read(self, spec: EpisodeSpec, request: Any, time: int | None) -> tuple[EpisodeSpec, TripArrival]:
        assert time is not None  # dispatch always has a clock
        ends = request.origin, request.destination
        origin, destination = map(self._indices.get, ends)
        if origin is None or destination is None:
            spec = self._with_places(spec, *ends)
            origin, destination = (self.place_index(spec, name, "place") for name in ends)
        duration, doubt = request.duration, 0.0
        if duration is None:
            duration, doubt = self.city.likely_duration(self.drive(origin, destination))
        if math.isinf(duration):
            hints = (self._unknown(name) for name in ends if folded(name) not in self._indices)
            raise InputError(
                f"duration: the travel table has no route from {shown(ends[0])} to {shown(ends[1])}. "
                f"Give the trip's duration in seconds. {next(hints, '')}".strip()
            )
        details = request.type, request.features
        return spec, TripArrival(origin, destination, request.value, duration, time, *details, doubt=doubt)

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        place = self.city.place_ids[0]
        return {}, {"origin": place, "destination": place, "value": 1.0, "duration": 1.0}

    def start(self, request: Start, earlier: Sequence[Resource] = ()) -> EpisodeSpec:
        spec = super().start(request, earlier)
        return self._with_places(spec, *(entry.place or "" for entry in spec.resources))

    def places(self, spec: EpisodeSpec) -> tuple[str, ...]:
        """Those of an episode, by index."""
        return self.city.place_ids + spec.new_places

    def place_index(self, spec: EpisodeSpec | None, name: str, where: str) -> int:
        name, new = folded(name), spec.new_places if spec else ()
        if name in self._indices:
            return self._indices[name]
        if name not in new:
            raise InputError(f"{where}: {self._unknown(name)}")
        return len(self.city.place_ids) + new.index(name)

    def starts(self, spec: EpisodeSpec) -> np.ndarray:
        """[vehicles] the index of the place where each starts."""
        return np.array(
            [self.place_index(spec, one.place or "", "place") for one in spec.resources], np.int32
        )

    def drive(self, origin: int, destination: int) -> float:
        """The seconds from the place with the index `origin` to that with `destination`, or inf."""
        if max(origin, destination) < len(self.city.place_ids):
            return float(self.city.travel_duration.item(origin, destination))
        return 0.0 if origin == destination else math.inf

    def status(self, spec: EpisodeSpec, position: int, progress: Progress) -> VehicleStatus:
        assert progress.place is not None
        as_worker = super().status(spec, position, progress)
        return VehicleStatus(**vars(as_worker), place=self.places(spec)[progress.place[position]])

    def vehicle_move(self, spec: EpisodeSpec, drive: Drive) -> VehicleMove:
        place, cells = drive.destination, self.city.travel.cells
        point = cells.centres[place].round(6).tolist() if cells else ()
        arrives = as_datetime(drive.arrives, self.zone)
        return VehicleMove(spec.ids[drive.resource], self.places(spec)[place], arrives, *point)

    def settle(self, history: History) -> dict[str, np.ndarray]:
        """Places are the episode's own, until `with_shared_tables`."""
        _split_into_stints(history, _as_driven(history, self))
        trips = zip(*(row.arrival[:4] for row in history.kept), strict=True)
        names = ("origin", "destination", "trip_value", "trip_duration")
        return dict(zip(names, map(np.array, trips), strict=True)) | {"place": self.starts(history.spec)}

    def with_shared_tables(self, episodes: Episodes, histories: list[History]) -> Episodes:
        """Tables hold one travel table, so the newest policy that knows both places of a pair decides."""
        cities = {one.adapter: one.adapter.city for one in reversed(histories)}  # newest first
        own_places = [one.adapter.places(one.spec) for one in histories]
        every_place = dict.fromkeys(chain(*(city.place_ids for city in cities.values()), *own_places))
        place_ids = {name: index for index, name in enumerate(every_place)}
        duration, cost = np.full((len(place_ids),) * 2, np.inf), np.zeros((len(place_ids),) * 2)
        np.fill_diagonal(duration, 0.0)
        for city in reversed(cities.values()):
            pairs = np.ix_(*2 * [[place_ids[name] for name in city.place_ids]])
            duration[pairs], cost[pairs] = city.travel_duration, city.travel_cost
        for history in histories:
            city = history.adapter.city
            pairs = np.ix_(*2 * [[place_ids[name] for name in city.place_ids]])
            history.unplayable[_OTHER_TRAVEL] = not np.array_equal(duration[pairs], city.travel_duration)
        shared = [np.array([place_ids[name] for name in names], np.int32) for names in own_places]
        columns: dict[str, Any] = {
            name: np.concatenate(
                [indices[one.columns[name]] for indices, one in zip(shared, histories, strict=True)]
            )
            for name in ("place", "origin", "destination")
        }
        columns["chosen_moves"] = _moves(episodes, histories, shared)
        return replace(
            episodes, place_ids=tuple(place_ids), travel_duration=duration, travel_cost=cost, **columns
        )

    def _unknown(self, name: str) -> str:
        return f"The policy knows no place {shown(name)}. {suggest(name, self.city.place_ids)}"

    def _with_places(self, spec: EpisodeSpec, *names: str) -> EpisodeSpec:
        """As in a backtest, a place that training never saw has no route, but trips may use it."""
        new = [one for one in map(folded, names) if one not in self._indices and one not in spec.new_places]
        if new and len(spec.new_places) >= MOST_NEW_PLACES:
            raise InputError(f"place: the episode has {MOST_NEW_PLACES:,} new ones. {self._unknown(new[0])}")
        return replace(spec, new_places=spec.new_places + tuple(dict.fromkeys(new))) if new else spec

    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        return dict.fromkeys(self.city.vehicle_ids if request.places is None else request.places, 1.0)

    def _starting_place(self, resource: str, given: str | None) -> str:
        names, where = self.city.place_ids, f"place of {resource!r}"
        name = given or self._training_fleet.get(resource)
        if name is None:
            raise InputError(f"{where}: it is missing. Give one of the places that the policy was made with.")
        return names[self.place_index(None, name, where)]

    def _check_capacity(self, capacity: float, where: str) -> None:
        if capacity != 1:
            raise InputError(f"{where}: a vehicle does one job at a time, not {capacity:g}. Give 1.")


class PointAdapter(TripAdapter):
    """Reads a `PointTrip`. A point falls in the same cell as in a backtest. A vehicle may name its cell."""

    schema = PointTrip

    def __init__(self, policy: Policy, city: City) -> None:
        super().__init__(policy, city)
        assert city.travel.cells
        self._cells = city.travel.cells
        self._map = city.place_ids, city.travel.speed, np.asarray(city.travel.slowness).tolist()  # to compare
        del self._indices[OFF_THE_MAP]  # no vehicle can stand there

    def read(self, spec: EpisodeSpec, request: Any, time: int | None) -> tuple[EpisodeSpec, TripArrival]:
        assert time is not None  # dispatch always has a clock
        ends = (request.origin_lat, request.origin_lon, request.destination_lat, request.destination_lon)
        points = np.reshape(ends, (1, 2, 2))
        self._check(points[0], ["origin_lat, origin_lon", "destination_lat, destination_lon"])
        logged = np.array([np.nan if request.duration is None else request.duration])
        [origin], [destination], [seconds] = (
            column.tolist() for column in self.city.travel.trips(points, logged, np.array([time]))
        )
        seconds, doubt = self.city.likely_duration(seconds) if request.duration is None else (seconds, 0.0)
        trip = int(origin), int(destination), request.value, seconds, time
        return spec, TripArrival(*trip, request.type, request.features, points=ends, doubt=doubt)

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        lat, lon = self._cells.region.middle.tolist()
        ends = {"origin_lat": lat, "origin_lon": lon, "destination_lat": lat, "destination_lon": lon}
        return {}, ends | {"value": 1.0}

    def place_index(self, spec: EpisodeSpec | None, name: str, where: str) -> int:
        if name in self._indices:
            return self._indices[name]
        try:
            point = np.array(name.split(","), float).reshape(1, 2)
        except ValueError:
            example = self._cells.region.middle.round(4).tolist()
            raise InputError(
                f"{where}: {shown(name)} is no point. Give a latitude and a longitude, as in {example}."
            ) from None
        self._check(point, [where])
        return int(self._cells.locate(point)[0][0])

    def settle(self, history: History) -> dict[str, np.ndarray]:
        """Trips are written with their coordinates, and vehicles start at the centres of their cells."""
        columns, rows = super().settle(history), history.kept
        points, times = (
            np.reshape([row.arrival.points for row in rows], (-1, 2, 2)),
            [row.time for row in rows],
        )
        way_back = self.city.travel.trips(points, np.zeros(len(rows)), np.array(times))[2]
        logged, starts = (
            np.maximum(columns["trip_duration"] - way_back, 0.0),
            self._cells.centres[columns["place"]],
        )
        return columns | {"trip_points": points, "logged_duration": logged, "point": starts}

    def with_shared_tables(self, episodes: Episodes, histories: list[History]) -> Episodes:
        """Tables hold one map, which is this policy's. The moves of another go to the nearest cells."""
        points, travel, cells = episodes.trip_points, self.city.travel, self._cells
        if points is None:  # some were between zones
            return super().with_shared_tables(episodes, histories)
        assert (
            episodes.logged_duration is not None and episodes.time is not None and episodes.point is not None
        )
        for history in histories:
            history.unplayable[_OTHER_TRAVEL] = history.adapter._map != self._map
        nearest = {one: cells.locate(one._cells.centres)[0] for one in {one.adapter for one in histories}}
        origin, destination, duration = travel.trips(points, episodes.logged_duration, episodes.time)
        return replace(
            episodes,
            place_ids=travel.place_ids,
            place=cells.locate(episodes.point)[0],
            origin=origin,
            destination=destination,
            trip_duration=duration,
            chosen_moves=_moves(episodes, histories, [nearest[one.adapter] for one in histories]),
            travel_duration=travel.duration,
            travel_cost=travel.cost,
            travel_slowness=travel.slowness,
            time_zone=episodes.time_zone if travel.slowness is None else travel.time_zone,
            map_scale=MapScale(self.problem.max_wait or 0.0, travel.speed, travel.slowness is None),
        )

    def _check(self, points: Floats, fields: list[str]) -> None:
        for fault, is_bad in self._cells.region.faults(points).items():
            if is_bad.any():
                (lat, lon), (middle_lat, middle_lon) = points[is_bad.argmax()], self._cells.region.middle
                raise InputError(
                    f"{fields[is_bad.argmax()]}: the point ({lat:.10g}, {lon:.10g}) {fault}. Give degrees, "
                    f"latitude first; the policy's map lies around ({middle_lat:.2f}, {middle_lon:.2f})."
                )


def _moves(episodes: Episodes, histories: list[History], places: list[np.ndarray]) -> np.ndarray | None:
    """The column `chosen_moves`. For each history, `places` has the shared index of each of its own."""
    moves = [
        (first + position, time, indices[origin], indices[destination])
        for first, indices, history in zip(episodes.resource_start, places, histories, strict=False)
        for position, time, origin, destination in history.moves
    ]
    table = np.array(moves, np.int64)
    return padded(table[:, 0], table[:, 1:], len(episodes.resource), NONE) if moves else None


class _Booking(NamedTuple):
    """A job, or a move of the policy's."""

    row: Row | None
    time: int
    set_out: int
    drive: int  # empty
    destination: int
    moved_at: int  # when a report last changed the vehicle's place


_Script = list[_Booking | tuple[int, int]]
"""Of one vehicle: its bookings, and the step and time of each cancellation."""


def _as_driven(history: History, adapter: TripAdapter) -> list[_Script]:
    """What each vehicle did, by the rules of the live episode. Trips get what they paid and really took."""
    timeline, starts = history.timeline, adapter.starts(history.spec).tolist()
    itineraries, scripts = [Itinerary.idle_at(place) for place in starts], [_Script() for _ in starts]
    moved_at, vehicle_of = [EARLIEST] * len(starts), {}
    slowness = adapter.city.travel.slowness_at([time for time, _ in timeline]).tolist()

    def book(vehicle: int, row: Row | None, time: int, drive: int, destination: int) -> None:
        span = drive + (0 if row is None else _microseconds(row.arrival.duration))
        leg = itineraries[vehicle].add(NONE if row is None else row.step, time, span, destination)
        scripts[vehicle].append(_Booking(row, time, leg.set_out, drive, destination, moved_at[vehicle]))

    for (time, event), factor in zip(timeline, slowness, strict=True):
        if isinstance(event, Row) and event.choice != SKIP:
            vehicle = vehicle_of[event.step] = event.choice
            drive = _microseconds(adapter.drive(itineraries[vehicle].place, event.arrival.origin))
            book(vehicle, event, time, int(drive * factor + 0.5), event.arrival.destination)
        elif isinstance(event, Tick):
            for vehicle, _, destination, arrives, _ in event.drives:
                book(vehicle, None, time, arrives - time, destination)
        elif isinstance(event, JobEnd) and event.step in vehicle_of:
            itineraries[vehicle_of[event.step]].end(*event)
        elif isinstance(event, Move):
            itineraries[event.vehicle].move(event.place, event.time)
            moved_at[event.vehicle] = time
        elif isinstance(event, Amendment) and event.paid is None and event.match.choice != SKIP:
            step, vehicle = event.match.step, event.match.choice
            itineraries[vehicle].cancel(step, event.time if event.kind == "cancel" else None, event.place)
            scripts[vehicle].append((step, time))
            moved_at[vehicle] = time
    for itinerary, script in zip(itineraries, scripts, strict=True):
        bookings = [one for one in script if isinstance(one, _Booking)]
        free = EARLIEST
        for leg, (row, time, _, drive, _, _) in zip(itinerary.legs[1:], bookings, strict=True):
            pick_up, free = max(time, free) + drive, free if leg.state == STRUCK else leg.ends
            if row is not None:
                history.double_booked += leg.state == STANDS and pick_up - time > _max_wait(history)
                is_timed = row.ends is not None and leg.state == STANDS  # a cancelled ride teaches no time
                duration = max(leg.ends - pick_up, 0) / SECOND if is_timed else row.arrival.duration
                value = row.arrival.value if row.paid is None else row.paid
                row.arrival = row.arrival._replace(duration=duration, value=value)
    return scripts


def _split_into_stints(history: History, scripts: list[_Script]) -> None:
    """Give a vehicle a row of the roster for each stretch that a backtest can play."""
    spec, adapter = history.spec, history.adapter
    places, starts = adapter.places(spec), adapter.starts(spec).tolist()
    roster, taken = list(spec.resources), {one.name for one in spec.resources}
    for vehicle, (whole, script) in enumerate(zip(spec.resources, scripts, strict=True)):
        names = (name for turn in count(2) if (name := f"{whole.name}/{turn}") not in taken)
        stints = [*_stints(script, starts[vehicle], _max_wait(history)), (LATEST, NONE, [])]
        for turn, ((since, place, bookings), (until, _, _)) in enumerate(pairwise(stints)):
            until = max([until, *(on_shift_until(one.time, one.row, adapter.problem) for one in bookings)])
            stint = whole.with_shifts(
                [(max(start, since), min(end, until)) for start, end in whole.shifts], until
            )
            position = len(roster) if turn else vehicle
            if turn:
                roster.append(replace(stint, name=next(names), place=places[place]))
            elif len(stints) > 2:
                roster[vehicle] = stint
            for booking in bookings:
                if booking.row is None:
                    history.moves.append((position, booking.time, booking.set_out, booking.destination))
                else:
                    booking.row.choice = position
    history.spec = replace(spec, resources=tuple(roster))


def _stints(script: _Script, place: int, max_wait: int) -> Iterator[tuple[int, int, list[_Booking]]]:
    """The start, place and bookings of each stretch in which a vehicle did only what a backtest can."""
    since, bookings, played = EARLIEST, list[_Booking](), Itinerary.idle_at(place)
    for event in script:
        if not isinstance(event, _Booking):
            played.cancel(*event, None)
        elif event.row is None or event.row.is_kept:
            row, time, set_out, drive, destination, moved_at = event
            earlier, last = (leg.ends for leg in played.last_two())
            is_free = (
                last <= time
                if row is None
                else earlier <= time and max(time, last) + drive <= time + max_wait
            )
            if set_out != played.place or not is_free:
                yield since, place, bookings
                since = min(max(moved_at, last, bookings[-1].time if bookings else since), time)
                place, bookings, played = set_out, [], Itinerary.idle_at(set_out)
            span = drive + (0 if row is None else _microseconds(row.arrival.duration))
            played.add(NONE if row is None else row.step, time, span, destination)
            bookings.append(event)
    yield since, place, bookings


def _microseconds(seconds: float) -> int:
    return NEVER if math.isinf(seconds) else round(min(seconds * SECOND, NEVER))


def _max_wait(history: History) -> int:
    return round(history.adapter.problem.max_wait * SECOND)
