"""The trainer of the dispatch network, which starts as the rule `supply` and learns a correction to it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from matchwright.data.arrays import Episodes, Floats
from matchwright.policies.dispatch.offers import MOST_OFFERS
from matchwright.policies.dispatch.rehearsal import spread_days, trips_by_time_of_day
from matchwright.policies.dispatch.roads import make_roads
from matchwright.policies.policy import Policy
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.training.progress import Progress
from matchwright.training.settings import NetworkSettings, TrainingConfig, check_training
from matchwright.training.template import PolicyTemplate
from matchwright.training.trainer import PolicyTrainer
from matchwright.training.training_set import TrainingSet

if TYPE_CHECKING:
    from matchwright.training.state import TrainState

_VALIDATION_REQUESTS = 200_000
_FEWEST_VALIDATED = 3
_MOST_REPLAYS, _VALUE_NOISE = 12, 0.05

# Microseconds of training on one core of an AMD EPYC.
_REQUEST, _OFFER, _OFFER_AND_WEIGHT = 0.4, 0.15, 1e-4


class DispatchTemplate(PolicyTemplate):
    """All of the policy but its weights."""

    def __init__(self, train: Episodes, problem: Problem, seed: int) -> None:
        self._anchor = replace(fit_rule("supply", problem, train, seed), name="price", is_rule=False)
        self.ids_return = True

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        hidden, layers = network.shape
        return replace(self._anchor, arrays=dict(weights)).with_settings(hidden=hidden, layers=layers)


class DispatchTrainingSet(TrainingSet):
    """The real days from which each batch is drawn afresh."""

    def __init__(self, train: Episodes, problem: Problem) -> None:
        self.problem, self.episodes, self.expert_choice = problem, spread_days(train), None

    @cached_property
    def trips(self) -> np.ndarray:
        return trips_by_time_of_day(self.episodes)

    @cached_property
    def offers_a_request(self) -> float:
        """Roughly: one for each place from which a vehicle could come in time, at a gain."""
        days, max_wait = self.episodes, self.problem.max_wait
        assert days.travel_duration is not None and days.trip_value is not None and max_wait is not None
        roads = make_roads(days.travel_duration, days.travel_cost, max_wait)
        affordable = np.sum(
            roads.approaches["cost"] <= 3 * days.trip_value.sum() / max(len(days.trip_value), 1)
        )
        return float(min(affordable / len(days.place_ids), days.resource_counts.mean(), MOST_OFFERS))


class DispatchTrainer(PolicyTrainer):
    """Steps are episodes played, and "ratio" is to the hindsight bound."""

    _training_set: DispatchTrainingSet

    def __init__(
        self,
        train: Episodes,
        validation: Episodes,
        validation_optimum: Floats,
        problem: Problem,
        config: TrainingConfig,
        seed: int,
    ) -> None:
        check_training(config, problem, train)
        self._config, self._seed = config, seed
        self._template = DispatchTemplate(train, problem, seed)
        self._training_set = DispatchTrainingSet(train, problem)
        affordable = int(_VALIDATION_REQUESTS / max(validation.arrival_counts.mean(), 1.0))
        kept = np.arange(min(len(validation), max(affordable, _FEWEST_VALIDATED)))
        self._optimum = validation_optimum[kept]
        self._replays = min(max(affordable // len(kept), 1), _MOST_REPLAYS)
        self._validation = _replayed(validation.take(kept), self._replays, seed)

    def steps_for(self, seconds: float) -> int:
        hidden, layers = self._config.policy.shape
        offer = _OFFER + hidden * (20 + hidden * (layers - 1)) * _OFFER_AND_WEIGHT
        request = _REQUEST + self._training_set.offers_a_request * offer
        return max(1, round(1e6 * seconds / (10.0 + self._training_set.arrivals_each * request)))

    def _train(self, state: TrainState, progress: Progress) -> None:
        from matchwright.training.dispatch.loop import train_dispatch

        train_dispatch(state, self._training_set, progress)

    def _validation_values(self, policy: Policy) -> Floats:
        return super()._validation_values(policy).reshape(self._replays, -1).mean(axis=0)


def _replayed(days: Episodes, replays: int, seed: int) -> Episodes:
    """The days several times over, each with slightly other values.

    One changed decision moves every later one, so a single play of a day is mostly luck. Slight noise flips
    a few close decisions, and the mean of such plays tells two similar networks apart.
    """
    if replays == 1:
        return days
    days = days.take(np.tile(np.arange(len(days)), replays))
    assert days.trip_value is not None
    noise = np.random.default_rng(seed).uniform(-_VALUE_NOISE, _VALUE_NOISE, len(days.trip_value))
    return replace(days, trip_value=days.trip_value * (1 + noise))
