"""`matchwright promote` and `matchwright rollback`: choose the champion by hand."""

from pathlib import Path
from typing import Annotated

import typer

from matchwright.cli.project import Project

Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the version's record in MLflow.")]


def promote(
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="A registered version; by default the newest.")
    ] = None,
    project: Project = Path(),
    reason: Reason = "",
) -> None:
    """Make a version the champion, whatever the contest said. MLflow records who overrode what."""
    from matchwright.pipeline.operations import registry

    _print_change(*registry.promote(project, version, reason))


def rollback(
    project: Project = Path(),
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Make this version the champion, older or newer.")
    ] = None,
    reason: Reason = "",
) -> None:
    """Make the previous champion the champion again."""
    from matchwright.pipeline.operations import registry

    _print_change(*registry.rollback(project, to, reason))


def _print_change(old: int | None, new: int) -> None:
    if old == new:
        print(f"Version {new} is the champion already.")
    elif old is None:
        print(f"Version {new} is the champion now.")
    else:
        print(f"Version {new} is the champion in place of version {old}.")
