"""What a network of matching starts as, and the episodes that it trains on."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from matchwright.bounds import solve_optima
from matchwright.data.arrays import LATEST, SECOND, Episodes, Floats, Indices, offsets, owners, spans
from matchwright.data.measures import counts_matches, edge_counts, spread_sample, without_hopeless_edges
from matchwright.data.resample import resampled, with_other_levels, with_uncertain_lengths
from matchwright.data.wall_clock import DAY, WEEK, wall_spans
from matchwright.policies.forecast import fit_forecast
from matchwright.policies.matching.rules.fitting import scales_of
from matchwright.policies.matching.simulation import EXTRA_TABLES
from matchwright.policies.policy import Catalogue, Guard, Policy
from matchwright.policies.rollout import rollout
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.problems import Problem, Trait
from matchwright.training.interface import Progress
from matchwright.training.matching.branches import branching
from matchwright.training.settings import (
    FIXED_ROSTER_NETWORKS,
    LearnerSettings,
    NetworkSettings,
    episodes_per_second,
)

if TYPE_CHECKING:
    from matchwright.training.state import TrainState

_SHORT, _EPISODES_PER_ID = 300, 300

_ANCHORS = ("paced-prices", "programmes", "returning-prices")
_ANCHOR_WEIGHT = 20.0  # logits for a surplus of one typical gain

_MOST_WATCHED = 24
"""Up to this many ids, the price network has an input for each one's share used."""


class PolicyTemplate:
    """All of a network policy but its weights: scales, forecast, starting prices and any `guard`."""

    def __init__(self, train: Episodes, problem: Problem, guard: Guard | None, seed: int) -> None:
        train = without_hopeless_edges(train, problem)
        sample = spread_sample(train, 200_000)
        self._scales = scales_of(sample, problem)
        self.unit = self._scales.unit
        anchor_sample = train if problem.has_contracts else _anchor_sample(train)
        if anchor_sample.value.max(initial=0.0) > self._scales.worth_ceiling:
            anchor_sample = replace(
                anchor_sample, value=anchor_sample.value.clip(max=self._scales.worth_ceiling)
            )
        self._anchor = replace(
            _best_rule(anchor_sample, problem, seed),
            is_rule=False,
            catalogue=Catalogue.of(train),
            forecast=fit_forecast(train),
            guard=guard,
        )
        self.job_seconds = float(self._anchor.settings.get("job_seconds", 0.0))
        self._roster = train.roster(0)
        # An id that seldom returns has nothing to teach, and its embedding would only cost time.
        self.ids_return = len(train.resource_ids) <= 100 * int(train.resource_counts.max())
        self._extras = {table: _extra_scales(sample, table) for table in EXTRA_TABLES}

    def policy(self, network: NetworkSettings, weights: Mapping[str, np.ndarray]) -> Policy:
        anchor, scales, (hidden, layers) = self._anchor, self._scales, network.shape
        settings: dict[str, object] = {
            "hidden": hidden,
            "layers": layers,
            "unit": scales.unit,
            "worth_ceiling": scales.worth_ceiling,
            "edge_spread": scales.edge_spread,
            "episode_spread": scales.episode_spread,
        }
        fitted = {"usual_rates": scales.usual_rates}
        if network.network == "price" or network.adds_to_anchor:
            settings = {name: number for name, number in anchor.settings.items() if name != "ties"} | settings
            fitted |= anchor.arrays
        if network.adds_to_anchor:
            settings["anchor_weight"] = _ANCHOR_WEIGHT
        if network.network == "price":
            settings |= {
                "rate": scales.rate,
                "sees_guard": anchor.guard is not None,
                "sees_roster": network.embedding and len(anchor.catalogue.resource_ids) <= _MOST_WATCHED,
                "extras": self._extras,
            }
            if anchor.problem.has(Trait.DURATIONS):
                settings["sees_jobs"] = True
        if network.network in FIXED_ROSTER_NETWORKS:
            settings |= {"roster": self._roster}
        return replace(anchor, name=network.network, settings=settings, arrays=dict(weights), fitted=fitted)


