"""Where things are in a project folder."""

from dataclasses import dataclass
from pathlib import Path

from matchwright.errors import InputError

STAGES = ("generate", "rivals", "tune", "select", "evaluate")
SPLITS = ("train", "validation", "test")
JOURNAL = "journal.jsonl"
CHECKPOINT = "checkpoint.safetensors"
PIPELINE_FLOW, TICK_FLOW = "flows.pipeline:pipeline", "flows.schedule:tick"
COPIES = ".matchwright-copies.json"  # the hashes of the flows and stages, as they were copied
NETWORK = "network"
"""The name of models/tuned among the rules."""


@dataclass(frozen=True)
class Layout:
    """The paths in one project.

    Attributes:
        root: The project's folder.
    """

    root: Path

    @property
    def params(self) -> Path:
        return self.root / "params.yaml"

    @property
    def fingerprints(self) -> Path:
        return self.root / "fingerprints.json"

    @property
    def project_id(self) -> Path:
        """Tells the project, with its clones, from others of its name on an MLflow server."""
        return self.root / "mlflow" / "project-id"

    def read_project_id(self) -> str | None:
        """None in a project that is older than ids, until it next publishes."""
        return (self.project_id.read_text().strip() or None) if self.project_id.exists() else None

    @property
    def snapshot(self) -> Path:
        """The copy of the raw input that generate reads."""
        return self.root / "snapshot"

    @property
    def history(self) -> Path:
        """What earlier runs hand to tune: journals, and the folders `start` and `replay`."""
        return self.root / "history"

    def split(self, name: str) -> Path:
        """The split `name`, which holds the folders `episodes` and, but for train, `optima`."""
        return self.root / "data" / name

    @property
    def rivals(self) -> Path:
        return self.root / "models" / "rivals"

    @property
    def tuned(self) -> Path:
        return self.root / "models" / "tuned"

    @property
    def policy(self) -> Path:
        return self.root / "models" / "policy"

    @property
    def reports(self) -> Path:
        return self.root / "reports"

    @property
    def outputs(self) -> list[Path]:
        """The folders that a run replaces whole."""
        return [self.snapshot, *map(self.split, SPLITS), self.rivals, self.tuned, self.policy, self.reports]

    @property
    def work(self) -> Path:
        """Locks, logs and unfinished work. Nothing here is a result."""
        return self.root / ".work"

    @property
    def tunings(self) -> Path:
        return self.work / "tune"

    @property
    def prefect_home(self) -> Path:
        return self.work / "prefect"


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
