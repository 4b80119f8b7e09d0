"""Trips between coordinates: which points are believed, the H3 cells that become places, and the speed.

A point is a row of latitude and longitude in degrees. Only training days decide the cells and the speed, so
no later request changes the map, and a live point falls in the same place as it would in a backtest.
"""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from matchwright.data.arrays import Flags, Floats, Indices
from matchwright.data.limits import MOST_PLACES

OFF_THE_MAP = "off the map"
"""The last place of a map, with no route. Requests that no cell is near start here, and are not served."""

DETOUR = 1.3
"""Roads are taken to be this many times as long as the straight line."""

HOURS = 24

_EARTH_KM = 6371.0
_WITHIN_A_CELL = 0.48
"""The mean distance between two points of a hexagon, over that between the centres of two neighbours."""

_FINEST, _USUAL_CELLS = 11, 1000
_FAR_KM, _FAR_SPREADS = 50.0, 10.0
"""A point is far beyond both this distance from the middle, and this many times the third quartile's."""

_SOUTHERNMOST_ROAD = -60.0
_SHORTEST_TIMED_KM, _PLAUSIBLE_SPEEDS = 0.5, (2.0, 150.0)
_PRIOR_TRIPS = 20
"""An hour's speed leans on the whole day's by this many trips."""


def kilometres(starts: Floats, ends: Floats) -> Floats:
    """The straight line between points [..., 2], which broadcast. In a region it is as long as the arc."""
    return np.asarray(np.linalg.norm(_in_space(starts) - _in_space(ends), axis=-1))


def _in_space(points: Floats) -> Floats:
    """[..., 3] kilometres from the earth's centre, in which the date line is no edge."""
    lat, lon = np.radians(points[..., 0]), np.radians(points[..., 1])
    return _EARTH_KM * np.stack((np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)), axis=-1)


class Region:
    """Where most of some points [N, 2] lie, which shows the ones that cannot be right.

    Attributes:
        middle: The point nearest to their median.
        radius: Kilometres from it, beyond which a point is far from all others.
    """

    def __init__(self, points: Floats) -> None:
        self.middle, self.radius = np.zeros(2), np.inf
        points = points[np.isfinite(points).all(axis=1)]
        points = points[~np.any(list(self.faults(points).values()), axis=0)]
        if len(points):
            spots = _in_space(points)
            self.middle = points[np.linalg.norm(spots - np.median(spots, axis=0), axis=1).argmin()]
            spread = np.quantile(kilometres(points, self.middle), 0.75, method="lower")
            self.radius = max(_FAR_KM, _FAR_SPREADS * float(spread))

    def faults(self, points: Floats) -> dict[str, Flags]:
        """Which points have each fault, in words that follow "the point". The first that applies names it."""
        points = points.clip(-1e3, 1e3)  # infinity has no sine
        is_zero = np.abs(points).max(axis=1) < 1e-6
        is_possible, is_possible_swapped = _is_possible(points), _is_possible(points[:, ::-1])
        is_near, is_near_swapped = (
            kilometres(either, self.middle) <= self.radius for either in (points, points[:, ::-1])
        )
        is_right = is_possible & is_near
        return {
            "is zero, as a missing fix is written": is_zero,
            "has its latitude and longitude swapped": ~is_right & is_possible_swapped & is_near_swapped,
            "is out of range": ~is_possible,
            f"is far from all the others, over {self.radius:,.0f} km from their middle": ~is_near,
        }


def _is_possible(points: Floats) -> Flags:
    """Antarctica has no taxis, and is where the east of America lies with its coordinates swapped."""
    return (points[:, 0] >= _SOUTHERNMOST_ROAD) & (points[:, 0] <= 90) & (np.abs(points[:, 1]) <= 180)


