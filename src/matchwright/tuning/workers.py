"""Worker processes: the one way in which trials, and a project's other long calls, leave the driver.

They run users' code, which may fork, print, change folder or exit. So each is a plain Python process that
leads a process group of its own, and the group ends with the driver, even after kill -9. The standard
library's pool would run a user's script again in each worker. It and loky's fail every call when one worker
dies, and cannot give each worker a GPU.
"""

import atexit
import gc
import io
import math
import os
import pickle
import queue
import shutil
import signal
import subprocess
import sys
import threading
import traceback
import uuid
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, Pipe
from pathlib import Path
from typing import Any, Self, TypeVar

import cloudpickle

from matchwright.errors import InputError

_Result = TypeVar("_Result")
_ATTEMPTS, _SECONDS_TO_LEAVE, _LARGE_BYTES = 3, 5, 2**16
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "NUMBA_NUM_THREADS")
GPU_SHARE, GPU_SHIFT = "MATCHWRIGHT_GPU_SHARE", "MATCHWRIGHT_GPU_SHIFT"
"""A worker's variables: its share of a GPU, and which of the driver's GPUs it sees first."""
RARE_COLLECTIONS = (100_000, 20, 100)
"""For gc.set_threshold. Imports make a million lasting objects, which the default keeps searching."""

# On a worker: what `Workers.sharing` sent, as it came and once it has been used.
_PICKLED: dict[str, bytes] = {}
_LOADED: dict[str, Any] = {}


class WorkerLostError(ChildProcessError):
    """A worker died before it answered."""


@dataclass(frozen=True)
class Shared:
    """Stands for a large value that each worker receives once."""

    key: str

    def get(self) -> Any:
        """The value, on a worker."""
        if self.key not in _LOADED:
            try:
                _LOADED[self.key] = pickle.loads(_PICKLED[self.key])
            except Exception as error:
                raise InputError(
                    f"workers: a worker cannot load the trainer or its data ({error!r}). "
                    "Install what they import there."
                ) from error
            del _PICKLED[self.key]
        return _LOADED[self.key]


def receive(key: str, content: bytes | None) -> None:
    """On a worker: take in a shared value, or with None let go of it."""
    _PICKLED.pop(key, None)
    _LOADED.pop(key, None)
    if content is not None:
        _PICKLED[key] = content


class Workers(ABC):
    """Processes that run calls, on this machine or on a Dask cluster."""

    count: int  # the most calls that are under way at once
    shares_disk = True  # whether they see the driver's files

    @abstractmethod
    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """`function(*arguments)` from the next free worker, or `WorkerLostError`. Any thread may call it."""

    @abstractmethod
    def close(self) -> None:
        """End the workers. Calls that are under way raise at once."""

    @abstractmethod
    def _share(self, key: str, content: bytes | None) -> None:
        """Have `receive` called on each worker, and on any that joins later."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        self.close()

    @contextmanager
    def sharing(self, value: object) -> Iterator[Shared]:
        """Send `value` to each worker once, for the calls in the block."""
        key = uuid.uuid4().hex
        self._share(key, cloudpickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        yield Shared(key)
        self._share(key, None)

    @contextmanager
    def executor(self) -> Iterator[Executor]:
        """A thread for each worker, to wait on its calls. An error or Ctrl-C stops the workers."""
        with ThreadPoolExecutor(self.count) as threads:
            try:
                yield threads
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self.close()
                raise

    def map(self, function: Callable[..., _Result], calls: Iterable[tuple[Any, ...]]) -> list[_Result]:
        """The result for each tuple of arguments, in order. A call whose worker is lost is made again."""

        def insist(arguments: tuple[Any, ...]) -> _Result:
            for _ in range(_ATTEMPTS - 1):
                with suppress(WorkerLostError):
                    return self.call(function, *arguments)
            return self.call(function, *arguments)

        with self.executor() as executor:
            return list(executor.map(insist, calls))


def usable_cores() -> int:
    """The cores that this process may use, under a container's quota too."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError):
        quota, period = map(int, Path("/sys/fs/cgroup/cpu.max").read_text().split())
        cores = min(cores, max(1, round(quota / period)))
    return cores


