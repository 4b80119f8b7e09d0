"""A policy at work on some episodes: the arguments of the compiled loop, held together."""

from __future__ import annotations

from typing import Any, Protocol, cast

import numba
import numpy as np
from numba.extending import is_jitted
from numpy.typing import ArrayLike

from matchwright.data.arrays import SKIP, Episodes
from matchwright.environments.ledger import make_ledger
from matchwright.environments.moves import OFFER
from matchwright.environments.stream import make_stream
from matchwright.policies.engine.loop import ENTRY, JOB, SPARE_OFFERS, advance
from matchwright.policies.engine.tape import NO_TAPE
from matchwright.policies.lowering import make_chooser, make_outlook, make_perceptron, make_promise
from matchwright.policies.policy import Policy

TO_THE_END = 2**62


class Controller(Protocol):
    """The part of a policy that the compiled loop does not hold. Its job i is always in lane i."""

    def new_memory(self, lanes: int, resources: int) -> dict[str, np.ndarray]:
        """Zeroed arrays with a row for each lane: all that the controller remembers within an episode."""

    def steer(self, simulation: Simulation, jobs: np.ndarray) -> int:
        """Write the unfinished jobs' proposals, or their prices. Returns for how many arrivals that holds."""


class Simulation:
    """`expert_choice` holds the choices of the guard's expert, which never depend on ours."""

    def __init__(
        self,
        policy: Policy,
        episodes: Episodes,
        *,
        lanes: int = 1,
        expert_choice: np.ndarray | None = None,
        keep_log: bool = False,
    ) -> None:
        self.policy, self.episodes, self.lanes = policy, episodes, lanes
        self.stream = make_stream(episodes, policy.problem)
        self.chooser = make_chooser(policy, episodes)
        self.outlook = make_outlook(policy, episodes)
        self.perceptron = make_perceptron(policy)
        self.promise = make_promise(policy.guard, episodes, expert_choice)
        self.tape = NO_TAPE
        self.memory: dict[str, np.ndarray] = {}
        most_arrivals = int(episodes.arrival_counts.max(initial=0))
        self.ledger = make_ledger(self.stream, lanes, most_arrivals)
        self.expert_ledger = make_ledger(self.stream, lanes if policy.guard else 1, most_arrivals)
        self.width = self.ledger.resources.shape[1]
        self.offers = np.zeros(self.width + SPARE_OFFERS, OFFER)
        self.rows = np.zeros((self.width + 1, self.perceptron.inputs), np.float32)
        self.log = np.zeros(episodes.arrival_start[-1] if keep_log else 0, ENTRY)
        self._kernel = advance

    def make_jobs(self, which: ArrayLike, seeds: ArrayLike, *, side_by_side: bool = False) -> np.ndarray:
        """Jobs for whole episodes. Unless `side_by_side` they share a lane, so each must end in one go."""
        episodes = np.asarray(which, np.int64)
        jobs = np.zeros(len(episodes), JOB)
        jobs["episode"], jobs["seed"], jobs["fresh"], jobs["proposal"] = episodes, seeds, 1, SKIP
        jobs["next"], jobs["stop"] = (
            self.episodes.arrival_start[episodes],
            self.episodes.arrival_start[episodes + 1],
        )
        if side_by_side:
            if len(jobs) > self.lanes:
                raise ValueError(f"{len(jobs)} jobs do not fit in {self.lanes} lanes")
            jobs["lane"] = np.arange(len(jobs))
        return jobs

    def advance(self, jobs: np.ndarray, most_arrivals: int = TO_THE_END) -> None:
        self._kernel(*self._arguments(jobs, most_arrivals))

    def fix_types(self, jobs: np.ndarray) -> None:
        """Skip Numba's check of the arguments' types, which takes longer than deciding one arrival.

        From now on an attribute may be replaced only by one of the same type.
        """
        if is_jitted(advance):
            types = tuple(map(numba.typeof, self._arguments(jobs, TO_THE_END)))
            self._kernel = cast(Any, advance).compile(types)

    def _arguments(self, jobs: np.ndarray, most_arrivals: int) -> tuple:
        return (
            jobs, most_arrivals, self.stream, self.ledger, self.expert_ledger, self.chooser, self.outlook,
            self.perceptron, self.promise, self.tape, self.offers, self.rows, self.log,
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
