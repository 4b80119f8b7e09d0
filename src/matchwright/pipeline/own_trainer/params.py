"""The keys of params.yaml in a project around a user's own trainer."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from matchwright.errors import InputError
from matchwright.pipeline.params import Section, TrackingSettings, WorkerParams, section
from matchwright.plugins import is_import_path
from matchwright.tuning.settings import TuneSettings


def _names_a_function(text: str) -> str:
    if not is_import_path(text):
        raise ValueError(
            f"{text!r} names no function. Write it as module:name, such as train:fit for train.py."
        )
    return text


_Function = Annotated[str, AfterValidator(_names_a_function)]


class TrainerParams(Section):
    function: _Function = Field(description="module:name of f(trial), which trains and reports.")
    predict: _Function | None = Field(
        None, description="module:name of f(checkpoint, config, inputs), which the registered model calls."
    )
    example: Any = Field(None, description="Inputs that predict must answer before a model is published.")
    files: list[str] = Field(
        default_factory=list, description="More files to publish with the model, such as vocab/*.txt."
    )

    def listed(self, root: Path) -> list[Path]:
        """The files that `files` names in the project `root`."""
        found = []
        for pattern in self.files:
            parts = Path(pattern).parts
            matches = root.glob(pattern) if parts and not {"/", ".."} & {*parts} else ()
            files = [one for path in matches for one in (path, *path.rglob("*")) if one.is_file()]
            if not (files := [path for path in files if "__pycache__" not in path.parts]):
                raise InputError(
                    f"params.yaml: trainer.files: {pattern!r} matches no file in {root}. "
                    "Give a path from the project's folder."
                )
            found += files
        return found


class DataParams(Section):
    path: str | None = Field(None, description="A file or folder; a relative path starts at the project.")
    prepare: _Function | None = Field(
        None, description="module:name of f(source, target), which fills trial.data; null copies the data."
    )


class TuneParams(TuneSettings):
    replay: bool = Field(False, description="Train once on the schedule that `run --replay` stored.")

    def for_tuner(self) -> TuneSettings:
        return TuneSettings(**{key: getattr(self, key) for key in TuneSettings.model_fields})


class EvaluateParams(Section):
    function: _Function | None = Field(
        None,
        description="module:name of f(checkpoint, config, data) -> metrics; null keeps the tuner's score.",
    )


class Params(Section):
    version: Literal[1] = Field(default=1, description="The format of this file.")
    seed: int = Field(default=0, ge=0, lt=2**32, strict=True, description="Decides the seed of every trial.")
    trainer: TrainerParams = Field(description="Your training.")
    data: DataParams = section(DataParams, "What it learns from.")
    train: dict[str, Any] = Field(
        default_factory=dict, description="The first member's trial.config; tune.space varies it."
    )
    tune: TuneParams = section(TuneParams, "Population based training.")
    evaluate: EvaluateParams = section(EvaluateParams, "The final test, which also decides the champion.")
    workers: WorkerParams = section(WorkerParams, "Where work runs. No result depends on it.")
    tracking: TrackingSettings = section(TrackingSettings, "MLflow. No result depends on it.")

    @property
    def functions(self) -> list[str]:
        named = (self.trainer.function, self.trainer.predict, self.data.prepare, self.evaluate.function)
        return [name for name in named if name]
