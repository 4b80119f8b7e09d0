"""The tuner against Optuna, at equal training steps, on families that its prior never saw.

    python -m benchmarks.tuner

It takes about an hour of one core. Results are added to a file in --work as they come, and it resumes.
"""

import argparse
import itertools
import json
import sys
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.support import kept_results, table
from benchmarks.tuner import interval, rivals
from benchmarks.tuner.families import GENERATIONS, Family, Values, use_one_core
from benchmarks.tuner.held_out import HELD_OUT
from benchmarks.tuner.taught import TAUGHT
from matchwright.tuning import TuneSettings, tune
from matchwright.tuning.configs import flatten
from matchwright.tuning.cost_model import load_xgboost
from matchwright.tuning.memory import shipped_prior

RANDOM, OPTUNA, OURS = "Random search", "Optuna", "Ours"
HALF, NO_MODEL = "Ours, on half the steps", "Ours, with random picks"
NO_NAMES, WRONG = "Ours, with meaningless names", "Ours, with its prior upside down"
CLOSELY = (OPTUNA, OURS, NO_MODEL)
FEW_SEEDS = 4  # beyond these, the other arms run only the first budget
PRUNER = "halving by 3"  # the best on the taught families: python -m benchmarks.tuner.prior --pruners
Run = tuple[str, int]  # an arm and its budget
Losses = dict[tuple[str, int], dict[Run, float]]  # by family and seed


def _leaves(space: Values, prefix: str = "") -> Values:
    if not isinstance(space, dict) or space.keys() & {"low", "choice"}:
        return {prefix[:-1]: space}
    return {path: leaf for key in space for path, leaf in _leaves(space[key], f"{prefix}{key}.").items()}


def _ours(family: Family, seed: int, arm: str, budget: int) -> float:
    # A taught family, on which the method was developed, is tuned without its own part of the prior.
    prior = [past for past in shipped_prior() if past.task != type(family).__name__]
    if arm == WRONG:
        prior = [replace(past, ranks=[1 - rank for rank in past.ranks]) for past in prior]
    leaves = _leaves(family.space)
    names = {path: f"x{number}" if arm == NO_NAMES else path for number, path in enumerate(leaves)}

    def named(config: Values) -> Values:
        return {path: flatten(config)[name] for path, name in names.items()}

    def trainer(trial: Any) -> None:
        trial.config = named(trial.config)
        family(trial)

    settings = TuneSettings.model_validate(
        {
            "population": budget // 2 if arm == HALF else budget,
            "generations": GENERATIONS,
            "steps": family.steps,
            "objective": "loss",
            "direction": "min",
            "space": {names[path]: leaf for path, leaf in leaves.items()},
            "frozen": [names[path] for path in family.FROZEN],
            "cost_model": {"enabled": arm != NO_MODEL},
            "memory": False,
        }
    )
    result = tune(trainer, settings, seed=seed, history=prior)
    if (spent := sum(trial.stop - trial.start for trial in result.journal.trials)) > settings.budget:
        raise RuntimeError(f"{arm} took {spent} steps of {settings.budget}.")
    return family.test_loss(named(result.best.config), result.checkpoint)


def _run(family: Family, seed: int, arm: str, budgets: Sequence[int]) -> list[float]:
    """The test loss of the arm's own choice, for each budget."""
    if arm not in (RANDOM, OPTUNA):
        return [_ours(family, seed, arm, budget) for budget in budgets]
    found = rivals.at_random(family, seed) if arm == RANDOM else rivals.tpe(family, seed, PRUNER)
    return [family.test_loss(one.config, one.checkpoint) for one in rivals.winners(found, budgets)]


def _own_milliseconds() -> float:
    """CPU time for a trial of `tune` under its defaults, with a trainer that does nothing."""

    def trainer(trial: Any) -> None:
        trial.report_evaluation(trial.stop, {"score": trial.seed % 997}, b"")

    load_xgboost()
    began = time.process_time()
    runs = [tune(trainer, TuneSettings(space=kind.SPACE, frozen=kind.FROZEN)) for kind in HELD_OUT]
    return 1000 * (time.process_time() - began) / sum(len(run.journal.trials) for run in runs)


