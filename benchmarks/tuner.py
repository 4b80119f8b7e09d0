"""Does the tuner help? Every arm gets the same training steps and seeds, and is scored on held-out data.

    python -m benchmarks.tuner

It takes about 20 minutes of one core. Results are added to a file in --work as they come, and it resumes.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from scipy import stats

from benchmarks import tuner_tasks
from benchmarks.support import kept_results, table
from benchmarks.tuner_arms import PLAIN, Bench, Outcome, patient, shapes, shuffled

TITLES = {
    "manhattan": "manhattan-11: % over greedy",
    "gmission": "gMission 10x60: % over greedy",
    "movielens": "MovieLens 10x60: % over greedy",
    "digits": "digits: loss, less is better",
}
Runs = list[dict[str, Any]]


def _arms(bench: Bench, study: str) -> dict[str, Callable[[], Outcome]]:
    task, run = bench.task, bench.population
    population, generations = task.settings.population, task.settings.generations

    def ours(members: int = population) -> dict[str, Any]:
        shape = patient(members, generations) if task.is_patient else {}
        return {"population": members} | shape | task.ours

    arms: dict[str, Callable[[], Outcome]] = {"ours": partial(run, ours(), task.memory)}
    if study == "shapes":
        starts = shapes(population, generations)
        return {name: partial(run, task.ours | shape, task.memory) for name, shape in starts.items()}
    if study == "rivals":
        return arms | {"random search": bench.random_search, "Optuna's TPE": bench.tpe}
    arms = {"plain PBT": partial(run, PLAIN), **arms, "random picks": partial(run, ours() | PLAIN)}
    if task.memory:
        rng = np.random.default_rng(bench.seed)
        arms["shuffled memory"] = partial(run, ours(), [shuffled(journal, rng) for journal in task.memory])
        arms["ours, on half the steps"] = partial(run, ours(population // 2), task.memory)
    return arms


def _runs(name: str, seeds: range, study: str, file: Path) -> Runs:
    done = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    missing = sorted(set(seeds) - {run["seed"] for run in done})
    if missing:
        task = getattr(tuner_tasks, name)()
    for seed in missing:
        began = time.process_time()
        arms = {arm: vars(run()) for arm, run in _arms(Bench(task, seed), study).items()}
        done.append({"seed": seed, "arms": arms})
        with file.open("a") as lines:
            print(json.dumps(done[-1]), file=lines)
        print(f"{name}, seed {seed}: {time.process_time() - began:.1f} s", file=sys.stderr, flush=True)
    return [run for run in done if run["seed"] in seeds]


def _interval(gains: np.ndarray) -> str:
    """The mean, with its 95% t interval."""
    margin = stats.t.ppf(0.975, len(gains) - 1) * gains.std(ddof=1) / np.sqrt(len(gains))
    return f"{gains.mean():+.3f} ({gains.mean() - margin:+.3f} to {gains.mean() + margin:+.3f})"


def _table(name: str, runs: Runs) -> str:
    """Gains are over the first arm."""

    def column(arm: str, key: str = "score") -> np.ndarray:
        return np.array([run["arms"][arm][key] for run in runs])

    def gain(ours: np.ndarray, theirs: np.ndarray) -> str:
        return _interval(theirs - ours if name == "digits" else ours - theirs)

    arms = list(runs[0]["arms"])
    rows = [
        [
            arm,
            f"{column(arm).mean():.3f}",
            gain(column(arm), column(arms[0])) if arm != arms[0] else "",
            f"{column(arm, 'picked').mean():.0%}",
        ]
        for arm in arms
    ]
    header = [f"{TITLES[name]}, {len(runs)} seeds", "Score", f"Gain over {arms[0]}"]
    text = table([*header, "Model's picks"], rows)
    if "random picks" in arms:
        text += f"\n\nOurs over random picks: {gain(column('ours'), column('random picks'))}."
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=40)
    parser.add_argument("--first", type=int, default=3000, help="Seeds below 3000 are for development.")
    parser.add_argument("--tasks", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--study", choices=["model", "shapes", "rivals"], default="model")
    parser.add_argument("--work", type=Path, default=kept_results("tuner"))
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error(f"--seeds is {arguments.seeds}, and an interval needs at least 2")
    torch.set_num_threads(1)
    arguments.work.mkdir(parents=True, exist_ok=True)
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    for name in arguments.tasks:
        file = arguments.work / f"{name}-{arguments.study}.jsonl"
        print(_table(name, _runs(name, seeds, arguments.study, file)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
