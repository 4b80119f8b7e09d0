import math
import subprocess
import sys
from collections import Counter
from functools import partial

import numpy as np
import pytest

from matchwright.tuning import Tuner, TuneSettings, story, tune
from matchwright.tuning.cost_model import role_of
from tests.tuning import toys

AT_RANDOM = {"cost_model": {"enabled": False}}


@pytest.fixture(scope="module")
def history():
    return [tune(toys.planted, toys.scouting(**AT_RANDOM), seed=seed).journal for seed in (100, 101)]


def first_wave(settings, **more):
    return [record.plan for seed in range(3) for record in Tuner(settings, seed=seed, **more).ask()]


def trending(trend):
    """A trainer whose score follows the steps, with a little luck."""
    return lambda trial: toys.reporting(trend * trial.stop + trial.seed % 97 / 100)(trial)


def mean_quality(trials):
    return np.mean([toys.quality(trial.config) for trial in trials if trial.picked == "model"])


@pytest.mark.parametrize(
    ("role", "names"),
    [
        ("rate", ["lr", "optim.learning_rate", "learningRate", "max_lr", "LR"]),
        ("dropout", ["dropout", "drop_rate", "attn_pdrop", "hidden_dropout_prob"]),
        ("decay", ["weight_decay", "l2", "wd"]),
        ("momentum", ["momentum", "adam_beta1"]),
        ("", ["lr_decay", "min_lr", "adam_beta2", "warmup_steps", "x1", "theta", "lr.colour"]),
    ],
)
def test_a_role_comes_from_the_words_of_a_name(role, names):
    assert [role_of(name) for name in names] == [role] * len(names)


def test_the_shipped_prior_picks_from_the_first_trial_on_by_roles_alone():
    def picks(name):
        plans = first_wave(TuneSettings(space={name: {"low": 1e-5, "high": 1.0, "log": True}}))
        return [np.log10(plan.config[name]) for plan in plans if plan.picked == "model"]

    assert len(picks("learningRate")) == 12 and picks("learningRate") == picks("eta")
    assert -4 < min(picks("eta")) < max(picks("eta")) < -0.5
    assert picks("x") == []


@pytest.mark.parametrize("changes", [{"scouting": False}, {"population": 2}])
def test_the_shipped_prior_picks_only_the_finish_of_a_run_with_no_scouts_to_overrule_it(changes):
    journal = tune(trending(1), toys.scouting(memory=True, **changes)).journal
    assert not journal.scouts()
    assert [entry.steering for entry in journal.generations][:6] == [False] * 6
    assert {one.start for one in journal.trials if one.picked == "model"} == {48, 56}


def test_the_shipped_prior_finishes_a_training_with_a_lower_rate_and_a_larger_batch():
    space = {"lr": {"low": 1e-9, "high": 1.0, "log": True}, "batch": {"low": 1.0, "high": 1e9, "log": True}}
    base = {"lr": 3e-5, "batch": 3e4}
    settings = toys.settings(space=space, memory=True)
    journal = tune(lambda trial: toys.reporting(float(trial.config == base))(trial), settings, base).journal
    donors = {one.name: one.config for one in journal.members(2)}
    copies = [
        one.config for one in journal.members(3) if one.picked == "model" and donors[one.parent] == base
    ]
    assert len(copies) >= 3
    assert all(copy["lr"] < base["lr"] and copy["batch"] > base["batch"] for copy in copies)


def test_a_population_that_stalls_gets_copies_with_lower_rates_before_the_finish():
    def copies(trend):
        trials = tune(trending(trend), toys.scouting(memory=True)).journal.trials
        rates = {one.name: one.config["optimizer"]["lr"] for one in trials}
        picks = [one for one in trials if one.picked == "model" and 0 < one.start < 48]
        return [rates[one.name] < rates[one.parent] for one in picks]

    assert copies(trend=1) == []
    assert np.mean(copies(trend=-1)) > 0.8


def test_with_no_prior_the_runs_own_model_picks_from_the_second_wave_on():
    journal = tune(toys.planted, toys.scouting()).journal
    assert [entry.steering for entry in journal.generations[:5]] == [False, True, True, True, False]
    # A uniform draw averages about -0.8.
    assert mean_quality(journal.members(3)) > -0.15


