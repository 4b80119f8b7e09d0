from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from matchwright.tuning import Tuner, TuneSettings, TuningError, check_settings, tune
from matchwright.tuning.configs import flatten, nest
from matchwright.tuning.space import Space
from tests.tuning import toys


def mutations(leaf, value, path="v", count=2000):
    config = nest({path: value})
    space = Space(TuneSettings(space=nest({path: leaf})), config)
    codes = space.mutate(space.encode([config] * count), np.random.default_rng(0))
    return [flatten(space.config(config, row))[path] for row in codes]


@pytest.mark.parametrize("path", ["v", "a.b.v"])
@pytest.mark.parametrize(
    ("leaf", "value", "usual"),
    [
        ([3, 4, 8, 10], 4, {3, 4, 8}),
        ([3, 4, 8, 10], 10, {8, 10}),
        ([3, 4, 8, 10], 7, {3, 4, 8, 10}),
        ({"low": 0, "high": 3}, 0, {0, 1}),
        ({"low": 16, "high": 70, "step": 16}, 64, {48, 64}),
        ({"low": 0, "high": 0.3, "step": 0.1}, 0.2, {0.1, 0.2, 0.3}),
        ({"low": 0, "high": 1, "step": 0.5}, 0.3, {0, 0.5, 1}),
        ({"choice": ["a", "b", "c"]}, "a", {"a"}),
        ({"choice": ["a", "b", "c"]}, "z", {"a", "b", "c"}),
    ],
)
def test_a_mutation_stays_near_and_a_value_outside_the_leaf_is_redrawn(path, leaf, value, usual):
    assert {one for one, count in Counter(mutations(leaf, value, path)).items() if count > 120} == usual


def test_the_type_comes_from_the_space_and_zero_moves():
    assert {type(v) for v in mutations({"low": 0.0, "high": 500.0}, 100)} == {float}
    assert {type(v) for v in mutations({"low": 0, "high": 500}, 100.0)} == {int}
    assert {type(v) for v in mutations(lambda rng: rng.choice([10, 100]), 100)} == {int}
    assert 0.5 < np.mean(np.array(mutations({"low": 0, "high": 1, "type": "float"}, 0)) > 0) < 0.6


def test_a_log_range_mutates_by_a_share_of_its_decades():
    decades = np.log10(mutations({"low": 1e-10, "high": 1.0, "log": True}, 1e-5))
    assert np.quantile(decades, [0.25, 0.5, 0.75]) == pytest.approx([-6.1, -5, -3.9], abs=0.15)


def test_steps_are_drawn_evenly_and_exactly():
    space = Space(TuneSettings(space={"v": {"low": 0.1, "high": 0.75, "step": 0.2}}), {})
    counts = Counter(space.config({}, row)["v"] for row in space.draw(2000, np.random.default_rng(0)))
    assert counts == pytest.approx(dict.fromkeys([0.1, 0.3, 0.5, 0.7], 500), abs=60)


@given(st.integers(1, 50), st.integers(1, 50), st.booleans(), st.booleans(), st.integers(-200, 200))
def test_values_stay_within_bounds(low, width, log, whole, value):
    kind = int if whole else float
    values = mutations({"low": kind(low), "high": kind(low + width), "log": log}, value, count=30)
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
        ({"space": {"a": {"b": {"low": 0, "high": 2}}}}, "Write low: 0.0"),
        ({"space": {"a": {"rate": {"low": 0, "high": 1}}}}, r"\{low: 0.0, high: 1.0\}.* write \[0, 1\]"),
        ({"space": {"a": {"b": (1e-4, 0.1)}}}, r"'low': 0.0001, 'high': 0.1.* write \[0.0001, 0.1\]"),
        ({"space": {"a": {"b": (1e-4, 0.1, "log-uniform")}}}, "could be a range or a list"),
        ({"space": {"a": {"b": {"low": 1.0, "high": 2, "step": 3}}}}, r"space\.a\.b: step is 3"),
        ({"space": {"a": {"b": {"choice": [1], "when": "a.rat > 1"}}}}, r"a\.b\.when: .* mean 'a.rate'"),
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
        memory=False,
        space={"a": {"b": {"c": {"low": 1, "high": 10**6}}}},
        explore={"function": explore},
    )
    trials = tune(lambda t: toys.reporting(t.seed)(t), settings, {"calls": 0}).journal.trials
    [child] = [trial for trial in trials if trial.picked == "mutation"]
    [donor] = [trial for trial in trials if trial.name == child.parent]
    assert seen == [{"calls": 0, "a.b.c": child.config["a"]["b"]["c"]}]
    assert child.config["calls"] == 1
    assert child.config["a"] != donor.config["a"]


