"""Optuna on a family: one trial after another, each in stages between which a pruner may end it."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import optuna
from optuna import pruners

from benchmarks.tuner.families import GENERATIONS, Task, Values
from matchwright.tuning import NullTrial

optuna.logging.set_verbosity(optuna.logging.ERROR)
WHOLE = 16  # a training, in the units of stages and pruners
STAGES = (1, 2, 3, 4, 8, 9, WHOLE)  # the rungs of all the pruners
PRUNERS = {
    "halving by 2": lambda: pruners.SuccessiveHalvingPruner(1, 2),
    "halving by 3": lambda: pruners.SuccessiveHalvingPruner(1, 3),
    "halving by 4": lambda: pruners.SuccessiveHalvingPruner(1, 4),
    "halving by 4, later": lambda: pruners.SuccessiveHalvingPruner(2, 4),
    "Hyperband": lambda: pruners.HyperbandPruner(1, WHOLE, 3),
    "median": pruners.MedianPruner,
}


@dataclass
class Attempt:
    """One config, as far as it was trained."""

    config: Values
    losses: dict[int, float]  # on validation, by stage; infinite once it has diverged
    checkpoint: bytes = b""

    @property
    def last_loss(self) -> float:
        return self.losses[max(self.losses)]


def suggest(trial: Any, spec: Any, path: str = "") -> Any:
    """A list is ordered, so Optuna is given its index as a whole number."""
    if isinstance(spec, list):
        return spec[trial.suggest_int(path, 0, len(spec) - 1)]
    if "choice" in spec:
        return trial.suggest_categorical(path, spec["choice"])
    if "low" in spec:
        return trial.suggest_float(path, spec["low"], spec["high"], log=spec.get("log", False))
    return {key: suggest(trial, inner, f"{path}.{key}") for key, inner in spec.items()}


def trained(family: Task, attempt: Attempt, stage: int, seed: int) -> Attempt:
    """`attempt`, trained on to the end of `stage`."""
    total = family.steps * GENERATIONS
    stretch = NullTrial(attempt.config, steps=total, checkpoint=attempt.checkpoint or None)
    stretch.seed, stretch.evaluation_seed = seed * WHOLE + stage, stage
    stretch.start, stretch.stop = total * max(attempt.losses, default=0) // WHOLE, total * stage // WHOLE
    loss = stretch.run(family).metrics.get("loss", math.inf)
    losses = attempt.losses | {stage: loss if math.isfinite(loss) else math.inf}
    return Attempt(attempt.config, losses, stretch.checkpoint or b"")


def attempts(family: Task, study: Any, stages: Sequence[int], seed: int) -> Iterator[Attempt]:
    """Without end."""
    while True:
        trial = study.ask()
        attempt = Attempt(suggest(trial, family.space), {})
        for stage in stages:
            attempt = trained(family, attempt, stage, seed * 1000 + trial.number)
            if is_over(study, trial, stage, attempt.last_loss):
                break
        yield attempt


def is_over(study: Any, trial: Any, stage: int, loss: float) -> bool:
    """Report a stage, and close the trial if it ends here."""
    trial.report(loss, stage)
    if stage == WHOLE:
        study.tell(trial, loss)
    elif loss == math.inf or trial.should_prune():
        study.tell(trial, state=optuna.trial.TrialState.PRUNED)
    else:
        return False
    return True


def winners(found: Iterator[Attempt], budgets: Sequence[int]) -> list[Attempt]:
    """The best after the steps of each number of trainings. The trial that passes a budget still counts."""
    seen: list[Attempt] = []
    best = []
    for budget in budgets:
        while sum(max(attempt.losses) for attempt in seen) < budget * WHOLE:
            seen.append(next(found))
        best.append(min(seen, key=lambda attempt: attempt.last_loss))
    return best


def tpe(family: Task, seed: int, pruner: str) -> Iterator[Attempt]:
    sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
    study = optuna.create_study(study_name="tpe", sampler=sampler, pruner=PRUNERS[pruner]())
    return attempts(family, study, (1, 3, 9, WHOLE) if pruner == "halving by 3" else STAGES, seed)


def at_random(family: Task, seed: int, stages: Sequence[int] = (WHOLE,)) -> Iterator[Attempt]:
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed), pruner=pruners.NopPruner())
    return attempts(family, study, stages, seed)
