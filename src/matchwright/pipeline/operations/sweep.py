"""Runs the pipeline for every combination of some params, and gathers the results into one table."""

import itertools
import json
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text
from ruamel.yaml import YAML, YAMLError

from matchwright.errors import InputError
from matchwright.files import remove, write_bytes
from matchwright.layout import Layout
from matchwright.pipeline.copies import check_copies
from matchwright.pipeline.locks import project_lock
from matchwright.pipeline.operations.dvc_cache import cache_folder, start_dvc
from matchwright.pipeline.operations.protocol import SweepRow, operations_of
from matchwright.pipeline.operations.scratch import run_copy
from matchwright.pipeline.params_file import changed_text, load_params, parse_params, read_text, task_of
from matchwright.pipeline.task import Source
from matchwright.pipeline.tracking.client import prepare_import
from matchwright.pipeline.tracking.database import prepare_database
from matchwright.pipeline.tracking.delivery import experiment_name
from matchwright.pipeline.tracking.provenance import project_files
from matchwright.pipeline.tracking.record import RUN_NAME
from matchwright.pipeline.tracking.store import Store

SWEEP_SUFFIX = " sweeps"
_MOST_RUNS = 1000


def parse_axes(assignments: Sequence[str]) -> dict[str, list[Any]]:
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
    """Runs share the project's DVC cache, so no stage runs twice and an interrupted sweep goes on."""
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
    store, task = Store(root), operations_of(root)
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
            print(f"Run {number} of {len(settings)}: {shown}", file=sys.stderr)
            write_bytes(copy.params, text.encode())
            source = task_of(root).source(params)
            # Copied no more often than it must be, or a growing log would differ from run to run.
            if params.data != snapshot_of or not source.is_copied(copy.root):
                _snapshot(root, source, copy)
                snapshot_of = params.data
            run_copy(copy.root, environment | {RUN_NAME: shown})
            group = json.dumps({key: value for key, value in setting.items() if key != "seed"})
            groups.setdefault(group, []).append(task.sweep_result(copy.root))
    return [task.sweep_row(json.loads(group), results) for group, results in groups.items()]


def _copy_project(root: Path) -> Layout:
    layout, store = Layout(root), Store(root)
    copy = Layout(layout.work / "sweep")
    for stale in project_files(copy.root):
        remove(stale, within=layout.work)
    for path in project_files(root):
        write_bytes(copy.root / path.relative_to(root), path.read_bytes())
    remove(copy.history, within=layout.work)
    if layout.history.is_dir():
        shutil.copytree(layout.history, copy.history)
    start_dvc(copy.root, cache_folder(root))
    if store.is_local:  # the copy takes it for another's database, which it would not prepare
        prepare_import()
        prepare_database(store)
    return copy


def _snapshot(root: Path, source: Source, copy: Layout) -> None:
    try:
        files = source.files(root)
    except InputError:
        if not source.is_copied(root):
            raise
        print("The data that params.yaml names cannot be read, so its snapshot is used.", file=sys.stderr)
        remove(copy.snapshot, within=copy.root)
        shutil.copytree(Layout(root).snapshot, copy.snapshot)
    else:
        source.copy(root, files, copy.root)


def sweep_table(rows: Sequence[SweepRow]) -> Table:
    table = Table(box=None, caption=rows[0].caption(), caption_justify="left")
    for heading in (*rows[0].params, *rows[0].cells()):
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        table.add_row(*map(Text, [*map(_text, row.params.values()), *row.cells().values()]))
    return table


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)
