"""All of a network policy but its weights: scales and starting prices from the training data."""

import sys
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from matchwright.episodes.arrays import Episodes, Floats, owners
from matchwright.episodes.measures import edge_worths, spread_sample
from matchwright.learning.settings import FIXED_ROSTER_NETWORKS, NetworkSettings
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.engine.price_features import LEAST_RATE_TOLERANCE
from matchwright.policies.lowering import EXTRA_TABLES
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem

_SHORT, _EPISODES_PER_ID = 300, 300

_MOST_WATCHED = 24
"""Up to this many ids, the price network has an input for each one's share used."""


class Blueprint:
    def __init__(self, train: Episodes, problem: Problem, guard: Guard | None, seed: int) -> None:
        sample = spread_sample(train, 200_000)
        worths = np.maximum(edge_worths(sample, problem), 0.0)
        self.unit = float(worths.mean()) if worths.any() else 1.0
        rate = self.unit / (float(sample.use.mean()) if sample.use.any() else 1.0)
        anchor = fit_rule("paced-prices", problem, _anchor_sample(train), seed)
        self._start = replace(anchor, is_rule=False, catalogue=Catalogue.of(train), guard=guard)
        self._roster = train.roster(0)
        # An id that seldom returns has nothing to teach, and its embedding would only cost time.
        self.ids_return = len(train.resource_ids) <= 100 * int(train.resource_counts.max())
        self._price_settings = {
            "exponent": self._start.settings["exponent"],
            "rate": rate,
            "rate_spread": _rate_spread(sample, worths, rate),
            "sees_guard": guard is not None,
            "extras": {table: _scales(sample, table) for table in EXTRA_TABLES},
        }

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        hidden, layers = network.shape
        settings: dict[str, object] = {"hidden": hidden, "layers": layers, "unit": self.unit}
        arrays = dict(weights)
        if network.network == "price":
            is_small = len(self._start.catalogue.resource_ids) <= _MOST_WATCHED
            settings |= self._price_settings | {"sees_roster": network.embedding and is_small}
            arrays["prices"] = self._start.arrays["prices"]
        if network.network in FIXED_ROSTER_NETWORKS:
            settings |= {"roster": self._roster}
        return replace(self._start, name=network.network, settings=settings, arrays=arrays)


def _anchor_sample(train: Episodes) -> Episodes:
    """The price network starts as the paced-prices rule fitted to these, and learns a correction to it.

    On short episodes it soon mends a rough start. On long ones it learns slowly, so the fit gets everything.
    """
    if train.arrival_counts.mean() > _SHORT:
        return train
    ids_per_place = len(train.resource_ids) / max(float(train.resource_counts.mean()), 1.0)
    return spread_sample(train, sys.maxsize, max(1, round(_EPISODES_PER_ID * ids_per_place)))


def _rate_spread(sample: Episodes, worths: Floats, rate: float) -> float:
    """Wide enough that no training episode's running rate is taken for a change of units."""
    starts = sample.edge_start[sample.arrival_start]
    first = starts[owners(starts)]
    worth, use = (np.concatenate(([0.0], np.cumsum(amounts))) for amounts in (worths, sample.use))
    worth, use, seen = worth[1:] - worth[first], use[1:] - use[first], np.arange(len(first)) - first + 1
    usable = (worth > 0) & (use > 0)
    drift, seen = worth[usable] / use[usable] / rate, seen[usable]
    excess = np.where(seen >= 3, np.maximum(drift, 1 / drift), drift) - LEAST_RATE_TOLERANCE
    return 1.5 * float((excess * np.sqrt(seen)).max(initial=1.0))


def _scales(sample: Episodes, table: str) -> list[dict[str, object]]:
    extras = getattr(sample, f"{table}_extras")
    scales: list[dict[str, object]] = []
    for name, column in zip(extras.names, extras.values.T, strict=True):
        known = column[np.isfinite(column)].astype(np.float64)
        mean, spread = (known.mean(), known.std()) if len(known) else (0.0, 0.0)
        scales.append({"name": name, "mean": float(mean), "spread": float(spread) or 1.0})
    return scales
