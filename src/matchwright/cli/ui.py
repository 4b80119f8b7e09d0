"""`matchwright ui`"""

import signal
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer


def command(
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    mlflow_port: Annotated[int | None, typer.Option(help="By default 5000, or a free port.")] = None,
    prefect_port: Annotated[int | None, typer.Option(help="By default 4200, or a free port.")] = None,
) -> None:
    """Serve MLflow's and Prefect's pages on loopback, until Ctrl-C."""
    from matchwright.layout import find_project
    from matchwright.pipeline.operations.pages import serve_pages

    root = find_project(project).root
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    typer.echo("Starting MLflow and Prefect. Ctrl-C stops them.", err=True)
    with suppress(KeyboardInterrupt), serve_pages(root, mlflow_port, prefect_port) as addresses:
        for tool, address in addresses.items():
            print(f"{tool:8}{address}", flush=True)
        while True:
            time.sleep(3600)
