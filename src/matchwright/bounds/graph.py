"""The part of some episodes that an optimum can use, as one graph."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from matchwright.data.arrays import NONE, Episodes, Flags, Floats, Offsets, offsets, owners, spans
from matchwright.data.interests import Interests, total_interest
from matchwright.problems import Problem, Trait

ROUNDING = 1e-13
"""A use fits if it exceeds what is left by no more than this share of the capacity."""

_EDGES_AT_A_TIME = 40_000


@dataclass(frozen=True, eq=False)
class Topics:
    """Each roster row's topics, and the types' interests in them."""

    start: Offsets  # [roster rows + 1] into `topic`
    topic: Offsets
    interests: Interests


@dataclass(frozen=True, eq=False)
class Credits:
    """An *item* is one topic for one type in one episode. It earns its interest once."""

    start: Offsets  # [edges + 1] into the items
    item: Offsets
    interest: Floats

    def of(self, index: int) -> dict[int, float]:
        """One edge's interests, by item."""
        own = slice(self.start[index], self.start[index + 1])
        return dict(zip(self.item[own].tolist(), self.interest[own].tolist(), strict=True))


@dataclass(frozen=True, eq=False)
class Graph:
    """Edges in order of arrival, each of positive value and legal on a full resource.

    A *node* is a roster row, except that the members of a pooled group share one, which takes one match.
    In coverage an edge's value is what it earns alone, and `cover` and `topics` say what it shares.
    """

    arrival: Offsets  # [M]
    node: Offsets  # [M]
    value: Floats  # [M]
    use: Floats  # [M]
    source: Offsets  # [M] the edge's row in the episodes
    capacity: Floats  # per node
    part_pay: bool
    cover: Offsets | None = None  # [M] episode * types + type: edges can share topics only where it is equal
    row: Offsets | None = None  # [M] the resource's roster row
    topics: Topics | None = None

    def take(self, edges: Offsets | Flags | slice) -> Graph:
        """The graph of these edges, with all the nodes."""
        names = ("arrival", "node", "value", "use", "source", "cover", "row")
        return replace(self, **{n: getattr(self, n)[edges] for n in names if getattr(self, n) is not None})

    def alone(self, edges: slice) -> tuple[Graph, Offsets]:
        """These edges with only their own nodes, and which nodes those are."""
        part = self.take(edges)
        first = part.node.min()
        is_used = np.bincount(part.node - first) > 0
        nodes, node = first + np.flatnonzero(is_used), (np.cumsum(is_used) - 1)[part.node - first]
        return replace(part, node=node, capacity=self.capacity[nodes]), nodes

    def edge_start(self) -> Offsets:
        """Offsets of the arrivals that have an edge."""
        return np.append(np.flatnonzero(np.diff(self.arrival, prepend=-1)), len(self.arrival))

    def credits(self, edges: Offsets) -> Credits:
        """What each of these edges earns from each of its topics, if no other covers it."""
        assert self.cover is not None and self.topics is not None and self.row is not None
        places, start = spans(self.topics.start, self.row[edges])
        owner, topic = owners(start), self.topics.topic[places]
        cover, (type_count, topic_count) = self.cover[edges][owner], self.topics.interests.shape
        interest = self.topics.interests[cover % max(type_count, 1), topic]
        earns = interest != 0
        return Credits(offsets(earns)[start], (cover * topic_count + topic)[earns], interest[earns])

    def slots(self) -> Slots:
        """Each node's capacity as a number of matches, as far as it is one."""
        size = len(self.capacity)
        degree = np.bincount(self.node, minlength=size)
        total = np.bincount(self.node, self.use, size)
        if np.all(self.use == 1):
            least, most = np.ones(size), np.ones(size)
        else:
            least, most = np.full(size, np.inf), np.zeros(size)
            np.minimum.at(least, self.node, self.use)
            np.maximum.at(most, self.node, self.use)
        room = self.capacity * (1 + ROUNDING)
        with np.errstate(all="ignore"):
            sure, possible = np.floor(room / most), np.floor(room / least)
            is_whole = np.abs(self.capacity - sure * most) <= ROUNDING * self.capacity
        # A plain sum may be off by this much, which must not turn a tight capacity into a spare one.
        is_spare = total * (1 + degree * np.finfo(float).eps) <= self.capacity
        is_even = is_spare | ((least == most) & (is_whole | (not self.part_pay)))
        is_countable = is_even | ((sure == possible) & (not self.part_pay))
        count = np.where(is_spare, degree + 1, np.minimum(sure, degree + 1)).astype(np.int64)
        return Slots(count, np.where(is_spare, 1.0, most), is_countable, is_even)


