"""A learned estimate of what an episode will still earn: a baseline, and the tail of an n-step return."""

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.data.arrays import Floats
from matchwright.policies.networks.modules import feed_forward
from matchwright.policies.simulation import Simulation


class Critic(nn.Module):
    """Sums a term for each resource. It may know greedy's value on the episode, which no choice changes."""

    def __init__(self) -> None:
        super().__init__()
        self.layers = feed_forward(5, 32, 2, 1)

    def forward(self, simulation: Simulation, jobs: np.ndarray, greedy_values: Floats) -> Tensor:
        """[jobs] in units of the mean of `greedy_values`, and 0 for a job that has ended."""
        totals, resources = simulation.ledger.totals[: len(jobs)], simulation.ledger.resources[: len(jobs)]
        is_listed = np.arange(simulation.width) < totals["size"][:, None]
        capacity = np.maximum(totals["capacity"], 1e-300)
        to_come = (jobs["stop"] - jobs["next"]) / np.maximum(jobs["stop"] - jobs["next"] + totals["step"], 1)
        of_episode = (
            to_come,
            totals["used"] / capacity,
            greedy_values[jobs["episode"]] / scale_of(greedy_values),
        )
        columns = (
            resources["left"] / np.maximum(resources["capacity"], 1e-300),
            resources["worth_sum"] / ((resources["seen"] + 1) * simulation.chooser.unit),
            *(column[:, None] for column in of_episode),
        )
        share = resources["capacity"] / capacity[:, None] * is_listed * (to_come > 0)[:, None]
        weight = next(self.parameters())
        rows = torch.from_numpy(np.stack(np.broadcast_arrays(*columns), axis=2)).to(weight)
        return (self.layers(rows)[..., 0] * torch.from_numpy(share).to(weight)).sum(dim=1)


def scale_of(greedy_values: Floats) -> float:
    return float(greedy_values[:1000].mean()) or 1.0
