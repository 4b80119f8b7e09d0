"""`matchwright reproduce`"""

import signal
from pathlib import Path
from typing import Annotated

import typer


def command(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID", help="An MLflow run's id, or `champion`.")],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the rerun in this new folder.")
    ] = None,
) -> None:
    """Run a past run again, outside the project. The exit status is 0 if the result is identical, else 1."""
    from matchwright.layout import find_project
    from matchwright.pipeline.operations.reproduce import reproduce

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary folder is removed
    result = reproduce(find_project(project).root, run_id, into)
    print(result)
    raise typer.Exit(0 if result.identical else 1)
