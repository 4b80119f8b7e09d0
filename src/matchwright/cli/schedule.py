"""`matchwright schedule`"""

from pathlib import Path
from typing import Annotated

import typer

from matchwright.errors import InputError


def command(
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="The project's folder.")] = Path(),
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
    from matchwright.layout import find_project
    from matchwright.pipeline.operations.schedules import Schedule, stop_schedule

    if [cron is not None, list_all, stop].count(True) != 1:
        raise InputError("schedule: give exactly one of --cron EXPR, --list and --stop.")
    if list_all:
        _print_schedules()
    elif cron is None:
        print(f"Stopped the schedule of {stop_schedule(project.resolve()).project}.")
    else:
        from matchwright.pipeline.operations.scheduler import serve_schedule

        root = str(find_project(project).root)
        schedule = Schedule(root, cron, timezone, warm_start, retries, retry_delay, on_failure, keep=keep)
        serve_schedule(schedule, now=now)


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
