"""Where things are in a project folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from matchwright.errors import InputError

SPLITS = ("train", "validation", "test")
JOURNAL = "journal.jsonl"
CHECKPOINT = "checkpoint.safetensors"
PIPELINE_FLOW, TICK_FLOW = "flows.pipeline:pipeline", "flows.schedule:tick"
COPIES = ".matchwright-copies.json"  # the hashes of the flows and stages, as they were copied
INNER_REPORTS = "reports/matchwright"  # for a folder that had a reports/ before it became a project
_NAMES_INNER = re.compile(rb"(?<![\w-])(?<![\w-]/)(?<!\.\./)reports/matchwright(?![\w.-])")  # from the root
NETWORK = "network"
"""The name of models/tuned among the rules."""


class Layout:
    """The paths in one project.

    Args:
        root: The project's folder.
    """

    def __init__(self, root: Path) -> None:
        self.root = root
        self.params = root / "params.yaml"
        self.fingerprints = root / "fingerprints.json"
        self.project_id = root / "mlflow" / "project-id"  # tells it from others of its name on a server
        self.snapshot = root / "snapshot"  # the copy of the raw input that the first stage reads
        self.history = root / "history"  # what earlier runs hand to tune
        self.rivals = root / "models" / "rivals"
        self.tuned = root / "models" / "tuned"
        self.policy = root / "models" / "policy"
        self.work = root / ".work"  # locks, logs and unfinished work, but no result
        self.tunings = self.work / "tune"
        self.prefect_home = self.work / "prefect"

    @property
    def reports(self) -> Path:
        """Where dvc.yaml has them."""
        stages = self.root / "dvc.yaml"
        is_inner = stages.is_file() and _NAMES_INNER.search(stages.read_bytes())
        return self.root / (INNER_REPORTS if is_inner else "reports")

    def outputs(self, names: Iterable[str]) -> list[Path]:
        """The folders that a run replaces whole: those `names`, and the reports."""
        return [*(self.root / name for name in names), self.reports]

    def split(self, name: str) -> Path:
        """The split `name`, which holds the folders `episodes` and, but for train, `optima`."""
        return self.root / "data" / name

    def read_project_id(self) -> str | None:
        """None in a project that is older than ids, until it next publishes."""
        return (self.project_id.read_text().strip() or None) if self.project_id.exists() else None


def find_project(folder: Path) -> Layout:
    """The project in `folder`. An `InputError` says if there is none."""
    root = folder.resolve()
    for name in ("params.yaml", "dvc.yaml"):
        if not (root / name).is_file():
            raise InputError(
                f"{root} is not a project: it has no {name}. "
                "Name a project with -C DIR, or make one with `matchwright init DIR`."
            )
    return Layout(root)
