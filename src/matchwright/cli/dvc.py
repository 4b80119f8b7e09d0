"""`matchwright dvc`: DVC itself, in a project whose inputs are up to date."""

from pathlib import Path

import typer

from matchwright.errors import InputError

# Every argument is DVC's, --help included, apart from a leading -C DIR.
COMMAND_OPTIONS = {
    "context_settings": {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}
}


def command(context: typer.Context) -> None:
    """Run DVC in a project: matchwright dvc [-C DIR] status, repro, push, pull, exp run, metrics diff, ..."""
    from matchwright.pipeline.dvc_command import run_dvc

    folder, arguments = Path(), list(context.args)
    if arguments[:1] == ["-C"]:
        if len(arguments) < 2:
            raise InputError("-C names no folder. Write `matchwright dvc -C DIR ARGS...`.")
        folder, arguments = Path(arguments[1]), arguments[2:]
    raise typer.Exit(run_dvc(folder, arguments))
