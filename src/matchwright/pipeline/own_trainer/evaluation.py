"""The user's own final test of a tuned model, and its figures in reports/metrics.json."""

import json
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Self

import numpy as np

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.pipeline.own_trainer.functions import call_apart, call_function, file_of
from matchwright.pipeline.own_trainer.model import TunedModel, load_model
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.reads import StageReads, logging_reads
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.run import Run
from matchwright.pipeline.tracking.runs import share_store
from matchwright.plugins import unpinned

VERSION = 1
FILE = "metrics.json"
Evaluation = dict[str, list[float]]
"""By metric: a value for each example, or a single one."""


@dataclass(frozen=True)
class Evaluator:
    """Tests a model, in a process of its own.

    Attributes:
        function: The user's. If it is pinned, the copy that was stored with the model runs.
        data: The project's prepared/.
        log: Takes what the function reads in the project.
    """

    function: str
    data: Path
    log: Path | None = None

    def __call__(self, model: TunedModel) -> Evaluation:
        stored = model.code if self.function != unpinned(self.function) else None
        return call_apart(stored or self.data.parent, self.function, self._evaluate, model.folder)

    def _evaluate(self, folder: Path) -> Evaluation:
        model = load_model(folder)
        share_store(self.data.parent)
        with logging_reads(self.data.parent, self.log) if self.log else nullcontext():
            returned = call_function(unpinned(self.function), model.checkpoint, model.config, self.data)
        if not isinstance(returned, Mapping):
            raise self._mistake(f"a {type(returned).__name__}")
        return {str(metric): self._numbers(metric, values) for metric, values in returned.items()}

    def _numbers(self, metric: object, values: object) -> list[float]:
        try:
            numbers = np.array(values.tolist() if hasattr(values, "tolist") else values, float, ndmin=1)
        except (TypeError, ValueError):
            numbers = np.array([])
        if numbers.ndim != 1 or not len(numbers) or not np.isfinite(numbers).all():
            raise self._mistake(f"{values!r:.60} for {metric!r}")
        return list(numbers.tolist())

    def _mistake(self, returned: str) -> InputError:
        return InputError(
            f"{file_of(self.function)}: {unpinned(self.function).partition(':')[2]} returned {returned}. "
            'Return a dict of finite numbers, or of lists with one for each example, as in {"loss": 0.2}.'
        )


def evaluate_model(run: Run[Params], model: TunedModel) -> Evaluation:
    """What the `evaluate.function` of `run` makes of `model`; nothing if there is no such function."""
    function, reads = run.params.evaluate.function, StageReads(run, "evaluate")
    reads.log.touch()
    evaluation = Evaluator(function, run.root / PREPARED, reads.log)(model) if function else {}
    reads.note()
    return evaluation


@dataclass(frozen=True)
class Results:
    """What reports/metrics.json holds."""

    objective: str
    trial: str  # the winner
    trials: int
    tuning: dict[str, float | None]  # what the winner last reported
    evaluation: dict[str, float]  # the means of the user's evaluate

    @property
    def score(self) -> float:
        """The final test's if there is one, since the best of many trials flatters itself."""
        return self.evaluation.get(self.objective, self.tuning[self.objective] or 0.0)

    @property
    def verdict(self) -> str:
        best = self.tuning[self.objective]
        text = f"In tuning, the best of {self.trials:,} trials, {self.trial}, "
        text += f"reached {self.objective} {best:.4g}."
        if self.evaluation:
            figures = ", ".join(f"{metric} {value:.4g}" for metric, value in self.evaluation.items())
            text += f" In the final test: {figures}."
        return text

    def write(self, reports: Path) -> None:
        write_json(reports / FILE, {"version": VERSION, **asdict(self)})

    @classmethod
    def read(cls, reports: Path) -> Self:
        try:
            content = json.loads((reports / FILE).read_bytes())
            check_version(reports / FILE, content.pop("version"), VERSION)
            return cls(**content)
        except InputError:
            raise
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InputError(f"{reports / FILE} is damaged ({error!r}). Delete it, and run again.") from None
