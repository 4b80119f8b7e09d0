"""Decorators for code that Numba compiles."""

import hashlib
import inspect
import os
import re
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast, overload

import numba
import numpy as np
from numba.extending import register_jitable

_Function = TypeVar("_Function", bound=Callable[..., Any])
_SOURCE_ROOT = Path(__file__).parents[1]
_IMPORT = re.compile(r"^from (matchwright[\w.]*) import (\([^)]*\)|.*)", re.MULTILINE)

Record = Any
"""One element of a structured array, whose fields compiled code reads as attributes."""


def inlined(function: _Function) -> _Function:
    """A part of a kernel. It cannot allocate, and must never be called from Python.

    Args:
        function: A plain one, of numbers and arrays.
    """
    options = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "_nrt": False}
    return cast(_Function, numba.njit(forceinline=True, error_model="numpy", **options)(function))


def callable_in_kernels(function: _Function) -> _Function:
    """Let compiled code call a plain function by its own name, as a problem's hooks call their helpers.

    Args:
        function: A plain one, of numbers and arrays.
    """
    return cast(_Function, register_jitable(forceinline=True, _nrt=False)(function))


def expanded(function: _Function) -> _Function:
    """A part of a kernel that returns views or records, which Numba cannot pass out of a real call.

    Args:
        function: A plain one, of numbers and arrays.
    """
    return cast(_Function, numba.njit(inline="always")(function))


@overload
def kernel(function: _Function, /) -> _Function: ...
@overload
def kernel(*, allocates: bool) -> Callable[[_Function], _Function]: ...
def kernel(function: Any = None, /, *, allocates: bool = False) -> Any:
    """A compiled function that Python calls. It releases the GIL and is cached on disk.

    Without `allocates` it does no reference counting, which would dominate a short step.

    Args:
        function: A plain one, of numbers and arrays.
        allocates: Whether it makes arrays.
    """

    def compile_lazily(plain: Any) -> Any:
        compiled = numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=allocates)(plain)
        users_folder = numba.config.CACHE_DIR
        folder = _cache_folder(Path(inspect.getfile(plain)), users_folder)
        # Numba would otherwise fall back to __pycache__, which is keyed on the kernel's own file alone.
        if _is_writable(folder):
            numba.config.CACHE_DIR = str(folder)
            compiled.enable_caching()
            numba.config.CACHE_DIR = users_folder
        return compiled

    return compile_lazily if function is None else compile_lazily(function)


@cache
def _is_writable(folder: Path) -> bool:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError:
        return False
    return True


@cache
def _cache_folder(source: Path, users_folder: str) -> Path:
    """Numba notices changes only in a kernel's own file, so key the folder on all that the file imports."""
    seen, waiting = {}, [source]
    while waiting:
        path = waiting.pop()
        if path not in seen and path.is_file():
            seen[path] = path.read_text(encoding="utf-8")
            for module, names in _IMPORT.findall(seen[path]):
                place = _SOURCE_ROOT / module.replace(".", "/")
                waiting += [
                    place.with_suffix(".py"),
                    *(place / f"{name}.py" for name in re.findall(r"\w+", names)),
                ]
    digest = hashlib.sha256("".join(sorted(seen.values())).encode()).hexdigest()[:16]
    root = users_folder or os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")  # noqa: PTH111
    return Path(root, "matchwright", digest)


def plain_array(values: object, dtype: type, dimensions: int = 1) -> np.ndarray:
    """An array of the one kind that kernels get, since Numba compiles afresh for each layout.

    Args:
        values: None gives an empty array.
        dtype: Of the result.
        dimensions: Of the empty array.
    """
    if values is None:
        return np.zeros((0,) * dimensions, dtype)
    return np.require(np.asarray(values), dtype, ["C_CONTIGUOUS", "WRITEABLE", "ALIGNED"])
