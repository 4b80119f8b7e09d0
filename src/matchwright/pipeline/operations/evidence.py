"""A test of a challenger's gains that stays valid however often it is looked at.

A gambler starts with 1 and bets on each day's gain before seeing its sign. If the challenger is no better,
so that a gain is no likelier than a loss of the same size, the bets are at best fair. By Ville's inequality
the wealth then reaches 20, at any time ever, in at most one record of 20. See Ramdas, Grünwald, Vovk and
Shafer (2023), "Game-theoretic statistics and safe anytime-valid inference".
"""

import numpy as np
from numpy.typing import ArrayLike

CONVINCING = 20.0

_BOLDNESS = 2.0 ** np.arange(-3, 4)
"""The wealth is shared among bets: timid ones suit a slight gain, and bold ones a gain on every day."""


def evidence(gains: ArrayLike) -> float:
    """The wealth after these gains, in their order. Large gains and large losses count for more."""
    gains = np.asarray(gains, dtype=float)
    gains = gains[gains != 0]  # a tie is no bet
    typical_size = np.sqrt(np.cumsum(gains**2) / np.arange(1, len(gains) + 1))
    stakes = np.outer(_BOLDNESS, gains / typical_size)
    # The log of 1 + tanh(stake), which is the likelihood ratio of a normal gain's sign, given its size.
    log_wealth = (np.log(2) - np.logaddexp(0, -2 * stakes)).sum(axis=1)
    return float(np.exp(np.minimum(log_wealth, 700)).mean())


def is_convincing(gains: ArrayLike) -> bool:
    """One huge loss can outweigh many gains, so their sum must be positive too."""
    return evidence(gains) >= CONVINCING and bool(np.sum(gains) > 0)
