"""The problems and the guard in plain Python, with nothing kept incrementally."""

import copy
from dataclasses import dataclass
from itertools import accumulate

from matchwright.data.arrays import NONE, SKIP


@dataclass
class Edge:
    value: float
    use: float
    covers: frozenset  # of (type, topic)


def arrivals_of(episodes, episode):
    """For each arrival, its edges by the resource's position."""
    first_row = episodes.resource_start[episode]
    for arrival in range(*episodes.arrival_start[episode : episode + 2]):
        edges = {}
        for edge in range(*episodes.edge_start[arrival : arrival + 2]):
            position, covers = int(episodes.edge_resource[edge]), frozenset()
            if episodes.topics is not None:
                topics = episodes.topics[first_row + position].nonzero()[0].tolist()
                covers = frozenset((int(episodes.arrival_type[arrival]), topic) for topic in topics)
            edges[position] = Edge(float(episodes.value[edge]), float(episodes.use[edge]), covers)
        yield edges


class Books:
    """One side's state in one episode. Amounts must be exact in binary."""

    def __init__(self, episodes, problem, episode):
        rows = slice(*episodes.resource_start[episode : episode + 2])
        self.problem, self.interests = problem, episodes.interests
        self.capacity = self.left = tuple(episodes.capacity[rows].tolist())
        self.group = episodes.group[rows].tolist() if problem.pooled else [NONE] * len(self.left)
        self.kept = {}  # ascending and padded with zeros
        if problem.free_disposal:
            self.kept = {position: [0.0] * int(slots) for position, slots in enumerate(self.capacity)}
        self.best = {group: 0.0 for group in self.group if group != NONE}
        self.covered, self.paid = frozenset(), 0.0

    def interest(self, pairs):
        return sum(self.interests[pair] for pair in pairs)

    @property
    def value(self):
        kept = sum(map(sum, self.kept.values()))
        return self.paid + kept + sum(self.best.values()) + self.interest(self.covered)

    def after(self, edges, position):
        """The books after a choice, or None if it is not legal."""
        if position == SKIP:
            return self
        if position not in edges:
            return None
        edge, books, left = edges[position], copy.copy(self), self.left[position]
        if self.problem.free_disposal:
            books.kept = self.kept | {position: sorted([*self.kept[position], edge.value])[1:]}
            return books
        if edge.use > left and not (self.problem.part_pay and left > 0):
            return None
        books.left = (*self.left[:position], max(left - edge.use, 0.0), *self.left[position + 1 :])
        if (group := self.group[position]) != NONE:
            books.best = self.best | {group: max(self.best[group], edge.value)}
        elif self.problem.kind == "coverage":
            books.covered = self.covered | edge.covers
        else:
            books.paid += edge.value if edge.use <= left else edge.value / edge.use * left
        return books


def reserve(ours, theirs, rates, uses, without):
    """As reserve.py states it, less the term named in `without`. `uses` is None where every use is 1."""
    terms = dict.fromkeys(("capacity", "largest use", "groups", "topics", "kept values"), 0.0)
    for position, (left, their_left) in enumerate(zip(ours.left, theirs.left, strict=True)):
        if (behind := their_left - left) > 0:
            terms["capacity"] += rates[position] * behind
            if uses is not None and not ours.problem.part_pay:
                terms["largest use"] += rates[position] * (min(their_left, behind + uses[position]) - behind)
    terms["groups"] = sum(max(0.0, best - theirs.best[group]) for group, best in ours.best.items())
    terms["topics"] = ours.interest(ours.covered - theirs.covered)
    for position, kept in ours.kept.items():
        leads = [our - their for our, their in zip(kept, theirs.kept[position], strict=True)]
        # The weak form looks only at the whole sum.
        sums = [sum(leads)] if without == "prefixes" else accumulate(leads)
        terms["kept values"] += max([0.0, *sums])
    return sum(amount for term, amount in terms.items() if term != without)


def guarded_steps(duel, guard, episode, without=None):
    """After each arrival: our choice, the reserve, and how far we are above the promise."""
    episodes = duel.episodes
    ours = theirs = Books(episodes, guard.expert.problem, episode)
    slots = [guard.resource_ids.index(name) for name in episodes.roster(episode)]
    maxima = (
        guard.largest_rate[slots].tolist(),
        None if guard.unit_uses else guard.largest_use[slots].tolist(),
    )
    for arrival, edges in enumerate(arrivals_of(episodes, episode), episodes.arrival_start[episode]):
        choice, expert_choice = duel.proposal[arrival], duel.expert_choice[arrival]
        theirs = theirs.after(edges, expert_choice)
        if (tried := ours.after(edges, choice)) is None:
            tried, choice = ours, SKIP
        if tried.value < guard.rho * (theirs.value + reserve(tried, theirs, *maxima, without)) - guard.slack:
            choice = SKIP if ours.after(edges, expert_choice) is None else expert_choice
        ours = ours.after(edges, choice)
        spare = ours.value - guard.rho * theirs.value + guard.slack
        yield choice, reserve(ours, theirs, *maxima, without), spare
