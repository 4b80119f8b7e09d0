"""The driver's handle on the logger process, which spares the driver from importing MLflow."""

import json
import queue
import subprocess
import threading
from contextlib import suppress
from typing import Any

from matchwright.pipeline.children import ONE_THREAD, start_child, stop_child
from matchwright.pipeline.progress import say
from matchwright.pipeline.tracking.store import Store


class Logger:
    """Requests and replies are lines. The process exits when its input closes, so it cannot outlive us."""

    def __init__(self, store: Store, *, will_publish: bool = False) -> None:
        store.create()
        self._log, self._has_stopped = store.log, False
        self._replies: queue.Queue[dict[str, Any] | None] = queue.Queue()
        with self._log.open("wb") as log:
            self._process = start_child(
                "matchwright.pipeline.tracking.logger",
                *(["publish"] if will_publish else []),
                environment=ONE_THREAD,
                cwd=store.root,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
            )
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout
        with self._process.stdout as lines:
            for line in lines:
                message = json.loads(line)
                if "warning" in message:
                    say(f"warning: {message['warning']}")
                else:
                    self._replies.put(message)
        self._replies.put(None)

    def ask(self, request: str, patience: float | None = None) -> dict[str, Any]:
        """The reply, which lacks what could not be done. The user has then been warned."""
        if self._has_stopped:
            return {}
        assert self._process.stdin
        with suppress(BrokenPipeError):
            self._process.stdin.write(f"{request}\n".encode())
        try:
            reply = self._replies.get(timeout=patience)
        except queue.Empty:
            return {}
        if reply is None:
            self._has_stopped = True
            say(f"warning: the MLflow logger stopped; see {self._log}. The next run logs what is missing.")
        return reply or {}

    def close(self) -> None:
        stop_child(self._process, patience=5)
