"""The tuner on the product's own policies, beside the tuner of release 8918009, and from a poor base config.

    MATCHWRIGHT_RELEASE=CHECKOUT python -m benchmarks.tuner.policies

It takes about 12 minutes of one core, and resumes from --work. The checkout has its own .venv.
"""

import argparse
import functools
import json
import os
import subprocess
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import support
from benchmarks.tuner import interval
from matchwright.data.arrays import Episodes
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.pipeline.matching.params import TuneParams
from matchwright.policies.policy import Policy
from matchwright.policies.rollout import rollout
from matchwright.problems import Problem
from matchwright.readers import LOGS, read_episodes
from matchwright.readers.settings import Source
from matchwright.training.memory import remembered, task_features
from matchwright.training.settings import TrainingConfig
from matchwright.training.trainer import make_trainer
from matchwright.tuning import tune

_ARRIVALS = {"train": 200_000, "validation": 25_000, "held-out": 120_000}  # in each generated split
Outcome = tuple[float, int]  # % over greedy on held-out episodes, and the steps that the tuning trained

# The release's own benchmark has the same tasks. This tunes one as its projects did.
_IN_RELEASE = """
import json, sys
from benchmarks import tuner_tasks
from matchwright.project.params import TuneParams
from matchwright.tuning import tune
tuner_tasks.GENERATIONS = 8
task = getattr(tuner_tasks, sys.argv[1])()
settings = TuneParams(steps=task.settings.steps).for_tuner(task.trainer._training_set.problem)
for seed in map(int, sys.argv[2:]):
    result = tune(task.trainer, settings, task.config, seed=seed, history=task.memory)
    steps = sum(trial.stop - trial.start for trial in result.journal.trials)
    print(json.dumps([task.held_out({}, result.checkpoint), steps]), flush=True)
"""


