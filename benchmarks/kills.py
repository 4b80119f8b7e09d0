"""Kill runs at random moments, and check that each resumes to the bytes of an unbroken run.

python -m benchmarks.kills [--rounds 20] [--seed 0] [--trainer] [--full-disk]
"""

import argparse
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

from tests.support.scratch import (
    TINY,
    flags,
    hashes,
    matchwright,
    mlflow_runs,
    orphans,
    prefect_runs,
    require,
    start,
)

_SIZE = {"tune.population": 3, "tune.generations": 4, "workers.count": 2}
_MATCHING = flags(TINY | _SIZE | {"tune.steps": 12_000})
_TRAINER = ["--example", "digits", *flags(_SIZE)]
_RESULTS = ("data", "prepared", "models", "reports", "dvc.lock")
_SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def _timeline(project: Path) -> list[float]:
    """Run unbroken, and return how long each stretch between two lines of progress took."""
    process, moments = start(project, "run", stdout=subprocess.DEVNULL), [time.monotonic()]
    assert process.stderr
    moments += [time.monotonic() for _ in process.stderr]
    require(process.wait() == 0, "the unbroken run failed")
    moments.append(time.monotonic())
    return [after - before for before, after in pairwise(moments)]


def _kill(project: Path, lines: int, delay: float, number: signal.Signals) -> str | None:
    """Signal the command `delay` seconds after its `lines`-th line. None if it had ended by then."""
    process = start(
        project,
        "run",
        stdout=subprocess.DEVNULL,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert process.stderr
    seen = ["the start", *(process.stderr.readline().strip() for _ in range(lines))]
    time.sleep(delay)
    process.send_signal(number)
    status = process.wait()
    require(not (left := orphans(project, patience=15)), f"processes outlived {number.name}: {left}")
    require("Traceback" not in (errors := process.stderr.read()), f"{number.name} gave:\n{errors}")
    return f"{number.name} {delay:.2f} s after {seen[-1]!r}" if status else None


def _check_resumed(project: Path, reference: Path) -> None:
    matchwright(project, "run")
    require(hashes(project, *_RESULTS) == hashes(reference, *_RESULTS), "the results differ")
    runs, expected = mlflow_runs(project), mlflow_runs(reference)
    require(
        sorted(run for run in runs if run[2]) == sorted(run for run in expected if run[2]),
        f"MLflow's trials differ: {runs}",
    )
    require([run[1] for run in runs if not run[2]] == ["FINISHED"], f"MLflow's parent runs are {runs}")
    states = {state for kind in ("flow", "task") for _, state in prefect_runs(project, kind)}
    require(not states & {"RUNNING", "PENDING"}, f"Prefect has runs in the states {states}")
    require(not orphans(project), "a process outlived the resumed run")


def _fill_disks(new: Path, reference: Path, rounds: int, chance: random.Random) -> None:
    """In a mount namespace: run on a disk that is too small, then enlarge it and run again."""
    least, most = (sum(file.stat().st_size for file in root.rglob("*")) for root in (new, reference))
    for number in range(rounds):
        disk = new.with_name(f"disk-{number}")
        disk.mkdir()
        subprocess.run(["mount", "-t", "tmpfs", "-o", "size=1g", "tmpfs", disk], check=True)
        project = Path(shutil.copytree(new, disk / "project"))
        size = shutil.disk_usage(disk).used + chance.randrange(most - least)
        subprocess.run(["mount", "-o", f"remount,size={size}", disk], check=True)
        process = start(project, "run")
        errors = process.communicate()[1]
        require("Traceback" not in errors, f"a full disk gave:\n{errors}")
        require(not orphans(project, patience=15), "a process outlived the run")
        subprocess.run(["mount", "-o", "remount,size=1g", disk], check=True)
        _check_resumed(project, reference)
        subprocess.run(["umount", disk], check=True)
        print(
            f"{size / 1e6:.1f} MB, status {process.returncode}, {errors.splitlines()[-1]!r}: identical",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trainer", action="store_true", help="On the digits example, not on matching.")
    parser.add_argument(
        "--full-disk", action="store_true", help="Fill the disk instead; needs Linux's unshare."
    )
    parser.add_argument("--inside", action="store_true", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.full_disk and not options.inside:
        again = [sys.executable, "-m", "benchmarks.kills", *sys.argv[1:], "--inside"]
        sys.exit(subprocess.run(["unshare", "--map-root-user", "--mount", *again]).returncode)
    chance = random.Random(options.seed)
    with tempfile.TemporaryDirectory() as scratch:
        new = Path(scratch, "new")
        matchwright(new, "init", *(_TRAINER if options.trainer else _MATCHING))
        reference = Path(shutil.copytree(new, new.with_name("reference")))
        stretches = _timeline(reference)
        if options.full_disk:
            return _fill_disks(new, reference, options.rounds, chance)
        # Short stretches are weighted up: they hold the writes, and the long ones mostly imports.
        weights, done = [seconds**0.5 for seconds in stretches], 0
        while done < options.rounds:
            project = Path(shutil.copytree(new, new.with_name("killed")))
            (lines,) = chance.choices(range(len(stretches)), weights)
            if moment := _kill(project, lines, chance.uniform(0, stretches[lines]), _SIGNALS[done % 4]):
                done += 1
                print(f"{done:2}. {moment}: ", end="", file=sys.stderr, flush=True)
                _check_resumed(project, reference)
                print("identical", file=sys.stderr)
            shutil.rmtree(project)
    print(f"{done} runs that were stopped at random moments resumed to the bytes of an unbroken run.")


if __name__ == "__main__":
    main()
