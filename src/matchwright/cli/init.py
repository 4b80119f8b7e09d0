"""`matchwright init`: make a project."""

import os
import shlex
import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from matchwright.cli.options import (
    DATA_HELP,
    Assignments,
    InputOptions,
    Text,
    Texts,
    flag,
    with_input_options,
)
from matchwright.errors import InputError


def _list_examples(example: str | None) -> str | None:
    if example == "list":
        from matchwright.pipeline.matching.scaffold import describe_examples

        print(describe_examples())
        print(f"{'digits':14} A small convolutional network as a trainer of your own")
        raise typer.Exit
    return example


def _function_flag(metavar: str, text: str) -> Any:
    return typer.Option(metavar=metavar, help=text, rich_help_panel="A trainer of your own")


@with_input_options
def init(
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
    assignments: Assignments = None,
    trainer: Annotated[
        str | None, _function_flag("MODULE:FUNCTION", "A function of a Trial, in package.module or FILE.py.")
    ] = None,
    prepare: Annotated[str | None, _function_flag("FUNCTION", "f(source, target) fills trial.data.")] = None,
    evaluate: Annotated[
        str | None, _function_flag("FUNCTION", "f(checkpoint, config, data) returns the final metrics.")
    ] = None,
    predict: Annotated[
        str | None, _function_flag("FUNCTION", "f(checkpoint, config, inputs) is the registered model.")
    ] = None,
) -> None:
    """Make a project from your log, from an example, from the built-in generator, or around your trainer."""
    from matchwright.pipeline.params import parse_assignment

    root, changes = folder.resolve(), dict(map(parse_assignment, assignments or []))
    typed = {"trainer": trainer, "prepare": prepare, "evaluate": evaluate, "predict": predict}
    functions = {flag: name for flag, name in typed.items() if name is not None}
    if functions or example == "digits":
        notes = _around_trainer(root, functions, inputs, data, example, changes)
    else:
        from matchwright.pipeline.matching.scaffold import create_project

        notes = create_project(root, _matching_changes(root, inputs, data, example) | changes)
    for note in notes:
        print(note, file=sys.stderr)
    print(f"Made a project, whose settings are in {folder / 'params.yaml'}. Next:")
    print(f"  matchwright run -C {shlex.quote(str(folder))}")


def _around_trainer(
    root: Path,
    functions: dict[str, str],
    inputs: InputOptions,
    data: str | None,
    example: str | None,
    changes: dict[str, Any],
) -> list[str]:
    from matchwright.pipeline.own_trainer.scaffold import DIGITS, create_project, digits_functions

    if inputs.given() or inputs.problem_given:
        flag = next(iter(inputs.given()), "problem").replace("_", "-")
        raise InputError(
            f"--{flag} is for matching, and a trainer of your own reads its data itself. Leave it out."
        )
    if example and (functions or data):
        raise InputError(f"--example {example} brings its own trainer and data. Leave it out, or the others.")
    if example:
        return create_project(root, digits_functions(), DIGITS | changes)
    if "trainer" not in functions:
        raise InputError(f"--{next(iter(functions))} belongs to a trainer. Add --trainer FILE.py:FUNCTION.")
    return create_project(root, functions, {"data.path": data and _from_project(data, root)} | changes)


def _matching_changes(
    root: Path, inputs: InputOptions, data: str | None, example: str | None
) -> dict[str, Any]:
    from matchwright.pipeline.matching.scaffold import example_changes, problem_changes
    from matchwright.readers.settings import FILE_KEYS

    given = inputs.given()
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
    problem = inputs.problem_in(None if example else data)
    if inputs.problem_given or problem.has_contracts:
        changes["problem"] = asdict(problem)
    return changes


def _from_project(text: str, root: Path) -> str:
    """A path as typed, for params.yaml. Inside the project it is relative, so that the project can move."""
    path = Path(os.path.abspath(os.path.expanduser(text)))  # noqa: PTH100, PTH111 - a link stays a link
    return str(path.relative_to(root) if path.is_relative_to(root) else path)


def bookings(
    log: Annotated[
        str, typer.Argument(metavar="LOG", help="With booked, check_in, check_out, room_type, price.")
    ],
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="The folder to write the tables to.")],
    rooms: Annotated[list[str], flag("--rooms", None, "The rooms of one type, as in double=40.", "TYPE=N")],
    columns: Annotated[
        Texts, flag("--column", None, "Your name for a column: price=Total.", "NAME=YOURS")
    ] = None,
    price_per: Annotated[Text, flag("--price-per", None, "stay (the default) or night.", "WHAT")] = None,
    date_format: Annotated[
        Text, flag("--date-format", None, "day-first, month-first or a pattern.", "FORMAT")
    ] = None,
    drop_bad_rows: Annotated[bool, flag("--drop-bad-rows", None, "Leave out impossible bookings.")] = False,
    ignore: Annotated[Texts, flag("--ignore", None, "A column to leave out.", "COLUMN")] = None,
) -> None:
    """Turn a hotel's log of bookings into tables of bundles, with a week of nights as an episode."""
    from matchwright.readers.bookings import Hotel

    counts: dict[str, Any] = dict(pair.rpartition("=")[::2] for pair in rooms)
    names = dict(pair.partition("=")[::2] for pair in columns or ())
    flags = {"date_format": date_format, "drop_bad_rows": drop_bad_rows, "ignore": ignore or ()}
    print(*Hotel(counts).write_tables(log, folder, names, price_per, **flags), sep="\n", file=sys.stderr)
    print(f"Wrote {folder}. Next:\n  matchwright init PROJECT --data {shlex.quote(str(folder))}")
