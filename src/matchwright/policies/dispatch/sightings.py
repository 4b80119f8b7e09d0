"""What a play keeps for the fit of a table: vehicles as they stood after each decision."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.data.arrays import NONE
from matchwright.policies.dispatch.fleet import Fleet, settle
from matchwright.policies.dispatch.worth import FEATURES, STATE, Table, describe
from matchwright.policies.engine.chance import PER_STEP, uniform

ANY, CHOSEN = range(2)
"""The two vehicles that are sighted: one drawn at random, and the one that took the request."""


class Sightings(NamedTuple):
    """A sighting's `vehicle` is NONE if there was nothing to see."""

    states: np.ndarray  # [entries, 2] STATE
    rows: np.ndarray  # [entries, 2, features]
    onward: np.ndarray  # [entries] what the chosen vehicle adds from this request on


def make_sightings(entries: int) -> Sightings:
    return Sightings(
        np.zeros((entries, 2), STATE), np.zeros((entries, 2, len(FEATURES)), np.float32), np.zeros(entries)
    )


@inlined
def note_onward(
    sightings: Sightings, offer: Record, worth_after: float, runner_up: Record, fleet: Fleet, job: Record
) -> None:
    """The gain and the worth after it, less the best score that the request had without this vehicle."""
    has_twin = offer.leaves == job.time and fleet.stands[offer.place].idle > 1  # who would score the same
    without = offer.score if has_twin else max(runner_up.score, 0.0)
    sightings.onward[job.entry] = offer.gain / job.unit + worth_after - without


@inlined
def sight(sightings: Sightings, table: Table, fleet: Fleet, job: Record, chosen: int) -> None:
    for which in range(2):
        state, row = sightings.states[job.entry, which], sightings.rows[job.entry, which]
        position = chosen if which == CHOSEN else int(uniform(job.seed, PER_STEP, job.step) * job.size)
        state.vehicle = NONE
        if 0 <= position < job.size and fleet.vehicles[position].is_queued:
            vehicle = fleet.vehicles[position]
            settle(fleet, vehicle.place, job.time)
            describe(row, state, table, fleet, job, position, vehicle.place, max(job.time, vehicle.free))
