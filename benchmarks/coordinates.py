"""What moves serve in Manhattan, from the coordinates of NREL's HIVE scenario. It has no fares.

Rules are fitted on the even request ids and play the odd ones, through the command that a user would type.
"""

import json
import subprocess
import tempfile
from pathlib import Path

import polars as pl

from benchmarks.support import OUTSIDE, table
from tests.support.scratch import COMMAND, require

FLAGS = (
    "--problem", "dispatch", "--max-wait", "300", "--fleet", "100", "--speed", "20", "--fare", "10",
    "--empty-cost", "6", "--cut", "day", "--drop-bad-rows", "--column", "time=departure_time",
)  # fmt: skip


def _served(folder: Path, policy: str, *flags: str) -> float:
    command = [
        *COMMAND,
        "compare",
        "odd.csv",
        "--fit",
        "even.csv",
        *FLAGS,
        *flags,
        "--policy",
        policy,
        "--json",
    ]
    policies = json.loads(subprocess.check_output(command, cwd=folder))["policies"]
    return float(next(one["served"] for one in policies if one["name"] == policy))


def main() -> None:
    source = OUTSIDE / "raw/hive-manhattan/nyc_20k.csv.gz"
    require(source.is_file(), f"{source} is missing.")
    requests = pl.read_csv(source)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for parity, half in enumerate(("even", "odd")):
            requests.filter(pl.col("request_id") % 2 == parity).write_csv(folder / f"{half}.csv")
        served = {"`nearest`, without moves": _served(folder, "nearest")}
        served |= {f"`{rule}`": _served(folder, rule, "--moves") for rule in ("planned", "flow")}
    still = next(iter(served.values()))
    rows = [(policy, f"{share:.1%}", f"{share / still:.1f}") for policy, share in served.items()]
    print(table(["Policy", "Served", "Times as many"], rows))


if __name__ == "__main__":
    main()
