"""Workers on a Dask cluster. They need Matchwright installed, and share no disk with the driver."""

import itertools
import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from urllib.parse import urlsplit

import dask
from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from matchwright.errors import InputError
from matchwright.pipeline.children import ONE_THREAD, start_child, stop_child, when_parent_leaves
from matchwright.pipeline.fingerprints import library_hash
from matchwright.pipeline.progress import say
from matchwright.pipeline.workers import RECEIVED, WorkerLostError, Workers, receive

_Result = TypeVar("_Result")
_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 6
_MOST_CALLS_AT_ONCE = 256
_SECONDS_BETWEEN_CHECKS = 2.0
PAUSE_SECONDS = 60.0


class _PlugIns(WorkerPlugin):
    """The scheduler hands this to each worker, and to any that joins or restarts later."""

    def __init__(self, sources: Mapping[str, bytes]) -> None:
        self.sources = sources

    def setup(self, worker: Any) -> None:
        for name, source in self.sources.items():
            path = Path(worker.local_directory, name)  # Dask keeps this folder on sys.path.
            if not path.exists() or path.read_bytes() != source:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source)
            # Another module of the project may have changed, which this one imported.
            sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        sys.path_importer_cache.clear()


class _Delivery(WorkerPlugin):
    """A shared value, handed out likewise. A worker with other code leaves it, and `Shared` says so."""

    def __init__(self, key: str, content: bytes) -> None:
        self.key, self.content, self.library = key, content, library_hash()

    def setup(self, worker: Any) -> None:
        if library_hash() == self.library:
            receive(self.key, self.content)
        self.content = b""

    def teardown(self, worker: Any) -> None:
        RECEIVED.pop(self.key, None)


class DaskWorkers(Workers):
    """`address` is a scheduler's, or "local" for a cluster of `size` workers that ends with the run."""

    # The scheduler queues what its workers cannot take yet, however many they are by then.
    count = _MOST_CALLS_AT_ONCE
    lost_errors = (KilledWorker,)

    def __init__(self, address: str, size: int, plug_ins: Mapping[str, bytes], project: str) -> None:
        for name in ("distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._prefix = f"matchwright-{project}"
        self._plugin_names: dict[str, str] = {}  # by the key of what each delivers
        self._paused_since: dict[str, float] = {}
        self._checking = threading.Lock()
        self._cluster = None
        if address == "local":
            self._cluster = start_child(__name__, str(size), environment=ONE_THREAD, stdout=subprocess.PIPE)
            assert self._cluster.stdout is not None
            address = self._cluster.stdout.readline().decode().strip() or "tcp://127.0.0.1:0"
        self._address = address
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            self._stop_cluster()
            raise ConnectionError(
                f"the Dask scheduler at {address} is down ({error}). Start it, or set workers.dask to null."
            ) from None
        if not self._client.nthreads():
            say(f"Waiting for a worker to join the Dask scheduler at {address}.")
        with self.closed_on_error():
            for worker, found in self._client.run(library_hash, on_error="return").items():
                if found != library_hash():
                    raise _other_code(worker)
            self._register("plug-ins", _PlugIns(plug_ins))

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        future = self._client.submit(_apply, _Call(function, arguments), pure=False)
        ended = threading.Event()
        future.add_done_callback(lambda _: ended.set())
        while not ended.wait(_SECONDS_BETWEEN_CHECKS):
            self.check()
        try:
            return future.result()
        except KilledWorker as error:
            raise WorkerLostError(f"Dask at {self._address} lost a task: {error}") from None

    def check(self) -> None:
        """Dask pauses a worker that is short of memory, and tells no client. Ours never free theirs."""
        with self._checking:
            workers, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
            paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
            for address in set(paused) - set(self._paused_since):
                say(f"warning: Dask paused the worker at {address}, which is near its memory limit.")
            self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
            for address, since in self._paused_since.items():
                if now - since > PAUSE_SECONDS and (
                    len(paused) == len(workers) or self._holds_tasks(address)
                ):
                    raise OSError(
                        f"the Dask worker at {address} has been paused for {PAUSE_SECONDS:g} s, near its "
                        "memory limit. Each worker holds all the training data: raise its --memory-limit, "
                        "and run again to go on."
                    )

    def _holds_tasks(self, address: str) -> bool:
        return bool(self._client.processing([address]).get(address))

    @contextmanager
    def closed_on_error(self) -> Iterator[None]:
        try:
            with super().closed_on_error():
                yield
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ConnectionError(
                f"the Dask scheduler at {self._address} went down. Start it, and run again to go on."
            ) from None

    def task_runner(self) -> Any | None:
        """Its tasks report to Prefect themselves, which a worker on another machine cannot do over loopback.

        Such a worker may join a user's scheduler at any time, so the driver then reports for all of them.
        """
        from prefect.settings import get_current_settings
        from prefect_dask import DaskTaskRunner

        if self._cluster is None and _is_loopback(get_current_settings().api.url):
            return None
        return DaskTaskRunner(address=self._address)

    def close(self) -> None:
        with suppress(Exception):
            if self._client.status == "running" and self._cluster is None:
                for key in list(self._plugin_names):
                    self._share(key, None)
        with suppress(Exception):
            self._client.close(timeout=2)
        self._stop_cluster()

    def _share(self, key: str, content: bytes | None) -> None:
        if content is None:
            self._client.unregister_worker_plugin(self._plugin_names.pop(key))
        else:
            self._register(key, _Delivery(key, content))

    def _register(self, key: str, plugin: WorkerPlugin) -> None:
        """Every run of a project uses the same names, so that what a killed one left is replaced."""
        names = (f"{self._prefix}-{number}" for number in itertools.count())
        self._plugin_names[key] = next(name for name in names if name not in self._plugin_names.values())
        self._client.register_plugin(plugin, name=self._plugin_names[key])

    def _stop_cluster(self) -> None:
        if self._cluster is not None:
            stop_child(self._cluster, patience=_CLOSE_SECONDS + 2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._cluster.pid, signal.SIGKILL)  # whatever of its group is still on its way out
            self._cluster = None


class _Call:
    """Hides the arguments from Dask, which would search them for tasks and keys."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments, self.library = function, arguments, library_hash()


def _apply(call: _Call) -> Any:
    if library_hash() != call.library:  # It joined after the run began.
        raise _other_code(get_worker().address)
    return call.function(*call.arguments)


def _other_code(worker: str) -> InputError:
    return InputError(
        f"workers.dask: the worker at {worker} runs another version of Matchwright. "
        "Install the driver's version there, and restart the worker."
    )


def _is_loopback(address: str) -> bool:
    return urlsplit(address).hostname in ("127.0.0.1", "localhost", "::1")


def _serve_cluster(size: int) -> None:
    parent_left = threading.Event()

    def leave() -> None:
        parent_left.set()
        time.sleep(_CLOSE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    when_parent_leaves(leave)
    with (
        tempfile.TemporaryDirectory(prefix="matchwright-dask-") as scratch,
        dask.config.set({"temporary-directory": scratch, "distributed.worker.profile.enabled": False}),
        LocalCluster(
            n_workers=size,
            threads_per_worker=1,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        print(cluster.scheduler_address, flush=True)
        parent_left.wait()


if __name__ == "__main__":
    _serve_cluster(int(sys.argv[1]))
