"""How quickly live arrivals are decided, in process and over HTTP: `python -m benchmarks.serving [PART]...`

The parts are process, dispatch and http. Outside dispatch every arrival has 10 edges, and capacities never
run out, so that each edge is scored. Over HTTP each has an id and is committed before its reply. The clients
run on the same machine, and the state is in TMPDIR. Release 7125e88 is taken from git's history.
"""

import io
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.support import table
from matchwright import LiveEpisode, load_policy
from matchwright.data.arrays import SECOND, Episodes, from_matrices
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from matchwright.serving.requests import LONGEST_LIST
from matchwright.training.dispatch.training_set import DispatchTemplate
from matchwright.training.interface import Template
from matchwright.training.matching.training_set import PolicyTemplate
from matchwright.training.models import build_model, weights_of
from matchwright.training.settings import NetworkSettings
from tests.support.server import Client, running_server

RELEASE = "7125e88"
MOST_MICROSECONDS, MOST_IN_DISPATCH = 100, 200
MOST_CPU_SHARE, LEAST_LIST_FACTOR = 0.5, 10
_EDGES, _IN_PROCESS, _VEHICLES, _ROUNDS = 10, 10_000, 1_000, 5

# Both servers get a policy that the release made, since it can read no newer one.
_SAVE_RELEASED_POLICY = """
from pathlib import Path
from benchmarks.serving import _policies, save_policy
save_policy(_policies()["price, guarded"], Path("policy"))
"""


class Load(NamedTuple):
    name: str
    server: str
    clients: int
    list_size: int = 1
    arrivals: int = 600  # in each round


_LOADS = (
    Load(f"Release {RELEASE}, 1 client", "release", 1),
    Load(f"Release {RELEASE}, 8 clients", "release", 8),
    Load("1 client", "today", 1),
    Load("8 clients", "today", 8),
    Load("Lists of 100, 1 client", "today", 1, 100, 4_000),
    Load(f"Lists of {LONGEST_LIST:,}, 1 client", "today", 1, LONGEST_LIST, 4_000),
    Load("`--fsync`, 1 client", "fsync", 1),
    Load("`--fsync`, 8 clients", "fsync", 8),
)


def _untrained(template: Template) -> Policy:
    """A network of the default shape. Its weights change no timing."""
    shape = NetworkSettings()
    return template.policy(shape, weights_of(build_model(template, shape)))


def _policies() -> dict[str, Policy]:
    problem = Problem()
    train = from_matrices(np.random.default_rng(0).random((20, 60, _EDGES)), 2)
    greedy = fit_rule("greedy", problem, train)
    guard = make_guard(GuardSettings(rho=0.8), greedy, train)
    return {
        "greedy": greedy,
        "paced-prices": fit_rule("paced-prices", problem, train),
        "price": _untrained(PolicyTemplate(train, problem, None, 0)),
        "price, guarded": guarded(_untrained(PolicyTemplate(train, problem, guard, 0)), guard),
    }


def _arrivals(count: int, resources: int = _EDGES) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(1)
    for _ in range(count):
        names = map(str, random.choice(resources, _EDGES, replace=False))
        yield {"edges": dict(zip(names, random.random(_EDGES).tolist(), strict=True))}


def _trips(day: Episodes) -> Iterator[dict[str, Any]]:
    columns: tuple[Any, ...] = (day.time, day.origin, day.destination, day.trip_value, day.trip_duration)
    for moment, origin, destination, value, duration in zip(*map(np.ndarray.tolist, columns), strict=True):
        places = {"origin": day.place_ids[origin], "destination": day.place_ids[destination]}
        yield places | {"time": moment / SECOND, "value": value, "duration": duration}


def _microseconds(episode: LiveEpisode, arrivals: Iterable[dict[str, Any]]) -> tuple[float, float]:
    """The median and the 99th percentile."""
    times = []
    for arrival in list(arrivals):
        began = time.perf_counter_ns()
        episode.decide(**arrival)
        times.append(time.perf_counter_ns() - began)
    median, slow = np.percentile(times, [50, 99]) / 1000
    return median, slow


def in_process(root: Path) -> bool:
    rows, is_met = [], True
    for name, policy in _policies().items():
        save_policy(policy, root / name)
        for resources in (_EDGES, 10_000):
            capacities = dict.fromkeys(map(str, range(resources)), _IN_PROCESS)
            episode = load_policy(root / name).start(capacities, _IN_PROCESS)
            median, slow = _microseconds(episode, _arrivals(_IN_PROCESS, resources))
            is_met &= median <= MOST_MICROSECONDS
            rows.append((name, f"{resources:,}", f"{median:.0f}", f"{slow:.0f}"))
    print(table(("In Python", "Resources", "Median, microseconds", "99th percentile"), rows), end="\n\n")
    return is_met


