"""How quickly live arrivals are decided, in process and over HTTP: `python -m benchmarks.serving [PART]...`

The parts are process and http. Outside dispatch every arrival has 10 edges, and capacities never run out, so
that each edge is scored. Over HTTP the policy is `price`, guarded, and each arrival has an id. The clients
run on the same machine, and the state is in TMPDIR. A figure in process is the median of its rounds, and one
over HTTP the mean of all requests. Each server runs once with a sync before each reply, and once without.

Today's code takes turns with release 8918009, on policies that it made. MATCHWRIGHT_RELEASE may name a
checkout of it; otherwise it is taken from git's history.
"""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks.support import detail, table
from matchwright.serving.requests import LONGEST_LIST
from tests.support.server import Client, running_server

RELEASE, MOST_SHARE = "8918009", 1.0
_EDGES, _VEHICLES, _ROUNDS, _WARM_UP, _TIMED = 10, 1_000, 7, 300, 1_500
_SHOWN = {
    "greedy; 10 resources": "greedy",
    "price; 10 resources": "price",
    "price; 10 resources, with ids": "price, with ids",
    "price, guarded; 10,000 resources": "price, guarded, 10,000 resources",
    "dispatch, supply; 1,000 vehicles": "dispatch, supply",
}

# The release's own benchmark makes the policies, since it can read no newer ones.
_SAVE_POLICIES = f"""
import json, sys
from itertools import islice
from benchmarks.serving import *
from benchmarks.serving import _policies, _trips
root, policies = Path(sys.argv[1]), _policies()
problem = Problem("dispatch", max_wait=600)
city = GeneratorSettings(name="city", resources={_VEHICLES}, arrivals=20_000)
train, day = generate(city, problem, 2, 0, "train"), generate(city, problem, 1, 0, "test")
policies |= {{f"dispatch, {{name}}": fit_rule(name, problem, train) for name in ("greedy", "supply")}}
for name, policy in policies.items():
    save_policy(policy, root / name)
trips = list(islice(_trips(day), 8_000, 8_000 + {_WARM_UP + _TIMED}))
(root / "trips.json").write_text(json.dumps([{{"start": day.start[0] / SECOND}}, trips]))
"""

# For each case that it is sent, it answers with the CPU microseconds of a decision.
_DECIDE = f"""
import json, sys, time
from matchwright import load_policy
for line in sys.stdin:
    folder, start, arrivals = json.loads(line)
    episode = load_policy(folder).start(**start)
    for part in (arrivals[:{_WARM_UP}], arrivals[{_WARM_UP}:]):
        began = time.thread_time()
        for arrival in part:
            episode.decide(**arrival)
    print(1e6 * (time.thread_time() - began) / len(part), flush=True)
"""


class Load(NamedTuple):
    name: str
    clients: int
    list_size: int = 1
    arrivals: int = 40  # in each turn
    turns: int = 50


_LOADS = (
    Load("1 client", 1),
    Load("8 clients", 8, 1, 80, 50),
    Load(f"Lists of {LONGEST_LIST:,}", 1, LONGEST_LIST, LONGEST_LIST, 20),
)
_SERVERS = {  # whether it is the release, and its flags
    f"{RELEASE} `--fsync`": (True, ["--fsync"]),
    "Today": (False, []),
    RELEASE: (True, []),
    "Today `--no-fsync`": (False, ["--no-fsync"]),
}


def _arrivals(count: int, resources: int = _EDGES) -> Iterator[dict[str, Any]]:
    random = np.random.default_rng(1)
    for _ in range(count):
        names = map(str, random.choice(resources, _EDGES, replace=False))
        yield {"edges": dict(zip(names, random.random(_EDGES).tolist(), strict=True))}


def _python(source: Path) -> list[str]:
    return ["env", f"PYTHONPATH={source / 'src'}", sys.executable, "-c"]


