import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matchwright.tuning import Tuner, TuneSettings, TuningError, check_settings, tune
from matchwright.tuning.configs import flatten, nest
from matchwright.tuning.space import Space
from tests.tuning import toys


def mutations(leaf, value, path="v", redraw=0.0, count=200):
    config = nest({path: value})
    space = Space(TuneSettings(space=nest({path: leaf}), explore={"redraw": redraw}), config)
    codes = space.mutate(space.encode([config] * count), np.random.default_rng(0))
    return [space.decode(row)[path] for row in codes]


@pytest.mark.parametrize("path", ["v", "a.b.v"])
@pytest.mark.parametrize(
    ("leaf", "value", "expected"),
    [
        ([3, 4, 8, 10], 4, {3, 8}),
        ([3, 4, 8, 10], 3, {3, 4}),
        ([3, 4, 8, 10], 10, {8, 10}),
        ([3, 4, 8, 10], 7, {3, 4, 8, 10}),
        ({"low": 1, "high": 1000}, 100, {80, 120}),
        (lambda rng: rng.choice([10, 100]), 100, {80, 120}),
        ({"low": 1, "high": 110}, 100, {80, 110}),
        ({"low": 0, "high": 9}, 0, {0, 1}),
        ({"low": 0, "high": 9}, 1, {0, 2}),
        ({"low": 0, "high": 9}, 2, {1, 3}),
        ({"low": -9, "high": 9}, -1, {0, -2}),
        ({"choice": ["a", "b", "c"]}, "a", {"a"}),
        ({"choice": ["a", "b", "c"]}, "z", {"a", "b", "c"}),
    ],
)
def test_explore_without_redraw(path, leaf, value, expected):
    assert set(mutations(leaf, value, path)) == expected


def test_the_type_comes_from_the_space_and_a_float_zero_moves():
    assert {type(v) for v in mutations({"low": 0.0, "high": 500.0}, 100)} == {float}
    assert {type(v) for v in mutations({"low": 0, "high": 500}, 100.0)} == {int}
    assert {round(v, 9) for v in mutations({"low": 0, "high": 1, "type": "float"}, 0)} == {0, 0.1}


def test_a_quarter_are_redrawn_on_the_log_scale():
    values = np.array(mutations({"low": 1e-6, "high": 1.0, "log": True}, 0.5, redraw=0.25, count=4000))
    redrawn = values[~np.isin(values, [0.4, 0.6])]
    assert len(redrawn) / len(values) == pytest.approx(0.25, abs=0.03)
    assert np.median(np.log10(redrawn)) == pytest.approx(-3, abs=0.3)


@given(st.integers(1, 50), st.integers(1, 50), st.booleans(), st.booleans(), st.integers(-200, 200))
def test_values_stay_within_bounds(low, width, log, whole, value):
    kind = int if whole else float
    values = mutations({"low": kind(low), "high": kind(low + width), "log": log}, value, redraw=0.3, count=30)
    assert all(low <= one <= low + width and type(one) is kind for one in values)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"space": {"a": {"b": 3}}}, r"space\.a\.b: 3 is not a leaf"),
        ({"space": {"a": {"b": []}}}, r"space\.a\.b: \[\] offers no values"),
        ({"space": {"a": {"b": {"low": 2, "high": 1}}}}, r"space\.a\.b: low is 2 and high is 1"),
        ({"space": {"a": {"b": {"low": "1e-3", "high": 1}}}}, r"space\.a\.b: low is '1e-3'"),
        ({"space": {"a": {"b": {"low": 0.0, "hihg": 1}}}}, "Did you mean 'high'"),
        ({"space": {"a": {"b": {"low": 0.0, "high": 1, "log": True}}}}, "low is 0.0 on a log scale"),
        ({"space": {"a": {"b": {"low": 0, "high": 1}}}}, "Write low: 0.0"),
        ({"space": {"a": {"b": [float("nan")]}}}, r"space\.a\.b: nan cannot go in a journal"),
        ({"space": {"a": {"b": lambda: 1}}}, "must take a NumPy Generator"),
        ({"space": {"a": {"b": {"sample": "no_such_module:f"}}}}, r"space\.a\.b: cannot import"),
        ({"space": {"a": {"b": [1], "rat": [1]}}}, r"space\.a\.rat: .* Did you mean 'a.rate'"),
        ({"frozen": ["a.rat"]}, "frozen: .* Did you mean 'a.rate'"),
        ({"constraints": ["a.rat < 1"]}, r"constraints\[0\]: .* Did you mean 'a.rate'"),
        ({"constraints": ["print(1)"]}, "is not allowed"),
        ({"constraints": ["a.b <"]}, "cannot read"),
        ({"early_stopping": {"rule": "medain"}}, "early_stopping.rule: 'medain'"),
    ],
)
def test_a_mistake_names_its_place(changes, message):
    with pytest.raises(TuningError, match=message):
        check_settings(TuneSettings(**changes), {"a": {"b": 0.5, "rate": 1}})


