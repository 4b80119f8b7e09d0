"""How tests/fixtures/second-release was made. Copy tests/release into a checkout of 8918009, and run there:

    python -m tests.release.make_second_release NEW_FOLDER

It imports that release's private modules, so it does not run in any other.
"""

import json
import os
import random
import re
import subprocess
import sys
import tarfile
import tempfile
from datetime import datetime, timedelta
from pathlib import Path

import httpx
import numpy as np

from matchwright import load_policy
from matchwright.episodes.tables import write_tables
from matchwright.policies.rules import fit_rule, suitable_rules
from matchwright.policies.store import save_policy
from tests.release import second_release
from tests.release.make_fixtures import (
    CAPACITIES,
    COMMAND,
    LOG_FLAGS,
    _ownerless,
    matchwright,
    neutralise_paths,
    read_days,
    write_log,
)
from tests.serving import cases

NETWORKS = ("price", "inv-ff", "inv-ff-hist", "ff", "ff-hist", "gnn-hist")
SMALL = [
    "tune.population=3",
    "tune.generations=3",
    "evaluate.stress_episodes=0",
    "evaluate.safety_rhos=[]",
    "evaluate.audit_episodes=2",
    "workers.count=1",
]
TRIP_FLAGS = ["--problem", "dispatch", "--max-wait", "300", "--fleet", "2", "--cut", "day"]
KILOMETRES = {"harbour": 0, "centre": 1, "station": 2, "airport": 6}


def problems():
    for kind, problem in cases.PROBLEMS.items():
        has_features = kind == "weighted"
        yield kind, problem, *(cases.draw(kind, n, n, features=has_features) for n in (12, 2))
    train, test = cases.draw("matching", 12, 0), cases.draw("matching", 2, 1)
    yield (
        "clock",
        cases.PROBLEMS["matching"],
        cases.on_a_clock(train),
        cases.on_a_clock(test, cases.CLOCKS_CHANGE),
    )
    yield "returning", cases.RETURNING, cases.draw_jobs(12, 0), cases.draw_jobs(2, 1, cases.CLOCKS_CHANGE)
    yield "dispatch", cases.DISPATCH, cases.draw_trips(4, 0), cases.draw_trips(2, 1)


def make_case(case, problem, train, test):
    """Every rule that suits, and every network with random weights, so that each input counts."""
    networks = NETWORKS[:1] if problem == cases.DISPATCH else NETWORKS
    policies = {name: fit_rule(name, problem, train) for name in suitable_rules(problem, train)}
    policies |= {policy.name: policy for policy in cases.random_networks(networks, problem, train)}
    policies["random-ties"] = fit_rule("greedy", problem, train, ties="random")
    if problem not in (cases.RETURNING, cases.DISPATCH):
        policies |= {
            f"guarded-{name}": cases.with_guard(policies[name], train) for name in ("price", "threshold")
        }
    for name, policy in policies.items():
        save_policy(policy, case / "policies" / name)

    for extras in (test.resource_extras, test.arrival_extras, test.edge_extras):
        np.nan_to_num(extras.values, copy=False)  # a table cannot hold an unknown feature
    write_tables(test, problem, case / "log", "csv")
    features = ["resources.rating", "arrivals.age", "arrivals.size", "edges.distance"]
    (case / "flags.json").write_text(json.dumps({"feature": features} if test.edge_extras.names else {}))
    days = [(*cases.calls(test, day), cases.real_ends(test, day)) for day in range(len(test))]
    (case / "calls.json").write_text(json.dumps(days))

    folders, days = second_release.policies_in(case), second_release.read_days(case)
    live = {name: second_release.play_live(folder, days) for name, folder in folders.items()}
    (case / "decisions.json").write_text(
        json.dumps({"live": live, "backtest": second_release.backtest(case)})
    )
    (case / "saved").mkdir()
    for name, folder in folders.items():
        episode = load_policy(folder).start(**days[0][0], seed=second_release.SEED)
        second_release.decide(episode, days[0], range(second_release.SAVED_AFTER))
        episode.save(case / "saved" / name)


def settings(*pairs):
    return [word for pair in pairs for word in ("-S", pair)]


