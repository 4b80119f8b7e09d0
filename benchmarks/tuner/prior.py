"""Rebuilds the shipped prior from random configs of the taught families, and ranks Optuna's pruners on them.

    python -m benchmarks.tuner.prior

It takes about 7 minutes of one core, and resumes from the curves in --work.
"""

import argparse
import itertools
import json
import math
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import optuna

from benchmarks.support import kept_results, table
from benchmarks.tuner import rivals
from benchmarks.tuner.families import Family, use_one_core
from benchmarks.tuner.taught import TAUGHT
from matchwright.tuning.configs import flatten
from matchwright.tuning.journal import ranks_of
from matchwright.tuning.memory import PRIOR_FILE, PastTuning, write_memory

SPACES, CONFIGS = 3, 32  # each family's ranges are moved three times
BUDGETS, ORDERS = (8, 16), 8


def curves(kind: type[Family], number: int, work: Path) -> list[rivals.Attempt]:
    """Random configs of one space, each trained to the end."""
    file = work / f"{kind.__name__}-{number}.json"
    if not file.exists():
        family = kind(0)
        family.space = kind.moved_space(number)
        found = rivals.at_random(family, SPACES * TAUGHT.index(kind) + number, rivals.STAGES)
        rows = [(one.config, list(one.losses.items())) for one in itertools.islice(found, CONFIGS)]
        file.write_text(json.dumps(rows))
    return [rivals.Attempt(config, dict(losses)) for config, losses in json.loads(file.read_text())]


def _final(attempt: rivals.Attempt) -> float:
    return attempt.losses.get(rivals.WHOLE, math.inf)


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
    best, median = np.quantile([min(_final(one), 1e9) for one in recorded], [0, 0.5])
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
    recorded = {kind: [curves(kind, number, arguments.work) for number in range(SPACES)] for kind in TAUGHT}
    tunings = [
        PastTuning(
            [flatten(one.config) for one in space], ranks_of(-_final(one) for one in space), kind.__name__
        )
        for kind, spaces in recorded.items()
        for space in spaces
    ]
    write_memory(PRIOR_FILE, tunings)
    if arguments.pruners:
        pooled = [list(itertools.chain(*spaces)) for spaces in recorded.values()]
        rows = [
            [name, *np.mean([_regrets(one, name) for one in pooled], axis=0).round(3)]
            for name in rivals.PRUNERS
        ]
        print(table(["Pruner", *(f"Regret after {budget} trainings" for budget in BUDGETS)], rows))


if __name__ == "__main__":
    main()
