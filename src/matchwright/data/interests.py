"""Each type's interest in each topic, in room that grows with the interests that exist."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

_ALWAYS_FULL_CELLS = 10_000
_MOST_CELLS_PER_INTEREST = 4


@dataclass(frozen=True, eq=False)
class SparseInterests:
    """A table [types, topics] that is 0 wherever it lists nothing.

    It answers what the engine asks of a full table: its shape, `table[types, topics]`, and a product with
    one factor or one for each topic. SciPy's would do, but serving would then have to import SciPy.
    """

    shape: tuple[int, int]
    cell: NDArray[np.int64]  # type * topics + topic, strictly ascending
    value: NDArray[np.float64]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, pairs: tuple[ArrayLike, ArrayLike]) -> NDArray[np.float64]:
        wanted = np.asarray(pairs[0], np.int64) * self.shape[1] + np.asarray(pairs[1], np.int64)
        if not len(self.cell):
            return np.zeros(wanted.shape)
        nearest = np.searchsorted(self.cell, wanted).clip(max=len(self.cell) - 1)
        return np.where(self.cell[nearest] == wanted, self.value[nearest], 0.0)

    def __mul__(self, factor: ArrayLike) -> SparseInterests:
        by_topic = np.broadcast_to(factor, self.shape[1])
        return replace(self, value=self.value * by_topic[self.cell % self.shape[1]])

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        full = np.zeros(self.shape, dtype)
        full.flat[self.cell] = self.value
        return full


Interests = NDArray[np.float64] | SparseInterests


def make_interests(
    shape: tuple[int, int], types: ArrayLike, topics: ArrayLike, values: ArrayLike
) -> Interests:
    """The table with these distinct cells. It is a full array unless it is both large and mostly 0."""
    cell = np.asarray(types, np.int64) * shape[1] + np.asarray(topics, np.int64)
    value = np.asarray(values, np.float64)
    order = np.argsort(cell)
    order = order[value[order] != 0]
    table = SparseInterests(shape, cell[order], value[order])
    is_small = shape[0] * shape[1] <= max(_ALWAYS_FULL_CELLS, _MOST_CELLS_PER_INTEREST * len(order))
    return np.asarray(table) if is_small else table


def listed(interests: Interests) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.float64]]:
    """The type, the topic and the value of each cell that the table holds, by type and then by topic."""
    if isinstance(interests, SparseInterests):
        cell, value = interests.cell, interests.value
    else:
        cell, value = np.arange(interests.size), interests.ravel()
    types, topics = np.divmod(cell, max(interests.shape[1], 1))
    return types, topics, value


def overlay(shape: tuple[int, int], layers: Iterable[tuple[Interests, np.ndarray, np.ndarray]]) -> Interests:
    """Each layer is a table, with the types and the topics where it goes. It hides the earlier ones."""
    types, topics, values = np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0)
    for table, rows, columns in layers:
        shows = ~(np.isin(types, rows) & np.isin(topics, columns))
        own_types, own_topics, own_values = listed(table)
        types = np.concatenate((types[shows], rows[own_types]))
        topics = np.concatenate((topics[shows], columns[own_topics]))
        values = np.concatenate((values[shows], own_values))
    return make_interests(shape, types, topics, values)


def interests_of(interests: Interests, kind: int) -> dict[int, float]:
    """One type's interests by topic, without those of 0."""
    row = interests[np.full(interests.shape[1], kind), np.arange(interests.shape[1])]
    return {topic: float(row[topic]) for topic in np.flatnonzero(row).tolist()}


def total_interest(
    interests: Interests, topics: NDArray[np.bool_], types: np.ndarray, rows: np.ndarray
) -> NDArray[np.float64]:
    """For each pair of a type and a row of `topics`, the sum of the type's interests in the row's topics."""
    topic_row, topic = np.nonzero(topics)
    start = np.searchsorted(topic_row, np.arange(len(topics) + 1))
    total = np.zeros(len(rows))
    # Each pass adds the next topic of every pair that has one left.
    pairs, place, end = np.arange(len(rows)), start[rows], start[rows + 1]
    while len(pairs):
        has_more = place < end
        pairs, place, end = pairs[has_more], place[has_more], end[has_more]
        total[pairs] += interests[types[pairs], topic[place]]
        place += 1
    return total


def as_arrays(interests: Interests | None) -> dict[str, np.ndarray]:
    """For storing. `from_arrays` reads them back."""
    if isinstance(interests, SparseInterests):
        shape = np.array(interests.shape, np.int64)
        return {"interest_shape": shape, "interest_cell": interests.cell, "interest_value": interests.value}
    return {} if interests is None else {"interests": interests}


def from_arrays(arrays: dict[str, Any]) -> dict[str, Any]:
    """The stored arrays, with the parts of a sparse table put together as `interests`."""
    if "interest_shape" not in arrays:
        return arrays
    others = dict(arrays)
    type_count, topic_count = others.pop("interest_shape").tolist()
    cell, value = others.pop("interest_cell"), others.pop("interest_value")
    return others | {"interests": SparseInterests((type_count, topic_count), cell, value)}
