"""Frees the disk of old runs. What the workspace, a commit or the champion needs always stays."""

from __future__ import annotations

import io
import time
import uuid
from contextlib import redirect_stdout
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import urlsplit
from urllib.request import url2pathname

import httpx

from matchwright.files import remove
from matchwright.layout import Layout
from matchwright.pipeline.dvc_adapter import collect_garbage
from matchwright.pipeline.operations.reruns import SWEEP_SUFFIX
from matchwright.pipeline.prefect_server import prefect_server
from matchwright.pipeline.processes import environment_variables, idle_project, project_lock
from matchwright.pipeline.registry import MODEL_HASH, REPLACED, Registry, open_registry
from matchwright.pipeline.tracking.client import search
from matchwright.pipeline.tracking.outbox import (
    INPUT_PREFIX,
    OUTPUT_PREFIX,
    RECORD,
    RESULTS,
    Record,
    experiment_name,
    read_records,
)
from matchwright.pipeline.tracking.provenance import digest, locked_hashes
from matchwright.pipeline.tracking.store import compact

if TYPE_CHECKING:
    from mlflow.entities import Run
    from mlflow.entities.model_registry import ModelVersion

_MOST_EXPERIMENTS = 50_000  # MLflow's limit for one page
_KEPT_IN_DVC = (INPUT_PREFIX, f"{OUTPUT_PREFIX}models/")
"""A rerun needs only the inputs. Models are small and slow to make, but each run's data/ is a whole log."""


def prune(root: Path, keep: int, *, dry_run: bool = False) -> list[str]:
    """Delete old runs from MLflow, DVC's cache and Prefect. Returns a line for each.

    The newest `keep` finished runs stay, and as many of sweeps.
    """
    layout = Layout(root)
    with project_lock(root, "sweep"), idle_project(root), open_registry(root) as registry:
        records = read_records(registry.store)
        kept, old, since = _sort_runs(registry, keep)
        versions = _old_versions(registry, kept)
        place = registry.store.shared_place
        if place:
            lines = [f"MLflow: nothing, since others may share {place}"]
        else:
            lines = [f"MLflow: {len(old)} runs with their trials, and {len(versions)} model versions"]
            if not dry_run:
                _delete_for_good(registry, old, versions)

        lines.append(f"DVC: {_prune_dvc(registry, old, records, dry_run=dry_run)}")
        lines.append(f"Prefect: {_prune_prefect(root, since, dry_run=dry_run)} flow runs")
        needed = {(root / record.tuning).resolve() for record in records if record.tuning}
        leftovers = [path for path in layout.tunings.glob("*") if path.resolve() not in needed]
        leftovers += layout.work.glob("sweep")
        lines.append(f"Unfinished work that no run would resume: {len(leftovers)} folders")
        if not dry_run:
            for folder in leftovers:
                remove(folder, within=layout.work)
    return lines


def _sort_runs(registry: Registry, keep: int) -> tuple[list[Run], list[Run], datetime]:
    """The parent runs to keep and to drop, and the time since which every run of the project is kept."""
    name = experiment_name(registry.name)
    wanted: set[str | None] = set()
    runs, since = [], datetime.fromtimestamp(0, UTC)
    for experiment in filter(None, map(registry.client.get_experiment_by_name, (name + SWEEP_SUFFIX, name))):
        parents = search(registry.client, experiment.experiment_id, {RECORD: None})
        # With MLFLOW_EXPERIMENT_NAME, other projects may log to the same experiment.
        parents = [run for run in parents if run.data.params.get("tracking.name") == registry.name]
        finished = [run.info.start_time for run in parents if RESULTS in run.data.tags]
        oldest = finished[keep - 1] if len(finished) >= keep else 0
        wanted.update(run.info.run_id for run in parents if run.info.start_time >= oldest)
        runs += parents
        if experiment.name == name:
            since = datetime.fromtimestamp(oldest / 1000, UTC)
    present = digest(locked_hashes(registry.store.root))
    wanted.update([run.info.run_id for run in runs if run.data.tags.get(RESULTS) == present][:1])
    wanted.update(version.run_id for version in _protected_versions(registry))
    wanted.update([run.data.tags.get("matchwright.tuned_in") for run in runs if run.info.run_id in wanted])
    kept = [run for run in runs if run.info.run_id in wanted]
    return kept, [run for run in runs if run.info.run_id not in wanted], since


