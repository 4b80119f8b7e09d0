"""A memory for the cost model: past tunings of many tasks, of which a run recalls those most like its own."""

import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from matchwright.files import write_bytes
from matchwright.tuning.configs import flatten, nest
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.journal import Header, Journal, encode
from matchwright.tuning.records import GenerationEntry, TrialEntry

FORMAT, VERSION = "matchwright-memory", 1
Features = Mapping[str, str | float]
"""Of a task. Texts must be equal for two tasks to be alike at all, and numbers give their distance."""

_HEADER_KEYS = {"objective", "direction", "seed", "population", "generations", "steps", "keys"}
_TRIAL_KEYS = ("name", "generation", "slot", "parent", "picked", "start", "stop", "ending", "score")


@dataclass(frozen=True)
class PastTuning:
    task: str  # what it was, for a reader
    features: Features
    journal: Journal


def write_memory(path: Path, tunings: Iterable[PastTuning]) -> None:
    """A line for each tuning, with no more of its journal than the cost model reads."""
    lines = [encode({"format": FORMAT, "version": VERSION})]
    for tuning in tunings:
        header, trials = tuning.journal.header, []
        for trial in tuning.journal.trials:
            values = flatten(trial.config)
            row = [getattr(trial, key) for key in _TRIAL_KEYS] + [values[key] for key in header.keys]
            trials.append([float(f"{cell:.7g}") if isinstance(cell, float) else cell for cell in row])
        run = header.model_dump(include=_HEADER_KEYS | {"sizes", "scout_steps"}, exclude_defaults=True)
        lines.append(encode({"task": tuning.task, "features": tuning.features, "run": run, "trials": trials}))
    write_bytes(path, b"".join(lines))


def read_memory(path: Path) -> list[PastTuning]:
    try:
        first, *lines = map(json.loads, path.read_bytes().splitlines())
        if first["format"] != FORMAT:
            raise KeyError("format")
        check_format(path, first["version"], VERSION)
        return [PastTuning(line["task"], line["features"], _journal(line)) for line in lines]
    except TuningError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise TuningError(
            f"{path}: this is no memory of tunings, or it is damaged ({error!r}). Restore it from a copy."
        ) from error


def _journal(line: dict[str, Any]) -> Journal:
    header, trials = Header.model_validate(line["run"]), []
    for row in line["trials"]:
        known = dict(zip(_TRIAL_KEYS, row, strict=False))
        config = nest(dict(zip(header.keys, row[len(_TRIAL_KEYS) :], strict=True)))
        trials.append(TrialEntry(**known, config=config, step=known["stop"], seed=0, evaluation_seed=0))
    generations = sorted({trial.generation for trial in trials})
    return Journal(header, [GenerationEntry(generation=number) for number in generations], trials)


def _distance(ours: Features, theirs: Features) -> float:
    if ours.keys() != theirs.keys():
        return math.inf
    gaps = []
    for key, value in ours.items():
        other = theirs[key]
        if isinstance(value, str) or isinstance(other, str):
            gaps.append(0.0 if value == other else math.inf)
        else:
            gaps.append(value - other)
    return math.hypot(*gaps)


def recall(memory: Iterable[PastTuning], features: Features, count: int) -> list[Journal]:
    """The journals of the nearest tasks, to go before a run's own history. The nearest comes last."""
    alike = [tuning for tuning in memory if _distance(features, tuning.features) < math.inf]
    alike.sort(key=lambda tuning: _distance(features, tuning.features))
    return [tuning.journal for tuning in reversed(alike[:count])]
