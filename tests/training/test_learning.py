"""Every network and learner learns. On the bait episodes greedy earns a fifth of what patience does."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import Extras, from_matrices
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from matchwright.training.settings import NETWORKS
from tests.training.support import bait_episodes, last_policy, make_trainer, ratio, train

TRAIN, VALIDATION, TEST = bait_episodes(500, 0), bait_episodes(50, 1), bait_episodes(200, 2)
SMALL = {"network": "inv-ff", "hidden": 16, "anchor": False}


def ratios_before_and_after(config, steps):
    trainer = make_trainer(TRAIN, VALIDATION, config)
    untrained = train(trainer, 0).checkpoint
    return [ratio(last_policy(trainer, one), TEST) for one in (untrained, train(trainer, steps).checkpoint)]


@pytest.mark.parametrize("network", [*NETWORKS[1:], "tests.training.support:OwnNetwork"])
def test_each_network_learns_to_pass_the_bait(network):
    config = {
        "policy": {"network": network, "hidden": 16, "anchor": False},
        "optimizer": {"lr": 0.015, "decay": 0.2},
        "learner": {"batch": 64, "variety": 0},  # four arrivals are too few to tell bait from a dear day
    }
    before, after = ratios_before_and_after(config, 8000)
    assert before < 0.7
    assert after > 0.99


@pytest.mark.parametrize(
    "learner",
    [
        *({"baseline": baseline} for baseline in ("none", "average", "greedy", "rollout", "critic")),
        {"n_step": 2},
        {"n_step": 1, "baseline": "critic", "entropy": 0.2},
        {"imitation": 1.0},
        {"imitation": 0.3},
    ],
    ids=str,
)
def test_each_learner_learns_to_pass_the_bait(learner):
    config = {"policy": SMALL, "optimizer": {"lr": 0.015, "decay": 0.2}, "learner": {"batch": 64, **learner}}
    before, after = ratios_before_and_after(config, 8000)
    assert before < 0.7
    assert after > 0.99


@pytest.mark.parametrize("learner", [{"imitation": 1.0}, {"n_step": 2}], ids=str)
def test_a_network_outside_the_kernel_learns_by_other_methods_too(learner):
    config = {
        "policy": {"network": "ff-hist", "hidden": 16, "anchor": False},
        "optimizer": {"lr": 0.02},
        "learner": {"batch": 64, **learner},
    }
    assert ratios_before_and_after(config, 8000)[1] > 0.99


def test_the_price_network_finds_what_no_price_rule_can_on_thick_z():
    problem, settings = Problem("adwords"), GeneratorSettings(name="thick-z", resources=4, arrivals=12)
    episodes, validation, test = (
        generate(settings, problem, 300, 0, s) for s in ("train", "validation", "test")
    )
    trainer = make_trainer(episodes, validation, problem=problem)
    learned = ratio(trainer.export(train(trainer, 20_000).checkpoint), test)
    assert learned > ratio(fit_rule("paced-prices", problem, episodes), test) + 0.05
    assert learned > ratio(fit_rule("least-seen", problem, None), test) - 0.01


@pytest.mark.parametrize("table", ["resource", "arrival", "edge"])
def test_the_price_network_uses_an_extra_column_that_foretells_demand(table):
    def episodes(count, seed):
        is_busy = np.random.default_rng(seed).random(count) < 0.5
        values = np.stack([np.ones(count), np.where(is_busy, 3.0, 0.1)], axis=1)[:, :, None]
        signal = is_busy.repeat(1 if table == "resource" else 2).astype(np.float32)[:, None]
        return replace(from_matrices(values), **{f"{table}_extras": Extras(("busy",), signal)})

    trainer = make_trainer(
        episodes(20_000, 0), episodes(100, 1), {"policy": {"sharpness": 3}, "learner": {"batch": 128}}
    )
    assert ratio(trainer.export(train(trainer, 20_000).checkpoint), episodes(100, 2)) == 1


def test_a_network_plays_the_same_in_other_units():
    settings = GeneratorSettings(name="geometric")
    episodes, test = (generate(settings, Problem(), 500, 0, stream) for stream in ("train", "test"))
    trainer = make_trainer(episodes, test)
    policy = trainer.export(train(trainer, 5000).checkpoint)
    usual, greedy = ratio(policy, test), ratio(fit_rule("greedy", Problem(), None), test)
    for factor in (1000, 0.001):
        assert ratio(policy, replace(test, value=test.value * factor)) > (usual + greedy) / 2


def test_forecast_noise_prepares_a_network_for_an_early_end():
    settings = GeneratorSettings(name="er", resources=5, arrivals=20)
    episodes = generate(settings, Problem(), 2000, 0, "train")
    short = generate(settings.model_copy(update={"arrivals": 11}), Problem(), 500, 0, "test")
    short = replace(short, forecast=np.full(500, 20))
    trainers = [
        make_trainer(episodes, episodes.take(range(500)), {"learner": {"forecast_noise": n}})
        for n in (0, 0.4)
    ]
    exact, prepared = (
        ratio(trainer.export(train(trainer, 20_000).checkpoint), short) for trainer in trainers
    )
    assert prepared > exact + 0.03


@pytest.mark.parametrize("temperature", [0.0, 0.1])
def test_training_under_the_guard_beats_adding_it_afterwards(temperature):
    problem, settings = Problem(), GeneratorSettings(name="er", resources=5, arrivals=30)
    episodes, validation, test = (
        generate(settings, problem, 1000, 0, s) for s in ("train", "validation", "test")
    )
    guard = make_guard(GuardSettings(rho=0.7, largest_value=1), fit_rule("greedy", problem, None), episodes)
    inside = make_trainer(episodes, validation, {"learner": {"guard_temperature": temperature}}, guard=guard)
    outside = make_trainer(episodes, validation)
    trained = inside.export(train(inside, 30_000).checkpoint)
    wrapped = guarded(outside.export(train(outside, 30_000).checkpoint), guard)
    values = rollout(trained, test).value
    assert np.all(values >= 0.7 * rollout(guard.expert, test).value - 1e-9)
    assert values.mean() > rollout(wrapped, test).value.mean()
