"""Hold each reply until what it tells of is committed. Requests that come together share a commit."""

import asyncio
import logging
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from matchwright.errors import InputError
from matchwright.serving.service import Service

_Result = TypeVar("_Result")

_log = logging.getLogger(__name__)


class NotStoredError(Exception):
    """Nothing was changed, and the request can be sent again."""


class Commits:
    def __init__(self, service: Service) -> None:
        self._service = service
        self._waiting: list[asyncio.Future[None]] = []
        self._trouble: str | None = None  # why the last write failed

    async def after(self, action: Callable[[], _Result]) -> _Result:
        """A read or a refusal waits too, since it may rest on what another request has yet to commit."""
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
