"""`matchwright prune`"""

from pathlib import Path
from typing import Annotated

import typer


def command(
    keep: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the newest finished runs to keep.")
    ],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")
    ] = False,
) -> None:
    """Delete old runs and their cached data. What the champion, a commit or the workspace needs stays."""
    from matchwright.layout import find_project
    from matchwright.pipeline.operations.prune import prune

    lines = prune(find_project(project).root, keep, dry_run=dry_run)
    print("Would delete:" if dry_run else "Deleted:", *lines, sep="\n  ")
