"""`matchwright monitor`: whether the live policy earns what its backtest promised."""

import json
from contextlib import chdir
from pathlib import Path
from typing import Annotated

import typer

from matchwright.cli.input_options import InputOptions, with_input_options
from matchwright.cli.serve import STATE_FILE
from matchwright.errors import InputError

ALARM_STATUS = 3


@with_input_options
def command(
    inputs: InputOptions,
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="Work as if started there.")] = Path(),
    state: Annotated[Path, typer.Option(metavar="FILE", help="The server's SQLite file.")] = Path(STATE_FILE),
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="DATA", help="Earlier days to backtest on, in place of the project's test split."
        ),
    ] = None,
    last: Annotated[
        int, typer.Option(min=1, max=2**31, metavar="N", help="How many of the newest episodes to read.")
    ] = 100,
    alert_on: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the newest days decide the exit status.")
    ] = 1,
    max_age: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Raise an alarm if no episode was closed for so long."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print one JSON object.")] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page, with plots.")
    ] = None,
) -> None:
    """Hold what was served against the backtest, greedy and hindsight. An alarm exits with status 3."""
    from rich.console import Console

    from matchwright.evaluation.monitoring import monitor

    if not project.is_dir():
        raise InputError(f"-C: there is no folder {str(project)!r}. Name the one that the server runs in.")
    with chdir(project):
        found = monitor(state, baseline, inputs, last=last, alert_on=alert_on, max_age=max_age, report=report)
    if as_json:
        print(json.dumps(found.to_dict()))
    else:
        Console().print(found)
    if report:
        typer.echo(f"Wrote {project / report}", err=True)
    if found.alarm:
        raise typer.Exit(ALARM_STATUS)
