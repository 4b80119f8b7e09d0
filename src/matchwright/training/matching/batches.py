"""Draw batches of episodes, roll them out without autograd, and then differentiate them in one pass."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor, nn

from matchwright.compiled import plain_array
from matchwright.data.arrays import Episodes, Indices
from matchwright.data.measures import edge_counts
from matchwright.policies.matching.loop import share_rollouts
from matchwright.policies.matching.networks import Inputs, NetworkController, Observation, legal_scores
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.rollout_buffer import IMITATE, NO_BUFFER, SAMPLE, make_rollout_buffer
from matchwright.problems import Trait
from matchwright.training.interface import DivergedError
from matchwright.training.models import RowNetwork
from matchwright.training.state import TrainState

_BUFFER_ROWS = 2**19
_CELLS_KEPT = 2**25
_CELLS_A_PASS = 2**18
_SAMPLING = ("mode", "sharpness", "thinning", "skip_weight")


def _weights_of(weight: np.ndarray, jobs: np.ndarray, steps: np.ndarray) -> np.ndarray:
    return (weight[jobs] if weight.ndim == 1 else weight[jobs, steps]).astype(np.float32)


class KernelActor:
    """Draws the choices of a network that runs in the kernel, and keeps what their gradient needs.

    An actor draws as the simulation's buffer says. It can play `most_jobs` at once in bounded memory.
    """

    def __init__(self, model: RowNetwork, simulation: Simulation) -> None:
        self._model, self._simulation, episodes = model, simulation, simulation.episodes
        most_rows = max(int((edge_counts(episodes) + episodes.arrival_counts).max()), 1)
        self.most_jobs, self._most_rows = max(1, _BUFFER_ROWS // most_rows), most_rows

    def begin(self, jobs: np.ndarray) -> None:
        """Open the jobs' episodes."""
        simulation, rows = self._simulation, len(jobs) * self._most_rows
        if len(simulation.buffer.rows) < rows:
            sampling = {name: getattr(simulation.buffer, name) for name in _SAMPLING}
            simulation.buffer = make_rollout_buffer(rows, simulation.perceptron.inputs)._replace(**sampling)
        simulation.begin(jobs)

    def rollout(self, jobs: np.ndarray, arrivals: int) -> None:
        """Move the jobs on by this many `arrivals`."""
        simulation = self._simulation
        simulation.perceptron = self._model.packed(len(simulation.chooser.prices))
        simulation.buffer.length[0] = 0
        simulation.advance(jobs, arrivals)

    def backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        """Add the last rollout's gradient of sum(weight x log P(choice)) + entropy weight x entropy.

        The weights are [jobs], or [jobs, arrivals] for credit that differs from step to step.
        """
        buffer = self._simulation.buffer
        kept = slice(int(buffer.length[0]))
        slope = _weights_of(weight, buffer.job[kept], buffer.step[kept]) * buffer.log_prob_slope[kept]
        slope += entropy_weight * buffer.entropy_slope[kept]
        self._model.backpropagate(buffer, slope)