def test_a_custom_explore_function_runs_once_last_on_the_whole_config():
    seen = []

    def explore(config, rng):
        seen.append(flatten(config))
        return config | {"calls": config["calls"] + 1}

    settings = TuneSettings(
        population=2,
        generations=2,
        space={"a": {"b": {"c": {"low": 1, "high": 10**6}}}},
        explore={"function": explore, "redraw": 0},
    )
    trials = tune(lambda t: toys.reporting(t.seed)(t), settings, {"calls": 0}).journal.trials
    [child] = [trial for trial in trials if trial.picked == "mutation"]
    [donor] = [trial for trial in trials if trial.name == child.parent]
    assert seen == [{"calls": 0, "a.b.c": child.config["a"]["b"]["c"]}]
    assert child.config["calls"] == 1
    assert child.config["a"] != donor.config["a"]


def test_frozen_and_untuned_keys_travel_with_the_weights_even_when_the_model_steers():
    space = toys.SPACE | {"net": {"width": {"sample": "tests.tuning.toys:draw_even"}}}
    settings = toys.settings(space=space, frozen=["net"])
    history = [tune(toys.planted, settings, seed=seed).journal for seed in (1, 2)]
    trials = {t.name: t for t in tune(toys.planted, settings, {"note": "x"}, history=history).journal.trials}
    children = [trial for trial in trials.values() if trial.parent and trial.picked == "model"]
    assert children
    assert all(child.config["net"] == trials[child.parent].config["net"] for child in children)
    assert len({trial.config["net"]["width"] for trial in trials.values()}) > 1
    assert all(trial.config["note"] == "x" for trial in trials.values())


def test_a_warm_start_keeps_the_shape_and_the_base_config_is_a_member():
    settings = TuneSettings(space={"width": [8, 16, 32], "lr": {"low": 0.1, "high": 1.0}}, frozen=["width"])
    records = Tuner(settings, {"width": 24, "lr": 5.0}, start=b"earlier").ask()
    assert {(record.plan.config["width"], record.checkpoint) for record in records} == {(24, b"earlier")}
    assert [r.plan.config for r in records if r.plan.picked == "base"] == [{"width": 24, "lr": 5.0}]


def test_a_constraint_that_is_never_true_gives_counts():
    with pytest.raises(TuningError, match=r"no valid config.* 7680 x breaks mix > 2"):
        Tuner(toys.settings(constraints=["mix > 2"])).ask()


def test_a_constraint_true_once_in_a_thousand_gives_a_valid_population():
    journal = tune(
        toys.planted, toys.settings(constraints=["abs(mix - 0.5) < 0.0005"], generations=2)
    ).journal
    assert len({trial.config["mix"] for trial in journal.members(0)}) == 8
    assert all(abs(trial.config["mix"] - 0.5) < 0.0005 for trial in journal.trials)
    assert journal.generations[0].rejected["breaks abs(mix - 0.5) < 0.0005"] > 2000


def test_the_callers_check_filters_and_a_small_space_repeats_only_when_it_must():
    def valid(config):
        if config["v"] == 3:
            raise ValueError("three is odd")

    tuner = Tuner(TuneSettings(population=4, space={"v": [1, 2, 3, 4]}), valid=valid)
    values = [record.plan.config["v"] for record in tuner.ask()]
    assert sorted(values[:3]) == [1, 2, 4]
    assert values[3] != 3
    assert set(tuner.journal.generations[0].rejected) == {"invalid: three is odd", "a repeat"}


def test_a_key_with_a_dot_of_its_own_stays_whole():
    settings = TuneSettings(population=3, space={"scale": {"layers.0": [1, 2, 3]}})
    configs = [record.plan.config for record in Tuner(settings, {"scale": {"layers.0": 1, "a.b": 0}}).ask()]
    assert sorted(configs, key=str) == [{"scale": {"layers.0": value, "a.b": 0}} for value in (1, 2, 3)]
