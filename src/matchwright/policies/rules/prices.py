"""Rules that charge each resource a price per unit of capacity, starting from the training data's LP duals.

Duals assume hindsight and divisible matches, and come from a sample. So the fit stretches and shifts them,
together with the rule's own setting, to what earns most when the training data is played.
"""

import itertools
import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from matchwright.bounds.duals import lp_prices
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.measures import counts_matches, edge_worths, spread_sample
from matchwright.policies.policy import Policy
from matchwright.policies.rules.fitting import Trials, climb, fitting_sample
from matchwright.policies.rules.fluid import pooled_prices
from matchwright.problems import Problem

_MOST_FLOW_EDGES, _MOST_LP_EDGES, _MOST_LPS = 200_000, 15_000, 60
_SOFTNESS = 0.04

_duals_of: WeakKeyDictionary[Episodes, dict[Problem, list[Floats]]] = WeakKeyDictionary()


def dual_candidates(train: Episodes, problem: Problem) -> list[Floats]:
    """[slots] the mean of the episodes' own duals, and the duals of one LP over them all. Solved once."""
    solved = _duals_of.setdefault(train, {})
    if problem not in solved:
        sample = spread_sample(train, 200_000)
        rows = np.bincount(sample.resource, sample.capacity > 0, len(sample.resource_ids))
        shared = _for_all_slots(pooled_prices(sample, problem, _SOFTNESS), rows)
        is_flow = counts_matches(train, problem)
        most_edges = _MOST_FLOW_EDGES if is_flow else _MOST_LP_EDGES
        sample = spread_sample(train, most_edges, None if is_flow else _MOST_LPS)
        solved[problem] = [shared]
        if len(sample.value) <= 2 * most_edges:
            rows = np.bincount(sample.resource, minlength=len(rows))
            own = np.bincount(sample.resource, lp_prices(sample, problem), len(rows)) / np.maximum(rows, 1)
            solved[problem].insert(0, _for_all_slots(own, rows))
    return solved[problem]


def _for_all_slots(duals: Floats, rows: np.ndarray) -> Floats:
    """A resource that had no row gets the mean price."""
    return np.where(np.append(rows, 0) > 0, np.append(duals, 0.0), duals @ rows / max(rows.sum(), 1))


def with_prices(policy: Policy, prices: Floats) -> Policy:
    return replace(policy, arrays={**policy.arrays, "prices": prices})


def _fit(policy: Policy, train: Episodes, seed: int, key: str, settings: list[float]) -> Policy:
    """Start from the best point of a coarse grid, and climb. `settings` are the positive ones to try."""
    sample = fitting_sample(train, seed)
    coarse, fine = Trials(policy, spread_sample(sample, 100_000)), Trials(policy, sample)
    duals, scale, setting = max(
        itertools.product(dual_candidates(train, policy.problem), (0.5, 0.8, 0.999, 1.3), settings or [0.0]),
        key=lambda start: coarse.mean_value(prices=start[0] * start[1], **{key: start[2]}),
    )

    def numbers(point: Floats) -> dict[str, Any]:
        level, contrast, *change = point
        prices = level * duals[-1] + (level + contrast) * (duals - duals[-1])
        return {"prices": prices.clip(min=0.0), key: setting * math.exp(min(sum(change), 5.0))}

    start, strides = ([scale, 0.0, 0.0], [0.1, -0.2, 0.5]) if settings else ([scale, 0.0], [-0.07, -0.2])
    climbed = numbers(climb(lambda point: fine.mean_value(**numbers(point)), start, strides))
    greedy: dict[str, Any] = {"prices": np.zeros(len(duals)), key: 0.0}
    best = max(greedy, climbed, key=lambda tried: fine.mean_value(**tried))
    return with_prices(policy.with_settings(**{key: float(best[key])}), best["prices"])


def fit_lp_prices(policy: Policy, train: Episodes, seed: int) -> Policy:
    return _fit(policy, train, seed, "exponent", [])


def fit_paced_prices(policy: Policy, train: Episodes, seed: int) -> Policy:
    return _fit(policy, train, seed, "exponent", [0.05, 0.2, 0.6, 2.0])


def fit_dual_descent(policy: Policy, train: Episodes, seed: int) -> Policy:
    """Balseiro, Lu and Mirrokni's dual mirror descent, with the Euclidean step."""
    sample = spread_sample(train, 100_000)
    worth, use = np.maximum(edge_worths(sample, policy.problem), 0), sample.use
    natural = float(worth.mean() / use.mean() ** 2) if use.any() else 0.0
    return _fit(policy, train, seed, "step", [natural * share for share in (1e-3, 5e-3, 0.025, 0.12, 0.6)])
