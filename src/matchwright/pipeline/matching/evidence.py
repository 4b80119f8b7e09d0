"""A test of a challenger's mean gain that stays valid however often it is looked at.

A gambler starts with 1 and stakes a fixed multiple of the wealth on each day's gain. If the mean gain is 0 or
less, the bets are at best fair, and by Ville's inequality the wealth ever reaches 20 in at most one record of
20. See Ramdas, Grünwald, Vovk and Shafer (2023), "Game-theoretic statistics and safe anytime-valid
inference".

No test can bound a mean without a bound on the losses, since a rare one may not have come yet (Bahadur and
Savage, 1956). This one holds for gains of any skew above its bound, and for symmetric gains of any size. The
bound is measured, by playing both policies on more kinds of day than the record has seen.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import ArrayLike

from matchwright.data.arrays import Episodes, Floats
from matchwright.data.wall_clock import day_means, day_numbers
from matchwright.errors import InputError
from matchwright.evaluation.alterations import scale_arrivals, scale_values
from matchwright.evaluation.rollouts import sample_indices
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout

CONVINCING = 20.0

LEAST_LOSS = 1 / 8
"""Always allowed for, as a share of a typical day's value. With more, a steady 5% needs over 14 days."""

_STAKES = 0.5 ** np.arange(6)
_SHARES = np.array([0.7, 0.15, 0.06, 0.04, 0.03, 0.02])
"""The wealth is shared among the stakes. The boldest suits a steady gain, and timid ones a noisy one."""
_MOST_EPISODES, _MOST_SIZE = 200, 500_000


def evidence(gains: ArrayLike, worst_loss: ArrayLike = 0.0) -> Floats:
    """The gambler's wealth, for one record or for a row of records.

    Args:
        gains: [..., days] as shares of a typical day's value.
        worst_loss: [...] the most that the challenger is known to lose on some kind of day, as such a share.
    """
    bound = np.clip(np.asarray(worst_loss), LEAST_LOSS, 1)
    returns = (np.asarray(gains) / bound[..., None])[..., None] * _STAKES
    # A loss counts in full, and a win for less, so a bet stays fair where a symmetric loss takes it all.
    factors = np.maximum(1 + np.minimum(returns, np.tanh(returns)), 0)
    with np.errstate(divide="ignore"):
        log_wealth = np.log(factors).sum(axis=-2)
    return np.asarray(np.exp(np.minimum(log_wealth, 700)) @ _SHARES)


def worst_loss(challenger: Policy, champion: Policy, test: Episodes, earlier: list[Episodes]) -> float:
    """The largest share of the champion's value that the challenger loses on a day that the record may lack.

    Args:
        challenger: The new policy.
        champion: The present one.
        test: Replayed as cheap, dear, quiet and busy days. Each kind counts by its mean.
        earlier: The days before the test, each of which counts as it is.
    """

    def losses(episodes: Episodes) -> Floats:
        try:
            theirs, ours = (rollout(policy, episodes).value for policy in (champion, challenger))
        except InputError:  # Earlier days may have a roster that one of them cannot play.
            return np.zeros(1)
        return day_means(theirs - ours, day_numbers(episodes)) / (np.abs(theirs).mean() or 1.0)

    found = [losses(unusual).mean() for unusual in _unusual_days(_sample(test), challenger)]
    return float(max(0.0, *found, *(losses(_sample(days)).max() for days in earlier)))


def _sample(episodes: Episodes) -> Episodes:
    return episodes.take(sample_indices(episodes, _MOST_EPISODES, _MOST_SIZE))


def _unusual_days(days: Episodes, policy: Policy) -> Iterator[Episodes]:
    for level in (0.3, 3.0):
        yield scale_values(days, policy.problem, level)
    for volume in (0.25, 1.5):
        yield scale_arrivals(days, volume, np.random.default_rng(0))
