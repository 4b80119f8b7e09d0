"""`matchwright rollback`"""

from pathlib import Path
from typing import Annotated

import typer

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the version's record in MLflow.")]


def command(
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Make this version the champion, older or newer.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Make the previous champion the champion again."""
    from matchwright.pipeline.operations.overrides import rollback

    print_change(*rollback(project, to, reason))


def print_change(old: int | None, new: int) -> None:
    if old == new:
        print(f"Version {new} is the champion already.")
    elif old is None:
        print(f"Version {new} is the champion now.")
    else:
        print(f"Version {new} is the champion in place of version {old}.")