@dataclass(frozen=True)
class Slots:
    """Capacities as numbers of matches. Where every node has one, the problem is a flow."""

    count: Offsets  # matches that surely fit
    size: Floats  # the capacity that one takes
    is_countable: Flags  # whether no more than `count` ever fit
    is_even: Flags  # whether, besides, all edges use the same or the capacity cannot run out


def chunks(episodes: Episodes) -> Iterator[Episodes]:
    """Consecutive runs of episodes, small enough for the processor's cache where they can be."""
    edges_before = episodes.edge_start[episodes.arrival_start[:-1]]
    cuts = np.flatnonzero(np.diff(edges_before // _EDGES_AT_A_TIME)) + 1
    if not len(cuts):
        yield episodes
        return
    for which in np.split(np.arange(len(episodes)), cuts):
        yield episodes.take(which)


def row_nodes(episodes: Episodes, problem: Problem) -> tuple[Offsets, Flags]:
    """[R] each roster row's node, and whether that is a pooled group."""
    rows = np.arange(len(episodes.capacity))
    if not problem.has(Trait.GROUPS) or episodes.group is None:
        return rows, np.zeros(len(rows), bool)
    is_pooled = episodes.group != NONE
    first_rows = np.repeat(episodes.resource_start[:-1], episodes.resource_counts)
    return np.where(is_pooled, first_rows + episodes.group, rows), is_pooled


def whole_graph(episodes: Episodes, problem: Problem) -> Graph:
    """Every edge, whether or not it can be used."""
    arrival, row = owners(episodes.edge_start), episodes.edge_rows()
    source = np.arange(len(row))
    graph = Graph(
        arrival, row, episodes.value, episodes.use, source, episodes.capacity, problem.has(Trait.PARTIAL_USE)
    )
    if not problem.has(Trait.TOPICS):
        return graph
    topics, types, interests = episodes.topics, episodes.arrival_type, episodes.interests
    assert topics is not None and types is not None and interests is not None
    cover = owners(episodes.arrival_start) * len(interests) + types
    return replace(
        graph,
        value=total_interest(interests, topics, types[arrival], row),
        cover=cover[arrival],
        row=row,
        topics=Topics(offsets(topics.sum(axis=1)), np.nonzero(topics)[1], interests),
    )


def usable_graph(episodes: Episodes, problem: Problem) -> Graph:
    """The edges that can earn and that fit a full resource, with each pooled group as one node."""
    graph = whole_graph(episodes, problem)
    capacity = graph.capacity[graph.node]
    is_legal = graph.use <= capacity * (1 + ROUNDING)
    if graph.part_pay:
        is_legal |= capacity > 0
    is_usable = is_legal & (graph.value > 0)
    if not is_usable.all():
        graph = graph.take(is_usable)
    nodes, is_pooled = row_nodes(episodes, problem)
    if not is_pooled.any():
        return graph
    # Only a group's best match counts, so an arrival needs only its best edge into the group.
    use, capacity = np.where(is_pooled[graph.node], 1.0, graph.use), np.where(is_pooled, 1.0, graph.capacity)
    graph = replace(graph, node=nodes[graph.node], use=use, capacity=capacity)
    pair = graph.arrival * len(nodes) + graph.node
    order = np.lexsort((-graph.value, pair))
    return graph.take(order[np.diff(pair[order], prepend=-1) > 0])


def episode_edges(graph: Graph, episodes: Episodes) -> Offsets:
    """[E + 1] offsets of the episodes' edges in the graph."""
    return np.searchsorted(graph.arrival, episodes.arrival_start)


def all_nodes(flags: Flags, episodes: Episodes) -> Flags:
    """[E] whether every node of an episode has the flag."""
    return np.diff(offsets(~flags)[episodes.resource_start]) == 0
