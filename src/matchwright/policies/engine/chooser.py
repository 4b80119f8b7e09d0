"""A policy in the form that compiled code reads."""

from typing import NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined

(
    REPLAY,  # the choices are in `given`
    PROPOSAL,  # Python wrote each job's choice
    THRESHOLD,
    RANDOM_THRESHOLD,
    RANKING,
    PERTURBED_GREEDY,
    BALANCE,
    MSVV,
    LEAST_SEEN,
    PACED_PRICES,
    DUAL_DESCENT,
    POSTED_PRICES,  # Python writes prices into the ledger
    EXPONENTIAL_AVERAGE,
    BEST_ONLINE,
    PRICE_NETWORK,
    INVARIANT,
    INVARIANT_WITH_HISTORY,
) = range(17)


class Chooser(NamedTuple):
    """A *slot* is a resource's index among the ids that the policy knows; the last slot is for all others."""

    kind: int
    slot: np.ndarray  # [R]
    prices: np.ndarray  # [slots] per unit of capacity
    table: np.ndarray  # best-online: [arrivals to come, state] the value still to be earned
    given: np.ndarray  # [A] choices to replay or to imitate
    resource_extras: np.ndarray  # [R, columns] standardised, as are the next two
    arrival_extras: np.ndarray  # [A, columns]
    edge_extras: np.ndarray  # [M, columns]
    random_ties: bool = False
    sees_guard: bool = False
    sees_roster: bool = False
    cutoff: float = 0.0
    levels: float = 0.0  # random-threshold: how many powers of e to draw from
    step: float = 0.0  # dual descent
    exponent: float = 0.0  # of the pace
    rate: float = 1.0  # the training data's worth per unit of use
    rate_spread: float = 0.0  # how far an episode's own rate strayed from that
    unit: float = 1.0  # the training data's mean worth


@inlined
def arrivals_to_come(totals: Record) -> float:
    """This arrival and those expected after it. Past the forecast, the overrun is taken to go on a while."""
    expected = totals.forecast - totals.step
    return float(expected) if expected > 0 else 2.0 - 0.5 * expected


@inlined
def pace(totals: Record, resource: Record) -> float:
    """The capacity that even spending would have left, over the capacity that is left."""
    share_to_come = min(arrivals_to_come(totals) / max(totals.forecast, 1), 1.0)
    # Under free disposal a full resource still takes matches.
    left = resource.left if resource.left > 0.0 else 0.5
    return resource.capacity * share_to_come / left
