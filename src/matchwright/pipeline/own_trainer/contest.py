"""Whether a newly tuned model should replace the champion."""

import json
import shutil
from pathlib import Path

import numpy as np

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.layout import JOURNAL, Layout
from matchwright.pipeline.own_trainer.evaluation import Evaluator
from matchwright.pipeline.own_trainer.model import TunedModel, load_model
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.params import load_params
from matchwright.pipeline.task import Contest
from matchwright.pipeline.tracking.provenance import locked_hashes
from matchwright.plugins import pinned
from matchwright.tuning import read_journal

VERSION = 1
_ORIGIN = "origin.json"
_FINALISTS = 4


def write_version(root: Path, folder: Path) -> None:
    """The model, and the hash of the data on which its score was measured."""
    shutil.copytree(Layout(root).tuned, folder)
    write_json(folder / _ORIGIN, {"version": VERSION, "data": locked_hashes(root).get(PREPARED)})


def challenge(root: Path, champion_folder: Path) -> Contest:
    """Set the project's tuned model against the champion, in the final test if there is one.

    Args:
        root: The project's folder.
        champion_folder: The local copy of the champion's version.
    """
    new, champion = load_model(Layout(root).tuned), load_model(champion_folder)
    objective, function = new.objective, load_params(root).evaluate.function
    finalists = [finalist_scores(folder, objective) for folder in (Layout(root).tuned, champion_folder)]
    ours = Evaluator(function, root / PREPARED)(new).get(objective) if function else None
    if ours:
        # Edited code may load the champion's weights into another network, and so flatter the challenger.
        contests, failure = [], None
        for evaluate in dict.fromkeys([pinned(function, champion_folder), function]):
            try:
                theirs = Evaluator(evaluate, root / PREPARED)(champion).get(objective, [])
            except InputError as error:
                failure = error
                continue
            contests.append(compare_scores(new, ours, theirs, "in the final test", finalists))
        if not contests:
            return Contest(False, f"the champion cannot be evaluated on the present data ({failure})", True)
        compared = [contest for contest in contests if contest.figures] or contests
        return min(compared, key=lambda contest: contest.won)
    if (champion.objective, champion.direction) != (objective, new.direction):
        return Contest(False, f"the champion was tuned for {champion.direction} {champion.objective}", True)
    origin = json.loads((champion_folder / _ORIGIN).read_bytes())
    check_version(champion_folder / _ORIGIN, origin["version"], VERSION)
    if origin["data"] != locked_hashes(root).get(PREPARED):
        reason = (
            f"their scores are from different data, and no evaluate.function gives {objective} on the new"
        )
        return Contest(False, reason, True)
    ours, theirs = ([model.metrics[objective] or 0] for model in (new, champion))
    return compare_scores(new, ours, theirs, "in tuning", finalists)


def finalist_scores(folder: Path, objective: str) -> list[float]:
    """The best few scores at the end of a tuning. Equal ones count once, since they may be of copies.

    Args:
        folder: A tuned model, with its journal.
        objective: The metric that is wanted. A tuning for another has no finalists.
    """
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
    new: TunedModel, ours: list[float], theirs: list[float], place: str, finalists: list[list[float]]
) -> Contest:
    """A gain counts only if its 95% interval excludes 0.

    Args:
        new: The challenger.
        ours: Its score on each example, or a single score.
        theirs: The champion's, likewise.
        place: Where they were scored, as in "in tuning".
        finalists: Each model's `finalist_scores`, whose spread is the noise of a single score.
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
    margin = float(t.ppf(0.975, freedom) * np.sqrt(variance))
    figures += f" (a gain of {gain - margin:+.3g} to {gain + margin:+.3g} at 95%, {basis})"
    won = gain > margin
    if won:
        finding = "beat"
    elif gain > 0:
        finding = "did not clearly beat"
    else:
        finding = "did not beat"
    return Contest(won, f"it {finding} the champion, with {figures}", gain > 0 and not won, {"gain": gain})
