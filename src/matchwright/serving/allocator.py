"""A live episode at work: the policy, and the expert that its guard follows."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from matchwright.data.arrays import SKIP
from matchwright.environments.matching.snapshot import Arrays, left_and_free, set_job_end, within
from matchwright.problems import Trait
from matchwright.serving.arrival import Arrival, ArrivalReader
from matchwright.serving.buffer import make_buffer
from matchwright.serving.clock import as_datetime
from matchwright.serving.jobs import Job, JobBook, JobEnd, JobReport, no_job_error
from matchwright.serving.player import Player, Undo
from matchwright.serving.results import (
    Decision,
    GuardStatus,
    JobDecision,
    ResourceStatus,
    Status,
    WorkerStatus,
)
from matchwright.serving.spec import EpisodeSpec
from matchwright.serving.spec_reader import SpecReader

_NO_OFFER = (None, None, None)


class Allocator:
    """Its spec is fixed. To go on under another, make a new one from its `arrays`."""

    def __init__(self, reader: SpecReader, spec: EpisodeSpec, saved: Arrays | None = None) -> None:
        policy = reader.policy
        self.policy, self.spec, self._zone = policy, spec, reader.zone
        self._buffer = make_buffer(reader, spec)
        self._is_returning = policy.problem.has(Trait.DURATIONS)
        self.jobs = JobBook(within("jobs", saved or {}))
        self._types = {name: index for index, name in enumerate(self._buffer.type_ids)}
        self.read = ArrivalReader(policy, spec, self._types).read
        self._ours = Player(policy, self._buffer, spec.seed)
        self._expert = None if policy.guard is None else Player(policy.guard.expert, self._buffer, spec.seed)
        self._players = {"policy": self._ours} | ({"expert": self._expert} if self._expert else {})
        self._can_fail = any(player.can_fail for player in self._players.values())
        self._ids = [resource.id for resource in spec.resources]
        self._keeps_best = policy.problem.has(Trait.KEEPS_BEST)
        self.step = self._overridden = self._outside = 0
        if saved is not None:
            for name, player in self._players.items():
                player.resume(within(name, saved))
            self.step = int(self._ours.simulation.states.totals["step"][0])
            self._overridden, self._outside = int(saved["overridden"][0]), int(saved["outside"][0])

    def arrays(self) -> Arrays:
        """With the spec, all that there is to save."""
        found = {"overridden": np.array([self._overridden]), "outside": np.array([self._outside])}
        for side, player in self._players.items():
            found |= {f"{side}/{name}": array for name, array in player.arrays().items()}
        return found | self.jobs.arrays() if self._is_returning else found

    def decide(self, arrival: Arrival, id: str | None, *, is_backed_up: bool = False) -> Decision:
        """If this raises, nothing has changed, unless the caller has a backup and so spares us ours."""
        self._fill_buffer(arrival)
        needs_marks = self._can_fail and not is_backed_up
        marks = [player.mark(arrival) for player in self._players.values()] if needs_marks else []
        try:
            self._move_expert(arrival)
            self._ours.move(arrival)
        except BaseException:
            _undo(marks)
            raise
        decision = self._explain(arrival, id)
        self._count(arrival, decision.overridden, decision.outside)
        return decision

    def redo(self, arrival: Arrival, choice: int, overridden: bool) -> None:
        """Catch up with a decision that was given out. It stands even if the policy now differs."""
        if not all(0 <= position < len(self._ids) for position in arrival.positions):
            raise IndexError("kernels check no bounds, and a stored row can be edited")
        self._fill_buffer(arrival)
        self._move_expert(arrival)
        undo, log = self._ours.mark(arrival), self._ours.simulation.log
        self._ours.move(arrival)
        if log["choice"][0] != choice:
            memory = self._ours.simulation.memory  # the controller has seen the arrival, whoever got it
            undo()
            self._ours.simulation.memory = memory
            self._ours.repeat(arrival, choice)
        self._count(arrival, overridden, bool(log["outside"][0]))

    def report(self, report: JobReport) -> None:
        assert isinstance(report, JobEnd)  # only vehicles move
        states = self._ours.simulation.states
        if set_job_end(states, report.step, report.time):
            return
        job = self.jobs.find(report.step)
        if job is None:
            raise no_job_error(report.step)
        if report.time > states.totals["now"][0]:
            self._ours.take_again(job, report.time)

    def status(self) -> Status:
        simulation, guard = self._ours.simulation, self.policy.guard
        totals = simulation.states.totals[0]
        watch = None
        if guard is not None:
            expert_value = float(simulation.expert_states.totals["value"][0])
            floor = guard.rho * expert_value - guard.slack
            watch = GuardStatus(expert_value, floor, self._overridden, self._outside)
        resources = {}
        for entry, left, free in zip(self.spec.resources, *left_and_free(simulation.states), strict=True):
            resources[entry.id] = ResourceStatus(entry.capacity, left, entry.paused)
            if self._is_returning:
                times = (as_datetime(time, self._zone) for time in (entry.shift_start, entry.shift_end, free))
                resources[entry.id] = WorkerStatus(entry.capacity, left, entry.paused, *times)
        expected, matched, value = int(totals["forecast"]), int(totals["matches"]), float(totals["value"])
        return Status(self.spec.id, self.step, expected, matched, value, resources, watch)

    def _fill_buffer(self, arrival: Arrival) -> None:
        for player in self._players.values():
            player.check(arrival)
        buffer, count = self._buffer, len(arrival.positions)
        buffer.edge_start[1] = count
        buffer.edge_resource[:count] = arrival.positions
        buffer.value[:count] = arrival.values
        buffer.use[:count] = arrival.uses
        if buffer.time is not None and arrival.time is not None:
            buffer.time[0] = arrival.time
        if buffer.duration is not None:
            buffer.duration[:count] = arrival.durations
        if buffer.arrival_type is not None:
            buffer.arrival_type[0] = self._types[arrival.type or ""]

    def _move_expert(self, arrival: Arrival) -> None:
        if self._expert is not None:
            self._expert.move(arrival)
            self._ours.simulation.guard.expert_choice[0] = self._expert.simulation.log["choice"][0]

    def _count(self, arrival: Arrival, overridden: bool, outside: bool) -> None:
        choice = self._ours.simulation.log["choice"].item(0) if self._is_returning else SKIP
        if choice != SKIP:
            edge = arrival.positions.index(choice)
            assert arrival.time is not None and arrival.durations is not None
            self.jobs.add(Job(self.step, choice, arrival.time, arrival.uses[edge], arrival.durations[edge]))
        self.step += 1
        self._overridden += overridden
        self._outside += outside

    def _explain(self, arrival: Arrival, id: str | None) -> Decision:
        player = self._ours
        gain, use, choice, overridden, outside, _ = player.simulation.log.item(0)
        price = None
        offers = player.simulation.offers[: player.jobs["offers"][0]]
        positions = offers["resource"].tolist()
        # A policy that is steered from Python leaves no scores, so its runner-up is the most valuable.
        ranks = offers["score" if player.scores_offers else "gain"].tolist()
        prices = offers["price"].tolist() if player.scores_offers else [math.nan] * len(positions)
        if choice in positions:
            index = positions.index(choice)
            price, ranks[index] = _known(prices[index]), -math.inf
            if not self._keeps_best:
                use = offers["use"].item(index)  # the log's is a difference of sums, so it is rounded
        runner_up: tuple = _NO_OFFER
        if ranks and (best := max(ranks)) > -math.inf:
            index = ranks.index(best)
            runner_up = self._ids[positions[index]], offers["gain"].item(index), _known(prices[index])
        resource = None if choice == SKIP else self._ids[choice]
        fields: Any = (resource, gain, use, price, *runner_up, overridden, outside, self.step, id)
        if arrival.durations is None:
            return Decision(*fields)
        job = (None, None) if choice == SKIP else (0.0, arrival.durations[arrival.positions.index(choice)])
        return JobDecision(*fields, *job)


def _known(price: float) -> float | None:
    return price if math.isfinite(price) else None


def _undo(marks: list[Undo]) -> None:
    for undo in marks:
        undo()
