"""How quickly live arrivals are decided, in process and over HTTP: `python -m benchmarks.serving`.

Every arrival has 10 edges, and capacities never run out, so that each edge is scored. Over HTTP each has an
id and is committed before its reply; the clients run on the same machine, and the state is in TMPDIR.
"""

import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

from matchwright import load_policy
from matchwright.episodes.arrays import from_matrices
from matchwright.policies.guard import guarded, make_guard
from matchwright.policies.policy import Policy
from matchwright.policies.rules import fit_rule
from matchwright.policies.settings import GuardSettings
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from tests.support.server import Client, running_server

MOST_MICROSECONDS, LEAST_A_SECOND = 100, 500
_EDGES, _IN_PROCESS, _OVER_HTTP = 10, 10_000, 2_000


def _policies() -> dict[str, Policy]:
    """The network has the default shape. Its weights are untrained, which changes no timing."""
    from matchwright.learning.models import build_model, weights_of
    from matchwright.learning.settings import NetworkSettings
    from matchwright.learning.template import PolicyTemplate

    problem, shape = Problem(), NetworkSettings()
    train = from_matrices(np.random.default_rng(0).random((20, 60, _EDGES)), 2)
    greedy = fit_rule("greedy", problem, train)
    policies = {"greedy": greedy, "paced-prices": fit_rule("paced-prices", problem, train)}
    for name, guard in (
        ("price", None),
        ("price, guarded", make_guard(GuardSettings(rho=0.8), greedy, train)),
    ):
        template = PolicyTemplate(train, problem, guard, 0)
        policies[name] = guarded(template.policy(shape, weights_of(build_model(template, shape))), guard)
    return policies


def _arrivals(count: int, resources: int = _EDGES) -> list[dict[str, float]]:
    random = np.random.default_rng(1)
    return [
        {
            str(resource): float(random.random())
            for resource in random.choice(resources, _EDGES, replace=False)
        }
        for _ in range(count)
    ]


def _in_process(folder: Path, resources: int) -> tuple[float, float]:
    """The median and the 99th percentile, in microseconds."""
    episode = load_policy(folder).start(dict.fromkeys(map(str, range(resources)), _IN_PROCESS), _IN_PROCESS)
    times = []
    for edges in _arrivals(_IN_PROCESS, resources):
        began = time.perf_counter_ns()
        episode.decide(edges)
        times.append(time.perf_counter_ns() - began)
    median, slow = np.percentile(times, [50, 99]) / 1000
    return median, slow


def _over_http(port: int, clients: int) -> float:
    """Decisions a second, all in one episode."""
    path, arrivals = f"/episodes/{clients}", _arrivals(_OVER_HTTP)
    with Client(port) as client:
        capacities = dict.fromkeys(map(str, range(_EDGES)), _OVER_HTTP)
        client.ask("/episodes", {"id": clients, "capacities": capacities, "arrivals": _OVER_HTTP})

    def send(first: int) -> None:
        with Client(port) as client:
            for number in range(first, _OVER_HTTP, clients):
                client.ask(f"{path}/decide", {"id": number, "edges": arrivals[number]})

    began = time.perf_counter()
    with ThreadPoolExecutor(clients) as pool:
        list(pool.map(send, range(clients)))
    seconds = time.perf_counter() - began
    with Client(port) as client:
        return client.ask(path)["decided"] / seconds


def _rates(root: Path, *flags: str) -> list[float]:
    rates = []
    with running_server(root, "price, guarded", *flags) as (process, port):
        server = psutil.Process(process.pid)
        for clients in (1, 8):
            before = sum(server.cpu_times()[:2])
            rates.append(rate := _over_http(port, clients))
            cost = (sum(server.cpu_times()[:2]) - before) / _OVER_HTTP * 1e6
            print(f"  {clients} at a time: {rate:5,.0f} a second; server CPU {cost:.0f} microseconds each")
    return rates


def main() -> None:
    missed = False
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        print(f"In process, in microseconds (target: a median of at most {MOST_MICROSECONDS})")
        for name, policy in _policies().items():
            save_policy(policy, root / name)
            for resources in (_EDGES, 10_000):
                median, slow = _in_process(root / name, resources)
                missed |= median > MOST_MICROSECONDS
                print(f"  {name:15} {resources:6,} resources: median {median:5.1f}, 99% {slow:6.1f}")
        print(f"Over HTTP, the guarded price network (target: at least {LEAST_A_SECOND} a second)")
        missed |= min(_rates(root)) < LEAST_A_SECOND
        print("The same with --fsync, which depends on the disk (no target)")
        _rates(root, "--fsync", "--state", "synced.db")
    sys.exit("FAILED: a target was missed" if missed else 0)


if __name__ == "__main__":
    main()
