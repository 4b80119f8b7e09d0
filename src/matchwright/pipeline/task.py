"""What the workflow needs to know of the thing that a project trains.

There are two tasks: matching (`matchwright.project`) and a user's own trainer (`matchwright.own_trainer`).
They are loaded by name, so the workflow imports neither.
"""

from __future__ import annotations

import pkgutil
from collections.abc import Callable, Collection, Container, Mapping, Sequence
from dataclasses import dataclass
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


class Task(Protocol):
    @property
    def params(self) -> type[BaseModel]:
        """The keys of params.yaml. All tasks have seed, data, train, tune, workers and tracking."""

    @property
    def run(self) -> Callable[[Path, Any], Any]:
        """Makes the `Run` that its stages are given, from the project's folder and params."""

    @property
    def code(self) -> Mapping[str, StageCode]:
        """By key of fingerprints.json."""

    @property
    def worker_stages(self) -> Collection[str]:
        """If one is stale, the workers start at once. Under `dvc repro`, each begins with `check`."""

    @property
    def operations(self) -> Any:
        """How its results are logged, registered and set against the champion."""

    @property
    def warm_up(self) -> Callable[[Path], None]:
        """What each worker does with the project's folder while the servers start."""

    def outputs(self, root: Path) -> list[Path]:
        """The folders that a run replaces whole."""

    def source(self, params: Any) -> Source: ...

    def check(self, run: Any, stale: Collection[str]) -> None:
        """Raise InputError for what cannot work, before any of the `stale` stages starts."""

    def training(self, run: Any) -> Training: ...

    def training_data(self, root: Path) -> list[Path]:
        """The folders that the trainer reads."""

    def copy_start(self, source: Path, target: Path) -> None:
        """Fill history/start from the folder of an earlier model."""

    def verdict(self, root: Path) -> str:
        """The result in a few sentences; empty if there is no report."""

    def print_results(self, root: Path) -> None:
        """What `run` ends with."""


def task_name(sections: Container[str]) -> str:
    """The package of the task whose params.yaml has the top-level keys `sections`."""
    return "own_trainer" if "trainer" in sections else "matching"


def task_with(sections: Container[str]) -> Task:
    """The task whose params.yaml has the top-level keys `sections`."""
    task: Task = pkgutil.resolve_name(f"matchwright.pipeline.{task_name(sections)}.task:TASK")
    return task
