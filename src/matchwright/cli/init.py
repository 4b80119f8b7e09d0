"""`matchwright init`: make a project."""

import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from matchwright.cli.input_options import DATA_HELP, InputOptions, with_input_options
from matchwright.errors import InputError


def _list_examples(example: str | None) -> str | None:
    if example == "list":
        from matchwright.project.examples import describe_examples

        print(describe_examples())
        raise typer.Exit
    return example


@with_input_options
def command(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to make the project in.")],
    inputs: InputOptions,
    data: Annotated[str | None, typer.Option("--data", metavar="DATA", help=DATA_HELP)] = None,
    example: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="Ready settings, such as gmission, adwords or er-10x30; `list` lists them.",
            callback=_list_examples,
            is_eager=True,
        ),
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Set a key of params.yaml."),
    ] = None,
) -> None:
    """Make a project from your log, from an example, or else from the built-in generator."""
    from matchwright.project.examples import example_changes, problem_changes
    from matchwright.project.scaffold import create_project
    from matchwright.project.steps.snapshot import FILE_KEYS
    from matchwright.workflow.params_file import parse_assignment

    root, given = folder.resolve(), inputs.given()
    changes: dict[str, Any] = {}
    if example:
        changes |= example_changes(example, data and _from_project(data, root), root)
    elif data or inputs.edges:
        changes["data.tables.path"] = data and _from_project(data, root)
    elif inputs.problem_given:
        changes |= problem_changes(inputs.problem())
    if given and not (changes.get("data.tables.path") or inputs.edges):
        raise InputError(
            f"--{next(iter(given)).replace('_', '-')} describes a log, and this project would read none. "
            "Name the log with --data, without --example, or leave the flag out."
        )
    source = inputs.source(data).model_dump(mode="json")
    for key in given:
        changes[f"data.tables.{key}"] = _from_project(source[key], root) if key in FILE_KEYS else source[key]
    if inputs.problem_given:
        changes["problem"] = asdict(inputs.problem())
    changes |= dict(map(parse_assignment, assignments or []))
    for note in create_project(root, changes):
        print(note, file=sys.stderr)
    print(f"Made a project in {folder}. Its settings are in {folder / 'params.yaml'}. Next:")
    print(f"  matchwright run -C {shlex.quote(str(folder))}")


def _from_project(text: str, root: Path) -> str:
    """A path as typed, for params.yaml. Inside the project it is relative, so that the project can move."""
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 - a link stays a link
    return str(path.relative_to(root) if path.is_relative_to(root) else path)
