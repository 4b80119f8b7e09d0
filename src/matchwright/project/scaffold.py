"""Makes a matching project."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matchwright.episodes import generators
from matchwright.plugins import is_import_path
from matchwright.policies.guard import check_guard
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
    if params.guard.rho:
        check_guard(params.problem.build())
    doubts = _check_data(folder.resolve(), params)
    return doubts + write_project(folder, files, text)


def _check_data(root: Path, params: Params) -> list[str]:
    """A mistake in the input flags is easier to mend now than in params.yaml. Returns what looks doubtful."""
    data, problem = params.data, params.problem.build()
    if data.tables.names_server_file:  # Reading it would write into a project that does not exist yet.
        data = data.model_copy(update={"tables": data.tables.model_copy(update={"served": None})})
    live_files(root, data)
    if data.is_log:
        return _doubts_of_log(root, params)
    if not is_import_path(data.generator.name):  # A plug-in may have yet to be written.
        generators.check_generator(data.generator, problem, root)
    return []


def _doubts_of_log(root: Path, params: Params) -> list[str]:
    from matchwright.backtest.diagnosis import doubtful_signs
    from matchwright.episodes.tables.reading import read_log
    from matchwright.episodes.travel import with_estimates

    problem = params.problem.build()
    episodes, notes = read_log(params.data.tables, problem, root)
    if episodes.estimated:
        episodes = with_estimates(episodes, episodes)
    return [f"warning: {doubt.message}" for doubt in [*notes.doubts, *doubtful_signs(episodes, problem)]]
