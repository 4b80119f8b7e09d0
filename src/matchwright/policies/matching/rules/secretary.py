"""Kesselheim, Radke, Toennis and Voecking's rule (2013), worth 1/e of the optimum if the order is random.

It skips the first 1/e of the arrivals. Then it gives each its partner in the best matching of all seen so
far, if that resource is still free. An arrival that drops out of that matching never returns to it, so the
rule remembers only those in it, and mends the matching along one path for each newcomer.
"""

import math

import numpy as np

from matchwright.compiled import inlined, kernel
from matchwright.data.arrays import SKIP, Episodes, Floats
from matchwright.policies.matching.simulation import Simulation, preview
from matchwright.policies.policy import Policy
from matchwright.problems import Problem

_MOST_CELLS = 12_000  # slots x resources
_NEWCOMER = -1


def _slots(episodes: Episodes) -> Floats:
    ends = np.concatenate(([0.0], np.cumsum(np.floor(np.minimum(episodes.capacity, _MOST_CELLS + 1)))))
    return np.diff(ends[episodes.resource_start])


def objection(problem: Problem, episodes: Episodes | None) -> str | None:
    """What the rule needs and does not have, if anything."""
    if problem != Problem() or (episodes is not None and np.any(episodes.use != 1)):
        return "plain matching in which every use is 1"
    if episodes is not None and np.any(_slots(episodes) * episodes.resource_counts > _MOST_CELLS):
        return f"at most {_MOST_CELLS:,} slots x resources"
    return None


class Secretary:
    """The rule's Controller, which keeps the best matching so far."""

    def __init__(self, _policy: Policy, episodes: Episodes) -> None:
        self._slots = int(_slots(episodes).max(initial=0))

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        return {
            "values": np.zeros((env_count, self._slots, resources)),  # of the arrivals in the matching
            "holder": np.zeros((env_count, self._slots), np.int64),  # their resources' positions plus 1
        }

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        newcomers = np.ascontiguousarray(preview(simulation, jobs)["worth"])
        room = np.floor(simulation.states.resources["capacity"][: len(jobs)])
        partner = np.empty(len(jobs), np.int64)
        reach, via = np.empty(simulation.width), np.empty(simulation.width, np.int64)
        _mend(simulation.memory["values"], simulation.memory["holder"], newcomers, room, reach, via, partner)
        totals = simulation.states.totals[: len(jobs)]
        jobs["proposal"] = np.where(totals["step"] < np.floor(totals["forecast"] / math.e), SKIP, partner)
        return 1


@inlined
def _find_paths(values: np.ndarray, holder: np.ndarray, reach: np.ndarray, via: np.ndarray) -> None:
    """Bellman-Ford: the most to be gained by moves that leave one arrival too many at each resource."""
    for _ in range(len(reach)):
        improved = False
        for member in range(len(holder)):
            home = holder[member] - 1
            if home >= 0 and reach[home] > -np.inf:
                for other in range(len(reach)):
                    gain = reach[home] - values[member, home] + values[member, other]
                    # The margin stops rounding from closing a cycle.
                    if values[member, other] > 0.0 and gain > reach[other] + 1e-11 * (
                        abs(gain) + values[member, home]
                    ):
                        reach[other], via[other], improved = gain, member, True
        if not improved:
            break


@kernel
def _mend(
    all_values: np.ndarray,
    holders: np.ndarray,
    newcomers: np.ndarray,
    room: np.ndarray,
    reach: np.ndarray,
    via: np.ndarray,
    partner: np.ndarray,
) -> None:
    for env_index in range(len(partner)):
        values, holder, newcomer = all_values[env_index], holders[env_index], newcomers[env_index]
        for position in range(len(reach)):
            reach[position] = newcomer[position] if newcomer[position] > 0.0 else -np.inf
            via[position] = _NEWCOMER
        _find_paths(values, holder, reach, via)

        # The path ends by pushing an arrival out of the matching, or at a resource with room.
        best, end, place, unused = 0.0, SKIP, 0, 0
        for member in range(len(holder)):
            home = holder[member] - 1
            if home < 0:
                unused = member
            else:
                room[env_index, home] -= 1.0
                if reach[home] - values[member, home] > best + 1e-11 * values[member, home]:
                    best, end, place = reach[home] - values[member, home], home, member
        for position in range(len(reach)):
            if room[env_index, position] > 0.0 and reach[position] > best:
                best, end, place = reach[position], position, unused

        if end != SKIP:
            for _ in range(len(reach)):
                if via[end] != _NEWCOMER:
                    member = via[end]
                    holder[member], end = end + 1, holder[member] - 1
            holder[place] = end + 1
            for position in range(len(reach)):
                values[place, position] = newcomer[position]
        partner[env_index] = end
