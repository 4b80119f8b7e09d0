"""The generate stage: episodes, their splits, and the hindsight optima of those held out."""

from collections.abc import Mapping

from matchwright.bounds import Optima, save_optima
from matchwright.data import generators
from matchwright.data.arrays import Episodes, Splits
from matchwright.data.splits import split_episodes
from matchwright.data.store import save_episodes
from matchwright.evaluation.progress import solve_in_parts
from matchwright.files import atomic_folder, write_json
from matchwright.layout import SPLITS
from matchwright.pipeline.matching.params import Params
from matchwright.pipeline.matching.snapshot import reading_snapshot
from matchwright.pipeline.matching.stored import WALK_FILE, describe_walk
from matchwright.pipeline.run import Run
from matchwright.readers import LOGS, read_episodes


def make_splits(run: Run[Params]) -> Splits:
    """Read the snapshot of the log and split it, or else generate episodes. A run does so only once."""
    if "splits" not in run.memo:
        with reading_snapshot(run.root, run.params) as data:
            if data.is_log:
                episodes = read_episodes(data.tables, run.problem, run.root)
                made = split_episodes(episodes, data.split, run.params.seed)
            else:
                made = generators.generate_splits(
                    data.generator, run.problem, run.params.seed, run.root, logs=LOGS
                )
        run.memo["splits"] = made
    splits: Splits = run.memo["splits"]
    return splits


def solve_hindsight(run: Run[Params], episodes: Episodes) -> Optima:
    """Each episode's optimum, or a bound on it, solved on the workers."""
    return solve_in_parts(episodes, run.problem, run.workers.map)


def store_splits(run: Run[Params], splits: Splits, optima: Mapping[str, Optima] | None = None) -> None:
    """Write data/. The optima of validation and test are solved here, unless they are given."""
    if optima is None:
        optima = {name: solve_hindsight(run, getattr(splits, name)) for name in ("validation", "test")}
    for name in reversed(SPLITS):
        with atomic_folder(run.layout.split(name)) as draft:
            save_episodes(getattr(splits, name), draft / "episodes")
            if name in optima:
                save_optima(optima[name], draft / "optima")
            if name == "validation" and splits.blocks:
                write_json(draft / WALK_FILE, describe_walk(run.layout, splits.blocks))
    run.memo.pop("splits", None)
    sizes = ", ".join(f"{len(getattr(splits, name)):,} {name}" for name in SPLITS)
    run.note(f"{run.problem}; episodes: {sizes}{', to walk forward through' if splits.blocks else ''}")
