"""The `matchwright` command. Its verbs import heavy code only when they run, so that --help is quick."""

import pkgutil
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup, TyperOption

from matchwright import __version__
from matchwright.errors import InputError

_MODULES = {
    "init": ("init", "bookings"),
    "backtest": ("check", "compare", "what-if"),
    "project": (
        "run", "promote", "rollback", "ui", "schedule", "reproduce", "sweep", "prune", "upgrade", "dvc"
    ),
    "serve": ("serve", "served", "monitor", "explain"),
}  # fmt: skip
_VERBS = {verb: f"{file}:{verb.replace('-', '_')}" for file, verbs in _MODULES.items() for verb in verbs}
# Every argument of `dvc` is DVC's, --help included, apart from a leading -C DIR.
_CONTEXTS = {"dvc": {"allow_extra_args": True, "ignore_unknown_options": True, "help_option_names": []}}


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


def build_app(arguments: list[str]) -> typer.Typer:
    """The command line, with only the verb that `arguments` begin with, or else with all."""
    app = typer.Typer(cls=_Verbs, add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)
    app.callback()(_root)
    wanted = [verb for verb in _VERBS if [verb] == arguments[:1]] or _VERBS
    for verb in wanted:
        function = pkgutil.resolve_name(f"matchwright.cli.{_VERBS[verb]}")
        app.command(verb, cls=_Verb, context_settings=_CONTEXTS.get(verb))(function)
    return app


def main(arguments: list[str] | None = None) -> None:
    """Run the command line `arguments`, by default the process's own."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if sys.platform == "win32":  # Its workers and servers need process groups and inherited sockets.
        sys.exit("error: Matchwright runs on Linux and macOS. On Windows, install it in WSL (wsl --install).")
    try:
        build_app(arguments)(arguments, prog_name="matchwright")
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
    except OSError as error:
        # A full disk or a missing permission is no bug of ours, so a traceback would only hide the cause.
        print(f"error: {error}", file=sys.stderr)
        sys.exit(1)
