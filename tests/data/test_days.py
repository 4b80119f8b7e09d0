from dataclasses import replace
from datetime import UTC, datetime

import numpy as np

from matchwright.data.arrays import SECOND, from_matrices
from matchwright.data.wall_clock import day_means, day_numbers

HOUR = 3600 * SECOND
MIDNIGHT = int(datetime(2025, 11, 3, tzinfo=UTC).timestamp()) * SECOND


def hours(starts, since=MIDNIGHT, length=1):
    start = since + HOUR * np.array(starts)
    return replace(
        from_matrices(np.ones((len(start), 1, 1))), time=start, start=start, end=start + length * HOUR
    )


def test_the_hours_of_a_local_day_share_a_number():
    episodes = hours([3, 4, 23, 24, 50])
    assert day_numbers(episodes).tolist() == [0, 0, 0, 1, 2]
    assert day_numbers(replace(episodes, start=None, end=None)).tolist() == [0, 0, 0, 1, 2]
    assert day_numbers(replace(episodes, time_zone="America/New_York")).tolist() == [0, 0, 1, 1, 2]


def test_episodes_that_overlap_or_have_no_dates_count_one_each():
    for episodes in (
        hours([0, 1, 2], length=2),
        hours([0, 1, 2], since=0),
        from_matrices(np.ones((3, 1, 1))),
    ):
        assert day_numbers(episodes).tolist() == [0, 1, 2]


def test_a_day_is_the_mean_of_its_parts():
    assert day_means(np.array([1.0, 3.0, 7.0]), np.array([0, 0, 2])).tolist() == [2, 7]
