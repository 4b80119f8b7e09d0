"""`matchwright served`: export what the service decided."""

import shlex
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from matchwright.cli.serve import STATE_FILE

if TYPE_CHECKING:
    from matchwright.serving.export import Served


def command(
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of tables to write or replace.")],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="Work as if started there.")] = Path(),
    state: Annotated[Path, typer.Option(metavar="FILE", help="The server's SQLite file.")] = Path(STATE_FILE),
    with_open: Annotated[bool, typer.Option("--open", help="Include episodes that are not closed.")] = False,
    last: Annotated[
        int | None, typer.Option(min=1, max=2**31, metavar="N", help="Only the newest episodes.")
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
    from matchwright.evaluation.wording import counted
    from matchwright.readers import write_tables
    from matchwright.serving.database import open_database
    from matchwright.serving.export import read_served, without_gaps
    from matchwright.serving.unstamped import was_exported_from

    folder, state = project / folder, project / state
    served = read_served(state, with_open=with_open, last=last)
    episodes, gaps = without_gaps(served.episodes)
    with open_database(state, to_serve=False) as database:
        write_tables(episodes, served.problem, folder, format, partial(was_exported_from, database))

    for feature, count in gaps.items():
        print(f"Unknown values of {feature!r}, written as its mean: {count:,}.", file=sys.stderr)
    for note in served.notes:
        print(note, file=sys.stderr)
    if keep_days is not None:
        _trim(state, served, keep_days)
    sizes = f"{counted(len(episodes), 'episode')} with {counted(int(episodes.arrival_start[-1]), 'arrival')}"
    print(f"Wrote {sizes} to {folder}. Next:")
    print(f"  {shlex.join(['matchwright', 'check', str(folder), *_flags_to_read(served)])}")


def _trim(state: Path, served: "Served", days: int) -> None:
    from matchwright.data.arrays import SECOND
    from matchwright.serving.clock import now
    from matchwright.serving.database import open_database

    with open_database(state, to_serve=False) as database:
        deleted = database.delete_closed(now() - days * 86_400 * SECOND, exported=served.rows)
        database.shrink()
    print(f"Episodes deleted from {state}: {deleted:,}. The next export will not hold them.", file=sys.stderr)


def _flags_to_read(served: "Served") -> list[str]:
    flags = []
    for key, value in served.problem.as_json().items():
        flag = "--problem" if key == "kind" else f"--{key.replace('_', '-')}"
        if value is True:
            flags.append(flag)
        elif value is not False and value != "matching":
            flags += [flag, str(value).removesuffix(".0")]
    for table in ("resource", "arrival", "edge"):
        for name in getattr(served.episodes, f"{table}_extras").names:
            flags += ["--feature", f"{table}s.{name}"]
    return flags
