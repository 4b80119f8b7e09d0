"""`matchwright sweep`"""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer


def command(
    values: Annotated[
        list[str],
        typer.Argument(metavar="KEY=A,B...", help="Keys of params.yaml, such as seed=0,1,2 guard.rho=0,0.5"),
    ],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object instead of the table.")
    ] = False,
) -> None:
    """Run every combination of some params in a copy of the project, and print one table."""
    from rich.console import Console

    from matchwright.layout import find_project
    from matchwright.pipeline.operations.sweep import parse_axes, sweep, sweep_table

    rows = sweep(find_project(project).root, parse_axes(values))
    if as_json:
        print(json.dumps({"rows": [asdict(row) for row in rows]}))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 250
        console.print(sweep_table(rows))
