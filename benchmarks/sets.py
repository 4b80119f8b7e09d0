"""The outside data sets: how to train for each, and what to test on."""

from collections.abc import Callable
from functools import partial

import numpy as np

from benchmarks.support import OUTSIDE, Task, gmission
from matchwright.bounds import solve_optima
from matchwright.data.arrays import Episodes, from_matrices
from matchwright.data.generators.settings import GeneratorSettings
from matchwright.data.splits import SplitSettings, split_episodes
from matchwright.problems import Problem
from matchwright.readers import read_episodes
from matchwright.readers.settings import Source

MATCHING, ADWORDS, COVERAGE = Problem(), Problem("adwords"), Problem("coverage")


def _drawn(name: str, problem: Problem, settings: GeneratorSettings, seed: int) -> tuple[Task, Episodes]:
    """Training and validation are drawn afresh from the generator behind a test set."""
    task = Task.drawn(problem, settings, 4000 if problem == COVERAGE else 20_000, 500, seed)
    return task, read_episodes(Source(path=str(OUTSIDE / "testsets" / name)), problem)


def _split(episodes: Episodes, problem: Problem, settings: SplitSettings) -> tuple[Task, Episodes]:
    splits = split_episodes(episodes, settings, 0)
    optimum = solve_optima(splits.validation, problem).value
    return Task(problem, splits.train, splits.validation, optimum), splits.test


def _display_ads(_seed: int) -> tuple[Task, Episodes]:
    folder = OUTSIDE / "raw/display-ads"
    source = Source.model_validate({
        "path": str(folder / "pub1-sample.txt"), "resources": str(folder / "pub1-ads.txt"), "wide": True,
        "no_header": ["edges", "resources"], "no_edge": ["0"], "columns": {"resource": "2", "capacity": "4"},
        "capacity_per_arrival": True, "cut": 10_000,
    })  # fmt: skip
    return _split(read_episodes(source, MATCHING), MATCHING, SplitSettings(validation=1, test=3))


def _adwords_exercise(_seed: int) -> tuple[Task, Episodes]:
    folder = OUTSIDE / "raw/adwords-exercise"
    source = Source.model_validate({
        "path": str(folder / "bidder_dataset.csv"), "arrivals": str(folder / "queries.txt"),
        "no_header": ["arrivals"],
        "columns": {
            "resource": "Advertiser", "type": "Keyword", "value": "Bid Value", "capacity": "Budget",
            "arrivals.type": "1",
        },
    })  # fmt: skip
    return _split(read_episodes(source, ADWORDS), ADWORDS, SplitSettings())


def _gap1(_seed: int) -> tuple[Task, Episodes]:
    numbers = np.array((OUTSIDE / "raw/orlib-gap/gap1.txt").read_text().split(), float)
    agents, jobs = map(int, numbers[1:3])
    problems = numbers[1:].reshape(int(numbers[0]), -1)[:, 2:]
    values, uses = problems[:, :-agents].reshape(-1, 2, agents, jobs).transpose(1, 0, 3, 2)
    episodes = from_matrices(values, problems[:, -agents:], uses)
    return _split(episodes, MATCHING, SplitSettings(validation=1, test=2))


_MOVIELENS = GeneratorSettings(
    name="types", path=str(OUTSIDE / "testsets/movielens-10x60"), options={"frequencies": "uniform"}
)
_GENERATED = {
    "gmission-10x30": (MATCHING, gmission(10, 30)),
    "gmission-10x60": (MATCHING, gmission(10, 60)),
    "gmission-var-10x60": (MATCHING, gmission(10, 60, roster="fresh")),
    "er-10x30": (MATCHING, GeneratorSettings(name="er", arrivals=30, options={"p": 0.5})),
    "triangular-10x60": (ADWORDS, GeneratorSettings(name="triangular")),
    "thick-z-10x60": (ADWORDS, GeneratorSettings(name="thick-z")),
    "movielens-10x60": (COVERAGE, _MOVIELENS),
}
SETS: dict[str, Callable[[int], tuple[Task, Episodes]]] = {
    **{name: partial(_drawn, name, *how) for name, how in _GENERATED.items()},
    "display-ads": _display_ads,
    "adwords-exercise": _adwords_exercise,
    "gap1": _gap1,
}