def visible_gpus() -> list[str]:
    """The GPUs that this process may use, as CUDA_VISIBLE_DEVICES names them. It does not start CUDA."""
    if (named := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return [name.strip() for name in named.split(",") if name.strip() not in ("", "-1")]
    if shutil.which("nvidia-smi") is None:
        return []
    listing = subprocess.run(["nvidia-smi", "--list-gpus"], capture_output=True, text=True).stdout
    return [str(index) for index in range(sum(line.startswith("GPU ") for line in listing.splitlines()))]


def worker_environments(
    count: int, gpus: float | None = None, threads: int | None = None
) -> list[dict[str, str]]:
    """The environment variables of each worker.

    Args:
        count: The workers that are wanted. There are fewer if the GPUs have room for fewer.
        gpus: For each worker: a whole number of GPUs, or a share of one. With None each sees all of them,
            starting at another, so that "cuda" is not the same GPU for all.
        threads: For each worker. None leaves that to the libraries.
    """
    common = dict.fromkeys(THREAD_VARIABLES, str(threads)) if threads else {}
    if gpus == 0:
        return [common | {"CUDA_VISIBLE_DEVICES": ""} for _ in range(count)]
    devices = visible_gpus()
    if gpus is None:
        if len(devices) < 2:
            return [dict(common) for _ in range(count)]
        return [
            common | {"CUDA_VISIBLE_DEVICES": ",".join(devices[at:] + devices[:at]), GPU_SHIFT: str(at)}
            for at in (number % len(devices) for number in range(count))
        ]
    if gpus > 1 and gpus != int(gpus):
        raise InputError(f"gpus: it is {gpus}. Give a whole number, or a share of one GPU such as 0.5.")
    if gpus > len(devices):
        raise InputError(
            f"gpus: a trial needs {gpus:g}, and this machine shows {len(devices)}. Ask for fewer, or list "
            "the GPUs in CUDA_VISIBLE_DEVICES."
        )
    if gpus < 1:
        common[GPU_SHARE], places = str(gpus), devices * math.floor(1 / gpus + 1e-9)
    else:
        each = int(gpus)
        places = [",".join(devices[at : at + each]) for at in range(0, len(devices) - each + 1, each)]
    return [common | {"CUDA_VISIBLE_DEVICES": place} for place in places[:count]]


class LocalWorkers(Workers):
    """Processes on this machine. One that has died is replaced before its next call.

    Args:
        environments: The variables to set in each worker, as from `worker_environments`.
        folder: Where they work and import from, if not this process's working folder.
        stdout: The file descriptor that they print to, if not this process's.
        shared: The pickled values that they receive, by key, if another object keeps them.
    """

    def __init__(
        self,
        environments: Sequence[Mapping[str, str]],
        folder: Path | None = None,
        stdout: int | None = None,
        shared: dict[str, bytes] | None = None,
    ) -> None:
        self.count, self._shared = len(environments), {} if shared is None else shared
        self._start = lambda number: _Process(environments[number], folder, stdout)
        self._processes = list(map(self._start, range(self.count)))
        self._idle: queue.SimpleQueue[int] = queue.SimpleQueue()
        self._changing, self._closed = threading.Lock(), False
        for number in range(self.count):
            self._idle.put(number)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        number = self._idle.get()
        try:
            with self._changing:
                if self._closed:
                    raise WorkerLostError("the workers were stopped.")
                if self._processes[number].child.poll() is not None:
                    self._processes[number].stop()
                    self._processes[number] = self._start(number)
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
            idle = [process for process in self._processes if process.dismiss()]
            for process in self._processes:
                process.stop(_SECONDS_TO_LEAVE if process in idle else 0)

    def _share(self, key: str, content: bytes | None) -> None:
        if content is None:
            del self._shared[key]
        else:
            self._shared[key] = content


class _Process:
    def __init__(self, environment: Mapping[str, str], folder: Path | None, stdout: int | None) -> None:
        self.keys: set[str] = set()  # of the shared values that it holds
        self._stopping, self._calling = threading.Lock(), threading.Lock()
        self._channel, theirs = Pipe()
        # It imports what the driver would, wherever a trainer moves it later.
        search = [
            str(Path(one).absolute()) for one in ([str(folder), *sys.path] if folder else [*sys.path, "."])
        ]
        script = f"import sys; sys.path[:] = {search!r}; import {__name__} as w; w._serve({theirs.fileno()})"
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-u", "-c", script],
                stdin=subprocess.PIPE,
                stdout=stdout,
                cwd=folder,
                pass_fds=[theirs.fileno()],
                env={**os.environ, **environment},
                start_new_session=True,  # so Ctrl-C reaches only the driver
            )

    def call(self, function: Callable[..., Any], *arguments: Any) -> Any:
        arrays: list[memoryview] = []  # Large ones go as they lie, so that no process holds them twice.

        def stays_in(array: pickle.PickleBuffer) -> bool:
            if is_large := array.raw().nbytes >= _LARGE_BYTES:
                arrays.append(array.raw())
            return not is_large

        request = cloudpickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL, stays_in)
        try:
            with self._calling:
                for part in (request, *arrays, b""):
                    self._channel.send_bytes(part)
                reply = self._channel.recv_bytes()
        except (OSError, EOFError):
            self.stop()
            status = self.child.returncode
            advice = " If memory ran out, use fewer workers." if status == -signal.SIGKILL else ""
            raise WorkerLostError(f"a worker died with status {status}.{advice}") from None
        error, result = pickle.loads(reply)
        if error:
            raise error
        return result

    def dismiss(self) -> bool:
        """Tell the worker to leave by itself. False if it is busy."""
        if not self._calling.acquire(blocking=False):
            return False
        with suppress(OSError), self._channel:
            self._channel.send_bytes(b"")
        self._calling.release()
        return True

    def stop(self, patience: float = 0) -> None:
        """End the worker, and all that it started."""
        assert self.child.stdin is not None
        with self._stopping:
            if not self.child.stdin.closed:
                with suppress(subprocess.TimeoutExpired):
                    self.child.wait(patience)
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(self.child.pid, signal.SIGKILL)
                self.child.stdin.close()
                self.child.wait()


