"""Wall time, memory and phases of a default run, first with empty caches and then warm.

python -m benchmarks.pipeline [--release CHECKOUT] [--turns 3] [--warm]

With a checkout of an earlier release, which MATCHWRIGHT_RELEASE may name too, the two take turns.
"""

import argparse
import compileall
import json
import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from benchmarks.support import detail, table
from tests.support.scratch import matchwright, require, start

_STAGES = ("generate", "rivals", "tune", "select", "evaluate")


@dataclass(frozen=True)
class Measurement:
    wall: float
    cpu: float
    megabytes: float
    phases: dict[str, float]
    idle: float  # the seconds of a run that has nothing to do
    ratio: float  # of the exported policy, on the test split

    def cells(self) -> dict[str, str]:
        phases = self.phases
        return {
            "Wall time": f"{self.wall:.0f} s",
            "CPU time of all processes": f"{self.cpu:.0f} s",
            "Peak memory": f"{self.megabytes / 1000:.1f} GB",
            f"Seconds of {', '.join(_STAGES)}": ", ".join(f"{phases[stage]:.0f}" for stage in _STAGES),
            "Training and scoring members, of the wall time": f"{phases['members'] / self.wall:.0%}",
            "Sampling and the cost model, of the wall time": f"{phases['sampling'] / self.wall:.1%}",
            "Ratio of the exported policy": f"{self.ratio:.4f}",
            "A run with nothing to do": f"{self.idle:.1f} s",
        }


def _megabytes(command: psutil.Process) -> float:
    """Proportional set size, so that the libraries which the processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for process in (command, *command.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total / 1e6


def _cpu_of_children() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def _idle_seconds(project: Path, env: Mapping[str, str]) -> float:
    began = time.monotonic()
    require("up to date" in matchwright(project, "run", env=env).stderr, "a second run did work")
    return time.monotonic() - began


def measure(project: Path, env: Mapping[str, str], *arguments: str) -> Measurement:
    """Make a project with these arguments of `init`, and run it."""
    matchwright(project, "init", *arguments, env=env)
    began, cpu_before, peak = time.monotonic(), _cpu_of_children(), 0.0
    run = start(project, "run", env=env, stdout=sys.stderr, stderr=None)
    watched = psutil.Process(run.pid)
    while run.poll() is None:
        peak = max(peak, _megabytes(watched))
        with suppress(subprocess.TimeoutExpired):
            run.wait(2)
    wall, cpu = time.monotonic() - began, _cpu_of_children() - cpu_before
    require(run.returncode == 0, "the run failed")
    phases = json.loads((project / ".work/timings.json").read_text())
    idle = statistics.median(_idle_seconds(project, env) for _ in range(3))
    ratio = json.loads((project / "reports/metrics.json").read_text())["ratio"]
    return Measurement(wall, cpu, peak, phases, idle, ratio)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", type=Path, default=os.environ.get("MATCHWRIGHT_RELEASE"))
    parser.add_argument("--turns", type=int, default=3, help="Warm runs of each; the median is shown.")
    parser.add_argument("--warm", action="store_true", help="Use this machine's caches, with no cold run.")
    options = parser.parse_args()
    sides: dict[str, dict[str, str]] = {"Now": {}}
    sources = [Path(__file__).parents[1] / "src"]
    if options.release:
        source = options.release.resolve() / "src"
        require((source / "matchwright").is_dir(), f"{options.release} is no checkout of Matchwright")
        sides["Release"], sources = {"PYTHONPATH": str(source)}, [*sources, source]
    for source in sources:  # as pip does, or under PYTHONDONTWRITEBYTECODE each process would
        require(compileall.compile_dir(source, quiet=1), f"{source} cannot be compiled to bytecode")

    runs: dict[str, list[Measurement]] = {side: [] for side in sides}
    with tempfile.TemporaryDirectory() as folder:
        for turn in range(options.turns + (not options.warm)):
            for side, env in sides.items():
                caches = {} if options.warm else {"XDG_CACHE_HOME": str(Path(folder, side, "caches"))}
                runs[side].append(measure(Path(folder, side, f"turn-{turn}"), env | caches))

    for side, turns in runs.items():
        detail(f"{side}, CPU seconds of each turn: {', '.join(f'{run.cpu:.1f}' for run in turns)}")
    columns = {}
    for side, warm in runs.items():
        if not options.warm:
            columns[f"{side}, first on a machine"] = warm.pop(0)
        columns[f"{side}, warm"] = sorted(warm, key=lambda run: run.cpu)[len(warm) // 2]
    cells = [run.cells() for run in columns.values()]
    rows = {key: [key, *(column[key] for column in cells)] for key in cells[0]}
    detail(table(["", *columns], rows.values()))
    shown = [rows["CPU time of all processes"], rows["Ratio of the exported policy"]]
    print(table(["The default run", *columns], shown))


if __name__ == "__main__":
    main()
