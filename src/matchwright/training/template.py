"""All of a network policy but its weights: scales, forecast and starting prices from the training data."""

import sys
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.data.measures import spread_sample, without_hopeless_edges
from matchwright.policies.catalogue import Catalogue
from matchwright.policies.forecast import fit_forecast
from matchwright.policies.lowering import EXTRA_TABLES
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem, Trait
from matchwright.training.scales import scales_of
from matchwright.training.settings import FIXED_ROSTER_NETWORKS, NetworkSettings

_SHORT, _EPISODES_PER_ID = 300, 300

_ANCHOR_WEIGHT = 20.0  # logits for a surplus of one typical gain

_MOST_WATCHED = 24
"""Up to this many ids, the price network has an input for each one's share used."""


class PolicyTemplate:
    def __init__(self, train: Episodes, problem: Problem, guard: Guard | None, seed: int) -> None:
        train = without_hopeless_edges(train, problem)
        sample = spread_sample(train, 200_000)
        self._scales = scales_of(sample, problem)
        self.unit = self._scales.unit
        anchor_sample = _anchor_sample(train)
        if anchor_sample.value.max(initial=0.0) > self._scales.worth_ceiling:
            anchor_sample = replace(
                anchor_sample, value=anchor_sample.value.clip(max=self._scales.worth_ceiling)
            )
        rule = "returning-prices" if problem.has(Trait.DURATIONS) else "paced-prices"
        self._anchor = replace(
            fit_rule(rule, problem, anchor_sample, seed),
            is_rule=False,
            catalogue=Catalogue.of(train),
            forecast=fit_forecast(train),
            guard=guard,
        )
        self.job_seconds = float(self._anchor.settings.get("job_seconds", 0.0))
        self._roster = train.roster(0)
        # An id that seldom returns has nothing to teach, and its embedding would only cost time.
        self.ids_return = len(train.resource_ids) <= 100 * int(train.resource_counts.max())
        self._extras = {table: _extra_scales(sample, table) for table in EXTRA_TABLES}

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        anchor, scales, (hidden, layers) = self._anchor, self._scales, network.shape
        settings: dict[str, object] = {
            "hidden": hidden,
            "layers": layers,
            "unit": scales.unit,
            "worth_ceiling": scales.worth_ceiling,
            "edge_spread": scales.edge_spread,
            "episode_spread": scales.episode_spread,
        }
        fitted = {"usual_rates": scales.usual_rates}
        if network.network == "price" or network.adds_to_anchor:
            settings |= {name: number for name, number in anchor.settings.items() if name != "ties"}
            fitted |= anchor.arrays
        if network.adds_to_anchor:
            settings["anchor_weight"] = _ANCHOR_WEIGHT
        if network.network == "price":
            settings |= {
                "rate": scales.rate,
                "sees_guard": anchor.guard is not None,
                "sees_roster": network.embedding and len(anchor.catalogue.resource_ids) <= _MOST_WATCHED,
                "extras": self._extras,
            }
        if network.network in FIXED_ROSTER_NETWORKS:
            settings |= {"roster": self._roster}
        return replace(anchor, name=network.network, settings=settings, arrays=dict(weights), fitted=fitted)


def _anchor_sample(train: Episodes) -> Episodes:
    """The price network starts as a price rule fitted to these, and learns a correction to it.

    On short episodes it soon mends a rough start. On long ones it learns slowly, so the fit gets everything.
    """
    if train.arrival_counts.mean() > _SHORT:
        return train
    ids_per_place = len(train.resource_ids) / max(float(train.resource_counts.mean()), 1.0)
    return spread_sample(train, sys.maxsize, max(1, round(_EPISODES_PER_ID * ids_per_place)))


def _extra_scales(sample: Episodes, table: str) -> list[dict[str, object]]:
    extras = getattr(sample, f"{table}_extras")
    scales: list[dict[str, object]] = []
    for name, column in zip(extras.names, extras.values.T, strict=True):
        known = column[np.isfinite(column)].astype(np.float64)
        mean, spread = (known.mean(), known.std()) if len(known) else (0.0, 0.0)
        scales.append({"name": name, "mean": float(mean), "spread": float(spread) or 1.0})
    return scales
