"""Wall time, memory and phases of a whole run, and the time of a second that has nothing to do.

It runs the default project with empty caches, and then a fresh one with those caches.
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.support import table
from tests.support.scratch import matchwright, require, start


def _megabytes(command: psutil.Process) -> float:
    """Proportional set size, so that the libraries which the processes share count once."""
    total = 0
    with suppress(psutil.Error):
        for process in (command, *command.children(recursive=True)):
            with suppress(psutil.Error):
                memory = process.memory_full_info()
                total += getattr(memory, "pss", memory.rss)
    return total / 1e6


def measure(project: Path, caches: Path | None, *arguments: str) -> dict[str, str]:
    """Make a project with these arguments of `init`, and run it twice."""
    env = {} if caches is None else {"XDG_CACHE_HOME": str(caches)}
    matchwright(project, "init", *arguments)
    began, peak = time.monotonic(), 0.0
    run = start(project, "run", env=env, stdout=sys.stderr, stderr=None)
    watched = psutil.Process(run.pid)
    while run.poll() is None:
        peak = max(peak, _megabytes(watched))
        with suppress(subprocess.TimeoutExpired):
            run.wait(2)
    wall = time.monotonic() - began
    require(run.returncode == 0, "the run failed")
    phases = json.loads((project / ".work/timings.json").read_text())
    began = time.monotonic()
    require("up to date" in matchwright(project, "run", env=env).stderr, "the second run did work")
    stages = ("generate", "rivals", "tune", "select", "evaluate")
    return {
        "Wall time": f"{wall:.0f} s",
        "Peak memory": f"{peak / 1000:.1f} GB",
        f"Seconds of {', '.join(stages)}": ", ".join(f"{phases[stage]:.0f}" for stage in stages),
        "Training and scoring members, of the wall time": f"{phases['members'] / wall:.0%}",
        "Sampling and fitting, of tuning": f"{phases['sampling'] / phases['tune']:.1%}",
        "A second run, with nothing to do": f"{time.monotonic() - began:.1f} s",
    }


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        cold, warm = (measure(Path(folder, name), Path(folder, "caches")) for name in ("cold", "warm"))
    print(table(["", "First on a machine", "Warm"], [[key, cold[key], warm[key]] for key in cold]))


if __name__ == "__main__":
    main()
