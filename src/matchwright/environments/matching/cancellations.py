"""A log's cancellations in matching. An episode is played in stretches, and they act between those."""

from collections.abc import Callable

import numpy as np

from matchwright.data.arrays import NONE, SKIP, Episodes, owners
from matchwright.environments.matching.cancel import MATCH, SHARED_SCORINGS, give_back, take_back
from matchwright.environments.matching.state import PART_PAY, States, Stream


class Cancellations:
    """Takes matches back from the first state, as a live episode does.

    Args:
        episodes: With a column `cancelled_after`.
        stream: The same, packed.
        states: Where they are played.
    """

    def __init__(self, episodes: Episodes, stream: Stream, states: States) -> None:
        self._episodes, self._stream, self._states = episodes, stream, states
        counts = episodes.later_arrivals()
        assert counts is not None
        stops = episodes.arrival_start[1:][owners(episodes.arrival_start)]
        # The first arrival to be decided after each one's cancellation, or NONE
        until = np.minimum(np.arange(len(counts)) + 1 + counts, stops).astype(np.int64)
        self._until = np.where(np.isfinite(counts), until, NONE)

    def play(
        self,
        episode: int,
        decide: Callable[[int, int], None],
        log: np.ndarray,
        on_loss: Callable[[float], object] = float,
    ) -> None:
        """Go through an episode that has been reset.

        Args:
            episode: Its index.
            decide: Decides the arrivals from one number up to another.
            log: Where it writes each arrival's DECISION.
            on_loss: Hears of the value that each cancellation takes.
        """
        first, stop = self._episodes.arrival_start[episode : episode + 2].tolist()
        until, done = self._until[first:stop], first
        matches, stands = np.zeros(stop - first, MATCH), np.zeros(stop - first, bool)
        is_shared = self._stream.variant in SHARED_SCORINGS
        for step in np.argsort(until, stable=True)[np.count_nonzero(until == NONE) :].tolist():
            if until[step] > done:
                decide(done, int(until[step]))
                for arrival in range(done, until[step]) if is_shared else ():
                    if log["choice"][arrival] != SKIP:
                        matches[arrival - first], stands[arrival - first] = (
                            self._match(arrival, first, log)[0],
                            True,
                        )
                done = int(until[step])
            if log["choice"][first + step] != SKIP:
                (match, rows), stands[step] = self._match(first + step, first, log), False
                for row in rows[1:]:  # of an option that takes several resources
                    give_back(
                        self._stream, self._states, 0, self._stream.edge_resource[row], self._stream.use[row]
                    )
                on_loss(
                    take_back(self._stream, self._states, 0, match, matches[stands] if is_shared else matches)
                )
        decide(done, stop)

    def _match(self, arrival: int, first: int, log: np.ndarray) -> tuple[np.void, np.ndarray]:
        """An arrival's MATCH, and its rows among the edges."""
        stream, decision = self._stream, log[arrival]
        start, stop = stream.edge_start[arrival : arrival + 2]
        rows = start + np.flatnonzero(stream.edge_choice[start:stop] == decision["choice"])
        kind = stream.arrival_type[arrival] if len(stream.arrival_type) else NONE
        use = decision["used"] if stream.variant == PART_PAY else stream.use[rows[0]]
        fields = (
            arrival - first,
            stream.edge_resource[rows[0]],
            kind,
            stream.value[rows[0]],
            decision["gain"],
            use,
        )
        return np.array([fields], MATCH)[0], rows
