"""The service's episodes: all in SQLite, the recently used ones in memory too, and the group commit."""

import asyncio
import hashlib
import heapq
import json
import logging
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

import orjson

from matchwright.data.limits import ID_PADDING
from matchwright.errors import InputError
from matchwright.serving.active_policy import ActivePolicy
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import now
from matchwright.serving.database import Database, DecisionRow, EpisodeRow
from matchwright.serving.live import Decided, LiveEpisode, adapter_for
from matchwright.serving.requests import ConflictError, Start, parse, shown
from matchwright.serving.results import Decision, decision_from
from matchwright.serving.state import Report, SavedEpisode

SNAPSHOT_EVERY = 1000
"""So a restart plays fewer decisions than this again, per episode."""

_MOST_IN_MEMORY = 1_000_000
"""In resources. An episode with none takes about as much memory as `_EPISODE_WEIGHT` of them."""

_EPISODE_WEIGHT = 100

_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


class UnknownEpisodeError(InputError):
    """No episode has that id."""


class NotStoredError(Exception):
    """Nothing was changed, and the request can be sent again."""


class StoredEpisode(LiveEpisode):
    """A live episode that keeps in the database what it would keep in memory. It commits nothing.

    Args:
        adapter: Its policy's.
        state: Where it starts, or its last snapshot.
        database: Its writes join the open transaction.
        row: Its heading there.
    """

    def __init__(self, adapter: Adapter, state: SavedEpisode, database: Database, row: EpisodeRow) -> None:
        super().__init__(adapter, state)
        self._database, self.row, self.policy = database, row, adapter.policy
        self._unsaved = 0  # decisions and reports since the snapshot

    @property
    def decided(self) -> int:
        """How many arrivals it has had."""
        return self._rollout.step

    @property
    def size(self) -> int:
        """How many resources it has."""
        return len(self._spec.resources)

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
        """Take no more arrivals or changes."""
        if self.row.closed is None:
            self.rest()
            self.row = self._database.close_episode(self.row)

    def rest(self) -> None:
        """Leave nothing to be played again."""
        if self._unsaved:
            self.snapshot()

    def snapshot(self) -> None:
        """Store the present state."""
        self._database.keep_snapshot(self.row, self._state())
        self._unsaved = 0

    def _redo(self, past: Any) -> None:
        self._unsaved += 1
        if not isinstance(past, DecisionRow):
            self._act_on(past)
            return
        arrival = self._adapter.record(**past.arrival)
        self._count(
            arrival, self._rollout.repeat(arrival, past.choice, orjson.loads(past.reply)["overridden"])
        )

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
        moment = now()
        rows = [
            DecisionRow(
                decision.id,
                moment if arrival.time is None else arrival.time,
                arrival._asdict(),
                choice,
                orjson.dumps(decision).decode(),
            )
            for arrival, choice, decision in decided
        ]
        self._database.add_decisions(self.row, decided[0][2].step, rows)
        self._count_unsaved(len(rows))

    def _keep_report(self, report: Report) -> None:
        self._database.add_report(self.row, self.decided, report)
        self._count_unsaved(1)

    def _keep_spec(self) -> None:
        self.snapshot()

    def _count_unsaved(self, count: int) -> None:
        self._unsaved += count
        if self._unsaved >= SNAPSHOT_EVERY:
            self.snapshot()


