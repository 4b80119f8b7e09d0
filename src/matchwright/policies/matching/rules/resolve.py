"""Prices solved again now and then, for the capacity left and a future sampled from the training data.

The future is a fixed sample of training arrivals, each kept at its time in the episode. The rule has no
worst-case guarantee.
"""

from dataclasses import replace
from functools import cache

import numpy as np

from matchwright.data.arrays import NONE, Episodes
from matchwright.data.measures import spread_sample
from matchwright.policies.matching.rules.fitting import Trials, fitting_sample, with_level, with_scarcity
from matchwright.policies.matching.rules.fluid import Demand, Market, settle
from matchwright.policies.matching.rules.prices import dual_candidates
from matchwright.policies.matching.simulation import Simulation, preview
from matchwright.policies.policy import Policy
from matchwright.problems import Problem

_ROUNDS = 10
_FEWEST_FUTURE_EDGES, _MOST_FUTURE_EDGES = 1000, 100_000
_STARTS = ((0.01, 0.999), (0.01, 0.9), (0.12, 0.9), (0.12, 0.75))
"""The softness of the solver, and a scale for its prices. Softer prices are higher."""


def objection(_problem: Problem, episodes: Episodes | None) -> str | None:
    """What the rule needs and does not have, if anything."""
    if episodes is not None and np.median(episodes.resource_counts) < 0.8 * len(np.unique(episodes.resource)):
        return "mostly the same resources in every episode"
    return None


def fit(policy: Policy, train: Episodes, seed: int) -> Policy:
    """The rule with its sampled future, and the softness and scale that earn most."""
    sample = spread_sample(train, 500_000)
    available, edges_each = int(sample.arrival_start[-1]), len(sample.value) / len(sample)
    edges = np.clip(5 * edges_each, _FEWEST_FUTURE_EDGES, _MOST_FUTURE_EDGES)
    count = int(edges * available / max(len(sample.value), 1))
    arrivals = np.random.default_rng([seed, 2]).permutation(available)[:count]
    phase = (sample.steps() + 0.5) / np.repeat(sample.arrival_counts, sample.arrival_counts)
    arrivals = arrivals[np.argsort(phase[arrivals], kind="stable")]
    future = Demand.of(sample, policy.problem, arrivals)
    arrays = {"prices": dual_candidates(train, policy.problem)[0], "phase": phase[arrivals]}
    solves = 10 if sample.arrival_counts.mean() < 1000 else 20
    policy = replace(policy, arrays=arrays | future._asdict()).with_settings(solves=solves)
    trial = fitting_sample(train, seed, 40_000)

    @cache
    def value(softness: float, scale: float) -> float:
        return Trials(policy.with_settings(softness=softness, scale=scale), trial, Resolver).mean_value()

    softness, scale = max(_STARTS, key=lambda start: value(*start))
    # With a scale of 0 the rule is greedy, which is best where the training data foretells nothing.
    scale = max((0.0, scale, scale - 0.05, scale + 0.05), key=lambda scale: value(softness, scale))
    policy = with_level(policy.with_settings(softness=softness, scale=scale), train)
    return with_scarcity(policy, train, seed, 10_000, Resolver)


class Resolver:
    """The rule's Controller, which posts new prices now and then."""

    def __init__(self, policy: Policy, _episodes: Episodes) -> None:
        self._settings = policy.settings
        self._start, self._phase = policy.arrays["prices"], policy.arrays["phase"]
        self._future = Demand.stored_in(policy.arrays)
        self._means = self._future.means()

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        return {"price_shift": np.zeros((env_count, len(self._start)))}

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        totals, shift = simulation.states.totals[: len(jobs)], simulation.memory["price_shift"]
        interval = np.maximum(totals["usual"] // self._settings["solves"], 1)
        is_open = jobs["next"] < jobs["stop"]
        positions = np.arange(simulation.width)
        rows = np.minimum(totals["first_row"][:, None] + positions, len(simulation.chooser.slot) - 1)
        slots = np.where(
            positions < totals["size"][:, None], simulation.chooser.slot[rows], len(self._start) - 1
        )
        due = np.flatnonzero(is_open & (totals["step"] % interval == 0))
        if len(due) and self._settings["scale"] > 0:
            preview(simulation, jobs)  # brings the forecast up to this arrival
            stream, terms = simulation.stream, np.zeros((2, *rows[due].shape))
            if len(stream.minimum):
                terms[:] = stream.minimum[rows[due]], stream.penalty[rows[due]]
            prices = self._solve(
                totals[due], simulation.states.resources[due], terms, slots[due], self._start + shift[due]
            )
            shift[due] = prices - self._start
        prices = self._start[slots] + np.take_along_axis(shift, slots, axis=1)
        simulation.states.resources["price"][: len(jobs)] = prices * self._settings["scale"]
        return int((interval - totals["step"] % interval)[is_open].min())

    def _solve(
        self,
        totals: np.ndarray,
        resources: np.ndarray,
        terms: np.ndarray,
        slots: np.ndarray,
        prices: np.ndarray,
    ) -> np.ndarray:
        """[L, slots] A resource new since training has no sampled demand, and keeps the usual price."""
        env_index, position = np.nonzero((slots < len(self._start) - 1) & (resources["left"] > 0))
        slot, left, group = (
            slots[env_index, position],
            resources["left"][env_index, position],
            resources["group"],
        )
        leader = np.where(group[env_index, position] == NONE, position, group[env_index, position])
        leader_slot = np.where(
            slots[env_index, leader] < len(self._start) - 1, slots[env_index, leader], slot
        )
        limit, floor, node = np.zeros(prices.shape), np.zeros(prices.shape), np.full(prices.shape, NONE)
        node[env_index, slot], floor[env_index, slot] = (
            leader_slot,
            resources["group_best"][env_index, leader],
        )
        floor /= totals["level"][:, None]  # the future is in the units of the training data
        # A pooled group is paid for one match, so it has room for one, which must beat its best so far.
        limit[env_index, leader_slot] = np.where(group[env_index, position] == NONE, left, self._means[1])

        least, penalty = np.zeros((2, *prices.shape))
        short = (terms[0] - (resources["capacity"] - resources["left"])).clip(min=0.0)
        least[env_index, slot] = short[env_index, position]
        penalty[env_index, slot] = (terms[1] * (short > 0) / totals["level"][:, None])[env_index, position]

        now = np.minimum(totals["progress"], 0.95)
        first = np.searchsorted(self._phase, now)
        weight = np.maximum(totals["forecast"] - totals["step"], 1) / np.maximum(len(self._phase) - first, 1)
        market = Market(prices, limit, node, floor, first, weight, least, penalty)
        settle(market, self._future, self._means, self._settings["softness"], _ROUNDS)
        prices[env_index, slot] = prices[env_index, leader_slot]
        return prices
