"""Runs the pipeline for every combination of some params, and gathers the backtests into one table."""

import itertools
import json
import shutil
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rich.table import Table
from rich.text import Text
from ruamel.yaml import YAML, YAMLError

from matchwright.backtest.statistics import Estimate, estimate
from matchwright.backtest.summary import Score, Summary
from matchwright.errors import InputError
from matchwright.files import write_bytes
from matchwright.project.params import DataParams
from matchwright.project.steps.snapshot import is_snapshot_of, live_files, take_snapshot
from matchwright.workflow.layout import NETWORK, Layout
from matchwright.workflow.locks import project_lock
from matchwright.workflow.operations.dvc_cache import cache_folder
from matchwright.workflow.operations.scratch import run_copy, start_dvc
from matchwright.workflow.params_file import changed_text, load_params, parse_params, read_text
from matchwright.workflow.tracking.client import connect
from matchwright.workflow.tracking.delivery import experiment_name
from matchwright.workflow.tracking.provenance import project_files
from matchwright.workflow.tracking.record import RUN_NAME
from matchwright.workflow.tracking.store import Store

SWEEP_SUFFIX = " sweeps"
_MOST_RUNS = 1000


@dataclass(frozen=True)
class Row:
    """One setting. With several seeds the intervals are over the seeds, and otherwise over test episodes."""

    params: dict[str, Any]
    seeds: int
    network: Estimate  # the tuned network's ratio
    rule: Estimate | None  # the best rule's
    selected: list[str]  # what `select` exported, for each seed
    ratio: Estimate  # of that policy
    worst_ratio: float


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


def sweep(root: Path, axes: dict[str, list[Any]]) -> list[Row]:
    """Runs share the project's DVC cache, so no stage runs twice and an interrupted sweep goes on."""
    settings = [
        dict(zip(axes, values, strict=True))
        for values in itertools.islice(itertools.product(*axes.values()), _MOST_RUNS + 1)
    ]
    if len(settings) > _MOST_RUNS:
        raise InputError(f"sweep: the values make more than {_MOST_RUNS:,} runs. Give fewer.")
    base = read_text(root)
    texts = [changed_text(base, setting) for setting in settings]
    all_params = [parse_params(text) for text in texts]
    store = Store(root)
    environment = {
        "MLFLOW_TRACKING_URI": store.uri,
        "MLFLOW_EXPERIMENT_NAME": experiment_name(load_params(root).tracking.name) + SWEEP_SUFFIX,
    }
    groups: dict[str, list[Summary]] = {}
    with project_lock(root, "sweep"):
        copy = _copy_project(root)
        snapshot_of = None
        for number, (setting, text, params) in enumerate(zip(settings, texts, all_params, strict=True), 1):
            shown = " ".join(f"{key}={_text(value)}" for key, value in setting.items())
            print(f"Run {number} of {len(settings)}: {shown}", file=sys.stderr)
            write_bytes(copy.params, text.encode())
            if params.data != snapshot_of:  # or a growing log would differ from run to run
                _snapshot(root, params.data, copy)
                snapshot_of = params.data
            run_copy(copy.root, environment | {RUN_NAME: shown})
            group = json.dumps({key: value for key, value in setting.items() if key != "seed"})
            groups.setdefault(group, []).append(Summary.read(copy.reports / "metrics.json"))
    return [summarise(json.loads(group), summaries) for group, summaries in groups.items()]


def _copy_project(root: Path) -> Layout:
    layout, store = Layout(root), Store(root)
    copy = Layout(layout.work / "sweep")
    for stale in project_files(copy.root):
        stale.unlink()
    for path in project_files(root):
        write_bytes(copy.root / path.relative_to(root), path.read_bytes())
    shutil.rmtree(copy.history, ignore_errors=True)
    if layout.history.is_dir():
        shutil.copytree(layout.history, copy.history)
    start_dvc(copy.root, cache_folder(root))
    if store.is_local and not store.database.exists():
        connect(store)
    store.mend_paths()
    return copy


def _snapshot(root: Path, data: DataParams, copy: Layout) -> None:
    try:
        take_snapshot(root, data, live_files(root, data), project=copy.root)
    except InputError:
        if not is_snapshot_of(root, data):
            raise
        print("The data that params.yaml names cannot be read, so its snapshot is used.", file=sys.stderr)
        shutil.rmtree(copy.snapshot, ignore_errors=True)
        shutil.copytree(Layout(root).snapshot, copy.snapshot)


def summarise(params: dict[str, Any], summaries: Sequence[Summary]) -> Row:
    def pooled(scores: Sequence[Score]) -> Estimate:
        return scores[0].ratio if len(scores) == 1 else estimate([score.ratio.mean for score in scores])

    def pooled_if_all(scores: Sequence[Score | None]) -> Estimate | None:
        found = [score for score in scores if score]
        return pooled(found) if len(found) == len(scores) else None

    selected = [summary.score(summary.selected) for summary in summaries]
    return Row(
        params,
        len(summaries),
        pooled([summary.score(NETWORK) for summary in summaries]),
        pooled_if_all([summary.best("rule") for summary in summaries]),
        [score.name for score in selected],
        pooled(selected),
        min(score.worst_ratio for score in selected),
    )


def sweep_table(rows: Sequence[Row]) -> Table:
    over = f"{rows[0].seeds} seeds" if rows[0].seeds > 1 else "the test episodes of one seed"
    table = Table(box=None, caption=f"Mean ratios, with 95% intervals over {over}.", caption_justify="left")
    for heading in (*rows[0].params, "network", "best rule", "selected", "its ratio", "worst"):
        table.add_column(Text(heading), overflow="fold")
    for row in rows:
        cells = [*map(_text, row.params.values()), _interval(row.network), _interval(row.rule)]
        cells += [", ".join(dict.fromkeys(row.selected)), _interval(row.ratio), f"{row.worst_ratio:.3f}"]
        table.add_row(*map(Text, cells))
    return table


def _text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _interval(figure: Estimate | None) -> str:
    if figure is None:
        return "-"
    return f"{figure.mean:.4f}" + ("" if figure.high is None else f" ± {figure.high - figure.mean:.4f}")
