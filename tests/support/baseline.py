"""The speed baseline: the usual research design, written plainly in PyTorch.

Dense tensors, loaded beforehand; one autograd step per arrival, which scores every resource. The network is
inv-ff-hist, and the settings are the best that Alomrani, Moravej and Khalil found for it (CORL, TMLR 2022).
"""

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.data.arrays import Episodes, Floats, owners

BATCH = 200
HIDDEN = 100
LEARNING_RATE = 0.006
DECAY, EPISODES_PER_DECAY = 0.97, 20_000
AVERAGE = 0.8
ENTROPY = 0.0006
MAX_NORM = 1.0
FEATURES = 14
_MASKED = -1e6


class Baseline:
    """REINFORCE on matching episodes of one size, with capacities and uses of 1."""

    def __init__(
        self, train: Episodes, validation: Episodes, validation_optimum: Floats, seed: int = 0
    ) -> None:
        self.scale = float(train.value.max())
        self.train, self.validation = _dense(train, self.scale), _dense(validation, self.scale)
        self.validation_optimum = validation_optimum
        self.random = torch.Generator().manual_seed(seed)
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(seed)
            self.network = nn.Sequential(
                nn.Linear(FEATURES, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, HIDDEN),
                nn.ReLU(),
                nn.Linear(HIDDEN, 1),
            )
        self.optimizer = torch.optim.Adam(self.network.parameters(), LEARNING_RATE)
        self.schedule = torch.optim.lr_scheduler.StepLR(self.optimizer, EPISODES_PER_DECAY // BATCH, DECAY)
        self.average: Tensor | None = None
        self.waiting: list[Tensor] = []

    def train_batch(self) -> int:
        """Make one update, and return how many episodes it took."""
        values, is_edge = self.train
        if not self.waiting:
            self.waiting = list(torch.randperm(len(values), generator=self.random).split(BATCH))
        batch = self.waiting.pop(0)
        earned, log_likelihood, entropy = self._play(values[batch], is_edge[batch], sample=True)
        mean = earned.mean()
        self.average = mean if self.average is None else AVERAGE * self.average + (1 - AVERAGE) * mean
        loss = -((earned - self.average) * log_likelihood + ENTROPY * entropy).mean()
        self.optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), MAX_NORM)
        self.optimizer.step()
        self.schedule.step()
        return len(batch)

    def validation_ratio(self) -> float:
        """The mean ratio when every decision takes the best score."""
        with torch.no_grad():
            batches = zip(*(tensor.split(BATCH) for tensor in self.validation), strict=True)
            earned = torch.cat([self._play(values, is_edge, sample=False)[0] for values, is_edge in batches])
        optimum = self.validation_optimum
        ratios = np.divide(earned.numpy() * self.scale, optimum, out=np.ones(len(optimum)), where=optimum > 0)
        return float(ratios.mean())

    def _play(self, values: Tensor, is_edge: Tensor, sample: bool) -> tuple[Tensor, Tensor, Tensor]:
        """Each episode's value, the log-likelihood of its choices, and their entropy."""
        count, arrivals, options = values.shape
        is_skip = torch.zeros(count, options)
        is_skip[:, 0] = 1
        taken = torch.zeros(count, options, dtype=torch.bool)
        total, squares, degree = torch.zeros(3, count, options).unbind()
        earned, earned_squares, matches, least, greatest, log_likelihood, entropy = torch.zeros(
            7, count
        ).unbind()
        for step in range(arrivals):
            value, has_edge = values[:, step], is_edge[:, step]
            total, squares, degree = total + value, squares + value**2, degree + has_edge
            mean, accepted_mean = total / degree.clamp(min=1), earned / matches.clamp(min=1)
            per_resource = [
                value,
                is_skip,
                mean,
                squares / degree.clamp(min=1) - mean**2,
                degree / (step + 1),
            ]
            per_episode = [
                value.mean(dim=1),
                torch.full((count,), step / arrivals),
                earned / (options - 1),
                accepted_mean,
                earned_squares / matches.clamp(min=1) - accepted_mean**2,
                least,
                greatest,
                (step - matches) / max(step, 1),
                matches / (options - 1),
            ]
            shared = torch.stack(per_episode, dim=1)[:, None].expand(-1, options, -1)
            scores = self.network(torch.cat((torch.stack(per_resource, dim=2), shared), dim=2)).squeeze(2)
            log_chance = scores.masked_fill(taken | ~has_edge, _MASKED).log_softmax(dim=1)
            if sample:
                chance = log_chance.exp()
                choice = chance.detach().multinomial(1, generator=self.random)
                log_likelihood = log_likelihood + log_chance.gather(1, choice).squeeze(1)
                entropy = entropy - (chance * log_chance).sum(dim=1)
            else:
                choice = log_chance.argmax(dim=1, keepdim=True)
            gain, is_match = value.gather(1, choice).squeeze(1), choice.squeeze(1) > 0
            taken = taken.scatter(1, choice, is_match[:, None])
            least = torch.where(is_match & ((matches == 0) | (gain < least)), gain, least)
            greatest = torch.maximum(greatest, gain)
            earned, earned_squares, matches = earned + gain, earned_squares + gain**2, matches + is_match
        return earned, log_likelihood, entropy


def _dense(episodes: Episodes, scale: float) -> tuple[Tensor, Tensor]:
    """Values and edges as [episode, arrival, option], where option 0 is a skip."""
    is_one_size = np.ptp(episodes.arrival_counts) == 0 and np.ptp(episodes.resource_counts) == 0
    if not is_one_size or np.any(episodes.capacity != 1) or np.any(episodes.use != 1):
        raise ValueError("The baseline needs episodes of one size, with every capacity and use equal to 1.")
    shape = (len(episodes), int(episodes.arrival_counts[0]), int(episodes.resource_counts[0]) + 1)
    cells = owners(episodes.edge_start) * shape[2] + episodes.edge_resource + 1
    values, is_edge = np.zeros(shape, np.float32), np.zeros(shape, bool)
    values.ravel()[cells], is_edge.ravel()[cells] = episodes.value / scale, True
    is_edge[:, :, 0] = True
    return torch.from_numpy(values), torch.from_numpy(is_edge)
