"""Networks as users write them, and their mistakes."""

import numpy as np
import pytest
import torch
from torch import nn

from matchwright.errors import InputError
from matchwright.policies.store import read_policy, save_policy
from tests.training.support import OwnNetwork, bait_episodes, make_trainer, ratio, train

TRAIN, VALIDATION = bait_episodes(300, 0), bait_episodes(50, 1)


class Elaborate(OwnNetwork):
    """Has dropout, buffers, tied and frozen weights, and the names that rules give their arrays."""

    def __init__(self, hidden, layers):
        super().__init__(hidden, layers)
        self.norm, self.dropout, self.tied = nn.BatchNorm1d(7), nn.Dropout(), self.score
        self.norm.requires_grad_(False)
        self.prices = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("table", torch.ones(7, dtype=torch.bool))

    def forward(self, seen):
        resources = self.dropout(self.norm(seen.resources.mT).mT) * self.table
        return self.prices * super().forward(seen._replace(resources=resources))


class Weightless(nn.Module):
    def __init__(self, hidden, layers):
        super().__init__()


class Frozen(OwnNetwork):
    def __init__(self, hidden, layers):
        super().__init__(hidden, layers)
        self.requires_grad_(False)


class Lazy(OwnNetwork):
    def __init__(self, hidden, layers):
        super().__init__(hidden, layers)
        self.score = nn.LazyLinear(1)


class TakesNoSize(OwnNetwork):
    def __init__(self):
        super().__init__(4, 1)


class SinglePrecision(OwnNetwork):
    def forward(self, seen):
        return super().forward(seen._replace(resources=seen.resources.float()))


class ReturnsTwo(OwnNetwork):
    def forward(self, seen):
        return super().forward(seen), None


@pytest.fixture(scope="module")
def trainer():
    config = {
        "policy": {"network": f"{__name__}:Elaborate", "hidden": 16},
        "optimizer": {"lr": 0.03, "decay": 0.3},
        "learner": {"batch": 64},
    }
    return make_trainer(TRAIN, VALIDATION, config)


def test_an_elaborate_network_learns_is_stored_and_starts_another_run(trainer, tmp_path):
    policy = trainer.export(train(trainer, 4000).checkpoint)
    save_policy(policy, tmp_path / "policy")
    started = trainer.export(trainer.checkpoint_from(read_policy(tmp_path / "policy")))
    np.testing.assert_equal(started.arrays, policy.arrays)
    assert started.arrays["prices"] != 1
    assert ratio(started, VALIDATION) == 1


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("Weightless", "no parameter to train"),
        ("Frozen", "no parameter to train"),
        ("Lazy", "lazy layer"),
        ("TakesNoSize", r"__init__\(self, hidden, layers\)"),
        ("SinglePrecision", r"x\.to\(seen\.resources\)"),
        ("ReturnsTwo", "returned a tuple"),
    ],
)
def test_a_mistake_in_a_network_is_named(trainer, name, message):
    with pytest.raises(InputError, match=message):
        train(trainer, 64, {"policy": {"network": f"{__name__}:{name}"}})


def test_a_frozen_layer_cannot_be_scaled(trainer):
    with pytest.raises(InputError, match="no layer 'norm' to train"):
        train(trainer, 64, {"optimizer": {"layer_scale": {"norm": 2}}})
