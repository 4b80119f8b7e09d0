"""The end of a run: register its model, hold the contest, and make up for what an earlier run could not."""

from __future__ import annotations

import base64
import hashlib
import os
import re
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.metadata import distribution
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import matchwright
from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.pipeline.params import load_params
from matchwright.pipeline.progress import say
from matchwright.pipeline.registry import MODEL_HASH, PROJECT, ROLLED_BACK, Registry, checksums, open_registry
from matchwright.pipeline.run import Run
from matchwright.pipeline.task import Contest
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.client import experiment_id, log, search
from matchwright.pipeline.tracking.outbox import RESULTS, experiment_name, read_records
from matchwright.pipeline.tracking.runs import Tracker, is_caught_up, track_present_results
from matchwright.pipeline.tracking.store import (
    Store,
    TrackingError,
    database_file,
    mend_paths,
    version_numbers,
)

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities import Run as LoggedRun
    from mlflow.models import Model

_CONTEST = "matchwright.contest"  # a tag of the runs that added to one challenger's record
_INCUMBENT = "matchwright.incumbent_contest"  # and to its record against the incumbent
WHEEL = f"wheels/matchwright-{matchwright.__version__}-py3-none-any.whl"
"""A published model carries the installed Matchwright here, since no index has the package."""

_TAGS = "Wheel-Version: 1.0\nGenerator: matchwright\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
_OWED = "publishing-is-owed"
_MARKDOWN_SIGNS = r"[\\`*_\[\]<>&#|!~]"  # escaped, so that a user's names stay text


class PublishError(RuntimeError):
    """The results are made, but MLflow did not take them."""


class Publication(NamedTuple):
    """What publishing did."""

    version: int  # of the run's model
    champion: int | None  # afterwards
    text: str  # the same for the user, with the reason


def publish_run(run: Run[Any]) -> str:
    """Register the run's model in MLflow, and make it the champion if it beats the present one.

    Args:
        run: One whose stages are done.

    Returns:
        The backtest's verdict, what publishing did and a link to the MLflow run, as Markdown.
    """
    run.stop_workers()
    if run.before_publish:
        run.before_publish()
    with run.timings.of("publish"):
        publication = run.tracking and _publish(run.tracking)
    if publication:
        say(f"publish: {publication.text}")
    has_report = (run.layout.reports / "metrics.json").exists()
    verdict = has_report and run.task.findings(run.task.results(run.layout.reports)).verdict
    sentences = filter(None, [verdict, publication and publication.text])
    paragraphs = [re.sub(_MARKDOWN_SIGNS, r"\\\g<0>", str(sentence)) for sentence in sentences]
    if run.tracking and run.tracking.link:
        paragraphs.append(f"[The run in MLflow]({run.tracking.link})")
    return "\n\n".join(paragraphs)


def _publish(tracker: Tracker) -> Publication | None:
    """None if publishing is off, or if MLflow is down. The user has then been warned."""
    store = tracker.store
    if not load_params(store.root).tracking.publish:
        return None
    write_bytes(store.folder / _OWED, b"")
    if not tracker.finish():
        return None
    with warnings.catch_warnings(record=True):  # MLflow advises the authors of models, past any filter.
        publication = tracker.attempt(lambda client: publish_now(store, client))
    if publication:
        remove(store.folder / _OWED, within=store.folder)
    return publication


def check_published(root: Path) -> None:
    """Raise `PublishError` at the end of a run in `root`, whose warnings have given the cause."""
    store = Store(root.resolve())
    is_owed = (store.folder / _OWED).exists() and load_params(root).tracking.publish
    if is_owed or any(record.status == "FINISHED" for record in read_records(store)):
        raise PublishError(
            f"the results are made, but MLflow at {store.shown_uri} did not take them. Run again to publish."
        )


def catch_up(root: Path, *, publishing: bool = True) -> Publication | None:
    """For a project with no stale stage: log whatever is not yet, and with `publishing` publish it."""
    store, tracking = Store(root.resolve()), load_params(root).tracking
    publishing = publishing and tracking.publish
    if publishing:
        store.check_registry()
    if store.is_local:
        mend_paths(store)
    is_done = is_caught_up(root, publishing=publishing) and "MLFLOW_RUN_ID" not in os.environ
    if is_done and (not publishing or _is_still_registered(store, tracking.name)):
        remove(store.folder / _OWED, within=store.folder)
        return None
    tracker = track_present_results(root)
    if publishing:
        return _publish(tracker)
    tracker.finish()
    return None


