"""Earlier tunings, as the cost model learns from them: configs, and how each ranked in the end.

The shipped prior, the shipped tunings of the product's own tasks and a user's journals all take this form.
"""

import functools
import json
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from matchwright.files import write_bytes
from matchwright.tuning import migrations
from matchwright.tuning.configs import Config, flatten
from matchwright.tuning.errors import TuningError, check_format
from matchwright.tuning.journal import Journal, encode, ranks_of

FORMAT, VERSION = "matchwright-memory", 2
PRIOR_FILE = Path(__file__).with_name("prior.jsonl")
Features = Mapping[str, str | float]
"""Of a task. Texts must be equal for two tasks to be alike at all, and numbers give their distance."""


@dataclass(frozen=True)
class PastTuning:
    """What one tuning found.

    Attributes:
        configs: The tuned values of each config that it tried, by dotted key.
        ranks: Of each, from 0 (worst) to 1 (best).
        task: What it tuned, for a reader.
        features: By which `recall` finds it.
        is_kin: Its keys mean what this run's keys of the same names mean. Otherwise only their roles count.
        is_finish: Its configs are mutants that went on from one checkpoint, late in its training.
    """

    configs: list[Config]
    ranks: list[float]
    task: str = ""
    features: Features = field(default_factory=dict)
    is_kin: bool = True
    is_finish: bool = False

    @staticmethod
    def of_trials(trials: Iterable[tuple[Config, int, float | None]]) -> "PastTuning":
        """From each trial's values, last step and signed score. A config ranks by how far it was kept."""
        furthest: dict[str, tuple[float, float]] = {}
        for values, step, score in trials:
            key = json.dumps(values, sort_keys=True)
            reached = (0, -math.inf) if score is None else (step, score)
            furthest[key] = max(reached, furthest.get(key, reached))
        return PastTuning(list(map(json.loads, furthest)), ranks_of(furthest.values()))

    @staticmethod
    def of_journal(journal: Journal) -> "PastTuning":
        """Failed trials are left out, since their configs are not to blame."""
        keys = set(journal.header.keys)
        return PastTuning.of_trials(
            (
                {key: value for key, value in flatten(trial.config).items() if key in keys},
                trial.stop,
                journal.merit(trial) if trial.usable else None,
            )
            for trial in journal.trials
            if trial.ending != "failed"
        )


def write_memory(path: Path, tunings: Iterable[PastTuning]) -> None:
    """Write a line for each of the `tunings`, whose configs must all have the same keys, to `path`."""
    lines = [encode({"format": FORMAT, "version": VERSION})]
    for tuning in tunings:
        keys = list(tuning.configs[0])
        rows = [
            [
                float(f"{cell:.4g}") if isinstance(cell, float) else cell
                for cell in (rank, *map(one.get, keys))
            ]
            for rank, one in zip(tuning.ranks, tuning.configs, strict=True)
        ]
        about = {"task": tuning.task, "features": tuning.features, "is_finish": tuning.is_finish}
        lines.append(encode(about | {"keys": keys, "rows": rows}))
    write_bytes(path, b"".join(lines))


def read_memory(path: Path) -> list[PastTuning]:
    """The tunings in the file at `path`."""
    try:
        first, *lines = map(json.loads, path.read_bytes().splitlines())
        if first["format"] != FORMAT:
            raise KeyError("format")
        check_format(path, first["version"], VERSION)
        tunings = []
        for line in lines:
            if first["version"] == 1:
                tuning = PastTuning.of_trials(migrations.memory_trials(line))
            else:
                configs = [dict(zip(line["keys"], row[1:], strict=True)) for row in line["rows"]]
                ranks = [row[0] for row in line["rows"]]
                tuning = PastTuning(configs, ranks, is_finish=line.get("is_finish", False))
            tunings.append(replace(tuning, task=line["task"], features=line["features"]))
    except TuningError:
        raise
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise TuningError(
            f"{path}: this is no memory of tunings, or it is damaged ({error!r}). Restore it from a copy."
        ) from error
    return tunings


@functools.cache
def shipped_prior() -> list[PastTuning]:
    """Random configs of small torch trainings. `python -m benchmarks.tuner.prior` rebuilds the file."""
    return [replace(tuning, is_kin=False) for tuning in read_memory(PRIOR_FILE)]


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


def recall(memory: Iterable[PastTuning], features: Features, count: int) -> list[PastTuning]:
    """The `count` tunings in `memory` whose tasks are nearest to `features`. The nearest comes last."""
    alike = [tuning for tuning in memory if _distance(features, tuning.features) < math.inf]
    alike.sort(key=lambda tuning: _distance(features, tuning.features))
    return alike[:count][::-1]
