"""What the dispatch network starts as, and the days that it trains on."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from matchwright.data.arrays import SECOND, Episodes, Floats
from matchwright.environments.dispatch.state import make_travel_matrix
from matchwright.environments.dispatch.step import MOST_OFFERS
from matchwright.policies.dispatch.city import with_forecast
from matchwright.policies.dispatch.run import spread_days, ticks_an_episode
from matchwright.policies.policy import Guard, Policy
from matchwright.policies.rules import fit_rule
from matchwright.problems import Problem
from matchwright.training.interface import Progress
from matchwright.training.settings import LearnerSettings, NetworkSettings

if TYPE_CHECKING:
    from matchwright.training.state import TrainState

_VALIDATION_REQUESTS, _VALIDATION_TICKS = 200_000, 2_000
_FEWEST_VALIDATED = 3
_MOST_REPLAYS, _VALUE_NOISE = 12, 0.05

# Microseconds of training on one core of an AMD EPYC.
_REQUEST, _OFFER, _OFFER_AND_WEIGHT = 0.4, 0.15, 1e-4
_SCORING, _A_TICK, _A_REQUEST = 0.7, 250, 20  # with moves: one more worth, and how many each event takes

_MOVING_HORIZON = 1 / 3
"""Of `learner.horizon`. A vehicle that may move is never stranded for long, and a short one learns better."""

_USUAL_TURN = 3.0
"""Typical jobs. Where a vehicle gets a request less often, waiting pays later, so the horizon grows."""

_MOVING_UNITS = 64


class DispatchTemplate:
    """All of the policy but its weights. It starts as the rule `supply`, and learns a correction to it.

    With moves it starts from nothing, since `supply` has the worths of a fleet that strands. `horizon` is the
    setting `learner.horizon`.
    """

    def __init__(
        self, train: Episodes, problem: Problem, seed: int, horizon: float = LearnerSettings().horizon
    ) -> None:
        anchor = fit_rule("greedy" if problem.moves else "supply", problem, train, seed)
        if problem.moves:
            assert train.start is not None and train.end is not None
            anchor, working = with_forecast(anchor, train), (train.end - train.start) @ train.resource_counts
            turn = working / SECOND / max(train.arrival_counts.sum(), 1) / anchor.settings["job_time"]
            anchor = anchor.with_settings(horizon=horizon * _MOVING_HORIZON * max(turn / _USUAL_TURN, 1.0))
        self._anchor = replace(anchor, name="price", is_rule=False)
        self.ids_return = True

    def shape(self, network: NetworkSettings) -> tuple[int, int]:
        hidden, layers = network.shape
        return (network.hidden or _MOVING_UNITS) if self._anchor.problem.moves else hidden, layers

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        hidden, layers = self.shape(network)
        return replace(self._anchor, arrays=dict(weights)).with_settings(hidden=hidden, layers=layers)


class DispatchTrainingSet:
    """The real days from which each batch is drawn afresh. Dispatch has no guard."""

    def __init__(
        self, train: Episodes, problem: Problem, _guard: Guard | None, learner: LearnerSettings, seed: int
    ) -> None:
        self.problem, self.episodes, self._seed = problem, spread_days(train), seed
        self.template = DispatchTemplate(train, problem, seed, learner.horizon)
        self._ticks = ticks_an_episode(self.episodes, problem) if problem.moves else 0

    def steps_for(self, network: NetworkSettings, seconds: float) -> int:
        hidden, layers = self.template.shape(network)
        offer = _OFFER + hidden * (20 + hidden * (layers - 1)) * _OFFER_AND_WEIGHT
        request = _REQUEST + self.offers_a_request * offer
        requests = float(self.episodes.arrival_counts.mean())
        episode = 10.0 + requests * request
        if self._ticks:
            scorings = self._ticks * (_A_TICK + float(self.episodes.resource_counts.mean()))
            episode += (scorings + _A_REQUEST * requests) * (offer + _SCORING)
        return max(1, round(1e6 * seconds / episode))

    def validation(
        self, episodes: Episodes, optimum: Floats, network: NetworkSettings
    ) -> tuple[Episodes, Floats]:
        affordable = int(_VALIDATION_REQUESTS / max(episodes.arrival_counts.mean(), 1.0))
        if self._ticks:
            affordable = min(affordable, _VALIDATION_TICKS // self._ticks)
        kept = np.arange(min(len(episodes), max(affordable, _FEWEST_VALIDATED)))
        replays = min(max(affordable // len(kept), 1), _MOST_REPLAYS)
        return _replayed(episodes.take(kept), replays, self._seed), optimum[kept]

    def train(self, state: TrainState, progress: Progress) -> None:
        from matchwright.training.dispatch.loop import train  # only training needs torch

        train(state, self.episodes, progress)

    @cached_property
    def offers_a_request(self) -> float:
        """Roughly: one for each place from which a vehicle could come in time, at a gain."""
        days, max_wait = self.episodes, self.problem.max_wait
        assert days.travel_duration is not None and days.trip_value is not None and max_wait is not None
        travel = make_travel_matrix(days.travel_duration, self.problem.empty_costs(days), max_wait)
        affordable = np.sum(
            travel.approaches["cost"] <= 3 * days.trip_value.sum() / max(len(days.trip_value), 1)
        )
        return float(min(affordable / len(days.place_ids), days.resource_counts.mean(), MOST_OFFERS))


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