def started(project, *arguments):
    command = [*COMMAND, *arguments]
    return subprocess.Popen(command, cwd=project, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def kill_after(project, words, *arguments):
    with started(project, *arguments) as process:
        next(line for line in process.stdout if words in line)
        process.kill()
        process.stdout.read()  # The pipe closes when the last of its children has gone.


def serve(project, stored, later):
    """Leave the `stored` requests in served.db, and record how the server answers the `later` ones."""

    def answers(requests):
        with started(project, "serve", "champion", "--port", "0") as server:
            address = next(found[0] for line in server.stdout if (found := re.search(r"http://\S+", line)))
            replies = [httpx.post(address + route, json=body).raise_for_status() for route, body in requests]
            server.terminate()
        return [reply.json() if reply.content else None for reply in replies]

    record = {"stored": list(zip(stored, answers(stored), strict=True))}
    state = (project / "served.db").read_bytes()
    record["later"] = list(zip(later, answers(later), strict=True))
    (project / "served.db").write_bytes(state)
    (project.parent / f"{project.name}-requests.json").write_text(json.dumps(record))


def make_shop(project):
    """Greedy is version 1 and paced prices version 2. A schedule and a third run are killed."""
    project.mkdir()
    write_log(project / "log.csv", datetime(2024, 3, 1), days=60, seed=0)
    small = settings(*SMALL, "tune.steps=512", "select.policy=greedy", "data.split.test=0.2")
    matchwright(project, "init", ".", "--data", "log.csv", *LOG_FLAGS, *small)
    matchwright(project, "run")
    matchwright(project, "run", "-S", "select.policy=paced-prices")

    requests = []
    for day, arrivals in zip(("2024-05-01", "2024-05-02"), read_days(project / "log.csv"), strict=False):
        requests.append(("/episodes", {"id": day, "start": day, "capacities": CAPACITIES, "seed": 0}))
        for step, edges in enumerate(arrivals[:7]):
            body = {"id": f"a{step}", "time": f"{day} {8 + 2 * step:02}:00", "edges": edges}
            requests.append((f"/episodes/{day}/decide", body))
        requests.append((f"/episodes/{day}/close", None))
    serve(project, requests[:-5], requests[-5:-1])

    kill_after(project, "Deployment", "schedule", "--cron", "0 3 1 1 *", "--warm-start", "--keep", "5")
    kill_after(project, "generation 1/3", "run", *settings("tune.steps=16384", "select.policy=network"))


def make_taxis(project):
    project.mkdir()
    draw, trips = random.Random(0), []
    for day in range(14):
        for second in sorted(draw.sample(range(7 * 3600, 9 * 3600), 25)):
            origin, destination = draw.sample(sorted(KILOMETRES), 2)
            length = abs(KILOMETRES[origin] - KILOMETRES[destination])
            time = datetime(2025, 1, 1) + timedelta(days=day, seconds=second)
            trips.append([str(time), origin, destination, 3 + 1.5 * length, length * draw.randint(150, 210)])
    columns = ["time", "origin", "destination", "value", "duration"]
    (project / "trips.csv").write_text(
        "".join(",".join(map(str, row)) + "\n" for row in [columns, *trips[:300]])
    )
    small = settings(*SMALL, "tune.steps=32", "select.policy=network", "data.split.test=0.2")
    matchwright(project, "init", ".", "--data", "trips.csv", *TRIP_FLAGS, *small)
    matchwright(project, "run")

    requests = []
    for day, rows in (("2025-01-13", trips[300:325]), ("2025-01-14", trips[325:])):
        places = {"cab 1": "centre", "cab 2": "airport"}
        requests.append(("/episodes", {"id": day, "start": day, "places": places, "seed": 0}))
        requests.append((f"/episodes/{day}/move", {"vehicle": "cab 2", "place": "station"}))
        for step, row in enumerate(rows):
            requests.append((f"/episodes/{day}/decide", dict(zip(columns, row, strict=True), id=f"a{step}")))
        requests.append((f"/episodes/{day}/close", None))
    serve(project, requests[:-12], requests[-12:-1])


def make_houses(project):
    """The trainer of the release's docs/trainer.md."""
    project.mkdir()
    code = re.findall(r"```python\n(.*?)```", Path("docs/trainer.md").read_text(), re.DOTALL)[0]
    (project / "fit.py").write_text(code)
    draw = random.Random(0)
    rows = [[round(draw.gauss(0, 1), 2) for _ in range(3)] for _ in range(80)]
    (project / "houses.csv").write_text("".join(f"{a},{b},{c},{a - 2 * b + 3 * c:.2f}\n" for a, b, c in rows))
    tuning = ["tune.objective=loss", "tune.direction=min", "tune.steps=20", *SMALL[:2], SMALL[-1]]
    space = "tune.space.lr={low: 0.001, high: 1.0, log: true}"
    matchwright(
        project, "init", ".", "--trainer", "fit.py:train", "--data", "houses.csv", *settings(*tuning, space)
    )
    matchwright(project, "run")


def pack(folder, archive_path, wanted=lambda name: True):
    """Left out for their size: git's folder, compiled Python, logs, Prefect's database and the wheel."""
    with tarfile.open(archive_path, "w:xz") as archive:
        for path in sorted(folder.rglob("*"), key=lambda path: (path.is_file(), path.name, path)):
            name = path.relative_to(folder)
            if (
                wanted(name)
                and path.suffix not in (".whl", ".log")
                and not {".git", "__pycache__", "prefect"} & set(name.parts)
            ):
                archive.add(path, name, recursive=False, filter=_ownerless)


def make_problems(scratch, fixture):
    for kind, problem, train, test in problems():
        make_case(scratch / kind, problem, train, test)
    pack(scratch, fixture / "problems.tar.xz")


def make_projects(scratch, fixture):
    for name, make in {"shop": make_shop, "taxis": make_taxis, "houses": make_houses}.items():
        make(scratch / name)
        neutralise_paths(scratch / name)
    pack_projects(scratch, fixture)


def pack_projects(scratch, fixture):
    for project in filter(Path.is_dir, scratch.iterdir()):
        pack(
            project, fixture / f"{project.name}.tar.xz", lambda name: not name.is_relative_to("mlflow/store")
        )
        pack(
            project,
            fixture / f"{project.name}-mlflow.tar.xz",
            lambda name: name.is_relative_to("mlflow/store"),
        )
    for path in scratch.glob("*.json"):
        (fixture / path.name).write_bytes(path.read_bytes())


def main():
    fixture = Path(sys.argv[1]).resolve()
    fixture.mkdir()
    for make in (make_problems, make_projects):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryDirectory() as state:
            os.environ["XDG_STATE_HOME"] = state  # where a schedule lists itself
            make(Path(scratch), fixture)


if __name__ == "__main__":
    main()
