"""The verbs that work in a project: `run`, and those that keep it going."""

import gc
import json
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Annotated

import typer

from matchwright.cli.options import Assignments, Project, Text, flag, json_flag
from matchwright.errors import InputError
from matchwright.layout import PIPELINE_FLOW, TICK_FLOW, find_project

_TRY_AGAIN_STATUS = 75  # EX_TEMPFAIL
_Reason = Annotated[str, typer.Option(metavar="TEXT", help="Why, for the version's record in MLflow.")]
_EARLIER = "Earlier runs (copied into history/, where they stay)"


def run(
    project: Project = Path(),
    assignments: Assignments = None,
    from_snapshot: Annotated[
        bool,
        typer.Option("--from-snapshot", help="Use the last copy of the raw input, not the input itself."),
    ] = False,
    no_prefect: Annotated[
        bool, typer.Option("--no-prefect", help="Run the stages without the flow and its server.")
    ] = False,
    remember: Annotated[
        list[Path] | None, flag("--remember", _EARLIER, "A project or journal for the cost model.", "PATH")
    ] = None,
    start_from: Annotated[
        Text, flag("--start-from", _EARLIER, "A policy folder or checkpoint, or champion, or none.", "PATH")
    ] = None,
    replay: Annotated[
        Path | None, flag("--replay", _EARLIER, "A project or journal whose schedule to train on.", "PATH")
    ] = None,
) -> None:
    """Run the stages that are out of date, then publish the policy and print its backtest."""
    from matchwright.pipeline.history import handing_over
    from matchwright.pipeline.params import task_of
    from matchwright.pipeline.prefect_server import PrefectDownError
    from matchwright.pipeline.processes import ProjectBusyError, project_lock
    from matchwright.pipeline.progress import exit_at_once, interruptible, say
    from matchwright.pipeline.publishing import PublishError, check_published
    from matchwright.pipeline.runner import run_project

    root = find_project(project).root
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
    except PrefectDownError as error:
        say(f"error: {error}")
        exit_at_once(1)
    if not stages:
        say("Everything is up to date.")
    task_of(root).print_results(root)
    try:
        check_published(root)
    except PublishError as error:
        say(f"error: {error}")
        sys.exit(_TRY_AGAIN_STATUS)
    gc.freeze()  # Spares the interpreter a second of collecting as it exits.


def promote(
    version: Annotated[
        int | None, typer.Argument(metavar="[VERSION]", help="A registered version; by default the newest.")
    ] = None,
    project: Project = Path(),
    reason: _Reason = "",
) -> None:
    """Make a version the champion, whatever the contest said. MLflow records who overrode what."""
    from matchwright.pipeline import registry

    _print_change(*registry.promote(project, version, reason))


def rollback(
    project: Project = Path(),
    to: Annotated[
        int | None, typer.Option(metavar="VERSION", help="Make this version the champion, older or newer.")
    ] = None,
    reason: _Reason = "",
) -> None:
    """Make the previous champion the champion again."""
    from matchwright.pipeline import registry

    _print_change(*registry.rollback(project, to, reason))


def _print_change(old: int | None, new: int) -> None:
    if old == new:
        print(f"Version {new} is the champion already.")
    elif old is None:
        print(f"Version {new} is the champion now.")
    else:
        print(f"Version {new} is the champion in place of version {old}.")


def ui(
    project: Project = Path(),
    mlflow_port: Annotated[int | None, typer.Option(help="By default 5000, or a free port.")] = None,
    prefect_port: Annotated[int | None, typer.Option(help="By default 4200, or a free port.")] = None,
) -> None:
    """Serve MLflow's and Prefect's pages on loopback, until Ctrl-C."""
    from matchwright.pipeline.operations.pages import serve_pages

    root = find_project(project).root
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    typer.echo("Starting MLflow and Prefect. Ctrl-C stops them.", err=True)
    with suppress(KeyboardInterrupt), serve_pages(root, mlflow_port, prefect_port) as addresses:
        for tool, address in addresses.items():
            print(f"{tool:8}{address}", flush=True)
        while True:
            time.sleep(3600)


def upgrade(project: Project = Path()) -> None:
    """Bring a project's flows and stages up to this release. For a file that you edited, show a diff."""
    from matchwright.pipeline import scaffold
    from matchwright.pipeline.processes import idle_project

    root = find_project(project).root
    with idle_project(root):
        result = scaffold.upgrade(root)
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
        bool, json_flag("rows of params, seeds, network, rule, selected, ratio and worst_ratio")
    ] = False,
) -> None:
    """Run every combination of some params in a copy of the project, and print one table."""
    from rich.console import Console

    from matchwright.pipeline.operations import reruns

    rows = reruns.sweep(find_project(project).root, reruns.parse_axes(values))
    if as_json:
        print(json.dumps({"rows": [{"params": row.params, **row.figures} for row in rows]}))
    else:
        console = Console()
        console.width = console.width if console.is_terminal else 250
        console.print(reruns.sweep_table(rows))


def prune(
    keep: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the newest finished runs to keep.")
    ],
    project: Project = Path(),
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Say what would go, and delete nothing.")
    ] = False,
) -> None:
    """Delete old runs and their cached data. What the champion, a commit or the workspace needs stays."""
    from matchwright.pipeline.operations import prune as pruning

    lines = pruning.prune(find_project(project).root, keep, dry_run=dry_run)
    print("Would delete:" if dry_run else "Deleted:", *lines, sep="\n  ")
