"""What every generator is given, and the pieces that they share."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from matchwright.data.arrays import Episodes, Flags, Floats, Indices, Offsets, offsets, spans, without_edges
from matchwright.data.generators.settings import LogReader
from matchwright.problems import Problem, Trait

Roster = Annotated[
    Literal["fixed", "shuffled", "fresh"],
    Field(description="fixed (the same resources in every episode), shuffled (in a new order) or fresh"),
]
Edges = tuple[Offsets, Indices, Floats]
"""`edge_start`, `edge_resource` and `value`."""

Block = tuple[Flags, Callable[[Offsets, Offsets], Floats]]
"""Of some arrivals: `is_edge[arrival, position]`, and a function for the values at such indices."""

# Arrival-resource pairs held densely at a time: few enough to stay in the processor's cache.
_BLOCK_CELLS = 1 << 18


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def random_stream(seed: int, *names: str) -> np.random.Generator:
    key = [zlib.crc32(name.encode()) for name in names]
    return np.random.default_rng(np.random.SeedSequence(seed % 2**64, spawn_key=key))


@dataclass(frozen=True)
class Request:
    """A request for `count` episodes. `rng` belongs to one split; `shared` repeats in every split."""

    count: int
    resources: int
    arrivals: int
    problem: Problem
    rng: np.random.Generator
    seed: int
    stream: str  # the split's name
    base: Path
    path: Path
    logs: LogReader | None = None

    def shared(self, purpose: str) -> np.random.Generator:
        return random_stream(self.seed, "shared", purpose)

    def episodes(self, edges: Edges) -> Episodes:
        """Episodes with resources named by position, of capacity 1. An edge uses 1, or in adwords its bid."""
        edge_start, edge_resource, value = edges
        use = np.maximum(value, 0.0) if self.problem.has(Trait.USE_IS_VALUE) else np.ones(len(value))
        bare = without_edges(self.resources, np.arange(self.count + 1) * self.arrivals)
        return replace(bare, edge_start=edge_start, edge_resource=edge_resource, value=value, use=use)

    def shuffles(self) -> Offsets:
        """[episode, position] an order of the resources for each episode."""
        return self.rng.permuted(np.tile(np.arange(self.resources), (self.count, 1)), axis=1)

    def rosters(self, roster: Roster, fixed: Offsets, candidates: int) -> Offsets:
        """[episode, position] which of the candidates each resource is."""
        if roster == "fixed":
            return np.broadcast_to(fixed, (self.count, self.resources))
        if roster == "shuffled":
            return fixed[self.shuffles()]
        return np.array([self.rng.choice(candidates, len(fixed), replace=False) for _ in range(self.count)])

    def edges_in_blocks(self, block: Callable[[Offsets], Block], total: int | None = None) -> Edges:
        """Build edges a few arrivals at a time, so that memory follows the edges and not all pairs.

        `total` is the number of arrivals, where episodes differ in length.
        """
        total, step = total or self.count * self.arrivals, max(1, _BLOCK_CELLS // self.resources)
        counts, positions, values = [], [], []
        for first in range(0, total, step):
            is_edge, value_at = block(np.arange(first, min(first + step, total)))
            cells = np.flatnonzero(is_edge)
            arrival = cells // self.resources
            position = cells - arrival * self.resources
            counts.append(np.bincount(arrival, minlength=len(is_edge)))
            positions.append(position.astype(np.int32))
            values.append(value_at(arrival, position))
        return offsets(np.concatenate(counts)), np.concatenate(positions), np.concatenate(values)

    def typed_edges(self, table: Floats, rosters: Offsets, types: Offsets) -> Edges:
        """The edges of arrivals of these `types`, from `table[type, candidate]`, where NaN is no edge."""
        if np.all(rosters == rosters[0]):
            values = table[:, rosters[0]]
            is_edge = ~np.isnan(values)
            rows, edge_start = spans(offsets(is_edge.sum(axis=1)), types)
            return edge_start, np.nonzero(is_edge)[1].astype(np.int32)[rows], values[is_edge][rows]

        def block(arrivals: Offsets) -> Block:
            cells = rosters.take(arrivals // self.arrivals, axis=0) + table.shape[1] * types[arrivals, None]
            values = table.take(cells)
            return ~np.isnan(values), lambda arrival, position: values[arrival, position]

        return self.edges_in_blocks(block)
