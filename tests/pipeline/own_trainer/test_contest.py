import pytest

from matchwright.own_trainer import TunedModel
from matchwright.pipeline.own_trainer.contest import compare_scores


@pytest.mark.parametrize(
    ("direction", "ours", "theirs", "won"),
    [
        ("max", [0.9], [0.8], True),
        ("min", [0.9], [0.8], False),
        ("max", [0.8], [0.8], False),
        ("max", [1, 1, 1, 0], [0, 0, 1, 1], False),  # a gain of 0.25, with a standard error of 0.48
        ("min", [1.0, 2.0, 3.0], [1.5, 2.6, 3.4], True),  # 0.5, with one of 0.06
        ("max", [1, 1], [0], False),
    ],
)
def test_a_model_wins_by_a_gain_whose_interval_excludes_0(direction, ours, theirs, won):
    model = TunedModel(b"", {}, "g00-m00", "score", direction, {}, None)
    assert compare_scores(model, ours, theirs, "in the test").won == won
