"""How each contract's delivery stood against its pace, and what its shortfall cost."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import owners
from matchwright.evaluation.rollouts import Rollouts

STAGES = (0.25, 0.5, 0.75, 1.0)
"""Shares of an episode's arrivals. A contract is on pace if it has that share of its minimum by then."""

_MOST_ROWS = 20


@dataclass(frozen=True)
class Delivery:
    """One resource under one policy, as means over the episodes in which it had a minimum."""

    resource: str
    minimum: float
    delivered: tuple[float, ...]  # at each of STAGES, as a share of the minimum
    missed: float  # the share of those episodes
    penalty: float


def measure_delivery(rollouts: Rollouts, name: str) -> list[Delivery]:
    """The contracts of the policy `name`, those that cost most first. None without minimums."""
    episodes = rollouts.episodes
    if episodes.minimum is None or episodes.penalty is None:
        return []
    arrival, rows, has_minimum = owners(episodes.edge_start), episodes.edge_rows(), episodes.minimum > 0
    use = episodes.use * (episodes.edge_choice == rollouts.outcomes[name].choice[arrival])
    if episodes.cancelled_after is not None:
        use *= np.isinf(episodes.cancelled_after)[arrival]
    phase = ((episodes.steps() + 1) / np.repeat(episodes.arrival_counts, episodes.arrival_counts))[arrival]
    delivered = [np.bincount(rows, use * (phase <= stage), len(has_minimum)) for stage in STAGES]
    short = (episodes.minimum - delivered[-1]).clip(min=0.0)

    counts = np.bincount(episodes.resource, has_minimum)
    minimum, missed, penalty, *stages = (
        np.bincount(episodes.resource, column * has_minimum) / np.maximum(counts, 1)
        for column in (
            episodes.minimum,
            short > 1e-9 * episodes.minimum,
            short * episodes.penalty,
            *delivered,
        )
    )
    dearest = [slot for slot in np.argsort(-penalty, kind="stable") if counts[slot]][:_MOST_ROWS]
    return [
        Delivery(
            resource=episodes.resource_ids[slot],
            minimum=minimum[slot],
            delivered=tuple(stage[slot] / minimum[slot] for stage in stages),
            missed=missed[slot],
            penalty=penalty[slot],
        )
        for slot in dearest
    ]
