"""Publishing: log a run's model to MLflow, register it, and hold the contest with the champion."""

from __future__ import annotations

import base64
import hashlib
import tempfile
import zipfile
from importlib.metadata import distribution
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model

import matchwright
from matchwright.errors import InputError
from matchwright.files import remove
from matchwright.pipeline.operations.registry import (
    MODEL_HASH,
    PROJECT,
    ROLLED_BACK,
    Publication,
    Registry,
    checksums,
)
from matchwright.pipeline.params_file import load_params
from matchwright.pipeline.task import Contest
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.client import experiment_id, log, search
from matchwright.pipeline.tracking.delivery import RESULTS, experiment_name
from matchwright.pipeline.tracking.store import Store

_CONTEST = "matchwright.contest"  # a tag of the runs that added to one challenger's record
WHEEL = f"wheels/matchwright-{matchwright.__version__}-py3-none-any.whl"
"""A published model carries the installed Matchwright here, since no index has the package."""

_TAGS = "Wheel-Version: 1.0\nGenerator: matchwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def publish_now(store: Store, client: MlflowClient) -> Publication:
    """Register the project's model, and hold the contest. Safe to repeat, since a model is registered once.

    Args:
        store: The project's, whose finished run MLflow has.
        client: Connected to it.
    """
    root = store.root
    registry = Registry(store, client, load_params(root).tracking.name)
    project = registry.claim()
    task, outputs = registry.task, provenance.locked_hashes(root)
    experiment = experiment_id(client, experiment_name(registry.name))
    runs = search(client, experiment, {RESULTS: provenance.digest(outputs)})
    if not runs:
        raise registry.empty_answer("the run of these results")
    run = runs[0]

    tags = {MODEL_HASH: outputs[task.model_output], PROJECT: project}
    tags["policy"] = run.data.tags.get("selected", "")
    code = task.code_hash(root, root / task.model_output)
    if code:  # an edited plug-in leaves the model's folder as it was
        tags[MODEL_HASH] = provenance.digest([tags[MODEL_HASH], code])
    known = [
        number for number, one in registry.versions().items() if one.tags.get(MODEL_HASH) == tags[MODEL_HASH]
    ]
    version = known[0] if known else _register(registry, run, tags)
    publication = _judge(registry, run, version, code)
    log(client, run, tags={"model_version": str(version), "verdict": publication.text})
    published = f"{registry.name} {provenance.digest(outputs)}"
    store.add_receipts(published=published, verdict=publication.text, model_version=str(version))
    return publication


def _register(registry: Registry, run: Run, tags: dict[str, str]) -> int:
    client, run_id, experiment = registry.client, run.info.run_id, run.info.experiment_id
    if not registry.exists():
        client.create_registered_model(registry.name)
    begun = client.search_logged_models([experiment], f"tags.{MODEL_HASH} = '{tags[MODEL_HASH]}'")
    model = (
        begun[0] if begun else client.create_logged_model(experiment, registry.task.artifact, run_id, tags)
    )
    with tempfile.TemporaryDirectory() as scratch:
        saved = _save_model(registry, Path(scratch), Model(run_id=run_id, model_id=model.model_id))
        tags = tags | checksums(saved, registry.task.artifact)
        client.log_model_artifacts(model.model_id, str(saved))
    client.finalize_logged_model(model.model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    # The open-source registry does not keep the argument model_id.
    tags["model_id"] = model.model_id
    created = client.create_model_version(
        registry.name, model.artifact_location, run_id, tags, model_id=model.model_id
    )
    return int(created.version)


def _save_model(registry: Registry, scratch: Path, description: Model) -> Path:
    root, task = registry.store.root, registry.task
    code = root / task.model_code
    if not code.exists():
        raise InputError(f"{code} is missing. Restore it from git, or set tracking.publish to false.")
    package, saved = scratch / registry.task.artifact, scratch / "saved"
    task.package(root, package)
    mlflow.pyfunc.save_model(
        saved,
        python_model=code,
        artifacts={registry.task.artifact: str(package)},
        code_paths=task.copy_code(root, scratch / "code") or None,
        pip_requirements=[WHEEL, *task.requirements(root)],
        mlflow_model=description,
    )
    task.check_packaged(root, saved / "artifacts" / task.artifact)
    _write_wheel(saved / WHEEL)
    for cache in list(saved.rglob("__pycache__")):
        remove(cache, within=saved)
    return saved


def _judge(registry: Registry, run: Run, version: int, code: str | None) -> Publication:
    subject = f"Version {version} of {registry.name!r}"
    champion = registry.champion()
    if champion is None:
        registry.crown(version, None)
        return Publication(version, version, True, f"{subject} is the first champion.")
    present = int(champion.version)
    if present == version:
        return Publication(version, present, False, f"{subject} is the champion already.")

    contest = _kept_out(registry, run, version) or _contest(registry, run, champion, code)
    log(registry.client, run, [(f"champion/{key}", value, present) for key, value in contest.figures.items()])
    if contest.won:
        text = f"{subject} replaces version {present} as the champion: {contest.reason}."
    else:
        text = f"{subject} is registered, and version {present} stays the champion: {contest.reason}."
        if contest.is_for_the_user:
            text += f" To switch anyway: matchwright promote {version}"
    if "override.by" not in registry.version(version).tags:  # whose description is a record
        registry.client.update_model_version(registry.name, str(version), text)
    if contest.won:
        registry.crown(version, present)
    return Publication(version, version if contest.won else present, contest.won, text)


def _kept_out(registry: Registry, run: Run, version: int) -> Contest | None:
    """What was rolled back stays out, and so does whatever the same settings make of later days."""
    groups = registry.rolled_back()
    origin = {int(one.version): key for key, group in groups.items() for one in group}.get(version)
    if origin is None and groups and (settings := registry.settings_of_run(run.info.run_id)):
        origin = next((key for key in groups if registry.settings_of(groups[key][-1]) == settings), None)
    if origin is None:
        return None
    registry.tag(version, **{ROLLED_BACK: origin})  # pruning may delete the earlier ones
    if origin == version:
        return Contest(False, "it was rolled back", True)
    return Contest(False, f"it has the settings of version {origin}, which was rolled back", True)


def _contest(registry: Registry, run: Run, champion: ModelVersion, code: str | None) -> Contest:
    """The challenger is the project's params and plug-ins. Its record passes from run to run."""
    client, root = registry.client, registry.store.root
    recipe = provenance.training_recipe(load_params(root))
    key = provenance.digest([recipe, code, champion.version, champion.creation_timestamp])
    artifact = f"contest/{key}"
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch)
        earlier = search(client, run.info.experiment_id, {_CONTEST: key})
        if earlier:
            record = Path(client.download_artifacts(earlier[0].info.run_id, artifact, scratch))
        contest = registry.task.hold_contest(root, registry.model_folder(champion), record)
        if any(record.iterdir()):
            client.log_artifacts(run.info.run_id, str(record), artifact)
            log(client, run, tags={_CONTEST: key})
    return contest


def _write_wheel(target: Path) -> None:
    package, info = Path(matchwright.__file__).parent, f"matchwright-{matchwright.__version__}.dist-info"
    files = {
        path.relative_to(package.parent).as_posix(): path.read_bytes()
        for path in sorted(package.rglob("*"))
        if path.is_file() and "__pycache__" not in path.relative_to(package).parts
    }
    files[f"{info}/METADATA"] = (distribution("matchwright").read_text("METADATA") or "").encode()
    files[f"{info}/WHEEL"] = _TAGS.encode()
    record = [f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    target.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as wheel:
        for name, content in files.items():
            wheel.writestr(name, content)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