def in_dispatch(root: Path) -> bool:
    problem = Problem("dispatch", max_wait=600)
    city = GeneratorSettings(name="city", resources=_VEHICLES, arrivals=50 * _VEHICLES)
    train, day = generate(city, problem, 2, 0, "train"), generate(city, problem, 1, 0, "test")
    policies = {name: fit_rule(name, problem, train) for name in ("greedy", "supply")}
    policies["network"] = _untrained(DispatchTemplate(train, problem, 0))
    rows, is_met = [], True
    for name, policy in policies.items():
        save_policy(policy, root / f"dispatch {name}")
        assert day.start is not None
        episode = load_policy(root / f"dispatch {name}").start(start=day.start[0] / SECOND)
        median, slow = _microseconds(episode, _trips(day))
        status = episode.status()
        is_met &= median <= MOST_IN_DISPATCH
        rows.append((name, f"{status.matched / status.decided:.0%}", f"{median:.0f}", f"{slow:.0f}"))
    title = f"Dispatch in Python: {_VEHICLES:,} vehicles, {len(day.place_ids)} places"
    print(table((title, "Served", "Median, microseconds", "99th percentile"), rows), end="\n\n")
    return is_met


def _send(port: int, server: psutil.Process, load: Load) -> tuple[float, float]:
    """Decisions a second, and the server's CPU for each in microseconds. All go to one new episode."""
    arrivals = [arrival | {"id": number} for number, arrival in enumerate(_arrivals(load.arrivals))]
    with Client(port) as client:
        capacities = dict.fromkeys(map(str, range(_EDGES)), load.arrivals)
        path = (
            "/episodes/"
            + client.ask("/episodes", {"capacities": capacities, "arrivals": load.arrivals})["id"]
        )
    route, bodies = "decide", arrivals
    if load.list_size > 1:
        firsts = range(0, load.arrivals, load.list_size)
        route, bodies = "decide-list", [{"arrivals": arrivals[at : at + load.list_size]} for at in firsts]

    def send_share(number: int) -> None:
        with Client(port) as client:
            for body in bodies[number :: load.clients]:
                client.ask(f"{path}/{route}", body)

    began, cpu_before = time.perf_counter(), sum(server.cpu_times()[:2])
    with ThreadPoolExecutor(load.clients) as pool:
        list(pool.map(send_share, range(load.clients)))
    seconds, cpu = time.perf_counter() - began, sum(server.cpu_times()[:2]) - cpu_before
    with Client(port) as client:
        assert client.ask(path)["decided"] == load.arrivals
    return load.arrivals / seconds, 1e6 * cpu / load.arrivals


def _unpack_release(folder: Path) -> None:
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")


def over_http(root: Path) -> bool:
    release = root / "release"
    _unpack_release(release)
    subprocess.run(
        ["env", f"PYTHONPATH={release / 'src'}", sys.executable, "-c", _SAVE_RELEASED_POLICY],
        cwd=release, check=True,
    )  # fmt: skip
    with ExitStack() as stack:
        servers = {}
        for name, flags, source in (
            ("release", [], release / "src"),
            ("today", [], None),
            ("fsync", ["--fsync"], None),
        ):
            arguments = [str(release / "policy"), "--state", f"{name}.db", *flags]
            process, port = stack.enter_context(running_server(root, *arguments, source=source))
            servers[name] = port, psutil.Process(process.pid)
        # The loads take turns, so that a busy spell of the machine falls on all of them.
        rounds = [[_send(*servers[load.server], load) for load in _LOADS] for _ in range(_ROUNDS)]
    rate, cpu = np.median(rounds, axis=0)[:, 0], np.mean(rounds, axis=0)[:, 1]
    rows = [(load.name, f"{rate[row]:,.0f}", f"{cpu[row]:.0f}") for row, load in enumerate(_LOADS)]
    print(
        table(
            ("Over HTTP, `price` guarded", "Decisions a second", "Server's CPU for each, microseconds"), rows
        )
    )
    alone, together, factor = cpu[2] / cpu[0], cpu[3] / cpu[1], rate[5] / rate[0]
    print(
        f"\nA decision costs {alone:.2f} of the release's CPU with one client, and {together:.2f} with eight."
        f"\nWith lists of {LONGEST_LIST:,}, one client gets {factor:.1f} times the decisions a second "
        f"that it got from the release, and {rate[5] / rate[1]:.1f} times what eight got."
    )
    return max(alone, together) <= MOST_CPU_SHARE and factor >= LEAST_LIST_FACTOR


def main() -> None:
    parts = {"process": in_process, "dispatch": in_dispatch, "http": over_http}
    with tempfile.TemporaryDirectory() as scratch:
        missed = [name for name in sys.argv[1:] or parts if not parts[name](Path(scratch))]
    if missed:
        sys.exit(f"FAILED: a target was missed in {', '.join(missed)}")


if __name__ == "__main__":
    main()
