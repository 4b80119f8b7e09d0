"""The adapter for Prefect: every call that it does not publish, each with its reason.

pyproject.toml bounds Prefect's version, and tests/pipeline/test_prefect_adapter.py pins what each must do.
"""

import asyncio
from typing import Any


def server_app(full: bool) -> Any:
    """Prefect's server as an ASGI app; `full` adds the pages and the services that fire schedules.

    `prefect server start` cannot take an open socket, nor leave when the command that started it dies.
    """
    from prefect.server.api.server import create_app

    return create_app(ephemeral=not full)


def migrate_database() -> None:
    """What `prefect server database upgrade` does, without importing the server a second time."""
    from prefect.server.database import provide_database_interface

    async def migrate() -> None:
        interface = provide_database_interface()
        await interface.create_db()
        await (await interface.engine()).dispose()

    asyncio.run(migrate())


def flush_or_drop(seconds: float) -> None:
    """Send the events and logs that wait, and drop those that are left after `seconds`.

    Prefect has a call to flush them but none to drop them. With the server gone, it would retry each at exit.
    """
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    kinds = (EventsWorker, APILogWorker)
    queues = [one._queue for one in EventsWorker._instances.values() if isinstance(one, kinds)]
    for kind in kinds:
        kind.drain_all(timeout=seconds)
    for waiting in queues:
        with waiting.mutex:
            while waiting.queue and waiting.queue[0] is not None:  # None tells the worker to stop.
                waiting.queue.popleft()
