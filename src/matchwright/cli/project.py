"""The commands that keep a project going: `upgrade`, `dvc`, `schedule`, `reproduce` and `sweep`."""

import json
import signal
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from matchwright.errors import InputError
from matchwright.layout import TICK_FLOW, find_project

Project = Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")]


def upgrade(project: Project = Path()) -> None:
    """Bring a project's flows and stages up to this release. For a file that you edited, show a diff."""
    from matchwright.pipeline import copies
    from matchwright.pipeline.locks import project_lock

    root = find_project(project).root
    with project_lock(root), project_lock(root, "stage"):
        result = copies.upgrade(root)
    print(result)
    raise typer.Exit(1 if result.broken else 0)


def dvc(context: typer.Context) -> None:
    """Run DVC in a project: matchwright dvc [-C DIR] status, repro, push, pull, exp run, metrics diff, ..."""
    from matchwright.pipeline.dvc_command import run_dvc

    folder, arguments = Path(), list(context.args)
    if arguments[:1] == ["-C"]:
        if len(arguments) < 2:
            raise InputError("-C names no folder. Write `matchwright dvc -C DIR ARGS...`.")
        folder, arguments = Path(arguments[1]), arguments[2:]
    raise typer.Exit(run_dvc(folder, arguments))


def schedule(
    project: Project = Path(),
    cron: Annotated[
        str | None, typer.Option(metavar="EXPR", help="When to tick, such as '0 3 * * *'.")
    ] = None,
    timezone: Annotated[str, typer.Option(help="The time zone of --cron.")] = "UTC",
    now: Annotated[bool, typer.Option("--now", help="Also tick once at the start.")] = False,
    warm_start: Annotated[
        bool, typer.Option("--warm-start", help="Train from the champion's weights.")
    ] = False,
    retries: Annotated[
        int, typer.Option(min=0, max=20, help="Further attempts after a passing failure.")
    ] = 2,
    retry_delay: Annotated[
        float, typer.Option(min=0, metavar="SECONDS", help="The wait before a retry; it doubles each time.")
    ] = 30.0,
    on_failure: Annotated[
        str | None, typer.Option(metavar="COMMAND", help="A shell command to run when a tick fails.")
    ] = None,
    keep: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="After each run, do `prune --keep N`.")
    ] = None,
    list_all: Annotated[bool, typer.Option("--list", help="List your schedules on this machine.")] = False,
    stop: Annotated[bool, typer.Option("--stop", help="Stop the project's schedule.")] = False,
) -> None:
    """Keep a project up to date with a Prefect deployment, until it is stopped."""
    from matchwright.pipeline.operations.schedules import Schedule, serve_schedule, stop_schedule

    if [cron is not None, list_all, stop].count(True) != 1:
        raise InputError("schedule: give exactly one of --cron EXPR, --list and --stop.")
    if list_all:
        _print_schedules()
    elif cron is None:
        print(f"Stopped the schedule of {stop_schedule(project.resolve()).project}.")
    else:
        root = str(find_project(project).root)
        schedule = Schedule(root, cron, timezone, warm_start, retries, retry_delay, on_failure, keep=keep)
        serve_schedule(schedule, TICK_FLOW, now=now)


def _print_schedules() -> None:
    from matchwright.pipeline.operations.schedules import list_schedules

    schedules = list_schedules()
    if not schedules:
        print("No schedules.")
    for schedule in schedules:
        alive = f"running as process {schedule.pid}, with Prefect at {schedule.prefect}"
        print(schedule.project)
        print(f"  cron       {schedule.cron} ({schedule.timezone})")
        print(f"  state      {alive if schedule.process() else 'NOT RUNNING: its process is gone'}")
        print(f"  last tick  {schedule.last_tick()}")


def reproduce(
    run_id: Annotated[str, typer.Argument(metavar="RUN_ID", help="An MLflow run's id, or `champion`.")],
    project: Project = Path(),
    into: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keep the rerun in this new folder.")
    ] = None,
) -> None:
    """Run a past run again, outside the project. The exit status is 0 if the result is identical, else 1."""
    from matchwright.pipeline.operations import reruns

    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the temporary folder is removed
    result = reruns.reproduce(find_project(project).root, run_id, into)
    print(result)
    raise typer.Exit(0 if result.identical else 1)


def sweep(
    values: Annotated[
        list[str],
        typer.Argument(metavar="KEY=A,B...", help="Keys of params.yaml, such as seed=0,1,2 guard.rho=0,0.5"),
    ],
    project: Project = Path(),
    as_json: Annotated[
        bool, typer.Option("--json", help="Print one JSON object instead of the table.")
    ] = False,
) -> None:
    """Run every combination of some params in a copy of the project, and print one table."""
    from rich.console import Console

    from matchwright.pipeline.operations import reruns

    rows = reruns.sweep(find_project(project).root, reruns.parse_axes(values))
    if as_json:
        print(json.dumps({"rows": [asdict(row) for row in rows]}))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 250
        console.print(reruns.sweep_table(rows))
