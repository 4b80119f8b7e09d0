"""Means with intervals, and the paired test."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import SKIP, Floats, Indices, Offsets

LEVEL = 0.05
"""Intervals cover 1 - LEVEL, and a p below it is significant."""

FEWEST_EPISODES = 6
"""With fewer, even winning every episode gives a p above LEVEL."""

# Two sums of the same values in another order differ by about this share, which is no win.
_ROUNDING = 1e-12
_EXACT_UP_TO = 200

Finding = Literal["better", "worse", "unclear", "identical", "too few"]


@dataclass(frozen=True)
class Estimate:
    """A mean and its 95% interval. One episode has no interval."""

    mean: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class PairedTest:
    """How `a` compares with `b` on the same episodes."""

    difference: float  # the mean of a - b
    low: float | None  # its 95% interval; None for a single episode
    high: float | None
    p: float  # two-sided, from Wilcoxon's signed-rank test
    wins: int
    losses: int
    ties: int

    @property
    def episodes(self) -> int:
        return self.wins + self.losses + self.ties

    @property
    def too_few(self) -> bool:
        return self.episodes < FEWEST_EPISODES

    @property
    def finding(self) -> Finding:
        """Ranks ignore the size of a rare loss, so a winner needs the mean's interval on its side too."""
        if self.too_few or self.low is None or self.high is None:
            return "too few"
        if self.ties == self.episodes:
            return "identical"
        if self.p < LEVEL and self.low > 0:
            return "better"
        return "worse" if self.p < LEVEL and self.high < 0 else "unclear"


def by_day(values: Floats, days: Offsets) -> Floats:
    """Each day's total, scaled so that the mean over days is the mean over episodes."""
    totals = np.bincount(days, values).astype(np.float64)
    return totals * (len(totals) / len(values))


def estimate(sample: ArrayLike) -> Estimate:
    """The mean, with Student's t interval."""
    values = np.asarray(sample, dtype=np.float64)
    mean = float(values.mean())
    if len(values) < 2:
        return Estimate(mean, None, None)
    from scipy.special import stdtrit

    margin = float(stdtrit(len(values) - 1, 1 - LEVEL / 2) * values.std(ddof=1) / math.sqrt(len(values)))
    return Estimate(mean, mean - margin, mean + margin)


def paired_test(a: ArrayLike, b: ArrayLike) -> PairedTest:
    """Compare two policies by their results on the same episodes."""
    first, second = np.asarray(a, dtype=np.float64), np.asarray(b, dtype=np.float64)
    if first.shape != second.shape or first.ndim != 1 or not len(first):
        raise ValueError(f"A paired test needs two equally long series, not {first.shape}, {second.shape}.")
    differences = first - second
    if not np.isfinite(differences).all():
        raise ValueError("A paired test needs finite results.")
    differences[np.abs(differences) <= _ROUNDING * np.maximum(np.abs(first), np.abs(second))] = 0.0
    gap = estimate(differences)
    wins, losses = int((differences > 0).sum()), int((differences < 0).sum())
    p = _signed_rank_p(differences[differences != 0])
    return PairedTest(gap.mean, gap.low, gap.high, p, wins, losses, len(first) - wins - losses)


def _signed_rank_p(differences: Floats) -> float:
    # scipy.stats takes longer to import than a whole comparison runs, and is not exact under ties.
    if not len(differences):
        return 1.0
    sizes = np.abs(differences)
    _, size_index, repeats = np.unique(
        np.round(sizes / sizes.max(), 12), return_inverse=True, return_counts=True
    )
    # Tied sizes share their mean rank; doubling keeps the ranks whole.
    ranks = (2 * np.cumsum(repeats) - repeats + 1)[size_index]
    smaller_sum = int(min(ranks[differences > 0].sum(), ranks[differences < 0].sum()))
    if len(ranks) > _EXACT_UP_TO:
        deviation = math.sqrt(float(np.square(ranks, dtype=np.float64).sum())) / 2
        return math.erfc((int(ranks.sum()) / 2 - smaller_sum) / deviation / math.sqrt(2))
    chance_of_sum = np.zeros(smaller_sum + 1)
    chance_of_sum[0] = 1.0
    for rank in ranks:
        chance_of_sum[rank:] = chance_of_sum[rank:] + chance_of_sum[:-rank]
        chance_of_sum /= 2
    return min(1.0, 2 * float(chance_of_sum.sum()))


def jaccard(a: Indices, b: Indices) -> float:
    """The matches that two policies share, over the matches that either makes. Joint skips do not count."""
    shared = np.count_nonzero((a == b) & (a != SKIP))
    either = np.count_nonzero(a != SKIP) + np.count_nonzero(b != SKIP) - shared
    return float(shared / either) if either else 1.0
