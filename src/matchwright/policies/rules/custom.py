"""A rule written as a function from a Request to a resource's id, or None to skip."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import SKIP
from matchwright.errors import InputError
from matchwright.policies.preview import preview
from matchwright.policies.simulation import Simulation


@dataclass(frozen=True)
class Offer:
    """A legal match of positive gain."""

    resource: str
    gain: float
    use: float
    left: float
    capacity: float
    seen: int  # the resource's earlier edges in this episode


@dataclass(frozen=True)
class Request:
    """An arrival that has at least one offer."""

    offers: tuple[Offer, ...]  # in the order of the roster
    step: int  # how many arrivals came before
    forecast: int  # how many are expected in all
    seed: int  # the same throughout an episode, for a rule that draws at random


Choose = Callable[[Request], str | None]


class FunctionController:
    def __init__(self, name: str, choose: Choose) -> None:
        self._name, self._choose = name, choose

    def new_memory(self, lanes: int, resources: int) -> dict[str, np.ndarray]:
        return {}

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        offers = preview(simulation, jobs)
        jobs["proposal"] = SKIP
        for lane in np.flatnonzero((offers["gain"] > 0).any(axis=1)).tolist():
            jobs["proposal"][lane] = self._ask(simulation, lane, offers[lane][offers[lane]["gain"] > 0])
        return 1

    def _ask(self, simulation: Simulation, lane: int, offers: np.ndarray) -> int:
        totals, positions = simulation.ledger.totals[lane], offers["resource"]
        resources = simulation.ledger.resources[lane, positions]
        ids = [
            simulation.episodes.resource_ids[index]
            for index in simulation.episodes.resource[totals["first_row"] + positions]
        ]
        columns = (
            offers["gain"],
            offers["use"],
            resources["left"],
            resources["capacity"],
            resources["seen"].astype(int),
        )
        listed = tuple(
            Offer(*fields) for fields in zip(ids, *(column.tolist() for column in columns), strict=True)
        )
        answer = self._choose(
            Request(listed, int(totals["step"]), int(totals["forecast"]), int(totals["seed"]) % 2**63)
        )
        if answer is None:
            return SKIP
        if answer not in ids:
            raise InputError(
                f"rule {self._name!r} chose {answer!r} at step {totals['step']}, but was offered {ids}. "
                "Return the resource of one of request.offers, or None."
            )
        return int(positions[ids.index(answer)])
