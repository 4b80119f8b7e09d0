import itertools

import numpy as np
import pytest

from matchwright.pipeline.operations.evidence import evidence, is_convincing


def test_the_bets_are_fair_whatever_the_sizes():
    sizes = np.array([1, 30, 0.2, 0, 5, 5, 900, 1])
    wealths = [evidence(sizes * signs) for signs in itertools.product([-1, 1], repeat=len(sizes))]
    assert np.mean(wealths) == pytest.approx(1)


@pytest.mark.parametrize("first_days", [1, 14])
@pytest.mark.parametrize("freedom", [2, 1000])
def test_an_equal_challenger_is_promoted_in_at_most_5_percent_of_30_ticks(first_days, freedom):
    records = np.random.default_rng(0).standard_t(freedom, (400, first_days + 29))
    promoted = [any(is_convincing(gains[: first_days + tick]) for tick in range(30)) for gains in records]
    assert np.mean(promoted) <= 0.05


def test_ten_percent_more_on_nine_days_convinces_though_a_day_may_be_lost():
    records = np.random.default_rng(0).normal(10, 5, (200, 9))
    assert np.mean([is_convincing(gains) for gains in records]) > 0.9
    assert is_convincing([10, 12, 9, -0.5, 11, 8, 10, 12])


def test_the_size_of_a_loss_counts():
    assert is_convincing([1] * 12 + [-0.1])
    assert not is_convincing([1] * 12 + [-15])
    assert not is_convincing([1] * 5)
