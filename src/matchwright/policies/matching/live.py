"""One episode of matching, played an arrival at a time by the loop of the backtest."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from struct import Struct
from typing import Any

import numpy as np

from matchwright.data.arrays import EARLIEST, LATEST, NONE, SECOND, SKIP, Episodes
from matchwright.environments.matching import snapshot
from matchwright.environments.matching.cancel import (
    MATCH,
    SHARED_SCORINGS,
    give_back,
    rescore,
    set_job_end,
    take_back,
)
from matchwright.environments.matching.snapshot import left_and_free, within
from matchwright.environments.matching.state import COVERAGE
from matchwright.errors import InputError
from matchwright.policies.live import Drive, Job, Match, Progress, ResourceFeatures, Snapshot, Step
from matchwright.policies.matching.live_player import EdgeArrival, Player
from matchwright.policies.policy import Policy
from matchwright.problems import Trait

_REMEMBERED_JOBS = 10_000
"""At least this many of the latest jobs can be reported on, and so can any that is still under way."""

_JOB = np.dtype(
    [("step", "i8"), ("resource", "i8"), ("time", "i8"), ("use", "f8"), ("until", "i8"), ("duration", "f8")]
)
"""A `Job`, and its expected seconds. It lasts `until` EARLIEST once it is cancelled."""


class LiveMatching:
    """The `LiveRollout` of a policy, and of the expert that its guard follows.

    Args:
        buffer: One episode with one arrival, which has room for an edge to every resource. Its uses are 1.
        saved: A snapshot from the same roster, or from one with fewer resources or other capacities.
    """

    def __init__(
        self,
        policy: Policy,
        buffer: Episodes,
        seed: int,
        saved: Snapshot | None = None,
        features: ResourceFeatures | None = None,
    ) -> None:
        self._policy, self._buffer = policy, buffer
        self._edge_start, self._positions, self._values = (
            buffer.edge_start.data,
            buffer.edge_resource.data,
            buffer.value.data,
        )
        self._uses_differ = False
        self._types = {name: index for index, name in enumerate(buffer.type_ids)}
        guard, features = policy.guard, features or {}
        self._ours = Player(policy, buffer, seed, features)
        self._expert = None if guard is None else Player(guard.expert, buffer, seed, features)
        self._players = {"policy": self._ours} | ({"expert": self._expert} if self._expert else {})
        can_fail = any(player.can_fail for player in self._players.values())
        self._marked = list(self._players.values()) if can_fail else []
        self._simulation, self._stream = self._ours.simulation, self._ours.simulation.stream
        self._shares_value = self._stream.variant in SHARED_SCORINGS
        self._jobs, self._matches = _Book("jobs", _JOB, saved), _Book("matches", MATCH, saved)
        self.step = self._overridden = self._outside = 0
        self._forgiven = 0.0  # by which the expert's state understates its value
        if saved is not None:
            self._resume(saved)
        self._now = int(self._simulation.states.totals["now"][0])

    def decide(self, arrival: EdgeArrival, is_backed_up: bool = False) -> Step:
        self._fill_buffer(arrival)
        marks = () if is_backed_up else [player.mark(arrival) for player in self._marked]
        try:
            if self._expert is not None:
                self._move_expert(self._expert, arrival)
            self._ours.move(arrival)
        except BaseException:
            for player, mark in zip(self._marked, marks, strict=False):
                player.undo(mark)
            raise
        made = self._ours.watcher.last_step(0, arrival)
        self._count(arrival, made.choice, made.overridden, made.outside)
        return made

    def repeat(self, arrival: EdgeArrival, choice: int, overridden: bool) -> None:
        if not all(0 <= position < len(self._buffer.resource) for position in arrival.positions):
            raise IndexError("kernels check no bounds, and a stored row can be edited")
        self._fill_buffer(arrival)
        if self._expert is not None:
            self._move_expert(self._expert, arrival)
        mark = self._ours.mark(arrival)
        self._ours.move(arrival)
        if self._ours.choice[0] != choice:
            memory = self._simulation.memory  # the controller has seen the arrival, whoever got it
            self._ours.undo(mark)
            self._simulation.memory = memory
            self._ours.repeat(arrival, choice)
        self._count(arrival, self._ours.choice[0], overridden, self._simulation.log["outside"].item(0))

    def cancel(self, arrival: EdgeArrival, match: Match, time: int | None, place: int | None) -> float:
        (position, use), *others = self._held(arrival, match)
        made = self._as_made(match._replace(choice=position, use=use))
        self._matches.keep(self._matches.rows["step"] != match.step)
        states = self._simulation.states
        for position, use in others:
            give_back(self._stream, states, position, use)
        lost = take_back(self._stream, states, made, self._matches.rows)
        if self._stream.variant == COVERAGE:  # a correction lies on top of the interests
            lost += match.gain - float(made["gain"])
            states.totals["value"] -= (match.gain - made["gain"]) * (states.totals["matches"] > 0)
        if (job := self._jobs.find(match.step)) is not None:
            job["until"] = EARLIEST
        self._forgiven += self._simulation.forgive(lost)
        return lost

    def correct(self, arrival: EdgeArrival, match: Match, paid: float) -> Match:
        made, use, has_bids = self._as_made(match), match.use, self._policy.problem.has(Trait.USE_IS_VALUE)
        for edge, held in arrival.held(match.choice, match.use, match.paid) if has_bids else ():
            if arrival.uses[edge] == arrival.values[edge]:  # a budget is charged what was paid
                use = use - held + max(paid, 0.0)
                give_back(
                    self._stream, self._simulation.states, arrival.positions[edge], held - max(paid, 0.0)
                )
        lost = None
        if self._shares_value and self._stream.variant != COVERAGE:
            before, made["worth"] = made.copy(), paid
            lost = rescore(self._stream, self._simulation.states, before, self._matches.rows)
        gain = paid if lost is None else match.gain - lost
        if self._stream.variant != COVERAGE:
            made["gain"] = gain
        self._simulation.states.totals["value"] += gain - match.gain
        self._forgiven += self._simulation.forgive(match.gain - gain)
        return Match(match.step, match.choice, gain, use, paid)

    def job(self, step: int) -> Job | None:
        if (job := self._jobs.find(step)) is not None:
            return Job(*job.item()[:-1])
        return next((job for job in self.jobs_after(EARLIEST) if job.step == step), None)

    def jobs_after(self, time: int) -> list[Job]:
        jobs = snapshot.jobs_under_way(self._simulation.states)[["step", "resource", "use", "until"]].tolist()
        return [Job(step, at, EARLIEST, use, until) for step, at, use, until in sorted(jobs) if until > time]

    def carry(self, job: Job) -> None:
        self._jobs.add((*job[:-1], (job.ends - job.time) / SECOND))
        self.end_job(job.step, job.ends)

    def end_job(self, step: int, time: int) -> None:
        job = self._jobs.find(step)
        if job is not None and job["until"] == EARLIEST:
            return
        is_under_way = set_job_end(self._simulation.states, step, time)
        if job is not None:
            job["until"] = time
            if not is_under_way and time > self._now:
                self._ours.take_again(job)

    def move(self, resource: int, place: int, time: int | None) -> None:
        raise IndexError("matching has no places")

    def tick(self, time: int, given: Sequence[Drive] | None = None) -> list[Drive]:
        raise IndexError("matching has no places")

    def progress(self) -> Progress:
        simulation, guard = self._ours.simulation, self._policy.guard
        totals, (left, free) = simulation.states.totals[0], left_and_free(simulation.states)
        figures = None
        if guard is not None:
            owed = float(simulation.expert_states.totals["value"][0])
            figures = owed + self._forgiven, guard.rho * owed - guard.slack, self._overridden, self._outside
        resources = simulation.states.resources[0]
        delivered = resources["capacity"] - resources["left"] - resources["left_error"]
        return Progress(
            delivered=delivered.tolist() if len(simulation.stream.minimum) else None,
            share_passed=min(self.step / max(int(totals["forecast"]), 1), 1.0),
            expected=int(totals["forecast"]),
            matched=int(totals["matches"]),
            value=float(totals["value"]),
            left=left,
            free=free if simulation.stream.returning else None,
            guard=figures,
        )

    def snapshot(self) -> Snapshot:
        found = {"overridden": np.array([self._overridden]), "outside": np.array([self._outside])}
        found |= {"forgiven": np.array([self._forgiven])} | self._jobs.snapshot() | self._matches.snapshot()
        for side, player in self._players.items():
            found |= {f"{side}/{name}": array for name, array in player.arrays().items()}
        return found

    def _resume(self, saved: Snapshot) -> None:
        our_loss, *_ = [player.resume(within(name, saved)) for name, player in self._players.items()]
        self.step = int(self._simulation.states.totals["step"][0])
        self._overridden, self._outside = int(saved["overridden"][0]), int(saved["outside"][0])
        self._forgiven = float(saved.get("forgiven", [0.0])[0])
        if our_loss:
            self._forgiven += self._simulation.forgive(our_loss)
        elif our_loss is not None and self._expert is not None:
            self._simulation.renew_reserve()

    def _held(self, arrival: EdgeArrival, match: Match) -> list[tuple[int, float]]:
        """The positions that a match takes, each with its use."""
        paid = match.paid if self._policy.problem.has(Trait.USE_IS_VALUE) else None
        return [(arrival.positions[edge], use) for edge, use in arrival.held(match.choice, match.use, paid)]

    def _as_made(self, match: Match) -> np.void:
        """Its MATCH. Where matches share their value, that is its row of the book."""
        if not self._shares_value:
            return np.array([(match.step, match.choice, NONE, match.gain, match.gain, match.use)], MATCH)[0]
        made = self._matches.find(match.step)
        if made is None or len(self._matches.rows) != self._simulation.states.totals["matches"][0]:
            raise InputError(
                "id: an earlier release began this episode, and kept too little to work out its value again. "
                "Matches can be changed from the next episode on."
            )
        self._ours.make_room()
        return made

    def _rewind(self, time: int) -> None:
        """The clock had run ahead. Jobs that seemed over run on, and the recent rate is the episode's."""
        states, jobs = self._simulation.states, self._jobs.rows
        is_back = (jobs["until"] > time) & ~np.isin(jobs["step"], snapshot.jobs_under_way(states)["step"])
        totals = states.totals[0]
        totals["recent_seen"], totals["recent_expected"], totals["recent_at"] = totals["step"], 0.0, 0.0
        totals["now"] = self._now = time
        for job in jobs[is_back]:
            self._ours.take_again(job)

    def _fill_buffer(self, arrival: EdgeArrival) -> None:
        buffer, count = self._buffer, len(arrival.positions)
        integers, doubles = _packers(count)
        if self._uses_differ or arrival.uses.count(1.0) < count:  # until then the buffer holds only ones
            if not self._uses_differ:
                for player in self._players.values():
                    player.check_uses(arrival.uses)
                self._uses_differ = True
            doubles(buffer.use.data, 0, *arrival.uses)
        self._edge_start[1] = count
        integers(self._positions, 0, *arrival.positions)
        doubles(self._values, 0, *arrival.values)
        if buffer.option is not None and arrival.options:
            buffer.option[:count] = arrival.options
            firsts = np.flatnonzero(np.diff(buffer.option[:count], prepend=NONE))
            self._stream.option_rows[:count] = 0
            self._stream.option_rows[firsts] = np.diff(firsts, append=count)
        if buffer.time is not None and arrival.time is not None:
            buffer.time[0] = arrival.time
        if buffer.duration is not None:
            buffer.duration[:count] = arrival.durations
            if arrival.time is not None and arrival.time < self._now:
                self._rewind(arrival.time)
        if buffer.arrival_type is not None:
            buffer.arrival_type[0] = self._types[arrival.type or ""]

    def _move_expert(self, expert: Player, arrival: EdgeArrival) -> None:
        """It has had its turn at an arrival that is decided again."""
        if not arrival.declined:
            expert.move(arrival)
        self._simulation.guard.expert_choice[0] = SKIP if arrival.declined else expert.choice[0]

    def _count(self, arrival: EdgeArrival, choice: int, overridden: bool, outside: bool) -> None:
        if arrival.durations is not None and arrival.time is not None:
            self._now = arrival.time
            if choice != SKIP:
                edge = arrival.positions.index(choice)
                seconds = arrival.durations[edge]
                until = min(arrival.time + round(seconds * SECOND), LATEST)
                self._jobs.add((self.step, choice, arrival.time, arrival.uses[edge], until, seconds))
                if self._jobs.count == 2 * _REMEMBERED_JOBS:
                    self._jobs.keep(slice(_REMEMBERED_JOBS, None))
        elif self._shares_value and choice != SKIP:
            edge, kind = arrival.positions.index(choice), self._types.get(arrival.type or "", NONE)
            gain = self._simulation.log["gain"][0]
            self._matches.add((self.step, choice, kind, arrival.values[edge], gain, arrival.uses[edge]))
        self.step += 1
        self._overridden += overridden
        self._outside += outside