class Service:
    """One thread calls everything here, so arrivals take turns.

    No answer may leave before the database commits. If a write or the commit fails, call `forget`.

    Args:
        database: Open to serve.
        active: The policy that new episodes get.
    """

    def __init__(self, database: Database, active: ActivePolicy) -> None:
        self.database, self.active = database, active
        self._in_memory: OrderedDict[str, tuple[StoredEpisode, int]] = OrderedDict()  # with its weight
        self._weight = 0
        self._earlier_policy = lru_cache(64)(lambda fingerprint: adapter_for(database.policy(fingerprint)))

    def forget(self) -> None:
        """Go back to the last commit."""
        self._in_memory.clear()
        self._weight = 0
        self.database.rollback()

    def rest(self) -> None:
        """Snapshot every episode, so that the next server has nothing to play again."""
        for episode, _ in self._in_memory.values():
            episode.rest()
        self.database.commit()

    def start(self, request: dict[str, Any]) -> tuple[StoredEpisode, bool]:
        """The episode, and whether it is new. Repeating a request is harmless.

        Args:
            request: The fields of a `Start`, as JSON gave them.
        """
        checked = parse(Start, request)
        digest = _digest(request)
        if name := checked.id:
            if "/" in name or name in (".", ".."):
                raise InputError(f"id: {shown(name)} cannot be a part of a URL's path. Give one without '/'.")
            row = self.database.episode(name)
            if row:
                if row.request != digest:
                    raise ConflictError(
                        f"id: episode {shown(name)} was started with other settings. Give a new id."
                    )
                return self.find(name), False
        served = self.active.served
        state = SavedEpisode(served.fingerprint, served.adapter.start(checked))
        row = EpisodeRow(0, state.spec.id, served.fingerprint, served.version, digest, now(), None)
        episode = StoredEpisode(served.adapter, state, self.database, row)  # the policy may yet refuse it
        episode.row = self.database.add_episode(row)
        self.database.keep_policy(served.fingerprint, served.policy)
        episode.snapshot()
        self._remember(episode)
        return episode, True

    def find(self, id: str) -> StoredEpisode:
        """The episode with this `id`, from memory or else from the file."""
        if id in self._in_memory:
            self._in_memory.move_to_end(id)
            return self._in_memory[id][0]
        row = self.database.episode(id)
        if row is None:
            if id != id.strip(ID_PADDING):
                return self.find(id.strip(ID_PADDING))
            raise UnknownEpisodeError(f"episode: there is no {shown(id)}. Start it with POST /episodes.")
        served = self.active.served
        adapter = served.adapter if served.fingerprint == row.policy else self._earlier_policy(row.policy)
        episode = StoredEpisode(adapter, self.database.snapshot(row), self.database, row)
        episode.catch_up()
        if row.closed is None:  # a closed one may be trimmed from the file at any time
            self._remember(episode)
        return episode

    def close(self, id: str) -> StoredEpisode:
        """Close the episode with this `id`, and return it."""
        episode = self.find(id)
        episode.close()
        if episode.row.id in self._in_memory:
            self._drop(episode.row.id)
        return episode

    def _remember(self, episode: StoredEpisode) -> None:
        weight = _EPISODE_WEIGHT + episode.size
        while self._in_memory and self._weight + weight > _MOST_IN_MEMORY:
            self._drop(next(iter(self._in_memory)))
        self._in_memory[episode.row.id] = episode, weight
        self._weight += weight

    def _drop(self, id: str) -> None:
        """With a snapshot, so that its return costs the same however long it has run."""
        episode, weight = self._in_memory.pop(id)
        self._weight -= weight
        episode.rest()


class Commits:
    """Holds each reply until what it tells of is committed. Requests that come together share a commit.

    Args:
        service: Whose database is committed.
    """

    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: list[asyncio.Future[None]] = []
        self._trouble: str | None = None  # why the last write failed

    async def after(self, action: Callable[[], _Result]) -> _Result:
        """Do `action`, and return its result once that is safe to tell.

        A read or a refusal waits too, since it may rest on what another request has yet to commit.
        """
        try:
            result = action()
        except (sqlite3.Error, OSError, MemoryError) as error:
            raise self._abandon(error) from error
        except InputError:
            await self._committed()
            raise
        await self._committed()
        return result

    async def _committed(self) -> None:
        if self._service.database.has_changes:
            loop = asyncio.get_running_loop()
            if not self._waiting:
                loop.call_soon(self._commit)
            self._waiting.append(turn := loop.create_future())
            await turn

    async def can_write(self) -> bool:
        """After a failure this tries a write, since a load balancer may now send nothing else."""
        if self._trouble is not None:
            with suppress(NotStoredError):
                await self.after(self._service.database.touch)
        return self._trouble is None

    def _commit(self) -> None:
        if not self._waiting:
            return
        try:
            self._service.database.commit()
        except sqlite3.Error as error:
            self._abandon(error)
            return
        self._trouble = None
        for turn in self._take_waiting():
            turn.set_result(None)

    def _abandon(self, error: Exception) -> NotStoredError:
        if self._trouble != str(error):
            _log.error("error: %s cannot be written: %s", self._service.database.path, error)
        self._trouble = str(error)
        message = f"The state could not be stored ({error}), so nothing was changed. Send the request again."
        for turn in self._take_waiting():
            turn.set_exception(NotStoredError(message))
        self._service.forget()
        return NotStoredError(message)

    def _take_waiting(self) -> list[asyncio.Future[None]]:
        waiting, self._waiting = self._waiting, []
        return [turn for turn in waiting if not turn.cancelled()]


def _digest(request: dict[str, Any]) -> str:
    given = {key: value for key, value in request.items() if value is not None and key != "id"}
    return hashlib.sha256(json.dumps(sorted(given.items())).encode()).hexdigest()
