"""Workers and tasks scattered over a square, as in the gMission data."""

import math
from collections.abc import Callable

import numpy as np
from pydantic import Field

from matchwright.data.arrays import Episodes, Flags, Floats, Offsets
from matchwright.data.generators.parts import Options, Request, Roster
from matchwright.errors import InputError

SIDE = 5.0
SUCCESS_RATE = (0.2, 1.0)
PAY = (2.5, 19.0)
# Tasks out of everyone's reach are drawn again, which would take too long below this share of the square.
_LEAST_REACH = 0.02


class GeometricOptions(Options):
    roster: Roster = "fixed"
    radius: float = Field(default=1.0, gt=0)


def mean_degree(resources: int, options: GeometricOptions) -> float:
    return resources * math.pi * min(options.radius / SIDE, 1.0) ** 2


def geometric(request: Request, options: GeometricOptions) -> Episodes:
    least_radius = SIDE * math.sqrt(_LEAST_REACH / (math.pi * request.resources))
    if options.radius < least_radius:
        raise InputError(
            f"generator.options.radius: at {options.radius}, {request.resources} workers reach few tasks. "
            f"Use at least {math.ceil(least_radius * 1000) / 1000}."
        )
    rng = request.rng
    if options.roster == "fresh":
        traits = rng.random((3, request.count, request.resources))
    else:
        traits = request.shared("workers").random((3, 1, request.resources))
        if options.roster == "shuffled":
            traits = traits[:, 0, request.shuffles()]
    # Positions are in units of the side, and resources come first, which makes the inner loops long.
    worker_x, worker_y = np.ascontiguousarray(traits[:2].transpose(0, 2, 1), dtype=np.float32)
    rate = np.broadcast_to(np.interp(traits[2], (0, 1), SUCCESS_RATE), (request.count, request.resources))
    reach = min(options.radius / SIDE, 2.0) ** 2

    def draw_tasks(episode: Offsets) -> Flags:
        x, y = rng.random((2, len(episode)), dtype=np.float32)
        if options.roster == "fixed":
            return (worker_x - x) ** 2 + (worker_y - y) ** 2 <= reach
        return (worker_x.take(episode, axis=1) - x) ** 2 + (worker_y.take(episode, axis=1) - y) ** 2 <= reach

    def block(arrivals: Offsets) -> tuple[Flags, Callable[[Offsets, Offsets], Floats]]:
        episode = arrivals // request.arrivals
        near = draw_tasks(episode)
        is_edge = np.ascontiguousarray(near.T)
        lonely = np.flatnonzero(~near.any(axis=0))
        while len(lonely):
            near = draw_tasks(episode[lonely])
            is_edge[lonely] = near.T
            lonely = lonely[~near.any(axis=0)]
        pay = rng.uniform(*PAY, len(arrivals))
        return is_edge, lambda arrival, position: rate[episode[arrival], position] * pay[arrival]

    return request.episodes(request.edges_in_blocks(block))
