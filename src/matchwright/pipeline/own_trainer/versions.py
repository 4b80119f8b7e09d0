"""A registered version: what travels with it, the proof that this is enough, and its contest."""

import ast
import re
import shutil
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from pathlib import Path

import numpy as np

from matchwright.errors import InputError
from matchwright.files import file_digest
from matchwright.layout import CHECKPOINT, JOURNAL, Layout
from matchwright.pipeline.fingerprints import own_sources, read_files
from matchwright.pipeline.history import POPULATION
from matchwright.pipeline.own_trainer.model import TunedModel, load_model, try_predicting
from matchwright.pipeline.own_trainer.stages import PREPARED, Evaluator
from matchwright.pipeline.own_trainer.user_code import call_apart, logged, logging_reads
from matchwright.pipeline.params import load_params
from matchwright.pipeline.processes import ignored_by_git
from matchwright.pipeline.task import Contest
from matchwright.pipeline.tracking.provenance import locked_hashes
from matchwright.pipeline.tracking.store import read_versioned, write_versioned
from matchwright.plugins import import_folders, pinned
from matchwright.tuning import read_journal

_ORIGIN = "origin.json"
_FINALISTS = 4


def write_version(root: Path, folder: Path) -> None:
    """Fill the new `folder` with the winner in `root`, and the hash of the data on which it was scored."""
    shutil.copytree(Layout(root).tuned, folder, ignore=shutil.ignore_patterns(POPULATION))
    write_versioned(folder / _ORIGIN, {"data": locked_hashes(root).get(PREPARED)})


def model_files(root: Path) -> list[Path]:
    """The code of the project `root`, the files that it reads unless git ignores them, and those listed."""
    params = load_params(root)
    read = [root / name for name in read_files(root, ("tune", "evaluate"))]
    code = [root / name for name in own_sources(root, params.plain())]
    return sorted({*code, *params.trainer.listed(root), *set(read) - ignored_by_git(root, read)})


def requirements(root: Path) -> list[str]:
    """What the project in `root` imports or declares, at the versions that are installed."""
    code = [path for path in model_files(root) if path.suffix == ".py"]
    own = {part.removesuffix(".py") for path in code for part in path.relative_to(root).parts}
    modules = {module for path in code for module in _imported(path)} - own - sys.stdlib_module_names
    providers = metadata.packages_distributions()
    pins = set()
    for name in {*_declared(root), *(name for module in modules for name in providers.get(module, ()))}:
        with suppress(metadata.PackageNotFoundError):
            found = metadata.distribution(name)
            # Indexes have no local versions, such as torch's +cpu.
            pins.add(f"{found.name}=={found.version.partition('+')[0]}")
    return sorted(pin for pin in pins if not pin.startswith("matchwright=="))


def _imported(path: Path) -> Iterator[str]:
    with suppress(SyntaxError, ValueError):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and not node.level:
                yield str(node.module).partition(".")[0]


def _declared(root: Path) -> list[str]:
    """Names only, since a line may hold an index's password. A library may import these unseen."""
    lines = []
    with suppress(OSError, ValueError):
        lines += (root / "requirements.txt").read_text("utf-8-sig").splitlines()
    with suppress(OSError, ValueError, KeyError):
        lines += tomllib.loads((root / "pyproject.toml").read_text("utf-8"))["project"]["dependencies"]
    return [match[1] for line in lines if (match := re.match(r"\s*(\w[\w.-]*)", line))]


def check_version(root: Path, folder: Path) -> None:
    """Raise `InputError` unless the saved model in `folder` predicts without its project."""
    trainer = load_params(root).trainer
    if trainer.predict is None:
        return
    with tempfile.TemporaryDirectory(prefix="matchwright-") as elsewhere:
        log = Path(elsewhere, "reads")
        try:
            call_apart(log.parent, trainer.predict, _predict, root, log, folder, trainer.example)
        except InputError as error:
            raise InputError(
                f"The model cannot predict outside its project, so it is not published. {error}\n"
                "If it lacks a file, list that under trainer.files in params.yaml."
            ) from None
        read = [name for name in logged(log) if not (root / name).is_relative_to(folder.parents[1])]
        if borrowed := sorted(name for name in read if (root / name).is_file()):
            raise InputError(
                f"The model reads {', '.join(borrowed[:5])} from {root}, which is not there wherever it is "
                "served, so it is not published. Use a relative path, and list the file under trainer.files."
            )


def _predict(root: Path, log: Path, folder: Path, example: object) -> None:
    model = load_model(folder)
    own = import_folders(root, str(model.predict_function).partition(":")[0])
    sys.path[:] = [place for place in sys.path if Path(place) not in own]
    with logging_reads(root, log):
        try_predicting(model, example)