def in_process(root: Path, release: Path) -> bool:
    cases = {}
    for name, resources, has_ids in (
        *((name, _EDGES, False) for name in ("greedy", "paced-prices", "price", "price, guarded")),
        ("price", _EDGES, True),
        ("price, guarded", 10_000, False),
    ):
        start = {"capacities": dict.fromkeys(map(str, range(resources)), 10_000), "arrivals": 10_000}
        arrivals = enumerate(_arrivals(_WARM_UP + _TIMED, resources))
        calls = [arrival | {"id": f"order-{number}"} if has_ids else arrival for number, arrival in arrivals]
        cases[f"{name}; {resources:,} resources{', with ids' * has_ids}"] = [str(root / name), start, calls]
    for name in ("dispatch, greedy", "dispatch, supply"):
        cases[f"{name}; {_VEHICLES:,} vehicles"] = [
            str(root / name),
            *json.loads((root / "trips.json").read_text()),
        ]

    with ExitStack() as stack:
        pipes: dict[str, Any] = {
            "stdin": subprocess.PIPE,
            "stdout": subprocess.PIPE,
            "text": True,
            "bufsize": 1,
        }
        sides: list[Any] = [
            stack.enter_context(subprocess.Popen([*_python(source), _DECIDE], cwd=root, **pipes))
            for source in (release, Path(__file__).parents[1])
        ]

        def microseconds(side: Any, case: list[Any]) -> float:
            side.stdin.write(json.dumps(case) + "\n")
            return float(side.stdout.readline())

        rounds = [
            [[microseconds(side, case) for side in sides] for case in cases.values()] for _ in range(_ROUNDS)
        ]
    then, now = np.median(rounds, axis=0).T
    rows = [
        (name, f"{old:.1f}", f"{new:.1f}", f"{new / old:.2f}")
        for name, old, new in zip(cases, then, now, strict=True)
    ]
    detail(table(("CPU microseconds a decision", RELEASE, "Today", "Ratio"), rows))
    shown = [(_SHOWN[name], old, new) for name, old, new, _ in rows if name in _SHOWN]
    print(table(("In Python", RELEASE, "Today"), shown), end="\n\n")
    return bool(np.all(now <= MOST_SHARE * then))


def _send(clients: list[Client], path: str, bodies: list[Any], pool: ThreadPoolExecutor) -> float:
    """The seconds until all the `bodies` are answered. Each client sends its share."""

    def send_share(number: int) -> None:
        for body in bodies[number :: len(clients)]:
            clients[number].ask(path, body)

    began = time.perf_counter()
    list(pool.map(send_share, range(len(clients))))
    return time.perf_counter() - began


def _under(load: Load, servers: list[tuple[int, psutil.Process]]) -> tuple[np.ndarray, np.ndarray]:
    """By server, decisions a second and the CPU microseconds of each. All go to one new episode."""
    count = load.arrivals * load.turns
    route, bodies = "decide", [arrival | {"id": number} for number, arrival in enumerate(_arrivals(count))]
    if load.list_size > 1:
        firsts = range(0, count, load.list_size)
        route, bodies = "decide-list", [{"arrivals": bodies[at : at + load.list_size]} for at in firsts]
    start = {"capacities": dict.fromkeys(map(str, range(_EDGES)), count), "arrivals": count}

    def cpu_seconds() -> np.ndarray:
        return np.array([sum(process.cpu_times()[:2]) for _, process in servers])

    with ExitStack() as stack:
        pool = stack.enter_context(ThreadPoolExecutor(load.clients))
        clients = [[stack.enter_context(Client(port)) for _ in range(load.clients)] for port, _ in servers]
        episodes = [(own, "/episodes/" + own[0].ask("/episodes", start)["id"]) for own in clients]
        size, seconds, before = len(bodies) // load.turns, np.zeros(len(servers)), cpu_seconds()
        for at in range(0, len(bodies), size):  # short turns, so that a busy spell falls on all servers
            seconds += [_send(own, f"{path}/{route}", bodies[at : at + size], pool) for own, path in episodes]
        cpu = cpu_seconds() - before
        assert all(own[0].ask(path)["decided"] == count for own, path in episodes)
    return count / seconds, 1e6 * cpu / count


def over_http(root: Path, release: Path) -> bool:
    with ExitStack() as stack:
        servers = []
        for number, (is_release, flags) in enumerate(_SERVERS.values()):
            arguments = ["price, guarded", "--state", f"{number}.db", *flags]
            source = release / "src" if is_release else None
            process, port = stack.enter_context(running_server(root, *arguments, source=source))
            servers.append((port, psutil.Process(process.pid)))
        _under(Load("Warm-up", 1, 1, _WARM_UP, 1), servers)
        rate, cpu = np.swapaxes([_under(load, servers) for load in _LOADS], 0, 1)
    for title, figures, show in (("Decisions a second", rate, detail), ("Over HTTP", cpu, print)):
        rows = [
            (load.name, *(f"{one:.0f}" for one in row)) for load, row in zip(_LOADS, figures, strict=True)
        ]
        show(table((title, *_SERVERS), rows))
    return bool(np.all(cpu[:, 1::2] <= MOST_SHARE * cpu[:, ::2]))


def _checkout_of_release(folder: Path) -> Path:
    if "MATCHWRIGHT_RELEASE" in os.environ:
        return Path(os.environ["MATCHWRIGHT_RELEASE"])
    archive = subprocess.check_output(["git", "archive", RELEASE], cwd=Path(__file__).parents[1])
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def main() -> None:
    parts = {"process": in_process, "http": over_http}
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        release = _checkout_of_release(root / "release")
        subprocess.run([*_python(release), _SAVE_POLICIES, scratch], cwd=release, check=True)
        missed = [name for name in sys.argv[1:] or parts if not parts[name](root, release)]
    if missed:
        sys.exit(f"FAILED: a decision takes over {MOST_SHARE} times the release's CPU: {', '.join(missed)}")


if __name__ == "__main__":
    main()
