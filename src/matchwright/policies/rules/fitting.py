"""Fit a rule's few numbers by playing the training data."""

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.measures import spread_sample
from matchwright.data.resample import resampled
from matchwright.policies.play import lanes_for
from matchwright.policies.policy import Policy
from matchwright.policies.simulation import Controller, Simulation

_EDGES = 400_000
_EPISODES = 3000


def fitting_sample(train: Episodes, seed: int, edges: int = _EDGES) -> Episodes:
    """Few episodes are resampled: prices fitted to one episode look perfect on it, and would never adapt."""
    return resampled(spread_sample(train, edges, _EPISODES), _EPISODES // 10, edges, seed)


class Trials:
    """Plays one sample again and again, with other numbers in a rule that needs no controller."""

    def __init__(self, policy: Policy, sample: Episodes) -> None:
        self._simulation = Simulation(policy, sample)

    def mean_value(self, **numbers: Any) -> float:
        """`numbers` are fields of the engine's Chooser."""
        simulation = self._simulation
        simulation.chooser = simulation.chooser._replace(**numbers)
        return _mean_value(simulation, len(simulation.episodes), None)


def mean_value(policy: Policy, sample: Episodes, controller: Controller) -> float:
    """Of as many episodes as a controller steers side by side."""
    simulation = Simulation(policy, sample, lanes=lanes_for(sample))
    return _mean_value(simulation, simulation.lanes, controller)


def _mean_value(simulation: Simulation, count: int, controller: Controller | None) -> float:
    jobs = simulation.make_jobs(np.arange(count), np.arange(count), side_by_side=controller is not None)
    simulation.finish(jobs, controller)
    return float(jobs["value"].mean())


def climb(
    score: Callable[[Floats], float], start: ArrayLike, strides: ArrayLike, most_plays: int = 45
) -> Floats:
    """A point near `start` of higher score, by the simplex method of Nelder and Mead."""
    from scipy.optimize import minimize

    simplex = np.vstack((start, np.add(start, np.diag(strides))))
    options = {"initial_simplex": simplex, "maxfev": most_plays, "xatol": 0.005, "fatol": np.inf}
    return minimize(lambda point: -score(point), start, method="Nelder-Mead", options=options).x


def best_number(grid: Iterable[float], score: Callable[[float], float], refinements: int = 2) -> float:
    """The best point of a grid, which is then halved around the best. The lowest point wins a tie."""
    scores = {float(point): score(float(point)) for point in np.unique(list(grid))}
    for _ in range(refinements):
        points = sorted(scores)
        place = points.index(max(points, key=scores.__getitem__))
        for neighbour in points[max(place - 1, 0) : place + 2]:
            middle = (neighbour + points[place]) / 2
            if middle not in scores:
                scores[middle] = score(middle)
    return max(sorted(scores), key=scores.__getitem__)
