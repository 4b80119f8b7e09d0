"""How far a day may stray from the backtest before it raises an alarm."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from matchwright.data.arrays import Floats
from matchwright.evaluation.monitoring.figures import Figures

_TAIL = 0.002
"""The chance that an unchanged day falls beyond one limit. There are eight, so a day's is under 2%."""


@dataclass(frozen=True)
class Limits:
    """A figure in the backtest: its mean and range, and the limits beyond which a day raises an alarm."""

    mean: float
    least: float
    most: float
    alarm_below: float
    alarm_above: float | None


def find_limits(backtest: Figures) -> dict[str, Limits]:
    """A figure that the backtest never measured has none."""
    value = backtest.value
    found = {
        "value": _floor(value, nearest=0.1 * value.mean(), farthest=0.4 * value.min()),
        "ratio": _floor(backtest.ratio, nearest=0.05, farthest=0.15),
    }
    for name, nearest, farthest in (("arrivals", 2, 2), ("level", 1.2, 1.5), ("capacity", 1.2, 1.5)):
        sample = getattr(backtest, name)
        if np.any(sample > 0):
            found[name] = _band(sample[sample > 0], nearest, farthest)
    return found


def _floor(sample: Floats, nearest: float, farthest: float) -> Limits:
    low = _lower_limit(sample, nearest, farthest)
    return Limits(float(sample.mean()), float(sample.min()), float(sample.max()), low, None)


def _band(sample: Floats, nearest: float, farthest: float) -> Limits:
    """On a log scale, where `nearest` and `farthest` are factors."""
    low, high = (
        math.exp(side * _lower_limit(side * np.log(sample), math.log(nearest), math.log(farthest)))
        for side in (1, -1)
    )
    return Limits(float(sample.mean()), float(sample.min()), float(sample.max()), low, high)


def _lower_limit(sample: Floats, nearest: float, farthest: float) -> float:
    """Student's prediction limit for one more day, or the sample's own quantile where its tail is longer.

    A steady figure would make it trip on a trifle, so it is at least `nearest` below the mean.
    A few days would make it too loose for anything to trip, so it is at most `farthest` below the lowest.
    """
    count = len(sample)
    margin = stdtrit(count - 1, 1 - _TAIL) * sample.std(ddof=1) * math.sqrt(1 + 1 / count)
    limit = min(sample.mean() - margin, np.quantile(sample, _TAIL))
    return float(min(max(limit, sample.min() - farthest), sample.mean() - nearest))
