"""One policy of matching that gets its arrivals one at a time, and what it made of each."""

import math
from collections.abc import Container, Mapping, Sequence
from dataclasses import replace
from struct import Struct
from typing import Any, NamedTuple

import numpy as np

from matchwright.data.arrays import SECOND, SKIP, Episodes, Extras
from matchwright.environments.matching import snapshot
from matchwright.environments.matching.cancel import fit_capacity, take_again
from matchwright.environments.matching.snapshot import within
from matchwright.environments.matching.state import FREE_DISPOSAL
from matchwright.environments.matching.step import OFFER
from matchwright.policies.live import STEPS_BEFORE_FIXING_TYPES, ResourceFeatures, Snapshot, Step, Weighed
from matchwright.policies.matching.chooser import PROPOSAL, REPLAY
from matchwright.policies.matching.rollout import controller_for
from matchwright.policies.matching.rules.book import OwnRuleController
from matchwright.policies.matching.simulation import Simulation, standardised_extras
from matchwright.policies.own_rules import Details
from matchwright.policies.policy import Policy, diverged_error

_Features = Mapping[str, float | None]
_Mark = tuple[list[snapshot.Backup], Snapshot]  # of the states, and of a controller's memory

_OFFER_SIZE = OFFER.itemsize
_FORMATS = {"choice": "q", "gain": "d", "price": "d", "score": "d"}
_WEIGHED = Struct("".join(_FORMATS.get(name, f"{OFFER[name].itemsize}x") for name in OFFER.names or ()))
_STORED_AS = {"states": "ledger", "expert_states": "expert_ledger"}


class EdgeArrival(NamedTuple):
    """A live arrival. Each list has an entry for each of its edges."""

    positions: list[int]  # strictly ascending, or with bundles within each option
    values: list[float]
    uses: list[float]
    type: str | None
    features: dict[str, float | None] | None
    edge_features: list[dict[str, float | None]] | None
    time: int | None = None
    durations: list[float] | None = None  # in seconds
    declined: tuple[int, ...] = ()  # the choices that were refused, whose edges are gone
    options: list[int] | None = None  # with bundles: indices into the names
    option_names: list[str] | None = None

    @property
    def choices(self) -> list[int]:
        """The choice that takes each edge."""
        return self.positions if self.options is None else self.options

    def held(self, choice: int, use: float, paid: float | None) -> list[tuple[int, float]]:
        """The edges of a match, each with its share of the `use`. A bid's follows what was `paid` for it."""
        if self.options is None:
            return [(self.positions.index(choice), use)]
        edges = [edge for edge, option in enumerate(self.options) if option == choice]
        is_bid = [paid is not None and self.uses[edge] == self.values[edge] for edge in edges]
        return [
            (edge, max(paid or 0.0, 0.0) if follows else self.uses[edge])
            for edge, follows in zip(edges, is_bid, strict=True)
        ]

    def again(self, choice: int, time: int | None, paused: Container[int]) -> "EdgeArrival":
        """The arrival at this `time`, once its `choice` is refused, without the `paused` resources."""
        gone = {choice, *(one for one, at in zip(self.choices, self.positions, strict=True) if at in paused)}
        kept = [edge for edge, other in enumerate(self.choices) if other not in gone]
        lists: dict[str, Any] = {
            name: [one[edge] for edge in kept] for name in _OF_EDGES if (one := getattr(self, name))
        }
        return self._replace(time=time, declined=(*self.declined, choice), **lists)


_OF_EDGES = ("positions", "values", "uses", "edge_features", "durations", "options")


def as_extras(names: Sequence[str], rows: Sequence[_Features]) -> Extras:
    """Features as columns. An unknown value is NaN, which a network reads as its training data's mean."""
    if not names:
        return Extras()
    values = np.array([[row.get(name) for name in names] for row in rows], np.float32)
    return Extras(tuple(names), values.reshape(len(rows), len(names)))


