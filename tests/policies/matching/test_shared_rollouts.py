"""Plays that share their work against the same plays, each on its own."""

import numpy as np
import pytest
import torch

from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.guard import make_guard
from matchwright.policies.matching.simulation import TO_THE_END
from matchwright.policies.policy import Policy
from matchwright.policies.settings import GuardSettings
from matchwright.problems import Problem
from matchwright.training.grads import Grads
from matchwright.training.matching import batches
from matchwright.training.matching.loop import take_exploring_starts
from matchwright.training.matching.training_set import MatchingTrainingSet, PolicyTemplate
from matchwright.training.settings import TrainingConfig
from matchwright.training.state import TrainState
from tests.support.small import CASES, small_episodes


def episodes_of(case):
    if case in CASES:
        return small_episodes(case, 30, arrivals=12)
    problem = Problem(returning=True)
    return generate(
        GeneratorSettings(name="couriers", resources=3, arrivals=20), problem, 10, 0, "x"
    ), problem


def one_batch(episodes, problem, network="price", guard=None, credit="episode"):
    """The jobs after their play, and the gradient."""
    config = TrainingConfig(policy={"network": network, "sharpness": 3}, learner={"credit": credit})
    state = TrainState(config, PolicyTemplate(episodes, problem, guard, 0), 0, None)
    with torch.no_grad():
        state.network.head.weight.normal_(0, 0.3)
    pool = MatchingTrainingSet(episodes, problem, guard, config.learner, 0)
    drawn = batches.Batches(state, pool.episodes, pool.expert_choice)
    random = np.random.default_rng(0)
    (jobs,) = drawn.draw(random)
    take_exploring_starts(drawn.simulation, jobs, drawn.rollouts, 0.3, random)
    drawn.rollout(jobs, TO_THE_END)
    drawn.actor.backward(random.normal(size=len(jobs)), 0.1)
    return jobs, Grads.of(state.network)


@pytest.mark.parametrize(
    ("case", "network"), [*((case, "price") for case in [*CASES, "returns"]), ("matching", "inv-ff-hist")]
)
def test_sharing_changes_no_play_and_no_gradient(case, network, monkeypatch):
    shared, gradient = one_batch(*episodes_of(case), network)
    monkeypatch.setattr(batches, "share_rollouts", lambda jobs, plays: None)
    alone, wanted = one_batch(*episodes_of(case), network)

    followers = np.count_nonzero(shared["behind"])
    assert 0 < followers < 7 / 8 * len(shared), "some must follow to the end, and some part ways"
    assert not alone["behind"].any()
    for field in ("value", "log_prob", "entropy", "decisions", "next"):
        assert shared[field].tolist() == alone[field].tolist(), field
    assert (gradient - wanted).norm() < 1e-4 * wanted.norm()


def test_a_guard_and_onward_credit_need_every_play_in_full():
    episodes, problem = episodes_of("matching")
    guard = make_guard(GuardSettings(rho=0.5), Policy("greedy", problem), episodes)
    assert not one_batch(episodes, problem, guard=guard)[0]["later_rollouts"].any()
    assert not one_batch(episodes, problem, credit="onward")[0]["later_rollouts"].any()
