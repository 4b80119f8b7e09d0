"""Time and memory to read a large log and score greedy on it, at a tenth of the size and in full.

Each log is read in a fresh process, so the figures include its imports. In full it has 1 million arrivals
and 10 million edges to 200 resources, with text ids, and is cut into 10 days by its time column.
"""

import argparse
import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

RESOURCES = 200
EDGES_AN_ARRIVAL = 10
DAYS = 10
_ARRIVALS_A_BATCH = 50_000


def write_log(folder: Path, arrivals: int, format: str) -> None:
    import numpy as np
    import polars as pl

    random = np.random.default_rng(0)
    names = pl.Series([f"campaign-{index:03}" for index in range(RESOURCES)])
    stride = RESOURCES // EDGES_AN_ARRIVAL
    batches = []
    for first in range(0, arrivals, _ARRIVALS_A_BATCH):
        count = min(_ARRIVALS_A_BATCH, arrivals - first)
        arrival = np.repeat(np.arange(first, first + count), EDGES_AN_ARRIVAL)
        # One resource from each tenth of the roster, in any order.
        tenth = random.permuted(np.tile(np.arange(EDGES_AN_ARRIVAL), (count, 1)), axis=1).ravel()
        batch = pl.LazyFrame(
            {
                "time": 1_735_689_600_000 + arrival * (DAYS * 86_400_000) // arrivals,
                "arrival": arrival,
                "resource": tenth * stride + random.integers(stride, size=len(arrival)),
                "value": random.lognormal(size=len(arrival)).round(4),
            }
        )
        batches.append(
            batch.with_columns(
                pl.col("time").cast(pl.Datetime("ms")),
                pl.format("request-{}", "arrival").alias("arrival"),
                pl.lit(names).gather(pl.col("resource")).alias("resource"),
            )
        )
    folder.mkdir()
    getattr(pl.concat(batches), f"sink_{format}")(folder / f"edges.{format}")
    capacity = max(1, arrivals // DAYS // RESOURCES // 2)
    pl.DataFrame({"resource": names, "capacity": capacity}).write_csv(folder / "resources.csv")


def read_and_score(folder: Path) -> None:
    from matchwright.problems import Problem
    from matchwright.readers import Source, read_episodes

    start = time.perf_counter()
    episodes = read_episodes(Source(path=str(folder), cut="day"), Problem())
    reading = time.perf_counter() - start

    from matchwright.policies.rollout import rollout
    from matchwright.policies.rules import fit_rule

    value = rollout(fit_rule("greedy", Problem(), None), episodes).value.sum()
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    figures = {"edges": len(episodes.value), "value": value, "read": reading, "cpu": time.process_time()}
    print(json.dumps(figures | {"peak": peak}))


def _in_fresh_process(*arguments: object) -> str:
    command = [sys.executable, "-m", "benchmarks.big_log", *map(str, arguments)]
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def _measure(scratch: Path, arrivals: int, format: str) -> dict[str, float]:
    folder = scratch / f"{format}-{arrivals}"
    # Written elsewhere too, since a child's peak memory starts from its parent's.
    _in_fresh_process("--write", folder, "--arrivals", arrivals, "--format", format)
    start = time.perf_counter()
    figures: dict[str, float] = json.loads(_in_fresh_process("--read", folder))
    if figures["edges"] != arrivals * EDGES_AN_ARRIVAL:
        raise SystemExit(f"{figures['edges']} edges were read, of {arrivals * EDGES_AN_ARRIVAL}")
    return figures | {"wall": time.perf_counter() - start}


_TIMED_READ = """
import importlib, sys, time, polars
readers = importlib.import_module(sys.argv[1])
from matchwright.problems import Problem
wall, cpu = time.perf_counter(), time.process_time()
episodes = readers.read_episodes(readers.Source(path=sys.argv[2], cut="day"), Problem())
print(time.perf_counter() - wall, time.process_time() - cpu, len(episodes.value), episodes.value.sum())
"""


def compare_with_release(python: Path, arrivals: int) -> None:
    """Read one CSV with this checkout, and then with the Python of an installed 8918009."""
    sides = ((sys.executable, "matchwright.readers"), (str(python), "matchwright.episodes.tables"))
    with tempfile.TemporaryDirectory() as scratch:
        _in_fresh_process(
            "--write", folder := Path(scratch, "log"), "--arrivals", arrivals, "--format", "csv"
        )
        ours, theirs = (
            subprocess.check_output([program, "-c", _TIMED_READ, module, str(folder)], cwd=scratch).split()
            for program, module in sides
        )
    if ours[2:] != theirs[2:]:
        raise SystemExit(f"The two read other edges: {ours[2:]} and {theirs[2:]}")
    for name, now, before in zip(("Wall", "CPU"), map(float, ours), map(float, theirs), strict=False):
        print(f"{name}: {now:.1f} s against {before:.1f} s, or {now / before:.2f} of the time")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--arrivals", type=int, default=1_000_000)
    parser.add_argument("--format", choices=("csv", "parquet"), help="the default is both")
    parser.add_argument("--against", type=Path, metavar="PYTHON", help="that of an installed 8918009")
    parser.add_argument("--write", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--read", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.write:
        return write_log(options.write, options.arrivals, options.format)
    if options.against:
        return compare_with_release(options.against, options.arrivals)
    if options.read:
        return read_and_score(options.read)

    with tempfile.TemporaryDirectory() as scratch:
        _measure(Path(scratch), 1000, "csv")  # compiles the engine, if its cache is cold
        print(f"| Reading {options.arrivals * EDGES_AN_ARRIVAL:,} edges | Seconds | Peak GB |\n|---|---|---|")
        for format in [options.format] if options.format else ["csv", "parquet"]:
            for arrivals in (options.arrivals // 10, options.arrivals):
                got = _measure(Path(scratch), arrivals, format)
                print(format, got, file=sys.stderr)
            print(f"| {format} | {got['read']:.1f} | {got['peak'] / 1e9:.2f} |", flush=True)


if __name__ == "__main__":
    main()
