"""`matchwright run`: bring a project's results up to date."""

import gc
import sys
from pathlib import Path
from typing import Annotated

import typer

from matchwright.layout import PIPELINE_FLOW, find_project

_TRY_AGAIN_STATUS = 75  # EX_TEMPFAIL
_EARLIER = "Earlier runs (copied into history/, where they stay)"


def command(
    folder: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project.")] = Path(),
    assignments: Annotated[
        list[str] | None,
        typer.Option("-S", "--set-param", metavar="KEY=VALUE", help="Write this to params.yaml first."),
    ] = None,
    from_snapshot: Annotated[
        bool,
        typer.Option("--from-snapshot", help="Use the last copy of the raw input, not the input itself."),
    ] = False,
    no_prefect: Annotated[
        bool, typer.Option("--no-prefect", help="Run the stages without the flow and its server.")
    ] = False,
    remember: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="PATH", help="A project or journal for the cost model.", rich_help_panel=_EARLIER
        ),
    ] = None,
    start_from: Annotated[
        str | None,
        typer.Option(
            metavar="PATH",
            help="A policy folder or checkpoint to train on from, or champion, or none.",
            rich_help_panel=_EARLIER,
        ),
    ] = None,
    replay: Annotated[
        Path | None,
        typer.Option(
            metavar="PATH",
            help="A project or journal whose winning schedule to train on.",
            rich_help_panel=_EARLIER,
        ),
    ] = None,
) -> None:
    """Run the stages that are out of date, then publish the policy and print its backtest."""
    from matchwright.pipeline.history import handing_over
    from matchwright.pipeline.locks import ProjectBusyError, project_lock
    from matchwright.pipeline.operations.outcome import PublishError, check_published
    from matchwright.pipeline.params_file import task_of
    from matchwright.pipeline.progress import interruptible, say
    from matchwright.pipeline.runner import run_project

    root = find_project(folder).root
    changes = [*(["tune.replay=true"] if replay else []), *(assignments or [])]
    try:
        with interruptible(), project_lock(root), handing_over(root, remember or [], start_from, replay):
            stages = run_project(
                root,
                assignments=changes,
                flow=None if no_prefect else PIPELINE_FLOW,
                from_snapshot=from_snapshot,
            )
    except ProjectBusyError as error:
        say(f"error: {error}")
        sys.exit(_TRY_AGAIN_STATUS)
    if not stages:
        say("Everything is up to date.")
    task_of(root).print_results(root)
    try:
        check_published(root)
    except PublishError as error:
        say(f"error: {error}")
        sys.exit(_TRY_AGAIN_STATUS)
    gc.freeze()  # Spares the interpreter a second of collecting as it exits.