def splits_of(problem: Problem, generator: GeneratorSettings, name: str) -> list[Episodes]:
    return [
        generate(generator, problem, arrivals // generator.arrivals, 1, f"{name}-{split}", logs=LOGS)
        for split, arrivals in _ARRIVALS.items()
    ]


def generated(problem: Problem, generator: GeneratorSettings, count: int, seed: int) -> Episodes:
    return generate(generator, problem, count, seed, f"tuner-{count}")


def _greedy_mean(problem: Problem, episodes: Episodes) -> float:
    return float(rollout(Policy("greedy", problem), episodes).value.mean())


def trainer_of(problem: Problem, train: Episodes, validation: Episodes, config: Any = None) -> Any:
    """Greedy's mean is the yardstick of every episode, since optima would take longer than the tuning."""
    yardstick = np.full(len(validation), _greedy_mean(problem, validation))
    settings = TrainingConfig.model_validate(config or {})
    return make_trainer(train, validation, yardstick, problem, None, settings, 0)


@dataclass
class Task:
    problem: Problem
    splits: list[Episodes]  # training, validation and held out
    steps: int

    def outcomes(self, seeds: Iterable[int], rate_factor: float = 1, tuned: bool = True) -> Iterator[Outcome]:
        """With a project's default settings, but for the steps and the base config's rate."""
        train, validation, held_out = self.splits
        trainer, config = trainer_of(self.problem, train, validation), TrainingConfig()
        memory = remembered(task_features(train, self.problem, config, 8 * self.steps / trainer.steps_for(1)))
        settings, base = TuneParams(enabled=tuned).for_tuner(self.steps), config.model_dump(mode="json")
        base["optimizer"]["lr"] *= rate_factor
        greedy = _greedy_mean(self.problem, held_out)
        for seed in seeds:
            result = tune(trainer, settings, base, seed=seed, history=memory)
            value = float(rollout(trainer.export(result.checkpoint), held_out).value.mean())
            yield 100 * (value / greedy - 1), sum(trial.stop - trial.start for trial in result.journal.trials)


@functools.cache
def gmission() -> Task:
    return Task(Problem(), splits_of(Problem(), support.gmission(10, 60), "tuner"), 3072)


@functools.cache
def movielens() -> Task:
    problem, path = Problem("coverage"), str(support.OUTSIDE / "testsets/movielens-10x60")
    generator = GeneratorSettings(name="types", path=path, options={"frequencies": "uniform"})
    return Task(problem, splits_of(problem, generator, "tuner"), 2048)


@functools.cache
def manhattan() -> Task:
    problem = Problem("dispatch", max_wait=300)
    days = read_episodes(Source(path=str(support.OUTSIDE / "logs/manhattan-11/past")), problem)
    train, validation, held_out = np.split(np.arange(len(days)), [110, 125])
    # One play of a day is mostly luck, so each is played four times, from other starting places.
    replays = days.take(np.tile(held_out, 4))
    assert replays.place is not None
    replays = replace(replays, place=np.random.default_rng(0).permutation(replays.place))
    return Task(problem, [days.take(train), days.take(validation), replays], 480)


def _in_release(name: str, seeds: Iterable[int]) -> Iterator[Outcome]:
    checkout = Path(os.environ["MATCHWRIGHT_RELEASE"]).resolve()
    command = [str(checkout / ".venv/bin/python"), "-c", _IN_RELEASE, name, *map(str, seeds)]
    environment = os.environ | {"MATCHWRIGHT_OUTSIDE_DATA": str(support.OUTSIDE), "PYTHONPATH": ""}
    with subprocess.Popen(command, cwd=checkout, env=environment, stdout=subprocess.PIPE, text=True) as child:
        yield from map(json.loads, child.stdout or ())


def _kept(file: Path, seeds: range, run: Callable[[list[int]], Iterator[Outcome]]) -> np.ndarray:
    """The score of each seed, from `file` where it has them."""
    done = dict(map(json.loads, file.read_text().splitlines())) if file.exists() else {}
    if missing := [seed for seed in seeds if seed not in done]:
        for seed, outcome in zip(missing, run(missing), strict=True):
            done[seed] = outcome
            with file.open("a") as lines:
                print(json.dumps([seed, outcome]), file=lines)
    return np.array([done[seed][0] for seed in seeds])


def _row(make: Callable[[], Task], count: int, poor_count: int, work: Path) -> list[Any]:
    name = make.__name__
    # Other seeds served to develop the method.
    seeds, poor_seeds = range(3000, 3000 + count), range(5000, 5000 + poor_count)

    def scores(label: str, some: range, **changes: Any) -> np.ndarray:
        return _kept(work / f"{name}-{label}.jsonl", some, lambda left: make().outcomes(left, **changes))

    poor = [f"{scores('untuned', poor_seeds, tuned=False).mean():.2f}"]
    for label, factor in (("low", 1 / 30), ("high", 30)):
        alone = scores(f"{label}-untuned", poor_seeds, rate_factor=factor, tuned=False)
        poor.append(f"{alone.mean():.2f}, {scores(label, poor_seeds, rate_factor=factor).mean():.2f}")
    ours = scores("ours", seeds)
    released = _kept(work / f"{name}-release.jsonl", seeds, functools.partial(_in_release, name))
    return [name, count, f"{ours.mean():.2f}", interval(ours - released, 2), *poor]


def main() -> None:
    tasks = {"gmission": (gmission, 20), "movielens": (movielens, 6), "manhattan": (manhattan, 14)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--tasks", nargs="+", choices=list(tasks), default=list(tasks))
    parser.add_argument("--seeds", type=int, help="By default, fewer for the slower tasks.")
    parser.add_argument("--poor-seeds", type=int, default=5)
    parser.add_argument("--work", type=Path, default=support.kept_results("tuner-policies"))
    arguments = parser.parse_args()
    if "MATCHWRIGHT_RELEASE" not in os.environ:
        parser.error("set MATCHWRIGHT_RELEASE to a checkout of release 8918009")
    arguments.work.mkdir(parents=True, exist_ok=True)
    rows = [
        _row(make, arguments.seeds or seeds, arguments.poor_seeds, arguments.work)
        for make, seeds in map(tasks.__getitem__, arguments.tasks)
    ]
    header = ["% over greedy", "Seeds", "Tuned", "Gain over 8918009", "Default config, untuned"]
    print(support.table([*header, "Rate / 30: untuned, tuned", "Rate x 30"], rows))


if __name__ == "__main__":
    main()
