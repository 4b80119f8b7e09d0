"""Credit from each decision onward, which is less noisy on long episodes than the whole episode's value."""

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats


def onward_advantage(
    gains: Floats, episodes: Episodes, played: np.ndarray, seconds: float | None, rollouts: int
) -> Floats:
    """[jobs, arrivals] the value from each step on, less the mean of the episode's other plays at that step.

    `played` is each job's episode, and the plays of one episode are neighbours. Only the next `seconds`
    count, if given, since a returning resource soon forgets a match. A discount in place of that sharp end
    would hide part of what a long job costs, and teach greed.
    """
    plays = gains.reshape(-1, rollouts, gains.shape[1])
    excess = (plays - plays.mean(axis=1, keepdims=True)) * rollouts / (rollouts - 1)
    so_far = np.pad(excess.cumsum(axis=2), ((0, 0), (0, 0), (1, 0)))
    advantage = so_far[:, :, -1:] - so_far[:, :, :-1]
    if seconds is not None:
        assert episodes.time is not None
        for group, episode in enumerate(played[::rollouts]):
            time = episodes.time[episodes.arrival_start[episode] : episodes.arrival_start[episode + 1]]
            past_reach = np.searchsorted(time, time + round(seconds * SECOND), side="right")
            advantage[group, :, : len(time)] = so_far[group][:, past_reach] - so_far[group, :, : len(time)]
    return advantage.reshape(gains.shape)