@lru_cache
def _packers(count: int) -> tuple[Callable[..., None], Callable[..., None]]:
    """They write this many integers, and doubles, into an array. NumPy takes thrice as long over a list."""
    return Struct(f"{count}i").pack_into, Struct(f"{count}d").pack_into


class _Book:
    """Records in the order of their steps, saved as a column for each field."""

    def __init__(self, name: str, kind: np.dtype, saved: Snapshot | None) -> None:
        columns = within(name, saved or {})
        self._name, self.count = name, len(columns.get("step", ()))
        self._rows = np.zeros(self.count, kind)
        for field, column in columns.items():
            self._rows[field] = column

    @property
    def rows(self) -> np.ndarray:
        return self._rows[: self.count]

    def add(self, row: tuple) -> None:
        if self.count == len(self._rows):
            self._rows = np.resize(self._rows, 2 * self.count + 16)
        self._rows[self.count] = row
        self.count += 1

    def keep(self, which: Any) -> None:
        self._rows = self.rows[which].copy()
        self.count = len(self._rows)

    def find(self, step: int) -> Any:
        index = np.searchsorted(self.rows["step"], step)
        return self._rows[index] if index < self.count and self._rows[index]["step"] == step else None

    def snapshot(self) -> Snapshot:
        fields = self._rows.dtype.names if self.count else None
        return {f"{self._name}/{field}": self.rows[field] for field in fields or ()}
