"""The service's episodes: all in SQLite, the recently used ones in memory too, and the group commit."""

import asyncio
import hashlib
import heapq
import json
import logging
import sqlite3
from collections import OrderedDict
from collections.abc import Callable, Sequence, Sized
from contextlib import suppress
from functools import lru_cache
from operator import itemgetter
from typing import Any, TypeVar

import orjson

from matchwright.data.limits import ID_PADDING
from matchwright.errors import InputError
from matchwright.serving.adapter import Adapter
from matchwright.serving.clock import now
from matchwright.serving.database import Database, DecisionRow, EpisodeRow, StoredLog
from matchwright.serving.episode import LiveEpisode, spec_after
from matchwright.serving.events import Amendment, Event, Report
from matchwright.serving.live import ActivePolicy, adapter_for
from matchwright.serving.metrics import Metrics
from matchwright.serving.requests import ConflictError, Start, parse, shown
from matchwright.serving.spec import SavedEpisode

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
    """A live episode whose log is in a database, with a recent snapshot of its state. It commits nothing."""

    def __init__(self, adapter: Adapter, saved: SavedEpisode, database: Database, row: EpisodeRow) -> None:
        """It goes on from its last snapshot. If its `row` has no number yet, it is new, and is stored."""
        super().__init__(adapter, saved)  # the policy may yet refuse a new one
        self.policy, self._database, self._is_closed = adapter.policy, database, row.closed is not None
        self.weight = _EPISODE_WEIGHT + len(saved.spec.resources)
        self.row = row if row.number else database.add_episode(row)
        self._log = StoredLog(database, self.row, adapter.record)
        self._stored_spec, self._unsaved = saved.spec, 0  # that of the snapshot, and the events since
        if row.number:
            self._catch_up()
        else:
            database.keep_policy(row.policy, self.policy)
            self._snapshot()

    @property
    def step(self) -> int:
        """How many decisions it has made."""
        return self._rollout.step

    def close(self) -> None:
        """Take no more arrivals or changes."""
        if not self._is_closed:
            self.rest()
            self.row, self._is_closed = self._database.close_episode(self.row), True

    def rest(self) -> None:
        """Leave nothing to be played again."""
        if self._unsaved:
            self._snapshot()

    def _snapshot(self) -> None:
        self._database.keep_snapshot(self.row, self._state())
        self._stored_spec, self._unsaved = self._spec, 0

    def _catch_up(self) -> None:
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

    def _redo(self, past: DecisionRow | Report) -> None:
        """A choice that was given out stands, whatever the policy now thinks."""
        self._unsaved += 1
        if isinstance(past, DecisionRow):
            arrival = self._adapter.record(**past.arrival)
            self._clock.reach(self.step, arrival.time)
            self._rollout.repeat(arrival, past.choice, orjson.loads(past.reply)["overridden"])
        elif isinstance(past, Amendment):
            row = next(self._database.decisions(self.row, past.match.step))
            self._apply(past, self._adapter.record(**row.arrival))
        else:
            self._apply(past)

    def _record(self, step: int, events: Sequence[Event], key: str | None = None) -> None:
        self._log.add(step, events, key)
        self._unsaved += len(events)
        if events and (self._unsaved >= SNAPSHOT_EVERY or self._spec is not self._stored_spec):
            self._snapshot()


