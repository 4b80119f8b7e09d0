"""The adapter for arrivals that are trips between places."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.errors import InputError, suggest
from matchwright.policies.dispatch.city import City, city_of
from matchwright.policies.dispatch.live import LiveFleet, TripArrival
from matchwright.policies.live import LiveRollout, Progress, Snapshot
from matchwright.policies.policy import Policy
from matchwright.serving.adapter import Adapter, ReadArrival
from matchwright.serving.fields import folded, shown
from matchwright.serving.requests import Start, Trip
from matchwright.serving.results import VehicleStatus
from matchwright.serving.spec import EpisodeSpec, Resource

MOST_NEW_PLACES = 1000
"""In one episode. The travel matrix grows with their square."""


class TripAdapter(Adapter):
    """Reads a `Trip` into a `TripArrival`, for a `LiveFleet`.

    Attributes:
        city: The policy's places, travel times and fleet.
    """

    schema: Any = Trip
    record = TripArrival

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        self._city = city_of(policy)
        self._indices: dict[str, int] = {}
        self._training_fleet: dict[str, str] = {}
        if city := self._city:
            self._indices = {folded(name): index for index, name in enumerate(city.place_ids)}
            places = (city.place_ids[place] for place in city.starting_place)
            self._training_fleet = dict(zip(city.vehicle_ids, places, strict=True))

    @property
    def city(self) -> City:
        if self._city is None:
            raise InputError(
                f"policy: {self.policy.name!r} was made with no data, so it knows no places or travel times. "
                "Serve a folder that a run wrote, or give the tables with --fit DATA."
            )
        return self._city

    def open(self, spec: EpisodeSpec, saved: Snapshot | None) -> tuple[LiveRollout, ReadArrival]:
        roster = replace(
            self._roster_episode(spec), place_ids=self.places(spec), place=self.starting_places(spec)
        )
        return LiveFleet(self.policy, roster, spec.seed, saved, spec.features), self._read

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        place = self.city.place_ids[0]
        return {}, {"origin": place, "destination": place, "value": 1.0, "duration": 1.0}

    def start(self, request: Start, earlier: Sequence[Resource] = ()) -> EpisodeSpec:
        spec = super().start(request, earlier)
        return self._with_places(spec, *(entry.place or "" for entry in spec.resources))

    def with_room_for(self, spec: EpisodeSpec, request: Trip) -> EpisodeSpec:
        if request.origin in self._indices and request.destination in self._indices:
            return spec
        return self._with_places(spec, request.origin, request.destination)

    def places(self, spec: EpisodeSpec) -> tuple[str, ...]:
        return self.city.place_ids + spec.new_places

    def place_index(self, spec: EpisodeSpec, name: str, where: str) -> int:
        index = self._indices.get(name)
        return self._index_among(spec.new_places, name, where) if index is None else index

    def starting_places(self, spec: EpisodeSpec) -> np.ndarray:
        """[vehicles] the index of the place where each vehicle of `spec` starts."""
        return np.array(
            [self.place_index(spec, one.place or "", "place") for one in spec.resources], np.int32
        )

    def drive(self, origin: int, destination: int) -> float:
        """The seconds from the place with the index `origin` to that with `destination`, or inf."""
        if max(origin, destination) < len(self.city.place_ids):
            return float(self.city.travel_duration.item(origin, destination))
        return 0.0 if origin == destination else math.inf

    def resource_status(self, spec: EpisodeSpec, position: int, progress: Progress) -> VehicleStatus:
        assert progress.place is not None
        as_worker, index = super().resource_status(spec, position, progress), progress.place[position]
        known = self.city.place_ids
        return VehicleStatus(
            **vars(as_worker), place=(known if index < len(known) else self.places(spec))[index]
        )

    def _index_among(self, new_places: tuple[str, ...], name: str, where: str) -> int:
        name, known = folded(name), self.city.place_ids
        if name not in self._indices and name not in new_places:
            raise InputError(f"{where}: the policy knows no place {shown(name)}. {suggest(name, known)}")
        return self._indices[name] if name in self._indices else len(known) + new_places.index(name)

    def _with_places(self, spec: EpisodeSpec, *names: str) -> EpisodeSpec:
        """As in a backtest, a place that training never saw has no route, but trips may use it."""
        new = [
            name for name in map(folded, names) if name not in self._indices and name not in spec.new_places
        ]
        if new and len(spec.new_places) >= MOST_NEW_PLACES:
            raise InputError(
                f"place: this episode has named {MOST_NEW_PLACES:,} that the policy lacks, and "
                f"{shown(new[0])} is another. {suggest(new[0], self.city.place_ids)}"
            )
        return replace(spec, new_places=spec.new_places + tuple(dict.fromkeys(new))) if new else spec

    def _read(self, spec: EpisodeSpec, request: Trip, time: int | None) -> TripArrival:
        assert time is not None  # dispatch always has a clock
        origin = self.place_index(spec, request.origin, "origin")
        destination = self.place_index(spec, request.destination, "destination")
        duration = self.drive(origin, destination) if request.duration is None else request.duration
        if math.isinf(duration):
            unseen = [
                name for name in (request.origin, request.destination) if folded(name) not in self._indices
            ]
            hint = "".join(
                f" It knows no place {shown(name)}. {suggest(name, self.city.place_ids)}"
                for name in unseen[:1]
            )
            raise InputError(
                f"duration: the travel table has no route from {shown(request.origin)} to "
                f"{shown(request.destination)}. Give the trip's duration in seconds.{hint}"
            )
        return TripArrival(origin, destination, request.value, duration, time, request.type, request.features)

    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        return dict.fromkeys(self.city.vehicle_ids if request.places is None else request.places, 1.0)

    def _starting_place(self, resource: str, given: str | None) -> str:
        names, where = self.city.place_ids, f"place of {resource!r}"
        name = given or self._training_fleet.get(resource)
        if name is None:
            raise InputError(f"{where}: it is missing. Give one of the places that the policy was made with.")
        return names[self._index_among((), name, where)]

    def _check_capacity(self, capacity: float, where: str) -> None:
        if capacity != 1:
            raise InputError(f"{where}: a vehicle does one job at a time, not {capacity:g}. Give 1.")
