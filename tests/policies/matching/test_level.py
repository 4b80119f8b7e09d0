"""A network meets values that its training data never had."""

from dataclasses import replace

import numpy as np
import pytest

from matchwright.data.arrays import from_matrices
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem
from tests.training.support import make_trainer, train

GREEDY = Policy("greedy", Problem())


def values(count, seed):
    random, shape = np.random.default_rng(seed), (count, 40, 6)
    return np.where(random.random(shape) < 0.4, random.uniform(0.05, 1.0, shape), np.nan)


@pytest.fixture(scope="module")
def network():
    trainer = make_trainer(from_matrices(values(500, 0)), from_matrices(values(50, 1)))
    return trainer.export(train(trainer, 20_000).checkpoint)


@pytest.mark.parametrize("level", [0.3, 0.6, 1, 3, 1000])
def test_it_beats_greedy_at_any_level_of_values(network, level):
    episodes = from_matrices(level * values(200, 2))
    assert rollout(network, episodes).value.mean() > 1.05 * rollout(GREEDY, episodes).value.mean()


def test_one_spike_does_not_set_the_scale(network):
    spiked = values(200, 2)
    spiked[:, 3, 0] = 500.0
    episodes = from_matrices(spiked)
    ours, greedys = (rollout(policy, episodes).gain for policy in (network, GREEDY))
    assert ours[ours < 500].sum() > 1.05 * greedys[greedys < 500].sum()


def test_an_edge_that_cannot_be_taken_has_no_influence(network):
    episodes = from_matrices(values(50, 2), capacity=[0, 1, 1, 1, 1, 1])
    raised = replace(episodes, value=np.where(episodes.edge_resource == 0, 9999.0, episodes.value))
    assert rollout(network, raised).choice.tolist() == rollout(network, episodes).choice.tolist()
