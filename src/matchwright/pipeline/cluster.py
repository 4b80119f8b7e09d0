"""A project's Dask cluster: one on loopback that ends with the run, or the user's own."""

import logging
import os
import signal
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from typing import Any

import dask
from distributed import Client, LocalCluster, get_worker

from matchwright.errors import InputError
from matchwright.pipeline.fingerprints import library_hash
from matchwright.pipeline.processes import ONE_THREAD, start_child, stop_child, when_parent_leaves
from matchwright.pipeline.progress import say
from matchwright.tuning.dask_workers import DaskWorkers, Setup, relay

_CONNECT_SECONDS, _CLOSE_SECONDS = 10, 6
PAUSE_SECONDS = 60.0


class Cluster(DaskWorkers):
    """Dask workers that run the driver's version of Matchwright, and have the project's code.

    The `address` "local" starts `size` workers, which end with the run. `project` tells this project from
    others on a scheduler.
    """

    def __init__(self, address: str, size: int, project: str, setup: Setup) -> None:
        for name in ("distributed", "tornado"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._paused_since: dict[str, float] = {}
        self._checking = threading.Lock()
        self._cluster = None
        self.shares_disk = address == "local"
        if address == "local":
            self._cluster = start_child(__name__, str(size), environment=ONE_THREAD, stdout=subprocess.PIPE)
            assert self._cluster.stdout is not None
            address = self._cluster.stdout.readline().decode().strip() or "tcp://127.0.0.1:0"
        try:
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        except (OSError, ValueError) as error:
            self._stop_cluster()
            raise ConnectionError(
                f"the Dask scheduler at {address} is down ({error}). Start it, or set workers.dask to null."
            ) from None
        if not self._client.nthreads():
            say(f"Waiting for a worker to join the Dask scheduler at {address}.")
        try:
            for worker, found in self._client.run(library_hash, on_error="return").items():
                if found != library_hash():
                    raise _other_code(worker)
            super().__init__(self._client, project, setup)
        except BaseException:
            self._disconnect()
            raise

    def close(self) -> None:
        super().close()
        self._disconnect()

    def _submit(self, request: bytes) -> Any:
        return self._client.submit(_relay_on_same_code, library_hash(), self._name, request, pure=False)

    def _check(self) -> None:
        """Dask pauses a worker that is short of memory, and tells no client. Ours never free theirs."""
        with self._checking:
            workers, now = self._client.scheduler_info(n_workers=-1)["workers"], time.monotonic()
            paused = [address for address, worker in workers.items() if worker["status"] == "paused"]
            for address in set(paused) - set(self._paused_since):
                say(f"warning: Dask paused the worker at {address}, which is near its memory limit.")
            self._paused_since = {address: self._paused_since.get(address, now) for address in paused}
            for address, since in self._paused_since.items():
                if now - since > PAUSE_SECONDS and (
                    len(paused) == len(workers) or self._client.processing([address]).get(address)
                ):
                    raise OSError(
                        f"the Dask worker at {address} has been paused for {PAUSE_SECONDS:g} s, near its "
                        "memory limit. Each worker holds all the training data: raise its --memory-limit, "
                        "and run again to go on."
                    )

    def _disconnect(self) -> None:
        with suppress(Exception):
            self._client.close(timeout=2)
        self._stop_cluster()

    def _stop_cluster(self) -> None:
        if self._cluster is not None:
            stop_child(self._cluster, patience=_CLOSE_SECONDS + 2)
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._cluster.pid, signal.SIGKILL)  # whatever of its group is still on its way out
            self._cluster = None


def _relay_on_same_code(library: str, name: str, request: bytes) -> bytes:
    if library_hash() != library:  # It joined after the run began.
        raise _other_code(get_worker().address)
    return relay(name, request)


def _other_code(worker: str) -> InputError:
    return InputError(
        f"workers.dask: the worker at {worker} runs another version of Matchwright. "
        "Install the driver's version there, and restart the worker."
    )


def _serve_cluster(size: int) -> None:
    parent_left, reply = threading.Event(), os.dup(1)
    os.dup2(2, 1)  # Nobody reads the reply's pipe later, so a trainer that printed to it would hang.

    def leave() -> None:
        parent_left.set()
        time.sleep(_CLOSE_SECONDS)
        os.killpg(0, signal.SIGKILL)

    when_parent_leaves(leave)
    config = {
        "distributed.worker.profile.enabled": False,
        # Even with no dashboard, any web page could read these.
        "distributed.scheduler.http.routes": [],
        "distributed.worker.http.routes": [],
    }
    with (
        tempfile.TemporaryDirectory(prefix="matchwright-dask-") as scratch,
        dask.config.set(config | {"temporary-directory": scratch}),
        LocalCluster(
            n_workers=1,
            threads_per_worker=size,
            processes=False,
            protocol="tcp",
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=None,
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        os.write(reply, f"{cluster.scheduler_address}\n".encode())
        parent_left.wait()


if __name__ == "__main__":
    _serve_cluster(int(sys.argv[1]))
