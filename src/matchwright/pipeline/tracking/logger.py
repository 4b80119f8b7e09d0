"""The logger process: delivers the outbox while the pipeline runs, and answers `child.Logger`."""

from __future__ import annotations

import gc
import importlib
import json
import os
import queue
import sys
import threading
import time
import traceback
from dataclasses import asdict
from pathlib import Path
from typing import Any, TextIO

from filelock import FileLock

from matchwright.errors import InputError
from matchwright.pipeline.tracking.client import ServerBusyError, named_errors
from matchwright.pipeline.tracking.delivery import Delivery
from matchwright.pipeline.tracking.store import Store

_SECONDS_BETWEEN_LOOKS, _SECONDS_AFTER_AN_ERROR = 1.0, 15.0
_SECONDS_BEFORE_RETRIES = (1.0, 2.0, 4.0)


class LoggerProcess:
    def __init__(self, store: Store, replies: TextIO) -> None:
        self.store, self.replies = store, replies
        self.runs: dict[str, dict[str, str]] = {}
        self.delivery: Delivery | None = None
        self.failed_request: str | None = None
        self.warned: set[str] = set()

    def send(self, message: dict[str, Any]) -> None:
        print(json.dumps(message), file=self.replies, flush=True)

    def answer(self, request: str | None) -> dict[str, Any]:
        reply: dict[str, Any] = {"runs": self.runs}
        if request == "deliver" and self.failed_request:
            return reply  # a server that hangs should cost the end of a run one time-out, not two
        try:
            reply |= self._carry_out_patiently(request)
        except Exception as error:
            traceback.print_exc()
            self.delivery, self.failed_request = None, request
            # Other errors may come from looking at a file just as the pipeline replaces it.
            if isinstance(error, InputError):
                self.warn(str(error))
            elif request:
                self.warn(f"MLflow logging failed ({error!r}; see {self.store.log}).")
        return reply

    def _carry_out_patiently(self, request: str | None) -> dict[str, Any]:
        """MLflow repeats no write that may have been done. We can, after asking what the server has."""
        for seconds in _SECONDS_BEFORE_RETRIES:
            try:
                return self._carry_out(request)
            except ServerBusyError:
                self.delivery = None
                time.sleep(seconds)
        return self._carry_out(request)

    def _carry_out(self, request: str | None) -> dict[str, Any]:
        self.delivery = self.delivery or Delivery(self.store, self.runs)
        with named_errors(self.store), FileLock(self.store.folder / "logger.lock"):
            self.delivery.deliver()
            if request != "publish":
                return {}
            from matchwright.pipeline.operations.publishing import publish_now

            return {"verdict": asdict(publish_now(self.store, self.delivery.client))}

    def warn(self, cause: str) -> None:
        kind = cause.partition(": ")[0]
        if kind not in self.warned:
            self.warned.add(kind)
            later = "No work is lost: once that is mended, the next run logs and publishes it."
            self.send({"warning": f"{cause} {later}"})


def _read_requests(requests: queue.Queue[str]) -> None:
    for line in sys.stdin:
        requests.put(line.strip())
    os._exit(0)  # the driver is done, or dead


def main() -> None:
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # whatever a library prints goes to the log
    requests: queue.Queue[str] = queue.Queue()
    threading.Thread(target=_read_requests, args=(requests,), daemon=True).start()
    logger = LoggerProcess(Store(Path.cwd()), replies)

    os.nice(5)  # it can use the gaps between generations
    gc.disable()  # collecting during the imports costs a third of their time and frees nothing
    logger.answer(None)
    gc.freeze()
    gc.enable()
    while True:
        try:
            request = requests.get(
                timeout=_SECONDS_BETWEEN_LOOKS if logger.delivery else _SECONDS_AFTER_AN_ERROR
            )
        except queue.Empty:
            logger.answer(None)
            if "publish" in sys.argv and logger.delivery and logger.delivery.is_past_tuning:
                # The last stages leave a core idle, and the run will wait for publishing.
                importlib.import_module("matchwright.pipeline.operations.publishing")
        else:
            logger.send(logger.answer(request))


if __name__ == "__main__":
    main()