def _regrets(losses: Losses) -> Losses:
    """0 is the best of any arm in the case, and 1 is the family's mean for random search with 8 trainings."""
    gaps = {
        case: {key: loss - min(arms.values()) for key, loss in arms.items()} for case, arms in losses.items()
    }
    scales = defaultdict(list)
    for (family, _), arms in gaps.items():
        scales[family].append(arms[RANDOM, 8])
    return {
        case: {key: gap / np.mean(scales[case[0]]) for key, gap in arms.items()}
        for case, arms in gaps.items()
    }


def _mean(regrets: Losses, run: Run, family: str = "") -> str:
    found = [runs[run] for (name, _), runs in regrets.items() if run in runs and family in ("", name)]
    return f"{np.mean(found):.2f}"


def _less(regrets: Losses, run: Run, rival: str) -> str:
    """On the cases that have `run`, at the same budget."""
    paired = [runs[run] - runs[rival, run[1]] for runs in regrets.values() if run in runs]
    return "" if run[0] == rival else interval(np.array(paired), 2)


def _report(losses: Losses, arms: Sequence[str], budgets: Sequence[int]) -> Iterator[str]:
    regrets = _regrets(losses)

    def cells(run: Run) -> tuple[str, str]:
        return _mean(regrets, run), _less(regrets, run, OPTUNA)

    header = [text for budget in budgets for text in (f"Steps of {budget} trainings", "Less Optuna's")]
    rows = [[arm, *(cell for budget in budgets for cell in cells((arm, budget)))] for arm in arms]
    yield table([f"Regret, {len(regrets)} cases", *header], rows)
    gains = [f"{_less(regrets, (NO_MODEL, budget), OURS)} at {budget}" for budget in budgets]
    yield f"On random picks, the cost model gains {' and '.join(gains)}."
    rows = [
        [family, *(", ".join(_mean(regrets, (arm, one), family) for one in budgets) for arm in CLOSELY)]
        for family in dict.fromkeys(family for family, _ in regrets)
    ]
    yield table([f"Regret at {' and '.join(map(str, budgets))}", *CLOSELY], rows)


def _losses(arguments: argparse.Namespace, arms: Sequence[str]) -> Losses:
    """From the file in --work, where it has them."""
    file = arguments.work / f"length-{arguments.length:g}.jsonl"
    lines = file.read_text().splitlines() if file.exists() else []
    done = {tuple(key): loss for *key, loss in map(json.loads, lines)}
    losses: Losses = defaultdict(dict)
    kinds = [kind for kind in (TAUGHT if arguments.taught else HELD_OUT) if issubclass(kind, Family)]
    for seed, kind in itertools.product(range(1, arguments.seeds + 1), kinds):
        case = (kind.__name__, seed)
        for arm in [RANDOM, *arms]:
            wanted = [8] if arm == RANDOM else arguments.budgets
            if arm not in CLOSELY and seed > FEW_SEEDS:
                wanted = wanted[:1]
            if missing := [budget for budget in wanted if (*case, arm, budget) not in done]:
                found = _run(kind(seed, arguments.length), seed, arm, missing)
                for budget, loss in zip(missing, found, strict=True):
                    done[*case, arm, budget] = loss
                    with file.open("a") as results:
                        print(json.dumps([*case, arm, budget, loss]), file=results)
            losses[case] |= {(arm, budget): done[*case, arm, budget] for budget in wanted}
        print(f"{case}: {time.process_time():.0f} s", file=sys.stderr, flush=True)
    return losses


def main() -> None:
    others = [HALF, NO_NAMES, WRONG]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=8, help="For each family.")
    parser.add_argument("--budgets", type=int, nargs="+", default=[8, 24], help="In whole trainings.")
    parser.add_argument("--arms", nargs="*", choices=others, default=others, metavar="ARM")
    parser.add_argument("--length", type=float, default=1, help="Multiplies the steps of a training.")
    parser.add_argument("--taught", action="store_true", help="Run the taught families, for development.")
    parser.add_argument("--work", type=Path, default=kept_results("tuner"))
    arguments = parser.parse_args()
    use_one_core()
    arguments.work.mkdir(parents=True, exist_ok=True)
    arms = [*CLOSELY, *arguments.arms]
    print(*_report(_losses(arguments, arms), arms, arguments.budgets), sep="\n\n", end="\n\n")
    print(f"The tuner's own CPU time is {_own_milliseconds():.1f} ms a trial.")


if __name__ == "__main__":
    main()
