"""`matchwright rollback`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Make this version the champion, older or newer.")
    ] = None,
) -> None:
    """Make the previous champion the champion again."""
    from matchwright.workflow.operations.registry import rollback

    old, new = rollback(project, to)
    change = "already" if old == new else f"in place of version {old}" if old else "now"
    print(f"Version {new} is the champion {change}.")
