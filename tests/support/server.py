"""`matchwright serve` as a process on a loopback port, and a client for it."""

import http.client
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self


class Client:
    """One connection that stays open. The standard library's client leaves the most CPU to the server."""

    CUT_OFF = (http.client.HTTPException,)

    def __init__(self, port: int, token: str | None = None) -> None:
        self._connection = http.client.HTTPConnection("127.0.0.1", port, timeout=120)
        self._headers = {"Authorization": f"Bearer {token}"} if token else {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._connection.close()

    def ask(self, path: str, body: object = None) -> Any:
        method, content = ("GET", None) if body is None else ("POST", json.dumps(body).encode())
        self._connection.request(method, path, content, self._headers)
        reply = self._connection.getresponse()
        if reply.status >= 300:
            raise RuntimeError(f"{path}: {reply.status} {reply.read()!r}")
        return json.loads(reply.read() or "null")


@contextmanager
def running_server(
    folder: Path, *arguments: str, token: str | None = None, source: Path | None = None
) -> Iterator[tuple["subprocess.Popen[str]", int]]:
    """The process and its port. `source` is a folder that holds another release of the package."""
    command = [sys.executable, "-m", "matchwright", "serve", "-C", str(folder), *arguments, "--port", "0"]
    environment = {name: value for name, value in os.environ.items() if name != "MATCHWRIGHT_TOKEN"}
    environment |= {"MATCHWRIGHT_TOKEN": token} if token else {}
    environment |= {"PYTHONPATH": str(source)} if source else {}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            line = next(process.stdout or iter(()), "")
            if not line:
                raise RuntimeError("the server did not start")
            yield process, int(line.rpartition(":")[2])
        finally:
            process.terminate()
