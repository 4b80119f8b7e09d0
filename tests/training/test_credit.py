import numpy as np

from matchwright.training.matching.loop import return_to_go_advantage
from tests.support.timed import jobs

EPISODE = jobs(times=[0, 10, 20, 100], values=[[1]] * 4, durations=5)
GAINS = np.array([[4.0, 0.0, 0.0, 1.0], [0.0, 3.0, 2.0, 0.0]])


def test_a_choice_is_credited_with_what_follows_less_what_the_other_play_earned():
    advantage = return_to_go_advantage(GAINS, EPISODE, np.array([0, 0]), None, rollouts=2)
    assert advantage.tolist() == [[0, -4, -1, 1], [0, 4, 1, -1]]


def test_only_the_value_within_the_horizon_counts():
    advantage = return_to_go_advantage(GAINS, EPISODE, np.array([0, 0]), 10.0, rollouts=2)
    assert advantage[0].tolist() == [1, -5, -2, 1]
