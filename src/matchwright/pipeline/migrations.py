"""Opens what earlier releases left in a project and in its registry."""

from __future__ import annotations

import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.pipeline.tracking.client import find_run
from matchwright.pipeline.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion


def was_made_by(store: Store, client: MlflowClient, version: ModelVersion) -> bool:
    """Whether a version is this project's, where one of the two is older than the projects' ids.

    It is if git has the project at the commit of the version's run. Without that history, the project must
    have published to the model, and from the same commit.

    Args:
        store: The project's.
        client: Of the registry that holds `version`.
        version: The oldest of its model.
    """
    commit = _commit_of(client, version)
    if commit and _has_project_at(store.root, commit):
        return True
    receipts = store.receipts()
    if receipts.get("published", "").rpartition(" ")[0] != version.name:
        return False
    last = receipts.get("model_version")
    if not commit or not last or not _has_project_at(store.root, "HEAD"):
        return True
    return _commit_of(client, client.get_model_version(version.name, last)) == commit


def _commit_of(client: MlflowClient, version: ModelVersion) -> str | None:
    run = find_run(client, version.run_id) if version.run_id else None
    return run.data.tags.get("mlflow.source.git.commit") if run else None


def _has_project_at(root: Path, commit: str) -> bool:
    command = ["git", "cat-file", "-e", "--end-of-options", f"{commit}:./params.yaml"]
    try:
        return subprocess.run(command, cwd=root, capture_output=True).returncode == 0
    except FileNotFoundError:
        return False
