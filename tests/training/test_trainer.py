import copy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from safetensors.numpy import load

from matchwright.errors import InputError
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem
from matchwright.training.interface import Progress
from matchwright.training.matching import batches
from matchwright.training.settings import TrainingConfig, check_training
from matchwright.training.state import TrainState
from matchwright.tuning.checkpoints import pack_checkpoint, read_extra
from matchwright.tuning.trial import NullTrial
from tests.training.support import bait_episodes, last_policy, make_trainer, ratio, train

TRAIN, VALIDATION = bait_episodes(300, 0), bait_episodes(50, 1)
SMALL = {
    "policy": {"network": "inv-ff", "hidden": 8},
    "learner": {"batch": 64},
    "optimizer": {"lr": 0.03, "decay": 0.3},
}
FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.fixture(scope="module")
def trainer():
    return make_trainer(TRAIN, VALIDATION, SMALL)


def weights(checkpoint):
    return np.concatenate(
        [array.ravel() for name, array in sorted(load(checkpoint).items()) if "model/" in name]
    )


@pytest.mark.parametrize("baseline", ["shared", "average", "rollout", "critic"])
@pytest.mark.parametrize("network", ["price", "ff"])
def test_a_run_in_two_parts_equals_an_unbroken_one(trainer, baseline, network):
    config = {"learner": {"baseline": baseline}, "policy": {"network": network}}
    first = NullTrial(config, steps=1536)
    first.stop = 768
    second = NullTrial(config, steps=1536, checkpoint=first.run(trainer).checkpoint)
    second.start = 768
    resumed = weights(second.run(trainer).checkpoint)
    assert not np.array_equal(resumed, weights(first.checkpoint))
    np.testing.assert_array_equal(resumed, weights(train(trainer, 1536, config).checkpoint))


def test_a_batch_in_chunks_gives_the_same_update(trainer, monkeypatch):
    config = {"learner": {"detours": 0}, "policy": {"network": "price", "sharpness": 2}}
    whole = weights(train(trainer, 192, config).checkpoint)
    monkeypatch.setattr(batches, "_BUFFER_ROWS", 240)
    np.testing.assert_allclose(weights(train(trainer, 192, config).checkpoint), whole, atol=1e-4)


def test_the_rate_decays_and_the_norm_is_clipped(trainer):
    reports = []
    trial = NullTrial({"optimizer": {"lr": 0.04, "decay": 1 / 16, "max_norm": 0.001}}, steps=256)
    trial.report_progress = lambda step, metrics: reports.append(metrics)
    trial.run(trainer)
    assert [report["learning_rate"] for report in reports] == pytest.approx([0.04, 0.02, 0.01, 0.005])
    assert all(report["grad_norm"] > 0.002 for report in reports)
    assert [report["grad_norm_clipped"] for report in reports] == pytest.approx([0.001] * 4, rel=1e-3)
    assert trial.metrics["grad_max/head"] >= trial.metrics["grad_mean/head"] > 0


def test_a_layer_scaled_by_zero_does_not_move(trainer):
    start = train(trainer, 64, {"optimizer": {"layer_scale": {"layers.0": 0}}}).checkpoint
    before, after = (
        load(start),
        load(train(trainer, 256, {"optimizer": {"layer_scale": {"layers.0": 0}}}, start).checkpoint),
    )
    np.testing.assert_array_equal(
        after["model/network.layers.0.weight"], before["model/network.layers.0.weight"]
    )
    assert not np.array_equal(after["model/network.head.weight"], before["model/network.head.weight"])


@pytest.mark.parametrize("network", ["price", "inv-ff", "ff"])
def test_divergence_ends_the_trial_as_infeasible(network):
    trainer = make_trainer(TRAIN, VALIDATION, {"policy": {"network": network}})
    policy = trainer.export(train(trainer, 0).checkpoint)
    broken = replace(policy, arrays={name: array * np.nan for name, array in policy.arrays.items()})
    trial = NullTrial(steps=100, checkpoint=trainer.checkpoint_from(broken))
    trial.start = 1
    trial.run(trainer)
    assert trial.ending == "infeasible"
    assert "diverged" in trial.reason


def test_the_best_model_survives_worse_training(trainer):
    good = train(trainer, 8000).checkpoint
    spoilt = train(
        trainer, 2000, {"learner": {"imitation": 1, "skip_weight": 0}, "optimizer": {"lr": 0.3}}, good
    )
    assert ratio(last_policy(trainer, spoilt.checkpoint), VALIDATION) < 0.5
    assert ratio(trainer.export(spoilt.checkpoint), VALIDATION) == 1


