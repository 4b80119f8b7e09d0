"""The usual size of the training data's values, against which a policy measures an episode's level."""

from dataclasses import dataclass

import numpy as np

from matchwright.data.arrays import Episodes, Floats, owners
from matchwright.data.measures import edge_worths
from matchwright.problems import Problem

_PRIOR_EDGES = 20.0  # the weight of all resources' usual rate in each one's
_LEAST_EPISODE_SPREAD = 0.04


@dataclass(frozen=True, eq=False)
class Scales:
    """Spreads are standard deviations of the logarithm of worth per use. matching/chooser.py reads them."""

    worth_ceiling: float  # a larger worth is a spike, and counts only this much in any statistic
    unit: float  # the mean worth
    rate: float  # the mean worth per use
    usual_rates: Floats  # [slots] the geometric mean of worth per use
    edge_spread: float  # between edges
    episode_spread: float  # between episodes


def worth_ceiling(worths: Floats) -> float:
    """The worth above which an edge counts as a spike.

    Args:
        worths: Of the training edges.
    """
    positive = worths[worths > 0]
    return 4.0 * float(np.quantile(positive, 0.98)) if len(positive) else 1.0


def scales_of(sample: Episodes, problem: Problem) -> Scales:
    """Measure the values of some episodes.

    Args:
        sample: Some training episodes.
        problem: The problem to play.
    """
    worths = edge_worths(sample, problem)
    ceiling = worth_ceiling(worths)
    worths = worths.clip(0.0, ceiling)
    unit = float(worths.mean()) if worths.any() else 1.0
    rate = unit / (float(sample.use.mean()) if sample.use.any() else 1.0)
    slots, edges = len(sample.resource_ids) + 1, sample.option_start()[:-1]  # an option counts once
    edges = edges[(worths[edges] > 0) & (sample.use[edges] > 0)]
    if not len(edges):
        return Scales(ceiling, unit, rate, np.full(slots, rate), 1.0, 1.0)

    logs, slot = np.log(worths[edges] / sample.use[edges]), sample.resource[sample.edge_rows()[edges]]
    sums = np.bincount(slot, logs, slots) + _PRIOR_EDGES * logs.mean()
    usual = sums / (np.bincount(slot, minlength=slots) + _PRIOR_EDGES)
    evidence = logs - usual[slot]
    edge_spread = float(evidence.std())
    episode_spread = _episode_spread(sample, edges, evidence, edge_spread)
    return Scales(ceiling, unit, rate, np.exp(usual), edge_spread, episode_spread)


def _episode_spread(sample: Episodes, edges: np.ndarray, evidence: Floats, edge_spread: float) -> float:
    """How far the mean evidence of an episode's first arrivals strays, beyond what chance explains."""
    arrivals, arrival = np.unique(owners(sample.edge_start)[edges], return_inverse=True)
    means = np.bincount(arrival, evidence) / np.bincount(arrival)
    episode = owners(sample.arrival_start)[arrivals]
    phase = sample.steps()[arrivals] / sample.arrival_counts[episode]
    excess = _LEAST_EPISODE_SPREAD**2
    for share in (0.05, 0.25, 1.0):
        is_early = phase < share
        counts = np.maximum(np.bincount(episode[is_early], minlength=len(sample)), 1)
        drift = np.bincount(episode[is_early], means[is_early], len(sample)) / counts
        excess = max(excess, float(np.mean(drift**2 - edge_spread**2 / counts)))
    return excess**0.5
