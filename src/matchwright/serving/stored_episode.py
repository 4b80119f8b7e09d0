"""A live episode that keeps in the service's database what it would keep in memory."""

import heapq
from collections.abc import Iterable
from operator import itemgetter
from typing import Any

import orjson

from matchwright.data.arrays import SKIP
from matchwright.errors import InputError
from matchwright.serving.checks import ConflictError, shown
from matchwright.serving.clock import now
from matchwright.serving.database import Database, DecisionRow, EpisodeRow
from matchwright.serving.episode import Decided, LiveEpisode
from matchwright.serving.jobs import JobReport
from matchwright.serving.results import Decision, decision_from
from matchwright.serving.saved_episode import SavedEpisode
from matchwright.serving.spec_reader import SpecReader

SNAPSHOT_EVERY = 1000
"""So a restart plays fewer decisions than this again, per episode."""


class StoredEpisode(LiveEpisode):
    """It writes to the open transaction, and commits nothing."""

    def __init__(self, reader: SpecReader, state: SavedEpisode, database: Database, row: EpisodeRow) -> None:
        super().__init__(reader, state)
        self._database, self.row, self.policy = database, row, reader.policy
        self._unsaved = 0  # decisions and reports since the snapshot

    @property
    def decided(self) -> int:
        return self._allocator.step

    @property
    def size(self) -> int:
        return len(self._allocator.spec.resources)

    def catch_up(self) -> None:
        """Play again what came after the snapshot."""
        reports = self._database.reports(self.row, since_snapshot=True)
        decisions = enumerate(self._database.decisions(self.row, self.decided), self.decided)
        try:
            # At equal steps the report came first, and `merge` keeps that order.
            for _, past in heapq.merge(reports, decisions, key=itemgetter(0)):
                self._redo(past)
        except IndexError:
            raise InputError(
                f"{self._database.path}: episode {shown(self.row.id)} is damaged. Restore the file."
            ) from None

    def close(self) -> None:
        if self.row.closed is None:
            self.rest()
            self.row = self._database.close_episode(self.row)

    def rest(self) -> None:
        """Leave nothing to be played again."""
        if self._unsaved:
            self.snapshot()

    def snapshot(self) -> None:
        self._database.keep_snapshot(self.row, self._state())
        self._unsaved = 0

    def _redo(self, past: Any) -> None:
        self._unsaved += 1
        if not isinstance(past, DecisionRow):
            self._allocator.report(past)
            return
        arrival: Any = past.arrival
        self._allocator.redo(arrival, past.choice, orjson.loads(past.reply)["overridden"])
        if arrival.time is not None:
            self._clock.latest = arrival.time

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        with self._database.only_reading():  # each id is looked up, and the decisions are kept afterwards
            return super()._decide_each(arrivals)

    def _check_open(self) -> None:
        if self.row.closed is not None:
            raise ConflictError(f"episode: {shown(self.row.id)} is closed. Start a new one.")

    def _answer_to(self, id: str) -> Decision | None:
        reply = self._database.reply(self.row, id)
        return None if reply is None else decision_from(orjson.loads(reply))

    def _keep_decisions(self, decided: list[Decided]) -> None:
        if not decided:
            return
        positions, moment = self._allocator.spec.positions, now()
        rows = [
            DecisionRow(
                decision.id,
                moment if arrival.time is None else arrival.time,
                arrival,
                SKIP if decision.resource is None else positions[decision.resource],
                orjson.dumps(decision).decode(),
            )
            for arrival, decision in decided
        ]
        self._database.add_decisions(self.row, decided[0][1].step, rows)
        self._count_unsaved(len(rows))

    def _keep_report(self, report: JobReport) -> None:
        self._database.add_report(self.row, self.decided, report)
        self._count_unsaved(1)

    def _keep_spec(self) -> None:
        self.snapshot()

    def _count_unsaved(self, count: int) -> None:
        self._unsaved += count
        if self._unsaved >= SNAPSHOT_EVERY:
            self.snapshot()
