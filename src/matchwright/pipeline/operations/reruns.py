"""Running a copy of a project, which leaves the project as it is: to reproduce a past run, or for a sweep."""

from __future__ import annotations

import itertools
import json
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from rich.table import Table
from rich.text import Text
from ruamel.yaml import YAML, YAMLError

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.dvc_adapter import cache_folder, copy_out, inside, start_dvc
from matchwright.pipeline.params import changed_text, load_params, parse_params, read_text, task_of
from matchwright.pipeline.processes import (
    interrupt_when_parent_leaves,
    project_lock,
    run_child,
)
from matchwright.pipeline.progress import exiting_on_errors, interruptible, say
from matchwright.pipeline.registry import CHAMPION, Registry, open_registry
from matchwright.pipeline.runner import run_project
from matchwright.pipeline.scaffold import check_copies, upgrade
from matchwright.pipeline.task import Source, SweepRow
from matchwright.pipeline.tracking import provenance
from matchwright.pipeline.tracking.client import connect, find_run
from matchwright.pipeline.tracking.outbox import RESULTS, RUN_NAME, experiment_name
from matchwright.pipeline.tracking.provenance import project_files
from matchwright.pipeline.tracking.store import Store, read_versioned

if TYPE_CHECKING:
    from mlflow.entities import Run

SWEEP_SUFFIX = " sweeps"
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Reproduction:
    """The outputs of a past run beside those of its rerun."""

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
        lines.append(f"The result is {'' if self.identical else 'NOT '}identical to run {self.run_id}.")
        return "\n".join(lines)


def reproduce(root: Path, run_id: str, into: Path | None = None) -> Reproduction:
    """Compute every stage of a past run anew, from its own params, code and input.

    `run_id` is that of an MLflow run or of one of its trials, or `champion`. The rerun is kept only `into` a
    new folder.
    """
    if into and into.exists() and (not into.is_dir() or any(into.iterdir())):
        raise InputError(f"--into: {into} is not an empty folder. Name a new one.")
    with tempfile.TemporaryDirectory(prefix="matchwright-") as scratch:
        with open_registry(root) as registry:
            run = _find_run(registry, run_id)
            copy = Path(registry.client.download_artifacts(run.info.run_id, "project", scratch))
            registry.client.download_artifacts(run.info.run_id, "hashes.json", scratch)
        hashes = read_versioned(Path(scratch, "hashes.json"))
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
        provenance.lend_files(root, copy)
        code_then = provenance.read_yaml(copy / "fingerprints.json")
        own_store = dict.fromkeys(("MLFLOW_TRACKING_URI", "MLFLOW_REGISTRY_URI"))
        _run_copy(copy, own_store | {RUN_NAME: f"rerun of {run.info.run_id}"})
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


def parse_axes(assignments: Sequence[str]) -> dict[str, list[Any]]:
    """The values by dotted key, from `assignments` such as seed=0,1,2."""
    axes: dict[str, list[Any]] = {}
    for assignment in assignments:
        key, _, text = assignment.partition("=")
        try:
            values = YAML(typ="safe", pure=True).load(f"[{text}]")
            distinct = {json.dumps(value) for value in values}
        except (YAMLError, TypeError, ValueError):
            values = []
        if not values or not all(key.split(".")):
            raise InputError(f"sweep: {assignment!r} lists no values. Write KEY=A,B,..., as in seed=0,1,2.")
        if key in axes or len(distinct) < len(values):
            raise InputError(f"sweep: {assignment!r} repeats a key or a value. Give each once.")
        axes[key] = values
    return axes


def sweep(root: Path, axes: dict[str, list[Any]]) -> list[SweepRow]:
    """Run every combination of some params, and return a row for each, pooled over the seeds.

    Runs share the project's DVC cache, so no stage runs twice and an interrupted sweep goes on.
    """
    settings = [
        dict(zip(axes, values, strict=True))
        for values in itertools.islice(itertools.product(*axes.values()), _MOST_RUNS + 1)
    ]
    if len(settings) > _MOST_RUNS:
        raise InputError(f"sweep: the values make more than {_MOST_RUNS:,} runs. Give fewer.")
    check_copies(root)
    base = read_text(root)
    texts = [changed_text(base, setting) for setting in settings]
    all_params = [parse_params(text) for text in texts]
    store, task = Store(root), task_of(root)
    environment = {
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_EXPERIMENT_NAME": experiment_name(load_params(root).tracking.name) + SWEEP_SUFFIX,
    }
    groups: dict[str, list[Any]] = {}
    with project_lock(root, "sweep"):
        copy = _copy_project(root)
        snapshot_of = None
        for number, (setting, text, params) in enumerate(zip(settings, texts, all_params, strict=True), 1):
            shown = " ".join(f"{key}={_text(value)}" for key, value in setting.items())
            say(f"Run {number} of {len(settings)}: {shown}")
            write_bytes(copy.params, text.encode())
            source = task.source(params)
            # Copied no more often than it must be, or a growing log would differ from run to run.
            if params.data != snapshot_of or not source.is_copied(copy.root):
                _snapshot(root, source, copy)
                snapshot_of = params.data
            _run_copy(copy.root, environment | {RUN_NAME: shown})
            group = json.dumps({key: value for key, value in setting.items() if key != "seed"})
            groups.setdefault(group, []).append(task.results(copy.reports))
    return [task.sweep_row(json.loads(group), results) for group, results in groups.items()]


def _copy_project(root: Path) -> Layout:
    layout, store = Layout(root), Store(root)
    copy = Layout(layout.work / "sweep")
    for stale in (*project_files(copy.root), *filter(Path.is_symlink, copy.root.rglob("*"))):
        remove(stale, within=layout.work)
    for path in project_files(root):
        write_bytes(copy.root / path.relative_to(root), path.read_bytes())
    provenance.lend_files(root, copy.root)
    remove(copy.history, within=layout.work)
    if layout.history.is_dir():
        shutil.copytree(layout.history, copy.history)
    start_dvc(copy.root, cache_folder(root))
    if store.is_local:  # the copy takes it for another's database, which it would not prepare
        connect(store)
    return copy


def _snapshot(root: Path, source: Source, copy: Layout) -> None:
    try:
        files = source.files(root)
    except InputError:
        if not source.is_copied(root):
            raise
        say("The data that params.yaml names cannot be read, so its snapshot is used.")
        remove(copy.snapshot, within=copy.root)
        shutil.copytree(Layout(root).snapshot, copy.snapshot)
    else:
        source.copy(root, files, copy.root)


def sweep_table(rows: Sequence[SweepRow]) -> Table:
    """The `rows` of a sweep, for the terminal."""
    table = Table(box=None, caption=rows[0].caption, caption_justify="left")
    for heading in (*rows[0].params, *rows[0].cells):
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, [*map(_text, row.params.values()), *row.cells.values()]))
    return table


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _run_copy(folder: Path, environment: Mapping[str, str | None]) -> None:
    """Run a copy's code on the copy's snapshot, in a process of its own."""
    variables = {"MLFLOW_RUN_ID": None, **environment}
    if status := run_child(__name__, environment=variables, cwd=folder, stdout=subprocess.DEVNULL):
        message = f"the run of the copy ended with status {status}, for the reason above."
        raise InputError(message) if status == 2 else ChildProcessError(message)


if __name__ == "__main__":
    with exiting_on_errors(), interruptible():
        interrupt_when_parent_leaves()
        run_project(Path.cwd(), assignments=["tracking.publish=false"], from_snapshot=True)
