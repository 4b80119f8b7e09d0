"""Rebuilds the shipped prior from random configs of the taught families, and ranks Optuna's pruners on them.

    python -m benchmarks.tuner.prior

It takes about 13 minutes of one core, and resumes from the curves in --work.
"""

import argparse
import itertools
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import optuna

from benchmarks.support import kept_results, table
from benchmarks.tuner import rivals
from benchmarks.tuner.families import Task, Values, use_one_core
from benchmarks.tuner.taught import TAUGHT
from matchwright.tuning import TuneSettings
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import ranks_of
from matchwright.tuning.memory import PRIOR_FILE, PastTuning, write_memory
from matchwright.tuning.sampling import Sampler, Vacancy

FIRST_SEEDS, CONFIGS = (0, 13), 32  # each seed draws a family's data, and moves its ranges
DONORS, MUTANTS = 2, 24  # the best configs of a seed, and the copies of each that finish its training
BUDGETS, ORDERS = (8, 16), 8


def _kept(file: Path, found: Iterator[rivals.Attempt]) -> list[rivals.Attempt]:
    if not file.exists():
        file.write_text(json.dumps([(one.config, list(one.losses.items())) for one in found]))
    return [rivals.Attempt(config, dict(losses)) for config, losses in json.loads(file.read_text())]


def _starts(family: Task, seed: int) -> Iterator[rivals.Attempt]:
    """Random configs, each trained to the end."""
    return itertools.islice(rivals.at_random(family, seed, rivals.STAGES), CONFIGS)


def _finishes(family: Task, config: Values, seed: int) -> Iterator[rivals.Attempt]:
    """Mutants that go on for a generation from three quarters of a training under `config`."""
    donor = rivals.trained(family, rivals.Attempt(config, {}), rivals.WHOLE * 3 // 4, seed)
    sampler = Sampler(TuneSettings(space=family.space, frozen=family.FROZEN), config, None)
    vacancy = Vacancy(config, mutate=True, has_weights=True)
    for number, codes in enumerate(sampler.pool(vacancy, MUTANTS, np.random.default_rng(seed))):
        mutant = replace(donor, config=sampler.space.config(config, codes))
        yield rivals.trained(family, mutant, rivals.WHOLE * 7 // 8, seed * MUTANTS + number)


def _ranked(found: list[rivals.Attempt], task: str, is_finish: bool) -> PastTuning:
    ranks = ranks_of(-one.last_loss for one in found)
    return PastTuning([flatten(one.config) for one in found], ranks, task, is_finish=is_finish)


def _replayed(recorded: list[rivals.Attempt], pruner: str, order: int) -> Iterator[rivals.Attempt]:
    """The recorded curves in a random order, as far as the pruner lets each go."""
    sampler = optuna.samplers.RandomSampler()
    study = optuna.create_study(study_name="replay", sampler=sampler, pruner=rivals.PRUNERS[pruner]())
    for index in itertools.cycle(np.random.default_rng(order).permutation(len(recorded))):
        trial, losses = study.ask(), {}
        for stage, loss in recorded[index].losses.items():
            losses[stage] = loss
            if rivals.is_over(study, trial, stage, loss):
                break
        yield rivals.Attempt(recorded[index].config, losses)


def _regrets(recorded: list[rivals.Attempt], pruner: str) -> np.ndarray:
    """For each budget. 0 is the best of the recorded configs, and 1 their median."""
    best, median = np.quantile([min(one.last_loss, 1e9) for one in recorded], [0, 0.5])
    found = [rivals.winners(_replayed(recorded, pruner, order), BUDGETS) for order in range(ORDERS)]
    return (np.mean([[one.last_loss for one in winners] for winners in found], axis=0) - best) / (
        median - best
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--work", type=Path, default=kept_results("tuner-prior"))
    parser.add_argument("--pruners", action="store_true", help="Also rank the pruners.")
    arguments = parser.parse_args()
    arguments.work.mkdir(parents=True, exist_ok=True)
    use_one_core()
    tunings, curves = [], []
    for seed, kind in itertools.chain(*(enumerate(TAUGHT, first) for first in FIRST_SEEDS)):
        family, name = kind(seed), kind.__name__
        curves.append(_kept(arguments.work / f"{name}-{seed}.json", _starts(family, seed)))
        tunings.append(_ranked(curves[-1], name, is_finish=False))
        for place, donor in enumerate(sorted(curves[-1], key=lambda one: one.last_loss)[:DONORS]):
            mutants = _finishes(family, donor.config, DONORS * seed + place)
            found = _kept(arguments.work / f"{name}-{seed}-{place}.json", mutants)
            tunings.append(_ranked(found, name, is_finish=True))
    write_memory(PRIOR_FILE, tunings)
    if arguments.pruners:
        rows = [
            [name, *np.mean([_regrets(one, name) for one in curves], axis=0).round(3)]
            for name in rivals.PRUNERS
        ]
        print(table(["Pruner", *(f"Regret after {budget} trainings" for budget in BUDGETS)], rows))


if __name__ == "__main__":
    main()
