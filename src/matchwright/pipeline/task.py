"""What the pipeline needs to know of the thing that a project trains.

There are two tasks: `pipeline.matching` and `pipeline.own_trainer`. They are loaded by name, so the rest of
the pipeline imports neither. Throughout, `root` is the project's folder, and `params` the task's own.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Protocol

if TYPE_CHECKING:
    from pydantic import BaseModel

    from matchwright.tuning import Trial, TuneResult, TuneSettings
    from matchwright.tuning.memory import PastTuning


@dataclass(frozen=True)
class Training:
    """What the tune stage tunes, and how it stores the winner."""

    trainer: Callable[[Trial], object]  # each worker receives a copy
    settings: TuneSettings
    config: Mapping[str, Any]  # the first member's
    export: Callable[[TuneResult, Path], None]  # adds files to the checkpoint and the journal
    schedule: Sequence[dict[str, Any]] = ()  # under tune.replay, the config of each generation
    start: bytes | Path | None = None  # a checkpoint for the first generation to go on from
    valid: Callable[[dict[str, Any]], Any] | None = None  # raises for a config that cannot train
    memory: Sequence[PastTuning] = ()  # tunings of other tasks, which go before those in history/
    file: str | None = None  # the user's own, which messages then name


@dataclass(frozen=True)
class StageCode:
    """The code that decides a stage's result."""

    modules: tuple[str, ...]  # of the library; what they import counts too
    sections: tuple[str, ...]  # of params.yaml, whose defaults and plug-ins count


class Source(Protocol):
    """The raw input that params.yaml names. Stages read only its copy in snapshot/."""

    @property
    def id(self) -> str:
        """Differs between params that name different files."""

    @property
    def names_files(self) -> bool:
        """False where the data is generated."""

    def files(self, root: Path) -> list[Path]:
        """The input as it is now. Raises InputError if it is not there."""

    def is_copied(self, root: Path) -> bool:
        """Whether snapshot/ holds this input, as it was at some time."""

    def copy(self, root: Path, files: list[Path], project: Path | None = None) -> None:
        """Make snapshot/ a copy of `files`, in `project` if that is not the one at `root`."""


@dataclass(frozen=True)
class Contest:
    """Whether a new model should replace the champion."""

    won: bool
    reason: str  # a clause about the new model
    is_for_the_user: bool = False  # no further evidence can settle it
    figures: dict[str, float | None] = field(default_factory=dict)  # logged as champion/NAME


@dataclass(frozen=True)
class Findings:
    """What a finished run's MLflow page shows of its reports."""

    metrics: dict[str, float | None]
    tags: dict[str, str]
    description: str


class SweepRow(Protocol):
    """A dataclass: one setting of a sweep, over its seeds."""

    __dataclass_fields__: ClassVar[dict[str, Any]]

    @property
    def params(self) -> dict[str, Any]: ...

    def cells(self) -> dict[str, str]:
        """The row's figures by heading."""

    def caption(self) -> str:
        """What the figures are."""


class Task(Protocol):
    """What a project trains, as the stages, the flow and the commands see it."""

    model_output: str
    """The output of the pipeline that is published, such as models/policy."""

    artifact: str
    """Its name among the logged model's artifacts."""

    model_code: str
    """The project's file that MLflow loads the model with."""

    which_days: Mapping[str, Any]
    """The keys of `data` that only say which days are read, as Pydantic's `exclude` takes them."""

    @property
    def params(self) -> type[BaseModel]:
        """The keys of params.yaml. All tasks have seed, data, train, tune, workers and tracking."""

    @property
    def code(self) -> Mapping[str, StageCode]:
        """By key of fingerprints.json."""

    @property
    def worker_stages(self) -> Collection[str]:
        """If one is stale, the workers start at once. Under `dvc repro`, each begins with `check`."""

    @property
    def warm_up(self) -> Callable[[Path], None]:
        """What each worker does with the project's folder while the servers start."""

    def outputs(self, root: Path) -> list[Path]:
        """The folders that a run replaces whole."""

    def common_keys(self, params: Any) -> Collection[str]:
        """The dotted keys, besides those of every task, that a new project's params.yaml shows."""

    def source(self, params: Any) -> Source:
        """The input that `params` name."""

    def check(self, run: Any, stale: Collection[str]) -> None:
        """Raise InputError for what cannot work, before any of the `stale` stages starts."""

    def training(self, run: Any) -> Training:
        """What the tune stage of `run` tunes."""

    def training_data(self, root: Path) -> list[Path]:
        """The folders that the trainer reads."""

    def copy_start(self, source: Path, target: Path) -> None:
        """Fill `target`, which is history/start, from the earlier model in the folder `source`."""

    def verdict(self, root: Path) -> str:
        """The result in a few sentences; empty if there is no report."""

    def print_results(self, root: Path) -> None:
        """What `run` ends with."""

    def data_name(self, params: Any) -> str:
        """A word or two for the run's name."""

    def findings(self, reports: Path) -> Findings:
        """Read from the folder `reports`."""

    def package(self, root: Path, folder: Path) -> None:
        """Write the model to the new `folder`, with all that a later contest must know of it."""

    def copy_code(self, root: Path, target: Path) -> list[str]:
        """Copy what the model needs of the project to the new folder `target`. Returns its top entries."""

    def requirements(self, root: Path) -> list[str]:
        """What the model needs installed, besides Matchwright."""

    def check_packaged(self, root: Path, folder: Path) -> None:
        """Raise InputError if the model in `folder`, saved for MLflow, could not be served."""

    def code_hash(self, root: Path, folder: Path) -> str | None:
        """Of the project's own code that the model in `folder` runs, if there is any."""

    def hold_contest(self, root: Path, champion: Path, record: Path) -> Contest:
        """Set the project's model against the champion.

        Args:
            root: The project's folder.
            champion: The local copy of the champion's model.
            record: A folder with what the last contest of these params against this champion left there.
        """

    def face_incumbent(self, root: Path, record: Path) -> Contest | None:
        """As `hold_contest`, against what the user runs today. None if the project names nothing else."""

    def sweep_result(self, copy: Path) -> Any:
        """What `sweep_row` needs of the finished run in the folder `copy`."""

    def sweep_row(self, params: dict[str, Any], results: Sequence[Any]) -> SweepRow:
        """One line of a sweep's table.

        Args:
            params: The swept keys but for the seed, with their values.
            results: A `sweep_result` for each seed.
        """


def task_name(sections: Container[str]) -> str:
    """The package of the task whose params.yaml has the top-level keys `sections`."""
    return "own_trainer" if "trainer" in sections else "matching"


def task_with(sections: Container[str]) -> Task:
    """The task whose params.yaml has the top-level keys `sections`."""
    task: Task = pkgutil.resolve_name(f"matchwright.pipeline.{task_name(sections)}.task:TASK")
    return task


def task_for(params: BaseModel) -> Task:
    """The task that `params` are of."""
    return task_with(type(params).model_fields)