def test_history_fills_the_first_wave_near_the_optimum_even_beside_the_prior(history):
    plans = first_wave(toys.scouting(memory=True), history=history)
    assert mean_quality(plans) > -0.2
    assert all(plan.predicted_rank is not None for plan in plans)


def test_scouts_overrule_a_misleading_history(history):
    def opposite(trial):
        toys.reporting(-toys.quality(trial.config))(trial)

    journal = tune(opposite, toys.scouting(), history=history).journal
    assert journal.generations[0].trust > 0.7 and journal.generations[3].trust == 0
    # The picks go from one side of a uniform draw's -0.8 to the other.
    assert mean_quality(journal.members(0)) > -0.2 and mean_quality(journal.members(3)) < -1


def test_history_from_another_space_helps_by_name_or_by_role(history, tmp_path):
    for index, journal in enumerate(history):
        journal.save(tmp_path / f"{index}.jsonl")
    space = {"optimizer": {"lr": [1e-5, 1e-4, 1e-3, 1e-2, 0.1, 1.0]}, "new": {"low": 0.0, "high": 1.0}}
    plans = first_wave(toys.settings(space=space), history=sorted(tmp_path.iterdir()))
    assert np.median([plan.config["optimizer"]["lr"] for plan in plans if plan.picked == "model"]) == 0.01
    for name, picked in (("step_size", {"model", "draw"}), ("other", {"draw"})):
        plans = first_wave(toys.settings(space={name: {"low": 0.0, "high": 1.0}}), history=history)
        assert {plan.picked for plan in plans} == picked


def test_it_learns_to_avoid_what_was_infeasible():
    def fragile(trial):
        if trial.config["optimizer"]["lr"] > 0.001:
            trial.infeasible("diverged")
        toys.planted(trial, best=-4)

    picks = [one for one in tune(fragile, toys.scouting()).journal.scouts() if one.picked == "model"]
    assert np.mean([one.ending == "infeasible" for one in picks]) < 0.2  # and 0.6 of random draws


def test_the_story_names_the_settings_that_mattered():
    settings = toys.scouting(space=toys.SPACE | {name: {"low": 0.0, "high": 1.0} for name in "abcd"})
    stories = [story(tune(toys.planted, settings, seed=seed).journal) for seed in range(6)]
    shares = sum((Counter(told["importance"]) for told in stories), Counter())
    assert [key for key, _ in shares.most_common(2)] == ["optimizer.lr", "mix"]
    assert sum(shares[name] for name in "abcd") < 0.1 * shares.total()
    assert np.mean([told["wins_over_random"] for told in stories]) > 0.6


def test_importance_finds_a_choice_and_a_key_that_is_not_always_there_and_nothing_in_noise():
    space = {"kind": {"choice": ["a", "b", "c"]}, "idle": {"low": 0.0, "high": 1.0}}
    space |= {"on": [0, 1], "size": {"low": 0.0, "high": 1.0, "when": "on == 1"}}

    def named(trainer):
        return list(story(tune(trainer, toys.scouting(space=space)).journal)["importance"])

    assert named(lambda trial: toys.reporting(float(trial.config["kind"] == "b"))(trial)) == ["kind"]
    assert named(lambda trial: toys.reporting(trial.config.get("size", 0.5))(trial)) == ["size"]
    assert named(toys.noise) == []


@pytest.mark.parametrize("exponents", [(-20, -12), (-8, 0), (12, 20)])
def test_importance_finds_a_sampled_key_on_any_scale_beside_a_huge_seed(exponents):
    space = {"size": lambda rng: 10 ** rng.uniform(*exponents), "seed": lambda rng: 2**200 * rng.random()}

    def trainer(trial):
        toys.reporting(math.log(trial.config["size"] + 1e-30))(trial)

    assert story(tune(trainer, toys.scouting(space=space)).journal)["importance"] == {"size": 1.0}


def test_nothing_heavy_is_imported_before_the_first_fit(pytestconfig):
    script = (
        "import sys; from tests.tuning import toys; from matchwright.tuning import tune;"
        "tune(toys.planted, toys.settings(generations=1));"
        "print([m for m in ('torch', 'xgboost', 'pandas', 'scipy', 'matplotlib') if m in sys.modules])"
    )
    run = partial(subprocess.run, capture_output=True, text=True, check=True, cwd=pytestconfig.rootpath)
    assert run([sys.executable, "-c", script]).stdout == "[]\n"
