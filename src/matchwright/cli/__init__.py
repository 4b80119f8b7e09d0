"""The `matchwright` command. Each verb has a module of its own, which imports heavy code late."""

import importlib
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from matchwright import __version__
from matchwright.errors import InputError

_VERBS = (
    "init", "check", "run", "compare", "what-if", "serve", "served", "monitor", "promote", "rollback",
    "ui", "schedule", "reproduce", "sweep", "prune", "dvc",
)  # fmt: skip


def _without_switch_types(parameters: list[Any]) -> list[Any]:
    """Typer's help puts `<bool>` after a switch, as if it took a value."""
    for parameter in parameters:
        if isinstance(parameter, TyperOption) and parameter.is_flag:
            parameter.metavar = ""
    return parameters


class _Verb(TyperCommand):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))


class _Verbs(TyperGroup):
    def get_params(self, ctx: Any) -> list[Any]:
        return _without_switch_types(super().get_params(ctx))


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"matchwright {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Learn, tune, backtest, guard and serve online matching policies."""


def _build_app(arguments: list[str]) -> typer.Typer:
    app = typer.Typer(cls=_Verbs, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    wanted = [verb for verb in _VERBS if [verb] == arguments[:1]] or _VERBS
    for verb in wanted:
        module = importlib.import_module(f"matchwright.cli.{verb.replace('-', '_')}")
        app.command(verb, cls=_Verb, **getattr(module, "COMMAND_OPTIONS", {}))(module.command)
    return app


def main(arguments: list[str] | None = None) -> None:
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.platform == "win32":  # Its workers and servers need process groups and inherited sockets.
        sys.exit("error: Matchwright runs on Linux and macOS. On Windows, install it in WSL (wsl --install).")
    try:
        _build_app(arguments)(arguments, prog_name="matchwright")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        # A full disk or a missing permission is no bug of ours, so a traceback would only hide the cause.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
