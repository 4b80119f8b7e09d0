"""The same bytes from one worker, two, a local Dask cluster, and a separate scheduler that loses a worker.

Also how much faster two workers train than one. python -m benchmarks.scale_out [--steps 100000]
"""

import argparse
import json
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from tests.support.scratch import TINY, flags, hashes, matchwright, orphans, prefect_runs, require, start

_RESULTS = ("data", "models", "reports", "dvc.lock")


@contextmanager
def _dask(folder: Path, *arguments: str) -> Iterator["subprocess.Popen[bytes]"]:
    folder.mkdir()
    command = [sys.executable, "-m", "dask", *arguments, "--host", "127.0.0.1"]
    command += ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    with subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


def _run_on_scheduler(project: Path, scratch: Path) -> None:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    address = f"tcp://127.0.0.1:{port}"
    with ExitStack() as stack:
        stack.enter_context(_dask(scratch / "scheduler", "scheduler", "--port", str(port)))
        options = ["--nthreads", "1", "--no-nanny", "--local-directory", "."]
        workers = [stack.enter_context(_dask(scratch / name, "worker", address, *options)) for name in "ab"]
        run = start(project, "run", "-S", f"workers.dask={address}", stdout=subprocess.DEVNULL)
        assert run.stderr
        lines = []
        for line in run.stderr:
            lines.append(line)
            if "generation 1/" in line:
                time.sleep(0.5)  # Now it is in the middle of a trial.
                workers[0].kill()
        require(run.wait() == 0, "".join(lines))
        require(workers[0].poll() is not None, "no worker was killed")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100_000, help="Training episodes in a trial.")
    settings = TINY | {
        "data.generator.resources": 10,
        "data.generator.arrivals": 60,
        "tune.population": 8,
        "tune.generations": 2,
        "tune.steps": parser.parse_args().steps,
        "tune.early_stopping.rule": "own:never_stop",  # Workers must receive the project's plug-ins too.
    }
    with tempfile.TemporaryDirectory() as folder:
        scratch, seconds = Path(folder), {}
        matchwright(scratch / "new", "init", *flags(settings))
        (scratch / "new" / "own.py").write_text("def never_stop(scores, rivals):\n    return False\n")
        for name in ("count=2", "count=1", "dask=local", "scheduler"):
            project = Path(shutil.copytree(scratch / "new", scratch / name.replace("=", "-") / "project"))
            if name == "scheduler":
                _run_on_scheduler(project, project.parent)
            else:
                matchwright(project, "run", "-S", f"workers.{name}")
            require(not (left := orphans(project)), f"processes outlived the run: {left}")
            reference = scratch / "count-2" / "project"
            require(hashes(project, *_RESULTS) == hashes(reference, *_RESULTS), f"{name} gave other bytes")
            members = {
                name for name, state in prefect_runs(project, "task") if state == "COMPLETED" and "-m" in name
            }
            require(len(members) == 16, f"Prefect shows only the members {members}")
            seconds[name] = json.loads((project / ".work/timings.json").read_text())["members"]
            print(f"{name:10} identical; members took {seconds[name]:.1f} s", flush=True)
        print(f"Two workers train {seconds['count=1'] / seconds['count=2']:.2f} times as fast as one.")


if __name__ == "__main__":
    main()
