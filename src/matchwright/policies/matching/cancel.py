"""The guard after a change to a match or a capacity. docs/guard.md says what it then promises."""

import numpy as np

from matchwright.environments.matching.state import COVERAGE, FREE_DISPOSAL, PART_PAY
from matchwright.policies.matching.simulation import Simulation


def forgive(simulation: Simulation, env_index: int, lost: float) -> float:
    """Lower the guard's floor by what a change cost, so that the policy is as free as it was before.

    The expert plays on as if nothing had changed. Its value in the state falls, since the floor follows that.

    Args:
        simulation: After the change.
        env_index: Of the episode.
        lost: The value that the change took.

    Returns:
        How far the expert's value was lowered.
    """
    if not simulation.guard.active:
        return 0.0
    rise = renew_reserve(simulation, env_index)
    lowered = max(lost, 0.0) / simulation.guard.rho + max(rise, 0.0)
    simulation.expert_states.totals[env_index]["value"] -= lowered
    return lowered


def renew_reserve(simulation: Simulation, env_index: int) -> float:
    """Work out afresh the reserve that the loop keeps up match by match. Returns its rise.

    Args:
        simulation: Of a guarded policy.
        env_index: Of the episode.
    """
    totals = simulation.states.totals[env_index]
    before, totals["reserve"] = totals["reserve"], _reserve(simulation, env_index)
    return float(totals["reserve"] - before)


def _reserve(simulation: Simulation, env_index: int) -> float:
    guard, stream, sides = simulation.guard, simulation.stream, (simulation.states, simulation.expert_states)
    first, size = (simulation.states.totals[env_index][name] for name in ("first_row", "size"))
    ours, theirs = (side.resources[env_index, :size] for side in sides)
    if stream.variant == FREE_DISPOSAL:
        lead = np.zeros((size, 1 + max(side.kept.shape[2] for side in sides)))
        for sign, side in zip((1.0, -1.0), sides, strict=True):
            kept, counts = side.kept[env_index, :size], side.resources["kept_count"][env_index, :size]
            lead[:, 1 : 1 + kept.shape[1]] += sign * kept * (np.arange(kept.shape[1]) < counts[:, None])
        lead = lead.cumsum(axis=1)
        return float((lead[:, -1] - lead.min(axis=1)).sum())
    rows, behind = slice(first, first + size), np.maximum(theirs["left"] - ours["left"], 0.0)
    if not guard.unit_uses and stream.variant != PART_PAY:
        behind = np.where(behind > 0, np.minimum(theirs["left"], behind + guard.largest_use[rows]), 0.0)
    reserve = (
        behind @ guard.largest_rate[rows] + np.maximum(ours["group_best"] - theirs["group_best"], 0).sum()
    )
    if stream.variant == COVERAGE:
        reserve += stream.interest[sides[0].covered[env_index] & ~sides[1].covered[env_index]].sum()
    return float(reserve)
