import re
from dataclasses import replace

import numpy as np
import pytest
from safetensors.numpy import save

from matchwright.errors import InputError
from matchwright.policies.guard import make_guard
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from tests.training.support import bait_episodes, make_trainer, train

TRAIN, VALIDATION = bait_episodes(300, 0), bait_episodes(50, 1)


@pytest.fixture(scope="module")
def source():
    """A trainer, and a checkpoint whose best weights all differ."""
    trainer = make_trainer(TRAIN, VALIDATION)
    policy, random = trainer.export(train(trainer, 0).checkpoint), np.random.default_rng(0)
    arrays = {name: random.normal(size=array.shape) for name, array in policy.arrays.items()}
    return trainer, trainer.checkpoint_from(replace(policy, arrays=arrays))


@pytest.mark.parametrize("is_guarded", [False, True])
def test_a_checkpoint_from_other_data_is_paired_by_name(source, is_guarded):
    trainer, checkpoint = source
    old = trainer.export(checkpoint)
    guard = make_guard(GuardSettings(rho=0.5 * is_guarded), fit_rule("greedy", old.problem, None), TRAIN)
    target = make_trainer(replace(TRAIN, resource_ids=("new", "0")), VALIDATION, guard=guard)
    new = target.export(target.checkpoint_from(target.export(checkpoint))).arrays
    np.testing.assert_array_equal(new["embedding"], [np.zeros(32), old.arrays["embedding"][0]])
    columns = old.arrays["layers.0.weight"]  # the last two are the shares used of "0" and "1"
    unknown = np.zeros((32, 6 * is_guarded + 1))
    np.testing.assert_array_equal(
        new["layers.0.weight"], np.hstack([columns[:, :-2], unknown, columns[:, -2:-1]])
    )


@pytest.mark.parametrize("size", [{"layers": 1}, {"layers": 3}, {"hidden": 16}], ids=str)
def test_a_start_of_another_size_is_refused(source, size):
    trainer, checkpoint = source
    with pytest.raises(InputError, match="does not have the shape"):
        make_trainer(TRAIN, VALIDATION, {"policy": size}).checkpoint_from(trainer.export(checkpoint))


def test_a_newer_damaged_or_foreign_checkpoint_is_refused(source):
    trainer, checkpoint = source
    with pytest.raises(InputError, match=r"version 9.*Upgrade"):
        trainer.export(re.sub(rb'version\\": \d', rb'version\\": 9', checkpoint))
    for unusable in (b"", checkpoint[:-9], save({"weight": np.ones(2)})):
        with pytest.raises(InputError, match="start: checkpoint: it is damaged"):
            trainer.export(unusable)


def test_weights_for_other_inputs_never_reach_the_kernel(source):
    trainer, checkpoint = source
    with pytest.raises(InputError, match="weights for 22 inputs, and its settings describe 28"):
        rollout(trainer.export(checkpoint).with_settings(sees_guard=True), VALIDATION)


@pytest.mark.parametrize("network", ["inv-ff-hist", "ff-hist", "gnn-hist"])
def test_an_untrained_network_decides_as_its_anchor(network):
    episodes = bait_episodes(60, 0)
    trainer = make_trainer(episodes, episodes, {"policy": {"network": network}})
    untrained, rule = (
        trainer.export(train(trainer, 0).checkpoint),
        fit_rule("paced-prices", Problem(), episodes),
    )
    assert rollout(untrained, episodes).choice.tolist() == rollout(rule, episodes).choice.tolist()


def test_weights_that_learned_without_an_anchor_go_on_without_one():
    episodes, network = bait_episodes(60, 0), {"network": "inv-ff", "hidden": 8}
    earlier = make_trainer(episodes, episodes, {"policy": network | {"anchor": False}})
    checkpoint, later = train(earlier, 64).checkpoint, make_trainer(episodes, episodes, {"policy": network})
    for start in (checkpoint, later.checkpoint_from(earlier.export(checkpoint))):
        assert "anchor_weight" not in later.export(train(later, 64, checkpoint=start).checkpoint).settings
