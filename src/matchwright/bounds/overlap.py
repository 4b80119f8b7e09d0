"""Coverage by branch and bound on the flow.

Letting every match earn its topics in full gives a flow problem and an upper bound. If two of its matches
cover the same topics for one type, only one can be credited with them: take the credit from each in turn.
"""

import heapq
import itertools
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from matchwright.bounds.flow import best_matching
from matchwright.bounds.graph import Credits, Graph
from matchwright.data.arrays import Flags, Floats, Offsets, offsets, owners, spans

_MOST_BRANCHINGS = 40
_MOST_OVERLAPS = 10
_MOST_EDGES = 20_000
_CLOSE = 1e-12

Earnings = dict[int, dict[int, float]]
"""For some edges: what each earns from the items that it is still credited with."""


def overlapping(graph: Graph, matched: Offsets) -> Flags:
    """For each matched edge, whether it covers something that another also does."""
    credits = graph.credits(matched)
    _, item, count = np.unique(credits.item, return_inverse=True, return_counts=True)
    return np.bincount(owners(credits.start), count[item] > 1, len(matched)) > 0


def branch_on_overlaps(
    graph: Graph, slots: Offsets, starts: Offsets, matched: Offsets, overlaps: Offsets
) -> dict[int, tuple[float, list[int]]]:
    """The optimum and its edges, by episode, for those that need few branchings.

    All episodes branch in step, so that one call solves all their flows. Each one's edges lie between
    `starts`, and so many `overlaps` of its edges in the flow's matching, `matched`, cover something twice.
    """
    first_match = np.searchsorted(matched, starts)
    searches = {}
    is_promising = (overlaps > 0) & (overlaps <= _MOST_OVERLAPS) & (np.diff(starts) <= _MOST_EDGES)
    for episode in np.flatnonzero(is_promising).tolist():
        edges = matched[first_match[episode] : first_match[episode + 1]]
        searches[episode] = _Search(graph, starts[episode], starts[episode + 1])
        searches[episode].add({}, graph.value[edges].sum(), edges.tolist())
    solved = {}
    for _ in range(_MOST_BRANCHINGS):
        cases: list[tuple[int, Earnings]] = []
        for episode, search in list(searches.items()):
            branches = search.branch()
            if branches:
                cases += [(episode, credits) for credits in branches]
            else:
                solved[episode] = search.best, search.best_matched
                del searches[episode]
        if not cases:
            break
        for (episode, credits), flow in zip(cases, _relax(graph, slots, starts, cases), strict=True):
            searches[episode].add(credits, *flow)
    return solved


def _relax(
    graph: Graph, slots: Offsets, starts: Offsets, cases: list[tuple[int, Earnings]]
) -> list[tuple[float, list[int]]]:
    """The value and the edges of each case's flow, solved side by side on copies of their episodes."""
    edges, case_start = spans(starts, [episode for episode, _ in cases])
    value: Floats = graph.value[edges]
    for first, (episode, credits) in zip(case_start.tolist(), cases, strict=False):
        for edge, earnings in credits.items():
            value[first + edge - starts[episode]] = sum(earnings.values())
    case, node = owners(case_start), graph.node[edges]
    low, high = np.minimum.reduceat(node, case_start[:-1]), np.maximum.reduceat(node, case_start[:-1]) + 1
    node_start = offsets(high - low)
    originals = np.arange(node_start[-1]) + np.repeat(low - node_start[:-1], high - low)
    is_first = np.diff(graph.arrival[edges], prepend=-1) != 0
    is_first[case_start[:-1]] = True
    edge_start = np.append(np.flatnonzero(is_first), len(edges))
    held, _ = best_matching(edge_start, node + (node_start[:-1] - low)[case], value, slots[originals])
    held = held[held >= 0]
    totals = np.bincount(case[held], value[held], len(cases)).tolist()
    found, cuts = edges[held].tolist(), np.searchsorted(held, case_start).tolist()
    return [(total, found[a:b]) for total, (a, b) in zip(totals, itertools.pairwise(cuts), strict=True)]


@dataclass
class _Search:
    """One episode's search, highest bound first."""

    graph: Graph
    first: int
    end: int
    best: float = 0.0
    best_matched: list[int] = field(default_factory=list)
    full_credits: Earnings = field(default_factory=dict)
    open_cases: list[tuple[float, int, Earnings, int, int]] = field(default_factory=list)
    added: int = 0

    def add(self, credits: Earnings, bound: float, matched: list[int]) -> None:
        """Score a case's matching, and keep the case open if two matches are credited with the same thing."""
        if bound <= self.best:
            return
        covered, credited = {}, dict[int, int]()
        clash = (0.0, -1, -1)
        for edge in matched:
            for item, interest in self._full(edge).items():
                covered[item] = interest
                if edge in credits and item not in credits[edge]:
                    continue
                other = credited.setdefault(item, edge)
                if other != edge:
                    clash = max(clash, (interest, edge, other))
        earned = sum(covered.values())
        if earned > self.best:
            self.best, self.best_matched = earned, matched
        if clash[0]:
            self.added += 1
            heapq.heappush(self.open_cases, (-bound, self.added, credits, clash[1], clash[2]))

    def branch(self) -> list[Earnings]:
        """The two halves of the most promising case, or none if no case can beat the best matching."""
        if not self.open_cases or -self.open_cases[0][0] <= self.best * (1 + _CLOSE):
            return []
        _, _, credits, one, other = heapq.heappop(self.open_cases)
        return [self._deny(credits, one, other), self._deny(credits, other, one)]

    def _deny(self, credits: Earnings, loser: int, winner: int) -> Earnings:
        assert self.graph.cover is not None
        cover, node, own = self.graph.cover, self.graph.node, slice(self.first, self.end)
        losers = [loser]
        if node[loser] != node[winner]:
            # Otherwise the flow would only hand the same resource to another arrival of the type.
            is_alike = (cover[own] == cover[loser]) & (node[own] == node[loser])
            losers = (self.first + np.flatnonzero(is_alike)).tolist()
        lost = self._full(winner)
        denied = dict(credits)
        for edge in losers:
            had = credits.get(edge, self._full(loser))
            denied[edge] = {item: interest for item, interest in had.items() if item not in lost}
        return denied

    @cached_property
    def _all_credits(self) -> Credits:
        return self.graph.credits(np.arange(self.first, self.end))

    def _full(self, edge: int) -> dict[int, float]:
        if edge not in self.full_credits:
            self.full_credits[edge] = self._all_credits.of(edge - self.first)
        return self.full_credits[edge]
