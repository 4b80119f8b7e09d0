"""The tuned model as a folder: the winner's checkpoint, and model.json with its config and score."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from matchwright.errors import InputError
from matchwright.files import write_json
from matchwright.formats import check_version
from matchwright.layout import CHECKPOINT
from matchwright.pipeline.own_trainer.functions import load_function

if TYPE_CHECKING:
    from matchwright.tuning import TuneResult

VERSION = 1
FILE = "model.json"
_FORMAT = "matchwright-tuned-model"


@dataclass(frozen=True)
class TunedModel:
    checkpoint: bytes = field(repr=False)
    config: dict[str, Any]
    trial: str
    objective: str
    direction: str
    metrics: dict[str, float | None]  # what the winner last reported
    predict_function: str | None

    def predict(self, inputs: Any) -> Any:
        if self.predict_function is None:
            raise InputError(
                "This model has no predict function. Load its `checkpoint` and `config` into your network, "
                "or set trainer.predict in params.yaml and run again."
            )
        return load_function(self.predict_function)(self.checkpoint, self.config, inputs)


def save_model(result: TuneResult, predict: str | None, code: str, folder: Path) -> None:
    """`code` is a hash of the user's, which makes edited code a new version even if it trains the same."""
    best, header = result.best, result.journal.header
    content = {
        "format": _FORMAT,
        "version": VERSION,
        "config": best.config,
        "trial": best.name,
        "objective": header.objective,
        "direction": header.direction,
        "metrics": best.metrics,
        "predict": predict,
        "code": code,
    }
    write_json(folder / FILE, content)


def load_model(folder: Path | str) -> TunedModel:
    """From a project's models/tuned, or from the artifact of a registered version."""
    path = Path(folder, FILE)
    try:
        content = json.loads(path.read_bytes())
        check_version(path, content["version"], VERSION)
        described = [
            content[key] for key in ("config", "trial", "objective", "direction", "metrics", "predict")
        ]
        return TunedModel(Path(folder, CHECKPOINT).read_bytes(), *described)
    except InputError:
        raise
    except (FileNotFoundError, NotADirectoryError, ValueError, LookupError, TypeError) as error:
        raise InputError(f"{folder} holds no tuned model ({error!r}). Name one like models/tuned.") from None
