import numpy as np
import pytest

from matchwright.data.arrays import from_matrices
from matchwright.data.resample import resampled


def days(count, arrivals, capacity=1.0):
    """Values rise through each day, and their last digits say which day it was."""
    values = np.arange(arrivals)[None, :, None] + np.arange(count)[:, None, None] / 1000 + 1
    return from_matrices(values, capacity)


def test_enough_short_episodes_are_left_alone():
    train = days(50, 10)
    assert resampled(train, 50, 10**6, 0, window=10) is train


def test_few_episodes_are_kept_and_topped_up_with_their_own_arrivals_near_their_own_time():
    train = days(3, 100)
    pool = resampled(train, 40, 10**6, 0)
    values = pool.value.reshape(40, 100)
    np.testing.assert_array_equal(values[:3].ravel(), train.value)
    assert np.isin(values, train.value).all()
    assert len(np.unique(values, axis=0)) == 40
    assert np.abs(values - np.arange(100)).max() < 25


def test_days_that_differ_are_not_mixed():
    values = np.random.default_rng(0).uniform(1, 2, (4, 600, 1)) * 10.0 ** np.arange(4)[:, None, None]
    pool = resampled(from_matrices(values), 12, 10**6, 0).value.reshape(12, 600)
    assert np.all(pool.max(axis=1) < 2 * pool.min(axis=1))


def test_long_episodes_are_scaled_down_with_their_capacity():
    pool = resampled(days(2, 1000, capacity=105), 400, 10**6, 0, window=100)
    assert set(pool.arrival_counts) == set(pool.forecast) == {100}
    assert set(pool.capacity) == {10, 11}
    assert pool.capacity.mean() == pytest.approx(10.5, abs=0.1)


def test_a_window_leaves_a_resource_a_few_slots():
    assert set(resampled(days(2, 1000, capacity=6), 4, 10**6, 0, window=10).capacity) == {3}
