"""Episodes as ragged, sparse arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, get_args

import numpy as np
from numpy.typing import ArrayLike, NDArray

from matchwright.data.interests import Interests, as_arrays

Floats = NDArray[np.float64]
Offsets = NDArray[np.int64]
Indices = NDArray[np.int32]
Flags = NDArray[np.bool_]

SKIP = -1
"""In an array of choices: the arrival went to no resource."""

NONE = -1
"""In `group` and `arrival_type`: there is none."""

UNTOLD = -1
"""In `forecast`: the policy is told no count, and relies on the forecast that it carries."""

SECOND = 1_000_000
"""In the unit of times."""

EARLIEST, LATEST = -(2**62), 2**62
"""Times before and after all others."""


def offsets(counts: ArrayLike) -> Offsets:
    """Where each of some consecutive runs of these lengths starts, and where the last ends."""
    return np.concatenate(([0], np.cumsum(counts, dtype=np.int64)))


def spans(starts: Offsets, which: ArrayLike) -> tuple[Offsets, Offsets]:
    """The rows of the runs `which`, one run after another, and the offsets of those runs."""
    runs = np.asarray(which, dtype=np.int64)
    counts = starts[runs + 1] - starts[runs]
    new_starts = offsets(counts)
    return np.arange(new_starts[-1]) + np.repeat(starts[runs] - new_starts[:-1], counts), new_starts


def owners(starts: Offsets) -> Offsets:
    """For each row, the run it belongs to, given the runs' offsets."""
    return np.repeat(np.arange(len(starts) - 1), np.diff(starts))


@dataclass(frozen=True, eq=False)
class Extras:
    """A user's extra numeric columns: `values[row, column]`."""

    names: tuple[str, ...] = ()
    values: NDArray[np.float32] = field(default_factory=lambda: np.zeros((0, 0), np.float32))

    def take(self, rows: Offsets) -> Extras:
        return Extras(self.names, self.values[rows]) if self.names else self


@dataclass(frozen=True)
class MapScale:
    """What sizes the cells of a log with coordinates."""

    wait: float  # the longest, in seconds
    speed: float | None  # km/h along roads; None until it is fitted
    is_stated: bool  # the user gave the speed


Axis = Literal["episode", "resource", "arrival", "edge", "shared"]
"""What a column has one row for. A shared column is a table that all episodes refer to."""


_EPISODE, _RESOURCE, _ARRIVAL, _EDGE, _SHARED = ({"axis": axis} for axis in get_args(Axis))


