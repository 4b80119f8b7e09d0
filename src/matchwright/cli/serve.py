"""The verbs of live service: `serve`, `served`, `monitor` and `explain`."""

import logging
import os
import shlex
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from matchwright.cli.options import (
    AsJson,
    Folder,
    InputOptions,
    json_flag,
    show,
    with_input_options,
    working_in,
)
from matchwright.errors import InputError

if TYPE_CHECKING:
    from matchwright.policies.policy import Policy
    from matchwright.serving.archive import Archive
    from matchwright.serving.live import ActivePolicy

_STATE_FILE = Path("served.db")
_State = Annotated[Path, typer.Option(metavar="FILE", help="The server's SQLite file.")]
_ALARM_STATUS = 3


@with_input_options
def serve(
    policy: Annotated[
        str,
        typer.Argument(
            metavar="POLICY",
            help="A policy folder, champion to follow the registry, or a rule such as greedy.",
        ),
    ],
    project: Folder = Path(),
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="0 takes any free one.")] = 8000,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Any but loopback needs MATCHWRIGHT_TOKEN to be set.")
    ] = "127.0.0.1",
    state: _State = _STATE_FILE,
    max_bytes: Annotated[int, typer.Option(min=1, metavar="N", help="Refuse a larger request.")] = 1_000_000,
    fsync: Annotated[
        bool,
        typer.Option(help="Sync to disk before each reply. Otherwise a power cut can lose the last second."),
    ] = True,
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
    if inputs.given() and fit is None:
        raise InputError("--fit: the flags that say how to read tables need some. Give --fit DATA too.")

    from matchwright.serving import server

    token = os.environ.get("MATCHWRIGHT_TOKEN")
    with working_in(project):
        server.serve(lambda: _policies(policy, inputs, fit, poll), state, host, port, token, max_bytes, fsync)


@contextmanager
def _policies(name: str, inputs: InputOptions, fit: str | None, poll: float) -> Iterator["ActivePolicy"]:
    from matchwright.serving.live import ActivePolicy, following, warmed_up

    if name != "champion":
        yield ActivePolicy(warmed_up(_fixed_policy(name, inputs, fit)))
        return
    if inputs.problem_given or fit is not None:
        flag = "--problem" if fit is None else "--fit"
        raise InputError(f"{flag}: the champion plays as it was made. Leave the flag out.")
    from matchwright.layout import find_project
    from matchwright.pipeline.registry import champion_folder

    root = find_project(Path()).root
    changes = logging.getLogger("matchwright.serving")
    changes.addHandler(logging.StreamHandler(sys.stderr))
    changes.setLevel(logging.INFO)
    changes.propagate = False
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
    return stored.for_problem(inputs.problem(stored.problem))


def _rule(name: str, inputs: InputOptions, fit: str | None) -> "Policy":
    from matchwright.data.travel import with_estimates
    from matchwright.policies.rules import fit_rule, needs_fit
    from matchwright.readers import read_episodes

    problem = inputs.problem_in(fit)
    if fit is not None:
        train = read_episodes(inputs.source(fit), problem)
        return fit_rule(name, problem, with_estimates(train, train))
    if needs_fit(name):
        raise InputError(
            f"POLICY: {name!r} has to be fitted. Give it tables with --fit DATA, or serve the folder that a "
            f"run wrote, models/rivals/{name}."
        )
    return fit_rule(name, problem, None)


def served(
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of tables to write or add to.")],
    project: Folder = Path(),
    state: _State = _STATE_FILE,
    with_open: Annotated[bool, typer.Option("--open", help="Include episodes that are not closed.")] = False,
    last: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Add only the newest episodes.")
    ] = None,
    format: Annotated[Literal["parquet", "csv"], typer.Option(help="Of the tables.")] = "parquet",
    keep_days: Annotated[
        int | None,
        typer.Option(
            min=0, max=36_500, metavar="N", help="Then delete from the state what was closed over N days ago."
        ),
    ] = None,
) -> None:
    """Write what was served as input tables, with what was chosen. The server may keep running."""
    from matchwright.evaluation.brief import counted
    from matchwright.serving.archive import add_to_archive, trim

    folder, state = project / folder, project / state
    archive = add_to_archive(state, folder, format=format, with_open=with_open, last=last)
    for note in archive.notes:
        print(note, file=sys.stderr)
    if keep_days is not None:
        print(f"Episodes deleted from {state}: {trim(state, archive, keep_days):,}.", file=sys.stderr)
    episodes = archive.episodes
    sizes = f"{counted(len(episodes), 'episode')} with {counted(int(episodes.arrival_start[-1]), 'arrival')}"
    print(f"Wrote {sizes} to {folder}. Next:")
    print(f"  {shlex.join(['matchwright', 'check', str(folder), *_flags_to_read(archive)])}")


