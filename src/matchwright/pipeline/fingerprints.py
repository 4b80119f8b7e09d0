"""Hashes of the code behind each stage, so that an upgrade or an edited plug-in reruns what it affects.

Library code is no file of a project. DVC sees it as fingerprints.json, a params dependency of every stage.
"""

import ast
import functools
import hashlib
import importlib.machinery
import json
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from matchwright.files import write_json
from matchwright.layout import Layout
from matchwright.pipeline.task import task_with
from matchwright.plugins import is_import_path

VERSION = 1
_PACKAGE = Path(__file__).parents[1]
_TASKS = (".pipeline.matching", ".pipeline.own_trainer")
_IMPORT = re.compile(r"^\s*(?:from|import) matchwright((?:\.\w+)+)(?: import (\([^)]*\)|.*))?", re.MULTILINE)


def digest(files: Mapping[str, bytes]) -> str:
    hashes = {name: hashlib.sha256(content).hexdigest() for name, content in files.items()}
    return hashlib.sha256(json.dumps(hashes, sort_keys=True).encode()).hexdigest()[:16]


def file_digests(root: Path, folders: Iterable[Path]) -> dict[str, bytes]:
    """For `digest`: a hash in place of each file's content, by its path from `root`."""
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return {path.relative_to(root).as_posix(): digest({"": path.read_bytes()}).encode() for path in files}


def fingerprint(root: Path, params: Any, stage: str) -> dict[str, str]:
    model: Any = type(params)
    plain = params.plain()
    found = {"library": _hash_of(library_files(model, stage))}
    sections = task_with(model.model_fields).code[stage].sections
    sources = plug_in_sources(root, [plain[section] for section in sections])
    if sources:
        found["plug_ins"] = digest(sources)
    return found


def write_fingerprints(root: Path, params: Any) -> None:
    stages = task_with(type(params).model_fields).code
    content = {"version": VERSION} | {stage: fingerprint(root, params, stage) for stage in stages}
    target = Layout(root).fingerprints
    # It is derived, so whatever it held before is of no interest.
    if not target.exists() or target.read_bytes() != (json.dumps(content, indent=2) + "\n").encode():
        write_json(target, content)


@functools.cache
def library_hash() -> str:
    """Of all the library's modules."""
    return _hash_of(path for path in _PACKAGE.rglob("*.py") if "_template" not in path.parts)


@functools.cache
def library_files(model: type[BaseModel], stage: str) -> frozenset[Path]:
    """The modules of the stage and of its defaults, all that they import, and the data files beside them."""
    code = task_with(model.model_fields).code[stage]
    settings = [name for key in code.sections for name in _modules_of(model.model_fields[key].annotation)]
    # The module of the params counts for every stage. What it imports does not, since that is everything.
    found = {*_files_of(model.__module__)}
    waiting = [path for module in (*code.modules, *settings) for path in _files_of(module)]
    while waiting:
        path = waiting.pop()
        if path not in found:
            found.add(path)
            waiting += _library_imports(path)
    for folder in {path.parent for path in found} - {_PACKAGE}:
        found.update(_data_files(folder))
    return frozenset(found)


def _hash_of(paths: Iterable[Path]) -> str:
    return digest({path.relative_to(_PACKAGE).as_posix(): _content(path) for path in paths})


@functools.cache
def _content(path: Path) -> bytes:
    return path.read_bytes()


def _modules_of(settings: Any) -> Iterator[str]:
    """Where a section of the params, its base classes and its subsections are defined."""
    if isinstance(settings, type) and issubclass(settings, BaseModel):
        yield from (
            base.__module__ for base in settings.__mro__ if base.__module__.startswith("matchwright.")
        )
        for field in settings.model_fields.values():
            yield from _modules_of(field.annotation)


@functools.cache
def _files_of(module: str) -> list[Path]:
    """None for a name that is no module."""
    place = _PACKAGE.parent.joinpath(*module.split("."))
    return [path for path in (place.with_suffix(".py"), place / "__init__.py") if path.is_file()]


@functools.cache
def _library_imports(path: Path) -> list[Path]:
    imported: list[Path] = []
    for module, names in _IMPORT.findall(_content(path).decode()):
        # Outside its tasks, the pipeline moves data about and has no bearing on results.
        if not module.startswith(".pipeline") or module.startswith(_TASKS):
            for name in ("", *(f".{name}" for name in re.findall(r"\w+", names))):
                imported += _files_of(f"matchwright{module}{name}")
    return imported


def _data_files(folder: Path) -> Iterator[Path]:
    for path in folder.iterdir():
        if path.name.startswith(".") or path.name == "__pycache__" or path.suffix == ".py":
            continue
        if path.is_file():
            yield path
        elif not (path / "__init__.py").exists():
            yield from _data_files(path)


def plug_in_sources(root: Path, settings: object) -> dict[str, bytes]:
    """The modules that `settings` name by import path, and the user's modules that those import."""
    sources: dict[str, bytes] = {}
    for module in {text.partition(":")[0] for text in _texts(settings) if is_import_path(text)}:
        if not module.startswith("matchwright."):
            _collect(module, [str(root), *filter(None, sys.path)], str(root), sources)
    return sources


def own_sources(root: Path, settings: object) -> dict[str, bytes]:
    """Those of the plug-ins' sources that are files of the project."""
    return {name: code for name, code in plug_in_sources(root, settings).items() if (root / name).exists()}


def sources_beside(file: Path) -> dict[str, bytes]:
    """The modules in the file's folder that it imports, at any depth."""
    sources: dict[str, bytes] = {}
    folder = str(file.absolute().parent)  # Python remembers where a relative one led before
    for module in _imports(file.read_bytes(), []):
        _collect(module, [folder], folder, sources)
    return sources


def _collect(module: str, search: list[str], root: str, sources: dict[str, bytes]) -> None:
    parts = module.split(".")
    places = search
    for depth in range(1, len(parts) + 1):
        spec = importlib.machinery.PathFinder.find_spec(parts[depth - 1], places)
        if spec is None:
            return
        is_package = spec.submodule_search_locations is not None
        name = "/".join(parts[:depth]) + ("/__init__.py" if is_package else ".py")
        if spec.origin and spec.origin.endswith(".py") and name not in sources:
            sources[name] = Path(spec.origin).read_bytes()
            for imported in _imports(sources[name], parts[: depth if is_package else depth - 1]):
                # Within the plug-in's own package and the project; other libraries are not followed.
                own = imported.partition(".")[0] == parts[0]
                _collect(imported, search if own else [root], root, sources)
        places = list(spec.submodule_search_locations or ())


def _imports(source: bytes, package: list[str]) -> Iterator[str]:
    try:
        tree = ast.parse(source)
    except (SyntaxError, ValueError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            parents = package[: len(package) + 1 - node.level] if node.level else []
            yield from (".".join(filter(None, [*parents, node.module, alias.name])) for alias in node.names)


def _texts(value: object) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
