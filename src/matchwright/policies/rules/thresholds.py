"""Rules that skip every gain below a cut-off."""

import math

import numpy as np

from matchwright.data.arrays import Episodes
from matchwright.data.measures import edge_worths
from matchwright.policies.policy import Policy
from matchwright.policies.rules.fitting import Trials, best_number, fitting_sample


def fit_threshold(policy: Policy, train: Episodes, seed: int) -> Policy:
    sample = fitting_sample(train, seed)
    worths = edge_worths(sample, policy.problem)
    if not np.any(worths > 0):
        return policy
    # Where arrivals far outnumber slots the best cut-off lies in the last percent.
    shares = np.concatenate((np.linspace(0, 0.9, 10), 1 - np.geomspace(0.07, 0.001, 6)))
    grid = [0.0, *np.quantile(worths[worths > 0], shares)]
    trials = Trials(policy, sample)
    return policy.with_settings(cutoff=best_number(grid, lambda cutoff: trials.mean_value(cutoff=cutoff), 4))


def fit_random_threshold(policy: Policy, train: Episodes, _seed: int) -> Policy:
    """Ting and Xiang's Greedy-RT, which needs only the range of the values."""
    worths = edge_worths(train, policy.problem)
    positive = worths[worths > 0]
    if not len(positive):
        return policy
    smallest = float(positive.min())
    return policy.with_settings(cutoff=smallest, levels=math.ceil(math.log1p(positive.max() / smallest)))
