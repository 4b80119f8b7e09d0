"""The trainings that the tuner's benchmark tunes."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

from benchmarks import support
from examples import tune_classifier
from matchwright.episodes.generators import generate
from matchwright.episodes.generators.settings import GeneratorSettings
from matchwright.learning.settings import TrainingConfig
from matchwright.learning.trainer import PolicyTrainer
from matchwright.policies.play import play
from matchwright.problems import Problem
from matchwright.simulator.optimum import solve_optima
from matchwright.tuning import TuneSettings, restore_checkpoint
from matchwright.tuning.trial import Trainer

POLICY_SPACE = {
    "optimizer": {
        "lr": {"low": 1e-4, "high": 0.3, "log": True},
        "momentum": [0.0, 0.5, 0.9],
    },
    "learner": {
        "batch": [64, 128, 256, 512],
        "rollouts": [2, 4, 8, 16],
        "entropy": {"low": 1e-4, "high": 1.0, "log": True},
    },
}


@dataclass(frozen=True)
class Task:
    trainer: Trainer
    settings: TuneSettings
    defaults: dict[str, Any]
    held_out: Callable[[dict[str, Any], bytes], float]  # scores a config's checkpoint on data never tuned on


def _matching(generator: GeneratorSettings) -> Task:
    # The price network starts so near the best online policy that a run of seconds cannot tell configs apart.
    config = TrainingConfig.model_validate({"policy": {"network": "inv-ff-hist", "hidden": 32}})
    problem = Problem()
    train, validation, test = (
        generate(generator, problem, count, 1, f"tuner-{stream}")
        for stream, count in (("train", 20_000), ("validation", 400), ("held-out", 2000))
    )
    optimum = solve_optima(test, problem).value
    trainer = PolicyTrainer(
        train, validation, solve_optima(validation, problem).value, problem, None, config, 0
    )

    def held_out(_: dict[str, Any], checkpoint: bytes) -> float:
        return float((play(trainer.export(checkpoint), test).value / optimum).mean())

    # The steps are a multiple of every batch size, so no config plays more episodes than it is charged for.
    settings = TuneSettings(steps=512, objective="ratio", space=POLICY_SPACE)
    return Task(trainer, settings, config.model_dump(), held_out)


def gmission() -> Task:
    return _matching(support.gmission(10, 60))


def er() -> Task:
    return _matching(GeneratorSettings(name="er", arrivals=30))


def _classifier(train: Any, validation: Any, test: Any) -> Task:
    trainer = tune_classifier.Classifier(train, validation)

    def held_out(config: dict[str, Any], checkpoint: bytes) -> float:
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
    return Task(trainer, settings, tune_classifier.DEFAULTS, held_out)


def spirals() -> Task:
    spirals = tune_classifier.spirals
    return _classifier(spirals(2000, seed=1), spirals(1000, seed=2), spirals(5000, seed=3))


def digits() -> Task:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    order = torch.randperm(len(labels), generator=torch.Generator().manual_seed(1))
    inputs, targets = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    return _classifier(*((inputs[part], targets[part]) for part in order.split([1000, 400, 397])))
