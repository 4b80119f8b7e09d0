"""Run the HTTP service until it is told to stop."""

import asyncio
import errno
import gc
import re
import signal
import socket
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Any, cast

import uvicorn
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from matchwright.errors import InputError
from matchwright.serving.database import open_database
from matchwright.serving.live import ActivePolicy
from matchwright.serving.routes import is_loopback, make_app
from matchwright.serving.service import Service

MOST_HEADER_BYTES = 65_536

_UPGRADE = re.compile(rb"\r\nupgrade:", re.IGNORECASE)  # valid JSON never holds this
_SHORTEST_TOKEN = 16
_YOUNG_OBJECTS = 20_000  # before a collection. A long list needs about half as many, and then frees them


def serve(
    policies: Callable[[], AbstractContextManager[ActivePolicy]],
    state: Path,
    host: str,
    port: int,
    token: str | None,
    most_bytes: int,
    sync_each_commit: bool,
) -> None:
    """Serve until Ctrl-C or SIGTERM. The first line printed ends with the address, and means it is ready.

    `policies` is called once the port is ours. The other arguments are the options of `matchwright serve`.
    """
    _check_token(host, token)
    with (
        suppress(KeyboardInterrupt),
        _bind(host, port) as listener,
        policies() as active,
        open_database(state, to_serve=True) as database,
        nullcontext() if sync_each_commit else database.syncing_in_the_background(),
    ):
        service = Service(database, active)
        config = uvicorn.Config(
            make_app(service, token, most_bytes), log_level="warning", access_log=False, lifespan="off",
            ws="none", proxy_headers=False, server_header=False, timeout_keep_alive=75,
            timeout_graceful_shutdown=5, http=_LimitedProtocol, loop="uvloop",
        )  # fmt: skip
        server = uvicorn.Server(config)
        service.under_way = server.server_state.tasks
        gc.freeze()  # or a full collection would search all that was imported, in the middle of a request
        gc.set_threshold(_YOUNG_OBJECTS)
        listener.listen(config.backlog)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        address = f"[{host}]" if ":" in host else host
        print(f"Serving {active.served} at http://{address}:{listener.getsockname()[1]}", flush=True)
        with suppress(KeyboardInterrupt):  # uvicorn raises the signal again once it has finished
            server.run([listener])
        service.rest()


def _check_token(host: str, token: str | None) -> None:
    fix = "Set MATCHWRIGHT_TOKEN to a long random text, such as `openssl rand -hex 32` prints."
    if token is None and not is_loopback(host):
        raise InputError(f"--host: other machines can reach {host!r}, so a token is required. {fix}")
    if token is not None and (len(token) < _SHORTEST_TOKEN or not all("!" <= mark <= "~" for mark in token)):
        raise InputError(
            f"MATCHWRIGHT_TOKEN: it must have at least {_SHORTEST_TOKEN} ASCII characters and no space. {fix}"
        )


def _bind(host: str, port: int) -> socket.socket:
    # Only if the protocol is named does asyncio turn off Nagle's algorithm, which holds a reply for 40 ms.
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    listener = socket.socket(family, socket.SOCK_STREAM, socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except OSError as error:
        listener.close()
        message = f"--host: {host!r} cannot be used ({error.strerror}). Give an address of this machine."
        if error.errno in (errno.EADDRINUSE, errno.EACCES):
            message = f"--port: {port} cannot be used ({error.strerror}). Give another, or 0 for a free one."
        raise InputError(message) from None
    return listener


class _WholeReplies:
    """A `transport` that sends the headers of a 200 reply with its body. Each write wakes the client."""

    def __init__(self, transport: Any) -> None:
        self._transport, self._held = transport, b""
        self.is_closing = transport.is_closing

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def write(self, data: bytes) -> None:
        held, self._held = self._held, b""
        if not held and data.startswith(b"HTTP/1.1 200 "):
            self._held = data
        else:
            self._transport.write(held + data)

    def flush(self) -> None:
        """The reply to HEAD has no body."""
        if self._held and not self.is_closing():
            self.write(b"")

    def close(self) -> None:
        self.flush()
        self._transport.close()


class _LimitedProtocol(HttpToolsProtocol):
    """Uvicorn's quick HTTP parser, with two things that only its slow one has.

    It keeps unfinished headers in memory before the token or any other limit is checked, so they get a limit.
    """

    _unfinished_bytes = 0

    def connection_made(self, transport: Any) -> None:
        self._replies = _WholeReplies(transport)
        super().connection_made(cast(asyncio.Transport, self._replies))

    def on_response_complete(self) -> None:
        self._replies.flush()
        super().on_response_complete()

    def data_received(self, data: bytes) -> None:
        self._unfinished_bytes += len(data)
        # Java's client offers HTTP/2 by this header, and the parser would then drop the body.
        super().data_received(_UPGRADE.sub(b"\r\nIgnored:", data))
        if self._unfinished_bytes > MOST_HEADER_BYTES and not self.transport.is_closing():
            self.send_400_response(f"The headers are over {MOST_HEADER_BYTES:,} bytes. Send fewer.")

    def on_headers_complete(self) -> None:
        self._unfinished_bytes = 0
        super().on_headers_complete()

    def on_body(self, body: bytes) -> None:
        self._unfinished_bytes = 0
        super().on_body(body)
