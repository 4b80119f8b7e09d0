"""The processes that solve optima and train members: one thread each, and gone when their parent is."""

import os
import pickle
import queue
import socket
import subprocess
import threading
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from matchwright.errors import InputError
from matchwright.pipeline.children import ONE_THREAD, start_child, stop_child

_Result = TypeVar("_Result")
_ATTEMPTS = 3

RECEIVED: dict[str, Any] = {}
"""On a worker: what `Workers.sharing` sent."""


class WorkerLostError(ChildProcessError):
    """A worker died before it answered."""


@dataclass(frozen=True)
class Shared:
    """Stands for a large value that each worker receives once."""

    key: str

    def get(self) -> Any:
        if self.key not in RECEIVED:
            raise InputError(
                f"workers.dask: a worker on {socket.gethostname()} runs another version of Matchwright, or "
                "failed to load the run's data. Install the driver's version there, and restart the worker."
            )
        return RECEIVED[self.key]


class Workers(ABC):
    count: int
    lost_errors: tuple[type[BaseException], ...] = (WorkerLostError,)

    @abstractmethod
    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Run a library function on the next free worker. Any thread may call this."""

    @abstractmethod
    def close(self) -> None:
        """Stop at once. Calls that are under way raise WorkerLostError."""

    @abstractmethod
    def _share(self, key: str, content: bytes | None) -> None: ...

    def check(self) -> None:  # noqa: B027 - local workers never stall
        """Called while waiting. Raises if the calls under way can no longer end."""

    def task_runner(self) -> Any | None:
        """The Prefect task runner that reaches these workers, if there is one."""
        return None

    @contextmanager
    def sharing(self, value: object) -> Iterator[Shared]:
        key = uuid.uuid4().hex
        self._share(key, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        yield Shared(key)
        self._share(key, None)

    @contextmanager
    def threads(self) -> Iterator[ThreadPoolExecutor]:
        """A thread for each worker, to wait on its calls."""
        with ThreadPoolExecutor(self.count) as threads, self.closed_on_error():
            yield threads

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        """Without this, an error or Ctrl-C would wait for the calls that are under way."""
        try:
            yield
        except BaseException:
            self.close()
            raise

    def map(self, function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]) -> list[_Result]:
        """Results in order. A call whose worker is lost is made again."""

        def insist(arguments: tuple[Any, ...]) -> _Result:
            for _ in range(_ATTEMPTS - 1):
                with suppress(WorkerLostError):
                    return self.call(function, *arguments)
            return self.call(function, *arguments)

        with self.threads() as threads:
            return list(threads.map(insist, calls))


def usable_cores() -> int:
    """The cores that this process may use, under a container's quota too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, round(quota / period)))
    return cores


class _Process:
    def __init__(self, number: int) -> None:
        self.keys: set[str] = set()
        environment = ONE_THREAD | {"MATCHWRIGHT_WORKER": str(number)}  # which picks its GPU
        self.child = start_child(
            "matchwright.pipeline.worker", environment=environment, stdout=subprocess.PIPE
        )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        assert self.child.stdin is not None and self.child.stdout is not None
        request = pickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL)
        try:
            pickle.dump(request, self.child.stdin, pickle.HIGHEST_PROTOCOL)
            self.child.stdin.flush()
            error, result = pickle.load(self.child.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            self.stop()
            raise WorkerLostError(
                f"a worker died with status {self.child.returncode}. If memory ran out, lower workers.count."
            ) from None
        if error:
            raise error
        return result

    def stop(self) -> None:
        self.child.kill()
        stop_child(self.child, patience=0)


class LocalWorkers(Workers):
    def __init__(self, count: int) -> None:
        self.count = count
        self._shared: dict[str, bytes] = {}
        self._processes = [_Process(number) for number in range(count)]
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._changing, self._closed = threading.Lock(), False
        for number in range(count):
            self._idle.put(number)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        number = self._idle.get()
        try:
            with self._changing:
                if self._closed:
                    raise WorkerLostError("the workers were stopped.")
                if self._processes[number].child.poll() is not None:
                    self._processes[number] = _Process(number)
            process, shared = self._processes[number], dict(self._shared)
            for key in process.keys ^ shared.keys():
                process.call(receive, key, shared.get(key))
            process.keys = set(shared)
            return process.call(function, *arguments)
        finally:
            self._idle.put(number)

    def close(self) -> None:
        with self._changing:
            self._closed = True
            for process in self._processes:
                process.stop()

    def _share(self, key: str, content: bytes | None) -> None:
        if content is None:
            del self._shared[key]
        else:
            self._shared[key] = content


def receive(key: str, content: bytes | None) -> None:
    if content is None:
        RECEIVED.pop(key, None)
    else:
        RECEIVED[key] = pickle.loads(content)
