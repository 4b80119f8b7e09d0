"""The engine's gradient against autograd through a plain rollout, one step at a time."""

import numpy as np
import pytest
import torch

from matchwright.data.arrays import SKIP, from_matrices
from matchwright.policies.matching.simulation import TO_THE_END, Simulation, feature_names
from matchwright.policies.rollout_buffer import NO_BUFFER, SAMPLE
from matchwright.problems import Problem
from matchwright.training.grads import Grads
from matchwright.training.matching.batches import KernelActor
from matchwright.training.matching.training_set import PolicyTemplate
from matchwright.training.models import build_model, weights_of
from matchwright.training.settings import NetworkSettings

EPISODES, ARRIVALS, RESOURCES = 6, 9, 3
SHARPNESS, ENTROPY = 1.5, 0.3
_random = np.random.default_rng(0)
VALUES = _random.uniform(0.2, 1, (EPISODES, ARRIVALS, RESOURCES))
VALUES[_random.random(VALUES.shape) < 0.3] = np.nan
WEIGHTS = _random.normal(size=EPISODES)
CAPACITY = 2


def engine_gradient(network, thinning=0.0, seeds=range(EPISODES), hidden=20):
    episodes = from_matrices(VALUES, CAPACITY)
    template, settings = (
        PolicyTemplate(episodes, Problem(), None, 0),
        NetworkSettings(network=network, hidden=hidden, anchor=False),
    )
    torch.manual_seed(0)
    model = build_model(template, settings)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_(0, 0.2)
    simulation = Simulation(
        template.policy(settings, weights_of(model)), episodes, env_count=len(seeds), keep_log=True
    )
    sharpness = SHARPNESS if network == "price" else 1.0
    simulation.buffer = NO_BUFFER._replace(mode=SAMPLE, sharpness=sharpness, thinning=thinning)
    actor = KernelActor(model, simulation)
    which = np.arange(len(seeds)) % EPISODES
    jobs = simulation.make_jobs(which, list(seeds), side_by_side=True)
    actor.begin(jobs)
    actor.rollout(jobs, TO_THE_END)
    actor.backward(WEIGHTS[which], ENTROPY)
    gradient = Grads.of(model)
    model.zero_grad()
    return model, simulation, gradient


def plain_gradient(model, simulation, logits_of):
    """`logits_of(episode, step, legal resources, capacity left, gains so far)` ends with the skip's logit."""
    objective = 0
    for episode, choices in enumerate(simulation.log["choice"].reshape(EPISODES, ARRIVALS)):
        left, gains = np.full(RESOURCES, CAPACITY), []
        for step, choice in enumerate(choices):
            legal = [r for r in range(RESOURCES) if left[r] and not np.isnan(VALUES[episode, step, r])]
            if legal:
                chances = torch.distributions.Categorical(logits=logits_of(episode, step, legal, left, gains))
                picked = torch.tensor([*legal, SKIP].index(choice))
                objective = (
                    objective + WEIGHTS[episode] * chances.log_prob(picked) + ENTROPY * chances.entropy()
                )
            if choice != SKIP:
                left[choice] -= 1
                gains.append(VALUES[episode, step, choice])
    objective.backward()
    return Grads.of(model)


def assert_same(ours, theirs):
    assert theirs.norm() > 0.1
    assert (ours - theirs).norm() < 1e-4 * theirs.norm()


@pytest.mark.parametrize("hidden", [20, 45])
def test_the_price_networks_gradient_is_autograds(hidden):
    model, simulation, gradient = engine_gradient("price", hidden=hidden)
    policy, rows = simulation.policy, iter(torch.from_numpy(simulation.buffer.rows))
    rate, exponent = policy.settings["rate"], policy.settings["exponent"]

    def logits_of(episode, step, legal, left, _gains):
        to_come, logits = ARRIVALS - step, []
        for resource in legal:
            row = next(rows)
            assert row[feature_names(policy).index("used/1")] == pytest.approx(1 - left[1] / CAPACITY)
            anchor = (
                policy.fitted["prices"][resource]
                * (CAPACITY * to_come / ARRIVALS / left[resource]) ** exponent
            )
            output = model(row[None], torch.tensor([resource]))[0]
            price = (1 - to_come**-2) * (anchor + (anchor / 2 + rate / 4) * output)
            logits.append(SHARPNESS * (VALUES[episode, step, resource] - price) / rate)
        return torch.stack([*logits, torch.zeros(())])

    assert_same(gradient, plain_gradient(model, simulation, logits_of))


def test_inv_ff_hists_features_and_gradient_are_those_of_a_plain_rollout():
    model, simulation, gradient = engine_gradient("inv-ff-hist")
    unit = simulation.policy.settings["unit"]

    def logits_of(episode, step, legal, left, gains):
        seen, taken = VALUES[episode, : step + 1] / unit, np.array(gains or [0.0]) / unit
        used, mean_gain = len(gains) / (RESOURCES * CAPACITY), seen[step, legal].mean()
        history = [step / ARRIVALS, taken.mean() * used, taken.mean(), taken.var(), taken.min(), taken.max()]
        history += [(step - len(gains)) / max(step, 1), used]
        rows = []
        for resource in legal:
            past = seen[~np.isnan(seen[:, resource]), resource]
            offer = [seen[step, resource], 1 / CAPACITY, left[resource] / CAPACITY, 1, mean_gain, 0]
            rows.append([*offer, past.mean(), past.var(), len(past) / (step + 1), *history])
        rows.append([0, 0, 0, 0, mean_gain, 1, 0, 0, 0, *history])
        return model(torch.tensor(rows, dtype=torch.float32), None)

    assert_same(gradient, plain_gradient(model, simulation, logits_of))


def test_thinning_keeps_fewer_rows_and_the_same_mean_gradient():
    _, whole, exact = engine_gradient("price", 0.0, range(48_000))
    _, thinned, estimate = engine_gradient("price", 1.0, range(48_000))
    assert thinned.buffer.length[0] < 0.6 * whole.buffer.length[0]
    assert (estimate - exact).norm() < 0.1 * exact.norm()
