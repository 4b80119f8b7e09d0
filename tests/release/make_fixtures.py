"""How tests/fixtures/first-release was made. Run it with the Python of a release, never of this checkout:

    RELEASE/.venv/bin/python tests/release/make_fixtures.py NEW_FOLDER

It uses only the release's commands and public names.
"""

import csv
import json
import random
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from datetime import datetime, timedelta
from itertools import groupby
from pathlib import Path

from matchwright import load_policy

COMMAND = [sys.executable, "-m", "matchwright"]
CAPACITIES = {"ann": 2, "bo": 2, "cy": 2}
LOG_FLAGS = ["--cut", "day", "--capacity", "2"]
SETTINGS = [
    "tune.population=3",
    "tune.generations=3",
    "tune.steps=512",
    "evaluate.stress_episodes=0",
    "evaluate.safety_rhos=[]",
    "evaluate.audit_episodes=2",
    "select.policy=greedy",
    "workers.count=1",
]
SAVED_AFTER = 4
NEUTRAL_FOLDER = "/projects"


def matchwright(folder, *arguments):
    subprocess.run([*COMMAND, *map(str, arguments)], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def write_log(path, first_day, days, seed):
    """Days of 7 to 20 orders, some worth far more than others, so that it pays to wait."""
    draw = random.Random(seed)
    rows = ["time,arrival,resource,value"]
    for day in range(days):
        seconds = sorted(draw.sample(range(6 * 3600, 22 * 3600), draw.randint(7, 20)))
        for number, second in enumerate(seconds):
            time = first_day + timedelta(days=day, seconds=second)
            worth = draw.lognormvariate(1, 0.7)
            reached = CAPACITIES if number == 0 else sorted(draw.sample(sorted(CAPACITIES), 2))
            rows += [f"{time},{day}-{number},{name},{worth * draw.uniform(0.6, 1.2):.2f}" for name in reached]
    path.write_text("\n".join(rows) + "\n")


def read_days(path):
    """For each day, each arrival's values by resource."""
    with path.open() as file:
        days = [list(rows) for _, rows in groupby(csv.DictReader(file), lambda row: row["time"][:10])]
    return [
        [
            {row["resource"]: float(row["value"]) for row in edges}
            for _, edges in groupby(rows, lambda row: row["arrival"])
        ]
        for rows in days
    ]


def policy_folders(project):
    rivals = sorted(folder for folder in (project / "models/rivals").iterdir() if folder.is_dir())
    return {folder.name: folder for folder in rivals} | {"network": project / "models/tuned"}


def play_live(folder, days, is_told):
    policy, resources = load_policy(folder), []
    for number, day in enumerate(days):
        told = {"arrivals": len(day)} if is_told else {}
        episode = policy.start(CAPACITIES, id=str(number), seed=0, **told)
        resources += [episode.decide(edges).resource for edges in day]
    return resources


def read_backtest(path):
    """Each policy's resource for each arrival, from a file that `compare --decisions` wrote."""
    resources = {}
    with path.open(encoding="utf-8-sig") as file:
        for row in csv.DictReader(file):
            resources.setdefault(row["policy"], []).append(row["resource"] or None)
    return list(resources.values())


def make_project(project):
    """Greedy is version 1 and paced prices version 2. A third run is killed after its first generation."""
    project.mkdir()
    write_log(project / "log.csv", datetime(2024, 3, 1), days=60, seed=0)
    settings = [word for setting in SETTINGS for word in ("-S", setting)]
    matchwright(project, "init", ".", "--data", "log.csv", *LOG_FLAGS, *settings)
    matchwright(project, "run")
    matchwright(project, "run", "-S", "select.policy=paced-prices")
    command = [*COMMAND, "run", "-S", "tune.steps=16384", "-S", "select.policy=network"]
    with subprocess.Popen(command, cwd=project, stderr=subprocess.PIPE, text=True) as run:
        next(line for line in run.stderr if "generation 1/3" in line)
        run.kill()
        run.stderr.read()  # The pipe closes when the last of its children has gone.


def record_decisions(project, fixture):
    log = fixture / "later.csv"
    write_log(log, datetime(2024, 5, 1), days=6, seed=1)
    days, folders = read_days(log), policy_folders(project)
    policies = [word for folder in folders.values() for word in ("--policy", folder)]
    matchwright(project.parent, "compare", log, *LOG_FLAGS, *policies, "--decisions", "decisions.csv")
    backtests = read_backtest(project.parent / "decisions.csv")
    lines = []
    for (name, folder), backtest in zip(folders.items(), backtests, strict=True):
        decisions = {
            "backtest": backtest,
            "live, told": play_live(folder, days, is_told=True),
            "live, untold": play_live(folder, days, is_told=False),
        }
        lines.append(f"{json.dumps(name)}: {json.dumps(decisions, separators=(',', ':'))}")
    (fixture / "decisions.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
    for name in ("paced-prices", "resolve", "network"):
        episode = load_policy(folders[name]).start(CAPACITIES, id="0", seed=0)
        for edges in days[0][:SAVED_AFTER]:
            episode.decide(edges)
        episode.save(fixture / f"{name}.state")


def neutralise_database(path, folder):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        for (table,) in database.execute("select name from sqlite_master where type = 'table'").fetchall():
            for _, column, *_ in database.execute(f'pragma table_info("{table}")').fetchall():
                change = f'"{column}" = replace("{column}", ?1, ?2) where instr("{column}", ?1)'
                database.execute(f'update "{table}" set {change}', (folder, NEUTRAL_FOLDER))
        database.execute("vacuum")


def neutralise_paths(project):
    """Make it look as if the project had been in NEUTRAL_FOLDER."""
    folder = str(project.parent)
    for path in list(project.rglob("*.db")):
        neutralise_database(path, folder)
    for path in filter(Path.is_file, project.rglob("*")):
        if folder.encode() in path.read_bytes():
            path.write_bytes(path.read_bytes().replace(folder.encode(), NEUTRAL_FOLDER.encode()))
    for path in project.rglob("MLmodel"):  # It names the temporary folder that the policy was logged from.
        path.write_text(path.read_text().replace(tempfile.gettempdir(), NEUTRAL_FOLDER))


def pack(project, fixture):
    """In two archives, to keep each small. Git's own folder and compiled Python are left out."""
    with (
        tarfile.open(fixture / "project.tar.xz", "w:xz") as rest,
        tarfile.open(fixture / "mlflow-store.tar.xz", "w:xz") as store,
    ):
        for path in sorted(project.rglob("*")):
            name = path.relative_to(project)
            if {".git", "__pycache__"} & set(name.parts):
                continue
            archive = store if name.is_relative_to("mlflow/store") else rest
            archive.add(path, name, recursive=False, filter=_ownerless)


def _ownerless(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main():
    fixture = Path(sys.argv[1]).resolve()
    fixture.mkdir()
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch, "shop")
        make_project(project)
        record_decisions(project, fixture)
        neutralise_paths(project)
        pack(project, fixture)


if __name__ == "__main__":
    main()