@dataclass(frozen=True, eq=False)
class Episodes:
    """E episodes with R roster rows, A arrivals and M edges in all.

    A resource's *position* is its place in its episode's roster. Edges and choices name resources by
    position, and ties go to the lowest. An array of choices is int32 [A], holding positions or SKIP.
    With bundles a choice is an index into `option_ids` instead.
    Times are microseconds since 1970 in UTC, and durations are seconds.
    Readers and generators validate; this class trusts them.
    """

    episode_ids: tuple[str, ...]  # [E], distinct
    resource_start: Offsets  # [E + 1] into the roster rows
    arrival_start: Offsets  # [E + 1] into the arrivals, which are in order of arrival
    edge_start: Offsets  # [A + 1] into the edges
    resource_ids: tuple[str, ...]  # the distinct ids

    forecast: Offsets = field(metadata=_EPISODE)  # how many arrivals a policy is told to expect, or UNTOLD
    resource: Indices = field(metadata=_RESOURCE)  # into resource_ids
    capacity: Floats = field(metadata=_RESOURCE)  # finite, at least 0
    edge_resource: Indices = field(metadata=_EDGE)  # a position, strictly ascending within an arrival
    value: Floats = field(metadata=_EDGE)  # finite; 0 in coverage
    use: Floats = field(metadata=_EDGE)  # finite, at least 0; 1 under free disposal

    # StringDType; None is 0, 1, ... in each episode
    arrival_ids: np.ndarray | None = field(default=None, metadata=_ARRIVAL)
    chosen: Indices | None = field(default=None, metadata=_ARRIVAL)  # the choices that were really made
    # Until the arrival was cancelled: seconds, or without a clock later arrivals; inf if it stands.
    # No policy sees it before then.
    cancelled_after: Floats | None = field(default=None, metadata=_ARRIVAL)

    # The clock runs where `start` is given. Then start <= time < end, and times never fall within an episode.
    time: Offsets | None = field(default=None, metadata=_ARRIVAL)
    start: Offsets | None = field(default=None, metadata=_EPISODE)
    end: Offsets | None = field(default=None, metadata=_EPISODE)
    time_zone: str = "UTC"  # of the time of day and the weekday
    # the user's own count of arrivals, or NaN
    stated_forecast: Floats | None = field(default=None, metadata=_EPISODE)

    # The share of a real episode that a thinned copy stands for
    scale: Floats | None = field(default=None, metadata=_EPISODE)

    # Pooled scoring
    # the position of the group's first resource, or NONE
    group: Indices | None = field(default=None, metadata=_RESOURCE)

    # Coverage, of K topics and T types
    topic_ids: tuple[str, ...] = ()
    type_ids: tuple[str, ...] = ()
    topics: Flags | None = field(default=None, metadata=_RESOURCE)  # [R, K]
    # into type_ids, or NONE (never in coverage)
    arrival_type: Indices | None = field(default=None, metadata=_ARRIVAL)
    interests: Interests | None = None  # [T, K] at least 0; shared

    # Bundles. An option's rows lie together and repeat its value; positions ascend only within an option.
    option_ids: tuple[str, ...] = ()
    option: Indices | None = field(default=None, metadata=_EDGE)  # into option_ids

    # Minimum delivery
    minimum: Floats | None = field(default=None, metadata=_RESOURCE)  # in units of use; 0 is none
    penalty: Floats | None = field(default=None, metadata=_RESOURCE)  # for each unit short at the end

    # Returns
    duration: Floats | None = field(default=None, metadata=_EDGE)  # finite, at least 0
    # decides the return, and no policy sees it
    actual_duration: Floats | None = field(default=None, metadata=_EDGE)

    # Shifts. A column that is None, like a row of EARLIEST or LATEST, sets no limit.
    shift_start: Offsets | None = field(default=None, metadata=_RESOURCE)
    shift_end: Offsets | None = field(default=None, metadata=_RESOURCE)
    # [R, K, 2] the start and end of each gap between those two, in order, and then LATEST
    breaks: Offsets | None = field(default=None, metadata=_RESOURCE)

    # [R, K, 3] jobs of the episode before: the seconds from `start` to each one's end and to its expected
    # end, and its use. Then zeros.
    carried: Floats | None = field(default=None, metadata=_RESOURCE)

    # Dispatch, among P places. There are no edges, and every capacity is 1.
    place_ids: tuple[str, ...] = ()
    # into place_ids: where the vehicle starts
    place: Indices | None = field(default=None, metadata=_RESOURCE)
    # [R, K, 3] the time, origin and destination of each move that went with `chosen`, and then NONE
    chosen_moves: Offsets | None = field(default=None, metadata=_RESOURCE)
    origin: Indices | None = field(default=None, metadata=_ARRIVAL)
    destination: Indices | None = field(default=None, metadata=_ARRIVAL)
    trip_value: Floats | None = field(default=None, metadata=_ARRIVAL)  # net of the loaded trip's cost
    trip_duration: Floats | None = field(default=None, metadata=_ARRIVAL)
    # [P, P] of driving empty; inf if it cannot be
    travel_duration: Floats | None = field(default=None, metadata=_SHARED)
    travel_cost: Floats | None = field(default=None, metadata=_SHARED)  # [P, P]
    estimated: tuple[str, ...] = ()  # what no table gave, and must come from training days: "travel", "place"

    # Coordinates. Places, travel and missing durations follow from these and the training days (travel.py).
    map_scale: MapScale | None = None
    # [A, 2, 2] the latitude and longitude of the origin, and of the destination
    trip_points: Floats | None = field(default=None, metadata=_ARRIVAL)
    logged_duration: Floats | None = field(default=None, metadata=_ARRIVAL)  # NaN where the log has none
    point: Floats | None = field(default=None, metadata=_RESOURCE)  # [R, 2] where the vehicle starts
    # [24] the factor on travel_duration in each hour of the day
    travel_slowness: Floats | None = field(default=None, metadata=_SHARED)

    resource_extras: Extras = Extras()  # R rows
    arrival_extras: Extras = Extras()  # A rows
    edge_extras: Extras = Extras()  # M rows

    def __len__(self) -> int:
        return len(self.episode_ids)

    def columns(self, *axes: Axis) -> dict[str, np.ndarray]:
        """The columns along these axes that are present, by name."""
        names = [column.name for column in fields(self) if column.metadata.get("axis") in axes]
        present = {name: getattr(self, name) for name in names if getattr(self, name) is not None}
        return as_arrays(self.interests) | present if "shared" in axes else present

    @property
    def has_clock(self) -> bool:
        return self.start is not None

    @property
    def resource_counts(self) -> Offsets:
        return np.diff(self.resource_start)

    @property
    def arrival_counts(self) -> Offsets:
        return np.diff(self.arrival_start)

    @property
    def has_fixed_roster(self) -> bool:
        """Whether every episode lists the same resources in the same order."""
        size = int(self.resource_start[1])
        if np.any(self.resource_counts != size):
            return False
        return bool(np.all(self.resource.reshape(len(self), size) == self.resource[:size]))

    @property
    def first_times(self) -> Offsets:
        """[E] of each episode's first arrival. Every episode must have one, with a time."""
        assert self.time is not None
        return self.time[self.arrival_start[:-1]]

    @property
    def last_times(self) -> Offsets:
        assert self.time is not None
        return self.time[self.arrival_start[1:] - 1]

    def roster(self, episode: int) -> list[str]:
        """The ids of one episode's resources, by position."""
        rows = self.resource[self.resource_start[episode] : self.resource_start[episode + 1]]
        return [self.resource_ids[index] for index in rows]

    def arrival_names(self) -> np.ndarray:
        """[A] each arrival's id, as text."""
        if self.arrival_ids is not None:
            return self.arrival_ids
        return self.steps().astype(np.dtypes.StringDType())

    def steps(self) -> Offsets:
        """[A] how many arrivals came before each one in its episode."""
        return np.arange(self.arrival_start[-1]) - np.repeat(self.arrival_start[:-1], self.arrival_counts)

    def edge_rows(self) -> Offsets:
        """[M] the roster row of each edge's resource."""
        edge_counts = np.diff(self.edge_start[self.arrival_start])
        return np.repeat(self.resource_start[:-1], edge_counts) + self.edge_resource

    @property
    def edge_choice(self) -> Indices:
        """[M] the choice that takes each edge."""
        return self.edge_resource if self.option is None else self.option

    def option_start(self) -> Offsets:
        """Offsets of the options into the edges. Without bundles each edge is one."""
        is_first = np.append(np.diff(self.edge_choice, prepend=NONE) != 0, True)
        is_first[self.edge_start] = True
        return np.flatnonzero(is_first)

    def choice_name(self, first_row: int, choice: int) -> str:
        """The id of a choice's resource or option, in the episode whose roster begins at `first_row`."""
        if self.option is not None:
            return self.option_ids[choice]
        return self.resource_ids[self.resource[first_row + choice]]

    def choice_names(self, choice: Indices) -> np.ndarray:
        """[A] the id of the resource or the option that each arrival went to, or None."""
        matched, names = np.flatnonzero(choice != SKIP), np.full(len(choice), None, object)
        if self.option is not None:
            names[matched] = np.array(self.option_ids, object)[choice[matched]]
        else:
            names[matched] = np.array(self.resource_ids, object)[self.resource[self.matched_rows(choice)]]
        return names

    def matched_rows(self, choice: Indices) -> Offsets:
        """The roster row of each resource that these choices take."""
        if self.option is not None:
            return self.edge_rows()[self.option == choice[owners(self.edge_start)]]
        return (self.resource_start[owners(self.arrival_start)] + choice)[choice != SKIP]

    def cancellation_times(self) -> tuple[Offsets, Offsets]:
        """The arrivals that were cancelled, and when. The episodes have a clock and cancellations."""
        assert self.cancelled_after is not None and self.time is not None
        arrivals = np.flatnonzero(np.isfinite(self.cancelled_after))
        after = np.rint(self.cancelled_after[arrivals] * SECOND).astype(np.int64)
        return arrivals, self.time[arrivals] + after

    def later_arrivals(self) -> Floats | None:
        """[A] how many later arrivals of its episode come before each one's cancellation, or inf."""
        if self.cancelled_after is None or self.time is None or not self.has_clock:
            return self.cancelled_after
        counts, starts = self.cancelled_after.copy(), self.arrival_start
        arrivals, times = self.cancellation_times()
        episode = owners(starts)[arrivals]
        for one in np.unique(episode):
            own = slice(*np.searchsorted(episode, [one, one + 1]))
            before = starts[one] + np.searchsorted(self.time[starts[one] : starts[one + 1]], times[own])
            counts[arrivals[own]] = np.maximum(before - arrivals[own] - 1, 0)
        return counts

    def without_clock(self) -> Episodes:
        """The same episodes with no start or end, and so with cancellations that count arrivals."""
        return replace(self, start=None, end=None, cancelled_after=self.later_arrivals())

    def with_minimums_times(self, factor: float | Floats) -> Episodes:
        """For episodes of another size. `factor` is one number, or one for each roster row."""
        return self if self.minimum is None else replace(self, minimum=self.minimum * factor)

    def with_edges(self, kept: Flags) -> Episodes:
        """The same episodes with only these edges. An option that loses a row goes whole."""
        if self.option is not None:
            starts = self.option_start()
            kept = np.repeat(np.diff(offsets(~kept)[starts]) == 0, np.diff(starts))
        edges = np.flatnonzero(kept)
        columns: dict[str, Any] = {name: column[edges] for name, column in self.columns("edge").items()}
        edge_start = offsets(kept)[self.edge_start]
        return replace(self, edge_start=edge_start, edge_extras=self.edge_extras.take(edges), **columns)

    def take(self, which: ArrayLike) -> Episodes:
        """The episodes at these indices, in this order."""
        sources = np.asarray(which, dtype=np.int64)
        arrivals, arrival_start = spans(self.arrival_start, sources)
        ids = [self.episode_ids[index] for index in sources]
        return replace(self.rearrange(sources, arrivals, arrival_start, ids), forecast=self.forecast[sources])

    def rearrange(
        self, sources: Offsets, arrivals: Offsets, arrival_start: Offsets, episode_ids: Sequence[str]
    ) -> Episodes:
        """New episodes from the rosters of the episodes `sources` and any sequence of our `arrivals`.

        Each arrival must come from an episode with the same roster as its new one, and keeps its time.
        An episode that was told its count is told the new one.
        """
        rows, resource_start = spans(self.resource_start, sources)
        edges, edge_start = spans(self.edge_start, arrivals)
        picks = dict(zip(get_args(Axis), (sources, rows, arrivals, edges), strict=False))
        columns: dict[str, Any] = {
            name: column[picked]
            for axis, picked in picks.items()
            for name, column in self.columns(axis).items()
        }
        columns["forecast"] = np.where(columns["forecast"] == UNTOLD, UNTOLD, np.diff(arrival_start))
        return replace(
            self,
            episode_ids=tuple(episode_ids),
            resource_start=resource_start,
            arrival_start=arrival_start,
            edge_start=edge_start,
            resource_extras=self.resource_extras.take(rows),
            arrival_extras=self.arrival_extras.take(arrivals),
            edge_extras=self.edge_extras.take(edges),
            **columns,
        )


