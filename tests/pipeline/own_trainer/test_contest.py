import numpy as np
import pytest

from matchwright.own_trainer import TunedModel
from matchwright.pipeline.own_trainer.versions import compare_scores


@pytest.mark.parametrize(
    ("direction", "ours", "theirs", "won"),
    [
        ("max", [0.9], [0.8], True),
        ("max", [0.81], [0.8], False),  # within the finalists' spread
        ("min", [0.9], [0.8], False),
        ("max", [0.8], [0.8], False),
        ("max", [1, 1, 1, 0], [0, 0, 1, 1], False),  # a gain of 0.25, with a standard error of 0.48
        ("min", [1.0, 2.0, 3.0], [1.5, 2.6, 3.4], True),  # 0.5, with one of 0.06
        ("max", [1, 1], [0], False),
    ],
)
def test_a_model_wins_by_a_gain_whose_interval_excludes_0(direction, ours, theirs, won):
    model = TunedModel(b"", {}, "g00-m00", "score", direction, {}, None)
    assert (
        compare_scores(model, ours, theirs, "in the test", [[0.9, 0.89, 0.88], [0.8, 0.79, 0.78]]).won == won
    )


@pytest.mark.parametrize("population", [2, 4, 16])
def test_another_seed_alone_seldom_wins(population):
    model = TunedModel(b"", {}, "g00-m00", "score", "max", {}, None)
    tunings = np.sort(np.random.default_rng(0).normal(size=(400, 2, population)))[..., :-5:-1].tolist()
    wins = [compare_scores(model, ours[:1], theirs[:1], "", [ours, theirs]).won for ours, theirs in tunings]
    assert np.mean(wins) <= 0.05


def test_equal_models_seldom_win_in_30_ticks():
    model = TunedModel(b"", {}, "g00-m00", "score", "max", {}, None)
    histories = np.random.default_rng(0).normal(size=(100, 30, 20)).tolist()
    wins = [
        any(compare_scores(model, ours, [0] * 20, "", [], tick).won for tick, ours in enumerate(history, 1))
        for history in histories
    ]
    assert np.mean(wins) <= 0.1  # 5%, with the error of 100 histories. At a fixed 95% it is a half.


def test_without_a_spread_a_gain_is_left_to_the_user():
    model = TunedModel(b"", {}, "g00-m00", "score", "max", {}, None)
    contest = compare_scores(model, [0.9], [0.8], "in tuning", [[0.9], [0.8]])
    assert (contest.won, contest.is_for_the_user) == (False, True)
