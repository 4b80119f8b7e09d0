"""`matchwright promote`"""

from pathlib import Path
from typing import Annotated

import typer

from matchwright.cli.rollback import Reason, print_change


def command(
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="A registered version; by default the newest.")
    ] = None,
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    reason: Reason = "",
) -> None:
    """Make a version the champion, whatever the contest said. MLflow records who overrode what."""
    from matchwright.pipeline.operations.overrides import promote

    print_change(*promote(project, version, reason))
