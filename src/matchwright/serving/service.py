"""The service's episodes: all in SQLite, the recently used ones in memory too, and the group commit."""

import asyncio
import hashlib
import heapq
import json
import logging
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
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
from matchwright.serving.episode import LiveEpisode
from matchwright.serving.events import Amendment, Decided, Event, Log, Report, key_of
from matchwright.serving.fields import ConflictError, parse, shown
from matchwright.serving.live import adapter_for, spec_after
from matchwright.serving.requests import Start
from matchwright.serving.results import Decision, decision_from, fields_of
from matchwright.serving.state import SavedEpisode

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


class _StoredLog(Log):
    """All of an episode's events, in the database."""

    def __init__(self, database: Database, row: EpisodeRow, record: Callable[..., Any]) -> None:
        self.database, self.row, self._record = database, row, record

    def add(self, step: int, events: Sequence[Event], key: str | None) -> None:
        moment, rows = now(), []
        for event in events:
            if isinstance(event, Decided):
                arrival, choice, decision = event
                time, reply = (
                    moment if arrival.time is None else arrival.time,
                    orjson.dumps(fields_of(decision)),
                )
                rows.append(DecisionRow(decision.id, time, arrival._asdict(), choice, reply.decode()))
            else:
                self.database.add_report(self.row, step + len(rows), event, key)
        if rows:
            self.database.add_decisions(self.row, step, rows)

    def decided(self, id: str) -> Decided | None:
        row = self.database.decision(self.row, id)
        return row and Decided(
            self._record(**row.arrival), row.choice, decision_from(orjson.loads(row.reply))
        )

    def reports(self, key: str) -> list[Any]:
        return [report for _, report in self.database.reports(self.row, key=key)]

    def ids_of(self, steps: set[int]) -> dict[int, str]:
        rows = {step: next(self.database.decisions(self.row, step)) for step in steps if step >= 0}
        return {step: row.id for step, row in rows.items() if row.id is not None}


class StoredEpisode(LiveEpisode):
    """A live episode whose log is in the database, with a recent snapshot of its state. It commits nothing.

    Args:
        adapter: Its policy's.
        saved: Where it starts, or its last snapshot.
        database: Its writes join the open transaction.
        row: Its heading there.
    """

    _log: _StoredLog

    def __init__(self, adapter: Adapter, saved: SavedEpisode, database: Database, row: EpisodeRow) -> None:
        super().__init__(adapter, saved)
        self._log, self._database, self.policy = (
            _StoredLog(database, row, adapter.record),
            database,
            adapter.policy,
        )
        self._stored_spec, self._unsaved = saved.spec, 0  # that of the snapshot, and the events since

    @property
    def row(self) -> EpisodeRow:
        """Its heading in the database."""
        return self._log.row

    @property
    def step(self) -> int:
        """How many decisions it has made."""
        return self._state.rollout.step

    @property
    def size(self) -> int:
        """How many resources it has."""
        return len(self._state.spec.resources)

    def amendments(self, id: str) -> list[Amendment]:
        """All that has changed the match of the arrival with this `id`."""
        return self._log.reports(key_of(id))

    def begin(self) -> None:
        """Store a new episode."""
        self._log.row = self._database.add_episode(self.row)
        self._database.keep_policy(self.row.policy, self.policy)
        self._snapshot()

    def catch_up(self) -> None:
        """Play again what came after the snapshot."""
        reports = self._database.reports(self.row, since_snapshot=True)
        decisions = enumerate(self._database.decisions(self.row, self.step), self.step)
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
            self._log.row = self._database.close_episode(self.row)

    def rest(self) -> None:
        """Leave nothing to be played again."""
        if self._unsaved:
            self._snapshot()

    def _snapshot(self) -> None:
        self._database.keep_snapshot(self.row, self._state.saved())
        self._stored_spec, self._unsaved = self._state.spec, 0

    def _redo(self, past: DecisionRow | Report) -> None:
        self._unsaved += 1
        record = self._adapter.record
        if isinstance(past, DecisionRow):
            self._state.repeat(record(**past.arrival), past.choice, orjson.loads(past.reply)["overridden"])
        elif isinstance(past, Amendment):
            self._state.amend(
                past, record(**next(self._database.decisions(self.row, past.match.step)).arrival)
            )
        else:
            self._state.apply(past)

    def _decide_each(self, arrivals: Iterable[Any]) -> tuple[list[Decision], list[Decided]]:
        with self._database.only_reading():  # each id is looked up, and the decisions are kept afterwards
            return super()._decide_each(arrivals)

    def _check_open(self) -> None:
        if self.row.closed is not None:
            raise ConflictError(f"episode: {shown(self.row.id)} is closed. Start a new one.")

    def _record(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        super()._record(step, events, key)
        self._unsaved += len(events)
        if events and (self._unsaved >= SNAPSHOT_EVERY or self._state.spec is not self._stored_spec):
            self._snapshot()


class Service:
    """The episodes of a `database`, and the `active` policy. One thread calls all, so arrivals take turns.

    No answer may leave before the database commits. If a write or the commit fails, call `forget`.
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
        """The episode that the fields of a `Start` describe, and whether it is new. A repeat is harmless."""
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
        served, earlier = self.active.served, self.find(checked.after) if checked.after else None
        state = SavedEpisode(served.fingerprint, spec_after(served.adapter, checked, earlier))
        row = EpisodeRow(0, state.spec.id, served.fingerprint, served.version, digest, now(), None)
        episode = StoredEpisode(served.adapter, state, self.database, row)  # the policy may yet refuse it
        episode.begin()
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
    """Holds each reply of a `service` until it is committed. Requests that come together share a commit."""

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
