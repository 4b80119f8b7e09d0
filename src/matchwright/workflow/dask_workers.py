"""Workers on a Dask cluster. They need Matchwright installed, and share no disk with the driver."""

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
from distributed import Client, KilledWorker, LocalCluster, WorkerPlugin
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from matchwright.errors import InputError
from matchwright.workflow.children import ONE_THREAD, start_child, stop_child, when_parent_leaves
from matchwright.workflow.fingerprints import library_hash
from matchwright.workflow.progress import say
from matchwright.workflow.workers import RECEIVED, WorkerLostError, Workers, receive

_Result = TypeVar("_Result")
_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 6
_MOST_CALLS_AT_ONCE = 256


class _Delivery(WorkerPlugin):
    """The scheduler hands this to each worker once, and to any that joins or restarts later."""

    def __init__(self, key: str, content: bytes, plug_ins: Mapping[str, bytes]) -> None:
        self.key, self.content, self.plug_ins = key, content, plug_ins
        self.library = library_hash()

    def setup(self, worker: Any) -> None:
        if library_hash() != self.library:
            raise InputError(
                f"workers.dask: the worker at {worker.address} runs another version of Matchwright. "
                "Install the driver's version there, and restart the worker."
            )
        for name, source in self.plug_ins.items():
            path = Path(worker.local_directory, name)  # Dask keeps this folder on sys.path.
            if not path.exists() or path.read_bytes() != source:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_bytes(source)
                sys.modules.pop(name.removesuffix(".py").removesuffix("/__init__").replace("/", "."), None)
        sys.path_importer_cache.clear()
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
        self._plug_ins, self._delivery = plug_ins, f"matchwright-{project}"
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

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        try:
            return self._client.submit(_apply, _Call(function, arguments), pure=False).result()
        except KilledWorker as error:
            raise WorkerLostError(f"Dask at {self._address} lost a task: {error}") from None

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
        """Tasks report to Prefect themselves, which those of other machines cannot do over our loopback."""
        from prefect.settings import get_current_settings
        from prefect_dask import DaskTaskRunner

        if _is_loopback(get_current_settings().api.url) and not all(
            map(_is_loopback, self._client.nthreads())
        ):
            return None
        return DaskTaskRunner(address=self._address)

    def close(self) -> None:
        with suppress(Exception):
            if self._client.status == "running" and self._cluster is None:
                self._client.unregister_worker_plugin(self._delivery)
        with suppress(Exception):
            self._client.close(timeout=2)
        self._stop_cluster()

    def _share(self, key: str, content: bytes | None) -> None:
        # One name for the project, so that what a killed run left on the scheduler is replaced.
        if content is None:
            self._client.unregister_worker_plugin(self._delivery)
        else:
            self._client.register_plugin(_Delivery(key, content, self._plug_ins), name=self._delivery)

    def _stop_cluster(self) -> None:
        if self._cluster is not None:
            stop_child(self._cluster, patience=_CLOSE_SECONDS + 2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._cluster.pid, signal.SIGKILL)  # whatever of its group is still on its way out
            self._cluster = None


class _Call:
    """Hides the arguments from Dask, which would search them for tasks and keys."""

    def __init__(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        self.function, self.arguments = function, arguments


def _apply(call: _Call) -> Any:
    return call.function(*call.arguments)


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