def test_frozen_and_untuned_keys_travel_with_the_weights_even_when_the_model_steers():
    space = toys.SPACE | {"net": {"width": {"sample": "tests.tuning.toys:draw_even"}}}
    settings = toys.scouting(population=4, space=space, frozen=["net"])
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
    with pytest.raises(TuningError, match=r"no valid config.* 8224 x breaks mix > 2"):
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

    tuner = Tuner(toys.settings(population=4, space={"v": [1, 2, 3, 4]}), valid=valid)
    values = [record.plan.config["v"] for record in tuner.ask()]
    assert sorted(values[:3]) == [1, 2, 4]
    assert values[3] != 3
    assert set(tuner.journal.generations[0].rejected) == {"invalid: three is odd", "a repeat"}


def test_a_key_with_a_dot_of_its_own_stays_whole():
    settings = TuneSettings(population=3, space={"scale": {"layers.0": [1, 2, 3]}})
    configs = [record.plan.config for record in Tuner(settings, {"scale": {"layers.0": 1, "a.b": 0}}).ask()]
    assert sorted(configs, key=str) == [{"scale": {"layers.0": value, "a.b": 0}} for value in (1, 2, 3)]


OPTIMIZERS = {"opt": {"choice": ["adam", "sgd"]}, "momentum": {"low": 0.5, "high": 0.99}}


@pytest.mark.parametrize("options", [{"choice": ["adam", "sgd"]}, ["adam", "sgd"]])
def test_a_constraint_that_shuts_out_an_option_is_refused(options):
    space = OPTIMIZERS | {"opt": options}
    with pytest.raises(
        TuningError, match=r"""space.opt: 'adam' would never be tried.*when: "opt != 'adam'\""""
    ):
        check_settings(TuneSettings(space=space, constraints=["opt == 'sgd' or momentum == 0"]))
    check_settings(TuneSettings(space=space, constraints=["opt == 'sgd' or momentum < 0.505"]))


@pytest.mark.parametrize(
    "base", [None, {"opt": "adam", "lr": 0.1}, {"opt": "adam", "lr": 0.1, "momentum": 0.9}]
)
def test_a_conditional_key_is_there_exactly_when_it_applies(base):
    space = OPTIMIZERS | {
        "lr": {"low": 0.01, "high": 1.0},
        "momentum": OPTIMIZERS["momentum"] | {"when": "opt == 'sgd'"},
        "extra": {"when": "momentum > 0.7", "nesterov": [False, True]},
    }
    settings = toys.scouting(population=4, space=space, constraints=["momentum < 0.9"])
    configs = [trial.config for trial in tune(toys.noise, settings, base).journal.trials]
    assert {tuple(sorted(config.keys() - {"opt", "lr"})) for config in configs} == {
        (),
        ("momentum",),
        ("extra", "momentum"),
    }
    for config in configs:
        assert ("momentum" in config) == (config["opt"] == "sgd")
        assert ("extra" in config) == (0.7 < config.get("momentum", 0) < 0.9)


def test_a_copy_never_gains_or_loses_a_frozen_key_through_its_condition():
    space = {"mix": {"low": 0.0, "high": 1.0}, "width": {"choice": [8, 16], "when": "mix > 0.5"}}
    trials = tune(toys.noise, toys.settings(space=space, frozen=["width"], generations=8)).journal.trials
    widths = {trial.name: trial.config.get("width") for trial in trials}
    assert None in widths.values() and 8 in widths.values()
    assert all(widths[trial.name] == widths[trial.parent] for trial in trials if trial.parent)
