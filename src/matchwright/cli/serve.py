"""`matchwright serve`: decide live arrivals over HTTP."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from matchwright.cli.input_options import InputOptions, with_input_options
from matchwright.errors import InputError

if TYPE_CHECKING:
    from matchwright.policies.policy import Policy
    from matchwright.serving.active_policy import ActivePolicy

STATE_FILE = "served.db"


@with_input_options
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
    fit: Annotated[
        str | None,
        typer.Option(metavar="DATA", help="Tables to fit a rule on. In dispatch they give the travel times."),
    ] = None,
    *,
    inputs: InputOptions,
) -> None:
    """Serve a policy over HTTP, until Ctrl-C. Its OpenAPI page is /docs."""
    if not project.is_dir():
        raise InputError(f"-C: {project} is not a folder. Name the project's.")
    os.chdir(project)  # a user's own rule or network is imported from here too
    if inputs.given() and fit is None:
        raise InputError("--fit: the flags that say how to read tables need some. Give --fit DATA too.")

    from matchwright.serving.server import serve

    token = os.environ.get("MATCHWRIGHT_TOKEN")
    serve(lambda: _policies(policy, inputs, fit, poll), state, host, port, token, max_bytes, fsync)


def _log_changes() -> None:
    import logging

    logger = logging.getLogger("matchwright.serving")
    logger.addHandler(logging.StreamHandler(sys.stderr))
    logger.setLevel(logging.INFO)
    logger.propagate = False


@contextmanager
def _policies(name: str, inputs: InputOptions, fit: str | None, poll: float) -> Iterator["ActivePolicy"]:
    from matchwright.serving.active_policy import ActivePolicy, following, warmed_up

    if name != "champion":
        yield ActivePolicy(warmed_up(_fixed_policy(name, inputs, fit)))
        return
    if inputs.problem_given or fit is not None:
        flag = "--problem" if fit is None else "--fit"
        raise InputError(f"{flag}: the champion plays as it was made. Leave the flag out.")
    from matchwright.layout import find_project
    from matchwright.pipeline.operations.registry import champion_folder

    root = find_project(Path()).root
    _log_changes()
    with following(lambda: champion_folder(root), poll) as active:
        yield active


def _fixed_policy(name: str, inputs: InputOptions, fit: str | None) -> "Policy":
    from matchwright.plugins import is_import_path
    from matchwright.policies.rules import RULE_NAMES
    from matchwright.policies.store import DESCRIPTION_FILE, read_policy

    if not Path(name, DESCRIPTION_FILE).exists() and (name in RULE_NAMES or is_import_path(name)):
        return _rule(name, inputs, fit)
    if not Path(name).exists():
        raise InputError(
            f"POLICY: there is no folder {name!r} in {Path.cwd()}. Give a policy folder such as "
            "models/policy, champion, or a rule such as greedy."
        )
    if fit is not None:
        raise InputError(f"--fit: the policy in {name!r} is fitted already. Leave the flag out.")
    stored = read_policy(name)
    return stored.for_problem(inputs.problem()) if inputs.problem_given else stored


def _rule(name: str, inputs: InputOptions, fit: str | None) -> "Policy":
    from matchwright.data.travel import with_estimates
    from matchwright.policies.rules import fit_rule, needs_fit
    from matchwright.readers import read_episodes

    problem = inputs.problem()
    if fit is not None:
        train = read_episodes(inputs.source(fit), problem)
        return fit_rule(name, problem, with_estimates(train, train))
    if needs_fit(name):
        raise InputError(
            f"POLICY: {name!r} has to be fitted. Give it tables with --fit DATA, or serve the folder that a "
            f"run wrote, models/rivals/{name}."
        )
    return fit_rule(name, problem, None)
