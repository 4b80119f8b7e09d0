"""Resources with topics, shown to types of arrival with interests in them."""

from dataclasses import dataclass, replace

import numpy as np
from pydantic import Field

from matchwright.data.arrays import Episodes, Flags, Floats, Offsets
from matchwright.data.generators.parts import Options, Request, Roster
from matchwright.errors import InputError
from matchwright.problems import Trait

_MOST_TOPICS = 3
_FRESH_POOL = 10
MOST_CELLS = 50_000_000


@dataclass(frozen=True)
class Catalogue:
    """C candidates for the roster, T types and K topics."""

    topic_ids: tuple[str, ...]
    type_ids: tuple[str, ...]
    topics: Flags  # [C, K]
    interests: Floats  # [T, K]
    is_edge: Flags  # [T, C]

    def episodes(self, request: Request, rosters: Offsets) -> Episodes:
        """Types arrive uniformly. Outside coverage, an edge is worth the interests that it meets."""
        types = request.rng.integers(len(self.type_ids), size=request.count * request.arrivals)
        is_coverage = request.problem.has(Trait.TOPICS)
        worth = 0.0 if is_coverage else np.einsum("tk,ck->tc", self.interests, self.topics.astype(np.float64))
        episodes = request.episodes(
            request.typed_edges(np.where(self.is_edge, worth, np.nan), rosters, types)
        )
        episodes = replace(episodes, type_ids=self.type_ids, arrival_type=types.astype(np.int32))
        if not is_coverage:
            return episodes
        topics = self.topics[rosters.ravel()]
        return replace(episodes, topic_ids=self.topic_ids, topics=topics, interests=self.interests)


class TopicsOptions(Options):
    roster: Roster = "fixed"
    types: int = Field(default=50, ge=1)
    topics: int = Field(default=12, ge=1)
    p: float = Field(default=0.5, gt=0, le=1)


def topics(request: Request, options: TopicsOptions) -> Episodes:
    """A made-up catalogue, for coverage without a download."""
    rng = request.shared("catalogue")
    candidates = request.resources * (_FRESH_POOL if options.roster == "fresh" else 1)
    types, topics = options.types, options.topics
    cells = max(types * topics, types * candidates, candidates * topics)
    if cells > MOST_CELLS:
        raise InputError(
            f"generator.options: {types:,} types, {topics:,} topics and {candidates:,} resources make a "
            f"table of {cells:,} cells, past the limit of {MOST_CELLS:,}. Ask for fewer."
        )
    order = rng.permuted(np.tile(np.arange(options.topics), (candidates, 1)), axis=1)
    catalogue = Catalogue(
        topic_ids=tuple(map(str, range(options.topics))),
        type_ids=tuple(map(str, range(options.types))),
        topics=order < rng.integers(1, _MOST_TOPICS + 1, (candidates, 1)),
        interests=rng.random((options.types, options.topics)),
        is_edge=rng.random((options.types, candidates)) < options.p,
    )
    return catalogue.episodes(
        request, request.rosters(options.roster, np.arange(request.resources), candidates)
    )
