from matchwright.bounds import solve_optima
from matchwright.data.generators import generate_splits
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.problems import Problem
from tests.support.baseline import Baseline


def test_the_speed_baseline_learns_to_wait_for_a_good_value():
    # With one resource and eight values from U(0, 1), taking the first has a ratio of about 0.56.
    settings = GeneratorSettings(name="er", resources=1, arrivals=8, options={"p": 1}, train=4000)
    splits = generate_splits(settings, Problem(), 0)
    baseline = Baseline(splits.train, splits.validation, solve_optima(splits.validation, Problem()).value)
    assert baseline.validation_ratio() < 0.7
    assert sum(baseline.train_batch() for _ in range(60)) == 12_000
    assert 0.88 < baseline.validation_ratio() < 0.96
