import numpy as np
import pytest

from matchwright.errors import InputError
from matchwright.policies.rollout import rollout
from matchwright.policies.store import fingerprint
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import make_trainer
from matchwright.tuning.trial import NullTrial
from tests.support.cities import DISPATCH, fitted, mornings

TRAIN, HELD_OUT = mornings(20, "train"), mornings(200, "validation")


def trainer_with(**config):
    greedy = rollout(fitted("greedy"), HELD_OUT).value
    return make_trainer(TRAIN, HELD_OUT, greedy, DISPATCH, None, TrainingConfig(**config), 0)


@pytest.fixture(scope="module")
def trainer():
    return trainer_with()


def trained(trainer, steps, seed=0):
    return trainer.export(NullTrial(steps=steps, seed=seed).run(trainer).checkpoint)


def test_the_network_learns_to_beat_the_rule_that_it_starts_as(trainer):
    network, rule = (rollout(policy, HELD_OUT).value for policy in (trained(trainer, 6000), fitted("supply")))
    gains = network - rule
    assert gains.mean() > 2 * gains.std() / np.sqrt(len(gains))


def test_training_depends_on_the_seed_alone(trainer):
    start = trainer.carry_on(trained(trainer, 200), TrainingConfig(), 200)
    again = trainer.carry_on(trained(trainer, 200), TrainingConfig(), 200)
    other = trainer.carry_on(trained(trainer, 200, seed=1), TrainingConfig(), 200)
    assert fingerprint(start) == fingerprint(again) != fingerprint(other)


def test_training_on_gives_the_mean_of_the_weights_along_the_way(monkeypatch):
    def set_the_bias(_training_set, state, progress):
        for bias in (1.0, 2.0, 6.0):
            state.network.head.bias.data.fill_(bias)
            progress.advance(1, progress.stop, {})

    monkeypatch.setattr("matchwright.training.trainer.DispatchTrainingSet.train", set_the_bias)
    policy, config = fitted("price"), TrainingConfig(policy={"hidden": 8, "layers": 1})
    arrays = trainer_with(policy={"hidden": 8, "layers": 1}).carry_on(policy, config, 3).arrays
    assert arrays["head.bias"] == pytest.approx([3])
    assert np.array_equal(arrays["head.weight"], policy.arrays["head.weight"])


def test_a_start_from_a_policy_keeps_its_decisions():
    trainer, policy = trainer_with(policy={"hidden": 8, "layers": 1}), fitted("price")
    start = trainer.export(trainer.checkpoint_from(policy))
    assert np.array_equal(rollout(start, HELD_OUT).choice, rollout(policy, HELD_OUT).choice)


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (
            {"policy": {"network": "ff"}},
            "policy.network: dispatch cannot be trained with ff. Set it to price",
        ),
        ({"learner": {"baseline": "critic"}}, "learner.baseline: .* Set it to shared"),
        ({"learner": {"imitation": 0.5}}, "learner.imitation: .* Set it to 0"),
    ],
)
def test_settings_that_dispatch_lacks_are_refused(config, message):
    with pytest.raises(InputError, match=message):
        trainer_with(**config)