def _best_rule(train: Episodes, problem: Problem, seed: int) -> Policy:
    """Of the price rules that run inside the kernel, the one that earns most on the training data."""
    names = [name for name in suitable_rules(problem, train) if name in _ANCHORS]
    rules = [fit_rule(name, problem, train, seed) for name in names]
    if len(rules) == 1:
        return rules[0]
    sample = spread_sample(train, 1_000_000)
    return max(rules, key=lambda rule: rollout(rule, sample).value.mean())


def _anchor_sample(train: Episodes) -> Episodes:
    """The price network starts as a price rule fitted to these, and learns a correction to it.

    On short episodes it soon mends a rough start. On long ones it learns slowly, so the fit gets everything.
    """
    if train.arrival_counts.mean() > _SHORT:
        return train
    ids_per_place = len(train.resource_ids) / max(float(train.resource_counts.mean()), 1.0)
    return spread_sample(train, sys.maxsize, max(1, round(_EPISODES_PER_ID * ids_per_place)))


def _extra_scales(sample: Episodes, table: str) -> list[dict[str, object]]:
    extras = getattr(sample, f"{table}_extras")
    scales: list[dict[str, object]] = []
    for name, column in zip(extras.names, extras.values.T, strict=True):
        known = column[np.isfinite(column)].astype(np.float64)
        mean, spread = (known.mean(), known.std()) if len(known) else (0.0, 0.0)
        scales.append({"name": name, "mean": float(mean), "spread": float(spread) or 1.0})
    return scales


_POOL_EPISODES, _POOL_EDGES = 20_000, (1_000_000, 3_000_000)
_MOST_COPIES = 60  # of the training data, within those bounds on the edges
_VALIDATION_SECONDS, _FEWEST_VALIDATED = 0.5, 200

_MOST_OTHER_DAYS, _DONORS = 2000, 3
_VOLUME_SPREAD, _LENGTH_SPREAD, _OTHER_WEEKDAYS = 0.12, 0.1, 0.3


def other_days(train: Episodes, count: int, job_seconds: float, seed: int) -> Episodes:
    """Days that could have been. Branches would learn the real ones by heart, down to their gaps.

    Each draws its arrivals from a few real days of its kind, and shifts them a little. Its volume drifts from
    hour to hour, and its jobs are all somewhat longer or shorter.
    """
    assert train.time is not None and train.start is not None and train.end is not None
    random, (opens, closes) = np.random.default_rng([seed, 5]), wall_spans(train)
    kinds = np.stack((opens % DAY, closes - opens, opens % WEEK >= 5 * DAY), axis=1)
    kind = (
        np.unique(kinds, axis=0, return_inverse=True)[1] if train.has_fixed_roster else np.arange(len(train))
    )
    sources, since_start = (
        np.arange(count) % len(train),
        train.time - train.start[owners(train.arrival_start)],
    )
    arrivals, times = [], []
    for source in sources:
        donors = np.append(random.choice(np.flatnonzero(kind == kind[source]), _DONORS - 1), source)
        given, length = spans(train.arrival_start, donors)[0], train.end[source] - train.start[source]
        level, *drift = random.normal(0.0, _VOLUME_SPREAD, 8)
        volume = np.exp(level + np.interp(since_start[given], np.linspace(0, length, len(drift)), drift))
        drawn = given.repeat(random.poisson(volume / _DONORS))
        time = (since_start[drawn] + random.normal(0.0, job_seconds * SECOND / 4, len(drawn))).clip(
            0, length - 1
        )
        arrivals.append(drawn[time.argsort()])
        times.append(train.start[source] + np.sort(time).astype(np.int64))
    starts, ids = offsets(np.array([len(one) for one in times])), list(map(str, range(count)))
    days = replace(train, arrival_ids=None, chosen=None).rearrange(
        sources, np.concatenate(arrivals), starts, ids
    )
    factor = np.exp(random.normal(0.0, _LENGTH_SPREAD, count)).repeat(edge_counts(days))
    lengths: dict[str, Any] = {
        name: seconds * factor
        for name in ("duration", "actual_duration")
        if (seconds := getattr(days, name)) is not None
    }
    return _on_other_weekdays(replace(days, time=np.concatenate(times), **lengths), random)


