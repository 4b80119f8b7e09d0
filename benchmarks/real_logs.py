"""What a default run's policy earns on the later days of a real log, knowing nothing of the future.

python -m benchmarks.real_logs [FOLDER]

FOLDER holds taxi-quotas, with the tables `past` and `test`. returning.py measures taxi-returns.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.support import OUTSIDE, detail, table
from matchwright.evaluation.selection import read_record
from tests.support.scratch import COMMAND, matchwright, require

FLAGS = {"taxi-quotas": ("--cut", "day")}


def _cpu_seconds() -> float:
    times = os.times()
    return times.children_user + times.children_system


def _ratios(log: Path, *arguments: object) -> dict[str, float]:
    """Each policy's mean ratio on the test days."""
    command = [*COMMAND, "compare", str(log / "test"), *FLAGS[log.name], *map(str, arguments), "--json"]
    printed = json.loads(subprocess.check_output(command))
    require(printed["forecast"] == "learned", f"the policies were told the future: {printed['told']}")
    return {policy["name"]: policy["ratio"] for policy in printed["policies"]}


def measure(log: Path, project: Path) -> list[str]:
    matchwright(project, "init", "--data", log / "past", *FLAGS[log.name])
    began, cpu_before = time.monotonic(), _cpu_seconds()
    run = matchwright(project, "run")
    seconds, cpu_seconds = time.monotonic() - began, _cpu_seconds() - cpu_before
    print(run.stdout, run.stderr, file=sys.stderr, flush=True)

    policy = project / "models/policy"
    [exported] = _ratios(log, "--policy", policy).values()
    rules = _ratios(log, "--fit", log / "past")
    best = max(rules, key=rules.__getitem__)
    return [
        log.name,
        f"{exported:.4f} ({read_record(policy)['selected']})",
        f"{rules[best]:.4f} ({best})",
        f"{rules['greedy']:.4f}",
        f"{seconds:.0f}",
        f"{cpu_seconds:.0f}",
    ]


def main() -> None:
    logs = Path(sys.argv[1]).resolve() if len(sys.argv) > 1 else OUTSIDE / "logs"
    for name in FLAGS:
        require((logs / name).is_dir(), f"{logs} has no {name}. Give the folder that holds the logs.")
    with tempfile.TemporaryDirectory() as folder:
        rows = [measure(logs / name, Path(folder, name)) for name in FLAGS]
    header = ["Log", "Exported policy", "Best rule", "Greedy", "Seconds", "CPU-seconds"]
    detail(table(header, rows))
    print(table(header[:4], [row[:4] for row in rows]))


if __name__ == "__main__":
    main()
