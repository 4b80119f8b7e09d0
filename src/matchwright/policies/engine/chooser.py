"""A policy in the form that compiled code reads."""

from typing import NamedTuple

import numpy as np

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
    RETURNING_PRICES,
    PRICE_NETWORK,
    INVARIANT,
    INVARIANT_WITH_HISTORY,
) = range(18)


class Chooser(NamedTuple):
    """A *slot* is a resource's index among the ids that the policy knows; the last slot is for all others."""

    kind: int
    slot: np.ndarray  # [R]
    prices: np.ndarray  # [slots] per unit of capacity
    table: np.ndarray  # best-online: [arrivals to come, state] value; returns: [slots, hours] load
    powers: np.ndarray  # returns: see return_prices.py
    usual_rates: np.ndarray  # [slots] see level.py
    given: np.ndarray  # [A] choices to replay or to imitate
    resource_extras: np.ndarray  # [R, columns] standardised, as are the next two
    arrival_extras: np.ndarray  # [A, columns]
    edge_extras: np.ndarray  # [M, columns]
    random_ties: bool = False
    sees_guard: bool = False
    sees_roster: bool = False
    legal_only: bool = False  # illegal edges leave no trace, and the level of values is as in level.py
    cutoff: float = 0.0
    levels: float = 0.0  # random-threshold: how many powers of e to draw from
    step: float = 0.0  # dual descent
    exponent: float = 0.0  # of the pace
    rate: float = 1.0  # the training data's worth per unit of use
    rate_spread: float = 0.0  # without `legal_only`: how far an episode's own rate strayed from that
    unit: float = 1.0  # the training data's mean worth
    worth_ceiling: float = np.inf  # this and the spreads are those of learning/scales.py
    edge_spread: float = 0.0
    episode_spread: float = 0.0
    anchor_weight: float = 0.0  # see anchor.py
    job_seconds: float = 1.0  # returns: a usual job's duration
    job_use: float = 1.0