def _serve(descriptor: int) -> None:
    """Be a worker: answer calls until the driver sends an empty one, or dies."""
    channel, lifeline = Connection(descriptor), os.dup(0)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    # A child that held the channel open would hide this worker's death.
    os.set_inheritable(descriptor, False)
    os.register_at_fork(after_in_child=channel.close)

    def leave_with_the_driver() -> None:
        os.read(lifeline, 1)  # not through a Python file, whose lock a forked child would find taken
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=leave_with_the_driver, daemon=True).start()
    gc.set_threshold(*RARE_COLLECTIONS)
    atexit.register(_leave)  # first, so that it comes after whatever the user's code registers
    with suppress(OSError, EOFError):
        while request := channel.recv_bytes():
            channel.send_bytes(_answer(request, list(map(bytearray, iter(channel.recv_bytes, b"")))))
            # Rare collections count objects, not bytes, and a few cycles can hold all of a call's arrays.
            gc.collect(1)


def _leave() -> None:
    """Flush the files that were left open, and skip the rest of Python's exit, which takes half a second."""
    if os.getpid() == os.getpgid(0):  # and not a child that the user's code forked
        for one in gc.get_objects():
            if type(one) in (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom):
                with suppress(OSError, ValueError):
                    one.flush()
        os.killpg(0, signal.SIGKILL)


def _answer(request: bytes, arrays: list[bytearray]) -> bytes:
    try:
        function, arguments = pickle.loads(request, buffers=arrays)
        return pickle.dumps((None, function(*arguments)), pickle.HIGHEST_PROTOCOL)
    except InputError as error:
        return pickle.dumps((InputError(str(error)), None))
    except OSError as error:  # a full disk, say, which the driver reports as its own
        plain = OSError(error.errno, error.strerror, error.filename) if error.errno else OSError(str(error))
        return pickle.dumps((plain, None))
    except Exception:
        # The driver may be unable to import the exception's class.
        return pickle.dumps((RuntimeError(f"in a worker:\n{traceback.format_exc()}"), None))
