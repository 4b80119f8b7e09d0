"""The adapter for arrivals that are trips between the places that a dispatch policy knows."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.errors import InputError, suggest
from matchwright.policies.dispatch.city import City, city_of
from matchwright.policies.dispatch.live import LiveFleet, TripArrival
from matchwright.policies.live import LiveRollout, Progress, Snapshot
from matchwright.policies.policy import Policy
from matchwright.serving.adapter import Adapter, ReadArrival
from matchwright.serving.requests import Start, Trip, folded, shown
from matchwright.serving.results import VehicleStatus
from matchwright.serving.state import EpisodeSpec, Resource


class TripAdapter(Adapter):
    """Reads a `Trip` into a `TripArrival`, for a `LiveFleet`.

    Attributes:
        city: The policy's places, travel times and fleet.
    """

    schema, record = Trip, TripArrival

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
        roster = replace(self._roster_episode(spec), place=self.starting_places(spec))
        return LiveFleet(self.policy, roster, spec.seed, saved), self._read

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        place = self.city.place_ids[0]
        return {}, {"origin": place, "destination": place, "value": 1.0, "duration": 1.0}

    def place_index(self, name: str, where: str) -> int:
        index = self._indices.get(folded(name))
        if index is None:
            known = self.city.place_ids
            raise InputError(f"{where}: the policy knows no place {shown(name)}. {suggest(name, known)}")
        return index

    def starting_places(self, spec: EpisodeSpec) -> np.ndarray:
        """[vehicles] the index of the place where each vehicle of `spec` starts."""
        return np.array([self.place_index(entry.place or "", "place") for entry in spec.resources], np.int32)

    def travel_time(self, origin: int, destination: int) -> float:
        """The seconds from the place with the index `origin` to that with `destination`."""
        seconds, names = self.city.travel_duration.item(origin, destination), self.city.place_ids
        if math.isinf(seconds):
            raise InputError(
                f"duration: the travel table has no route from {shown(names[origin])} to "
                f"{shown(names[destination])}. Give the trip's duration in seconds."
            )
        return float(seconds)

    def resource_status(self, entry: Resource, position: int, progress: Progress) -> VehicleStatus:
        assert progress.place is not None
        as_worker = super().resource_status(entry, position, progress)
        return VehicleStatus(**vars(as_worker), place=self.city.place_ids[progress.place[position]])

    def _read(self, request: Trip, time: int | None) -> TripArrival:
        assert time is not None  # dispatch always has a clock
        origin = self.place_index(request.origin, "origin")
        destination = self.place_index(request.destination, "destination")
        duration = self.travel_time(origin, destination) if request.duration is None else request.duration
        return TripArrival(origin, destination, request.value, duration, time)

    def _usual_capacities(self, request: Start) -> dict[Any, float]:
        return dict.fromkeys(self.city.vehicle_ids if request.places is None else request.places, 1.0)

    def _starting_place(self, resource: str, given: str | None) -> str:
        names, where = self.city.place_ids, f"place of {resource!r}"
        name = given or self._training_fleet.get(resource)
        if name is None:
            raise InputError(f"{where}: it is missing. Give one of the places that the policy was made with.")
        return names[self.place_index(name, where)]

    def _check_capacity(self, capacity: float, where: str) -> None:
        if capacity != 1:
            raise InputError(f"{where}: a vehicle does one job at a time, not {capacity:g}. Give 1.")
