"""The user's own final test of a tuned model."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from matchwright.errors import InputError
from matchwright.pipeline.own_trainer.functions import call_function, file_of
from matchwright.pipeline.own_trainer.model import TunedModel
from matchwright.pipeline.own_trainer.params import Params
from matchwright.pipeline.own_trainer.source import PREPARED
from matchwright.pipeline.run import Run

Evaluation = dict[str, list[float]]
"""By metric: a value for each example, or a single one."""


@dataclass(frozen=True)
class Evaluator:
    function: str
    data: Path

    def __call__(self, model: TunedModel) -> Evaluation:
        returned = call_function(self.function, model.checkpoint, model.config, self.data)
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
            f"{file_of(self.function)}: {self.function.partition(':')[2]} returned {returned}. Return a dict "
            'of finite numbers, or of lists with one for each example, such as {"accuracy": 0.97}.'
        )


def evaluate_model(run: Run[Params], model: TunedModel) -> Evaluation:
    """What `evaluate.function` makes of the model; nothing if there is no such function."""
    function = run.params.evaluate.function
    return Evaluator(function, run.root / PREPARED)(model) if function else {}