class Watcher:
    """Reads what became of an arrival from what the loop leaves in a `simulation`'s log and its one JOB."""

    def __init__(self, simulation: Simulation, jobs: np.ndarray) -> None:
        self._job = jobs[["offers", "use", "price", "runner_up", "runner_up_gain", "runner_up_price"]]
        self._log = simulation.log[["gain", "choice", "overridden", "outside"]]
        self._bytes = simulation.offers.view(np.uint8).data
        self._weigh = _scored if simulation.chooser.kind > PROPOSAL else _unscored

    def last_step(self, entry: int, arrival: EdgeArrival | None = None) -> Step:
        """The arrival decided last, at `entry` of the log. The `arrival` gives its job's duration."""
        count, use, price, runner_up, its_gain, its_price = self._job.item(0)
        gain, choice, overridden, outside = self._log.item(entry)
        if runner_up == SKIP:
            its_gain, its_price = None, math.nan
        offers = self._bytes[: count * _OFFER_SIZE].tobytes() if count else None
        wait = ends_in = None
        if arrival is not None and arrival.durations is not None and choice != SKIP:
            wait, ends_in = 0.0, arrival.durations[arrival.positions.index(choice)]
        return tuple.__new__(Step, (  # twice as quick as its own constructor
            choice, gain, use, price if math.isfinite(price) else None,
            runner_up, its_gain, its_price if math.isfinite(its_price) else None,
            overridden, outside, offers, self._weigh, wait, ends_in,
        ))  # fmt: skip


def _scored(offers: bytes) -> list[Weighed]:
    rows = _WEIGHED.iter_unpack(offers)
    return [(at, gain, price if math.isfinite(price) else None, score) for at, gain, price, score in rows]


def _unscored(offers: bytes) -> list[Weighed]:
    return [(choice, gain, None, None) for choice, gain, _, _ in _scored(offers)]