@pytest.mark.parametrize(
    ("episodes", "loss", "is_kept"), [(100, 0.01, True), (100, 0.03, False), (10, 0.01, False)]
)
def test_later_weights_are_kept_unless_clearly_worse(trainer, episodes, loss, is_kept):
    state = TrainState(trainer._config, trainer._template, 0, None)
    state.consider(np.full(episodes, 0.5))
    later = 0.5 - loss + np.resize([0.1, -0.1], episodes)  # with 100, a standard error of 0.01
    earlier = state.best
    state.consider(later)
    assert (state.best is not earlier) == is_kept


def test_slight_losses_in_a_row_are_each_compared_with_the_best(trainer):
    state = TrainState(trainer._config, trainer._template, 0, None)
    state.consider(np.full(100, 0.5))
    kept = []
    for losses in range(1, 6):  # each is 0.8 standard errors below the best, more than the one before
        earlier = state.best
        state.consider(0.5 - 0.008 * losses + np.resize([0.1, -0.1], 100) * (-1) ** losses)
        kept.append(state.best is not earlier)
    assert kept == [True, True, False, False, False]


def test_a_warm_start_follows_the_resources_ids():
    source = make_trainer(TRAIN, VALIDATION, {"policy": {"sharpness": 2}})
    policy = last_policy(source, train(source, 2000).checkpoint)
    target = make_trainer(replace(TRAIN, resource_ids=("new", "0")), VALIDATION)
    started = target.export(target.checkpoint_from(policy)).arrays
    assert policy.arrays["embedding"][0].any()
    np.testing.assert_array_equal(started["embedding"], [np.zeros(32), policy.arrays["embedding"][0]])
    np.testing.assert_array_equal(started["layers.0.weight"][:, -1], policy.arrays["layers.0.weight"][:, -2])
    with pytest.raises(InputError, match="does not have the shape"):
        make_trainer(TRAIN, VALIDATION, SMALL).checkpoint_from(policy)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        ({"learner": {"device": "cuda:63"}}, "learner.device: torch finds no 'cuda:63'"),
        ({"optimizer": {"layer_scale": {"heed": 0}}}, "no layer 'heed'"),
        ({"policy": {"network": "tests.training.support:ForgetsTheSkip"}}, "then one for skipping"),
    ],
)
def test_a_mistake_is_named(trainer, config, message):
    with pytest.raises(InputError, match=message):
        train(trainer, 64, config)


def test_what_cannot_work_is_refused_with_what_would(trainer):
    changing = replace(TRAIN, resource=TRAIN.resource.copy())
    changing.resource[:2] = 1, 0
    with pytest.raises(InputError, match=r"same resources in every episode.*price, inv-ff"):
        check_training(TrainingConfig(policy={"network": "ff"}), Problem(), changing)
    with pytest.raises(InputError, match="Did you mean 'gnn-hist'"):
        check_training(TrainingConfig(policy={"network": "gnnhist"}), Problem())
    with pytest.raises(InputError, match="plays only the roster"):
        rollout(trainer.export(train(trainer, 1, {"policy": {"network": "ff"}}).checkpoint), changing)


def test_it_steps_as_torchs_adam_does_and_goes_on_from_the_state_that_releases_kept(trainer):
    config = TrainingConfig(**SMALL | {"optimizer": {"lr": 0.03, "max_norm": 1e9}})
    state = TrainState(config, trainer._template, 0, None)
    twin = copy.deepcopy(state._model)
    optimizer = torch.optim.Adam(twin.parameters(), 0.03, (config.optimizer.momentum, 0.999), fused=True)
    for step in range(4):
        if step == 2:
            released = pack_checkpoint(twin, optimizer, random_state=False)
            state = TrainState(config, trainer._template, 0, released)
        for ours, theirs in zip(state.network.parameters(), twin.network.parameters(), strict=True):
            ours.grad = torch.randn_like(ours)
            theirs.grad = ours.grad.clone()
        state.begin_batch(Progress(0, 1, 1, lambda *_: False))
        state.update()
        optimizer.step()
        assert all(map(torch.equal, state.network.parameters(), twin.network.parameters()))
    assert {float(count) for *_, count in read_extra(state.checkpoint(4))["adam"].values()} == {4}


@pytest.mark.parametrize("version", [1, 3])
def test_a_stored_checkpoint_exports_and_trains_on_with_adams_state(trainer, version):
    stored = (FIXTURES / f"training-checkpoint-v{version}" / "checkpoint.safetensors").read_bytes()
    assert ratio(trainer.export(stored), VALIDATION) == 1
    trained = train(trainer, 128, checkpoint=stored)
    assert trained.metrics["ratio"] == 1
    assert all(updates > 128 / 64 for *_, updates in read_extra(trained.checkpoint)["adam"].values())
