"""Opens what earlier releases left in a project and in its registry."""

from __future__ import annotations

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from safetensors.numpy import load_file

from matchwright.files import write_bytes
from matchwright.layout import JOURNAL, Layout
from matchwright.pipeline.fingerprints import digest, file_digests, plug_in_sources
from matchwright.pipeline.processes import git
from matchwright.pipeline.snapshots import read_manifest
from matchwright.pipeline.task import task_for
from matchwright.pipeline.tracking.client import find_run
from matchwright.pipeline.tracking.provenance import read_yaml
from matchwright.pipeline.tracking.store import Store

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

RELEASED_COPIES = {
    "dvc.yaml": {"0d6002764ea3f140", "5e6c383bbf3bc172", "ae346a846d928586"},
    "flows/__init__.py": {"a9596e5da00e01c7"},
    "flows/pipeline.py": {"4c2b432d8c958ce8", "cf1f3056087c0be6", "dcadc9c7e07ef06b"},
    "flows/schedule.py": {"95a97bc5891e1d52"},
    "flows/steps.py": {"0acb1a4e05f9caea"},
    "flows/tuning.py": {"e104e0349e665f50", "e143dc9839eb07d0"},
    "mlflow/MLproject": {"1c148b560f03bdf4"},
    "mlflow/policy_model.py": {"05ed973a589ab90b", "206adad3d3e6680f"},
    "mlflow/trainer_model.py": {"0fef7462392a12c9"},
    "stages/__init__.py": {"673d09ecd9c6de55"},
    "stages/evaluate.py": {"45cbfe23091b847f", "4b49afa1600154f6", "b501d4d80121e7df"},
    "stages/generate.py": {"89d78d2b5210208b", "a9c0c95f568ccd4c"},
    "stages/prepare.py": {"53ba2e8b458a4511"},
    "stages/rivals.py": {"67b94cbab343f69a", "ad431ed58de63908"},
    "stages/select.py": {"ca77c7b558b5c460", "d0ed00cabd50be59"},
    "stages/tune.py": {"1806b7ed6555b963", "f2d1aaadb6f28539"},
}
"""The hashes of what 7125e88 and 8918009 copied into a project. Later releases record their own there."""


def has_whole_log(root: Path) -> bool:
    """Whether the snapshot in `root` is of a release that copied a log with all its columns."""
    manifest = read_manifest(Layout(root).snapshot)
    return "today" in manifest and "columns" not in manifest and bool(manifest["paths"])


def was_made_by(store: Store, client: MlflowClient, version: ModelVersion) -> bool:
    """Whether a model's oldest `version` is this project's, where one of the two is older than the ids.

    It is if git has the project at the commit of the version's run. Without that history, the project must
    have published to the model, and from the same commit.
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
    return git(root, "cat-file", "-e", "--end-of-options", f"{commit}:./params.yaml").returncode == 0


def keep_released_tuning(layout: Layout, params: Any) -> None:
    """Name the unfinished tuning of an earlier release for its inputs alone, and not for its code.

    Call this while fingerprints.json and data/ are as that release left them.
    """
    if not any(layout.tunings.glob("[0-9a-f]" * 16)) or not layout.fingerprints.exists():
        return
    task, written, plain = task_for(params), read_yaml(layout.params), params.plain()
    settings = [_as_written(written.get(key), plain[key]) for key in ("seed", *task.code["tune"].sections)]
    code = read_yaml(layout.fingerprints).get("tune")
    inputs = file_digests(layout.root, [*map(layout.root.joinpath, task.training_data), layout.history])
    for named in (settings, dict(zip(("seed", *task.code["tune"].sections), settings, strict=True))):
        folder = layout.tunings / digest({"settings": json.dumps([named, code]).encode(), **inputs})
        if not (folder / JOURNAL).exists() or (kept := _released_tuning(layout, params)).exists():
            continue
        first, _, rest = (folder / JOURNAL).read_bytes().partition(b"\n")
        if (header := json.loads(first))["version"] <= 2:
            header["run"]["fingerprint"] = kept.name  # the identity under which the tuner takes it up
            write_bytes(folder / JOURNAL, json.dumps(header).encode() + b"\n" + rest)
            folder.rename(kept)


def unfinished_released_tuning(layout: Layout, params: Any) -> Path | None:
    """The folder of that tuning, if the project at `layout` has one for these `params`."""
    if not any(layout.tunings.glob("released-*")):
        return None
    folder = _released_tuning(layout, params)
    return folder if folder.exists() else None


def _released_tuning(layout: Layout, params: Any) -> Path:
    """Where that tuning is, if it was made from the present `params`, data, plug-ins and history."""
    task, written = task_for(params), read_yaml(layout.params)
    settings = [written.get(key) for key in ("seed", *task.code["tune"].sections)]
    parts = plug_in_sources(layout.root, settings) | file_digests(layout.root, [layout.history])
    for folder in map(layout.root.joinpath, task.training_data):
        parts |= _logged_columns(folder) or file_digests(layout.root, [folder])
    return layout.tunings / f"released-{digest({'settings': repr(settings).encode(), **parts})}"


def _logged_columns(split: Path) -> dict[str, bytes]:
    """Those that the log itself gives. This release adds others to the same episodes, such as their clock."""
    file = split / "episodes" / "episodes.safetensors"
    arrays = load_file(file) if file.exists() else {}
    logged = ("arrival_start", "capacity", "edge_resource", "value", "use", "time", "trip_value")
    return {f"{split.name}/{name}": arrays[name].astype(float).tobytes() for name in logged if name in arrays}


def _as_written(written: Any, present: Any) -> Any:
    """The present values of the keys that the file has: without those added since, and with those removed."""
    if not (isinstance(written, dict) and isinstance(present, dict)):
        return present
    return {key: _as_written(value, present.get(key, value)) for key, value in written.items()}
