"""Runs a past MLflow run again from its own params, code and input, and compares DVC's hashes."""

from __future__ import annotations

import json
import re
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.pipeline.copies import upgrade
from matchwright.pipeline.operations.dvc_cache import copy_out, inside, start_dvc
from matchwright.pipeline.operations.registry import CHAMPION, Registry, open_registry
from matchwright.pipeline.operations.scratch import run_copy
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.client import find_run
from matchwright.pipeline.tracking.delivery import RESULTS
from matchwright.pipeline.tracking.record import RUN_NAME
from matchwright.pipeline.tracking.store import read_versioned

if TYPE_CHECKING:
    from mlflow.entities import Run


@dataclass(frozen=True)
class Reproduction:
    run_id: str
    outputs: dict[str, tuple[str, str | None]]  # DVC's hash then and now, by path
    changes: list[str]  # what differs around the project, and might explain a difference

    @property
    def identical(self) -> bool:
        return all(then == now for then, now in self.outputs.values())

    def __str__(self) -> str:
        width = max(map(len, self.outputs))
        lines = [
            f"{path:{width}}  {then[:12]}  " + ("identical" if then == now else f"DIFFERS: {now!s:.12}")
            for path, (then, now) in self.outputs.items()
        ]
        lines += [f"Changed since: {change}" for change in self.changes]
        lines.append(
            f"The result is {'identical to' if self.identical else 'NOT identical to'} run {self.run_id}."
        )
        return "\n".join(lines)


def reproduce(root: Path, run_id: str, into: Path | None = None) -> Reproduction:
    """Every stage is computed anew, in `into` or a temporary folder."""
    if into and into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise InputError(f"--into: {into} is not an empty folder. Name a new one.")
    with tempfile.TemporaryDirectory(prefix="matchwright-") as scratch:
        with open_registry(root) as registry:
            run = _find_run(registry, run_id)
            copy = Path(registry.client.download_artifacts(run.info.run_id, "project", scratch))
            hashes = read_versioned(
                Path(registry.client.download_artifacts(run.info.run_id, "hashes.json", scratch))
            )
        for path in json.loads(run.data.tags.get(provenance.LEFT_OUT, "[]")):
            if not inside(root, path).is_file():
                raise InputError(
                    f"Run {run.info.run_id} used {path}, which git ignores, so MLflow has no copy. "
                    "Put it back into the project."
                )
            write_bytes(inside(copy, path), inside(root, path).read_bytes())
        for path, md5 in hashes["inputs"].items():
            target = inside(copy, path)
            if not target.exists() and not copy_out(root, md5, target):
                raise InputError(
                    f"Run {run.info.run_id} read {path} ({md5}), which is not in DVC's cache or "
                    "remote. Run this where the run was made, or `dvc push` its commit from there."
                )
        upgrade(copy)  # the run may be of an earlier release
        start_dvc(copy)
        if into:
            shutil.copytree(copy, into, dirs_exist_ok=True)
            copy = into.resolve()
        code_then = provenance.read_yaml(copy / "fingerprints.json")
        own_store = dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"))
        run_copy(copy, own_store | {RUN_NAME: f"rerun of {run.info.run_id}"})
        now, code_now = provenance.locked_hashes(copy), provenance.read_yaml(copy / "fingerprints.json")

    changes = [f"the code of stage {stage}" for stage in code_then if code_then[stage] != code_now.get(stage)]
    for name, version in provenance.environment().items():
        then = run.data.tags.get(f"environment.{name}", version)
        if then != version:
            changes.append(f"{name}, from {then} to {version}")
    outputs = {path: (md5, now.get(path)) for path, md5 in hashes["outputs"].items()}
    return Reproduction(run.info.run_id, outputs, changes)


def _find_run(registry: Registry, run_id: str) -> Run:
    if run_id == CHAMPION:
        champion = registry.champion()
        if champion is None:
            raise InputError(f"{registry.name!r} has no champion yet. Run `matchwright run` first.")
        run_id = champion.run_id
    if not re.fullmatch(r"[0-9a-f]{32}", run_id) or not (run := find_run(registry.client, run_id)):
        raise InputError(
            f"MLflow at {registry.store.shown_uri} has no run {run_id!r}. "
            "Give `champion`, or a run's whole id, which `matchwright ui` shows."
        )
    if "trial" in run.data.tags:
        run = registry.client.get_run(run.data.tags["mlflow.parentRunId"])
    if RESULTS not in run.data.tags:
        raise InputError(
            f"Run {run.info.run_id} is {run.info.status} and has no results of the pipeline to compare with. "
            "Give a pipeline run that finished."
        )
    return run
