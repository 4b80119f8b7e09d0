import itertools

import numpy as np
import pytest

from matchwright.pipeline.matching.contest import CONVINCING, LEAST_LOSS, evidence

EQUAL = {
    "normal": lambda random, size: random.normal(0, 0.03, size),
    "wide": lambda random, size: random.normal(0, 0.5, size),
    "heavy tails": lambda random, size: 0.05 * random.standard_t(2, size),
    "rare losses": lambda random, size: random.choice([0.01, -0.09], size, p=[0.9, 0.1]),
    "the worst losses": lambda random, size: random.choice([0.05, -0.125], size, p=[5 / 7, 2 / 7]),
    "rare wins": lambda random, size: random.choice([0.45, -0.05], size, p=[0.1, 0.9]),
    "lognormal losses": lambda random, size: 0.01 * (np.exp(0.5) - random.lognormal(0, 1, size)),
}


def is_convincing(gains, worst_loss=0.0):
    return evidence(gains, worst_loss) >= CONVINCING


def test_the_bets_are_at_best_fair_on_symmetric_gains_of_any_size():
    sizes = np.array([0.01, 0.3, 0.002, 0, 0.05, 0.05, 9, 1])
    assert np.mean([evidence(sizes * signs) for signs in itertools.product([-1, 1], repeat=8)]) <= 1


@pytest.mark.parametrize("gain", [0.001, 0.05, 2])
@pytest.mark.parametrize("known", [0, 0.45, 1])
def test_the_bets_are_at_best_fair_on_any_skew_within_the_worst_loss(gain, known):
    loss = max(known, LEAST_LOSS)
    chance_of_loss = gain / (gain + loss)
    assert chance_of_loss * evidence([-loss], known) + (1 - chance_of_loss) * evidence([gain], known) <= 1


@pytest.mark.parametrize("name", EQUAL)
def test_an_equal_challenger_is_promoted_in_at_most_5_percent_of_histories(name):
    records = EQUAL[name](np.random.default_rng(0), (200, 43))
    assert np.any([is_convincing(records[:, :days]) for days in range(5, 44)], axis=0).mean() <= 0.05


@pytest.mark.parametrize(("gain", "loss"), [(0.05, 0.45), (0.11, 0.99)])
def test_so_is_one_with_rare_heavy_losses_that_a_replay_has_shown(gain, loss):
    records = np.random.default_rng(0).choice([gain, -loss], (1000, 43), p=[0.9, 0.1])
    assert np.any([is_convincing(records[:, :days], loss) for days in range(5, 44)], axis=0).mean() <= 0.05


@pytest.mark.parametrize(("gain", "noise", "days"), [(0.05, 0.025, 14), (0.1, 0.04, 9), (0.01, 0.1, 3000)])
def test_a_better_challenger_convinces(gain, noise, days):
    records = np.random.default_rng(0).normal(gain, noise, (200, days))
    assert is_convincing(records).mean() > 0.9


def test_the_size_of_a_loss_counts():
    assert is_convincing([0.1] * 12 + [-0.01])
    assert not is_convincing([0.1] * 12 + [-1.5])
    assert not is_convincing([0.9] * 4)
