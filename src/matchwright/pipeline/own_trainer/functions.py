"""Loads and calls the user's functions, and words their failures for the user."""

import importlib
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from matchwright.errors import InputError, suggest


def file_of(name: str) -> str:
    """The file of `module:function`, from the project's folder."""
    return name.partition(":")[0].replace(".", "/") + ".py"


def load_function(name: str) -> Callable[..., Any]:
    module_name, _, attribute = name.partition(":")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        module = importlib.import_module(module_name)
    except SystemExit as error:
        raise InputError(
            f"{file_of(name)}: it exits when it is imported{where(error, name)}. "
            'Put its script under `if __name__ == "__main__":`.'
        ) from None
    except Exception as error:
        if isinstance(error, ModuleNotFoundError) and error.name == module_name:
            raise InputError(
                f"{file_of(name)}: there is no such file. Restore it, or correct {name} in params.yaml."
            ) from None
        raise InputError(
            f"{file_of(name)}: it fails on import{where(error, name)}: {type(error).__name__}: {error}"
        ) from None
    function = getattr(module, attribute, None)
    if not callable(function):
        defined = [
            key for key, value in vars(module).items() if getattr(value, "__module__", "") == module_name
        ]
        fix = suggest(attribute, defined) if defined else "Define it there."
        raise InputError(f"{file_of(name)}: it has no function {attribute!r}. {fix}")
    loaded: Callable[..., Any] = function
    return loaded


def check_functions(names: Iterable[str]) -> None:
    for name in names:
        load_function(name)


def call_function(name: str, *arguments: object) -> Any:
    function = load_function(name)
    try:
        return function(*arguments)
    except OSError as error:
        if not isinstance(error, FileNotFoundError):
            raise  # a full disk, say, which may pass
        failure: Exception = error
    except Exception as error:
        failure = error
    raise InputError(
        f"{file_of(name)}: {name.partition(':')[2]} failed{where(failure, name)}: "
        f"{type(failure).__name__}: {failure}"
    ) from failure


def where(error: BaseException, name: str) -> str:
    """The last line of the function's file that the error passed through."""
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename.endswith(f"/{file_of(name)}")]
    return f" at line {lines[-1]}" if lines else ""