def _protected_versions(registry: Registry) -> list[ModelVersion]:
    """Those with any alias, and the one that a rollback would go to."""
    model, champion = registry.model(), registry.champion()
    numbers = set(map(int, model.aliases.values())) if model else set()
    if champion and REPLACED in champion.tags:
        numbers.add(int(champion.tags[REPLACED]))
    return [version for number, version in registry.versions().items() if number in numbers]


def _old_versions(registry: Registry, kept: list[Run]) -> list[ModelVersion]:
    needed = {run.data.tags.get("model_version") for run in kept}
    needed.update(str(version.version) for version in _protected_versions(registry))
    ours = [version for version in registry.versions().values() if MODEL_HASH in version.tags]
    return [version for version in ours if str(version.version) not in needed]


def _delete_for_good(registry: Registry, parents: list[Run], versions: list[ModelVersion]) -> None:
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
        _mlflow_gc(registry, [], [version.tags["model_id"] for version in unused])
    for version in unused:
        remove(_folder(version.source), within=store.artifacts)

    for parent in parents:  # one at a time, so that a kill leaves little that is only marked as deleted
        tags = {"mlflow.parentRunId": parent.info.run_id}
        runs = [*search(client, parent.info.experiment_id, tags, deleted_too=True), parent]
        runs = [run for run in runs if is_in_store(run.info.artifact_uri)]
        _mlflow_gc(registry, [run.info.run_id for run in runs], [])
        for run in runs:
            remove(_folder(run.info.artifact_uri), within=store.artifacts)
    if parents or versions:
        compact(store)


def _mlflow_gc(registry: Registry, run_ids: list[str], model_ids: list[str]) -> None:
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


def _prune_dvc(registry: Registry, old: list[Run], records: list[Record], *, dry_run: bool) -> str:
    """Runs under an earlier tracking.name are not ours to drop, so they keep their data too."""
    client, store = registry.client, registry.store
    others = store.receipts_of_others()
    if others:
        return (
            "nothing, since runs on another MLflow server may need its cache. Set MLFLOW_TRACKING_URI to the "
            f"one in use, and give up the others by deleting {', '.join(map(str, others))}"
        )
    dropped = {run.info.run_id for run in old}
    hashes = {md5 for record in records for md5 in (record.inputs | record.outputs).values()}
    for experiment in client.search_experiments(max_results=_MOST_EXPERIMENTS):
        for run in search(client, experiment.experiment_id, {RECORD: None}):
            tags = {} if run.info.run_id in dropped else run.data.tags
            hashes.update(md5 for key, md5 in tags.items() if key.startswith(_KEPT_IN_DVC))
    size = collect_garbage(store.root, hashes, dry_run=dry_run)
    if size is None:
        return "nothing, since other projects may share its cache"
    return f"{size / 1e6:,.1f} MB of its cache"


def _prune_prefect(root: Path, since: datetime, *, dry_run: bool) -> int:
    """Through the project's own server, which also deletes a flow run's tasks and logs."""
    if not since.timestamp() or not (Layout(root).prefect_home / "prefect.db").exists():
        return 0
    ended = {"type": {"any_": ["COMPLETED", "FAILED", "CRASHED", "CANCELLED"]}}
    query = {"flow_runs": {"expected_start_time": {"before_": since.isoformat()}, "state": ended}}
    with prefect_server(root) as url, httpx.Client(base_url=url, trust_env=False, timeout=120) as api:
        count: int = _ask(api, "POST", "/flow_runs/count", query).json()
        while not dry_run and (page := _ask(api, "POST", "/flow_runs/filter", query).json()):
            for run in page:
                _ask(api, "DELETE", f"/flow_runs/{run['id']}")
    return count


def _ask(api: httpx.Client, method: str, path: str, body: object = None) -> httpx.Response:
    """The server answers 503 while it is still deleting the last flow run's logs from SQLite."""
    for attempt in range(10):
        reply = api.request(method, path, json=body)
        if reply.status_code != 503:
            break
        time.sleep(0.05 * 2**attempt)
    if reply.is_error and (method, reply.status_code) != ("DELETE", 404):
        raise ConnectionError(f"the project's Prefect server answered {reply.status_code}. Prune again.")
    return reply
