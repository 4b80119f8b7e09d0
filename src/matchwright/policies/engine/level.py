"""The level of an episode's values against the training data's, which a network takes as its unit.

Each arrival's evidence is the mean logarithm of its legal edges' worth per use, over what is usual for their
resources. The highest and the lowest so far are left out, so that no single arrival sets the level.
"""

import math

import numpy as np

from matchwright.compiled import Record, inlined
from matchwright.environments.ledger import Account
from matchwright.environments.moves import edge_worth, fits
from matchwright.environments.stream import Stream
from matchwright.policies.engine.chooser import Chooser

_MOST_EDGES, _FARTHEST = 16, 1e15  # their product stays within floating point
_CHANCE = 2.25
"""In standard errors. The level stays 1 up to this, and is the episode's own from one more."""

_OUTLIER = 4.0
"""In standard deviations. Once there is a level, an arrival's evidence counts only this far from it."""


@inlined
def open_level(network: Chooser, totals: Record) -> None:
    totals.level, totals.worth_ceiling = 1.0, network.worth_ceiling
    totals.level_count = totals.level_sum = 0.0
    totals.level_least, totals.level_most = np.inf, -np.inf


@inlined
def _trimmed_mean(totals: Record) -> float:
    return (totals.level_sum - totals.level_least - totals.level_most) / (totals.level_count - 2.0)


@inlined
def note_level(network: Chooser, stream: Stream, account: Account, arrival: int) -> None:
    totals, product, edges = account.totals, 1.0, 0
    for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
        if edges < _MOST_EDGES and stream.use[edge] > 0.0 and fits(stream, account, edge):
            worth = edge_worth(stream, account, arrival, edge)
            if worth > 0.0:
                usual = network.usual_rates[network.slot[totals.first_row + stream.edge_resource[edge]]]
                product *= min(max(worth / (stream.use[edge] * usual), 1.0 / _FARTHEST), _FARTHEST)
                edges += 1
    if edges == 0:
        return
    evidence = math.log(product) / edges
    if totals.level_count >= 5.0:
        centre, reach = _trimmed_mean(totals), _OUTLIER * (network.edge_spread + network.episode_spread)
        evidence = min(max(evidence, centre - reach), centre + reach)
    totals.level_count += 1.0
    totals.level_sum += evidence
    totals.level_least = min(totals.level_least, evidence)
    totals.level_most = max(totals.level_most, evidence)
    if totals.level_count >= 3.0:
        mean = _trimmed_mean(totals)
        variance = network.edge_spread**2 / (totals.level_count - 1.0) + network.episode_spread**2
        totals.level = 1.0
        if mean * mean > _CHANCE**2 * variance:
            totals.level = math.exp(mean * min(abs(mean) / math.sqrt(variance) - _CHANCE, 1.0))
        totals.worth_ceiling = network.worth_ceiling * totals.level
