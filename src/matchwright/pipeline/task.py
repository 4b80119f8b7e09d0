"""What the pipeline needs to know of the thing that a project trains.

There are two tasks: `pipeline.matching` and `pipeline.own_trainer`. They are loaded by name, so the rest of
the pipeline imports neither. Throughout, `root` is the project's folder, and `params` the task's own.
"""

from __future__ import annotations

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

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

    library: tuple[str, ...]  # folders and files of the package, with all that they import
    sections: tuple[str, ...]  # of params.yaml, whose plug-ins count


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
    selected: str  # the policy or the trial
    verdict: str


@dataclass(frozen=True)
class SweepRow:
    """One setting of a sweep, over its seeds."""

    params: dict[str, Any]  # the swept keys but for the seed
    figures: dict[str, Any]  # for --json
    cells: dict[str, str]  # for the table, by heading
    caption: str


class Task(ABC):
    """What a project trains, as the stages, the flow and the commands see it."""

    params: type[BaseModel]  # All tasks have seed, data, train, tune, workers and tracking.
    code: Mapping[str, StageCode]  # by key of fingerprints.json
    worker_stages: tuple[str, ...]  # If one is stale, the workers start at once.
    templates: str  # the folder of its own flows and stages, in the checkout
    outputs: tuple[str, ...]  # the folders that a run replaces whole, besides the reports
    training_data: tuple[str, ...]  # those that the trainer reads
    model_output: str  # the one that is published
    artifact: str  # its name among the logged model's artifacts
    model_code: str  # the project's file that MLflow loads it with
    which_days: Mapping[str, Any]  # the keys of `data` that only say which days are read, for `exclude`

    @abstractmethod
    def common_keys(self, params: Any) -> Collection[str]:
        """The dotted keys, besides those of every task, that a new project's params.yaml shows."""

    @abstractmethod
    def source(self, params: Any) -> Source:
        """The input that `params` name."""

    @abstractmethod
    def warm_up(self, root: Path) -> None:
        """What each worker does while the servers start."""

    @abstractmethod
    def check(self, run: Any, stale: Collection[str]) -> None:
        """Raise InputError for what cannot work, before any of the `stale` stages starts."""

    @abstractmethod
    def training(self, run: Any) -> Training:
        """What the tune stage of `run` tunes."""

    @abstractmethod
    def copy_start(self, source: Path, target: Path) -> None:
        """Fill `target`, which is history/start, from the earlier model in the folder `source`."""

    @abstractmethod
    def data_name(self, params: Any) -> str:
        """A word or two for the run's name."""

    @abstractmethod
    def results(self, reports: Path) -> Any:
        """The metrics.json in the folder `reports`."""

    @abstractmethod
    def findings(self, results: Any) -> Findings:
        """What MLflow and Prefect show of the `results`."""

    @abstractmethod
    def print_results(self, root: Path) -> None:
        """What `run` ends with."""

    @abstractmethod
    def sweep_row(self, params: dict[str, Any], results: Sequence[Any]) -> SweepRow:
        """From the `results` of each seed."""

    @abstractmethod
    def versions(self) -> Versions:
        """The module that packages and judges the task's models."""


class Versions(Protocol):
    """A task's model as a version in the registry."""

    def write_version(self, root: Path, folder: Path) -> None:
        """Write the model to the new `folder`, with all that a later contest must know of it."""

    def model_files(self, root: Path) -> list[Path]:
        """What the model needs of the project."""

    def requirements(self, root: Path) -> list[str]:
        """What it needs installed, besides Matchwright."""

    def check_version(self, root: Path, folder: Path) -> None:
        """Raise InputError if the model in `folder`, saved for MLflow, could not be served."""

    def code_hash(self, root: Path) -> str | None:
        """Of the project's own code that the model runs, unless its folder shows that."""

    def challenge(self, root: Path, champion: Path, record: Path) -> Contest:
        """Set the model against the local copy of the `champion`.

        The folder `record` has what the last contest of these params against this champion left there.
        """

    def challenge_incumbent(self, root: Path, record: Path) -> Contest | None:
        """The same against what the user runs today. None if the project names nothing else."""


def task_with(sections: Container[str]) -> Task:
    """The task whose params.yaml has the top-level keys `sections`."""
    package = "own_trainer" if "trainer" in sections else "matching"
    task: Task = pkgutil.resolve_name(f"matchwright.pipeline.{package}.task:TASK")
    return task


def task_for(params: BaseModel) -> Task:
    """The task that `params` are of."""
    return task_with(type(params).model_fields)
