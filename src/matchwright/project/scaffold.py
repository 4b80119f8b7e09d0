"""Makes a matching project."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matchwright.episodes import generators
from matchwright.episodes.tables import read_episodes
from matchwright.plugins import is_import_path
from matchwright.project.params import Params
from matchwright.project.steps.snapshot import live_files
from matchwright.workflow.params_file import parse_params
from matchwright.workflow.scaffold import check_place, params_text, template_files, write_project

_COPIED = ("dvc.yaml", "flows/*.py", "stages/*.py", "mlflow/MLproject", "mlflow/policy_model.py")


def create_project(folder: Path, changes: Mapping[str, Any] | None = None) -> list[str]:
    """`changes` maps dotted keys of params.yaml to values. Returns notes for the user."""
    text, files = params_text(folder, Params(), changes or {}), template_files(*_COPIED)
    params = parse_params(text)
    check_place(folder, files, params)
    _check_data(folder.resolve(), params)
    return write_project(folder, files, text)


def _check_data(root: Path, params: Params) -> None:
    """A mistake in the input flags is easier to mend now than in params.yaml."""
    data, problem = params.data, params.problem.build()
    live_files(root, data)
    if data.is_log:
        read_episodes(data.tables, problem, root)
    elif not is_import_path(data.generator.name):  # A plug-in may have yet to be written.
        generators.check_generator(data.generator, problem, root)
