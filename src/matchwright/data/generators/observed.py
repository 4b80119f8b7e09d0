"""The types generator: fresh arrivals drawn from those of the user's tables."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np

from matchwright.data.arrays import NONE, Episodes
from matchwright.data.generators.parts import Options, Request
from matchwright.errors import InputError


class TypesOptions(Options):
    frequencies: Literal["observed", "uniform"] = "observed"


def types_files(path: Path) -> list[Path]:
    from matchwright.readers import source_files
    from matchwright.readers.settings import Source

    return source_files(Source.model_validate({"path": str(path)}))


def types(request: Request, options: TypesOptions) -> Episodes:
    from matchwright.readers import read_episodes
    from matchwright.readers.settings import Source

    seen = read_episodes(Source.model_validate({"path": str(request.path)}), request.problem)
    if not seen.has_fixed_roster:
        raise InputError(
            f"generator.path: the episodes in {request.path} list different resources, so their arrivals "
            "cannot be mixed. Give one resources table without an episode column, or train on the tables as "
            "they are."
        )
    candidates = np.arange(seen.arrival_start[-1])
    if options.frequencies == "uniform":
        if seen.arrival_type is None or np.any(seen.arrival_type == NONE):
            raise InputError(
                f"generator.options.frequencies: uniform needs a type for every arrival in {request.path}. "
                "Add a type column, or use observed."
            )
        candidates = np.unique(seen.arrival_type, return_index=True)[1]
    timeless = replace(seen, time=None, start=None, end=None, stated_forecast=None)
    drawn = replace(timeless, arrival_ids=None, chosen=None).rearrange(
        request.rng.integers(len(seen), size=request.count),
        request.rng.choice(candidates, request.count * request.arrivals),
        np.arange(request.count + 1) * request.arrivals,
        [str(index) for index in range(request.count)],
    )
    # Capacities follow the length of the episode, so that they are as scarce as they were.
    capacity = drawn.capacity * (request.arrivals / seen.arrival_counts.mean())
    if np.all(seen.use == 1):
        capacity = np.where(drawn.capacity >= 1, np.maximum(capacity.round(), 1), 0.0)
    return replace(drawn, capacity=capacity)
