"""The trainings that the tuner's benchmark tunes. Their trials are short, so that a tuning takes seconds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch

from benchmarks import support
from examples import tune_classifier
from matchwright.data.arrays import Episodes, Floats
from matchwright.data.generators import generate
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.pipeline.matching.params import TuneParams
from matchwright.policies.play import play
from matchwright.policies.policy import Policy
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source
from matchwright.training.memory import remembered, task_features
from matchwright.training.settings import DEFAULT_SPACE, TrainingConfig
from matchwright.training.trainer import make_trainer
from matchwright.tuning import Journal, TuneSettings, restore_checkpoint
from matchwright.tuning.trial import Trainer

POPULATION, GENERATIONS = 4, 3
_ARRIVALS = {"train": 200_000, "validation": 25_000, "held-out": 120_000}  # in each generated split


@dataclass(frozen=True)
class Task:
    trainer: Trainer
    settings: TuneSettings  # those of plain PBT
    held_out: Callable[[dict[str, Any], bytes], float]  # scores a config's checkpoint on data never tuned on
    config: dict[str, Any] | None = None  # a member of the first population
    memory: Sequence[Journal] = ()
    ours: dict[str, Any] = field(default_factory=dict)  # what a project of this kind sets besides
    is_patient: bool = False  # whether such a project has a patient start


def generated(problem: Problem, generator: GeneratorSettings, name: str) -> list[Episodes]:
    return [
        generate(generator, problem, arrivals // generator.arrivals, 1, f"{name}-{split}")
        for split, arrivals in _ARRIVALS.items()
    ]


def _greedy_mean(problem: Problem, episodes: Episodes) -> Floats:
    """The yardstick of every episode, in place of optima that would take longer than the tuning."""
    return np.full(len(episodes), play(Policy("greedy", problem), episodes).value.mean())


def trainer_of(problem: Problem, train: Episodes, validation: Episodes) -> Any:
    return make_trainer(
        train, validation, _greedy_mean(problem, validation), problem, None, TrainingConfig(), 0
    )


def _matching(problem: Problem, splits: Sequence[Episodes], steps: int) -> Task:
    train, validation, held_out = splits
    trainer, config = trainer_of(problem, train, validation), TrainingConfig()
    greedy = _greedy_mean(problem, held_out)[0]

    def percent_over_greedy(_: dict[str, Any], checkpoint: bytes) -> float:
        return float(100 * (play(trainer.export(checkpoint), held_out).value.mean() / greedy - 1))

    settings = TuneSettings(
        population=POPULATION, generations=GENERATIONS, steps=steps, objective="ratio", space=DEFAULT_SPACE
    )
    memory = remembered(task_features(train, problem, config, GENERATIONS * steps / trainer.steps_for(1)))
    base, is_patient = config.model_dump(mode="json"), bool(TuneParams().for_tuner(problem).sizes)
    return Task(trainer, settings, percent_over_greedy, base, memory, {"keep_base": True}, is_patient)


def gmission() -> Task:
    return _matching(Problem(), generated(Problem(), support.gmission(10, 60), "tuner"), 3072)


def movielens() -> Task:
    problem, path = Problem("coverage"), str(support.OUTSIDE / "testsets/movielens-10x60")
    generator = GeneratorSettings(name="types", path=path, options={"frequencies": "uniform"})
    return _matching(problem, generated(problem, generator, "tuner"), 2048)


def manhattan() -> Task:
    problem = Problem("dispatch", max_wait=300)
    days = read_episodes(Source(path=str(support.OUTSIDE / "logs/manhattan-11/past")), problem)
    train, validation, held_out = np.split(np.arange(len(days)), [110, 125])
    # One play of a day is mostly luck, so each is played four times, from other starting places.
    replays = days.take(np.tile(held_out, 4))
    assert replays.place is not None
    replays = replace(replays, place=np.random.default_rng(0).permutation(replays.place))
    return _matching(problem, [days.take(train), days.take(validation), replays], 480)


def digits() -> Task:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(1))
    inputs, targets = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    train, validation, test = ((inputs[part], targets[part]) for part in order.split([1000, 400, 397]))
    trainer = tune_classifier.Classifier(train, validation)

    def loss(config: dict[str, Any], checkpoint: bytes) -> float:
        model = trainer.build(config)
        restore_checkpoint(checkpoint, model)
        return tune_classifier.evaluate(model, test)[0].mean().item()

    settings = TuneSettings(
        steps=25,
        objective="loss",
        direction="min",
        space=tune_classifier.SPACE,
        frozen=tune_classifier.FROZEN,
    )
    return Task(trainer, settings, loss, ours={"population": 7, "scouts": {"count": 32}})