def fit_speed(trips: Floats, seconds: Floats, hour: Indices) -> tuple[float, Floats] | None:
    """The median speed in km/h, and [HOURS] how many times as long a drive takes then. None with no trips.

    Args:
        trips: [N, 2, 2] origins and destinations.
        seconds: [N] how long they took, or NaN.
        hour: [N] of the day, at which they began.
    """
    road = DETOUR * kilometres(trips[:, 0], trips[:, 1])
    slowest, fastest = _PLAUSIBLE_SPEEDS
    is_timed = (road >= _SHORTEST_TIMED_KM) & (seconds * slowest <= 3600 * road)
    is_timed &= seconds * fastest >= 3600 * road
    if not is_timed.any():
        return None
    speeds, hour = 3600 * road[is_timed] / seconds[is_timed], hour[is_timed]
    speed, slowness = float(np.median(speeds)), np.ones(HOURS)
    for one in np.unique(hour):
        then = speeds[hour == one]
        slowness[one] = (speed / np.median(then)) ** (len(then) / (len(then) + _PRIOR_TRIPS))
    return round(speed, 2), slowness.clip(1 / 3, 3).round(3)


class Cells:
    """H3 cells of one size. A point belongs to the one with the nearest centre."""

    def __init__(self, ids: Sequence[str]) -> None:
        import h3

        self.ids = tuple(ids)
        self.centres = np.array([h3.cell_to_latlng(cell) for cell in self.ids])
        self.resolution = int(h3.get_resolution(self.ids[0]))
        self.spacing = _spacing(self.resolution)

    @classmethod
    def covering(cls, points: Floats, reach: float) -> "Cells":
        """The cells of these points, and around them a sparser margin for points that are yet to come.

        Two cells fit in the `reach`, the kilometres of straight line that a vehicle covers in the longest
        wait. In a large region one does, if that keeps their number down.
        """
        import h3

        spots = np.unique(points.round(4) @ (1, 1j)).tolist()
        resolution = next((size for size in range(1, _FINEST) if 2 * _spacing(size) <= reach), _FINEST)
        while True:
            cells = {h3.latlng_to_cell(spot.real, spot.imag, resolution) for spot in spots}
            parents = {h3.cell_to_parent(cell) for cell in cells}
            margin = {near for parent in parents for near in h3.grid_disk(parent)} - parents
            cells |= {h3.cell_to_center_child(parent) for parent in margin}
            most = _USUAL_CELLS if _spacing(resolution - 1) <= 0.8 * reach else MOST_PLACES - 1
            if len(cells) <= most:
                return cls(sorted(cells))
            resolution -= 1

    @cached_property
    def region(self) -> Region:
        return Region(self.centres)

    def locate(self, points: Floats) -> tuple[Indices, Floats]:
        """Each point's cell, and its kilometres from there if it lies off the map, or else 0."""
        distance, cell = self._nearest(_in_space(points))
        return cell.astype(np.int32), np.where(distance > _spacing(self.resolution - 1), distance, 0.0)

    def seconds(self, distance: Floats, speed: float) -> Floats:
        """How long drives of so many straight km take at this km/h. One within a cell takes time too."""
        return np.rint(np.maximum(distance, _WITHIN_A_CELL * self.spacing) * (DETOUR * 3600 / speed))

    def durations(self, speed: float) -> Floats:
        """[P + 1, P + 1] seconds among the cells and OFF_THE_MAP, at this km/h."""
        from scipy.spatial.distance import cdist

        spots = _in_space(self.centres)
        durations = np.pad(self.seconds(cdist(spots, spots), speed), (0, 1), constant_values=np.inf)
        durations[-1, -1] = 0.0
        return durations

    @cached_property
    def _nearest(self) -> Callable[[Floats], tuple[Floats, Indices]]:
        from scipy.spatial import KDTree

        return KDTree(_in_space(self.centres)).query


def _spacing(resolution: int) -> float:
    """Kilometres between the centres of neighbouring cells."""
    import h3

    return float(np.sqrt(3) * h3.average_hexagon_edge_length(resolution))
