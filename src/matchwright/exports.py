"""Public names that are imported on first use, so that a command starts without NumPy, Numba or torch."""

import ast
import importlib
from collections.abc import Callable
from pathlib import Path
from typing import Any


def on_first_use(module: str, file: str) -> Callable[[str], Any]:
    """The `__getattr__` of `module`, for the names that its `file` imports under `if TYPE_CHECKING`."""
    homes = {
        alias.name: node.module
        for node in ast.walk(ast.parse(Path(file).read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module
        for alias in node.names
    }

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return getattr(importlib.import_module(homes[name]), name)

    return find
