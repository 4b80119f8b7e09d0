"""A policy in the form that compiled code reads, and the two things that its prices follow in an episode.

The *level* is the size of the episode's values against the training data's. Each arrival's evidence is the
mean logarithm of its legal edges' worth per use, over what is usual for their resources. The highest and the
lowest so far are left out, so that no single arrival sets the level.

*Scarcity* falls from 1 to 0 with the load, which is the episode's arrivals for each unit of capacity. Where
capacity will be left over anyway, turning an arrival down only loses its value.
"""

import math
from collections import namedtuple
from collections.abc import Sized
from typing import Any, NamedTuple

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.environments.matching.state import State, Stream
from matchwright.environments.matching.step import edge_worth, fits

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
    POSTED_PRICES,  # Python writes prices into the states
    EXPONENTIAL_AVERAGE,
    BEST_ONLINE,
    RETURNING_PRICES,
    PRICE_NETWORK,
    INVARIANT,
    INVARIANT_WITH_HISTORY,
) = range(18)


def columns(*names: str, after: Sized = ()) -> Any:
    """Indices by name, which compiled code reads as constants. They go on `after` some earlier ones."""
    return namedtuple("Columns", names)(*range(len(after), len(after) + len(names)))


POWER = columns("loss", "recent", "length", "fleet")
"""A holding price's exponents, of the jobs turned away, the recent rate, the length and the busy share."""


class Chooser(NamedTuple):
    """A *slot* is a resource's index among the ids that the policy knows; the last slot is for all others."""

    kind: int
    slot: np.ndarray  # [R]
    prices: np.ndarray  # [slots] per unit of capacity
    subsidies: np.ndarray  # [slots] per unit that is delivered towards a minimum
    # best-online: [arrivals to come, state] value; returns: [slots, hours] load;
    # programmes: [slots x periods, levels] value
    table: np.ndarray
    level_sizes: np.ndarray  # programmes: [slots] the capacity between two levels
    powers: np.ndarray  # returns: by POWER
    usual_rates: np.ndarray  # [slots] worth per use in training
    given: np.ndarray  # [A] choices to replay or to imitate
    resource_extras: np.ndarray  # [R, columns] standardised, as are the next two
    arrival_extras: np.ndarray  # [A, columns]
    edge_extras: np.ndarray  # [M, columns]
    random_ties: bool
    legal_only: bool  # it follows the level of values, and illegal edges leave no trace
    # The rest are the policy's settings of the same names.
    sees_guard: bool = False
    sees_roster: bool = False
    sees_jobs: bool = False
    cutoff: float = 0.0  # the least gain that a threshold rule takes
    levels: float = 0.0  # random-threshold: how many powers of e to draw from
    step: float = 0.0  # dual descent
    exponent: float = 0.0  # of the pace
    urgency: float = 0.0  # what a subsidy rises by when delivery needs twice its pace
    usual_count: float = 1.0  # with bundles or minimums: the arrivals of a training episode
    rate: float = 1.0  # the training data's worth per unit of use
    rate_spread: float = 0.0  # without `legal_only`: how far an episode's own rate strayed from that
    unit: float = 1.0  # the training data's mean worth
    worth_ceiling: float = np.inf  # this and the spreads are those of rules/fitting.py
    edge_spread: float = 0.0
    episode_spread: float = 0.0
    anchor_weight: float = 0.0  # of the fitted price rule's score in a network's
    job_seconds: float = 1.0  # returns: a usual job's duration
    job_use: float = 1.0
    slack_load: float = 0.0  # up to this load nothing is scarce
    full_load: float = 0.0  # and from this one all is as in training


_MOST_EDGES, _FARTHEST = 16, 1e15  # their product stays within floating point
_CHANCE = 2.25
"""In standard errors. The level stays 1 up to this, and is the episode's own from one more."""

_OUTLIER = 4.0
"""In standard deviations. Once there is a level, an arrival's evidence counts only this far from it."""


@inlined
def reset_level(chooser: Chooser, totals: Record) -> None:
    totals.level, totals.worth_ceiling = 1.0, chooser.worth_ceiling
    totals.level_count = totals.level_sum = totals.recent_length = totals.recent_gain_rate = 0.0
    totals.level_least, totals.level_most = np.inf, -np.inf


@inlined
def _trimmed_mean(totals: Record) -> float:
    return (totals.level_sum - totals.level_least - totals.level_most) / (totals.level_count - 2.0)


@inlined
def note_level(chooser: Chooser, stream: Stream, state: State, arrival: int) -> None:
    """Count an arrival into the level. A cut-off is on whole gains, so its level is not per use."""
    totals, product, edges = state.totals, 1.0, 0
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if edges < _MOST_EDGES and stream.use[edge] > 0.0 and fits(stream, state, edge):
            worth = edge_worth(stream, state, arrival, edge)
            if worth > 0.0:
                usual = chooser.usual_rates[chooser.slot[totals.first_row + stream.edge_resource[edge]]]
                use = 1.0 if chooser.kind in (THRESHOLD, RANDOM_THRESHOLD) else stream.use[edge]
                product *= min(max(worth / (use * usual), 1.0 / _FARTHEST), _FARTHEST)
                edges += 1
    if edges == 0:
        return
    evidence = math.log(product) / edges
    if totals.level_count >= 5.0:
        centre, reach = _trimmed_mean(totals), _OUTLIER * (chooser.edge_spread + chooser.episode_spread)
        evidence = min(max(evidence, centre - reach), centre + reach)
    totals.level_count += 1.0
    totals.level_sum += evidence
    totals.level_least = min(totals.level_least, evidence)
    totals.level_most = max(totals.level_most, evidence)
    if totals.level_count >= 3.0:
        mean = _trimmed_mean(totals)
        variance = chooser.edge_spread**2 / (totals.level_count - 1.0) + chooser.episode_spread**2
        totals.level = 1.0
        if mean * mean > _CHANCE**2 * variance:
            totals.level = math.exp(mean * min(abs(mean) / math.sqrt(variance) - _CHANCE, 1.0))
        totals.worth_ceiling = chooser.worth_ceiling * totals.level


@inlined
def scarcity(chooser: Chooser, totals: Record) -> float:
    """The share of its prices that a policy charges at the episode's load."""
    if totals.volume >= chooser.full_load * totals.capacity:
        return 1.0
    load = totals.volume / totals.capacity
    return max(load - chooser.slack_load, 0.0) / (chooser.full_load - chooser.slack_load)


@inlined
def price_factor(chooser: Chooser, totals: Record) -> float:
    """What a fitted price is multiplied by now."""
    return totals.level * scarcity(chooser, totals)
