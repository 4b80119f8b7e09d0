"""Rules that ask a gain to beat a fitted number: one cut-off, or a price for each resource's capacity.

Prices start from the training data's LP duals. Those assume hindsight and divisible matches, and come from a
sample. So the fit stretches and shifts them, together with the rule's own setting, to what earns most when
the training data is played.
"""

import itertools
import math
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike

from matchwright.bounds.duals import lp_prices
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.measures import counts_matches, edge_worths, spread_sample
from matchwright.policies.matching.rules.fitting import (
    Trials,
    best_number,
    climb,
    fitting_sample,
    with_level,
    with_scarcity,
)
from matchwright.policies.matching.rules.fluid import pooled_prices
from matchwright.policies.policy import Policy
from matchwright.problems import Problem, Trait

_MOST_FLOW_EDGES, _MOST_LP_EDGES, _MOST_LPS = 200_000, 15_000, 60
_SOFTNESS = 0.04

_duals_of: WeakKeyDictionary[Episodes, dict[Problem, list[Floats]]] = WeakKeyDictionary()


def dual_candidates(train: Episodes, problem: Problem) -> list[Floats]:
    """[slots] the mean of the episodes' own duals, and the duals of one LP over them all. Solved once.

    A dual is negative where a minimum binds.
    """
    solved = _duals_of.setdefault(train, {})
    if problem not in solved:
        sample = spread_sample(train, 200_000)
        rows = np.bincount(sample.resource, sample.capacity > 0, len(sample.resource_ids))
        shared = _for_all_slots(pooled_prices(sample, problem, _SOFTNESS), rows)
        solved[problem] = [shared]
        is_flow = counts_matches(train, problem)
        most_edges = _MOST_FLOW_EDGES if is_flow else _MOST_LP_EDGES
        sample = spread_sample(train, most_edges, None if is_flow else _MOST_LPS)
        if len(sample.value) <= 2 * most_edges and not problem.has_contracts:
            rows = np.bincount(sample.resource, minlength=len(rows))
            own = np.bincount(sample.resource, lp_prices(sample, problem), len(rows)) / np.maximum(rows, 1)
            solved[problem].insert(0, _for_all_slots(own, rows))
    return solved[problem]


def _for_all_slots(duals: Floats, rows: np.ndarray) -> Floats:
    """A resource that had no row gets the mean price."""
    return np.where(np.append(rows, 0) > 0, np.append(duals, 0.0), duals @ rows / max(rows.sum(), 1))


def with_subsidies(policy: Policy, train: Episodes, seed: int, is_paced: bool = True) -> Policy:
    """The rule with what it pays towards any minimums. If it `is_paced`, that rises when delivery lags."""
    if not policy.problem.has(Trait.MINIMUMS) or train.minimum is None:
        return policy
    contracts = np.bincount(train.resource, train.minimum > 0, len(train.resource_ids))
    duals = _for_all_slots(-dual_candidates(train, policy.problem)[-1][:-1].clip(max=0.0), contracts)
    trials = Trials(policy, fitting_sample(train, seed))
    rate = float(np.abs(train.value).sum() / (train.use.sum() or 1.0))

    def numbers(point: ArrayLike) -> dict[str, Any]:
        scale, urgency = np.clip(point, -10.0, 10.0)
        return {"subsidies": scale * duals, "urgency": rate * math.exp(urgency) if is_paced else 0.0}

    def value(point: ArrayLike) -> float:
        return trials.mean_value(**numbers(point))

    start = max(itertools.product((1.0, 1.2, 2.0), (-3.0, -1.5, 0.0, 1.5) if is_paced else (0.0,)), key=value)
    best = numbers(climb(value, start, [0.05, 0.5], 25))
    policy = replace(policy, arrays={**policy.arrays, "subsidies": best["subsidies"]})
    return policy.with_settings(urgency=best["urgency"])


def _fit(policy: Policy, train: Episodes, seed: int, key: str, settings: list[float]) -> Policy:
    """Start from the best point of a coarse grid, and climb. `settings` are the positive ones to try."""
    candidates = [duals.clip(min=0.0) for duals in dual_candidates(train, policy.problem)]
    policy = with_subsidies(replace(policy, arrays={"prices": candidates[-1]}), train, seed, bool(settings))
    sample = fitting_sample(train, seed)
    coarse, fine = Trials(policy, spread_sample(sample, 100_000)), Trials(policy, sample)
    duals, scale, setting = max(
        itertools.product(candidates, (0.5, 0.8, 0.999, 1.3), settings or [0.0]),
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
    policy = replace(policy, arrays={**policy.arrays, "prices": best["prices"]}).with_settings(
        **{key: float(best[key])}
    )
    return with_scarcity(with_level(policy, train), train, seed)


def fit_lp_prices(policy: Policy, train: Episodes, seed: int) -> Policy:
    """Fixed prices."""
    return _fit(policy, train, seed, "exponent", [])


def fit_paced_prices(policy: Policy, train: Episodes, seed: int) -> Policy:
    """Prices that rise when a resource is used faster than planned."""
    return _fit(policy, train, seed, "exponent", [0.05, 0.2, 0.6, 2.0])


def fit_dual_descent(policy: Policy, train: Episodes, seed: int) -> Policy:
    """Balseiro, Lu and Mirrokni's dual mirror descent, with the Euclidean step."""
    sample = spread_sample(train, 100_000)
    worth, use = np.maximum(edge_worths(sample, policy.problem), 0), sample.use
    natural = float(worth.mean() / use.mean() ** 2) if use.any() else 0.0
    return _fit(policy, train, seed, "step", [natural * share for share in (1e-3, 5e-3, 0.025, 0.12, 0.6)])


def fit_threshold(policy: Policy, train: Episodes, seed: int) -> Policy:
    """The cut-off that earns most."""
    sample = fitting_sample(train, seed)
    worths = edge_worths(sample, policy.problem)
    if not np.any(worths > 0):
        return policy
    # Where arrivals far outnumber slots the best cut-off lies in the last percent.
    shares = np.concatenate((np.linspace(0, 0.9, 10), 1 - np.geomspace(0.07, 0.001, 6)))
    grid = [0.0, *np.quantile(worths[worths > 0], shares)]
    trials = Trials(policy, sample)
    policy = policy.with_settings(
        cutoff=best_number(grid, lambda cutoff: trials.mean_value(cutoff=cutoff), 4)
    )
    return with_scarcity(with_level(policy, train, per_use=False), train, seed)


def fit_random_threshold(policy: Policy, train: Episodes, _seed: int) -> Policy:
    """Ting and Xiang's Greedy-RT, which needs only the range of the values."""
    worths = edge_worths(train, policy.problem)
    positive = worths[worths > 0]
    if not len(positive):
        return policy
    smallest = float(positive.min())
    policy = policy.with_settings(cutoff=smallest, levels=math.ceil(math.log1p(positive.max() / smallest)))
    return with_level(policy, train, per_use=False)
