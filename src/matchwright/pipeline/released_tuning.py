"""Finds the unfinished tuning of version 0.1.0, whose folder is named for code that an upgrade replaces."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Any

from matchwright.layout import JOURNAL, Layout
from matchwright.pipeline.fingerprints import digest, file_digests, plug_in_sources
from matchwright.pipeline.task import Training
from matchwright.pipeline.tracking.provenance import read_yaml

_SECTIONS = ("seed", "problem", "train", "tune", "guard")


def keep_released_tuning(layout: Layout, params: Any) -> None:
    """Rename it for its inputs alone. Call this while fingerprints.json and data/ are as it left them."""
    if not any(layout.tunings.glob("[0-9a-f]" * 16)) or not layout.fingerprints.exists():
        return
    written, plain = read_yaml(layout.params), params.plain()
    settings = [_only_keys_of(written.get(key), plain.get(key)) for key in _SECTIONS]
    code = read_yaml(layout.fingerprints).get("tune")
    inputs = file_digests(layout.root, [layout.split("train"), layout.split("validation"), layout.history])
    folder = layout.tunings / digest({"settings": json.dumps([settings, code]).encode(), **inputs})
    if folder.exists() and not (kept := released_tuning(layout)).exists():
        folder.rename(kept)


def released_tuning(layout: Layout) -> Path:
    """Where that tuning is, if it was made from the present params, raw input, plug-ins and history."""
    written = read_yaml(layout.params)
    settings = [written.get(key) for key in _SECTIONS]
    generate = read_yaml(layout.root / "dvc.lock").get("stages", {}).get("generate", {})
    snapshot = [dep for dep in generate.get("deps", []) if dep["path"] == "snapshot"]
    data = [snapshot, generate.get("params", {}).get("params.yaml")]
    parts = plug_in_sources(layout.root, settings) | file_digests(layout.root, [layout.history])
    return layout.tunings / f"released-{digest({'settings': repr([settings, data]).encode(), **parts})}"


def as_released(training: Training, layout: Layout) -> Training:
    """Without the keys that later versions added, and with the steps it began with, so that it resumes."""
    from matchwright.tuning import TuneSettings, TuningError, read_journal

    try:
        steps = read_journal(released_tuning(layout) / JOURNAL).header.steps
    except TuningError:
        return training
    written = read_yaml(layout.params)
    tune = written.get("tune", {})
    settings = {key: value for key, value in training.settings if key in tune} | {"steps": steps}
    if tune.get("report_interval") is None:
        settings["report_interval"] = max(1, steps // 10)
    config = _only_keys_of(written.get("train"), training.config)
    if "frozen" in settings:
        settings["frozen"] = [key for key in training.settings.frozen if _has_key(config, key)]
    return replace(training, settings=TuneSettings.model_validate(settings), config=config, memory=())


def _has_key(config: Any, dotted: str) -> bool:
    key, _, rest = dotted.partition(".")
    return key in config and (not rest or _has_key(config[key], rest))


def _only_keys_of(written: Any, present: Any) -> Any:
    """Leaves out the keys that later versions added."""
    if not (isinstance(written, dict) and isinstance(present, dict)):
        return present
    return {key: _only_keys_of(value, present.get(key)) for key, value in written.items()}
