"""Tries a trainer before a project is made around it. This runs in a worker, in a scratch folder."""

import os
import sys
from pathlib import Path

from matchwright.errors import InputError
from matchwright.pipeline.own_trainer.functions import check_functions, file_of
from matchwright.pipeline.own_trainer.preparation import fill
from matchwright.pipeline.own_trainer.source import PREPARED, copied_files
from matchwright.pipeline.own_trainer.training import OwnTrainer
from matchwright.pipeline.params_file import parse_params
from matchwright.tuning import TrialResult, Tuner, TuningError, run_trial

_FEW_STEPS, _MOST_SECONDS = 2, 30.0


def rehearse(folder: Path, params_text: str) -> list[str]:
    """Raises InputError for a trainer that could not be tuned. Returns notes for the user."""
    os.chdir(folder)
    sys.path.insert(0, str(folder))
    params = parse_params(params_text)
    check_functions(params.functions)
    (folder / PREPARED).mkdir()
    fill(folder / PREPARED, copied_files(folder), params.data.prepare)
    trainer, file = OwnTrainer(params.trainer.function, folder / PREPARED), file_of(params.trainer.function)

    def first_trial(steps: int) -> TrialResult:
        settings = params.tune.for_tuner().model_copy(update={"steps": steps, "timeout": _MOST_SECONDS})
        try:
            return run_trial(trainer, Tuner(settings, params.plain()["train"], seed=params.seed).ask()[0])
        except TuningError as error:
            raise InputError(f"params.yaml: tune.{error}") from None

    result = first_trial(min(_FEW_STEPS, params.tune.steps))
    if (result.mistake or result.entry.ending == "failed") and not result.retry:
        result = first_trial(params.tune.steps)  # It may report only every so many steps.
    if result.mistake:
        raise InputError(f"{file}: {_in_flags(result.mistake)}")
    if result.retry:
        return [
            f"{file}: a first trial had not ended after {_MOST_SECONDS:g} s, so its reports are unchecked."
        ]
    if result.entry.ending == "failed":
        lines = str(result.entry.traceback).replace(f"{folder}{os.sep}", "").splitlines()
        own = next((number for number, line in enumerate(lines) if f'File "{file}"' in line), len(lines) - 1)
        raise InputError("\n".join([f"{file}: a first trial failed.", *lines[own:]]))
    return []


def _in_flags(mistake: str) -> str:
    if mistake.startswith("objective:"):
        return f"tune.{mistake} Name it with -S tune.objective=NAME, and -S tune.direction=min for a loss."
    return mistake