def challenge(root: Path, champion: Path, record: Path) -> Contest:
    """Set the project's tuned model against the champion, in the final test if there is one.

    `record` holds a file for each model of these params that has challenged it, and gets this one's.
    """
    new, old = load_model(Layout(root).tuned), load_model(champion)
    (record / file_digest(Layout(root).tuned / CHECKPOINT)).write_text(new.trial)
    attempt = len(list(record.iterdir()))
    objective, function = new.objective, load_params(root).evaluate.function
    finalists = [_finalist_scores(folder, objective) for folder in (Layout(root).tuned, champion)]
    ours = Evaluator(function, root / PREPARED)(new).get(objective) if function else None
    if ours:
        # Edited code may load the champion's weights into another network, and so flatter the challenger.
        contests, failure = [], None
        for evaluate in dict.fromkeys([pinned(function, champion), function]):
            try:
                theirs = Evaluator(evaluate, root / PREPARED)(old).get(objective, [])
            except InputError as error:
                failure = error
                continue
            contests.append(compare_scores(new, ours, theirs, "in the final test", finalists, attempt))
        if not contests:
            return Contest(False, f"the champion cannot be evaluated on the present data ({failure})", True)
        compared = [contest for contest in contests if contest.figures] or contests
        return min(compared, key=lambda contest: contest.won)
    if (old.objective, old.direction) != (objective, new.direction):
        return Contest(False, f"the champion was tuned for {old.direction} {old.objective}", True)
    if read_versioned(champion / _ORIGIN)["data"] != locked_hashes(root).get(PREPARED):
        reason = f"their scores are from different data, and no evaluate.function gives {objective}"
        return Contest(False, f"{reason} on the new", True)
    ours, theirs = ([model.metrics[objective] or 0] for model in (new, old))
    return compare_scores(new, ours, theirs, "in tuning", finalists, attempt)


def challenge_incumbent(root: Path, record: Path) -> None:
    """A trainer's only opponent is its champion."""


def code_hash(root: Path) -> None:
    """The hash is in model.json. Editing the trainer is everyday work, and does not end a contest."""


def _finalist_scores(folder: Path, objective: str) -> list[float]:
    """The best few scores at the end of a tuning. Equal ones count once, since they may be of copies."""
    if not (folder / JOURNAL).exists():
        return []
    journal = read_journal(folder / JOURNAL)
    trials = [trial for trial in journal.trials if trial.usable and journal.header.objective == objective]
    scores: set[float] = set()
    for generation in sorted({trial.generation for trial in trials}, reverse=True):
        if len(scores) < _FINALISTS:
            scores.update(trial.score or 0.0 for trial in trials if trial.generation == generation)
    return sorted(scores, reverse=journal.header.direction == "max")[:_FINALISTS]


def compare_scores(
    new: TunedModel,
    ours: list[float],
    theirs: list[float],
    place: str,
    finalists: list[list[float]],
    attempt: int = 1,
) -> Contest:
    """A gain counts only if its interval excludes 0. That covers 95% at first, and more at each `attempt`.

    `ours` and `theirs` have a score for each example, or a single one. The noise of that is the spread of
    each tuning's best few scores, its `finalists`. `place` says where they were scored, as in "in tuning".
    """
    from scipy.stats import t

    if len(ours) != len(theirs):
        return Contest(False, f"it has {len(ours)} scores {place}, and the champion {len(theirs)}", True)
    gains = (np.array(ours) - np.array(theirs)) * (1 if new.direction == "max" else -1)
    gain, count = float(gains.mean()), len(gains)
    figures = f"{new.objective} {np.mean(ours):.4g} against {np.mean(theirs):.4g} {place}"
    if count > 1:
        freedom, variance, basis = count - 1, gains.var(ddof=1) / count, f"on {count:,} examples"
    else:
        spreads = [np.array(scores) - np.mean(scores) for scores in finalists if len(scores) > 1]
        if not spreads:
            reason = f"it has {figures}, and neither tuning has two different scores to show the noise"
            return Contest(False, reason, gain > 0, {"gain": gain})
        freedom, basis = sum(len(spread) - 1 for spread in spreads), "by the finalists' spread"
        variance = 2 * sum(spread @ spread for spread in spreads) / freedom  # of a difference of two scores
    risk = 0.05 / (attempt * (attempt + 1))  # Over all attempts, these add up to 5%.
    margin = float(t.isf(risk, freedom) * np.sqrt(variance))
    figures += (
        f" (a gain of {gain - margin:+.3g} to {gain + margin:+.3g} at {100 - 200 * risk:.4g}%, {basis})"
    )
    won = gain > margin
    if won:
        finding = "beat"
    elif gain > 0:
        finding = "did not clearly beat"
    else:
        finding = "did not beat"
    return Contest(won, f"it {finding} the champion, with {figures}", gain > 0 and not won, {"gain": gain})