def padded(rows: ArrayLike, items: np.ndarray, count: int, empty: float) -> np.ndarray:
    """[count, K, fields] the `items` [N, fields] that each row owns by `rows` [N], padded with `empty`."""
    order = np.argsort(rows, kind="stable")
    owner = np.asarray(rows, np.int64)[order]
    nth = np.arange(len(owner)) - np.searchsorted(owner, owner)
    table = np.full((count, nth.max(initial=-1) + 1, items.shape[1]), empty, items.dtype)
    table[owner, nth] = items[order]
    return table


def without_edges(resources: int, arrival_start: Offsets) -> Episodes:
    """Episodes that are told their counts, all with the resources 0, 1, ... of capacity 1."""
    count = len(arrival_start) - 1
    return Episodes(
        episode_ids=tuple(map(str, range(count))),
        forecast=np.diff(arrival_start),
        resource_start=np.arange(count + 1) * resources,
        arrival_start=arrival_start,
        resource_ids=tuple(map(str, range(resources))),
        resource=np.tile(np.arange(resources, dtype=np.int32), count),
        capacity=np.ones(count * resources),
        edge_start=np.zeros(arrival_start[-1] + 1, np.int64),
        edge_resource=np.zeros(0, np.int32),
        value=np.zeros(0),
        use=np.zeros(0),
    )


def from_matrices(values: ArrayLike, capacity: ArrayLike = 1.0, uses: ArrayLike = 1.0) -> Episodes:
    """Episodes from `values[episode, arrival, resource]`, where NaN is no edge. The others broadcast."""
    dense = np.asarray(values, dtype=np.float64)
    count, arrivals, resources = dense.shape
    is_edge = ~np.isnan(dense)
    return replace(
        without_edges(resources, np.arange(count + 1) * arrivals),
        capacity=np.broadcast_to(np.asarray(capacity, np.float64), (count, resources)).flatten(),
        edge_start=offsets(is_edge.sum(axis=2).ravel()),
        edge_resource=np.nonzero(is_edge)[2].astype(np.int32),
        value=dense[is_edge],
        use=np.broadcast_to(np.asarray(uses, np.float64), dense.shape)[is_edge],
    )


@dataclass(frozen=True)
class Splits:
    """A log's episodes, shared out.

    Attributes:
        train: What policies are fitted on.
        validation: What they are selected on. Nothing trains on it.
        test: What they are backtested on. Nothing trains or selects on it.
        blocks: Above 0, the test is walked forward in this many blocks, and the export is refitted.
    """

    train: Episodes
    validation: Episodes
    test: Episodes
    blocks: int = 0
