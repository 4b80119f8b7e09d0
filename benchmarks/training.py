"""Training speed beside the usual research design, on one thread: `python -m benchmarks.training`.

The baseline is tests/support/baseline.py. The three take turns, and each figure is a median of five. Ours
cover a whole trial.
"""

import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch

from benchmarks.support import Task, gmission, table, train_once
from matchwright.problems import Problem
from matchwright.training.trainer import PolicyTrainer
from tests.support.baseline import Baseline

TARGET_RATIO = 0.89
BASELINE_LIMIT_SECONDS = 60
ROUNDS = 5
"""The contenders take turns, since a shared machine's speed drifts from minute to minute."""
INVARIANT = {"policy": {"network": "inv-ff-hist", "anchor": False}}


def episodes_per_second(train: Callable[[], int], seconds: float) -> float:
    began, episodes = time.process_time(), 0
    while (spent := time.process_time() - began) < seconds:
        episodes += train()
    return episodes / spent


def throughput(task: Task, seconds: float) -> dict[str, float]:
    """Episodes per CPU-second. Ours is a whole trial, with its validation and checkpoint."""
    baseline = Baseline(task.train, task.validation, task.optimum, seed=0)
    baseline.train_batch()
    work: dict[str, Callable[[], int]] = {"baseline": baseline.train_batch}
    for name, config in (("price", {}), ("inv-ff-hist", INVARIANT)):
        trainer = task.trainer(config)
        train_once(trainer, 1)
        work[name] = partial(_trial, trainer, trainer.steps_for(seconds))
    rounds = [{name: episodes_per_second(one, seconds) for name, one in work.items()} for _ in range(ROUNDS)]
    return {name: statistics.median(speeds[name] for speeds in rounds) for name in work}


def _trial(trainer: PolicyTrainer, steps: int) -> int:
    train_once(trainer, steps)
    return steps


def baseline_seconds_to_target(task: Task, seed: int) -> float:
    """Training time alone. A run that is cut off counts as the limit, which flatters it."""
    baseline, spent = Baseline(task.train, task.validation, task.optimum, seed), 0.0
    while baseline.validation_ratio() < TARGET_RATIO and spent < BASELINE_LIMIT_SECONDS:
        began = time.process_time()
        for _ in range(10):
            baseline.train_batch()
        spent += time.process_time() - began
    return spent


def our_seconds_to_target(task: Task, seed: int, network: str) -> float:
    """From the episodes on, with the starting prices and the trainer's own look at 100 episodes."""
    steps, config = 512, {"policy": {"network": network, "anchor": False}}
    brief = replace(task, validation=task.validation.take(range(100)), optimum=task.optimum[:100])
    while True:
        began = time.process_time()
        policy = train_once(brief.trainer(config, seed), steps, seed)
        spent, steps = time.process_time() - began, steps * 2
        if task.ratio(policy) >= TARGET_RATIO or spent > BASELINE_LIMIT_SECONDS:
            return spent


def main() -> None:
    torch.set_num_threads(1)
    small = Task.drawn(Problem(), gmission(10, 60), 20_000, 2000)
    large = Task.drawn(Problem(), gmission(100, 100), 3000, 200)
    rows = []
    for size, speeds in (("10x60", throughput(small, 2)), ("100x100", throughput(large, 2))):
        baseline = speeds.pop("baseline")
        ours = (f"{speed:,.0f}" for speed in speeds.values())
        rows.append([f"Episodes per CPU-second, {size}", f"{baseline:,.0f}", *ours])
    rounds = [
        (
            baseline_seconds_to_target(small, seed),
            *(our_seconds_to_target(small, seed, network) for network in ("price", "inv-ff-hist")),
        )
        for seed in range(ROUNDS)
    ]
    theirs, *seconds = map(statistics.median, zip(*rounds, strict=True))
    ours = (f"{spent:.2f}" for spent in seconds)
    rows.append([f"CPU-seconds to a ratio of {TARGET_RATIO}, 10x60", f"{theirs:.1f}", *ours])
    print(table(["gMission", "Baseline", "price", "inv-ff-hist"], rows))


if __name__ == "__main__":
    main()
