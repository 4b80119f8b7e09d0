"""A test of a challenger's mean gain that stays valid however often it is looked at.

A gambler starts with 1 and stakes a fixed multiple of the wealth on each day's gain. If the mean gain is 0 or
less, the bets are at best fair, and by Ville's inequality the wealth ever reaches 20 in at most one record of
20. See Ramdas, Grünwald, Vovk and Shafer (2023), "Game-theoretic statistics and safe anytime-valid
inference".

No test can bound a mean without a bound on the losses, since a rare one may not have come yet. This one holds
for gains of any skew that never fall below -WORST_LOSS, and for symmetric gains of any size.
"""

import numpy as np
from numpy.typing import ArrayLike

CONVINCING = 20.0

WORST_LOSS = 1 / 8
"""A share of a typical day's value. With a wider bound, a steady gain of 5% needs more than 14 days."""

_STAKES = 0.5 ** np.arange(6) / WORST_LOSS
_SHARES = np.array([0.7, 0.15, 0.06, 0.04, 0.03, 0.02])
"""The wealth is shared among the stakes. The boldest suits a steady gain, and timid ones a noisy one."""


def evidence(gains: ArrayLike) -> float:
    """The gambler's wealth.

    Args:
        gains: Each day's, as a share of a typical day's value.
    """
    returns = np.outer(_STAKES, np.asarray(gains, dtype=float))
    # A loss counts in full, and a win for less, so a bet stays fair where a symmetric loss takes it all.
    factors = np.maximum(1 + np.minimum(returns, np.tanh(returns)), 0)
    with np.errstate(divide="ignore"):
        log_wealth = np.log(factors).sum(axis=1)
    return float(_SHARES @ np.exp(np.minimum(log_wealth, 700)))


def is_convincing(gains: ArrayLike) -> bool:
    """Whether `gains`, as `evidence` takes them, show a mean above 0."""
    return evidence(gains) >= CONVINCING
