"""Workers on a Dask cluster. Its machines need Matchwright, and no disk in common with the driver.

Each thread of a Dask worker hands its calls to a process of our own, as on the driver's machine. In Dask's
process a trainer could start no DataLoader workers, and would share its random state with Dask's threads.
"""

import itertools
import pickle
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

import cloudpickle
from distributed import Client, KilledWorker, WorkerPlugin, get_worker
from distributed.client import ClosedClientError
from distributed.comm import CommClosedError

from matchwright.tuning.workers import LocalWorkers, WorkerLostError, Workers, worker_environments

_Result = TypeVar("_Result")
_SECONDS_BETWEEN_CHECKS = 2.0
_DELIVERED: defaultdict[str, dict[str, bytes]] = defaultdict(dict)  # on a Dask worker: by run, then by key


@dataclass(frozen=True)
class Setup:
    """How a Dask worker starts its processes.

    Attributes:
        gpus: For each, as in `worker_environments`.
        threads: For each.
        files: What their working folder is to hold, by path. With none they keep Dask's folder.
    """

    gpus: float | None = None
    threads: int | None = None
    files: Mapping[str, bytes] = field(default_factory=dict)


class DaskWorkers(Workers):
    """The workers of a Dask client, which stays open.

    Args:
        client: The connection to the scheduler.
        name: What the scheduler keeps this run's things under. They replace those that a killed run left.
        setup: How each Dask worker starts its processes.
    """

    count = 256  # The scheduler queues what its workers cannot take yet, however many they are by then.
    shares_disk = False

    def __init__(self, client: Client, name: str, setup: Setup) -> None:
        self._client, self._name, self._address = client, f"matchwright-{name}", client.scheduler.address
        self._plugin_names = {"processes": self._name}  # by the key of what each delivers
        self._closed = False
        # The scheduler hands a plug-in to each worker, and to any that joins or restarts later.
        client.register_plugin(_Processes(setup), name=self._name)

    def call(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        with self._named_errors():
            future = self._submit(cloudpickle.dumps((function, arguments), pickle.HIGHEST_PROTOCOL))
            ended = threading.Event()
            future.add_done_callback(lambda _: ended.set())
            while not ended.wait(_SECONDS_BETWEEN_CHECKS):
                if self._closed:
                    future.cancel()
                    raise WorkerLostError("the workers were stopped.")
                self._check()
            result: _Result = pickle.loads(future.result())
            return result

    def close(self) -> None:
        self._closed = True
        with suppress(Exception):
            while self._plugin_names and self._client.status == "running":
                self._share(next(iter(self._plugin_names)), None)

    def _submit(self, request: bytes) -> Any:
        return self._client.submit(relay, self._name, request, pure=False)

    def _check(self) -> None:
        """Called while waiting. Raises if the calls under way can no longer end."""

    def _share(self, key: str, content: bytes | None) -> None:
        with self._named_errors():
            if content is not None:
                names = (f"{self._name}-{number}" for number in itertools.count())
                name = next(name for name in names if name not in self._plugin_names.values())
                self._plugin_names[key] = name
                self._client.register_plugin(_Delivery(self._name, key, content), name=name)
            elif key in self._plugin_names:
                self._client.unregister_worker_plugin(self._plugin_names.pop(key))

    @contextmanager
    def _named_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise WorkerLostError(f"Dask at {self._address} lost a task: {error}") from None
        except (CancelledError, ClosedClientError, CommClosedError):
            raise ConnectionError(
                f"the Dask scheduler at {self._address} went down. Start it, and run again to go on."
            ) from None


def relay(name: str, request: bytes) -> bytes:
    """On a Dask worker: have a process of the run `name` answer `request`."""
    worker = get_worker()
    answer: bytes = worker.plugins[name].started(worker, name).call(_answer, request)
    return answer


def _answer(request: bytes) -> bytes:
    function, arguments = pickle.loads(request)
    return pickle.dumps(function(*arguments), pickle.HIGHEST_PROTOCOL)


class _Processes(WorkerPlugin):
    """They start on the first call, so that a mistake in the setup is that call's error."""

    def __init__(self, wanted: Setup) -> None:
        self._wanted = wanted

    def setup(self, worker: Any) -> None:
        self._stack, self._starting = ExitStack(), threading.Lock()
        self._workers: LocalWorkers | None = None

    def teardown(self, worker: Any) -> None:
        self._stack.close()

    def started(self, worker: Any, name: str) -> LocalWorkers:
        with self._starting:
            if self._workers is None:
                wanted = self._wanted
                environments = worker_environments(worker.state.nthreads, wanted.gpus, wanted.threads)
                folder = self._unpacked(worker) if wanted.files else None
                workers = LocalWorkers(environments, folder, shared=_DELIVERED[name])
                self._workers = self._stack.enter_context(workers)
            return self._workers

    def _unpacked(self, worker: Any) -> Path:
        scratch = tempfile.TemporaryDirectory(dir=worker.local_directory, ignore_cleanup_errors=True)
        folder = Path(self._stack.enter_context(scratch))
        for name, content in self._wanted.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
        return folder


class _Delivery(WorkerPlugin):
    def __init__(self, run: str, key: str, content: bytes) -> None:
        self._run, self._key, self._content = run, key, content

    def setup(self, worker: Any) -> None:
        _DELIVERED[self._run][self._key] = self._content

    def teardown(self, worker: Any) -> None:
        _DELIVERED[self._run].pop(self._key, None)
