"""The generate stage: episodes, their splits, and the hindsight optima of those held out."""

import numpy as np

from matchwright.episodes import generators
from matchwright.episodes.arrays import Episodes, Splits
from matchwright.episodes.splits import split_episodes
from matchwright.episodes.store import save_episodes
from matchwright.episodes.tables import read_episodes
from matchwright.files import atomic_folder
from matchwright.project.steps.snapshot import reading_snapshot
from matchwright.simulator.optimum import Optima, save_optima, solve_optima
from matchwright.workflow.layout import SPLITS
from matchwright.workflow.run import Run

_CHUNKS = 32


def make_splits(run: Run) -> Splits:
    """Read the snapshot of the log and split it, or else generate episodes."""
    if run._splits is None:
        with reading_snapshot(run.root, run.params.data) as data:
            if data.is_log:
                episodes = read_episodes(data.tables, run.problem, run.root)
                run._splits = split_episodes(episodes, data.split, run.params.seed)
            else:
                run._splits = generators.generate_splits(
                    data.generator, run.problem, run.params.seed, run.root
                )
    return run._splits


def store_splits(run: Run, splits: Splits) -> None:
    """Solve the optima of validation and test on the workers, and write data/."""
    optima = {name: _solve(run, getattr(splits, name)) for name in ("validation", "test")}
    for name in SPLITS:
        with atomic_folder(run._layout.split(name)) as draft:
            save_episodes(getattr(splits, name), draft / "episodes")
            if name in optima:
                save_optima(optima[name], draft / "optima")
    run._splits = None
    sizes = ", ".join(f"{len(getattr(splits, name)):,} {name}" for name in SPLITS)
    run._note(f"{run.problem}; episodes: {sizes}")


def _solve(run: Run, episodes: Episodes) -> Optima:
    chunks = np.array_split(np.arange(len(episodes)), min(len(episodes), _CHUNKS))
    calls = [(episodes.take(chunk), run.problem) for chunk in chunks]
    return Optima.join(run._workers.map(solve_optima, calls))