def _is_still_registered(store: Store, name: str) -> bool:
    """The receipts cannot know that someone deleted the model, or put a backup in the store's place."""
    file = database_file(store.registry_uri)
    if file:
        numbers = version_numbers(file, name)
    else:
        try:
            with open_registry(store.root) as registry:
                numbers = list(registry.versions())
        except TrackingError as error:
            say(f"warning: {error} The present results were published there before.")
            return True
    version = store.receipts().get("model_version")
    return int(version) in numbers if version else bool(numbers)


def publish_now(store: Store, client: MlflowClient) -> Publication:
    """Register the project's model, and hold the contest. Safe to repeat: a model is registered once."""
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
    code = task.versions().code_hash(root)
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


def _register(registry: Registry, run: LoggedRun, tags: dict[str, str]) -> int:
    from mlflow.entities import LoggedModelOutput
    from mlflow.models import Model

    client, run_id, experiment = registry.client, run.info.run_id, run.info.experiment_id
    if registry.model() is None:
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
    import mlflow.pyfunc

    root, task, versions = registry.store.root, registry.task, registry.task.versions()
    code = root / task.model_code
    if not code.exists():
        raise InputError(f"{code} is missing. Restore it from git, or set tracking.publish to false.")
    package, saved = scratch / task.artifact, scratch / "saved"
    versions.write_version(root, package)
    for path in versions.model_files(root):
        write_bytes(scratch / "code" / path.relative_to(root), path.read_bytes())
    mlflow.pyfunc.save_model(
        saved,
        python_model=code,
        artifacts={task.artifact: str(package)},
        code_paths=sorted(map(str, scratch.glob("code/*"))) or None,
        pip_requirements=[WHEEL, *versions.requirements(root)],
        mlflow_model=description,
    )
    versions.check_version(root, saved / "artifacts" / task.artifact)
    _write_wheel(saved / WHEEL)
    for cache in list(saved.rglob("__pycache__")):
        remove(cache, within=saved)
    return saved


def _judge(registry: Registry, run: LoggedRun, version: int, code: str | None) -> Publication:
    subject = f"Version {version} of {registry.name!r}"
    champion = registry.champion()
    present = None if champion is None else int(champion.version)
    if present == version:
        return Publication(version, present, f"{subject} is the champion already.")
    root, versions = registry.store.root, registry.task.versions()
    with _record(registry, run, _INCUMBENT, [code]) as record:
        contest = versions.challenge_incumbent(root, record)
    if contest:
        log(registry.client, run, [(f"incumbent/{key}", value, 0) for key, value in contest.figures.items()])
    if champion is not None:
        if not (against_champion := _kept_out(registry, run, version)):
            sides = [code, champion.version, champion.creation_timestamp]
            with _record(registry, run, _CONTEST, sides) as record:
                against_champion = versions.challenge(root, registry.model_folder(champion), record)
        figures = against_champion.figures.items()
        log(registry.client, run, [(f"champion/{key}", one, int(champion.version)) for key, one in figures])
        if contest is None or contest.won or not against_champion.won:  # It has to beat both.
            contest = against_champion
    if contest is None:
        registry.crown(version, None)
        return Publication(version, version, f"{subject} is the first champion.")

    if contest.won:
        rank = "is the first champion" if champion is None else f"replaces version {present} as the champion"
        text = f"{subject} {rank}: {contest.reason}."
    else:
        stays = "there is no champion yet" if champion is None else f"version {present} stays the champion"
        text = f"{subject} is registered, and {stays}: {contest.reason}."
        if contest.is_for_the_user:
            text += f" To switch anyway: matchwright promote {version}"
    if "override.by" not in registry.version(version).tags:  # whose description is a record
        registry.client.update_model_version(registry.name, str(version), text)
    if contest.won:
        registry.crown(version, present)
    return Publication(version, version if contest.won else present, text)


def _kept_out(registry: Registry, run: LoggedRun, version: int) -> Contest | None:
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


@contextmanager
def _record(registry: Registry, run: LoggedRun, tag: str, sides: list[object]) -> Iterator[Path]:
    """A folder that passes from run to run, while the params and these `sides` of a contest stay."""
    client = registry.client
    key = provenance.digest([provenance.training_recipe(load_params(registry.store.root)), *sides])
    artifact = f"contest/{key}"
    with tempfile.TemporaryDirectory() as scratch:
        record = Path(scratch)
        earlier = search(client, run.info.experiment_id, {tag: key})
        if earlier:
            record = Path(client.download_artifacts(earlier[0].info.run_id, artifact, scratch))
        yield record
        if any(record.iterdir()):
            client.log_artifacts(run.info.run_id, str(record), artifact)
            log(client, run, tags={tag: key})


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
