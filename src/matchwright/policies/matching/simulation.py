"""A policy of matching at work on some episodes."""

from __future__ import annotations

from typing import Any, Protocol, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from matchwright.compiled import kernel
from matchwright.data.arrays import SKIP, Episodes
from matchwright.environments.interface import DECISION
from matchwright.environments.matching.environment import MatchingEnvironment
from matchwright.environments.matching.state import States, Stream, make_states, state_at
from matchwright.environments.matching.step import OFFER, edge_worth, fits, move_clock, write_offer
from matchwright.policies.matching.chooser import Chooser
from matchwright.policies.matching.forecast_state import ForecastState, look_ahead
from matchwright.policies.matching.loop import JOB, SPARE_OFFERS, advance
from matchwright.policies.matching.network_scores import anchor_score
from matchwright.policies.matching.packing import pack_chooser, pack_forecast, pack_guard, pack_perceptron
from matchwright.policies.policy import Policy
from matchwright.policies.rollout_buffer import NO_BUFFER

TO_THE_END = 2**62

_MOST_ENVS = 512
_RESOURCES_IN_ALL_ENVS = 8192


class Controller(Protocol):
    """The part of a policy that the compiled loop does not hold. Its job i is always at index i."""

    def new_memory(self, env_count: int, resources: int) -> dict[str, np.ndarray]:
        """All that it remembers within an episode, as zeros for `env_count` rosters of up to `resources`."""

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        """Write the unfinished jobs' proposals, or their prices. Returns for how many arrivals that holds."""


def env_count_for(episodes: Episodes) -> int:
    """How many episodes a controller steers side by side."""
    widest = max(int(episodes.resource_counts.max(initial=1)), 1)
    return max(1, min(len(episodes), _MOST_ENVS, _RESOURCES_IN_ALL_ENVS // widest))


class Simulation(MatchingEnvironment):
    """The environment with a policy in it: the arguments of the compiled loop, held together.

    Args:
        policy: The policy that plays.
        episodes: Those to play.
        env_count: How many episodes can be under way side by side.
        expert_choice: The guard's expert's choice for each arrival, which never depends on ours.
        keep_log: Whether `log` gets a DECISION for each arrival.
    """

    def __init__(
        self,
        policy: Policy,
        episodes: Episodes,
        *,
        env_count: int = 1,
        expert_choice: np.ndarray | None = None,
        keep_log: bool = False,
    ) -> None:
        super().__init__(policy.problem, episodes, env_count)
        self.policy = policy
        self.chooser = pack_chooser(policy, episodes)
        self.forecast_state = pack_forecast(policy, episodes)
        self.perceptron = pack_perceptron(policy)
        self.guard = pack_guard(policy.guard, episodes, expert_choice)
        self.buffer = NO_BUFFER
        self.memory: dict[str, np.ndarray] = {}
        self.expert_states = make_states(self.stream, env_count if policy.guard else 1, self.most_arrivals)
        self.offers = np.zeros(self.most_offers + SPARE_OFFERS, OFFER)
        self.rows = np.zeros((self.most_offers + 1, self.perceptron.inputs), np.float32)
        self.log = np.zeros(episodes.arrival_start[-1] if keep_log else 0, DECISION)
        self._kernel = advance

    def make_jobs(self, which: ArrayLike, seeds: ArrayLike, *, side_by_side: bool = False) -> np.ndarray:
        """Fresh JOBs for the episodes `which`, with a seed each.

        Unless they lie `side_by_side`, they share one state, and each must end in one go.
        """
        episodes = np.asarray(which, np.int64)
        jobs = np.zeros(len(episodes), JOB)
        jobs["episode"], jobs["seed"], jobs["fresh"], jobs["proposal"] = episodes, seeds, 1, SKIP
        jobs["next"], jobs["stop"] = (
            self.episodes.arrival_start[episodes],
            self.episodes.arrival_start[episodes + 1],
        )
        if side_by_side:
            if len(jobs) > self.env_count:
                raise ValueError(f"{len(jobs)} jobs do not fit in {self.env_count} states")
            jobs["env_index"] = np.arange(len(jobs))
        return jobs

    def advance(self, jobs: np.ndarray, most_arrivals: int = TO_THE_END) -> None:
        """Call the kernel, to decide `most_arrivals` in each of the `jobs`."""
        self._kernel(jobs, most_arrivals, *self.arguments())

    def fix_types(self, jobs: np.ndarray) -> None:
        """Skip Numba's check of the arguments' types, which takes longer than deciding one arrival.

        From now on `jobs`, and any attribute, may be replaced only by one of the same type.
        """
        if is_jitted(advance):
            types = tuple(map(numba.typeof, (jobs, TO_THE_END, *self.arguments())))
            self._kernel = cast(Any, advance).compile(types)

    def arguments(self) -> tuple:
        """Those of the kernel `advance`, after its first two."""
        return (
            self.stream, self.states, self.expert_states, self.chooser,
            self.forecast_state, self.perceptron, self.guard, self.buffer, self.offers, self.rows, self.log,
        )  # fmt: skip

    def begin(self, jobs: np.ndarray, controller: Controller | None) -> None:
        """Open the episodes of jobs that lie side by side, and decide nothing yet."""
        self.advance(jobs, 0)
        self.memory = {} if controller is None else controller.new_memory(len(jobs), self.width)

    def finish(self, jobs: np.ndarray, controller: Controller | None) -> None:
        """Play fresh jobs to their ends."""
        if controller is None:
            self.advance(jobs)
            return
        self.begin(jobs, controller)
        while np.any(jobs["next"] < jobs["stop"]):
            self.advance(jobs, controller.steer(self, jobs))


def preview(simulation: Simulation, jobs: np.ndarray) -> np.ndarray:
    """[jobs, resources] OFFER. `edge` is -1 where there is none, and `gain` 0 where it is not legal.

    `score` is the anchor's, if the policy has one.
    It also moves each state's clock and forecast on to that arrival.
    """
    offers = np.zeros((len(jobs), simulation.width), OFFER)
    offers["edge"] = -1
    _write_offers(
        jobs, simulation.stream, simulation.forecast_state, simulation.states, simulation.chooser, offers
    )
    return offers


@kernel
def _write_offers(
    jobs: np.ndarray,
    stream: Stream,
    forecast_state: ForecastState,
    states: States,
    chooser: Chooser,
    offers: np.ndarray,
) -> None:
    for index in range(len(jobs)):
        arrival = jobs[index].next
        if arrival >= jobs[index].stop:
            continue
        state = state_at(states, jobs[index].env_index)
        move_clock(stream, state, arrival)
        look_ahead(forecast_state, stream, state.totals)
        for edge in range(stream.edge_start[arrival], stream.edge_start[arrival + 1]):
            position = stream.edge_resource[edge]
            offer, worth = offers[index, position], edge_worth(stream, state, arrival, edge)
            if fits(stream, state, edge):
                write_offer(offer, stream, state, arrival, edge, worth)
                if chooser.anchor_weight > 0.0:
                    offer.score = anchor_score(chooser, forecast_state, stream, state, offer)
            elif not chooser.legal_only:
                offer.resource, offer.edge, offer.worth, offer.use = position, edge, worth, stream.use[edge]
