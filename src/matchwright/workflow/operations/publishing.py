"""Publishing, as the logger process does it: log the policy as a model, register it, and hold the contest."""

from __future__ import annotations

import shutil
import tempfile
from pathlib import Path

import mlflow.pyfunc
from mlflow import MlflowClient
from mlflow.entities import LoggedModelOutput, Run
from mlflow.entities.model_registry import ModelVersion
from mlflow.models import Model

from matchwright import __version__
from matchwright.episodes.seen import Seen
from matchwright.episodes.store import load_episodes
from matchwright.errors import InputError
from matchwright.policies.store import read_policy
from matchwright.project.contest import Contest, hold_contest
from matchwright.project.params import Params
from matchwright.workflow import history
from matchwright.workflow.layout import Layout
from matchwright.workflow.operations.registry import PLUG_INS, ROLLED_BACK, Registry, Verdict, plug_in_hash
from matchwright.workflow.params_file import load_params
from matchwright.workflow.tracking import provenance
from matchwright.workflow.tracking.client import experiment_id, log, search
from matchwright.workflow.tracking.delivery import RESULTS, experiment_name
from matchwright.workflow.tracking.store import Store

_HASH = "policy_hash"


def publish_now(store: Store, client: MlflowClient) -> Verdict:
    """Safe to repeat: a policy is registered once, whatever number of runs exported it."""
    layout, params = Layout(store.root), load_params(store.root)
    registry = Registry(store, client, params.tracking.name)
    outputs = provenance.locked_hashes(store.root)
    experiment = experiment_id(client, experiment_name(registry.name))
    run = search(client, experiment, {RESULTS: provenance.digest(outputs)})[0]

    policy_hash = outputs[provenance.POLICY]
    if code := plug_in_hash(store.root, layout.policy):  # an edited rule leaves its folder as it was
        policy_hash = provenance.digest([policy_hash, code])
    known = [number for number, one in registry.versions().items() if one.tags.get(_HASH) == policy_hash]
    version = known[0] if known else _register(registry, layout, params, run, policy_hash, code)
    verdict = _judge(registry, layout, params, run, version)
    log(client, run, tags={"model_version": str(version), "verdict": verdict.text})
    store.add_receipts(published=f"{registry.name} {provenance.digest(outputs)}", verdict=verdict.text)
    return verdict


def _register(
    registry: Registry, layout: Layout, params: Params, run: Run, policy_hash: str, code: str | None
) -> int:
    client, run_id = registry.client, run.info.run_id
    if not registry.exists():
        client.create_registered_model(registry.name)
    tags = {_HASH: policy_hash, "policy": run.data.tags.get("selected", "")}
    if code:
        tags[PLUG_INS] = code
    begun = client.search_logged_models([run.info.experiment_id], f"tags.{_HASH} = '{policy_hash}'")
    model = begun[0] if begun else client.create_logged_model(run.info.experiment_id, "policy", run_id, tags)
    with tempfile.TemporaryDirectory() as scratch:
        policy, saved = Path(scratch, "policy"), Path(scratch, "model")
        shutil.copytree(layout.policy, policy)
        _seen(layout, params).save(policy)
        mlflow.pyfunc.save_model(
            saved,
            python_model=_model_code(layout),
            artifacts={"policy": str(policy)},
            code_paths=[str(path) for path in provenance.own_modules(layout.root)] or None,
            pip_requirements=[f"matchwright=={__version__}"],
            mlflow_model=Model(run_id=run_id, model_id=model.model_id),
        )
        for cache in list(saved.rglob("__pycache__")):
            shutil.rmtree(cache)
        client.log_model_artifacts(model.model_id, str(saved))
    client.finalize_logged_model(model.model_id, "READY")
    if not (run.outputs and run.outputs.model_outputs):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    tags["model_id"] = model.model_id  # the open-source registry does not keep the argument
    created = client.create_model_version(
        registry.name, model.artifact_location, run_id, tags, model_id=model.model_id
    )
    return int(created.version)


def _model_code(layout: Layout) -> Path:
    if not (path := layout.root / "mlflow" / "policy_model.py").exists():
        raise InputError(f"{path} is missing. Restore it from git, or set tracking.publish to false.")
    return path


def _seen(layout: Layout, params: Params) -> Seen:
    """Weights that began as an earlier champion's have learned from its episodes too."""
    seen = Seen.read(history.start_folder(layout.root))
    if params.data.is_log:  # a generator's splits are independent streams
        for split in ("train", "validation"):
            seen |= Seen.of(load_episodes(layout.split(split) / "episodes"))
    return seen


def _judge(registry: Registry, layout: Layout, params: Params, run: Run, version: int) -> Verdict:
    subject = f"Version {version} of {registry.name!r}"
    if (champion := registry.champion()) is None:
        registry.crown(version, None)
        return Verdict(version, version, True, f"{subject} is the first champion.")
    present = int(champion.version)
    if present == version:
        return Verdict(version, present, False, f"{subject} is the champion already.")
    if ROLLED_BACK in registry.client.get_model_version(registry.name, str(version)).tags:
        return Verdict(
            version, present, False, f"{subject} was rolled back, so version {present} stays the champion."
        )

    contest = _contest(layout, registry, champion, params.seed)
    if test := contest.test:
        figures = {"gain": test.difference, "low": test.low, "high": test.high, "p": test.p}
        figures |= {"episodes": test.episodes, "left_out": contest.left_out}
        log(registry.client, run, [(f"champion/{key}", value, present) for key, value in figures.items()])
    if contest.won:
        text = f"{subject} replaces version {present} as the champion: {contest.reason}."
    else:
        text = f"{subject} is registered, and version {present} stays the champion: {contest.reason}."
        if contest.is_for_the_user:
            text += f" To switch anyway: matchwright rollback --to {version}"
    registry.client.update_model_version(registry.name, str(version), text)
    if contest.won:
        registry.crown(version, present)
    return Verdict(version, version if contest.won else present, contest.won, text)


def _contest(layout: Layout, registry: Registry, version: ModelVersion, seed: int) -> Contest:
    new, test = read_policy(layout.policy), load_episodes(layout.split("test") / "episodes")
    folder = registry.policy_folder(version)
    try:
        if registry.has_edited_code(version):
            return Contest(False, "the champion's plug-in was edited, so it cannot be played as it was", True)
        champion, seen = read_policy(folder), Seen.read(folder)
    except InputError as error:
        return Contest(False, f"the champion cannot be loaded ({error})", True)
    return hold_contest(new, champion, test, seen | Seen.read(history.start_folder(layout.root)), seed)