def _on_other_weekdays(pool: Episodes, random: np.random.Generator) -> Episodes:
    """Some episodes move by up to six days, so that their forecast is wrong as on a holiday."""
    delay = DAY * random.integers(1, 7, len(pool)) * (random.random(len(pool)) < _OTHER_WEEKDAYS)
    of_row = delay[owners(pool.resource_start)]
    delays = {"start": delay, "end": delay, "time": delay[owners(pool.arrival_start)]}
    delays |= {"shift_start": of_row, "shift_end": of_row, "breaks": of_row[:, None, None]}
    moved: dict[str, Any] = {
        name: np.where(np.abs(times) < LATEST, times + later, times)
        for name, later in delays.items()
        if (times := getattr(pool, name)) is not None
    }
    return replace(pool, **moved)


class MatchingTrainingSet:
    """The training data, topped up with resampled episodes, and what is worked out from them once.

    The window, variety and forecast noise of the `learner` shape the episodes.
    """

    def __init__(
        self, train: Episodes, problem: Problem, guard: Guard | None, learner: LearnerSettings, seed: int
    ) -> None:
        self.problem, self._learner, self._seed = problem, learner, seed
        self.template = PolicyTemplate(train, problem, guard, seed)
        # Thinning a day of returning resources would change how often they are all busy.
        window = learner.window if problem.has(Trait.CAPACITY_ONLY_FALLS) else None
        edges = int(np.clip(_MOST_COPIES * len(train.value), *_POOL_EDGES))
        train = without_hopeless_edges(train, problem)
        count = min(edges * len(train) // max(len(train.value), 1), _MOST_OTHER_DAYS)
        if learner.uses_branches(problem, "price") and count > len(train):
            pool = other_days(train, count, self.template.job_seconds, seed)
        else:
            pool = resampled(train, _POOL_EPISODES, edges, seed, window)
        highest_level = 3.0 if guard is None else 1.0  # a guard assumes that values stay within its maxima
        self.episodes = with_other_levels(pool, problem, learner.variety, highest_level, seed)
        if learner.forecast_noise:
            self.episodes = with_uncertain_lengths(self.episodes, learner.forecast_noise, seed)
        self.expert_choice = None if guard is None else rollout(guard.expert, self.episodes, seed).choice

    def steps_for(self, network: NetworkSettings, seconds: float) -> int:
        if self._learner.uses_branches(self.problem, network.network):
            seconds /= branching(self.episodes, self.template.job_seconds)[1]
        return max(1, round(seconds * episodes_per_second(network, self.episodes, self.problem)))

    def validation(
        self, episodes: Episodes, optimum: Floats, network: NetworkSettings
    ) -> tuple[Episodes, Floats]:
        affordable = max(
            _FEWEST_VALIDATED,
            round(_VALIDATION_SECONDS * episodes_per_second(network, self.episodes, self.problem)),
        )
        if affordable < len(episodes):
            episodes, optimum = episodes.take(np.arange(affordable)), optimum[:affordable]
        if noise := self._learner.forecast_noise:  # or selection would undo what training was asked for
            episodes = with_uncertain_lengths(episodes, noise, self._seed)
            optimum = solve_optima(episodes, self.problem).value
        return episodes, optimum

    def train(self, state: TrainState, progress: Progress) -> None:
        from matchwright.training.matching.loop import train  # only training needs torch

        train(state, self, progress)

    @property
    def arrivals_each(self) -> float:
        return float(self.episodes.arrival_counts.mean())

    @cached_property
    def greedy_values(self) -> Floats:
        return rollout(Policy("greedy", self.problem), self.episodes).value

    @cached_property
    def labelled(self) -> tuple[Episodes, Indices]:
        """As many episodes as can be solved in seconds, with their optimal choices."""
        is_flow = self.problem.has(Trait.CAPACITY_ONLY_FALLS) and counts_matches(self.episodes, self.problem)
        episodes = spread_sample(self.episodes, 2_000_000 if is_flow else 100_000)
        return episodes, solve_optima(episodes, self.problem).choice
