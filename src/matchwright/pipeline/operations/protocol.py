"""What tracking, the registry, schedules and sweeps need from a task."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from matchwright.pipeline.params_file import task_of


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

    def caption(self) -> str: ...


class TaskOperations(Protocol):
    """`root` is the project's folder, and `params` the task's own."""

    model_output: str
    """The output of the pipeline that is published, such as models/policy."""

    artifact: str
    """Its name among the logged model's artifacts."""

    model_code: str
    """The project's file that MLflow loads the model with."""

    def data_name(self, params: Any) -> str:
        """A word or two for the run's name."""

    def findings(self, reports: Path) -> Findings: ...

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
        """`record` holds what the last contest of these params against this champion left there."""

    def sweep_result(self, copy: Path) -> Any:
        """What `sweep_row` needs of a finished run."""

    def sweep_row(self, params: dict[str, Any], results: Sequence[Any]) -> SweepRow: ...


def operations_of(root: Path) -> TaskOperations:
    operations: TaskOperations = task_of(root).operations
    return operations
