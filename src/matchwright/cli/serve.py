"""`matchwright serve`: decide live arrivals over HTTP."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matchwright.cli.input_options import InputOptions
from matchwright.errors import InputError
from matchwright.problems import Problem

if TYPE_CHECKING:
    from matchwright.policies.policy import Policy
    from matchwright.serving.current import Current

STATE_FILE = "served.db"
_FOR_RULES = "The problem, for a rule"


def command(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help="A policy folder, champion to follow the registry, or a rule such as greedy.",
        ),
    ],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="Work as if started there.")] = Path(),
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs MATCHWRIGHT_TOKEN to be set.")
    ] = "127.0.0.1",
    state: Annotated[Path, typer.Option(metavar="FILE", help="The SQLite file.")] = Path(STATE_FILE),
    max_bytes: Annotated[int, typer.Option(min=1, metavar="N", help="Refuse a larger request.")] = 1_000_000,
    fsync: Annotated[
        bool, typer.Option("--fsync", help="Sync to disk before each reply, rather than once a second.")
    ] = False,
    poll: Annotated[
        float,
        typer.Option(min=0.1, max=86400, metavar="SECONDS", help="How often to look for a new champion."),
    ] = 10.0,
    kind: Annotated[
        str | None,
        typer.Option(
            "--problem",
            metavar="KIND",
            help="matching (the default), adwords or coverage.",
            rich_help_panel=_FOR_RULES,
        ),
    ] = None,
    free_disposal: Annotated[bool, typer.Option("--free-disposal", rich_help_panel=_FOR_RULES)] = False,
    part_pay: Annotated[bool, typer.Option("--part-pay", rich_help_panel=_FOR_RULES)] = False,
    pooled: Annotated[bool, typer.Option("--pooled", rich_help_panel=_FOR_RULES)] = False,
) -> None:
    """Serve a policy over HTTP, until Ctrl-C. Its OpenAPI page is /docs."""
    if not project.is_dir():
        raise InputError(f"-C: {project} is not a folder. Name the project's.")
    os.chdir(project)  # a user's own rule or network is imported from here too
    flags = InputOptions(kind=kind, free_disposal=free_disposal, part_pay=part_pay, pooled=pooled)
    problem = flags.problem() if flags.problem_given else None

    from matchwright.serving.server import serve

    token = os.environ.get("MATCHWRIGHT_TOKEN")
    serve(lambda: _policies(policy, problem, poll), state, host, port, token, max_bytes, fsync)


def _log_changes() -> None:
    import logging

    logger = logging.getLogger("matchwright.serving")
    logger.addHandler(logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def _policies(name: str, problem: Problem | None, poll: float) -> Iterator["Current"]:
    from matchwright.serving.current import Current, following, ready_edition

    if name != "champion":
        yield Current(ready_edition(_fixed_policy(name, problem)))
        return
    if problem is not None:
        raise InputError(
            "--problem: the champion plays the problem that it was made for. Leave the flag out."
        )
    from matchwright.workflow.layout import find_project
    from matchwright.workflow.operations.registry import champion_folder

    root = find_project(Path()).root
    _log_changes()
    with following(lambda: champion_folder(root), poll) as current:
        yield current


def _fixed_policy(name: str, problem: Problem | None) -> "Policy":
    from matchwright.plugins import is_import_path
    from matchwright.policies.rules import RULE_NAMES, fit_rule, needs_fit
    from matchwright.policies.store import DESCRIPTION_FILE, read_policy

    if not Path(name, DESCRIPTION_FILE).exists() and (name in RULE_NAMES or is_import_path(name)):
        if needs_fit(name):
            raise InputError(
                f"POLICY: {name!r} has to be fitted. Serve the folder that a run wrote, models/rivals/{name}."
            )
        return fit_rule(name, problem or Problem(), None)
    if not Path(name).exists():
        raise InputError(
            f"POLICY: there is no folder {name!r} in {Path.cwd()}. Give a policy folder such as "
            "models/policy, champion, or a rule such as greedy."
        )
    stored = read_policy(name)
    return stored.for_problem(problem or stored.problem)
