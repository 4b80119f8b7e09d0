"""Credit from each decision onward. Later value fades, since a returning resource soon forgets a match."""

import math

import numpy as np

from matchwright.compiled import kernel
from matchwright.episodes.arrays import SECOND, Floats


def onward_advantage(
    gains: Floats, first: np.ndarray, time: np.ndarray, seconds: float, rollouts: int
) -> Floats:
    """[jobs, arrivals] the value from each step on, less the mean of the episode's other plays at that step.

    `first` is each job's first index into `time`. Value fades by 1/e in `seconds`, which may be infinite.
    Plays of one episode are neighbours.
    """
    onward = gains.copy()
    _add_later_gains(onward, np.ascontiguousarray(first), time, 1.0 / (seconds * SECOND))
    plays = onward.reshape(-1, rollouts, onward.shape[1])
    advantage = (plays - plays.mean(axis=1, keepdims=True)) * rollouts / (rollouts - 1)
    return advantage.reshape(onward.shape)


@kernel
def _add_later_gains(onward: Floats, first: np.ndarray, time: np.ndarray, fading: float) -> None:
    for job in range(len(onward)):
        for step in range(onward.shape[1] - 2, -1, -1):
            later = onward[job, step + 1]
            if later != 0.0 and fading > 0.0:  # it is 0 past the episode's end, where there is no time
                later *= math.exp(fading * (time[first[job] + step] - time[first[job] + step + 1]))
            onward[job, step] += later
