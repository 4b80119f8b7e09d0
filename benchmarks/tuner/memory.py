"""Rebuilds the cost model's shipped memory from generated tasks.

    python -m benchmarks.tuner.memory [KIND]...

It takes about 7 minutes of one core. Each tuning is written as it ends, and other kinds' are kept.
"""

import argparse
import sys
import time
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import Any

from benchmarks.tuner.policies import splits_of, trainer_of
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.problems import Problem
from matchwright.training.memory import FILE, task_features
from matchwright.training.settings import DEFAULT_SPACE, TrainingConfig
from matchwright.tuning import TuneSettings, tune
from matchwright.tuning.memory import PastTuning, read_memory, write_memory
from matchwright.tuning.settings import CostModelSettings

MATCHING, ADWORDS, RETURNING = Problem(), Problem("adwords"), Problem(returning=True)


def _drawn(
    name: str, resources: int, arrivals: int, capacity: Any = None, **options: Any
) -> GeneratorSettings:
    return GeneratorSettings(
        name=name, resources=resources, arrivals=arrivals, capacity=capacity, options=options
    )


def _city(fleet: int, trips: int, wait: float, **options: Any) -> tuple[Problem, GeneratorSettings]:
    return Problem("dispatch", max_wait=wait), _drawn("city", fleet, trips, **options)


TASKS = {
    "one-shot": [
        (MATCHING, _drawn("geometric", 12, 50)),
        (MATCHING, _drawn("geometric", 30, 200, capacity=2)),
        (MATCHING, _drawn("er", 10, 30)),
        (ADWORDS, _drawn("ba", 10, 60)),
        (MATCHING, _drawn("geometric", 8, 80, roster="fresh")),
        (MATCHING, _drawn("er", 50, 1000, capacity=(2, 20), p=0.1)),
    ],
    "returns": [
        (RETURNING, _drawn("couriers", 16, 900, minutes=20, hours=24, opens=0)),
        (RETURNING, _drawn("couriers", 8, 200)),
    ],
    "fleet": [
        _city(30, 400, 300, places=16, opens=8, hours=1, spacing=0.5, cost=0.9),
        _city(16, 250, 300, places=9, opens=6, hours=3),
        _city(20, 350, 240, places=9, opens=17, hours=1, spacing=0.5, base_fare=0.2, cost=0.9),
    ],
}
# The seconds that a member trains, the members, and how many of a kind's tasks are tuned at that length.
LENGTHS = {
    "one-shot": [(0.2, 16, 6), (1.0, 12, 3), (3.0, 10, 2)],
    "returns": [(0.2, 16, 2), (1.0, 12, 2), (3.0, 10, 1)],
    "fleet": [(0.3, 16, 2), (1.0, 12, 3), (3.0, 10, 2)],
}


def tunings(kind: str, done: Container[str]) -> Iterator[PastTuning]:
    """Random configs, each scored once, at its end. Scores from halfway made the predictions worse."""
    config = TrainingConfig()
    for number, (problem, generator) in enumerate(TASKS[kind]):
        task = f"{problem}, {generator.name} {generator.resources}x{generator.arrivals}"
        trainer = None
        for length, (seconds, members, tasks) in enumerate(LENGTHS[kind]):
            name = f"{task}, {seconds:g} s"
            if number >= tasks or name in done:
                continue
            if trainer is None:
                train, _, held_out = splits_of(problem, generator, f"memory-{number}")
                trainer = trainer_of(problem, train, held_out)
            settings = TuneSettings(
                population=members,
                generations=1,
                steps=trainer.steps_for(seconds),
                objective="ratio",
                space=DEFAULT_SPACE,
                scouting=False,
                cost_model=CostModelSettings(enabled=False),
            )
            journal = tune(trainer, settings, seed=10_000 + 10 * number + length).journal
            features = task_features(train, problem, config, seconds)
            yield replace(PastTuning.of_journal(journal), task=name, features=features)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("kinds", nargs="*", default=list(TASKS), help=", ".join(TASKS))
    parser.add_argument("--resume", action="store_true", help="Keep what the file holds, and add the rest.")
    arguments = parser.parse_args()
    if unknown := set(arguments.kinds) - set(TASKS):
        parser.error(f"there is no kind {unknown.pop()!r}. Use one of: {', '.join(TASKS)}.")
    memory = read_memory(FILE) if FILE.exists() else []
    if not arguments.resume:
        memory = [one for one in memory if one.features["kind"] not in arguments.kinds]
    for kind in arguments.kinds:
        for tuning in tunings(kind, {one.task for one in memory}):
            memory.append(tuning)
            write_memory(FILE, sorted(memory, key=lambda one: one.features["kind"]))
            print(f"{time.process_time():.0f} s: {tuning.task}", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
