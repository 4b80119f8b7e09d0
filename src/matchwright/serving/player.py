"""A policy playing a live episode through the compiled loop that the backtest uses."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes
from matchwright.environments.matching import snapshot
from matchwright.environments.matching.snapshot import Arrays, within
from matchwright.environments.matching.state import FREE_DISPOSAL
from matchwright.policies.matching.chooser import PROPOSAL, REPLAY
from matchwright.policies.matching.packing import standardised_extras
from matchwright.policies.matching.reserve import capacity_reserve
from matchwright.policies.matching.rollout import controller_for
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.policy import Policy, diverged_error
from matchwright.serving.arrival import Arrival
from matchwright.serving.buffer import as_extras
from matchwright.serving.jobs import Job

Undo = Callable[[], None]

_STORED_AS = {"states": "ledger", "expert_states": "expert_ledger"}
_MOVES_BEFORE_FIXING_TYPES = 200  # doing so costs about as much as it saves on this many


class Player:
    """Its stream shares the buffer's arrays, so an arrival written there is seen by every player."""

    def __init__(self, policy: Policy, buffer: Episodes, seed: int) -> None:
        self._controller = controller_for(policy, buffer)
        expert_choice = None if policy.guard is None else np.full(1, SKIP, np.int32)
        self.simulation = Simulation(policy, buffer, expert_choice=expert_choice, keep_log=True)
        self.jobs = self.simulation.make_jobs([0], [seed], side_by_side=True)
        self.simulation.begin(self.jobs, self._controller)
        self._next, self._diverged = self.jobs["next"], self.jobs["diverged"]
        self._takes_any_use = not policy.is_rule
        self._reads_features = bool(
            self.simulation.chooser.arrival_extras.size or self.simulation.chooser.edge_extras.size
        )
        self.can_fail = self._controller is not None or not policy.is_rule
        self.scores_offers = self.simulation.chooser.kind > PROPOSAL
        self._needs_room = self.simulation.stream.variant == FREE_DISPOSAL or self.simulation.stream.returning
        self._room_lasts = self._moves = 0
        self._states = ["states"] if policy.guard is None else ["states", "expert_states"]

    def check(self, arrival: Arrival) -> None:
        """Some rules play only uses of 1, which the backtest checks on all its edges beforehand."""
        if not self._takes_any_use and arrival.uses.count(1.0) < len(arrival.uses):
            controller_for(
                self.simulation.policy, replace(self.simulation.episodes, use=np.array(arrival.uses))
            )
            self._takes_any_use = True

    def move(self, arrival: Arrival) -> None:
        """Decide the arrival in the buffer. The outcome is in `simulation.log`."""
        self._prepare(arrival)
        if self._controller is not None:
            self._controller.steer(self.simulation, self.jobs)
        elif self._moves == _MOVES_BEFORE_FIXING_TYPES:
            self.simulation.fix_types(self.jobs)
        self._moves += 1
        self.simulation.advance(self.jobs)
        if self._diverged[0]:
            self._diverged[0] = 0
            raise diverged_error(self.simulation.policy)

    def repeat(self, arrival: Arrival, choice: int) -> None:
        """Book a choice that has been given out already, whatever the policy or the guard now thinks."""
        simulation = self.simulation
        chooser, guard = simulation.chooser, simulation.guard
        self._prepare(arrival)
        simulation.chooser = chooser._replace(kind=REPLAY, given=np.array([choice], np.int32))
        simulation.guard = guard._replace(slack=np.inf)
        try:
            simulation.advance(self.jobs)
        finally:
            simulation.chooser, simulation.guard = chooser, guard

    def mark(self, arrival: Arrival) -> Undo:
        """Copy what a move can change, and return the function that puts it back."""
        simulation = self.simulation
        # A controller may write the price of any resource.
        positions = None if self._controller is not None else arrival.positions
        copies = {
            name: snapshot.back_up(getattr(simulation, name), simulation.stream, positions)
            for name in self._states
        }
        memory = {name: array.copy() for name, array in simulation.memory.items()}

        def undo() -> None:
            for name, part in copies.items():
                snapshot.put_back(getattr(simulation, name), part)
            simulation.memory = memory
            self._room_lasts = 0

        return undo

    def take_again(self, job: Job, until: int) -> None:
        """A job that was taken to be over runs on."""
        self._make_room()
        self._room_lasts -= 1
        due = (job.time - self.simulation.stream.clocks["start"][0]) / SECOND + job.duration
        snapshot.take_again(self.simulation.states, job.step, job.resource, job.use, due, until)

    def arrays(self) -> Arrays:
        """All that the player remembers, by name."""
        found = {f"memory/{name}": array[0] for name, array in self.simulation.memory.items()}
        for name in self._states:
            fields = snapshot.by_field(getattr(self.simulation, name))
            found |= {f"{_STORED_AS[name]}/{field}": array for field, array in fields.items()}
        return found

    def resume(self, arrays: Arrays) -> None:
        """Go on from a player whose roster was the same, or had fewer resources or lower capacities."""
        simulation = self.simulation
        for name, saved in within("memory", arrays).items():
            simulation.memory[name] = snapshot.overlaid(simulation.memory[name][0], saved)[None]
        for name in self._states:
            filled = snapshot.filled(
                getattr(simulation, name), simulation.stream, within(_STORED_AS[name], arrays)
            )
            setattr(simulation, name, filled)
        topped_up = np.flatnonzero(simulation.stream.capacity > simulation.states.resources["capacity"][0])
        reserve_before = self._reserve_for(topped_up)
        for name in self._states:
            snapshot.raise_capacities(getattr(simulation, name), simulation.stream, topped_up)
        growth = self._reserve_for(topped_up) - reserve_before
        if growth:
            simulation.states.totals["reserve"] = np.maximum(
                simulation.states.totals["reserve"] + growth, 0.0
            )

    def _reserve_for(self, positions: np.ndarray) -> float:
        simulation = self.simulation
        if not simulation.guard.active or simulation.stream.variant == FREE_DISPOSAL:
            return 0.0
        reserve: Any = getattr(capacity_reserve, "py_func", capacity_reserve)
        ours, theirs = simulation.states.resources["left"][0], simulation.expert_states.resources["left"][0]
        return sum(
            reserve(simulation.guard, simulation.stream, row, ours[row], theirs[row]) for row in positions
        )

    def _prepare(self, arrival: Arrival) -> None:
        simulation = self.simulation
        self._next[0] = 0
        if self._needs_room:
            if self._room_lasts == 0:
                self._make_room()
            self._room_lasts -= 1
        if self._reads_features:
            for table, rows in (("arrival", [arrival.features or {}]), ("edge", arrival.edge_features or [])):
                target = getattr(simulation.chooser, f"{table}_extras")
                if target.size and rows:
                    extras = as_extras(getattr(simulation.episodes, f"{table}_extras").names, rows)
                    target[: len(rows)] = standardised_extras(simulation.policy, table, extras)

    def _make_room(self) -> None:
        """The backtest sizes kept values and jobs by an episode's length, which a live one does not know."""
        self._room_lasts = 64
        for name in self._states:
            roomy = snapshot.with_room(
                getattr(self.simulation, name), self._room_lasts, self.simulation.stream.returning
            )
            setattr(self.simulation, name, roomy)
