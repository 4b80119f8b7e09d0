"""Whether a newly tuned model should replace the champion."""

import json
import shutil
from pathlib import Path

import numpy as np

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.layout import Layout
from matchwright.pipeline.operations.protocol import Contest
from matchwright.pipeline.own_trainer.evaluation import Evaluator
from matchwright.pipeline.own_trainer.model import TunedModel, load_model
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.tracking.provenance import locked_hashes

VERSION = 1
_ORIGIN = "origin.json"


def write_version(root: Path, folder: Path) -> None:
    """The model, and the hash of the data on which its score was measured."""
    shutil.copytree(Layout(root).tuned, folder)
    write_json(folder / _ORIGIN, {"version": VERSION, "data": locked_hashes(root).get(PREPARED)})


def challenge(root: Path, champion_folder: Path) -> Contest:
    new, champion = load_model(Layout(root).tuned), load_model(champion_folder)
    objective, function = new.objective, load_params(root).evaluate.function
    if function:
        evaluate = Evaluator(function, root / PREPARED)
        ours = evaluate(new).get(objective)
        if ours:
            try:
                theirs = evaluate(champion).get(objective, [])
            except InputError as error:
                return Contest(False, f"the present code cannot evaluate the champion ({error})", True)
            return compare_scores(new, ours, theirs, "in the final test")
    if (champion.objective, champion.direction) != (objective, new.direction):
        return Contest(False, f"the champion was tuned for {champion.direction} {champion.objective}", True)
    origin = json.loads((champion_folder / _ORIGIN).read_bytes())
    check_version(champion_folder / _ORIGIN, origin["version"], VERSION)
    if origin["data"] != locked_hashes(root).get(PREPARED):
        reason = (
            f"their scores are from different data, and no evaluate.function gives {objective} on the new"
        )
        return Contest(False, reason, True)
    return compare_scores(new, [new.metrics[objective] or 0], [champion.metrics[objective] or 0], "in tuning")


def compare_scores(new: TunedModel, ours: list[float], theirs: list[float], place: str) -> Contest:
    """With a score for each example, a gain counts only if its 95% interval excludes 0."""
    from scipy.stats import t

    if len(ours) != len(theirs):
        return Contest(False, f"it has {len(ours)} scores {place}, and the champion {len(theirs)}", True)
    gains = (np.array(ours) - np.array(theirs)) * (1 if new.direction == "max" else -1)
    gain, count = float(gains.mean()), len(gains)
    figures = f"{new.objective} {np.mean(ours):.4g} against {np.mean(theirs):.4g} {place}"
    margin = 0.0
    if count > 1:
        margin = float(t.ppf(0.975, count - 1) * gains.std(ddof=1) / np.sqrt(count))
        figures += f" (a gain of {gain - margin:+.3g} to {gain + margin:+.3g} at 95%, on {count:,} examples)"
    won = gain > margin
    if won:
        finding = "beat"
    elif gain > 0:
        finding = "did not clearly beat"
    else:
        finding = "did not beat"
    return Contest(won, f"it {finding} the champion, with {figures}", figures={"gain": gain})
