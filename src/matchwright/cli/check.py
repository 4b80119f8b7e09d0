"""`matchwright check`: what a log is understood to say, before any training."""

import json
from typing import Annotated

import typer

from matchwright.cli.input_options import DATA_HELP, InputOptions, with_input_options


@with_input_options
def command(
    data: Annotated[str, typer.Argument(metavar="DATA", help=DATA_HELP)],
    inputs: InputOptions,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    skip_headroom: Annotated[
        bool, typer.Option("--no-headroom", help="Only read the log: play no rules, and solve no optimum.")
    ] = False,
) -> None:
    """Show how DATA is understood, what looks doubtful, and how much a policy could gain."""
    from rich.console import Console

    from matchwright.evaluation.checking import check

    found = check(data, no_headroom=skip_headroom, **inputs.keywords())
    if as_json:
        print(json.dumps(found.to_dict()))
    else:
        Console().print(found)
