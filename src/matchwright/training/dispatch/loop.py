"""The dispatch network's training loop: first it learns what vehicles are worth, then how to earn most.

The two phases credit a decision with what came after it in different ways. Each turns a batch of bootstrap
days into updates. With moves there is one phase, which credits phantom vehicles.
"""

import math
from collections import deque
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

from matchwright.compiled import kernel
from matchwright.data.arrays import Episodes, Floats
from matchwright.environments.dispatch.step import MOST_OFFERS
from matchwright.policies.dispatch.loop import make_transitions
from matchwright.policies.dispatch.rules import sample_worths
from matchwright.policies.dispatch.run import BootstrapDays, ticks_an_episode
from matchwright.policies.dispatch.value_function import FEATURES
from matchwright.policies.rollout_buffer import SAMPLE, make_rollout_buffer
from matchwright.training.dispatch.days import ForecastDays
from matchwright.training.dispatch.phantoms import phantom_steps
from matchwright.training.interface import DivergedError, Progress
from matchwright.training.models import RowNetwork
from matchwright.training.settings import TrainingConfig
from matchwright.training.state import TrainState


def vehicle_share(days: Episodes) -> float:
    """The share of a run on these `days` that credits single vehicles.

    The larger the fleet, the less its earnings say about any one decision. And crediting the fleet takes
    several plays of a whole day for each update, of which very long days would allow too few.
    """
    by_fleet = np.interp(days.resource_counts.mean(), (30, 100, 1000), (0.08, 0.3, 1.0))
    by_length = np.interp(days.arrival_counts.mean(), (10_000, 50_000), (0.0, 1.0))
    return float(max(by_fleet, by_length))


def train(state: TrainState, days: Episodes, progress: Progress) -> None:
    """Update the `state`'s network until the trial ends, on batches that are drawn from the real `days`."""
    network = state.network
    assert isinstance(network, RowNetwork)
    policy, variety = state.policy(), state.config.learner.variety
    phases: list[tuple[Callable[..., VehicleCredit | FleetCredit | PhantomCredit], int]] = [
        (VehicleCredit, round(progress.total * vehicle_share(days))),
        (FleetCredit, progress.stop),
    ]
    if policy.problem.moves:
        phases = [(partial(PhantomCredit, progress=progress), progress.stop)]
    run = (ForecastDays if policy.problem.moves else BootstrapDays)(policy, days, variety)
    for credit, until in phases:
        learner = credit(state.config, run, network)
        while progress.is_before(until):
            random = state.begin_batch(progress, learner.rate_factor)
            learner.learn(random, state.update)
            progress.advance(learner.batch, until, learner.metrics | state.metrics)


_REQUESTS_AN_EPISODE = 16
"""A batch of longer episodes than this is cut to the same number of requests."""

_ROWS_AN_UPDATE = 2048

# With moves
_TICKS_A_BATCH, _RECENT_BATCHES = 300, 8
_PHANTOMS_A_ROLLOUT, _ROWS_AN_EPISODE = 4, 2  # for each of `learner.rollouts` and of `learner.batch`
_USES = 2.0  # of each step, in updates
_FIRST_TRACE, _LAST_TRACE = 0.3, 0.02
"""In horizons. A long trace soon brings worths to their level, and a short one is far less noisy."""

_SHARPNESS_FACTOR, HORIZON_FACTOR = 0.5, 1.5
"""With each learner's `rate_factor`, these make the defaults that all problems share suit dispatch."""


class _Credit:
    def __init__(self, config: TrainingConfig, run: BootstrapDays, network: RowNetwork) -> None:
        self._config, self._run, self._network = config, run, network
        length = max(float(run.episodes.arrival_counts.mean()) / _REQUESTS_AN_EPISODE, 1.0)
        self._plays = config.learner.batch / length
        self.metrics: dict[str, float] = {}

    def _load_weights(self) -> None:
        slots = len(self._run.policy.settings["places"]) + 1
        self._run.scorer = self._run.scorer._replace(network=self._network.packed(slots))

    def _tensors(self, *columns: np.ndarray) -> list[torch.Tensor]:
        device = self._network.head.weight.device
        return [torch.from_numpy(np.ascontiguousarray(column)).to(device) for column in columns]

    def _check(self, jobs: np.ndarray) -> None:
        if jobs["diverged"].any():
            raise DivergedError("a score was not a number")


class VehicleCredit(_Credit):
    """Temporal differences: a vehicle's worth is moved towards what it added from then on."""

    rate_factor = 1.0

    @property
    def batch(self) -> int:
        return max(1, round(self._plays))

    def learn(self, random: np.random.Generator, update: Callable[[], None]) -> None:
        """Learn from one batch that `random` draws. `update` applies the gradient gathered so far."""
        run = self._run
        self._load_weights()
        jobs = run.draw_days(self.batch, random)
        states, rows, target = sample_worths(run, jobs, len(run.log), random)
        self._check(jobs)
        correction = (target - states["worth"]).astype(np.float32)
        slots = run.scorer.slot[states["place"]].astype(np.int64)
        columns = self._tensors(rows, slots, states["weight"].astype(np.float32), correction)
        updates, squares = max(1, round(len(rows) / _ROWS_AN_UPDATE)), 0.0
        parts = zip(*(column.tensor_split(updates) for column in columns), strict=True)
        for features, slot, weight, wanted in parts:
            loss = (weight * self._network(features, slot) - wanted).square().sum()
            (loss / math.sqrt(_ROWS_AN_UPDATE)).backward()
            squares += loss.item()
            update()
        self.metrics = {"value": float(jobs["value"].mean()), "loss": squares / max(len(rows), 1)}


