"""An independent check of decisions: plain, slow, and exact about money.

It follows docs/problems.md and shares no code with the engine or the solvers, so that they cannot be wrong
in the same way.
"""

import heapq
from decimal import Context, Decimal, localcontext

import numpy as np
from numpy.typing import ArrayLike

from matchwright.episodes.arrays import NONE, SKIP, Episodes, Floats
from matchwright.problems import Problem

# Amounts that were themselves computed, such as a third of a budget, may be off by this share of a capacity.
_ROUNDING = Decimal("1e-13")
_ZERO = Decimal(0)


class AuditError(ValueError):
    """A choice that the problem does not allow."""


def audit(episodes: Episodes, problem: Problem, choice: ArrayLike) -> Floats:
    """[E] what the choices earn in each episode. Raises AuditError at the first illegal one."""
    positions = np.asarray(choice)
    if positions.shape != (episodes.arrival_start[-1],):
        raise AuditError(f"{episodes.arrival_start[-1]} arrivals need as many choices, not {positions.size}.")
    with localcontext(Context(prec=60)):
        return np.array([_earned(episodes, problem, episode, positions) for episode in range(len(episodes))])


def _money(amount: float) -> Decimal:
    """The number as a person would write it: 0.1 is one tenth."""
    return Decimal(repr(float(amount)))


def _earned(episodes: Episodes, problem: Problem, episode: int, choice: np.ndarray) -> float:
    books = _Books(episodes, problem, episode)
    first, end = episodes.arrival_start[episode : episode + 2].tolist()
    for arrival, position in enumerate(choice[first:end].tolist(), first):
        if position == SKIP:
            continue
        try:
            books.match(arrival, position)
        except AuditError as error:
            name = arrival - first if episodes.arrival_ids is None else episodes.arrival_ids[arrival]
            raise AuditError(f"Episode {episodes.episode_ids[episode]}, arrival {name}: {error}") from None
    return float(books.total())


class _Books:
    """One episode's accounts."""

    def __init__(self, episodes: Episodes, problem: Problem, episode: int) -> None:
        self.episodes, self.problem = episodes, problem
        self.first_row = int(episodes.resource_start[episode])
        self.roster = episodes.roster(episode)
        self.capacity = [_money(amount) for amount in episodes.capacity[self.first_row :][: len(self.roster)]]
        self.left = list(self.capacity)
        self.earned = _ZERO
        self.offered: dict[int, list[Decimal]] = {}
        self.best_of_group: dict[int, Decimal] = {}
        self.covered: set[tuple[int, int]] = set()

    def match(self, arrival: int, position: int) -> None:
        value, use = self._edge(arrival, position)
        if self.problem.free_disposal:
            self.offered.setdefault(position, []).append(value)
            return
        paid_share = self._spend(position, use)
        row = self.first_row + position
        groups = self.episodes.group
        if self.problem.kind == "coverage":
            self._cover(arrival, row)
        elif self.problem.pooled and groups is not None and groups[row] != NONE:
            self.best_of_group[groups[row]] = max(value, self.best_of_group.get(groups[row], _ZERO))
        else:
            self.earned += value * paid_share

    def total(self) -> Decimal:
        kept = [
            max(value, _ZERO)
            for position, values in self.offered.items()
            for value in heapq.nlargest(int(self.capacity[position]), values)
        ]
        return self.earned + sum(kept) + sum(self.best_of_group.values())

    def _edge(self, arrival: int, position: int) -> tuple[Decimal, Decimal]:
        if position not in range(len(self.roster)):
            raise AuditError(f"position {position} is not among the {len(self.roster)} resources.")
        first, end = self.episodes.edge_start[arrival : arrival + 2].tolist()
        neighbours = self.episodes.edge_resource[first:end].tolist()
        if position not in neighbours:
            raise AuditError(f"it has no edge to resource {self.roster[position]!r}.")
        edge = first + neighbours.index(position)
        return _money(self.episodes.value[edge]), _money(self.episodes.use[edge])

    def _spend(self, position: int, use: Decimal) -> Decimal:
        """Take `use` from a resource, and return the share of it that could be paid."""
        left, rounding = self.left[position], _ROUNDING * self.capacity[position]
        if use <= left + rounding:
            self.left[position] -= use
            return Decimal(1)
        if self.problem.part_pay and left > rounding:
            self.left[position] = _ZERO
            return left / use
        raise AuditError(f"it uses {use} of resource {self.roster[position]!r}, which has {left} left.")

    def _cover(self, arrival: int, row: int) -> None:
        topics, types, interests = self.episodes.topics, self.episodes.arrival_type, self.episodes.interests
        assert topics is not None and types is not None and interests is not None
        kind = int(types[arrival])
        for topic in np.flatnonzero(topics[row]).tolist():
            if (kind, topic) not in self.covered:
                self.covered.add((kind, topic))
                self.earned += _money(interests[kind, topic])
