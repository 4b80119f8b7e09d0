"""The service's episodes: all in SQLite, and the recently used ones in memory as well."""

import hashlib
import json
from collections import OrderedDict
from functools import lru_cache
from typing import Any

from matchwright.errors import InputError
from matchwright.serving.active_policy import ActivePolicy
from matchwright.serving.checks import ConflictError, as_text, shown, unpadded
from matchwright.serving.clock import now
from matchwright.serving.database import Database, EpisodeRow
from matchwright.serving.saved_episode import SavedEpisode
from matchwright.serving.spec_reader import SpecReader
from matchwright.serving.stored_episode import StoredEpisode

_MOST_IN_MEMORY = 1_000_000
"""In resources. An episode with none takes about as much memory as `_EPISODE_WEIGHT` of them."""

_EPISODE_WEIGHT = 100

TOO_DEEP = "body: it is nested too deeply. No request has more than 5 levels; /docs shows each."


class UnknownEpisodeError(InputError):
    pass


class Service:
    """One thread calls everything here, so arrivals take turns.

    No answer may leave before the database commits. If a write or the commit fails, call `forget`.
    """

    def __init__(self, database: Database, active: ActivePolicy) -> None:
        self.database, self.active = database, active
        self._in_memory: OrderedDict[str, tuple[StoredEpisode, int]] = OrderedDict()  # with its weight
        self._weight = 0
        self._earlier_policy = lru_cache(64)(lambda fingerprint: SpecReader(database.policy(fingerprint)))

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
        """The episode, and whether it is new. Repeating a request is harmless."""
        digest = _digest(request)
        if request.get("id") is not None:
            name = as_text(request["id"], "id")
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
        state = SavedEpisode(served.fingerprint, served.reader.start(**request))
        row = EpisodeRow(0, state.spec.id, served.fingerprint, served.version, digest, now(), None)
        episode = StoredEpisode(served.reader, state, self.database, row)  # the policy may yet refuse it
        episode.row = self.database.add_episode(row)
        self.database.keep_policy(served.fingerprint, served.policy)
        episode.snapshot()
        self._remember(episode)
        return episode, True

    def find(self, id: str) -> StoredEpisode:
        if id in self._in_memory:
            self._in_memory.move_to_end(id)
            return self._in_memory[id][0]
        row = self.database.episode(id)
        if row is None:
            if id != unpadded(id):
                return self.find(unpadded(id))
            raise UnknownEpisodeError(f"episode: there is no {shown(id)}. Start it with POST /episodes.")
        served = self.active.served
        reader = served.reader if served.fingerprint == row.policy else self._earlier_policy(row.policy)
        episode = StoredEpisode(reader, self.database.snapshot(row), self.database, row)
        episode.catch_up()
        if row.closed is None:  # a closed one may be trimmed from the file at any time
            self._remember(episode)
        return episode

    def close(self, id: str) -> StoredEpisode:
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


def _digest(request: dict[str, Any]) -> str:
    given = {key: value for key, value in request.items() if value is not None and key != "id"}
    try:
        return hashlib.sha256(json.dumps(sorted(given.items())).encode()).hexdigest()
    except RecursionError:
        raise InputError(TOO_DEEP) from None
