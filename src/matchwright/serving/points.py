"""The adapter for trips between coordinates. A point falls in the same cell as it would in a backtest."""

from typing import Any

import numpy as np

from matchwright.data.arrays import Floats
from matchwright.data.coordinates import OFF_THE_MAP, Cells
from matchwright.errors import InputError
from matchwright.policies.dispatch.live import TripArrival
from matchwright.policies.policy import Policy
from matchwright.serving.fields import shown
from matchwright.serving.requests import PointTrip
from matchwright.serving.spec import EpisodeSpec
from matchwright.serving.trips import TripAdapter


class PointAdapter(TripAdapter):
    """Reads a `PointTrip` into a `TripArrival`. A vehicle's place is a point, or the name of a cell."""

    def __init__(self, policy: Policy) -> None:
        super().__init__(policy)
        assert self.city.travel.cells
        self.schema = PointTrip
        self._cells: Cells = self.city.travel.cells
        del self._indices[OFF_THE_MAP]  # no vehicle can stand there

    def example(self) -> tuple[dict[str, Any], dict[str, Any]]:
        lat, lon = self._cells.region.middle.tolist()
        ends = {"origin_lat": lat, "origin_lon": lon, "destination_lat": lat, "destination_lon": lon}
        return {}, ends | {"value": 1.0}

    def with_room_for(self, spec: EpisodeSpec, request: Any) -> EpisodeSpec:
        return spec

    def point_of(self, place: int) -> tuple[float, float]:
        lat, lon = self._cells.centres[place].round(6).tolist()
        return lat, lon

    def _index_among(self, new_places: tuple[str, ...], name: str, where: str) -> int:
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

    def _read(self, spec: EpisodeSpec, request: Any, time: int | None) -> TripArrival:
        assert time is not None  # dispatch always has a clock
        ends = (request.origin_lat, request.origin_lon, request.destination_lat, request.destination_lon)
        points = np.reshape(ends, (1, 2, 2))
        self._check(points[0], ["origin_lat, origin_lon", "destination_lat, destination_lon"])
        logged = np.array([np.nan if request.duration is None else request.duration])
        [origin], [destination], [seconds] = (
            column.tolist() for column in self.city.travel.trips(points, logged, np.array([time]))
        )
        details = (request.type, request.features)
        return TripArrival(int(origin), int(destination), request.value, seconds, time, *details, points=ends)

    def _check(self, points: Floats, fields: list[str]) -> None:
        for fault, is_bad in self._cells.region.faults(points).items():
            if is_bad.any():
                (lat, lon), (middle_lat, middle_lon) = points[is_bad.argmax()], self._cells.region.middle
                raise InputError(
                    f"{fields[is_bad.argmax()]}: the point ({lat:.10g}, {lon:.10g}) {fault}. Give degrees, "
                    f"latitude first; the policy's map lies around ({middle_lat:.2f}, {middle_lon:.2f})."
                )