class Player:
    """One policy's simulation. It shares the buffer's arrays, so it sees each arrival written there."""

    def __init__(self, policy: Policy, buffer: Episodes, seed: int, features: ResourceFeatures) -> None:
        controller = controller_for(policy, buffer)
        expert_choice = None if policy.guard is None else np.full(1, SKIP, np.int32)
        simulation = Simulation(policy, buffer, controller, expert_choice=expert_choice, keep_log=True)
        self.simulation, self.jobs = simulation, simulation.make_jobs([0], [seed], side_by_side=True)
        simulation.begin(self.jobs)
        self.watcher = Watcher(simulation, self.jobs)
        self.can_fail = controller is not None or not policy.is_rule
        # A cell of a memoryview costs a third of what it does in NumPy.
        self.choice, self._next = simulation.log["choice"].data, self.jobs["next"].data
        self._diverged, self._features = self.jobs["diverged"].data, features
        self._reads_features = (
            simulation.chooser.arrival_extras.size + simulation.chooser.edge_extras.size > 0
        )
        self._needs_room = simulation.stream.variant == FREE_DISPOSAL or simulation.stream.returning
        self._room_lasts = self._moves = 0
        self._states = ["states"] if policy.guard is None else ["states", "expert_states"]

    def check_uses(self, uses: list[float]) -> None:
        """Some rules play only uses of 1, which the backtest checks on all its edges beforehand."""
        if self.simulation.policy.is_rule:
            controller_for(self.simulation.policy, replace(self.simulation.episodes, use=np.array(uses)))

    def move(self, arrival: EdgeArrival) -> None:
        """Decide the arrival in the buffer. The outcome is in the simulation's log."""
        simulation, self._next[0] = self.simulation, 0
        if self._needs_room or self._reads_features:
            self._prepare(arrival)
        if simulation.controller is not None:
            if isinstance(simulation.controller, OwnRuleController):
                simulation.controller.rule.details = self._details(arrival)
            simulation.controller.steer(simulation, self.jobs)
        elif self._moves == STEPS_BEFORE_FIXING_TYPES:
            simulation.fix_types(self.jobs)
        self._moves += 1
        simulation.advance(self.jobs)
        if self._diverged[0]:
            self._diverged[0] = False
            raise diverged_error(simulation.policy)

    def repeat(self, arrival: EdgeArrival, choice: int) -> None:
        """Book a choice that has been given out already, whatever the policy or the guard now thinks."""
        simulation = self.simulation
        chooser, guard = simulation.chooser, simulation.guard
        self._next[0] = 0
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
        positions = None if simulation.controller is not None else arrival.positions
        copies = [back_up(simulation.states, simulation.stream, positions)]
        if simulation.policy.guard is not None:
            copies.append(back_up(simulation.expert_states, simulation.stream, positions))
        return copies, simulation.memory and {name: array.copy() for name, array in simulation.memory.items()}

    def undo(self, mark: _Mark) -> None:
        copies, self.simulation.memory = mark
        for name, part in zip(self._states, copies, strict=True):
            snapshot.put_back(getattr(self.simulation, name), part)
        self._room_lasts = 0

    def take_again(self, job: np.void) -> None:
        """A row of the book of jobs, which was taken to be over, runs on."""
        self.make_room()
        self._room_lasts -= 1
        step, position, time, use, until, duration = job.item()
        due = (time - self.simulation.stream.clocks["start"][0]) / SECOND + duration
        take_again(self.simulation.states, step, position, use, due, until)

    def arrays(self) -> Snapshot:
        """All that the player remembers, by name."""
        found = {f"memory/{name}": array[0] for name, array in self.simulation.memory.items()}
        for name in self._states:
            fields = snapshot.by_field(getattr(self.simulation, name))
            found |= {f"{_STORED_AS[name]}/{field}": array for field, array in fields.items()}
        return found

    def resume(self, arrays: Snapshot) -> float | None:
        """Go on from another player. Returns the value lost to changed capacities, or None if none are."""
        simulation = self.simulation
        for name, saved in within("memory", arrays).items():
            simulation.memory[name] = snapshot.overlaid(simulation.memory[name][0], saved)[None]
        losses, stream = [], simulation.stream
        for name in self._states:
            states = snapshot.filled(getattr(simulation, name), stream, within(_STORED_AS[name], arrays))
            setattr(simulation, name, states)
            changed = np.flatnonzero(stream.capacity != states.resources["capacity"][0])
            losses.append([fit_capacity(stream, states, position) for position in changed.tolist()])
        return sum(losses[0]) if any(losses) else None

    def _details(self, arrival: EdgeArrival) -> Details:
        """For a user's rule. An option has the features of its first row."""
        simulation, features = self.simulation, arrival.edge_features or [{}] * len(arrival.positions)
        if arrival.option_names is not None:
            simulation.episodes = replace(simulation.episodes, option_ids=tuple(arrival.option_names))
        rows = reversed(list(zip(arrival.choices, arrival.positions, features, strict=True)))
        of_offers = {choice: self._features.get(position, {}) | own for choice, position, own in rows}
        return Details(arrival.type, arrival.features or {}, of_offers)

    def _prepare(self, arrival: EdgeArrival) -> None:
        simulation = self.simulation
        if self._needs_room:
            if self._room_lasts == 0:
                self.make_room()
            self._room_lasts -= 1
        if self._reads_features:
            for table, rows in (("arrival", [arrival.features or {}]), ("edge", arrival.edge_features or [])):
                target = getattr(simulation.chooser, f"{table}_extras")
                if target.size and rows:
                    extras = as_extras(getattr(simulation.episodes, f"{table}_extras").names, rows)
                    target[: len(rows)] = standardised_extras(simulation.policy, table, extras)

    def make_room(self) -> None:
        """The backtest sizes kept values and jobs by an episode's length, which a live one does not know."""
        simulation, self._room_lasts = self.simulation, 64
        for name in self._states:
            roomy = snapshot.with_room(
                getattr(simulation, name), self._room_lasts, simulation.stream.returning
            )
            setattr(simulation, name, roomy)
