"""What the tests do with tests/fixtures/second-release, and what its maker did to record the answers.

It uses only public names, so that it runs under that release and under this checkout.
"""

import json
import tarfile
from pathlib import Path

import matchwright

FIXTURE = Path(__file__).parents[1] / "fixtures" / "second-release"
SEED = 7
SAVED_AFTER = 6
FIELDS = ("resource", "value", "use", "wait", "price", "runner_up", "overridden")


def policies_in(case):
    return {folder.name: folder for folder in sorted((case / "policies").iterdir())}


def read_days(case):
    """For each episode: the arguments of `start`, those of each `decide`, and when jobs really end."""
    return json.loads((case / "calls.json").read_text())


def decide(episode, day, steps):
    _, arrivals, real_ends = day
    rows = []
    for step in steps:
        decision = episode.decide(**arrivals[step], id=f"a{step}")
        if decision.resource in real_ends[step]:
            episode.end_job(f"a{step}", real_ends[step][decision.resource])
        rows.append([getattr(decision, field, None) for field in FIELDS])
    return rows


def play_live(folder, days):
    policy = matchwright.load_policy(folder)
    return [decide(policy.start(**day[0], seed=SEED), day, range(len(day[1]))) for day in days]


def backtest(case):
    """Each policy's resource for each arrival of the case's log."""
    flags = json.loads((case / "flags.json").read_text())
    folders = {name: str(folder) for name, folder in policies_in(case).items()}
    table = matchwright.compare(case / "log", folders, seed=SEED, **flags).decisions()
    return {name: table.filter(policy=name)["resource"].cast(str).to_list() for name in folders}


def unpack(name, folder):
    """One of the projects (shop, taxis, houses), or the problems."""
    for path in FIXTURE.glob(f"{name}*.tar.xz"):
        with tarfile.open(path) as archive:
            archive.extractall(folder / name, filter="data")
    return folder / name
