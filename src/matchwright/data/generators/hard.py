"""The classical hard graphs for adwords: one bid an episode, and budgets that the optimum just fills."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes, Flags, Floats, Offsets
from matchwright.data.generators.parts import Options, Request
from matchwright.errors import InputError
from matchwright.problems import Trait

BID = (0.1, 0.4)
_DECIMALS = 6


def triangular(request: Request, options: Options) -> Episodes:
    return _shuffled(request, lambda block, rank: block <= rank)


def thick_z(request: Request, options: Options) -> Episodes:
    half = request.resources // 2
    return _shuffled(request, lambda block, rank: (block == rank) | ((block < half) & (rank >= half)))


def _shuffled(request: Request, sees: Callable[[Offsets, Offsets], Flags]) -> Episodes:
    """Arrivals come in one block per resource; `sees(block, rank)` says which resources a block reaches."""
    block_size, spare = divmod(request.arrivals, request.resources)
    if spare:
        raise InputError(
            f"generator.arrivals: {request.arrivals} is not a multiple of the {request.resources} resources, "
            f"as this graph needs. Use {(block_size + 1) * request.resources}."
        )
    bid = request.rng.uniform(*BID, request.count).round(_DECIMALS)
    rank = request.shuffles()

    def block(arrivals: Offsets) -> tuple[Flags, Callable[[Offsets, Offsets], Floats]]:
        episode, step = np.divmod(arrivals, request.arrivals)
        bids = bid[episode]
        return sees(step[:, None] // block_size, rank.take(episode, axis=0)), lambda arrival, _: bids[arrival]

    use = bid if request.problem.has(Trait.USE_IS_VALUE) else np.ones(request.count)
    capacity = np.repeat((use * block_size).round(_DECIMALS), request.resources)
    return replace(request.episodes(request.edges_in_blocks(block)), capacity=capacity)
