"""`matchwright served`: export what the service decided."""

import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from matchwright.cli.serve import STATE_FILE

if TYPE_CHECKING:
    from matchwright.serving.archive import Archive


def command(
    folder: Annotated[Path, typer.Argument(metavar="OUT", help="The folder of tables to write or add to.")],
    project: Annotated[Path, typer.Option("-C", metavar="DIR", help="Work as if started there.")] = Path(),
    state: Annotated[Path, typer.Option(metavar="FILE", help="The server's SQLite file.")] = Path(STATE_FILE),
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
    from matchwright.evaluation.wording import counted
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
