"""Makes a matching project."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from matchwright.data import generators
from matchwright.pipeline.copies import templates
from matchwright.pipeline.matching.params import Params, default_params
from matchwright.pipeline.matching.snapshot import DataSource
from matchwright.pipeline.params import parse_params
from matchwright.pipeline.scaffold import check_place, params_text, write_project
from matchwright.plugins import is_import_path
from matchwright.policies.guard import check_guard
from matchwright.readers import LOGS
from matchwright.readers.notes import LeftOut

_REASONS_SHOWN = 3


def create_project(folder: Path, changes: Mapping[str, Any] | None = None) -> list[str]:
    """Make a matching project, and return notes for the user.

    Args:
        folder: Where.
        changes: Values for params.yaml, by dotted key.
    """
    text = params_text(folder, default_params(changes or {}), changes or {})
    params = parse_params(text)
    files = templates(params)
    check_place(folder, files, params)
    if params.guard.rho:
        check_guard(params.problem.build())
    notes = _check_data(folder.resolve(), params)
    return notes + write_project(folder, files, text)


def _check_data(root: Path, params: Params) -> list[str]:
    """A mistake in the input flags is easier to mend now than in params.yaml. Returns notes for the user."""
    data, problem = params.data, params.problem.build()
    if data.tables.names_server_file:  # Reading it would write into a project that does not exist yet.
        data = data.model_copy(update={"tables": data.tables.model_copy(update={"served": None})})
    DataSource(params.model_copy(update={"data": data})).files(root)
    if data.is_log:
        return _notes_of_log(root, params)
    if not is_import_path(data.generator.name):  # A plug-in may have yet to be written.
        generators.check_generator(data.generator, problem, root, logs=LOGS)
    return []


def _notes_of_log(root: Path, params: Params) -> list[str]:
    from matchwright.data.travel import with_estimates
    from matchwright.evaluation.checking import doubtful_signs
    from matchwright.readers.reading import read_log

    problem = params.problem.build()
    episodes, notes = read_log(params.data.tables, problem, root)
    if episodes.estimated:
        episodes = with_estimates(episodes, episodes)
    warnings = [f"warning: {doubt.message}" for doubt in [*notes.doubts, *doubtful_signs(episodes, problem)]]
    rows = [entry for entry in notes.left_out if entry.what == "row"]
    return [_count_rows(rows), *warnings] if rows else warnings


def _count_rows(left_out: list[LeftOut]) -> str:
    """One line, with the commonest reasons."""
    ranked = sorted(left_out, key=lambda entry: -entry.count)
    counts = [f"{entry.count:,} since {entry.reason}" for entry in ranked[:_REASONS_SHOWN]]
    others = sum(entry.count for entry in ranked[_REASONS_SHOWN:])
    if others:
        counts.append(f"{others:,} for other reasons")
    return (
        f"Rows left out of the log: {sum(entry.count for entry in ranked):,} ({'; '.join(counts)}). "
        "`matchwright check` with the same input flags names them."
    )