class TorchActor(NetworkController):
    """The same for a network that runs in torch, and so steers its simulation."""

    def __init__(self, model: nn.Module, simulation: Simulation) -> None:
        super().__init__(model)
        self._simulation, simulation.controller = simulation, self
        self._steps: list[tuple[np.ndarray, np.ndarray, np.ndarray, Inputs]] = []
        self._cells = simulation.width * (8 + getattr(model, "graph_window", 0))
        self.most_jobs = max(
            1, _CELLS_KEPT // max(self._cells * int(simulation.episodes.arrival_counts.max()), 1)
        )

    def begin(self, jobs: np.ndarray) -> None:
        self._random = np.random.default_rng(int(jobs["seed"][0]))
        self._simulation.begin(jobs)

    def rollout(self, jobs: np.ndarray, arrivals: int) -> None:
        self._steps = []
        for _ in range(min(arrivals, int((jobs["stop"] - jobs["next"]).max()))):
            self._simulation.advance(jobs, self.steer(self._simulation, jobs))

    def pick(
        self,
        simulation: Simulation,
        jobs: np.ndarray,
        choosing: np.ndarray,
        inputs: Inputs,
        scores: Tensor,
    ) -> np.ndarray:
        log_probs = scores.log_softmax(dim=1)
        logs, rows = log_probs.cpu().numpy(), np.arange(len(choosing))
        if self._simulation.buffer.mode == IMITATE:
            labels = simulation.chooser.given[jobs["next"][choosing]]
            picks = np.where((labels >= 0) & np.isfinite(logs[rows, labels]), labels, simulation.width)
        else:
            picks = np.argmax(logs + self._random.gumbel(size=logs.shape), axis=1)
        jobs["log_prob"][choosing] += logs[rows, picks]
        jobs["entropy"][choosing] += _entropy(log_probs).cpu().numpy()
        jobs["decisions"][choosing] += 1
        self._steps.append((choosing, simulation.states.totals["step"][choosing], picks, inputs))
        return picks

    def backward(self, weight: np.ndarray, entropy_weight: float) -> None:
        if not self._steps:
            return
        jobs, steps, picks, inputs = zip(*self._steps, strict=True)
        observations, anchors = zip(*inputs, strict=True)
        seen = Observation(*map(torch.cat, zip(*observations, strict=True)))
        picked, weights = (
            np.concatenate(picks),
            _weights_of(weight, np.concatenate(jobs), np.concatenate(steps)),
        )
        if self._simulation.buffer.mode == IMITATE:
            weights[picked == self._simulation.width] *= self._simulation.buffer.skip_weight
        on_device = [torch.from_numpy(column).to(seen.legal.device) for column in (picked, weights)]
        columns = (*on_device, torch.cat(anchors), *seen)
        size = max(1, _CELLS_A_PASS // self._cells)
        for chosen, factor, anchor, *part in zip(*(column.split(size) for column in columns), strict=True):
            log_probs = legal_scores(self.module, Observation(*part), anchor).log_softmax(dim=1)
            objective = factor @ log_probs.gather(1, chosen[:, None])[:, 0]
            (objective + entropy_weight * _entropy(log_probs).sum()).backward()


def _entropy(log_probs: Tensor) -> Tensor:
    return -(log_probs.exp() * log_probs.nan_to_num(neginf=0.0)).sum(dim=1)


_EDGES_AN_EPISODE = 150
"""A batch of longer episodes than this is cut to the same number of edges."""


class Batches:
    """A batch is `size` rollouts of the network in a `state`. Those of one episode are neighbours.

    The network draws its own choices, under its guard if it has the `expert_choice`. Or it imitates `labels`.
    """

    def __init__(
        self,
        state: TrainState,
        episodes: Episodes,
        expert_choice: Indices | None,
        labels: Indices | None = None,
    ) -> None:
        settings, network = state.config.learner, state.network
        length = max(len(episodes.value) / len(episodes) / _EDGES_AN_EPISODE, 1.0)
        self.rollouts = settings.rollouts if settings.baseline == "shared" and labels is None else 1
        self.size = max(1, round(settings.batch / length / self.rollouts)) * self.rollouts
        policy = state.policy().unguarded() if expert_choice is None else state.policy()
        self.simulation = simulation = Simulation(
            policy, episodes, env_count=self.size, expert_choice=expert_choice
        )
        simulation.chooser = simulation.chooser._replace(given=plain_array(labels, np.int32))
        temperature = settings.guard_temperature * simulation.chooser.unit
        simulation.guard = simulation.guard._replace(temperature=temperature)
        simulation.buffer = NO_BUFFER._replace(
            mode=SAMPLE if labels is None else IMITATE,
            sharpness=state.config.policy.sharpness if policy.name == "price" else 1.0,
            thinning=settings.thinning,
            skip_weight=settings.skip_weight,
        )
        simulation.fix_types(simulation.make_jobs([], []))
        self.actor = (
            KernelActor(network, simulation)
            if isinstance(network, RowNetwork)
            else TorchActor(network, simulation)
        )
        self.is_to_go = settings.uses_return_to_go(policy.problem.has(Trait.DURATIONS))
        reads_every_state = policy.guard is not None or settings.uses_critic or self.is_to_go
        self._shares_rollouts = isinstance(network, RowNetwork) and not reads_every_state

    def draw(self, random: np.random.Generator) -> Iterator[np.ndarray]:
        """One batch's jobs, opened, in parts that fit the bound on memory."""
        episodes = random.integers(len(self.simulation.episodes), size=self.size // self.rollouts)
        episodes, seeds = episodes.repeat(self.rollouts), random.integers(2**63, size=self.size)
        part_size = max(1, self.actor.most_jobs // self.rollouts) * self.rollouts
        for first in range(0, self.size, part_size):
            part = slice(first, first + part_size)
            jobs = self.simulation.make_jobs(episodes[part], seeds[part], side_by_side=True)
            if self._shares_rollouts:
                share_rollouts(jobs, self.rollouts)
            self.actor.begin(jobs)
            yield jobs

    def rollout(self, jobs: np.ndarray, arrivals: int) -> None:
        """Move the jobs on by this many `arrivals`. For the return-to-go, each step's gain is kept."""
        if self.is_to_go:
            longest = int(self.simulation.episodes.arrival_counts[jobs["episode"]].max())
            self.simulation.buffer = self.simulation.buffer._replace(gains=np.zeros((len(jobs), longest)))
        self.actor.rollout(jobs, arrivals)
        if jobs["diverged"].any():
            raise DivergedError("a score was not a number")
