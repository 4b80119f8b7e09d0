"""Fit a rule's few numbers by playing the training data, and let it follow each episode's level and load."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import UNTOLD, Episodes, Floats, offsets, owners
from matchwright.data.measures import edge_worths, expected_counts, spread_sample
from matchwright.data.resample import resampled
from matchwright.policies.matching.simulation import Controller, Simulation, env_count_for
from matchwright.policies.policy import Policy
from matchwright.problems import Problem, Trait

_MakeController = Callable[[Policy, Episodes], Controller]

_EDGES = 400_000
_EPISODES = 3000
_MOST_COPIES, _FEWEST_EDGES = 3, 50_000  # more copies of a small log only make its fit slow

_PRIOR_EDGES = 20.0  # the weight of all resources' usual rate in each one's
_LEAST_EPISODE_SPREAD = 0.04

_QUIET_VOLUMES = (0.25, 0.5, 0.75)
_TRIFLE = 0.002
_RAMPS = ((0.0, 0.0), (0.0, 0.5), (0.0, 1.0), (0.25, 0.5), (0.25, 1.0), (0.5, 0.75), (0.5, 1.0), (0.75, 1.0))
"""The slack load and the full load to try, as shares of a quiet training episode's. The first is no ramp."""


def fitting_sample(train: Episodes, seed: int, edges: int = _EDGES) -> Episodes:
    """About this many `edges` at most. Few episodes are resampled: prices fitted to one would never adapt."""
    edges = min(edges, max(_MOST_COPIES * len(train.value), _FEWEST_EDGES))
    return resampled(spread_sample(train, edges, _EPISODES), _EPISODES // 10, edges, seed)


class Trials:
    """Plays one `sample` again and again, with other numbers in a rule.

    A rule with a `controller` plays only as many episodes as that steers side by side.
    """

    def __init__(self, policy: Policy, sample: Episodes, controller: _MakeController | None = None) -> None:
        self._episodes = np.arange(len(sample) if controller is None else env_count_for(sample))
        steering, env_count = (
            (None, 1) if controller is None else (controller(policy, sample), len(self._episodes))
        )
        self._simulation = Simulation(policy, sample, steering, env_count=env_count)

    def mean_value(self, **numbers: Any) -> float:
        """`numbers` are fields of the Chooser."""
        self._simulation.chooser = self._simulation.chooser._replace(**numbers)
        return float(self._simulation.play(self._episodes, self._episodes)["value"].mean())


def climb(
    score: Callable[[Floats], float], start: ArrayLike, strides: ArrayLike, most_plays: int = 45
) -> Floats:
    """A point of higher `score` near `start`, by Nelder and Mead's method.

    Its first steps are the `strides`, and it makes at most `most_plays` calls.
    """
    from scipy.optimize import minimize

    simplex = np.vstack((start, np.add(start, np.diag(strides))))
    options = {"initial_simplex": simplex, "maxfev": most_plays, "xatol": 0.005, "fatol": np.inf}
    return minimize(lambda point: -score(point), start, method="Nelder-Mead", options=options).x


def best_number(grid: Iterable[float], score: Callable[[float], float], refinements: int = 2) -> float:
    """The point of a `grid` with the best `score`, after halving around the best `refinements` times.

    The lowest point wins a tie.
    """
    scores = {float(point): score(float(point)) for point in np.unique(list(grid))}
    for _ in range(refinements):
        points = sorted(scores)
        place = points.index(max(points, key=scores.__getitem__))
        for neighbour in points[max(place - 1, 0) : place + 2]:
            middle = (neighbour + points[place]) / 2
            if middle not in scores:
                scores[middle] = score(middle)
    return max(sorted(scores), key=scores.__getitem__)


def with_level(policy: Policy, train: Episodes, *, per_use: bool = True) -> Policy:
    """The rule, following each episode's level of values: `per_use` for prices, or else for cut-offs."""
    sample = spread_sample(train, 200_000)
    scales = scales_of(sample if per_use else replace(sample, use=np.ones_like(sample.use)), policy.problem)
    policy = replace(policy, fitted={**policy.fitted, "usual_rates": scales.usual_rates})
    return policy.with_settings(edge_spread=scales.edge_spread, episode_spread=scales.episode_spread)


def with_scarcity(
    policy: Policy,
    train: Episodes,
    seed: int,
    edges: int = 50_000,
    controller: _MakeController | None = None,
) -> Policy:
    """The rule, with the ramp of its prices over the load that earns most on thinned training episodes.

    About this many `edges` are thinned. `controller` makes the rule's, if it has one.
    """
    if policy.problem.has(Trait.MINIMUMS):  # on a quiet day they are harder to meet, and not easier
        return policy
    capacity = np.bincount(owners(train.resource_start), train.capacity, len(train))
    loads = expected_counts(train)[capacity > 0] / capacity[capacity > 0]
    quiet_load = 0.9 * float(np.quantile(loads, 0.1)) if len(loads) else 0.0
    days, random = spread_sample(train, edges, 150), np.random.default_rng([seed, 5])

    def values(ramps: list[dict[str, float]], sample: Episodes) -> Floats:
        trials = Trials(policy, sample, controller)
        return np.array([trials.mean_value(**ramp) for ramp in ramps])

    ramps = [{"slack_load": slack * quiet_load, "full_load": full * quiet_load} for slack, full in _RAMPS]
    sample = _thinned(days, _QUIET_VOLUMES, random, starts_late=train.has_clock)
    if train.has_clock:  # Care for a late start must not cost a day that stays quiet.
        quietest = values(ramps, _thinned(days, _QUIET_VOLUMES[:1], random))
        ramps = list(compress(ramps, quietest >= quietest.max() - _TRIFLE * abs(quietest.max())))
    return policy.with_settings(**ramps[values(ramps, sample).argmax()])


def _thinned(
    episodes: Episodes, volumes: tuple[float, ...], random: np.random.Generator, starts_late: bool = False
) -> Episodes:
    """Each episode at each of the `volumes`. Only a policy that is told the count knows beforehand.

    With `starts_late`, every other one is quiet only for its first third, as on a holiday.
    """
    copies = episodes.take(np.arange(len(episodes)).repeat(len(volumes)))
    volume, episode = np.tile(volumes, len(episodes)), owners(copies.arrival_start)
    is_late = starts_late & (episode // len(volumes) % 2 == 1)
    has_recovered = is_late & (copies.steps() > copies.arrival_counts[episode] / 3)
    kept = np.flatnonzero(has_recovered | (random.random(len(episode)) < volume[episode]))
    counts = np.bincount(episode[kept], minlength=len(copies))
    thinned = copies.rearrange(np.arange(len(copies)), kept, offsets(counts), copies.episode_ids)
    return replace(thinned, forecast=np.where(copies.forecast == UNTOLD, UNTOLD, counts))


@dataclass(frozen=True, eq=False)
class Scales:
    """The usual size of values. Spreads are standard deviations of the logarithm of worth per use."""

    worth_ceiling: float  # a larger worth is a spike, and counts only this much in any statistic
    unit: float  # the mean worth
    rate: float  # the mean worth per use
    usual_rates: Floats  # [slots] the geometric mean of worth per use
    edge_spread: float  # between edges
    episode_spread: float  # between episodes


def scales_of(sample: Episodes, problem: Problem) -> Scales:
    """Measure the values of some episodes."""
    worths = edge_worths(sample, problem)
    ceiling = 4.0 * float(np.quantile(worths[worths > 0], 0.98)) if np.any(worths > 0) else 1.0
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