class PhantomCredit(_Credit):
    """Temporal differences for a fleet that moves: a worth is moved towards what a phantom added there.

    One day's phantoms share its luck, so each update draws from the last few batches.
    """

    rate_factor = 0.4

    def __init__(
        self, config: TrainingConfig, run: BootstrapDays, network: RowNetwork, progress: Progress
    ) -> None:
        super().__init__(config, run, network)
        self._progress = progress
        self.batch = max(1, round(_TICKS_A_BATCH / ticks_an_episode(run.episodes, run.problem)))
        self._recent: deque[list[np.ndarray]] = deque(maxlen=_RECENT_BATCHES)

    def learn(self, random: np.random.Generator, update: Callable[[], None]) -> None:
        """Learn from one batch that `random` draws. `update` applies the gradient gathered so far."""
        run, learner = self._run, self._config.learner
        self._load_weights()
        jobs = run.draw_days(self.batch, random)
        trace = _FIRST_TRACE * (_LAST_TRACE / _FIRST_TRACE) ** (self._progress.step / self._progress.total)
        steps, rows = phantom_steps(run, jobs, learner.rollouts * _PHANTOMS_A_ROLLOUT, trace)
        self._check(jobs)
        slots = run.scorer.slot[steps["place"]].astype(np.int64)
        self._recent.append(
            [rows, slots, steps["weight"].astype(np.float32), steps["target"].astype(np.float32)]
        )
        columns = [np.concatenate(column) for column in zip(*self._recent, strict=True)]
        size, squares = _ROWS_AN_EPISODE * learner.batch, []
        for _ in range(math.ceil(_USES * len(columns[0]) / _RECENT_BATCHES / size)):
            drawn = random.integers(len(columns[0]), size=size)
            features, slot, weight, target = self._tensors(
                *(column.take(drawn, axis=0) for column in columns)
            )
            loss = (weight * self._network(features, slot) - target).square().mean()
            loss.backward()
            squares.append(loss.item())
            update()
        self.metrics = {"value": float(jobs["value"].mean()), "loss": sum(squares) / max(len(squares), 1)}


class FleetCredit(_Credit):
    """REINFORCE: a choice gets what the fleet earned from then on, less what other plays of that day did."""

    rate_factor = 0.5

    @property
    def batch(self) -> int:
        rollouts = self._config.learner.rollouts
        return max(1, round(self._plays / rollouts)) * rollouts

    def learn(self, random: np.random.Generator, update: Callable[[], None]) -> None:
        """Learn from one batch that `random` draws. `update` applies the gradient gathered so far."""
        run, learner = self._run, self._config.learner
        self._load_weights()
        jobs = run.draw_days(self.batch // learner.rollouts, random, learner.rollouts)
        days = jobs[:: learner.rollouts].copy()
        self._clear_buffer()
        run.advance(jobs)
        self._check(jobs)

        table, buffer, length = run.scorer.table, run.buffer, int(run.buffer.length[0])
        horizon = learner.horizon * HORIZON_FACTOR
        advantage = np.empty(len(run.log))
        _fleet_advantage(
            advantage, days, run.requests, run.log, learner.rollouts, 1 / (horizon * table.job_time)
        )
        slope = advantage[buffer.step[:length]] / table.unit * buffer.log_prob_slope[:length]
        slope += learner.entropy * buffer.entropy_slope[:length]
        self._network.backpropagate(buffer, (-slope / len(jobs)).astype(np.float32))
        self.metrics = {
            "value": float(jobs["value"].mean()),
            "entropy": float(jobs["entropy"].sum() / max(jobs["decisions"].sum(), 1)),
        }
        update()

    def _clear_buffer(self) -> None:
        """Room for two rows of every offer. Pages that are never written take no memory."""
        run, most_rows = self._run, len(self._run.log) * 2 * MOST_OFFERS
        if run.buffer.mode != SAMPLE or len(run.buffer.rows) < most_rows:
            run.transitions = make_transitions(0)
            run.buffer = make_rollout_buffer(2 * most_rows, len(FEATURES))._replace(
                mode=SAMPLE,
                sharpness=self._config.policy.sharpness * _SHARPNESS_FACTOR,
                thinning=self._config.learner.thinning,
            )
        run.buffer.length[0] = 0


@kernel
def _fleet_advantage(
    advantage: Floats, days: np.ndarray, requests: np.ndarray, log: np.ndarray, plays: int, fading: float
) -> None:
    """Fill `advantage` for each entry of `log`. A gain counts for exp(-fading x the microseconds until it).

    `days` has the first of each day's jobs, as it was before it was played.
    """
    for index in range(len(days)):
        day = days[index]
        length = day.stop - day.next
        for step in range(length - 1, -1, -1):
            is_last, request = step == length - 1, day.next + step
            gap = 0 if is_last else requests[request + 1].time - requests[request].time
            kept, total = math.exp(-fading * gap), 0.0
            for play in range(plays):
                total += log[day.entry + play * length + step].gain
            for play in range(plays):
                entry = day.entry + play * length + step
                others = (total - log[entry].gain) / (plays - 1)
                later = 0.0 if is_last else kept * advantage[entry + 1]
                advantage[entry] = log[entry].gain - others + later
