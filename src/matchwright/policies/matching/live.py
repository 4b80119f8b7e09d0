"""One episode of matching, played an arrival at a time by the loop of the backtest."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from struct import pack_into
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes, Extras
from matchwright.environments.matching import snapshot
from matchwright.environments.matching.snapshot import left_and_free, set_job_end, within
from matchwright.environments.matching.state import FREE_DISPOSAL
from matchwright.policies.live import STEPS_BEFORE_FIXING_TYPES, Job, Progress, Snapshot, Step
from matchwright.policies.matching.chooser import PROPOSAL, REPLAY
from matchwright.policies.matching.packing import standardised_extras
from matchwright.policies.matching.reserve import capacity_reserve
from matchwright.policies.matching.rollout import controller_for
from matchwright.policies.matching.simulation import Simulation
from matchwright.policies.policy import Policy, diverged_error

_Features = Mapping[str, float | None]
_Mark = tuple[list[snapshot.Backup], Snapshot]  # of the states, and of a controller's memory

_STORED_AS = {"states": "ledger", "expert_states": "expert_ledger"}


class EdgeArrival(NamedTuple):
    """A live arrival. Each list has an entry for each of its edges."""

    positions: list[int]  # strictly ascending
    values: list[float]
    uses: list[float]
    type: str | None
    features: dict[str, float | None] | None
    edge_features: list[dict[str, float | None]] | None
    time: int | None = None
    durations: list[float] | None = None  # in seconds


def as_extras(names: Sequence[str], rows: Sequence[_Features]) -> Extras:
    """Features as columns. An unknown value is NaN, which a network reads as the mean of its training data.

    Args:
        names: Of the columns.
        rows: Each one's features by name.
    """
    if not names:
        return Extras()
    values = np.array([[row.get(name) for name in names] for row in rows], np.float32)
    return Extras(tuple(names), values.reshape(len(rows), len(names)))


class LiveMatching:
    """The `LiveRollout` of a policy, and of the expert that its guard follows.

    Args:
        policy: The one that decides.
        buffer: One episode with one arrival, which has room for an edge to every resource. Its uses are 1.
        seed: Of the episode's draws.
        saved: A snapshot from the same roster, or from one with fewer resources or lower capacities.
    """

    def __init__(self, policy: Policy, buffer: Episodes, seed: int, saved: Snapshot | None = None) -> None:
        self._policy, self._buffer = policy, buffer
        self._edges = _views(vars(buffer), "edge_start", "edge_resource", "value", "use")
        self._uses_differ = False
        self._types = {name: index for index, name in enumerate(buffer.type_ids)}
        self._ours = _Player(policy, buffer, seed)
        self._expert = None if policy.guard is None else _Player(policy.guard.expert, buffer, seed)
        self._players = {"policy": self._ours} | ({"expert": self._expert} if self._expert else {})
        self._can_fail = any(player.can_fail for player in self._players.values())
        self._keeps_best = self._ours.simulation.stream.variant == FREE_DISPOSAL
        self.step = self._overridden = self._outside = 0
        if saved is not None:
            for name, player in self._players.items():
                player.resume(within(name, saved))
            self.step = int(self._ours.simulation.states.totals["step"][0])
            self._overridden, self._outside = int(saved["overridden"][0]), int(saved["outside"][0])

    def decide(self, arrival: EdgeArrival, is_backed_up: bool = False) -> Step:
        self._fill_buffer(arrival)
        needs_marks = self._can_fail and not is_backed_up
        marks = [player.mark(arrival) for player in self._players.values()] if needs_marks else ()
        try:
            self._move_expert(arrival)
            self._ours.move(arrival)
        except BaseException:
            for player, mark in zip(self._players.values(), marks, strict=False):
                player.undo(mark)
            raise
        made = self._explain(arrival)
        self._count(made.overridden, made.outside)
        return made

    def repeat(self, arrival: EdgeArrival, choice: int, overridden: bool) -> Job | None:
        if not all(0 <= position < len(self._buffer.resource) for position in arrival.positions):
            raise IndexError("kernels check no bounds, and a stored row can be edited")
        self._fill_buffer(arrival)
        self._move_expert(arrival)
        mark, log = self._ours.mark(arrival), self._ours.log
        self._ours.move(arrival)
        if log.choice[0] != choice:
            memory = self._ours.simulation.memory  # the controller has seen the arrival, whoever got it
            self._ours.undo(mark)
            self._ours.simulation.memory = memory
            self._ours.repeat(arrival, choice)
        job = self._job(arrival, log.choice[0])
        self._count(overridden, log.outside[0])
        return job

    def end_job(self, step: int, job: Job | None, time: int) -> bool:
        states = self._ours.simulation.states
        if set_job_end(states, step, time):
            return True
        if job is not None and time > states.totals["now"][0]:
            self._ours.take_again(job, time)
        return job is not None

    def move(self, resource: int, place: int) -> None:
        raise IndexError("matching has no places")

    def progress(self) -> Progress:
        simulation, guard = self._ours.simulation, self._policy.guard
        totals, (left, free) = simulation.states.totals[0], left_and_free(simulation.states)
        figures = None
        if guard is not None:
            expert_value = float(simulation.expert_states.totals["value"][0])
            figures = expert_value, guard.rho * expert_value - guard.slack, self._overridden, self._outside
        return Progress(
            expected=int(totals["forecast"]),
            matched=int(totals["matches"]),
            value=float(totals["value"]),
            left=left,
            free=free if simulation.stream.returning else None,
            guard=figures,
        )

    def snapshot(self) -> Snapshot:
        found = {"overridden": np.array([self._overridden]), "outside": np.array([self._outside])}
        for side, player in self._players.items():
            found |= {f"{side}/{name}": array for name, array in player.arrays().items()}
        return found

    def _fill_buffer(self, arrival: EdgeArrival) -> None:
        buffer, edges, count = self._buffer, self._edges, len(arrival.positions)
        doubles = f"{count}d"
        if self._uses_differ or arrival.uses.count(1.0) < count:  # until then the buffer holds only ones
            if not self._uses_differ:
                for player in self._players.values():
                    player.check_uses(arrival.uses)
                self._uses_differ = True
            pack_into(doubles, edges.use, 0, *arrival.uses)
        edges.edge_start[1] = count
        pack_into(f"{count}i", edges.edge_resource, 0, *arrival.positions)
        pack_into(doubles, edges.value, 0, *arrival.values)
        if buffer.time is not None and arrival.time is not None:
            buffer.time[0] = arrival.time
        if buffer.duration is not None:
            buffer.duration[:count] = arrival.durations
        if buffer.arrival_type is not None:
            buffer.arrival_type[0] = self._types[arrival.type or ""]

    def _move_expert(self, arrival: EdgeArrival) -> None:
        if self._expert is not None:
            self._expert.move(arrival)
            self._ours.simulation.guard.expert_choice[0] = self._expert.log.choice[0]

    def _count(self, overridden: bool, outside: bool) -> None:
        self.step += 1
        self._overridden += overridden
        self._outside += outside

    def _job(self, arrival: EdgeArrival, choice: int) -> Job | None:
        if arrival.durations is None or arrival.time is None or choice == SKIP:
            return None
        edge = arrival.positions.index(choice)
        return Job(self.step, choice, arrival.time, arrival.uses[edge], arrival.durations[edge])

    def _explain(self, arrival: EdgeArrival) -> Step:
        player = self._ours
        log, offers, count = player.log, player.offers, player.job.offers[0]
        choice, use, price = log.choice[0], log.used[0], None
        positions = offers.resource[:count].tolist()
        # A policy that is steered from Python leaves no scores, so its runner-up is the most valuable.
        ranks = (offers.score if player.scores_offers else offers.gain)[:count].tolist()
        if choice in positions:
            index = positions.index(choice)
            price, ranks[index] = player.price(index), -math.inf
            if not self._keeps_best:
                use = offers.use[index]  # the log's is a difference of sums, so it is rounded
        runner_up, its_value, its_price = SKIP, None, None
        if ranks and (best := max(ranks)) > -math.inf:
            index = ranks.index(best)
            runner_up, its_value, its_price = positions[index], offers.gain[index], player.price(index)
        job = None if arrival.durations is None else self._job(arrival, choice)
        wait, ends_in = (None, None) if job is None else (0.0, job.duration)
        return Step(
            choice, log.gain[0], use, price, runner_up, its_value, its_price, log.overridden[0],
            log.outside[0], job, wait, ends_in,
        )  # fmt: skip


def _views(columns: Any, *names: str) -> Any:
    """Some columns of a table as memoryviews, in which a cell costs a third of what it does in NumPy."""
    return SimpleNamespace(**{name: memoryview(columns[name]) for name in names})


class _Player:
    """One policy's simulation. It shares the buffer's arrays, so it sees each arrival written there."""

    def __init__(self, policy: Policy, buffer: Episodes, seed: int) -> None:
        self._controller = controller_for(policy, buffer)
        expert_choice = None if policy.guard is None else np.full(1, SKIP, np.int32)
        self.simulation = Simulation(policy, buffer, expert_choice=expert_choice, keep_log=True)
        self.jobs = self.simulation.make_jobs([0], [seed], side_by_side=True)
        self.simulation.begin(self.jobs, self._controller)
        self.job = _views(self.jobs, "next", "offers", "diverged")
        self.log = _views(self.simulation.log, "gain", "used", "choice", "overridden", "outside")
        self.offers = _views(self.simulation.offers, "resource", "gain", "use", "price", "score")
        self._reads_features = bool(
            self.simulation.chooser.arrival_extras.size or self.simulation.chooser.edge_extras.size
        )
        self.can_fail = self._controller is not None or not policy.is_rule
        self.scores_offers = self.simulation.chooser.kind > PROPOSAL
        self._needs_room = self.simulation.stream.variant == FREE_DISPOSAL or self.simulation.stream.returning
        self._room_lasts = self._moves = 0
        self._states = ["states"] if policy.guard is None else ["states", "expert_states"]

    def check_uses(self, uses: list[float]) -> None:
        """Some rules play only uses of 1, which the backtest checks on all its edges beforehand."""
        if self.simulation.policy.is_rule:
            controller_for(self.simulation.policy, replace(self.simulation.episodes, use=np.array(uses)))

    def move(self, arrival: EdgeArrival) -> None:
        """Decide the arrival in the buffer. The outcome is in `log`."""
        self._prepare(arrival)
        if self._controller is not None:
            self._controller.steer(self.simulation, self.jobs)
        elif self._moves == STEPS_BEFORE_FIXING_TYPES:
            self.simulation.fix_types(self.jobs)
        self._moves += 1
        self.simulation.advance(self.jobs)
        if self.job.diverged[0]:
            self.job.diverged[0] = False
            raise diverged_error(self.simulation.policy)

    def price(self, offer: int) -> float | None:
        price = self.offers.price[offer]
        return price if self.scores_offers and math.isfinite(price) else None

    def repeat(self, arrival: EdgeArrival, choice: int) -> None:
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

    def mark(self, arrival: EdgeArrival) -> _Mark:
        """A copy of what a move can change, for `undo`."""
        simulation, back_up = self.simulation, snapshot.back_up
        # A controller may write the price of any resource.
        positions = None if self._controller is not None else arrival.positions
        copies = [back_up(simulation.states, simulation.stream, positions)]
        if simulation.policy.guard is not None:
            copies.append(back_up(simulation.expert_states, simulation.stream, positions))
        return copies, simulation.memory and {name: array.copy() for name, array in simulation.memory.items()}

    def undo(self, mark: _Mark) -> None:
        copies, self.simulation.memory = mark
        for name, part in zip(self._states, copies, strict=True):
            snapshot.put_back(getattr(self.simulation, name), part)
        self._room_lasts = 0

    def take_again(self, job: Job, until: int) -> None:
        """A job that was taken to be over runs on."""
        self._make_room()
        self._room_lasts -= 1
        due = (job.time - self.simulation.stream.clocks["start"][0]) / SECOND + job.duration
        snapshot.take_again(self.simulation.states, job.step, job.resource, job.use, due, until)

    def arrays(self) -> Snapshot:
        """All that the player remembers, by name."""
        found = {f"memory/{name}": array[0] for name, array in self.simulation.memory.items()}
        for name in self._states:
            fields = snapshot.by_field(getattr(self.simulation, name))
            found |= {f"{_STORED_AS[name]}/{field}": array for field, array in fields.items()}
        return found

    def resume(self, arrays: Snapshot) -> None:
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

    def _prepare(self, arrival: EdgeArrival) -> None:
        simulation = self.simulation
        self.job.next[0] = 0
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
