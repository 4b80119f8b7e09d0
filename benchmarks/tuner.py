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
from benchmarks.tuner_arms import PLAIN, Bench, Outcome, shapes, shuffled

TITLES = {
    "manhattan": "manhattan-11: % over greedy",
    "taxi_returns": "taxi-returns: % over greedy",
    "gmission": "gMission 10x60: % over greedy",
    "digits": "digits: loss, less is better",
}
Runs = list[dict[str, Any]]


def _arms(bench: Bench, of_shapes: bool) -> dict[str, Callable[[], Outcome]]:
    task = bench.task
    arms: dict[str, Callable[[], Outcome]] = {"plain PBT": partial(bench.population, PLAIN)}
    if of_shapes:
        for name, shape in shapes(task.settings.generations).items():
            arms[name] = partial(bench.population, task.ours | shape, task.memory)
        return arms
    arms["ours"] = partial(bench.population, task.ours, task.memory)
    arms["random picks"] = partial(bench.population, task.ours | PLAIN)
    if task.memory:
        rng = np.random.default_rng(bench.seed)
        arms["shuffled memory"] = partial(
            bench.population, task.ours, [shuffled(j, rng) for j in task.memory]
        )
    else:
        arms |= {"random search": bench.random_search, "Optuna's TPE": bench.tpe}
    return arms


def _runs(name: str, seeds: range, of_shapes: bool, file: Path) -> Runs:
    done = list(map(json.loads, file.read_text().splitlines())) if file.exists() else []
    missing = sorted(set(seeds) - {run["seed"] for run in done})
    if missing:
        task = getattr(tuner_tasks, name)()
    for seed in missing:
        began = time.process_time()
        arms = {arm: vars(run()) for arm, run in _arms(Bench(task, seed), of_shapes).items()}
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
    def column(arm: str, key: str = "whole") -> np.ndarray:
        return np.array([run["arms"][arm][key] for run in runs])

    def gain(ours: np.ndarray, theirs: np.ndarray) -> str:
        return _interval(theirs - ours if name == "digits" else ours - theirs)

    plain = column("plain PBT")
    rows = [
        [
            arm,
            f"{column(arm).mean():.3f}",
            gain(column(arm), plain) if arm != "plain PBT" else "",
            gain(column(arm, "half"), plain),
            f"{column(arm, 'picked').mean():.0%}",
        ]
        for arm in runs[0]["arms"]
    ]
    header = [TITLES[name], "Score", "Gain over plain PBT", "The same, on half the steps", "Model's picks"]
    text = table(header, rows)
    if "ours" in runs[0]["arms"]:
        text += (
            f"\n\n{len(runs)} seeds. Ours over random picks: {gain(column('ours'), column('random picks'))}."
        )
    return text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--first", type=int, default=1000, help="Seeds below 1000 are for development.")
    parser.add_argument("--tasks", nargs="+", choices=list(TITLES), default=list(TITLES))
    parser.add_argument("--shapes", action="store_true", help="Compare even, scouts and patient instead.")
    parser.add_argument("--work", type=Path, default=kept_results("tuner"))
    arguments = parser.parse_args()
    if arguments.seeds < 2:
        parser.error(f"--seeds is {arguments.seeds}, and an interval needs at least 2")
    torch.set_num_threads(1)
    arguments.work.mkdir(parents=True, exist_ok=True)
    seeds = range(arguments.first, arguments.first + arguments.seeds)
    for name in arguments.tasks:
        file = arguments.work / f"{name}{'-shapes' if arguments.shapes else ''}.jsonl"
        print(_table(name, _runs(name, seeds, arguments.shapes, file)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
