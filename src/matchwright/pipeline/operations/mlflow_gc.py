"""Deleting runs and model versions from the project's own store for good, with `mlflow gc`."""

from __future__ import annotations

import io
import uuid
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

from matchwright.files import remove
from matchwright.pipeline.children import environment_variables
from matchwright.pipeline.operations.registry import Registry
from matchwright.pipeline.tracking.client import search
from matchwright.pipeline.tracking.database import compact

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion


def delete_for_good(registry: Registry, parents: list[Run], versions: list[ModelVersion]) -> None:
    """Runs and models whose files lie outside the store are left, since `mlflow gc` would delete those."""
    client, store = registry.client, registry.store

    def is_in_store(uri: str) -> bool:
        return uri.startswith("file:") and _folder(uri).resolve().is_relative_to(store.artifacts)

    for version in versions:
        client.delete_model_version(registry.name, version.version)
        remove(registry.cached_folder(version), within=store.folder)
    # A model that was registered again under another name is still in use.
    in_use = {version.source for version in client.search_model_versions(max_results=200_000)}
    unused = [version for version in versions if version.source not in in_use and is_in_store(version.source)]
    if unused:
        _collect(registry, [], [version.tags["model_id"] for version in unused])
    for version in unused:
        remove(_folder(version.source), within=store.artifacts)

    for parent in parents:  # one at a time, so that a kill leaves little that is only marked as deleted
        tags = {"mlflow.parentRunId": parent.info.run_id}
        runs = [*search(client, parent.info.experiment_id, tags, deleted_too=True), parent]
        runs = [run for run in runs if is_in_store(run.info.artifact_uri)]
        _collect(registry, [run.info.run_id for run in runs], [])
        for run in runs:
            remove(_folder(run.info.artifact_uri), within=store.artifacts)
    if parents or versions:
        compact(store)


def _collect(registry: Registry, run_ids: list[str], model_ids: list[str]) -> None:
    from mlflow.cli import gc

    client, uri = registry.client, registry.store.uri
    # Given no ids of a kind, gc empties the user's whole bin of it. So it gets a blank one of each.
    name = f"pruning-{uuid.uuid4().hex}"
    experiment = client.create_experiment(name, (registry.store.artifacts / name).as_uri())
    run_ids = [*run_ids, client.create_run(experiment).info.run_id]
    model_ids = [*model_ids, client.create_logged_model(experiment).model_id]
    for run_id in run_ids:
        client.delete_run(run_id)
    for model_id in model_ids:
        client.delete_logged_model(model_id)
    client.delete_experiment(experiment)
    arguments = ["--backend-store-uri", uri, "--experiment-ids", experiment]
    arguments += ["--run-ids", ",".join(run_ids), "--logged-model-ids", ",".join(model_ids)]
    with environment_variables({"MLFLOW_TRACKING_URI": uri}), redirect_stdout(io.StringIO()):
        gc.main(arguments, standalone_mode=False)
    remove(registry.store.artifacts / name, within=registry.store.artifacts)


def _folder(artifact_uri: str) -> Path:
    """A run's or a model's own folder, which holds the one called artifacts."""
    path = Path(url2pathname(urlsplit(artifact_uri).path))
    return path.parent if path.name == "artifacts" else path
