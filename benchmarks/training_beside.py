"""Training speed beside an earlier release: `python -m benchmarks.training_beside [CHECKOUT]`.

MATCHWRIGHT_RELEASE may name the checkout too. Each side has a process, and the two take turns.
"""

import os
import statistics
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from benchmarks.support import OUTSIDE, table

TURNS = 5
STEPS = {"price": 60_000, "inv-ff-hist": 8_000}
_SIDE = """
import sys, time
from benchmarks.support import Task, gmission, train_once
from matchwright.problems import Problem

task, trainers = Task.drawn(Problem(), gmission(10, 60), 10_000, 200), {}
for network, steps in map(str.split, sys.stdin):
    if network not in trainers:
        trainers[network] = task.trainer({"policy": {"network": network}})
        train_once(trainers[network], 1)
    began = time.process_time()
    train_once(trainers[network], int(steps))
    print(int(steps) / (time.process_time() - began), flush=True)
"""


def _start(checkout: Path) -> "subprocess.Popen[str]":
    variables = {"PYTHONPATH": str(checkout / "src"), "MATCHWRIGHT_OUTSIDE_DATA": str(OUTSIDE)}
    return subprocess.Popen(
        [sys.executable, "-c", _SIDE],
        cwd=checkout,
        env=os.environ | variables | {"OMP_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        text=True,
    )


def _speed(side: "subprocess.Popen[str]", network: str) -> float:
    assert side.stdin and side.stdout
    print(network, STEPS[network], file=side.stdin, flush=True)
    return float(side.stdout.readline())


def main() -> None:
    release = Path(sys.argv[1] if len(sys.argv) > 1 else os.environ["MATCHWRIGHT_RELEASE"]).resolve()
    rows = []
    with ExitStack() as stack:
        sides = [stack.enter_context(_start(checkout)) for checkout in (Path.cwd(), release)]
        for network in STEPS:
            turns = [[_speed(side, network) for side in sides] for _ in range(TURNS)]
            now, then = map(statistics.median, zip(*turns, strict=True))
            rows.append([network, f"{now:,.0f}", f"{then:,.0f}", f"{now / then:.2f}"])
    print(table(["Episodes per CPU-second, gMission 10x60", "Now", "Release", "Factor"], rows))


if __name__ == "__main__":
    main()
