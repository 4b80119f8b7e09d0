"""Loads and calls the user's functions, and words their failures for the user."""

import os
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, TypeVar

from matchwright.errors import InputError, suggest
from matchwright.plugins import import_folders, import_module_of, unpinned
from matchwright.tuning.workers import LocalWorkers, WorkerLostError

_Result = TypeVar("_Result")
_MOVED_TO: dict[str, Path] = {}  # by module: the folder that it changed to when it was imported


def file_of(name: str) -> str:
    """The file of `module:function`, from the folder that it is imported from."""
    return name.partition(":")[0].replace(".", "/") + ".py"


def load_function(name: str, folder: Path | None = None) -> Callable[..., Any]:
    """Import one of the user's functions. If the import changes folder, so does every later call of this.

    Args:
        name: `module:function`, pinned or not.
        folder: The folder of their code, if not the working one. A pinned name needs it only for the
            modules that its code imports by a computed name, as Hydra does.
    """
    module_name, _, attribute = unpinned(name).partition(":")
    if folder or name == unpinned(name):
        places = map(str, import_folders(folder or Path.cwd(), module_name))
        sys.path[:0] = [place for place in places if place not in sys.path]
    before = Path.cwd()
    try:
        module = import_module_of(name)
    except SystemExit as error:
        raise InputError(
            f"{file_of(name)}: it exits when it is imported{_where(error, name)}. "
            'Put its script under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and f"{module_name}.".startswith(f"{error.name}."):
            raise InputError(
                f"{file_of(name)}: there is no such file. Restore it, or correct the name {name}."
            ) from None
        raise InputError(
            f"{file_of(name)}: it fails on import{_where(error, name)}: {type(error).__name__}: {error}"
        ) from None
    if Path.cwd() != before:
        _MOVED_TO[module.__name__] = Path.cwd()
    os.chdir(_MOVED_TO.get(module.__name__, "."))
    function = getattr(module, attribute, None)
    if not callable(function):
        defined = [
            key for key, one in vars(module).items() if getattr(one, "__module__", "") == module.__name__
        ]
        fix = suggest(attribute, defined) if defined else "Define it there."
        raise InputError(f"{file_of(name)}: it has no function {attribute!r}. {fix}")
    loaded: Callable[..., Any] = function
    return loaded


def check_functions(names: Iterable[str]) -> None:
    """Raise `InputError` unless each of these `names` can be imported."""
    for name in names:
        load_function(name)


def call_function(name: str, *arguments: object) -> Any:
    """Call the user's function `name` with `arguments`. Its failure is an `InputError`."""
    function = load_function(name)
    try:
        return function(*arguments)
    except (Exception, SystemExit) as error:
        if isinstance(error, SystemExit) and not error.code:
            return None
        if isinstance(error, OSError) and not isinstance(error, FileNotFoundError):
            raise  # a full disk, say, which may pass
        raise failure_of(name, error) from error


def failure_of(name: str, error: BaseException) -> InputError:
    """What to tell the user when their function `name` raised `error`."""
    return InputError(
        f"{file_of(name)}: {unpinned(name).partition(':')[2]} failed{_where(error, name)}: "
        f"{type(error).__name__}: {error}"
    )


def call_apart(folder: Path, name: str, task: Callable[..., _Result], *arguments: object) -> _Result:
    """Call `task(*arguments)` in a process of its own, which keeps the user's code out of the driver.

    Args:
        folder: Where the process works and imports from.
        name: The user's function that `task` runs, for messages.
        task: A function of the library.
        arguments: Its arguments.
    """
    with LocalWorkers([{"PYTHONDONTWRITEBYTECODE": "1"}], folder, stdout=2) as worker:
        try:
            return worker.call(task, *arguments)
        except WorkerLostError as error:
            raise InputError(f"{file_of(name)}: it ended its process: {error}") from None


def _where(error: BaseException, name: str) -> str:
    """The last line of the function's file that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(f"/{file_of(name)}")]
    return f" at line {lines[-1]}" if lines else ""
