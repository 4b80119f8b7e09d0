"""The adapter for Uvicorn's quick HTTP parser. It adds two things that only the slow parser has."""

import re

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

MOST_HEADER_BYTES = 65_536

_UPGRADE = re.compile(rb"\r\nupgrade:", re.IGNORECASE)  # valid JSON never holds this


class LimitedProtocol(HttpToolsProtocol):
    """The parser keeps unfinished headers in memory, before the token or any other limit is checked."""

    _unfinished_bytes = 0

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
