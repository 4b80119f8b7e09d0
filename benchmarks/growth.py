"""Time and memory at ten times the arrivals, the edges and the episodes, and the time to start a command."""

import statistics
import subprocess
import tempfile
import time
import tracemalloc
from collections.abc import Callable
from functools import partial
from pathlib import Path
from timeit import timeit

from benchmarks.support import OUTSIDE, Task, gmission, table, train_once
from matchwright.bounds import solve_optima
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.policies.rollout import rollout
from matchwright.policies.store import save_policy
from matchwright.problems import Problem
from tests.support.scratch import COMMAND

Work = Callable[[], object]

RESOURCES, SLOTS_PER_ARRIVAL, TRAINING_PASSES, ROUNDS = 200, 0.4, 8, 9
SIZES = {  # episodes, arrivals, edges of an arrival
    "base": (8, 2000, 5),
    "arrivals": (8, 20_000, 5),
    "edges": (8, 2000, 50),
    "episodes": (80, 2000, 5),
}


def costs(sizes: list[Work]) -> list[tuple[float, float]]:
    """Least CPU time and peak of arrays in MB. The sizes take turns, as a machine's speed drifts."""
    rounds = [[timeit(work, timer=time.process_time, number=1) for work in sizes] for _ in range(ROUNDS)]
    return list(zip(map(min, zip(*rounds, strict=True)), map(_peak, sizes), strict=True))


def _peak(work: Work) -> float:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / 1e6


def steps(count: int, arrivals: int, edges: int) -> dict[str, Work]:
    problem, capacity = Problem(), SLOTS_PER_ARRIVAL * arrivals / RESOURCES
    settings = GeneratorSettings(
        name="er", resources=RESOURCES, arrivals=arrivals, capacity=capacity, options={"p": edges / RESOURCES}
    )
    task = Task.drawn(problem, settings, count, 1)
    trainer = task.trainer({"learner": {"window": arrivals}})
    train = partial(train_once, trainer, count * TRAINING_PASSES)
    return {
        "Generate": partial(generate, settings, problem, count, 0, "train"),
        "Solve the optima": partial(solve_optima, task.train, problem),
        "Train": train,
        "Play the network": partial(rollout, train(), task.train),
    }


def command_seconds(*arguments: object) -> float:
    seconds = []
    for _ in range(5):
        began = time.monotonic()
        subprocess.run([*COMMAND, *map(str, arguments)], check=True, stdout=subprocess.DEVNULL)
        seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def main() -> None:
    by_size, rows = [steps(*size) for size in SIZES.values()], []
    for step in by_size[0]:
        (seconds, peak), *larger = costs([size[step] for size in by_size])
        grown = (f"{its_seconds / seconds:.1f}; {its_peak / peak:.1f}" for its_seconds, its_peak in larger)
        rows.append([step, f"{seconds * 1000:.0f} ms; {peak:.0f} MB", *grown])
    header = ["Time; memory", "Base", *(f"Growth at 10 x {name}" for name in list(SIZES)[1:])]
    print(table(header, rows), end="\n\n")

    with tempfile.TemporaryDirectory() as folder:
        policy = Path(folder, "policy")
        save_policy(train_once(Task.drawn(Problem(), gmission(10, 60), 1000, 100).trainer({}), 1000), policy)
        compare = command_seconds("compare", OUTSIDE / "testsets/gmission-10x60", "--policy", policy)
    rows = [["`matchwright --help`", f"{command_seconds('--help'):.2f}"]]
    rows += [["`compare` of a saved network on 1,000 episodes of 10x60", f"{compare:.2f}"]]
    print(table(["Command", "Seconds, median of 5"], rows))


if __name__ == "__main__":
    main()
