"""A user's own rule, network or generator, named by import path."""

import importlib
import sys
from pathlib import Path
from typing import Any

from matchwright.errors import InputError


def is_import_path(name: str) -> bool:
    module, _, attribute = name.partition(":")
    return attribute.isidentifier() and all(part.isidentifier() for part in module.split("."))


def import_object(path: str, place: str) -> Any:
    """Import `package.module:name`, looking in the working folder after the installed packages."""
    if not is_import_path(path):
        raise InputError(f"{place}: {path!r} is not an import path. Write it as package.module:name.")
    module_name, _, attribute = path.partition(":")
    folder = str(Path.cwd())
    if folder not in sys.path:
        sys.path.append(folder)
    try:
        module = importlib.import_module(module_name)
    except ImportError as error:
        raise InputError(
            f"{place}: cannot import {path!r} ({error}). Install it, or keep it in the working folder."
        ) from error
    if not hasattr(module, attribute):
        raise InputError(
            f"{place}: module {module_name!r} has no {attribute!r}. Correct the name in {path!r}."
        )
    return getattr(module, attribute)