def _flags_to_read(archive: "Archive") -> list[str]:
    flags = []
    for key, value in archive.problem.as_json().items():
        flag = "--problem" if key == "kind" else f"--{key.replace('_', '-')}"
        if value is True:
            flags.append(flag)
        elif value is not False and value != "matching":
            flags += [flag, str(value).removesuffix(".0")]
    for table in ("resource", "arrival", "edge"):
        for name in getattr(archive.episodes, f"{table}_extras").names:
            flags += ["--feature", f"{table}s.{name}"]
    return flags


@with_input_options
def monitor(
    inputs: InputOptions,
    project: Folder = Path(),
    state: _State = _STATE_FILE,
    baseline: Annotated[
        str | None,
        typer.Option(
            metavar="DATA", help="Earlier days to backtest on, in place of the project's test split."
        ),
    ] = None,
    last: Annotated[
        int, typer.Option(min=1, max=2**31, metavar="N", help="How many of the newest episodes to read.")
    ] = 100,
    alert_on: Annotated[
        int, typer.Option(min=1, metavar="N", help="How many of the newest days decide the exit status.")
    ] = 1,
    max_age: Annotated[
        float | None,
        typer.Option(metavar="HOURS", help="Raise an alarm if no episode was closed for so long."),
    ] = None,
    as_json: Annotated[
        bool,
        json_flag("alarm, alarms (day, kind, message), days with their limits, and drift over all of them"),
    ] = False,
    report: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Write a page, with plots.")
    ] = None,
) -> None:
    """Hold what was served against the backtest, greedy and hindsight. An alarm exits with status 3."""
    from matchwright.evaluation import monitoring

    with working_in(project):
        found = monitoring.monitor(
            state, baseline, inputs, last=last, alert_on=alert_on, max_age=max_age, report=report
        )
    show(found, as_json, report and project / report)
    if found.alarm:
        raise typer.Exit(_ALARM_STATUS)


@with_input_options
def explain(
    inputs: InputOptions,
    arrival: Annotated[str, typer.Option(metavar="ID", help="The arrival to explain.")],
    data: Annotated[
        str, typer.Argument(metavar="DATA", help="A log, as for compare, or a server's file.")
    ] = str(_STATE_FILE),
    episode: Annotated[
        str | None, typer.Option(metavar="ID", help="Its episode, if there are several.")
    ] = None,
    policy: Annotated[
        str | None, typer.Option(metavar="NAME_OR_FOLDER", help="The rule or policy that plays the log.")
    ] = None,
    fit: Annotated[
        str | None, typer.Option(metavar="DATA", help="Earlier episodes, to fit a rule on.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32 - 1, metavar="N", help="For random draws.")] = 0,
    project: Folder = Path(),
    as_json: AsJson = False,
) -> None:
    """Say why one arrival went where it did, with the offers that were weighed."""
    from matchwright.evaluation.explanation import explain_logged, explain_served
    from matchwright.evaluation.lineup import RuleOptions

    is_served = Path(data).suffix == _STATE_FILE.suffix
    if is_served and (policy or fit or inputs.keywords()):
        raise InputError(f"{data} holds its policies and decisions. Leave out --policy and the input flags.")
    if not is_served and policy is None:
        raise InputError("--policy: name the rule or the policy folder that should play this log.")
    with working_in(project):
        if policy is None:
            found = explain_served(Path(data), episode, arrival)
        else:
            found = explain_logged(data, inputs, policy, fit, RuleOptions(seed), episode, arrival)
    show(found, as_json)
