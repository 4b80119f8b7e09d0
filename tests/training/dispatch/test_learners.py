"""The dispatch network's gradient against autograd through a plain rollout, one request at a time."""

import numpy as np
import torch

from matchwright.policies.dispatch.run import BootstrapDays
from matchwright.policies.dispatch.value_function import FEATURES, TABLE
from matchwright.training.dispatch.loop import HORIZON_FACTOR, FleetCredit
from matchwright.training.grads import Grads
from matchwright.training.models import RowNetwork
from matchwright.training.settings import TrainingConfig
from tests.support.cities import fitted, mornings

PLAYS = 3
CONFIG = TrainingConfig(
    learner={"batch": 1, "rollouts": PLAYS, "entropy": 0.3, "thinning": 0, "horizon": 1},
    policy={"sharpness": 3},
)


def plain_play(run, network, job):
    """The gain, the log-probability of the choice and the entropy at each request."""
    steps = []
    for request in range(job["next"][0], job["stop"][0]):
        offers_before, job["stop"] = job["offers"][0], request + 1
        run.advance(job)
        count, entry = job["offers"][0] - offers_before, run.log[job["entry"][0] - 1]
        offers, states = run.offers[:count].copy(), run.scorer.states[: 2 * count].copy()
        rows = torch.tensor(run.scorer.rows[: 2 * count])
        by_table = rows[:, TABLE] + run.scorer.table.usual_worth
        worth = torch.tensor(states["weight"]) * (by_table + network(rows, torch.tensor(states["place"])))
        scores = torch.tensor(offers["gain"] / job["unit"][0]) + worth[1::2] - worth[::2]
        logits = run.buffer.sharpness * torch.cat((scores, torch.zeros(1)))
        chances = torch.distributions.Categorical(logits=logits)
        picked = torch.tensor([*offers["vehicle"], -1].index(entry["choice"]))
        steps.append((torch.tensor(entry["gain"]), chances.log_prob(picked), chances.entropy()))
    return torch.stack([torch.stack(column) for column in zip(*steps, strict=True)])


def test_the_fleets_gradient_is_autograds():
    policy, days = fitted("price"), mornings(20, "train")
    network = RowNetwork(len(FEATURES), 8, 1, 6)
    network.load_state_dict({name: torch.tensor(array) for name, array in policy.arrays.items()})
    run = BootstrapDays(policy, days)
    credit = FleetCredit(CONFIG, run, network)
    credit.learn(np.random.default_rng(0), update=lambda: None)
    ours = Grads.of(network)
    network.zero_grad()

    jobs, table = run.draw_days(1, np.random.default_rng(0), PLAYS), run.scorer.table
    run.buffer.length[0] = 0
    plays = [plain_play(run, network, jobs[play : play + 1]) for play in range(PLAYS)]
    gain, log_prob, entropy = torch.stack(plays, dim=1)
    lead = (run.requests["time"][:, None] - run.requests["time"]) / table.job_time
    onward = gain @ torch.tensor(np.tril(np.exp(-abs(lead) / HORIZON_FACTOR))) / table.unit
    advantage = onward - (onward.sum(dim=0) - onward) / (PLAYS - 1)
    (-(advantage.detach() * log_prob + 0.3 * entropy).sum() / PLAYS).backward()
    theirs = Grads.of(network)
    assert theirs.norm() > 0.1 and (ours - theirs).norm() < 1e-3 * theirs.norm()