class Service:
    """The episodes of a `database`, and the `active` policy. One thread calls all, so arrivals take turns.

    No answer may leave before the database commits, which `after` sees to.
    """

    def __init__(self, database: Database, active: ActivePolicy) -> None:
        self.database, self.active, self.metrics = database, active, Metrics(active)
        self._in_memory, self._weight = OrderedDict[str, StoredEpisode](), 0
        self._earlier_policy = lru_cache(64)(lambda fingerprint: adapter_for(database.policy(fingerprint)))
        self._waiting: list[asyncio.Future[None]] = []  # for the next commit
        self.under_way: Sized = ()  # the requests that have yet to be answered, if the server tells
        self._trouble: str | None = None  # why the last write failed

    def start(self, request: dict[str, Any]) -> tuple[StoredEpisode, bool]:
        """The episode that the fields of a `Start` describe, and whether it is new. A repeat is harmless."""
        checked = parse(Start, request)
        given = {key: value for key, value in request.items() if value is not None and key != "id"}
        digest = hashlib.sha256(json.dumps(sorted(given.items())).encode()).hexdigest()
        if name := checked.id:
            if "/" in name or name in (".", ".."):
                raise InputError(f"id: {shown(name)} cannot be a part of a URL's path. Give one without '/'.")
            if row := self.database.episode(name):
                if row.request != digest:
                    raise ConflictError(
                        f"id: episode {shown(name)} was started with other settings. Give a new id."
                    )
                return self.find(name), False
        served, earlier = self.active.served, self.find(checked.after) if checked.after else None
        state = SavedEpisode(served.fingerprint, spec_after(served.adapter, checked, earlier))
        row = EpisodeRow(0, state.spec.id, served.fingerprint, served.version, digest, now(), None)
        return self._remembered(StoredEpisode(served.adapter, state, self.database, row)), True

    def find(self, id: str) -> StoredEpisode:
        """The episode with this `id`, from memory or else from the file."""
        if id in self._in_memory:
            self._in_memory.move_to_end(id)
            return self._in_memory[id]
        row = self.database.episode(id)
        if row is None:
            if id != id.strip(ID_PADDING):
                return self.find(id.strip(ID_PADDING))
            raise UnknownEpisodeError(f"episode: there is no {shown(id)}. Start it with POST /episodes.")
        served = self.active.served
        adapter = served.adapter if served.fingerprint == row.policy else self._earlier_policy(row.policy)
        episode = StoredEpisode(adapter, self.database.snapshot(row), self.database, row)
        # A closed one may be trimmed from the file at any time.
        return self._remembered(episode) if row.closed is None else episode

    def close(self, id: str) -> StoredEpisode:
        """Close the episode with this `id`, and return it."""
        episode = self.find(id)
        episode.close()
        if self._in_memory.pop(episode.row.id, None):
            self._weight -= episode.weight
        return episode

    def forget(self) -> None:
        """Go back to the last commit."""
        self._in_memory.clear()
        self._weight = 0
        self.database.rollback()

    def rest(self) -> None:
        """Snapshot every episode, so that the next server has nothing to play again."""
        for episode in self._in_memory.values():
            episode.rest()
        self.database.commit()

    async def after(self, action: Callable[[], _Result]) -> _Result:
        """Do `action`, and return its result once that is committed. Requests at one time share a commit.

        A read or a refusal waits too, since it may rest on what another request has yet to commit.
        """
        try:
            return action()
        except (sqlite3.Error, OSError, MemoryError) as error:
            raise self._abandon(error) from error
        finally:
            if len(self.under_way) == 1 and not self._waiting:  # no other could share the commit
                self._commit()
            elif self.database.has_changes:
                loop = asyncio.get_running_loop()
                if not self._waiting:
                    # A turn later, so that the requests that have come meanwhile share the commit.
                    loop.call_soon(loop.call_soon, self._commit_for_all)
                self._waiting.append(turn := loop.create_future())
                await turn

    async def can_write(self) -> bool:
        """After a failure this tries a write, since a load balancer may now send nothing else."""
        if self._trouble is not None:
            with suppress(NotStoredError):
                await self.after(self.database.touch)
        return self._trouble is None

    def _remembered(self, episode: StoredEpisode) -> StoredEpisode:
        """One that makes room for it gets a snapshot, so its return costs the same however long it ran."""
        while self._in_memory and self._weight + episode.weight > _MOST_IN_MEMORY:
            _, oldest = self._in_memory.popitem(last=False)
            self._weight -= oldest.weight
            oldest.rest()
        self._in_memory[episode.row.id] = episode
        self._weight += episode.weight
        return episode

    def _commit(self) -> None:
        if self.database.has_changes:
            try:
                self.metrics.count_events(self.database.commit())
            except sqlite3.Error as error:
                raise self._abandon(error) from error
            self._trouble = None

    def _commit_for_all(self) -> None:
        if not self._waiting:  # they were abandoned meanwhile
            return
        with suppress(NotStoredError):  # all who wait have been told
            self._commit()
        for turn in self._take_waiting():
            turn.set_result(None)

    def _abandon(self, error: Exception) -> NotStoredError:
        if self._trouble != str(error):
            _log.error("error: %s cannot be written: %s", self.database.path, error)
        self._trouble = str(error)
        message = f"The state could not be stored ({error}), so nothing was changed. Send the request again."
        for turn in self._take_waiting():
            turn.set_exception(NotStoredError(message))
        self.forget()
        return NotStoredError(message)

    def _take_waiting(self) -> list[asyncio.Future[None]]:
        waiting, self._waiting = self._waiting, []
        return [turn for turn in waiting if not turn.cancelled()]
