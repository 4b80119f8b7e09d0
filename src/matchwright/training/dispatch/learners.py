"""Two ways to credit a decision with what came after it. Each turns a batch of days into updates."""

import math
from collections.abc import Callable

import numpy as np
import torch

from matchwright.policies.dispatch.fitting import sample_worths
from matchwright.policies.dispatch.offers import MOST_OFFERS
from matchwright.policies.dispatch.rehearsal import Rehearsal
from matchwright.policies.dispatch.sightings import make_sightings
from matchwright.policies.dispatch.worth import FEATURES
from matchwright.policies.engine.perceptron import pack
from matchwright.policies.engine.tape import SAMPLE, make_tape
from matchwright.training.dispatch.credit import fleet_advantage
from matchwright.training.errors import DivergedError
from matchwright.training.models import RowNetwork
from matchwright.training.settings import TrainingConfig

_REQUESTS_AN_EPISODE = 16
"""A batch of longer episodes than this is cut to the same number of requests."""

_ROWS_A_PASS = 4096  # a pass's activations then stay in the processor's cache
_ROWS_AN_UPDATE = 2048

_SHARPNESS_FACTOR, HORIZON_FACTOR = 0.5, 1.5
"""With each learner's `rate_factor`, these make the defaults that all problems share suit dispatch."""


class _Credit:
    def __init__(self, config: TrainingConfig, run: Rehearsal, network: RowNetwork) -> None:
        self._config, self._run, self._network = config, run, network
        length = max(float(run.episodes.arrival_counts.mean()) / _REQUESTS_AN_EPISODE, 1.0)
        self._plays = config.learner.batch / length
        self.metrics: dict[str, float] = {}

    def _load_weights(self) -> None:
        weights = {name: tensor.numpy(force=True) for name, tensor in self._network.named_parameters()}
        slots = len(self._run.policy.settings["places"]) + 1
        self._run.scorer = self._run.scorer._replace(network=pack(weights, slots))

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


class FleetCredit(_Credit):
    """REINFORCE: a choice gets what the fleet earned from then on, less what other plays of that day did."""

    rate_factor = 0.5

    @property
    def batch(self) -> int:
        rollouts = self._config.learner.rollouts
        return max(1, round(self._plays / rollouts)) * rollouts

    def learn(self, random: np.random.Generator, update: Callable[[], None]) -> None:
        run, learner = self._run, self._config.learner
        self._load_weights()
        jobs = run.draw_days(self.batch // learner.rollouts, random, learner.rollouts)
        days = jobs[:: learner.rollouts].copy()
        self._clear_tape()
        run.advance(jobs)
        self._check(jobs)

        table, tape, length = run.scorer.table, run.tape, int(run.tape.length[0])
        horizon = learner.horizon * HORIZON_FACTOR
        advantage = np.empty(len(run.log))
        fleet_advantage(
            advantage, days, run.requests, run.log, learner.rollouts, 1 / (horizon * table.job_time)
        )
        slope = advantage[tape.step[:length]] / table.unit * tape.log_chance_slope[:length]
        slope += learner.entropy * tape.entropy_slope[:length]
        columns = self._tensors(
            tape.rows[:length], tape.slot[:length], (-slope / len(jobs)).astype(np.float32)
        )
        for rows, slots, slopes in zip(*(column.split(_ROWS_A_PASS) for column in columns), strict=True):
            self._network(rows, slots).backward(slopes)
        self.metrics = {
            "value": float(jobs["value"].mean()),
            "entropy": float(jobs["entropy"].sum() / max(jobs["decisions"].sum(), 1)),
        }
        update()

    def _clear_tape(self) -> None:
        """Room for two rows of every offer. Pages that are never written take no memory."""
        run, most_rows = self._run, len(self._run.log) * 2 * MOST_OFFERS
        if run.tape.mode != SAMPLE or len(run.tape.rows) < most_rows:
            run.sightings = make_sightings(0)
            run.tape = make_tape(2 * most_rows, len(FEATURES))._replace(
                mode=SAMPLE,
                sharpness=self._config.policy.sharpness * _SHARPNESS_FACTOR,
                thinning=self._config.learner.thinning,
            )
        run.tape.length[0] = 0
