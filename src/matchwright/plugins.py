"""A user's own rule, network, generator or trainer, named by import path.

`rules:choose` is the code as it is now. `rules:choose@1a2b3c4d5e6f` is *pinned*: the copy that was stored
with a published version. Each copy is imported under a package of its own, so several can run in one process.
"""

import atexit
import builtins
import functools
import hashlib
import importlib
import json
import re
import shutil
import sys
import tempfile
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType
from typing import Any

from matchwright.errors import InputError
from matchwright.files import digests

_PIN = re.compile(r"@[0-9a-f]{12}$")
_PACKAGE_PREFIX = "_matchwright_stored_"
_FETCHED_CODE = "mlflow/store/policies/*/code"


def is_import_path(name: str) -> bool:
    """Whether `name` has the form `package.module:attribute`, pinned or not."""
    module, _, attribute = unpinned(name).partition(":")
    return attribute.isidentifier() and all(part.isidentifier() for part in module.split("."))


def import_object(path: str, place: str) -> Any:
    """Import what `path` names, pinned or not. `place` is the setting or flag that gave it, for messages."""
    if not is_import_path(path):
        raise InputError(f"{place}: {path!r} is not an import path. Write it as package.module:name.")
    module_name, _, attribute = unpinned(path).partition(":")
    try:
        module = import_module_of(path)
    except ImportError as error:
        missing = (error.name or module_name).partition(".")[0]
        is_absent = isinstance(error, ModuleNotFoundError) and error.name == missing
        fix = f"Install it, or put {missing}.py in {Path.cwd()}." if is_absent else "Correct that import."
        raise InputError(f"{place}: cannot import {path!r} ({error}). {fix}") from error
    if not hasattr(module, attribute):
        raise InputError(
            f"{place}: module {module_name!r} has no {attribute!r}. Correct the name in {path!r}."
        )
    return getattr(module, attribute)


def import_module_of(path: str) -> ModuleType:
    """The module of an import path. Unless it is pinned, installed packages go before the working folder."""
    module, key = path.partition(":")[0], path.partition("@")[2]
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    if not key:
        return importlib.import_module(module)
    # An episode that was open when its server stopped may be under an earlier version.
    if _PACKAGE_PREFIX + key not in sys.modules and key not in map(_open, Path.cwd().glob(_FETCHED_CODE)):
        raise ImportError(f"the project in {Path.cwd()} has no version with that code")
    return importlib.import_module(f"{_PACKAGE_PREFIX}{key}.{module}")


def pinned(name: str, folder: Path) -> str:
    """`name`, pinned to the code that was published with a model. Any other name is returned as it is.

    Args:
        name: A built-in name or an import path.
        folder: The model's folder. In a published version that is artifacts/NAME, beside MLmodel and code/.
    """
    version = folder.resolve().parent.parent
    if not is_import_path(name) or name != unpinned(name) or not (version / "MLmodel").is_file():
        return name
    module = name.partition(":")[0]
    places = import_folders(version / "code", module)
    return f"{name}@{_open(*places)}" if any(_holds(place, module) for place in places) else name


def import_folders(root: Path, module: str) -> list[Path]:
    """Where a user's `module` and its imports are found.

    That is `root`, its src/ if the module lies there, and the folder that holds its package or script.
    """
    parts = module.split(".")
    for base in (root, root / "src"):
        place = base.joinpath(*parts)
        if place.with_name(f"{place.name}.py").is_file() or (place / "__init__.py").is_file():
            holder = place.parent
            while holder != base and (holder / "__init__.py").is_file():
                holder = holder.parent
            return list(dict.fromkeys([root, base, holder]))
    return [root]


def unpinned(name: str) -> str:
    """`name` as the user wrote it."""
    return _PIN.sub("", name)


def code_checksum(code: Path) -> str:
    """Stands for the files in the folder `code`, which need not exist."""
    files = {name: digest for name, digest in digests(code).items() if "__pycache__" not in name}
    return hashlib.sha256(json.dumps(files).encode()).hexdigest()[:12]


def _holds(code: Path, module: str) -> bool:
    top = module.partition(".")[0]
    return (code / f"{top}.py").is_file() or (code / top).is_dir()


def _open(code: Path, *inner: Path) -> str:
    """Make a folder of stored code importable as a package, and return its key."""
    key = code_checksum(code)
    spec = ModuleSpec(_PACKAGE_PREFIX + key, None, is_package=True)
    package = sys.modules.setdefault(spec.name, module_from_spec(spec))
    package.__path__ = [str(place) for place in (code, *inner)]  # an earlier copy of the code may be gone
    if _StoredFinder not in sys.meta_path:
        sys.meta_path.insert(0, _StoredFinder)
    return key


class _StoredFinder:
    @staticmethod
    def find_spec(name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path) if name.startswith(_PACKAGE_PREFIX) else None
        if spec and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _StoredLoader(name, spec.loader.path)
        return spec


class _StoredLoader(SourceFileLoader):
    """In a stored module, `import helpers` means the `helpers` that was stored with it."""

    def exec_module(self, module: ModuleType) -> None:
        package = self.name.partition(".")[0]
        code, *inner = map(Path, sys.modules[package].__path__)

        def import_stored(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            if level or not any(_holds(place, name) for place in (code, *inner)):
                return __import__(name, globals, locals, fromlist, level)
            found = __import__(f"{package}.{name}", globals, locals, fromlist)
            return found if fromlist else sys.modules[f"{package}.{name.partition('.')[0]}"]

        vars(module)["__builtins__"] = vars(builtins) | {"__import__": import_stored}
        original = Path.cwd() / Path(self.path).name
        if Path(self.path).parent == code and original.is_file():  # A package is stored whole.
            module.__file__ = str(_folder_for_lone_modules(code, Path.cwd()) / original.name)
        super().exec_module(module)

    def set_data(self, path: str, data: Any, *, _mode: int = 0o666) -> None:
        """Writes no bytecode, since a version's files never change."""


@functools.cache
def _folder_for_lone_modules(code: Path, project: Path) -> Path:
    """Has the data files that were stored in `code`, and links to whatever else is in the `project`.

    A file that is large, private or found by a computed name is not stored.
    """
    if all(path.suffix in (".py", ".pyc") for path in code.rglob("*") if path.is_file()):
        return project
    folder = Path(tempfile.mkdtemp(prefix="matchwright-"))
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    shutil.copytree(code, folder, dirs_exist_ok=True)
    for place in [folder, *filter(Path.is_dir, folder.rglob("*"))]:
        for present in (project / place.relative_to(folder)).glob("*"):
            if not (place / present.name).exists():
                (place / present.name).symlink_to(present)
    return folder
